// RUN: anyshape-opt "%s" -p check-bounds,legalize-ops,fuse-ops,fuse-attention,recompute-masks,recompute-masks | filecheck "%s"

te.func @causal(%x: !relax.tensor<[n, d], f32>) -> !relax.tensor<[n, n], f32> {
  %m = te.compute (i, j) -> when(j <= i, f32(0.0), f32(-inf)) : !relax.tensor<[n, n], f32>
  te.return %m : !relax.tensor<[n, n], f32>
}

// Both layers compute the mask that they share.
// CHECK: relax.func @two_layers(
// CHECK-NEXT: [[A:%.*]] = relax.call_dps @[[MASKED:.*]](%q, %k, %v)
// CHECK-NEXT: relax.call_dps @[[MASKED]]([[A]], %k, %v)
// CHECK-NEXT: relax.return
relax.func @two_layers(%q: !relax.tensor<[n, d], f32>, %k: !relax.tensor<[d, n], f32>, %v: !relax.tensor<[n, d], f32>) -> !relax.tensor<[n, d], f32> {
  %m = relax.call_dps @causal(%q) : (!relax.tensor<[n, d], f32>) -> !relax.tensor<[n, n], f32>
  %pa = relax.matmul %q, %k : (!relax.tensor<[n, d], f32>, !relax.tensor<[d, n], f32>) -> !relax.tensor<[n, n], f32>
  %sa = relax.add %pa, %m : (!relax.tensor<[n, n], f32>, !relax.tensor<[n, n], f32>) -> !relax.tensor<[n, n], f32>
  %wa = relax.softmax %sa axis 1 : (!relax.tensor<[n, n], f32>) -> !relax.tensor<[n, n], f32>
  %a = relax.matmul %wa, %v : (!relax.tensor<[n, n], f32>, !relax.tensor<[n, d], f32>) -> !relax.tensor<[n, d], f32>
  %pb = relax.matmul %a, %k : (!relax.tensor<[n, d], f32>, !relax.tensor<[d, n], f32>) -> !relax.tensor<[n, n], f32>
  %sb = relax.add %pb, %m : (!relax.tensor<[n, n], f32>, !relax.tensor<[n, n], f32>) -> !relax.tensor<[n, n], f32>
  %wb = relax.softmax %sb axis 1 : (!relax.tensor<[n, n], f32>) -> !relax.tensor<[n, n], f32>
  %b = relax.matmul %wb, %v : (!relax.tensor<[n, n], f32>, !relax.tensor<[n, d], f32>) -> !relax.tensor<[n, d], f32>
  relax.return %b : !relax.tensor<[n, d], f32>
}

// A mask that is also a result has to be stored anyway.
// CHECK: relax.func @shows_its_mask(
// CHECK-NEXT: [[M:%.*]] = relax.call_dps @causal{{.*}}(
// CHECK-NEXT: relax.call_dps @{{.*}}(%q, %k, [[M]], %v)
relax.func @shows_its_mask(%q: !relax.tensor<[n, d], f32>, %k: !relax.tensor<[d, n], f32>, %v: !relax.tensor<[n, d], f32>) -> (!relax.tensor<[n, d], f32>, !relax.tensor<[n, n], f32>) {
  %m = relax.call_dps @causal(%q) : (!relax.tensor<[n, d], f32>) -> !relax.tensor<[n, n], f32>
  %pa = relax.matmul %q, %k : (!relax.tensor<[n, d], f32>, !relax.tensor<[d, n], f32>) -> !relax.tensor<[n, n], f32>
  %sa = relax.add %pa, %m : (!relax.tensor<[n, n], f32>, !relax.tensor<[n, n], f32>) -> !relax.tensor<[n, n], f32>
  %wa = relax.softmax %sa axis 1 : (!relax.tensor<[n, n], f32>) -> !relax.tensor<[n, n], f32>
  %a = relax.matmul %wa, %v : (!relax.tensor<[n, n], f32>, !relax.tensor<[n, d], f32>) -> !relax.tensor<[n, d], f32>
  relax.return %a, %m : !relax.tensor<[n, d], f32>, !relax.tensor<[n, n], f32>
}

// One that is made from a whole matrix is made once.
// CHECK: relax.func @from_a_matrix(
// CHECK-NEXT: [[M:%.*]] = relax.call_dps @{{.*}}(%bias)
// CHECK-NEXT: relax.call_dps @{{.*}}(%q, %k, [[M]], %v)
relax.func @from_a_matrix(%q: !relax.tensor<[n, d], f32>, %k: !relax.tensor<[d, n], f32>, %v: !relax.tensor<[n, d], f32>, %bias: !relax.tensor<[n, n], f32>) -> !relax.tensor<[n, d], f32> {
  %m = relax.add %bias, %bias : (!relax.tensor<[n, n], f32>, !relax.tensor<[n, n], f32>) -> !relax.tensor<[n, n], f32>
  %pa = relax.matmul %q, %k : (!relax.tensor<[n, d], f32>, !relax.tensor<[d, n], f32>) -> !relax.tensor<[n, n], f32>
  %sa = relax.add %pa, %m : (!relax.tensor<[n, n], f32>, !relax.tensor<[n, n], f32>) -> !relax.tensor<[n, n], f32>
  %wa = relax.softmax %sa axis 1 : (!relax.tensor<[n, n], f32>) -> !relax.tensor<[n, n], f32>
  %a = relax.matmul %wa, %v : (!relax.tensor<[n, n], f32>, !relax.tensor<[n, d], f32>) -> !relax.tensor<[n, d], f32>
  %pb = relax.matmul %a, %k : (!relax.tensor<[n, d], f32>, !relax.tensor<[d, n], f32>) -> !relax.tensor<[n, n], f32>
  %sb = relax.add %pb, %m : (!relax.tensor<[n, n], f32>, !relax.tensor<[n, n], f32>) -> !relax.tensor<[n, n], f32>
  %wb = relax.softmax %sb axis 1 : (!relax.tensor<[n, n], f32>) -> !relax.tensor<[n, n], f32>
  %b = relax.matmul %wb, %v : (!relax.tensor<[n, n], f32>, !relax.tensor<[n, d], f32>) -> !relax.tensor<[n, d], f32>
  relax.return %b : !relax.tensor<[n, d], f32>
}
