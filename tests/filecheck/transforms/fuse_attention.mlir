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

// A softmax of 16-bit floats is two kernels by itself.
// CHECK: relax.func @halves(
// CHECK-NEXT: relax.call_dps @{{.*}}(%q, %k, %mask, %v)
// CHECK-NEXT: relax.return
relax.func @halves(%q: !relax.tensor<[n, d], bf16>, %k: !relax.tensor<[d, m], bf16>, %v: !relax.tensor<[m, e], bf16>, %mask: !relax.tensor<[n, m], bf16>) -> !relax.tensor<[n, e], bf16> {
  %p = relax.matmul %q, %k : (!relax.tensor<[n, d], bf16>, !relax.tensor<[d, m], bf16>) -> !relax.tensor<[n, m], bf16>
  %s = relax.add %p, %mask : (!relax.tensor<[n, m], bf16>, !relax.tensor<[n, m], bf16>) -> !relax.tensor<[n, m], bf16>
  %w = relax.softmax %s axis 1 : (!relax.tensor<[n, m], bf16>) -> !relax.tensor<[n, m], bf16>
  %y = relax.matmul %w, %v : (!relax.tensor<[n, m], bf16>, !relax.tensor<[m, e], bf16>) -> !relax.tensor<[n, e], bf16>
  relax.return %y : !relax.tensor<[n, e], bf16>
}
