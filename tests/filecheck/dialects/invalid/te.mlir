// RUN: %refuse | filecheck "%s"

// CHECK: a te.func returns one or more tensors, of its result types
te.func @f(%x: !relax.tensor<[n], f32>) -> !relax.tensor<[n], f64> {
  te.return %x : !relax.tensor<[n], f32>
}

// -----

// CHECK: the block must end with te.return
te.func @f(%x: !relax.tensor<[n], f32>) -> !relax.tensor<[n], f32> {
}

// -----

// CHECK: sizes lists symbols, not expressions
te.func @f(%x: !relax.tensor<[n], f32>) -> !relax.tensor<[n], f32> sizes [n * 2] {
  te.return %x : !relax.tensor<[n], f32>
}

// -----

// CHECK: a te.func names all its sizes; it cannot use ?
te.func @f(%x: !relax.tensor<[?], f32>) -> !relax.tensor<[?], f32> {
  te.return %x : !relax.tensor<[?], f32>
}

// -----

// CHECK: nothing binds the symbol n; make it a whole dimension of an argument, or add sizes [n]
te.func @f(%x: !relax.tensor<[n * 2], f32>) -> !relax.tensor<[n * 2], f32> {
  te.return %x : !relax.tensor<[n * 2], f32>
}

// -----

// CHECK: a te.func holds only
te.func @f(%x: !relax.tensor<[n], f32>) -> !relax.tensor<[n], f32> {
  %y = relax.exp %x : (!relax.tensor<[n], f32>) -> !relax.tensor<[n], f32>
  te.return %y : !relax.tensor<[n], f32>
}

// -----

// CHECK: a tensor is used before it is defined
te.func @f() -> !relax.tensor<[], f32> {
  %y = "test.op"(%y) : (!relax.tensor<[], f32>) -> !relax.tensor<[], f32>
  te.return %y : !relax.tensor<[], f32>
}

// -----

// CHECK: the body's operand types differ from the operands'
te.func @f() -> !relax.tensor<[], f32> {
  %y = "te.compute"() <{body = #te<body [f32] () -> %0[]>}> : () -> !relax.tensor<[], f32>
  te.return %y : !relax.tensor<[], f32>
}

// -----

// CHECK: expected an operand's position
"test.op"() {b = #te<body [f32] () -> %1[]>} : () -> ()

// -----

// CHECK: there are 1 axes for a rank of 2
te.func @f(%x: !relax.tensor<[n], f32>) -> !relax.tensor<[n, n], f32> {
  %y = te.compute (i) -> %x[i] : !relax.tensor<[n, n], f32>
  te.return %y : !relax.tensor<[n, n], f32>
}

// -----

// CHECK: the body gives f32, but the type says f64
te.func @f(%x: !relax.tensor<[n], f32>) -> !relax.tensor<[n], f64> {
  %y = te.compute (i) -> %x[i] : !relax.tensor<[n], f64>
  te.return %y : !relax.tensor<[n], f64>
}

// -----

// CHECK: [i, i] indexes a rank of 1
te.func @f(%x: !relax.tensor<[n], f32>) -> !relax.tensor<[n], f32> {
  %y = te.compute (i) -> %x[i, i] : !relax.tensor<[n], f32>
  te.return %y : !relax.tensor<[n], f32>
}

// -----

// CHECK: the body nests deeper than 100; split it into stages
te.func @f() -> !relax.tensor<[], i8> {
  %y = te.compute () -> i8(1) + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 : !relax.tensor<[], i8>
  te.return %y : !relax.tensor<[], i8>
}

// -----

// CHECK: expected an expression
"test.op"() {b = #te<body [] () -> []>} : () -> ()

// -----

// CHECK: two axes have the same name
"test.op"() {b = #te<body [] (i, i) -> index(i)>} : () -> ()

// -----

// CHECK: there is already an axis called i
"test.op"() {b = #te<body [] (i) -> sum(i in 4, index(i))>} : () -> ()

// -----

// CHECK: this number needs a type, as in f32(1.5)
"test.op"() {b = #te<body [] () -> 1.5>} : () -> ()

// -----

// CHECK: gamma is not a scalar function
"test.op"() {b = #te<body [f32] () -> gamma(%0[])>} : () -> ()

// -----

// CHECK: exp takes 1 operands, not 2
"test.op"() {b = #te<body [f32] () -> exp(%0[], %0[])>} : () -> ()

// -----

// CHECK: when takes a condition and two values
"test.op"() {b = #te<body [] (i) -> when(i le 1, index(i))>} : () -> ()

// -----

// CHECK: when cannot mix i64 and f32
"test.op"() {b = #te<body [f32] (i) -> when(i le 1, index(i), %0[])>} : () -> ()

// -----

// CHECK: an index is an integer, not f32
"test.op"() {b = #te<body [f32] () -> lookup(k = %0[0] in 4, %0[k])>} : () -> ()

// -----

// CHECK: sizes lists a symbol twice
te.func @f(%x: !relax.tensor<[n], f32>) -> !relax.tensor<[n], f32> sizes [w, w] {
  te.return %x : !relax.tensor<[n], f32>
}

// -----

// CHECK: the format stores f16, but the tensor f32
te.func @f(%p: !relax.tensor<[1, 4, 8, 1], f32>) -> !relax.tensor<[4, 8], f16> {
  %y = te.compute (k, j) -> packed<f16, 8, 1>(%p[][k, j]) : !relax.tensor<[4, 8], f16>
  te.return %y : !relax.tensor<[4, 8], f16>
}

// -----

// CHECK: packed needs a positive width and group, a depth and a column
te.func @f(%p: !relax.tensor<[1, 4, 8, 1], f32>) -> !relax.tensor<[4, 8], f32> {
  %y = te.compute (k, j) -> packed<f32, 8, 0>(%p[][k, j]) : !relax.tensor<[4, 8], f32>
  te.return %y : !relax.tensor<[4, 8], f32>
}
