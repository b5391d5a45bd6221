// RUN: anyshape-opt "%s" -p legalize-ops,fold-dequantize,fold-dequantize | filecheck "%s"
// RUN: anyshape-opt "%s" -p legalize-ops,fold-dequantize,channels-last,pack-weights,pack-weights | filecheck "%s" --check-prefix PACKED

builtin.module attributes {anyshape.cpu = "x86-64-v3"} {
  // CHECK: relax.func @both(
  // CHECK-NEXT: relax.constant
  // CHECK-NEXT: relax.call_dps @{{.*}}(%x, %w0)
  // CHECK-NEXT: relax.return

  // The padded image is stored once, and the zero point leaves the sum.
  // PACKED: relax.func @both(
  // PACKED: %bytes0 = relax.call_dps {{.*}} -> !relax.tensor<[n, 12, 8], ui8>
  // PACKED-NEXT: %packed0 = relax.call_dps {{.*}} -> !relax.tensor<[1, 3, 2, 16, 4], i8>
  // PACKED-NEXT: %sum0 = relax.call_dps {{.*}} -> !relax.tensor<[16], i32>
  relax.func @both(%x: !relax.tensor<[n, 8, 10], ui8>) -> !relax.tensor<[n, 16, 10], f32> {
    %w = relax.constant file<"/no/such/weights.bin", 0, 384> : !relax.tensor<[16, 8, 3], i8>
    %a = relax.call_dps @image(%x) : (!relax.tensor<[n, 8, 10], ui8>) -> !relax.tensor<[n, 8, 10], f32>
    %b = relax.call_dps @weights(%w) : (!relax.tensor<[16, 8, 3], i8>) -> !relax.tensor<[16, 8, 3], f32>
    %y = relax.conv %a, %b strides [1] dilations [1] pads [1, 1] groups 1 : (!relax.tensor<[n, 8, 10], f32>, !relax.tensor<[16, 8, 3], f32>) -> !relax.tensor<[n, 16, 10], f32>
    relax.return %y : !relax.tensor<[n, 16, 10], f32>
  }

  // Floats are not rounded for the sake of the weights.
  // CHECK: relax.func @only_weights(
  // CHECK-NEXT: %b0 = relax.call_dps @weights0(%w)
  // CHECK-NEXT: relax.call_dps @{{.*}}(%x, %b0)
  relax.func @only_weights(%x: !relax.tensor<[n, 8, 10], f32>, %w: !relax.tensor<[16, 8, 3], i8>) -> !relax.tensor<[n, 16, 8], f32> {
    %b = relax.call_dps @weights(%w) : (!relax.tensor<[16, 8, 3], i8>) -> !relax.tensor<[16, 8, 3], f32>
    %y = relax.conv %x, %b strides [1] dilations [1] pads [0, 0] groups 1 : (!relax.tensor<[n, 8, 10], f32>, !relax.tensor<[16, 8, 3], f32>) -> !relax.tensor<[n, 16, 8], f32>
    relax.return %y : !relax.tensor<[n, 16, 8], f32>
  }

  te.func @image(%x: !relax.tensor<[n, 8, 10], ui8>) -> !relax.tensor<[n, 8, 10], f32> in_bounds {
    %y = te.compute (b, c, i) -> f32(i32(%x[b, c, i]) - 3) * 0.5 : !relax.tensor<[n, 8, 10], f32>
    te.return %y : !relax.tensor<[n, 8, 10], f32>
  }
  te.func @weights(%w: !relax.tensor<[16, 8, 3], i8>) -> !relax.tensor<[16, 8, 3], f32> in_bounds {
    %y = te.compute (o, c, k) -> f32(%w[o, c, k]) * 0.25 : !relax.tensor<[16, 8, 3], f32>
    te.return %y : !relax.tensor<[16, 8, 3], f32>
  }

  // CHECK: f32(sum(k0 in 8, sum(k1 in 3, when({{.*}}, i32(%in0[{{.*}}]) - 3, 0) * i32(%in1[i1, k0, k1])))) * (f32(0.5) * f32(0.25))
  // PACKED: i32(packed<i8, 16, 4>(%in1[][k1, k0, i1])))) - %in2[i1])
}
