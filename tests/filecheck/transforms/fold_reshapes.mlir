// RUN: anyshape-opt "%s" -p legalize-ops,fold-reshapes,fold-reshapes --split-input-file | filecheck "%s"

// The tanh moves ahead of one reshape, which then cancels the other.
// CHECK: relax.func @sink(
// CHECK-NEXT: %[[P:.*]] = relax.call_dps @matmul0(%x, %w)
// CHECK-NEXT: %[[T:.*]] = relax.call_dps @tanh{{.*}}(%[[P]]) {{.*}} -> !relax.tensor<[b * n, 8], f32>
// CHECK-NEXT: relax.return %[[T]]
relax.func @sink(%x: !relax.tensor<[b * n, 8], f32>, %w: !relax.tensor<[8, 8], f32>, %like: !relax.tensor<[b, n], f32>) -> !relax.tensor<[b * n, 8], f32> {
  %p = relax.matmul %x, %w : (!relax.tensor<[b * n, 8], f32>, !relax.tensor<[8, 8], f32>) -> !relax.tensor<[b * n, 8], f32>
  %r = relax.reshape %p to [b, n, 8] : (!relax.tensor<[b * n, 8], f32>) -> !relax.tensor<[b, n, 8], f32>
  %t = relax.tanh %r : (!relax.tensor<[b, n, 8], f32>) -> !relax.tensor<[b, n, 8], f32>
  %y = relax.reshape %t to [b * n, 8] : (!relax.tensor<[b, n, 8], f32>) -> !relax.tensor<[b * n, 8], f32>
  relax.return %y : !relax.tensor<[b * n, 8], f32>
}

// -----

// CHECK: relax.func @into_a_slice(
// CHECK-NOT: relax.reshape
// CHECK: te.compute (i0, i1, i2) -> %in0[i0, i1 * 4 + i2 + 4]
relax.func @into_a_slice(%x: !relax.tensor<[n, 12], f32>) -> !relax.tensor<[n, 2, 4], f32> {
  %s = relax.slice %x axes [1] from [4] to [12] by [1] : (!relax.tensor<[n, 12], f32>) -> !relax.tensor<[n, 8], f32>
  %y = relax.reshape %s to [n, 2, 4] : (!relax.tensor<[n, 8], f32>) -> !relax.tensor<[n, 2, 4], f32>
  relax.return %y : !relax.tensor<[n, 2, 4], f32>
}

// -----

// Folding this one would divide in the inner loop.
// CHECK: relax.func @stays(
// CHECK: relax.reshape
relax.func @stays(%x: !relax.tensor<[n, m], f32>) -> !relax.tensor<[m * n], f32> {
  %t = relax.transpose %x axes [1, 0] : (!relax.tensor<[n, m], f32>) -> !relax.tensor<[m, n], f32>
  %y = relax.reshape %t to [m * n] : (!relax.tensor<[m, n], f32>) -> !relax.tensor<[m * n], f32>
  relax.return %y : !relax.tensor<[m * n], f32>
}

// -----

// CHECK: relax.func @unit_axes(
// CHECK-NEXT: %[[E:.*]] = relax.call_dps @exp0(%x)
// CHECK-NEXT: relax.call_dps @sum{{.*}}(%[[E]])
relax.func @unit_axes(%x: !relax.tensor<[n, m], f32>) -> !relax.tensor<[n, 1], f32> {
  %e = relax.exp %x : (!relax.tensor<[n, m], f32>) -> !relax.tensor<[n, m], f32>
  %u = relax.reshape %e to [n, 1, m] : (!relax.tensor<[n, m], f32>) -> !relax.tensor<[n, 1, m], f32>
  %y = relax.sum %u axes [2] : (!relax.tensor<[n, 1, m], f32>) -> !relax.tensor<[n, 1], f32>
  relax.return %y : !relax.tensor<[n, 1], f32>
}
