// RUN: anyshape-opt "%s" -p legalize-ops,pack-weights | filecheck "%s"

// A panel is two vectors wide. 100 is no multiple of that on any processor.
// CHECK: relax.func @main(
// CHECK-NEXT: %w0 = relax.constant
// CHECK-NEXT: %packed0 = relax.call_dps @pack0(%w0) : (!relax.tensor<[8, 100], f32>) -> !relax.tensor<[{{13|7|4}}, 8, [[WIDTH:[0-9]+]], 1], f32>
// CHECK-NEXT: %y0 = relax.call_dps @matmul1(%x, %packed0)
// An operand that changes from call to call is not packed.
// CHECK-NEXT: %z0 = relax.call_dps @matmul0(%x, %v)
relax.func @main(%x: !relax.tensor<[n, 8], f32>, %v: !relax.tensor<[8, 100], f32>) -> (!relax.tensor<[n, 100], f32>, !relax.tensor<[n, 100], f32>) {
  %w = relax.constant file<"/no/such/weights.bin", 0, 3200> : !relax.tensor<[8, 100], f32>
  %y = relax.matmul %x, %w : (!relax.tensor<[n, 8], f32>, !relax.tensor<[8, 100], f32>) -> !relax.tensor<[n, 100], f32>
  %z = relax.matmul %x, %v : (!relax.tensor<[n, 8], f32>, !relax.tensor<[8, 100], f32>) -> !relax.tensor<[n, 100], f32>
  relax.return %y, %z : !relax.tensor<[n, 100], f32>, !relax.tensor<[n, 100], f32>
}

// The last panel is padded with zeros.
// CHECK: te.func @pack0(
// CHECK-NEXT: te.compute {{.*}} when({{.*}} <= 100, {{.*}}, 0.0)
// CHECK: te.func @matmul1(
// CHECK-NEXT: te.compute {{.*}} * packed<f32, [[WIDTH]], 1>(%in1[][k0, i1]))
