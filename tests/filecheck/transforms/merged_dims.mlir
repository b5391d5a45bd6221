// Merged sizes share one heap slot, are checked once, and need no run-time broadcast.
// RUN: anyshape-opt "%s" -p infer-shapes,legalize-ops,lower-shapes | filecheck "%s"

// CHECK: shape_heap.func
// CHECK-NOT: shape_heap.check
// CHECK: relax.func @main(
// CHECK-NEXT: shape_heap.alloc
// CHECK-NEXT: "vm.builtin.shape_of"(%a)
// CHECK-NEXT: "vm.builtin.shape_of"(%b)
// CHECK-NEXT: shape_heap.store_shape %sh0, %heap0 [0]
// CHECK-NEXT: shape_heap.store_shape %sh1, %heap0 [0] check axes [0]
// CHECK-NOT: store_shape
// CHECK: relax.return
// CHECK: te.func @add0(
// CHECK-NEXT: te.compute ([[I:[a-z0-9]+]]) -> %{{[a-z0-9]+}}[[[I]]] + %{{[a-z0-9]+}}[[[I]]] :
relax.func @main(%a: !relax.tensor<[?], f32>, %b: !relax.tensor<[?], f32>) -> (!relax.tensor<[], f32>, !relax.tensor<[], f32>, !relax.tensor<[?], f32>) {
  %first = relax.matmul %a, %b : (!relax.tensor<[?], f32>, !relax.tensor<[?], f32>) -> !relax.tensor<[], f32>
  %second = relax.matmul %b, %a : (!relax.tensor<[?], f32>, !relax.tensor<[?], f32>) -> !relax.tensor<[], f32>
  %sum = relax.add %a, %b : (!relax.tensor<[?], f32>, !relax.tensor<[?], f32>) -> !relax.tensor<[?], f32>
  relax.return %first, %second, %sum : !relax.tensor<[], f32>, !relax.tensor<[], f32>, !relax.tensor<[?], f32>
}
