// RUN: %refuse | filecheck "%s"

// CHECK: a kernel has no results
kernel.func @f(%n: i64) -> i64 {
}

// -----

// CHECK: the body takes the two ends of a range
kernel.func @f(%n: i64) {
  "kernel.parallel"(%n, %n) ({
  ^entry(%i: i64):
  }) : (i64, i64) -> ()
}

// -----

// CHECK: the element type index is not supported
%c = kernel.constant 0 : index

// -----

// CHECK: "gamma" is not a primitive
kernel.func @f(%x: f32) {
  %y = kernel.apply gamma(%x) : f32
}

// -----

// CHECK: kernel.apply at {{.*}}: the result type is wrong
kernel.func @f(%x: f32) {
  %y = kernel.apply lt(%x, %x) : f32
}

// -----

// CHECK: kernel.apply at {{.*}}: the numbers of lanes differ
kernel.func @f(%x: f32, %v: vector<4xf32>) {
  %y = kernel.apply add(%v, %x) : vector<4xf32>
}

// -----

// CHECK: it folds one vector
%y = kernel.fold add() : f32

// -----

// CHECK: kernel.fold at {{.*}}: the result type is wrong
kernel.func @f(%v: vector<4xf32>) {
  %y = kernel.fold add(%v) : f64
}

// -----

// CHECK: it folds a power of two of lanes into a smaller one
kernel.func @f(%v: vector<3xf32>) {
  %y = kernel.fold add(%v) : f32
}

// -----

// CHECK: kernel.cast at {{.*}}: the numbers of lanes differ
kernel.func @f(%v: vector<4xf32>) {
  %y = kernel.cast %v : vector<4xf32> -> i32
}

// -----

// CHECK: the sizes differ
kernel.func @f(%x: f32) {
  %y = kernel.bitcast %x : f32 -> i64
}

// -----

// CHECK: narrower integers fill the total
kernel.func @f(%t: vector<4xi32>, %x: vector<8xi8>) {
  %y = kernel.dot %t, %x, %x : vector<4xi32>, vector<8xi8>, vector<8xi8> -> vector<4xi32>
}

// -----

// CHECK: it makes a vector of one scalar
kernel.func @f(%x: f32) {
  %y = kernel.splat %x : f32 -> vector<4xf64>
}

// -----

// CHECK: the element types differ
kernel.func @f(%x: !kernel.buffer<f32>, %i: i64) {
  %y = kernel.advance %x[%i] : !kernel.buffer<f32> -> !kernel.buffer<f64>
}

// -----

// CHECK: kernel.advance at {{.*}}: the buffer is read-only
kernel.func @f(%x: !kernel.buffer<f32, readonly>, %i: i64) {
  %y = kernel.advance %x[%i] : !kernel.buffer<f32, readonly> -> !kernel.buffer<f32>
}

// -----

// CHECK: kernel.store at {{.*}}: the buffer is read-only
kernel.func @f(%x: !kernel.buffer<i64, readonly>, %i: i64) {
  kernel.store %i, %x[%i] : i64, !kernel.buffer<i64, readonly>, i64
}

// -----

// CHECK: the buffer holds another element type
kernel.func @f(%x: !kernel.buffer<f32>, %i: i64) {
  %y = kernel.load %x[%i] : (!kernel.buffer<f32>, i64) -> f64
}

// -----

// CHECK: a mask has one boolean for each lane of a vector
kernel.func @f(%x: !kernel.buffer<f32>, %i: i64, %m: vector<8xi1>) {
  %y = kernel.load %x[%i] mask %m : (!kernel.buffer<f32>, i64, vector<8xi1>) -> vector<4xf32>
}

// -----

// CHECK: an offset is an i64
kernel.func @f(%x: !kernel.buffer<f32>, %i: i32) {
  %y = kernel.load %x[%i] : (!kernel.buffer<f32>, i32) -> f32
}

// -----

// CHECK: the message shows up to two values, in order
kernel.func @f(%i: i64) {
  kernel.fault "{1} {0}"(%i, %i)
}
