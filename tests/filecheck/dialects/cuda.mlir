// RUN: %roundtrip

builtin.module {
  kernel.func @device(%x: !kernel.buffer<f32>) attributes {cuda.threads = 64 : i64} {
    %t = cuda.thread
    %b = cuda.block
    %s = cuda.shared 64 : !kernel.buffer<f32>
    %v = kernel.load %x[%b] {cuda.aligned} : (!kernel.buffer<f32>, i64) -> vector<2xf32>
    %e = cuda.lane %v[1] : vector<2xf32> -> f32
    %o = cuda.shuffle %e xor 16 : f32 -> f32
    %p = cuda.pack %e, %o : f32, f32 -> vector<2xf32>
    cuda.barrier
  }
  kernel.func @host(%x: !kernel.buffer<f32>, %n: i64) {
    %a = cuda.address %x : !kernel.buffer<f32>
    cuda.launch @device(%x) blocks %n threads %n : !kernel.buffer<f32>
    cuda.gemm %x, %x transposed, %x sizes(%n, %n, %n, %n, %n, %n, %n, %n, %n, %n) : !kernel.buffer<f32>, !kernel.buffer<f32>, !kernel.buffer<f32>
  }
}
