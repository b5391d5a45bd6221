// RUN: anyshape-opt "%s" --split-input-file -p append-in-place,append-in-place,order-buffers | filecheck "%s"

// The state becomes a buffer and a length. Each reader has its own slice, of the rows that it saw.
// CHECK-LABEL: relax.func @grows(
// CHECK-SAME: %past: !relax.tensor<[2, capacity0], f32>, %new: !relax.tensor<[2, m], f32>, %length: !relax.shape<[n]>)
// CHECK-SAME: appended = {past = 1 : i64}
// CHECK-NEXT: %[[ROOM:[a-z0-9]+]] = relax.shape : !relax.shape<[0, m + n, capacity0]>
// CHECK-NEXT: relax.call_packed "vm.builtin.require_room"(%[[ROOM]])
// CHECK-NEXT: %rows0 = relax.call_dps @rows0(%new)
// CHECK-NEXT: %all0 = relax.call_dps @append0(%past, %rows0) sizes [n] into(%past : {{.*}}) appends
// CHECK-NEXT: %filled0 = relax.call_dps @filled{{[0-9]}}(%all0) {{.*}} -> !relax.tensor<[2, m + n], f32>
// CHECK-NEXT: %after{{0?}} = relax.call_dps @exp{{[0-9]}}(%filled0)
// CHECK-NEXT: %filled1 = relax.call_dps @filled{{[0-9]}}(%past) {{.*}} -> !relax.tensor<[2, n], f32>
// CHECK-NEXT: %before{{0?}} = relax.call_dps @exp{{[0-9]}}(%filled1)
// CHECK-NEXT: %[[LENGTH:[a-z0-9]+]] = relax.shape : !relax.shape<[m + n]>
// CHECK-NEXT: relax.return %[[LENGTH]], %after{{0?}}, %before
relax.func @grows(%past: !relax.tensor<[2, n], f32>, %new: !relax.tensor<[2, m], f32>) -> (!relax.tensor<[2, n + m], f32>, !relax.tensor<[2, n + m], f32>, !relax.tensor<[2, n], f32>) attributes {state = {past = 0}} {
  %all = relax.concat %past, %new axis 1 : (!relax.tensor<[2, n], f32>, !relax.tensor<[2, m], f32>) -> !relax.tensor<[2, n + m], f32>
  %after = relax.exp %all : (!relax.tensor<[2, n + m], f32>) -> !relax.tensor<[2, n + m], f32>
  %before = relax.exp %past : (!relax.tensor<[2, n], f32>) -> !relax.tensor<[2, n], f32>
  relax.return %all, %after, %before : !relax.tensor<[2, n + m], f32>, !relax.tensor<[2, n + m], f32>, !relax.tensor<[2, n], f32>
}

// -----

// One version of the layer serves both calls, and the old one goes.
// CHECK-NOT: relax.func private @layer(
// CHECK-LABEL: relax.func private @layer_in_place0(%past: !relax.tensor<[capacity0], f32>, %new: !relax.tensor<[m], f32>, %length: !relax.shape<[n]>) -> !relax.tensor<[capacity0], f32>
// CHECK: into(%past : {{.*}}) appends
// CHECK-NOT: relax.func private
// CHECK-LABEL: relax.func @layers(
// CHECK-SAME: appended = {a = 0 : i64, b = 0 : i64}
// CHECK: relax.call @layer_in_place0(%a, %x,
// CHECK: relax.call @layer_in_place0(%b, %x,
relax.func private @layer(%past: !relax.tensor<[n], f32>, %new: !relax.tensor<[m], f32>) -> !relax.tensor<[n + m], f32> {
  %all = relax.concat %past, %new axis 0 : (!relax.tensor<[n], f32>, !relax.tensor<[m], f32>) -> !relax.tensor<[n + m], f32>
  relax.return %all : !relax.tensor<[n + m], f32>
}
relax.func @layers(%x: !relax.tensor<[1], f32>, %a: !relax.tensor<[p], f32>, %b: !relax.tensor<[q], f32>) -> (!relax.tensor<[p + 1], f32>, !relax.tensor<[q + 1], f32>) attributes {state = {a = 0, b = 1}} {
  %c = relax.call @layer(%a, %x) : (!relax.tensor<[p], f32>, !relax.tensor<[1], f32>) -> !relax.tensor<[p + 1], f32>
  %d = relax.call @layer(%b, %x) : (!relax.tensor<[q], f32>, !relax.tensor<[1], f32>) -> !relax.tensor<[q + 1], f32>
  relax.return %c, %d : !relax.tensor<[p + 1], f32>, !relax.tensor<[q + 1], f32>
}

// -----

// Rows that go in front, and a next value that extends another parameter, are no appends.
// CHECK-LABEL: relax.func @copies(
// CHECK-SAME: appended = {}
// CHECK-NOT: appends
// CHECK: relax.return %c0, %d0
relax.func @copies(%x: !relax.tensor<[m], f32>, %a: !relax.tensor<[n], f32>, %b: !relax.tensor<[n], f32>) -> (!relax.tensor<[n + m], f32>, !relax.tensor<[n + m], f32>) attributes {state = {a = 0, b = 1}} {
  %c = relax.concat %x, %a axis 0 : (!relax.tensor<[m], f32>, !relax.tensor<[n], f32>) -> !relax.tensor<[n + m], f32>
  %d = relax.concat %a, %x axis 0 : (!relax.tensor<[n], f32>, !relax.tensor<[m], f32>) -> !relax.tensor<[n + m], f32>
  relax.return %c, %d : !relax.tensor<[n + m], f32>, !relax.tensor<[n + m], f32>
}
