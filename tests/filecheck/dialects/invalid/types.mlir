// RUN: %refuse | filecheck "%s"

// CHECK: the size -1 is negative
%s = relax.shape : !relax.shape<[-1]>

// -----

// CHECK: the rank 33 is above the limit of 32
%s = relax.shape : !relax.shape<[1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1]>

// -----

// CHECK: the element type f80 is not supported; use one of i1, i8,
%x = "test.op"() : () -> !relax.tensor<[], f80>

// -----

// CHECK: !relax.tuple holds tensors, shapes and tuples, not i64
%t = "test.op"() : () -> !relax.tuple<i64>

// -----

// CHECK: a reference holds one value
%r = "test.op"() : () -> !relax.ref<>

// -----

// CHECK: expected a dimension
%s = relax.shape : !relax.shape<[n +]>

// -----

// CHECK: a plain ? can only be a whole dimension of a type
%s = relax.shape : !relax.shape<[? + 1]>

// -----

// CHECK: unknown dimensions are numbered from ?2
%s = relax.shape : !relax.shape<[?1]>

// -----

// CHECK: the name of a symbol cannot start with ?
%s = relax.shape : !relax.shape<["?2"]>

// -----

// CHECK: this dimension does not fit in 64 bits
%s = relax.shape : !relax.shape<[n floordiv 18446744073709551615]>

// -----

// CHECK: this dimension does not fit in 64 bits
%s = relax.shape : !relax.shape<[4294967296 * 4294967296]>

// -----

// CHECK: a dimension has more than
%s = relax.shape : !relax.shape<[(a + 1) * (b + 1) * (c + 1) * (d + 1) * (e + 1) * (f + 1) * (g + 1) * (h + 1) * (i + 1) * (j + 1) * (k + 1) * (l + 1) * (m + 1) * (n + 1) * (o + 1) * (p + 1)]>

// -----

// CHECK: min needs at least one argument
%s = relax.shape : !relax.shape<[min()]>

// -----

// CHECK: expected a slot number
"test.op"() {d = #dim<list [H[n]]>} : () -> ()

// -----

// CHECK: expected ==, <=, <, >=, > or broadcasts
relax.assert n, "message"

// -----

// CHECK: expected pairs of hexadecimal digits
%c = relax.constant bytes<"0x123"> : !relax.tensor<[2], i8>

// -----

// CHECK: !relax.tensor<[2], f32> takes 8 bytes, not 4
%c = relax.constant bytes<"0x0000803F"> : !relax.tensor<[2], f32>

// -----

// CHECK: !relax.tensor<[2], f32> takes 8 bytes, not 12
%c = relax.constant file<"weights.bin", 0, 12> : !relax.tensor<[2], f32>

// -----

// CHECK: a boolean is the byte 0 or 1
%c = relax.constant bytes<"0x02"> : !relax.tensor<[], i1>

// -----

// CHECK: !relax.tensor<[3], f32> has 3 elements, not 2
%c = relax.constant [1.0, 2.0] : !relax.tensor<[3], f32>

// -----

// CHECK: a constant is a tensor, not f32
%c = relax.constant 1.0 : f32

// -----

// CHECK: a constant has a fixed shape, unlike !relax.tensor<[n], f32>
%c = relax.constant 1.0 : !relax.tensor<[n], f32>

// -----

// CHECK: one number stands for at most 256 MiB
%c = relax.constant 1.0 : !relax.tensor<[4294967296, 4294967296], f32>

// -----

// CHECK: 128 is not a value of i8
%c = relax.constant 128 : !relax.tensor<[], i8>

// -----

// CHECK: 1.5 is not a value of i64
%c = relax.constant 1.5 : !relax.tensor<[], i64>

// -----

// CHECK: expected a number
%c = relax.constant [one] : !relax.tensor<[1], f32>

// -----

// CHECK: relax.constant at {{.*}}: the module's initializer has no result 0
relax.func @f() {
  %c = relax.constant initialized 0 : !relax.tensor<[], f32>
  relax.return
}

// -----

// CHECK: relax.constant at {{.*}}: result 0 of the initializer is !relax.tensor<[], i8>, not !relax.tensor<[], f32>
relax.func @f() {
  %c = relax.constant initialized 0 : !relax.tensor<[], f32>
  relax.return
}
relax.func private @init() -> !relax.tensor<[], i8> attributes {initializer} {
  %c = relax.constant 1 : !relax.tensor<[], i8>
  relax.return %c : !relax.tensor<[], i8>
}

// -----

// CHECK: an initializer has no parameters
relax.func private @init(%x: !relax.tensor<[], f32>) attributes {initializer} {
  relax.return
}

// -----

// CHECK: relax.constant at {{.*}}: an initializer cannot read its own results
relax.func private @init() -> !relax.tensor<[], f32> attributes {initializer} {
  %c = relax.constant initialized 0 : !relax.tensor<[], f32>
  relax.return %c : !relax.tensor<[], f32>
}

// -----

// CHECK: a module has only one initializer
relax.func private @a() attributes {initializer} {
  relax.return
}
relax.func private @b() attributes {initializer} {
  relax.return
}
