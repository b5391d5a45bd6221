// RUN: anyshape-opt "%s" -p legalize-ops,channels-last,winograd,winograd | filecheck "%s"

// Tiles of 2 x 2 outputs: 16 products over the tiles.
// CHECK: relax.func @narrow(
// CHECK: %[[U:[a-z_0-9]+]] = relax.call_dps @winograd_kernel0({{.*}} -> !relax.tensor<[4, 4, 32, 48], f32>
// CHECK-NEXT: %[[V:[a-z_0-9]+]] = relax.call_dps @winograd_input0({{.*}} -> !relax.tensor<[4, 4, n, (h + 1) floordiv 2, (w + 1) floordiv 2, 32], f32>
// CHECK-NEXT: relax.call_dps @matmul0(%[[V]], %[[U]])
// CHECK-NEXT: relax.call_dps @winograd_output0({{.*}} -> !relax.tensor<[n, (h + 1) floordiv 2, 2, (w + 1) floordiv 2, 2, 48], f32>
// CHECK-NEXT: relax.call_dps @conv{{.*}} -> !relax.tensor<[n, h, w, 48], f32>
// CHECK-NEXT: relax.call_dps @channels_first
relax.func @narrow(%x: !relax.tensor<[n, 32, h, w], f32>) -> !relax.tensor<[n, 48, h, w], f32> {
  %g = relax.constant file<"/no/such/weights.bin", 0, 55296> : !relax.tensor<[48, 32, 3, 3], f32>
  %y = relax.conv %x, %g strides [1, 1] dilations [1, 1] pads [1, 1, 1, 1] groups 1 : (!relax.tensor<[n, 32, h, w], f32>, !relax.tensor<[48, 32, 3, 3], f32>) -> !relax.tensor<[n, 48, h, w], f32>
  relax.return %y : !relax.tensor<[n, 48, h, w], f32>
}

// Also at fixed sizes that leave the last tiles partly empty.
// CHECK: relax.func @wide(
// CHECK: relax.call_dps @winograd_kernel1({{.*}} -> !relax.tensor<[4, 4, 512, 512], f32>
relax.func @wide(%x: !relax.tensor<[1, 512, 7, 7], f32>) -> !relax.tensor<[1, 512, 5, 5], f32> {
  %g = relax.constant file<"/no/such/weights.bin", 0, 9437184> : !relax.tensor<[512, 512, 3, 3], f32>
  %y = relax.conv %x, %g strides [1, 1] dilations [1, 1] pads [0, 0, 0, 0] groups 1 : (!relax.tensor<[1, 512, 7, 7], f32>, !relax.tensor<[512, 512, 3, 3], f32>) -> !relax.tensor<[1, 512, 5, 5], f32>
  relax.return %y : !relax.tensor<[1, 512, 5, 5], f32>
}

// Not with a stride, with a dilation, or on a small image with weights that change.
// CHECK: relax.func @others(
// CHECK-NOT: winograd
// CHECK: relax.return
relax.func @others(%x: !relax.tensor<[n, 32, 9, 9], f32>, %v: !relax.tensor<[32, 32, 3, 3], f32>) -> !relax.tensor<[n, 32, 4, 4], f32> {
  %g = relax.constant file<"/no/such/weights.bin", 0, 36864> : !relax.tensor<[32, 32, 3, 3], f32>
  %a = relax.conv %x, %g strides [2, 2] dilations [1, 1] pads [0, 0, 0, 0] groups 1 : (!relax.tensor<[n, 32, 9, 9], f32>, !relax.tensor<[32, 32, 3, 3], f32>) -> !relax.tensor<[n, 32, 4, 4], f32>
  %b = relax.conv %a, %g strides [1, 1] dilations [2, 2] pads [2, 2, 2, 2] groups 1 : (!relax.tensor<[n, 32, 4, 4], f32>, !relax.tensor<[32, 32, 3, 3], f32>) -> !relax.tensor<[n, 32, 4, 4], f32>
  %y = relax.conv %b, %v strides [1, 1] dilations [1, 1] pads [1, 1, 1, 1] groups 1 : (!relax.tensor<[n, 32, 4, 4], f32>, !relax.tensor<[32, 32, 3, 3], f32>) -> !relax.tensor<[n, 32, 4, 4], f32>
  relax.return %y : !relax.tensor<[n, 32, 4, 4], f32>
}

// On a large image, it pays to transform the weights on each call.
// CHECK: relax.func @each_call(
// CHECK: relax.call_dps @winograd_kernel{{.*}} -> !relax.tensor<[4, 4, 256, 256], f32>
relax.func @each_call(%x: !relax.tensor<[n, 256, 20, 20], f32>, %g: !relax.tensor<[256, 256, 3, 3], f32>) -> !relax.tensor<[n, 256, 20, 20], f32> {
  %y = relax.conv %x, %g strides [1, 1] dilations [1, 1] pads [1, 1, 1, 1] groups 1 : (!relax.tensor<[n, 256, 20, 20], f32>, !relax.tensor<[256, 256, 3, 3], f32>) -> !relax.tensor<[n, 256, 20, 20], f32>
  relax.return %y : !relax.tensor<[n, 256, 20, 20], f32>
}
