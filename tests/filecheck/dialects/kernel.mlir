// RUN: %roundtrip
// RUN: filecheck "%s" --input-file "%t.mlir"

builtin.module {
  kernel.func @clear(%y: !kernel.buffer<f32>, %at: i64) {
    %zero = kernel.constant 0.0 : f32
    kernel.store %zero, %y[%at] : f32, !kernel.buffer<f32>, i64
  }

  kernel.func @everything(%x: !kernel.buffer<f32, readonly>, %y: !kernel.buffer<f32>, %n: i64) {
    %four = kernel.constant 4 : i64
// CHECK: "kernel.parallel"(%n, %four) ({
// CHECK-NEXT: ^bb0(%begin: i64, %end: i64):
    kernel.parallel %n grain %four {
    ^bb0(%begin: i64, %end: i64):
      scf.for %i = %begin to %end step %four : i64 {
        %lanes = kernel.iota : vector<4xi64>
// CHECK: "kernel.shuffle"(%lanes, %lanes)
        %swapped = kernel.shuffle %lanes, %lanes [1, 4] : vector<4xi64>, vector<4xi64> -> vector<2xi64>
// CHECK: "kernel.workspace"(%n)
        kernel.workspace %n {
        ^bb0(%memory: !kernel.buffer<f32>):
        }
        %limit = kernel.splat %end : i64 -> vector<4xi64>
// CHECK: "kernel.apply"(%lanes, %limit) <{primitive = "lt"}>
        %mask = kernel.apply lt(%lanes, %limit) : vector<4xi1>
        %row = kernel.load %x[%i] mask %mask : (!kernel.buffer<f32, readonly>, i64, vector<4xi1>) -> vector<4xf32>
        %gathered = kernel.load %x[%lanes] : (!kernel.buffer<f32, readonly>, vector<4xi64>) -> vector<4xf32>
        %bits = kernel.bitcast %gathered : vector<4xf32> -> vector<4xi32>
        %bytes = kernel.bitcast %bits : vector<4xi32> -> vector<16xi8>
        %dot = kernel.dot %bits, %bytes, %bytes : vector<4xi32>, vector<16xi8>, vector<16xi8> -> vector<4xi32>
        %cast = kernel.cast %bits : vector<4xi32> -> vector<4xf32>
        %sum = kernel.fold add(%cast) : f32
        kernel.prefetch %x[%end] : !kernel.buffer<f32, readonly>
        kernel.store %row, %y[%i] mask %mask : vector<4xf32>, !kernel.buffer<f32>, i64, vector<4xi1>
      }
    }
    %tile = kernel.scratch 96 : !kernel.buffer<f32>
    %rest = kernel.advance %tile[%four] : !kernel.buffer<f32> -> !kernel.buffer<f32, readonly>
    kernel.invoke @clear(%tile, %four) : !kernel.buffer<f32>, i64
    kernel.fault "{0} is not below {1}"(%four, %n)
  }

  relax.func @main(%x: !relax.tensor<[n], f32>, %y: !relax.tensor<[n], f32>, %sizes: !relax.shape<[n]>) attributes {lowered} {
    kernel.call @everything(%x, %y) sizes %sizes : (!relax.tensor<[n], f32>, !relax.tensor<[n], f32>), !relax.shape<[n]>
    relax.return
  }
}
