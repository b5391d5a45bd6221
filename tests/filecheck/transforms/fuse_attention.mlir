// RUN: anyshape-opt "%s" -p legalize-ops,fuse-ops,fuse-attention,split-stages,fuse-attention | filecheck "%s"

// CHECK: relax.func @attend(
// CHECK-NEXT: relax.call_dps @{{.*}}(%q, %k, %v)
// CHECK-NEXT: relax.return
relax.func @attend(%q: !relax.tensor<[n, d], f32>, %k: !relax.tensor<[d, m], f32>, %v: !relax.tensor<[m, e], f32>) -> !relax.tensor<[n, e], f32> {
  %s = relax.matmul %q, %k : (!relax.tensor<[n, d], f32>, !relax.tensor<[d, m], f32>) -> !relax.tensor<[n, m], f32>
  %w = relax.softmax %s axis 1 : (!relax.tensor<[n, m], f32>) -> !relax.tensor<[n, m], f32>
  %y = relax.matmul %w, %v : (!relax.tensor<[n, m], f32>, !relax.tensor<[m, e], f32>) -> !relax.tensor<[n, e], f32>
  relax.return %y : !relax.tensor<[n, e], f32>
}

// The weights are wanted too, so they have to be stored.
// CHECK: relax.func @shows_its_weights(
// CHECK-COUNT-3: relax.call_dps
// CHECK-NEXT: relax.return
relax.func @shows_its_weights(%q: !relax.tensor<[n, n], f32>) -> (!relax.tensor<[n, n], f32>, !relax.tensor<[n, n], f32>) {
  %s = relax.matmul %q, %q : (!relax.tensor<[n, n], f32>, !relax.tensor<[n, n], f32>) -> !relax.tensor<[n, n], f32>
  %w = relax.softmax %s axis 1 : (!relax.tensor<[n, n], f32>) -> !relax.tensor<[n, n], f32>
  %y = relax.matmul %w, %q : (!relax.tensor<[n, n], f32>, !relax.tensor<[n, n], f32>) -> !relax.tensor<[n, n], f32>
  relax.return %y, %w : !relax.tensor<[n, n], f32>, !relax.tensor<[n, n], f32>
}
