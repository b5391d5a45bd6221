// RUN: anyshape-opt "%s" | anyshape-opt --print-op-generic -o "%t.mlir"
// RUN: filecheck "%s" --check-prefix BITS --input-file "%t.mlir"
// RUN: anyshape-opt "%t.mlir" | filecheck "%s"

// The generic form shows the bytes, least significant first.
// BITS: "0x0000807F000080FF0000C07F0000008000000000"
// CHECK: relax.constant [inf, -inf, nan, -0.0, 0.0] : !relax.tensor<[5], f32>
%special = relax.constant [inf, -inf, nan, -0.0, 0.0] : !relax.tensor<[5], f32>

// BITS-NEXT: "0x000000000000F0FF000000000000F87F0000000000000080"
// CHECK-NEXT: relax.constant [-inf, nan, -0.0] : !relax.tensor<[3], f64>
%wide = relax.constant [-inf, nan, -0.0] : !relax.tensor<[3], f64>

// The two zeros compare equal, but are no splat.
// BITS-NEXT: "0x0000000000000080"
// CHECK-NEXT: relax.constant [0.0, -0.0] : !relax.tensor<[2], f32>
%zeros = relax.constant [0.0, -0.0] : !relax.tensor<[2], f32>

// A NaN with a sign, a payload, or its quiet bit clear stays in bytes.
// BITS-NEXT: "0x0000C0FF0100C07F0100807F"
// CHECK-NEXT: relax.constant bytes<"0x0000C0FF0100C07F0100807F"> : !relax.tensor<[3], f32>
%nans = relax.constant bytes<"0x0000C0FF0100C07F0100807F"> : !relax.tensor<[3], f32>

// The smallest and the largest float, and one that decimal cannot spell.
// BITS-NEXT: "0x01000000FFFF7F7FCDCCCC3D"
// CHECK-NEXT: relax.constant [1.0e-45, 3.4028235e+38, 0.1] : !relax.tensor<[3], f32>
%ends = relax.constant bytes<"0x01000000FFFF7F7FCDCCCC3D"> : !relax.tensor<[3], f32>

// BITS-NEXT: "0x0000000000000080FFFFFFFFFFFFFF7F"
// CHECK-NEXT: relax.constant [-9223372036854775808, 9223372036854775807] : !relax.tensor<[2], i64>
%signed = relax.constant [-9223372036854775808, 9223372036854775807] : !relax.tensor<[2], i64>

// BITS-NEXT: "0xFFFFFFFFFFFFFFFF"
// CHECK-NEXT: relax.constant 18446744073709551615 : !relax.tensor<[], ui64>
%unsigned = relax.constant 18446744073709551615 : !relax.tensor<[], ui64>

// BITS-NEXT: "0x0100"
// CHECK-NEXT: relax.constant [true, false] : !relax.tensor<[2], i1>
%flags = relax.constant [true, false] : !relax.tensor<[2], i1>

// BITS-NEXT: "0x07070707"
// CHECK-NEXT: relax.constant [7, 7, 7, 7] : !relax.tensor<[2, 2], i8>
%splat = relax.constant 7 : !relax.tensor<[2, 2], i8>

// BITS-NEXT: "0x"
// CHECK-NEXT: relax.constant [] : !relax.tensor<[0, 3], f32>
%empty = relax.constant [] : !relax.tensor<[0, 3], f32>

// No pass reads a file, so it need not exist.
// BITS-NEXT: #relax.file<"/no/such/weights.bin", 4096, 4000000000>
// CHECK-NEXT: relax.constant file<"/no/such/weights.bin", 4096, 4000000000> : !relax.tensor<[1000000000], f32>
%large = relax.constant file<"/no/such/weights.bin", 4096, 4000000000> : !relax.tensor<[1000000000], f32>

// A kernel's constants and te's literals keep their bits as well.
// BITS-NEXT: bits = -2147483648 : i64
// CHECK-NEXT: kernel.constant -0.0 : f32
%zero = kernel.constant -0.0 : f32
// BITS-NEXT: bits = -8388608 : i64
// CHECK-NEXT: kernel.constant -inf : vector<4xf32>
%lowest = kernel.constant -inf : vector<4xf32>
// BITS-NEXT: bits = 2143289344 : i64
// CHECK-NEXT: kernel.constant nan : f32
%nan = kernel.constant nan : f32

// CHECK: maximum(%x[i], -inf) * -0.0 + nan - 0.0 :
te.func @literals(%x: !relax.tensor<[n], f32>) -> !relax.tensor<[n], f32> {
  %y = te.compute (i) -> maximum(%x[i], -inf) * -0.0 + nan - 0.0 : !relax.tensor<[n], f32>
  te.return %y : !relax.tensor<[n], f32>
}
