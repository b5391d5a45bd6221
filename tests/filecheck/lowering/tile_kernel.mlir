// Each stage of examples/tile.mlir.
// RUN: anyshape-opt "%root/examples/tile.mlir" --print-between-passes \
// RUN:   -p unique-names,check-bounds,lower-shapes,lower-allocs,insert-frees,schedule-cpu \
// RUN:   | filecheck "%s"
// RUN: anyshape-opt "%root/examples/tile.mlir" -t llvm-ir | filecheck "%s" --check-prefix LLVM

// CHECK-LABEL: IR after unique-names:
// CHECK: te.func @tile0(%x: !relax.tensor<[n, m], f32>) -> !relax.tensor<[n, m * 2], f32> {
// CHECK-NEXT: %y0 = te.compute (i, j) -> %x[i, j mod m]
// CHECK: relax.func @main(%x:
// CHECK-NEXT: %y0 = relax.call_dps @tile0(%x)

// Wherever there is a j, m is positive, so j mod m needs no check.
// CHECK-LABEL: IR after check-bounds:
// CHECK: te.func @tile0({{.*}} in_bounds {
// CHECK-NEXT: te.compute (i, j) -> %x[i, j mod m] :

// CHECK-LABEL: IR after lower-shapes:
// CHECK: shape_heap.func @shape_func0(
// CHECK-NEXT: shape_heap.set H[2] = H[1] * 2 else @
// CHECK-NEXT: shape_heap.set H[3] = H[0] * H[1] * 8 else @
// CHECK-NEXT: shape_heap.return
// CHECK: relax.func @main(%x:
// CHECK-NEXT: %heap0 = shape_heap.alloc 4
// CHECK-NEXT: %sh0 = relax.call_packed "vm.builtin.shape_of"(%x)
// CHECK-NEXT: shape_heap.store_shape %sh0, %heap0 [0, 1]
// CHECK-NEXT: shape_heap.call @shape_func0(%heap0)
// CHECK-NEXT: %sh1 = shape_heap.load_shape %heap0 [3]
// CHECK-NEXT: %sh2 = shape_heap.load_shape %heap0 [0, 2]
// CHECK-NEXT: %sh3 = shape_heap.load_shape %heap0 [0, 1]
// CHECK-NEXT: %y0 = relax.call_dps @tile0(%x) with(%sh1, %sh2, %sh3 :
// CHECK-NEXT: relax.return %y0

// CHECK-LABEL: IR after lower-allocs:
// CHECK: %storage0 = memory.alloc_storage %sh1 in "host" :
// CHECK-NEXT: %y0 = memory.alloc_tensor %storage0, %sh2 offset 0
// CHECK-NEXT: kernel.call @tile0(%x, %y0) sizes %sh3
// CHECK-NEXT: relax.return %y0

// The argument is borrowed and the result is the caller's, so nothing is freed.
// CHECK-LABEL: IR after insert-frees:
// CHECK: %storage0 = memory.alloc_storage %sh1 in "host" escapes
// CHECK-NEXT: memory.alloc_tensor
// CHECK-NEXT: kernel.call
// CHECK-NEXT: relax.return

// After schedule-cpu. The modulo is out of the innermost loop, which copies whole vectors.
// CHECK: kernel.func @tile0(%x: !kernel.buffer<f32, readonly>, %y0: !kernel.buffer<f32>, %n: i64, %m: i64) {
// CHECK: kernel.parallel
// CHECK: scf.for
// CHECK: scf.for
// CHECK-NOT: kernel.apply rem
// CHECK: %[[ROW:load[0-9]+]] = kernel.load %x[{{.*}}] : (!kernel.buffer<f32, readonly>, i64) -> vector<{{[0-9]+}}xf32>
// CHECK-NEXT: kernel.store %[[ROW]], %y0[

// LLVM: define internal void @"kernel.tile0"(ptr %"context", ptr noalias readonly %"x", ptr noalias %"y0", i64 %"n", i64 %"m")
// LLVM: load <{{[0-9]+}} x float>
// LLVM: call void @"llvm.masked.store.v{{[0-9]+}}f32.p0"

// Shape functions inline, and their arithmetic is 64-bit and checked.
// LLVM: define internal i32 @"shape_heap.shape_func0"({{.*}}) alwaysinline
// LLVM: call {i64, i1} @"llvm.smul.with.overflow.i64"(i64 %{{.*}}, i64 2)
// LLVM: call {i64, i1} @"llvm.smul.with.overflow.i64"(i64 %{{.*}}, i64 8)

// The host function is native too, with its four slots on the stack.
// LLVM: define internal i32 @"relax.main"(
// LLVM: %"heap0" = alloca [32 x i8]
// LLVM: icmp ne i64 %"rank", 2
// LLVM: call i32 @"shape_heap.shape_func0"(ptr %"context", ptr %"heap0")
// LLVM: %"storage0" = call ptr @"allocator.allocate"(
// LLVM: call void @"kernel.tile0"(ptr %"context", ptr %{{.*}}, ptr %"y0", i64 %{{.*}}, i64 %{{.*}})
// LLVM: define i32 @"anyshape_main"(ptr %"context", ptr %"inputs", ptr %"outputs")
