// RUN: %refuse | filecheck "%s"

// CHECK: it exchanges one scalar for another of the same type
kernel.func @f(%v: vector<2xf32>) {
  %o = cuda.shuffle %v xor 1 : vector<2xf32> -> vector<2xf32>
}

// -----
// CHECK: the other thread is not in the warp
kernel.func @f(%v: f32) {
  %o = cuda.shuffle %v xor 32 : f32 -> f32
}

// -----
// CHECK: the count must be positive
kernel.func @f() {
  %s = cuda.shared 0 : !kernel.buffer<f32>
}

// -----
// CHECK: the vector has no such element
kernel.func @f(%v: vector<2xf32>) {
  %e = cuda.lane %v[2] : vector<2xf32> -> f32
}

// -----
// CHECK: it takes a scalar for each lane of a vector
kernel.func @f(%e: f32) {
  %v = cuda.pack %e : f32 -> vector<2xf32>
}

// -----
// CHECK: @f is not a kernel.func with cuda.threads
kernel.func @f(%n: i64) {
  cuda.launch @f(%n) blocks %n threads %n : i64
}

// -----
// CHECK: @g takes
kernel.func @g(%x: f32) attributes {cuda.threads = 32 : i64} {
}
kernel.func @f(%n: i64) {
  cuda.launch @g(%n) blocks %n threads %n : i64
}

// -----
// CHECK: cuBLAS cannot multiply
kernel.func @f(%x: !kernel.buffer<i32>, %n: i64) {
  cuda.gemm %x, %x, %x sizes(%n) : !kernel.buffer<i32>, !kernel.buffer<i32>, !kernel.buffer<i32>
}

// -----
// CHECK: it takes four sizes and six distances
kernel.func @f(%x: !kernel.buffer<f32>, %n: i64) {
  cuda.gemm %x, %x, %x sizes(%n) : !kernel.buffer<f32>, !kernel.buffer<f32>, !kernel.buffer<f32>
}
