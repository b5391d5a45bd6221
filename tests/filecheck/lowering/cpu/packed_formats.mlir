// RUN: anyshape-opt "%s" -p schedule-cpu --split-input-file | filecheck "%s"

// The tile reads panels of its own format in place, and widens them as it loads them.
// CHECK:     kernel.func @ours0(
// CHECK-NOT: %panels
// CHECK:     kernel.func @matmul_strip0({{.*}} %b: !kernel.buffer<f16, readonly>
builtin.module attributes {anyshape.cpu = "x86-64-v3"} {
  te.func @ours(%a: !relax.tensor<[n, 8], f32>, %p: !relax.tensor<[2, 8, 16, 1], f16>) -> !relax.tensor<[n, 32], f32> in_bounds {
    %y = te.compute (i, j) -> sum(k in 8, %a[i, k] * f32(packed<f16, 16, 1>(%p[][k, j]))) : !relax.tensor<[n, 32], f32>
    te.return %y : !relax.tensor<[n, 32], f32>
  }
}

// -----

// Panels for another processor are copied, like any other operand.
// CHECK: kernel.func @theirs0(
// CHECK: %panels0 = kernel.scratch
// CHECK: kernel.func @matmul_strip0({{.*}} %b: !kernel.buffer<f32, readonly>
builtin.module attributes {anyshape.cpu = "x86-64-v4"} {
  te.func @theirs(%a: !relax.tensor<[n, 8], f32>, %p: !relax.tensor<[2, 8, 16, 1], f16>) -> !relax.tensor<[n, 32], f32> in_bounds {
    %y = te.compute (i, j) -> sum(k in 8, %a[i, k] * f32(packed<f16, 16, 1>(%p[][k, j]))) : !relax.tensor<[n, 32], f32>
    te.return %y : !relax.tensor<[n, 32], f32>
  }
}
