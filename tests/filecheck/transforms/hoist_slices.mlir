// RUN: anyshape-opt "%s" -p check-bounds,legalize-ops,hoist-slices | filecheck "%s"

te.func @product(%x: !relax.tensor<[n, 4], f32>, %w: !relax.tensor<[4, 8], f32>) -> !relax.tensor<[n, 8], f32> {
  %y = te.compute (i, j) -> sum(k in 4, %x[i, k] * %w[k, j]) : !relax.tensor<[n, 8], f32>
  te.return %y : !relax.tensor<[n, 8], f32>
}
te.func @ramp(%x: !relax.tensor<[n, 8], f32>) -> !relax.tensor<[n, 8], f32> {
  %y = te.compute (i, j) -> %x[i, j] + f32(index(i)) : !relax.tensor<[n, 8], f32>
  te.return %y : !relax.tensor<[n, 8], f32>
}
te.func @last(%x: !relax.tensor<[n, 8], f32>) -> !relax.tensor<[8], f32> {
  %y = te.compute (j) -> %x[n - 1, j] : !relax.tensor<[8], f32>
  te.return %y : !relax.tensor<[8], f32>
}

// The slice moves through the epilogue and the product.
// CHECK-LABEL: relax.func @moves
// CHECK: %[[ROW:\w+]] = relax.call_dps @slice{{\d+}}(%x) {{.*}} -> !relax.tensor<[1, 4], f32>
// CHECK-NEXT: %[[Y:\w+]] = relax.call_dps @matmul{{\d+}}(%[[ROW]], %w) {{.*}} -> !relax.tensor<[1, 8], f32>
// CHECK-NEXT: relax.call_dps @tanh{{\d+}}(%[[Y]]) {{.*}} -> !relax.tensor<[1, 8], f32>
relax.func @moves(%x: !relax.tensor<[n, 4], f32>, %w: !relax.tensor<[4, 8], f32>) -> !relax.tensor<[8], f32> where n >= 1 {
  %y = relax.call_dps @product(%x, %w) : (!relax.tensor<[n, 4], f32>, !relax.tensor<[4, 8], f32>) -> !relax.tensor<[n, 8], f32>
  %t = relax.tanh %y : (!relax.tensor<[n, 8], f32>) -> !relax.tensor<[n, 8], f32>
  %z = relax.call_dps @last(%t) : (!relax.tensor<[n, 8], f32>) -> !relax.tensor<[8], f32>
  relax.return %z : !relax.tensor<[8], f32>
}

// Another reader needs every row.
// CHECK-LABEL: relax.func @shared
// CHECK-NEXT: relax.call_dps @product0(%x, %w)
// CHECK: relax.call_dps @last
relax.func @shared(%x: !relax.tensor<[n, 4], f32>, %w: !relax.tensor<[4, 8], f32>) -> (!relax.tensor<[8], f32>, !relax.tensor<[n, 8], f32>) where n >= 1 {
  %y = relax.call_dps @product(%x, %w) : (!relax.tensor<[n, 4], f32>, !relax.tensor<[4, 8], f32>) -> !relax.tensor<[n, 8], f32>
  %z = relax.call_dps @last(%y) : (!relax.tensor<[n, 8], f32>) -> !relax.tensor<[8], f32>
  relax.return %z, %y : !relax.tensor<[8], f32>, !relax.tensor<[n, 8], f32>
}

// The row's number is part of the value.
// CHECK-LABEL: relax.func @counted
// CHECK-NEXT: relax.call_dps @product0(%x, %w)
// CHECK-NEXT: relax.call_dps @ramp
relax.func @counted(%x: !relax.tensor<[n, 4], f32>, %w: !relax.tensor<[4, 8], f32>) -> !relax.tensor<[8], f32> where n >= 1 {
  %y = relax.call_dps @product(%x, %w) : (!relax.tensor<[n, 4], f32>, !relax.tensor<[4, 8], f32>) -> !relax.tensor<[n, 8], f32>
  %r = relax.call_dps @ramp(%y) : (!relax.tensor<[n, 8], f32>) -> !relax.tensor<[n, 8], f32>
  %z = relax.call_dps @last(%r) : (!relax.tensor<[n, 8], f32>) -> !relax.tensor<[8], f32>
  relax.return %z : !relax.tensor<[8], f32>
}
