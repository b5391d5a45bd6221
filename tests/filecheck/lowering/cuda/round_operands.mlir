// RUN: anyshape-opt "%s" -p round-operands,round-operands | filecheck "%s"

// Siblings share one cast, a widened weight is taken as it was, and a plain product is left alone.
// CHECK:      %[[A:[a-z0-9]+]] = relax.cast %x : {{.*}} -> !relax.tensor<[n, 8], f16>
// CHECK-NEXT: %p0 = relax.matmul %[[A]], %w may_round f16 : {{.*}} -> !relax.tensor<[n, 8], f32>
// CHECK-NEXT: %q0 = relax.matmul %[[A]], %w may_round f16
// CHECK-NEXT: %r0 = relax.matmul %x, %wide0 :
relax.func @main(%x: !relax.tensor<[n, 8], f32>, %w: !relax.tensor<[8, 8], f16>) -> (!relax.tensor<[n, 8], f32>, !relax.tensor<[n, 8], f32>, !relax.tensor<[n, 8], f32>) {
  %wide = relax.cast %w : (!relax.tensor<[8, 8], f16>) -> !relax.tensor<[8, 8], f32>
  %p = relax.matmul %x, %wide may_round f16 : (!relax.tensor<[n, 8], f32>, !relax.tensor<[8, 8], f32>) -> !relax.tensor<[n, 8], f32>
  %q = relax.matmul %x, %wide may_round f16 : (!relax.tensor<[n, 8], f32>, !relax.tensor<[8, 8], f32>) -> !relax.tensor<[n, 8], f32>
  %r = relax.matmul %x, %wide : (!relax.tensor<[n, 8], f32>, !relax.tensor<[8, 8], f32>) -> !relax.tensor<[n, 8], f32>
  relax.return %p, %q, %r : !relax.tensor<[n, 8], f32>, !relax.tensor<[n, 8], f32>, !relax.tensor<[n, 8], f32>
}
