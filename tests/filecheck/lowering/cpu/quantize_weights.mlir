// RUN: anyshape-opt "%s" -p legalize-ops,quantize-weights | filecheck "%s"
// RUN: anyshape-opt "%s" -p legalize-ops,quantize-weights,pack-weights,lift-constants | filecheck "%s" --check-prefix PACKED

builtin.module attributes {anyshape.cpu = "x86-64-v3", anyshape.quantize = "int4"} {
  relax.func @main(%x: !relax.tensor<[n, 64], f32>, %v: !relax.tensor<[64, 96], f32>) -> (!relax.tensor<[n, 96], f32>, !relax.tensor<[n, 96], f32>) {
    %w = relax.constant file<"/no/such/weights.bin", 0, 24576> : !relax.tensor<[64, 96], f32>
    %y = relax.matmul %x, %w : (!relax.tensor<[n, 64], f32>, !relax.tensor<[64, 96], f32>) -> !relax.tensor<[n, 96], f32>
    %z = relax.matmul %x, %v : (!relax.tensor<[n, 64], f32>, !relax.tensor<[64, 96], f32>) -> !relax.tensor<[n, 96], f32>
    relax.return %y, %z : !relax.tensor<[n, 96], f32>, !relax.tensor<[n, 96], f32>
  }
}

// The request is gone once it is met.
// CHECK-NOT: anyshape.quantize
// CHECK: relax.func @main(
// CHECK: relax.call_dps {{.*}}(%w0) {{.*}} -> !relax.tensor<[2, 96], bf16>
// CHECK-NEXT: relax.call_dps {{.*}} -> !relax.tensor<[64, 96], i8>
// CHECK-NEXT: relax.call_dps {{.*}}(%x) {{.*}} -> !relax.tensor<[n, 2], f32>
// CHECK-NEXT: relax.call_dps {{.*}} -> !relax.tensor<[n, 2, 32], i8>
// CHECK-NEXT: %y0 = relax.call_dps
// An operand that changes from call to call is no weight.
// CHECK-NEXT: %z0 = relax.call_dps {{.*}}(%x, %v)
// CHECK: sum(k0 in 64, f32(%in0[i0, k0 floordiv 32, k0 mod 32]) * %in1[i0, k0 floordiv 32] * (f32(%in2[k0, i1]) * f32(%in3[k0 floordiv 32, i1])))

// Eight codes share a word, and the product is one of integers.
// PACKED: relax.constant initialized {{.*}} : !relax.tensor<[6, 8, 16, 1], ui32>
// PACKED-NEXT: relax.constant initialized {{.*}} : !relax.tensor<[6, 2, 16, 1], bf16>
// PACKED: sum(step in 2, f32(sum(k0 in 32, i32(%in0[i0, step, k0]) * i32(and(shr(packed<ui32, 16, 1>({{.*}} - 8 * %in2[i0, step])
