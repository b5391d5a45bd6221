// RUN: anyshape-opt "%s" -p unique-names,lower-shapes,lower-allocs --print-between-passes | filecheck "%s"
// RUN: anyshape-opt "%s" -t llvm-ir | filecheck "%s" --check-prefix LLVM

// Nothing is known about x's shape until the program runs.
// "test.vm.tile" is an external function that fills its last argument.
relax.func @foo(%x: !relax.tensor<*, f32>) -> !relax.tensor<[?, ?], f32> {
  %out = relax.dataflow -> !relax.tensor<[n, m * 2], f32> {
    %sh = relax.call_packed "vm.builtin.shape_of"(%x) : (!relax.tensor<*, f32>) -> !relax.shape<*>
    %x0 = relax.match_shape %sh : !relax.shape<*> -> !relax.shape<[n, m]>
    %y = relax.call_dps "test.vm.tile"(%x) : (!relax.tensor<*, f32>) -> !relax.tensor<[n, m * 2], f32>
    relax.output %y : !relax.tensor<[n, m * 2], f32>
  }
  relax.return %out : !relax.tensor<[n, m * 2], f32>
}

// CHECK-LABEL: IR after unique-names:
// CHECK: relax.func @foo(%x: !relax.tensor<*, f32>) -> !relax.tensor<[?, ?], f32> {
// CHECK-NEXT: %out0 = relax.dataflow
// CHECK-NEXT: %sh0 = relax.call_packed "vm.builtin.shape_of"(%x)
// CHECK-NEXT: %x0 = relax.match_shape %sh0
// CHECK-NEXT: %y0 = relax.call_dps "test.vm.tile"(%x)
// CHECK-NEXT: relax.output %y0
// CHECK-NEXT: }
// CHECK-NEXT: relax.return %out0

// The match is gone, and leaves no alias behind.
// CHECK-LABEL: IR after lower-shapes:
// CHECK: relax.func @foo(%x:
// CHECK-NEXT: %heap0 = shape_heap.alloc 4
// CHECK-NEXT: %sh0 = relax.call_packed "vm.builtin.shape_of"(%x)
// CHECK-NEXT: shape_heap.store_shape %sh0, %heap0 [0, 1]
// CHECK-NEXT: shape_heap.call @shape_func0(%heap0)
// CHECK-NEXT: %sh1 = shape_heap.load_shape %heap0 [3]
// CHECK-NEXT: %sh2 = shape_heap.load_shape %heap0 [0, 2]
// CHECK-NEXT: %y0 = relax.call_dps "test.vm.tile"(%x) with(%sh1, %sh2 :
// CHECK-NEXT: relax.return %y0

// After lower-allocs.
// CHECK: shape_heap.func @shape_func0(%H: !shape_heap.heap) {
// CHECK-NEXT: shape_heap.set H[2] = H[1] * 2 else @
// CHECK-NEXT: shape_heap.set H[3] = H[0] * H[1] * 8 else @
// CHECK-NEXT: shape_heap.return
// CHECK-NEXT: }
// CHECK-NEXT: relax.func @foo(%x:
// CHECK-NEXT: %heap0 = shape_heap.alloc 4
// CHECK-NEXT: %sh0 = relax.call_packed "vm.builtin.shape_of"(%x)
// CHECK-NEXT: shape_heap.store_shape %sh0, %heap0 [0, 1] else [@wrong_rank0]
// CHECK-NEXT: shape_heap.call @shape_func0(%heap0)
// CHECK-NEXT: %sh1 = shape_heap.load_shape %heap0 [3]
// CHECK-NEXT: %sh2 = shape_heap.load_shape %heap0 [0, 2]
// CHECK-NEXT: %storage0 = memory.alloc_storage %sh1
// CHECK-NEXT: %y0 = memory.alloc_tensor %storage0, %sh2 offset 0
// CHECK-NEXT: relax.call_packed "test.vm.tile"(%x, %y0)
// CHECK-NEXT: relax.return %y0
// CHECK-NEXT: }
// CHECK-NEXT: shape_heap.message @wrong_rank0 "relax.match_shape at tile_extern.mlir:9:5: x has rank {rank}, expected 2: [n, m]"

// The extern is reached through the context, so the object code does not name it.
// LLVM-NOT: declare {{.*}}test.vm.tile
// LLVM: define internal i32 @"shape_heap.shape_func0"(
// LLVM: define internal i32 @"relax.foo"(
// LLVM: call i32 @"shape_heap.shape_func0"(ptr %"context", ptr %"heap0")
// LLVM: %"storage0" = call ptr @"allocator.allocate"(
// LLVM: call i32 %
// LLVM-NOT: declare {{.*}}test.vm.tile
