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
    %w = cuda.exp2 %e : f32
    cuda.barrier
  }
  kernel.func @squares(%i: i64, %c: vector<8xf32>) attributes {cuda.threads = 32 : i64} {
    %s = cuda.shared 256 : !kernel.buffer<f16>
    %a = cuda.load_square %s[%i] : !kernel.buffer<f16> -> vector<8xf16>
    %b = cuda.load_square %s[%i] transposed : !kernel.buffer<f16> -> vector<8xf16>
    %d = cuda.mma %a, %b, %c : vector<8xf16>, vector<8xf16>, vector<8xf32> -> vector<8xf32>
  }
  kernel.func @host(%x: !kernel.buffer<f32>, %n: i64) {
    %a = cuda.address %x : !kernel.buffer<f32>
    cuda.launch @device(%x) blocks %n threads %n : !kernel.buffer<f32>
    cuda.gemm %x, %x transposed, %x sizes(%n, %n, %n, %n, %n, %n, %n, %n, %n, %n) : !kernel.buffer<f32>, !kernel.buffer<f32>, !kernel.buffer<f32>
  }
}
