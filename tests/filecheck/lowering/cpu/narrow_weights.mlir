// RUN: anyshape-opt "%s" --split-input-file -p legalize-ops,pack-weights,narrow-weights,narrow-weights | filecheck "%s"

builtin.module attributes {anyshape.cpu = "x86-64-v3"} {
  // The panels hold nothing but the weights.
  // CHECK:      relax.func @moved(
  // CHECK:      %[[NARROW:[a-z0-9]+]] = relax.call_dps @narrow0({{.*}} -> !relax.tensor<[4, 128, 16, 1], f16>
  // CHECK-NEXT: %y0 = relax.call_dps @{{[a-z0-9]+}}(%x, %[[NARROW]])
  relax.func @moved(%x: !relax.tensor<[n, 128], f32>) -> !relax.tensor<[n, 64], f32> {
    %h = relax.constant file<"/no/such/weights.bin", 0, 16384> : !relax.tensor<[128, 64], f16>
    %w = relax.cast %h : (!relax.tensor<[128, 64], f16>) -> !relax.tensor<[128, 64], f32>
    %y = relax.matmul %x, %w : (!relax.tensor<[n, 128], f32>, !relax.tensor<[128, 64], f32>) -> !relax.tensor<[n, 64], f32>
    relax.return %y : !relax.tensor<[n, 64], f32>
  }

  // These would be rounded.
  // CHECK:     relax.func @computed(
  // CHECK-NOT: @narrow
  // CHECK:     relax.return
  // CHECK:     * f32(packed<f16, 16, 1>(%in1[][k0, i1]))
  relax.func @computed(%x: !relax.tensor<[n, 128], f32>) -> !relax.tensor<[n, 64], f32> {
    %h = relax.constant file<"/no/such/weights.bin", 0, 16384> : !relax.tensor<[128, 64], f16>
    %w = relax.cast %h : (!relax.tensor<[128, 64], f16>) -> !relax.tensor<[128, 64], f32>
    %v = relax.exp %w : (!relax.tensor<[128, 64], f32>) -> !relax.tensor<[128, 64], f32>
    %y = relax.matmul %x, %v : (!relax.tensor<[n, 128], f32>, !relax.tensor<[128, 64], f32>) -> !relax.tensor<[n, 64], f32>
    relax.return %y : !relax.tensor<[n, 64], f32>
  }
}

// -----

builtin.module attributes {anyshape.cpu = "x86-64-v2"} {
  // This processor has no instruction that widens an f16.
  // CHECK:     relax.func @old(
  // CHECK-NOT: @narrow
  relax.func @old(%x: !relax.tensor<[n, 128], f32>) -> !relax.tensor<[n, 64], f32> {
    %h = relax.constant file<"/no/such/weights.bin", 0, 16384> : !relax.tensor<[128, 64], f16>
    %w = relax.cast %h : (!relax.tensor<[128, 64], f16>) -> !relax.tensor<[128, 64], f32>
    %y = relax.matmul %x, %w : (!relax.tensor<[n, 128], f32>, !relax.tensor<[128, 64], f32>) -> !relax.tensor<[n, 64], f32>
    relax.return %y : !relax.tensor<[n, 64], f32>
  }
}
