// RUN: anyshape-opt "%s" -p legalize-ops,fuse-ops,lower-shapes,lower-allocs,schedule-cuda -o "%t.mlir"
// RUN: filecheck "%s" --input-file "%t.mlir"
// RUN: anyshape-opt "%t.mlir" -p schedule-cuda | diff "%t.mlir" -
// RUN: anyshape-opt "%t.mlir" -t llvm-ir | filecheck "%s" --check-prefix HOST

relax.func @main(%a: !relax.tensor<[m, 8], f32>, %b: !relax.tensor<[n, 8], f32>) -> !relax.tensor<[m, n], f32> {
  %t = relax.transpose %b axes [1, 0] : (!relax.tensor<[n, 8], f32>) -> !relax.tensor<[8, n], f32>
  %c = relax.matmul %a, %t : (!relax.tensor<[m, 8], f32>, !relax.tensor<[8, n], f32>) -> !relax.tensor<[m, n], f32>
  %y = relax.neg %c : (!relax.tensor<[m, n], f32>) -> !relax.tensor<[m, n], f32>
  relax.return %y : !relax.tensor<[m, n], f32>
}

// CHECK:      anyshape.cuda
// CHECK:      kernel.call @[[LAUNCHER:[a-z_0-9]+]](

// CHECK:      kernel.func @[[SMALL:[a-z_]+split0]]({{.*}} attributes {cuda.threads = 256 : i64}
// CHECK:        cuda.shared
// CHECK:        kernel.load {{.*}} {cuda.aligned} : (!kernel.buffer<f32, readonly>, i64) -> vector<4xf32>
// CHECK:        cuda.barrier

// The host picks: a small product in one launch, or cuBLAS on B as it lies and then the epilogue.
// CHECK:      kernel.func @[[LAUNCHER]](
// CHECK:        cuda.address
// CHECK:        cuda.launch @[[SMALL]](
// CHECK:        cuda.gemm %{{[a-z0-9]+}}, %{{[a-z0-9]+}} transposed, %{{[a-z0-9]+}} sizes
// CHECK:        cuda.launch @{{[a-z_]+}}wide0(

// HOST-DAG: %"cuLaunchKernel" = load ptr
// HOST-DAG: %"cublasGemmEx" = load ptr
// HOST-DAG: %"cublasGemmStridedBatchedEx" = load ptr
