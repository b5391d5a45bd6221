// RUN: anyshape-opt "%s" -t llvm-ir | filecheck "%s"

// The prefix keeps a kernel apart from the C library's function of the same name.
// CHECK: define internal void @"kernel.exp2"(ptr %"context", ptr noalias readonly %"x", ptr noalias %"y", i64 %"n")
// CHECK: %"mask0" = icmp slt <4 x i64> <i64 0, i64 1, i64 2, i64 3>,
// CHECK: %"row0" = call <4 x float> @"llvm.masked.load.v4f32.p0"(ptr %{{.*}}, i32 4, <4 x i1> %"mask0",
// CHECK: %"twice0" = fadd {{(contract )?}}<4 x float> %"row0", %"row0"
// CHECK: call void @"llvm.masked.store.v4f32.p0"(<4 x float> %"twice0", ptr %{{.*}}, i32 4, <4 x i1> %"mask0")
kernel.func @exp2(%x: !kernel.buffer<f32, readonly>, %y: !kernel.buffer<f32>, %n: i64) {
  %zero = kernel.constant 0 : i64
  %lanes = kernel.iota : vector<4xi64>
  %limit = kernel.splat %n : i64 -> vector<4xi64>
  %mask = kernel.apply lt(%lanes, %limit) : vector<4xi1>
  %row = kernel.load %x[%zero] mask %mask : (!kernel.buffer<f32, readonly>, i64, vector<4xi1>) -> vector<4xf32>
  %twice = kernel.apply add(%row, %row) : vector<4xf32>
  kernel.store %twice, %y[%zero] mask %mask : vector<4xf32>, !kernel.buffer<f32>, i64, vector<4xi1>
}

relax.func @main(%x: !relax.tensor<[n], f32>) -> !relax.tensor<[n], f32> {
  relax.return %x : !relax.tensor<[n], f32>
}
