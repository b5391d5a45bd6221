// What is shared ahead of fusion. The stock_*.mlir files have what is folded and dropped.
// RUN: anyshape-opt "%s" -p simplify | filecheck "%s"

// The second product goes with all that leads to it, even a gather, and so does its epilogue.
// CHECK-LABEL: relax.func @products
// CHECK-NEXT: %a0 = relax.gather
// CHECK-NEXT: %p0 = relax.matmul %a0, %w
// CHECK-NEXT: %r0 = relax.relu %p0
// CHECK-NEXT: relax.return %r0, %r0
relax.func @products(%table: !relax.tensor<[v, k], f32>, %ids: !relax.tensor<[n], i64>, %w: !relax.tensor<[j, m], f32>) -> (!relax.tensor<[n, m], f32>, !relax.tensor<[n, m], f32>) {
  %a = relax.gather %table, %ids axis 0 : (!relax.tensor<[v, k], f32>, !relax.tensor<[n], i64>) -> !relax.tensor<[n, k], f32>
  %p = relax.matmul %a, %w : (!relax.tensor<[n, k], f32>, !relax.tensor<[j, m], f32>) -> !relax.tensor<[n, m], f32>
  %r = relax.relu %p : (!relax.tensor<[n, m], f32>) -> !relax.tensor<[n, m], f32>
  %b = relax.gather %table, %ids axis 0 : (!relax.tensor<[v, k], f32>, !relax.tensor<[n], i64>) -> !relax.tensor<[n, k], f32>
  %q = relax.matmul %b, %w : (!relax.tensor<[n, k], f32>, !relax.tensor<[j, m], f32>) -> !relax.tensor<[n, m], f32>
  %s = relax.relu %q : (!relax.tensor<[n, m], f32>) -> !relax.tensor<[n, m], f32>
  relax.return %r, %s : !relax.tensor<[n, m], f32>, !relax.tensor<[n, m], f32>
}

// Each reader can fuse its own copy, so that none is stored.
// CHECK-LABEL: relax.func @cheap
// CHECK: relax.add %a0, %y
// CHECK: relax.mul %b0, %y
relax.func @cheap(%x: !relax.tensor<[n], f32>, %y: !relax.tensor<[n], f32>) -> (!relax.tensor<[n], f32>, !relax.tensor<[n], f32>) {
  %a = relax.neg %x : (!relax.tensor<[n], f32>) -> !relax.tensor<[n], f32>
  %sum = relax.add %a, %y : (!relax.tensor<[n], f32>, !relax.tensor<[n], f32>) -> !relax.tensor<[n], f32>
  %b = relax.neg %x : (!relax.tensor<[n], f32>) -> !relax.tensor<[n], f32>
  %product = relax.mul %b, %y : (!relax.tensor<[n], f32>, !relax.tensor<[n], f32>) -> !relax.tensor<[n], f32>
  relax.return %sum, %product : !relax.tensor<[n], f32>, !relax.tensor<[n], f32>
}

// A branch may use what is above it, but not what the other branch has.
// CHECK-LABEL: relax.func @branches
// CHECK: relax.yield %outer0, %left0
// CHECK: relax.yield %outer0, %right0
relax.func @branches(%x: !relax.tensor<[n], f32>, %go: !relax.tensor<[], i1>) -> (!relax.tensor<[n], i64>, !relax.tensor<[n], f32>) {
  %outer = relax.argsort %x axis 0 : (!relax.tensor<[n], f32>) -> !relax.tensor<[n], i64>
  %order, %totals = relax.if %go -> (!relax.tensor<[n], i64>, !relax.tensor<[n], f32>) {
    %inner = relax.argsort %x axis 0 : (!relax.tensor<[n], f32>) -> !relax.tensor<[n], i64>
    %left = relax.cumulative %x "sum" axis 0 : (!relax.tensor<[n], f32>) -> !relax.tensor<[n], f32>
    relax.yield %inner, %left : !relax.tensor<[n], i64>, !relax.tensor<[n], f32>
  } else {
    %right = relax.cumulative %x "sum" axis 0 : (!relax.tensor<[n], f32>) -> !relax.tensor<[n], f32>
    relax.yield %outer, %right : !relax.tensor<[n], i64>, !relax.tensor<[n], f32>
  }
  relax.return %order, %totals : !relax.tensor<[n], i64>, !relax.tensor<[n], f32>
}

// Only the positions that a slice keeps are found.
// CHECK-LABEL: relax.func @first_three
// CHECK-NEXT: relax.argsort %x axis 0 first [min(n, 3)]
// CHECK-NEXT: relax.return
relax.func @first_three(%x: !relax.tensor<[n], f32>) -> !relax.tensor<[min(n, 3)], i64> {
  %order = relax.argsort %x axis 0 : (!relax.tensor<[n], f32>) -> !relax.tensor<[n], i64>
  %y = relax.slice %order axes [0] from [0] to [3] by [1] : (!relax.tensor<[n], i64>) -> !relax.tensor<[min(n, 3)], i64>
  relax.return %y : !relax.tensor<[min(n, 3)], i64>
}

// CHECK-LABEL: relax.func @sorted_anyway
// CHECK-NEXT: relax.argsort %x axis 0 :
// CHECK-NEXT: relax.slice
relax.func @sorted_anyway(%x: !relax.tensor<[n], f32>) -> (!relax.tensor<[n], i64>, !relax.tensor<[min(n, 3)], i64>) {
  %order = relax.argsort %x axis 0 : (!relax.tensor<[n], f32>) -> !relax.tensor<[n], i64>
  %y = relax.slice %order axes [0] from [0] to [3] by [1] : (!relax.tensor<[n], i64>) -> !relax.tensor<[min(n, 3)], i64>
  relax.return %order, %y : !relax.tensor<[n], i64>, !relax.tensor<[min(n, 3)], i64>
}
