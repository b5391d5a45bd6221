// No pass drops a binding or a check as dead, or moves an op above the binding of its symbol.
// RUN: anyshape-opt "%s" -p infer-shapes,flatten-tuples,check-bounds,legalize-ops,split-stages,fuse-ops,pack-weights,lift-constants -o "%t.mlir"
// RUN: filecheck "%s" --input-file "%t.mlir"
// RUN: anyshape-opt "%t.mlir" -p lower-shapes,lower-allocs,insert-frees | filecheck "%s" --check-prefix LOW

// CHECK: relax.func @unused(
// CHECK-NEXT: relax.match_shape %x : !relax.tensor<*, f32> -> !relax.tensor<[n, n], f32>
// CHECK-NEXT: relax.assert n <= 512
// CHECK-NEXT: relax.call_packed "effect"
// LOW: shape_heap.check H[0] <= 512 else @unmet0
// LOW: relax.func @unused(
// LOW: shape_heap.store_shape {{.*}} [0, 0] check axes [1]
// LOW-NEXT: shape_heap.call
// LOW-NEXT: relax.call_packed "effect"
relax.func @unused(%x: !relax.tensor<*, f32>) {
  %square = relax.match_shape %x : !relax.tensor<*, f32> -> !relax.tensor<[n, n], f32>
  relax.assert n <= 512, "too long"
  %ignored = relax.call_packed "effect"() : () -> !relax.tensor<*, f32>
  relax.return
}

// The fused call stands where its last member stood, below the match.
// CHECK: relax.func @fused(
// CHECK-NEXT: relax.match_shape %y : !relax.tensor<*, f32> -> !relax.tensor<[k], f32>
// CHECK-NEXT: relax.call_dps {{.*}} -> !relax.tensor<[k + n], f32>
// CHECK-NEXT: relax.return
// LOW: relax.func @fused(
// LOW: "vm.builtin.shape_of"(%y)
// LOW-NEXT: shape_heap.store_shape
// LOW-NEXT: shape_heap.call
// LOW: memory.alloc_storage
relax.func @fused(%x: !relax.tensor<[n], f32>, %y: !relax.tensor<*, f32>) -> !relax.tensor<[?], f32> {
  %negated = relax.neg %x : (!relax.tensor<[n], f32>) -> !relax.tensor<[n], f32>
  %matched = relax.match_shape %y : !relax.tensor<*, f32> -> !relax.tensor<[k], f32>
  %joined = relax.concat %negated, %matched axis 0 : (!relax.tensor<[n], f32>, !relax.tensor<[k], f32>) -> !relax.tensor<[?], f32>
  relax.return %joined : !relax.tensor<[?], f32>
}

// Its only operand is a constant, but its size is not.
// CHECK: relax.func @filled(
// CHECK: relax.match_shape %x : !relax.tensor<*, f32> -> !relax.tensor<[k], f32>
// CHECK-NEXT: relax.call_dps {{.*}} -> !relax.tensor<[k, 2], f32>
// CHECK-NEXT: relax.return
relax.func @filled(%x: !relax.tensor<*, f32>) -> !relax.tensor<[?, 2], f32> {
  %pair = relax.constant [1.0, 2.0] : !relax.tensor<[2], f32>
  %matched = relax.match_shape %x : !relax.tensor<*, f32> -> !relax.tensor<[k], f32>
  %rows = relax.expand %pair to [k, 2] : (!relax.tensor<[2], f32>) -> !relax.tensor<[k, 2], f32>
  relax.return %rows : !relax.tensor<[k, 2], f32>
}
