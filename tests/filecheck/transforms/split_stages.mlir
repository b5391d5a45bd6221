// RUN: anyshape-opt "%s" -p check-bounds,split-stages | filecheck "%s"

// Inlining the first product into the second would compute it once for each column.
te.func @cube(%x: !relax.tensor<[n, n], f32>) -> !relax.tensor<[n, n], f32> {
  %square = te.compute (i, j) -> sum(k in n, %x[i, k] * %x[k, j]) : !relax.tensor<[n, n], f32>
  %cube = te.compute (i, j) -> sum(k in n, %square[i, k] * %x[k, j]) : !relax.tensor<[n, n], f32>
  te.return %cube : !relax.tensor<[n, n], f32>
}

te.func @chain(%x: !relax.tensor<[n, n], f32>) -> !relax.tensor<[n, n], f32> {
  %e = te.compute (i, j) -> exp(%x[i, j]) : !relax.tensor<[n, n], f32>
  %y = te.compute (i, j) -> %e[i, j] + 1.0 : !relax.tensor<[n, n], f32>
  te.return %y : !relax.tensor<[n, n], f32>
}

// CHECK: relax.func @main(
// CHECK-NEXT: %[[SQUARE:[a-z]+0]] = relax.call_dps @matmul0(%x) :
// CHECK-NEXT: %y0 = relax.call_dps @matmul1(%[[SQUARE]], %x) :
// CHECK-NEXT: %z0 = relax.call_dps @chain0(%y0) :
// CHECK-NEXT: relax.return %z0
relax.func @main(%x: !relax.tensor<[n, n], f32>) -> !relax.tensor<[n, n], f32> {
  %y = relax.call_dps @cube(%x) : (!relax.tensor<[n, n], f32>) -> !relax.tensor<[n, n], f32>
  %z = relax.call_dps @chain(%y) : (!relax.tensor<[n, n], f32>) -> !relax.tensor<[n, n], f32>
  relax.return %z : !relax.tensor<[n, n], f32>
}
