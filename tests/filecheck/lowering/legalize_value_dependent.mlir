// RUN: anyshape-opt "%s" -p legalize-ops | filecheck "%s"

// One kernel counts, the count gets a symbol, and a serial one fills.
// CHECK-LABEL: relax.func @main
// CHECK: %count0 = relax.call_dps {{.*}} -> !relax.tensor<[1], i64>
// CHECK-NEXT: relax.call_packed "vm.builtin.tensor_to_shape"(%count0) {{.*}} -> !relax.shape<[?2]>
// CHECK-NEXT: %i0 = relax.call_dps @positions0({{.*}} -> !relax.tensor<[2, ?2], i64>
// CHECK: relax.call_dps @argsort0
// CHECK: -> !relax.shape<[?3]>
// CHECK: relax.call_dps @positions1({{.*}} -> !relax.tensor<[1, ?3], i64>
// CHECK-NEXT: %u0 = relax.call_dps {{.*}} -> !relax.tensor<[?3], f32>
relax.func @main(%x: !relax.tensor<[n, m], f32>) -> (!relax.tensor<[2, ?], i64>, !relax.tensor<[?], f32>) {
  %i = relax.nonzero %x : (!relax.tensor<[n, m], f32>) -> !relax.tensor<[2, ?], i64>
  %u = relax.unique %x : (!relax.tensor<[n, m], f32>) -> !relax.tensor<[?], f32>
  relax.return %i, %u : !relax.tensor<[2, ?], i64>, !relax.tensor<[?], f32>
}
