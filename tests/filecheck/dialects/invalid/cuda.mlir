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

// -----
// CHECK: it reads 16-bit floats from a cuda.shared
kernel.func @f(%x: !kernel.buffer<f16>, %i: i64) {
  %a = cuda.load_square %x[%i] : !kernel.buffer<f16> -> vector<8xf16>
}

// -----
// CHECK: it gives 8 of the buffer's elements
kernel.func @f(%i: i64) {
  %s = cuda.shared 256 : !kernel.buffer<f16>
  %a = cuda.load_square %s[%i] : !kernel.buffer<f16> -> vector<8xbf16>
}

// -----
// CHECK: it adds products of one 16-bit type to fragments of f32
kernel.func @f(%a: vector<8xf16>, %c: vector<8xf32>) {
  %d = cuda.mma %a, %c, %c : vector<8xf16>, vector<8xf32>, vector<8xf32> -> vector<8xf32>
}
