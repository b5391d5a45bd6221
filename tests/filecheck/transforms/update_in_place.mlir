// RUN: anyshape-opt "%s" -p legalize-ops,update-in-place,update-in-place,order-buffers | filecheck "%s"

// The caller's tensor is copied once, and each turn then writes only its row.
// CHECK-LABEL: relax.func @fills
// CHECK-NEXT: %own0 = relax.call_dps @copy0(%x) in "global"
// CHECK-NEXT: relax.loop %go (%[[ROWS:[a-z0-9]+]]: {{.*}} = %own0)
// CHECK-NEXT: relax.call_dps @scatter_in_place0(%[[ROWS]], %at, %row) into(%[[ROWS]] :
relax.func @fills(%go: !relax.tensor<[], i1>, %x: !relax.tensor<[n, m], f32>, %at: !relax.tensor<[1], i64>, %row: !relax.tensor<[m], f32>) -> !relax.tensor<[n, m], f32> {
  %y = relax.loop %go (%rows: !relax.tensor<[n, m], f32> = %x) -> !relax.tensor<[n, m], f32> {
    %next = relax.scatter %rows, %at, %row : (!relax.tensor<[n, m], f32>, !relax.tensor<[1], i64>, !relax.tensor<[m], f32>) -> !relax.tensor<[n, m], f32>
    relax.yield %go, %next : !relax.tensor<[], i1>, !relax.tensor<[n, m], f32>
  }
  relax.return %y : !relax.tensor<[n, m], f32>
}

// The old rows are still needed.
// CHECK-LABEL: relax.func @rereads
// CHECK-NEXT: relax.loop
// CHECK-NEXT: relax.call_dps @scatter0(%{{.*}}, %at, %row) :
relax.func @rereads(%go: !relax.tensor<[], i1>, %x: !relax.tensor<[n, m], f32>, %at: !relax.tensor<[1], i64>, %row: !relax.tensor<[m], f32>) -> !relax.tensor<[n, m], f32> {
  %y = relax.loop %go (%rows: !relax.tensor<[n, m], f32> = %x) -> !relax.tensor<[n, m], f32> {
    %next = relax.scatter %rows, %at, %row : (!relax.tensor<[n, m], f32>, !relax.tensor<[1], i64>, !relax.tensor<[m], f32>) -> !relax.tensor<[n, m], f32>
    %sum = relax.add %rows, %next : (!relax.tensor<[n, m], f32>, !relax.tensor<[n, m], f32>) -> !relax.tensor<[n, m], f32>
    relax.yield %go, %sum : !relax.tensor<[], i1>, !relax.tensor<[n, m], f32>
  }
  relax.return %y : !relax.tensor<[n, m], f32>
}

// An earlier read, a branch that may give a new buffer, and an inner loop all leave one owner.
// CHECK-LABEL: relax.func @grows
// CHECK: relax.call_dps @neg0(%{{.*}}) in "global"
// CHECK-NOT: @copy
// CHECK: relax.call_dps @scatter_in_place0(%[[INNER:[a-z0-9]+]], %at, %row) into(%[[INNER]] :
!rows = !relax.tensor<[n, m], f32>
relax.func @grows(%go: !relax.tensor<[], i1>, %x: !rows, %at: !relax.tensor<[1], i64>, %row: !relax.tensor<[m], f32>) -> (!rows, !rows) {
  %y, %z = relax.loop %go (%rows: !rows = %x, %old: !rows = %x) -> (!rows, !rows) {
    %read = relax.abs %rows : (!rows) -> !rows
    %room = relax.if %go -> !rows {
      %new = relax.neg %rows : (!rows) -> !rows
      relax.yield %new : !rows
    } else {
      relax.yield %rows : !rows
    }
    %filled = relax.loop %go (%inner: !rows = %room) -> !rows {
      %next = relax.scatter %inner, %at, %row : (!rows, !relax.tensor<[1], i64>, !relax.tensor<[m], f32>) -> !rows
      relax.yield %go, %next : !relax.tensor<[], i1>, !rows
    }
    relax.yield %go, %filled, %read : !relax.tensor<[], i1>, !rows, !rows
  }
  relax.return %y, %z : !rows, !rows
}

// One branch gives the caller's tensor, which must not be written.
// CHECK-LABEL: relax.func @borrows
// CHECK-NOT: into(
relax.func @borrows(%go: !relax.tensor<[], i1>, %x: !rows, %at: !relax.tensor<[1], i64>, %row: !relax.tensor<[m], f32>) -> !rows {
  %y = relax.loop %go (%rows: !rows = %x) -> !rows {
    %either = relax.if %go -> !rows {
      relax.yield %x : !rows
    } else {
      relax.yield %rows : !rows
    }
    %next = relax.scatter %either, %at, %row : (!rows, !relax.tensor<[1], i64>, !relax.tensor<[m], f32>) -> !rows
    relax.yield %go, %next : !relax.tensor<[], i1>, !rows
  }
  relax.return %y : !rows
}

// Outside a loop, an update waits for the other readers of a kernel's result, and then overwrites it.
// CHECK-LABEL: relax.func @dead
// CHECK-NEXT: %[[OLD:[a-z0-9]+]] = relax.call_dps @exp{{.*}}(%x)
// CHECK-NEXT: relax.call_dps @neg{{.*}}(%[[OLD]])
// CHECK-NEXT: relax.call_dps @scatter_in_place0(%[[OLD]], %at, %row) into(%[[OLD]] :
relax.func @dead(%x: !relax.tensor<[n, m], f32>, %at: !relax.tensor<[1], i64>, %row: !relax.tensor<[m], f32>) -> (!relax.tensor<[n, m], f32>, !relax.tensor<[n, m], f32>) {
  %old = relax.exp %x : (!relax.tensor<[n, m], f32>) -> !relax.tensor<[n, m], f32>
  %new = relax.scatter %old, %at, %row : (!relax.tensor<[n, m], f32>, !relax.tensor<[1], i64>, !relax.tensor<[m], f32>) -> !relax.tensor<[n, m], f32>
  %other = relax.neg %old : (!relax.tensor<[n, m], f32>) -> !relax.tensor<[n, m], f32>
  relax.return %new, %other : !relax.tensor<[n, m], f32>, !relax.tensor<[n, m], f32>
}
