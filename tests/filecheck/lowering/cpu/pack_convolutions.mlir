// RUN: anyshape-opt "%s" -p legalize-ops,channels-last,pack-weights,pack-weights | filecheck "%s"

builtin.module attributes {anyshape.cpu = "x86-64-v4"} {
  // Each group has its own panels, 32 wide here. Down a panel go the taps, then the channels.
  // CHECK: relax.func @grouped(
  // CHECK: relax.call_dps @pack0({{.*}} -> !relax.tensor<[2, 2, 3, 4, 32, 1], f32>
  // CHECK-NOT: @pack
  // CHECK: relax.return
  relax.func @grouped(%x: !relax.tensor<[n, 8, t + 2], f32>, %length: !relax.tensor<[t], f32>) -> !relax.tensor<[n, 80, t], f32> {
    %w = relax.constant file<"/no/such/weights.bin", 0, 3840> : !relax.tensor<[80, 4, 3], f32>
    %y = relax.conv %x, %w strides [1] dilations [1] pads [0, 0] groups 2 : (!relax.tensor<[n, 8, t + 2], f32>, !relax.tensor<[80, 4, 3], f32>) -> !relax.tensor<[n, 80, t], f32>
    relax.return %y : !relax.tensor<[n, 80, t], f32>
  }

  // Bytes become pairs of i16, even if they are not constant. An odd depth gains a zero.
  // CHECK: relax.func @bytes(
  // CHECK: %narrowed0 = relax.call_dps {{.*}} -> !relax.tensor<[n, t, 8], i16>
  // CHECK-NEXT: %packed0 = relax.call_dps {{.*}} -> !relax.tensor<[1, 4, 32, 2], i16>
  // CHECK-NEXT: relax.call_dps @{{[a-z0-9]+}}(%narrowed0, %packed0)
  relax.func @bytes(%x: !relax.tensor<[n, t, 7], i8>, %w: !relax.tensor<[7, 5], i8>) -> !relax.tensor<[n, t, 5], i32> {
    %y = relax.call_dps @product(%x, %w) : (!relax.tensor<[n, t, 7], i8>, !relax.tensor<[7, 5], i8>) -> !relax.tensor<[n, t, 5], i32>
    relax.return %y : !relax.tensor<[n, t, 5], i32>
  }
  te.func @product(%x: !relax.tensor<[n, t, 7], i8>, %w: !relax.tensor<[7, 5], i8>) -> !relax.tensor<[n, t, 5], i32> in_bounds {
    %y = te.compute (b, i, j) -> sum(k in 7, (i32(%x[b, i, k]) - 3) * i32(%w[k, j])) : !relax.tensor<[n, t, 5], i32>
    te.return %y : !relax.tensor<[n, t, 5], i32>
  }

  // CHECK: packed<f32, 32, 1>(%in1[{{i[0-9]}} floordiv 40][k1, k0, {{i[0-9]}} mod 40])
  // CHECK: i32(packed<i16, 32, 2>(%in1[][k, j]))
}
