// RUN: anyshape-opt "%s" --split-input-file -p legalize-ops,fuse-ops,regroup-cuda -o "%t.mlir"
// RUN: filecheck "%s" --input-file "%t.mlir"
// RUN: anyshape-opt "%t.mlir" --split-input-file -p regroup-cuda | diff "%t.mlir" -

// The bias leaves the product for the softmax, which reads the row anyway.
relax.func @main(%x: !relax.tensor<[m, 8], f32>, %w: !relax.tensor<[8, 8], f32>, %b: !relax.tensor<[8], f32>) -> !relax.tensor<[m, 8], f32> {
  %p = relax.matmul %x, %w : (!relax.tensor<[m, 8], f32>, !relax.tensor<[8, 8], f32>) -> !relax.tensor<[m, 8], f32>
  %s = relax.add %p, %b : (!relax.tensor<[m, 8], f32>, !relax.tensor<[8], f32>) -> !relax.tensor<[m, 8], f32>
  %y = relax.softmax %s axis 1 : (!relax.tensor<[m, 8], f32>) -> !relax.tensor<[m, 8], f32>
  relax.return %y : !relax.tensor<[m, 8], f32>
}

// CHECK-LABEL: relax.func @main
// CHECK-NEXT:    %[[SUMS:.*]] = relax.call_dps @matmul{{[0-9]}}(%x, %w)
// CHECK-NEXT:    relax.call_dps @softmax{{[0-9]}}(%[[SUMS]], %b)
// CHECK-NEXT:    relax.return

// -----

// A local result joins its reader, and a global one keeps its buffer.
te.func @twice(%x: !relax.tensor<[n], f32>) -> !relax.tensor<[n], f32> in_bounds {
  %y = te.compute (i) -> %x[i] * 2.0 : !relax.tensor<[n], f32>
  te.return %y : !relax.tensor<[n], f32>
}
relax.func @main(%x: !relax.tensor<[n], f32>) -> !relax.tensor<[n], f32> {
  %a = relax.call_dps @twice(%x) in "global" : (!relax.tensor<[n], f32>) -> !relax.tensor<[n], f32>
  %b = relax.call_dps @twice(%a) in "local" : (!relax.tensor<[n], f32>) -> !relax.tensor<[n], f32>
  %c = relax.call_dps @twice(%b) : (!relax.tensor<[n], f32>) -> !relax.tensor<[n], f32>
  relax.return %c : !relax.tensor<[n], f32>
}

// CHECK-LABEL: relax.func @main
// CHECK-NEXT:    %[[A:.*]] = relax.call_dps @twice{{.*}}(%x) in "global"
// CHECK-NEXT:    relax.call_dps @{{.*}}(%[[A]]) :
// CHECK-NEXT:    relax.return
