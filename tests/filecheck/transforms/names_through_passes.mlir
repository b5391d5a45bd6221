// The name table travels in the printed module, so a pipe changes nothing.
// RUN: anyshape-opt "%s" -p legalize-ops,fuse-ops --print-debuginfo -o "%t.mlir"
// RUN: filecheck "%s" --input-file "%t.mlir"
// RUN: anyshape-opt "%t.mlir" -t llvm-ir -o "%t.ll"
// RUN: anyshape-opt "%s" -t llvm-ir | diff "%t.ll" -
// RUN: filecheck "%s" --check-prefix LLVM --input-file "%t.ll"

// A name passes to the replacement of its owner: the fused call is hidden0. heap0 dies with the
// op that was fused away, and is not given to the shape heap later.
// CHECK: relax.func @main(%x: {{.*}}, %weights:
// CHECK-NEXT: %hidden0 = relax.call_dps @neg_relu0(%x)
// CHECK-NEXT: %fc1 = relax.call_dps @matmul0(%hidden0, %weights)
// CHECK-NEXT: relax.return %fc1
relax.func @main(%x: !relax.tensor<[batch, 8], f32>, %weights: !relax.tensor<[8, 8], f32>) -> !relax.tensor<[batch, 8], f32> {
  %heap = relax.neg %x : (!relax.tensor<[batch, 8], f32>) -> !relax.tensor<[batch, 8], f32>
  %hidden = relax.relu %heap : (!relax.tensor<[batch, 8], f32>) -> !relax.tensor<[batch, 8], f32>
  %fc1 = relax.matmul %hidden, %weights : (!relax.tensor<[batch, 8], f32>, !relax.tensor<[8, 8], f32>) -> !relax.tensor<[batch, 8], f32>
  relax.return %fc1 : !relax.tensor<[batch, 8], f32>
}

// LLVM: define internal i32 @"relax.main"(
// LLVM: %"heap1" = alloca
// LLVM: call i32 @"shape_heap.shape_func0"(ptr %"context", ptr %"heap1")
// LLVM: %"arena0" = call
// LLVM: call void @"kernel.neg_relu0"(ptr %"context", ptr %{{.*}}, ptr %"hidden0",
// LLVM: %"storage0" = call
// LLVM: call void @"kernel.matmul0"(ptr %"context", ptr %"hidden0", ptr %{{.*}}, ptr %"fc1",
