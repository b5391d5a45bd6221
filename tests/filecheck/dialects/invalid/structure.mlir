// RUN: %refuse | filecheck "%s"

// CHECK: i64 is not a relax type
relax.func @f(%x: i64) {
  relax.return
}

// -----

// CHECK: a function cannot return a reference
relax.func @f(%r: !relax.ref<!relax.tensor<[], f32>>) -> !relax.ref<!relax.tensor<[], f32>> {
  relax.return %r : !relax.ref<!relax.tensor<[], f32>>
}

// -----

// CHECK: ["x", "x"] is not 2 different names
relax.func @f(%a: !relax.tensor<[], f32>, %b: !relax.tensor<[], f32>) attributes {inputs = ["x", "x"]} {
  relax.return
}

// -----

// CHECK: join conditions with `and`
relax.func @f(%x: !relax.tensor<[n], f32>) where n <= 512, n mod 8 == 0 {
  relax.return
}

// -----

// CHECK: the declared types differ from the parameters in more than sizes
relax.func @f(%a: !relax.tensor<[n], f32>) attributes {declared = !relax.tuple<!relax.tensor<[n], i64>>} {
  relax.return
}

// -----

// CHECK: the signature does not flatten to the function's type
relax.func @f(%a: !relax.tensor<[], f32>) attributes {signature = (!relax.tuple<>) -> ()} {
  relax.return
}

// -----

// CHECK: a function is public or private, not "nested"
"relax.func"() <{sym_name = "f", function_type = () -> (), sym_visibility = "nested"}> ({
  relax.return
}) : () -> ()

// -----

// CHECK: the block must end with relax.return
relax.func @f() {
}

// -----

// CHECK: relax.exp at {{.*}} is not a terminator
relax.func @f(%x: !relax.tensor<[], f32>) {
  %y = relax.exp %x : (!relax.tensor<[], f32>) -> !relax.tensor<[], f32>
}

// -----

// CHECK: a function's body is one block
relax.func @f(%x: !relax.tensor<[], f32>) {
  relax.return
^second:
  relax.return
}

// -----

// CHECK: relax.func at {{.*}}: {{.*}}block
"relax.func"() <{sym_name = "f", function_type = () -> ()}> ({
}) : () -> ()

// -----

// CHECK: the body's arguments differ from the function's type
"relax.func"() <{sym_name = "f", function_type = (!relax.tensor<[], f32>) -> ()}> ({
  relax.return
}) : () -> ()

// -----

// CHECK: Redefinition of symbol "f"
relax.func @f() {
  relax.return
}
relax.func @f() {
  relax.return
}

// -----

// CHECK: relax.yield at {{.*}}: 'relax.yield' expects parent op
relax.func @f() {
  relax.yield
}

// -----

// CHECK: relax.return at {{.*}}: {{.*}}last operation
relax.func @f() {
  relax.return
  relax.return
}

// -----

// CHECK: the block must end with relax.output
relax.func @f(%x: !relax.tensor<[], f32>) {
  relax.dataflow {
  ^entry:
  }
  relax.return
}

// -----

// CHECK: relax.dataflow at {{.*}}: {{.*}}block
relax.func @f() {
  relax.dataflow {
  }
  relax.return
}

// -----

// CHECK: a dataflow block has no arguments
relax.func @f() {
  relax.dataflow {
  ^entry(%x: !relax.tensor<[], f32>):
    relax.output
  }
  relax.return
}

// -----

// CHECK: relax.output at {{.*}}: expected 1 outputs, not 0
relax.func @f() {
  %y = relax.dataflow -> !relax.tensor<[], f32> {
    relax.output
  }
  relax.return
}

// -----

// CHECK: operand 0 is !relax.tensor<[n], f32>, expected !relax.tensor<[a, b], f32>
relax.func @f(%x: !relax.tensor<[n], f32>) {
  %y = relax.match_shape %x : !relax.tensor<[n], f32> -> !relax.tensor<[a, b], f32>
  relax.return
}

// -----

// CHECK: operand 0 is !relax.tensor<[n], f32>, expected !relax.shape<[n]>
relax.func @f(%x: !relax.tensor<[n], f32>) {
  %y = relax.match_shape %x : !relax.tensor<[n], f32> -> !relax.shape<[n]>
  relax.return
}

// -----

// CHECK: relax.match_shape at {{.*}}: the operands do not fit
relax.func @f(%x: !relax.tensor<[2, 3], f32>) {
  %y = relax.match_shape %x : !relax.tensor<[2, 3], f32> -> !relax.tensor<[k, k], f32>
  relax.return
}

// -----

// CHECK: there is nothing to check
"relax.assert"() <{conditions = #dim<conditions []>, message = ""}> : () -> ()

// -----

// CHECK: every size of the shape must be given
%s = relax.shape : !relax.shape<[2, ?]>

// -----

// CHECK: !relax.shape<*> has no known rank
%s = relax.shape : !relax.shape<*>

// -----

// CHECK: a condition is a !relax.tensor<[], i1>, not !relax.tensor<[1], i1>
relax.func @f(%c: !relax.tensor<[1], i1>) {
  relax.if %c {
    relax.yield
  } else {
    relax.yield
  }
  relax.return
}

// -----

// CHECK: a branch has no arguments
relax.func @f(%c: !relax.tensor<[], i1>) {
  relax.if %c {
  ^entry(%x: !relax.tensor<[], f32>):
    relax.yield
  } else {
    relax.yield
  }
  relax.return
}

// -----

// CHECK: relax.if at {{.*}}: {{.*}}block
relax.func @f(%c: !relax.tensor<[], i1>) {
  relax.if %c {
    relax.yield
  } else {
  }
  relax.return
}

// -----

// CHECK: relax.yield at {{.*}}: result 0 is !relax.tensor<[], i1>, expected !relax.tensor<[?], f32>
relax.func @f(%c: !relax.tensor<[], i1>, %x: !relax.tensor<[n], f32>) {
  %y = relax.if %c -> !relax.tensor<[?], f32> {
    relax.yield %x : !relax.tensor<[n], f32>
  } else {
    relax.yield %c : !relax.tensor<[], i1>
  }
  relax.return
}

// -----

// CHECK: a branch cannot give !relax.ref<!relax.tensor<[], f32>>, only tensors, shapes and tuples
relax.func @f(%c: !relax.tensor<[], i1>, %r: !relax.ref<!relax.tensor<[], f32>>) {
  %y = relax.if %c -> !relax.ref<!relax.tensor<[], f32>> {
    relax.yield %r : !relax.ref<!relax.tensor<[], f32>>
  } else {
    relax.yield %r : !relax.ref<!relax.tensor<[], f32>>
  }
  relax.return
}

// -----

// CHECK: a loop cannot carry !relax.ref<!relax.tensor<[], f32>>, only tensors, shapes and tuples
relax.func @f(%c: !relax.tensor<[], i1>, %r: !relax.ref<!relax.tensor<[], f32>>) {
  %y = relax.loop %c (%a: !relax.ref<!relax.tensor<[], f32>> = %r) -> !relax.ref<!relax.tensor<[], f32>> {
    relax.yield %c, %a : !relax.tensor<[], i1>, !relax.ref<!relax.tensor<[], f32>>
  }
  relax.return
}

// -----

// CHECK: initial value 0 is !relax.tensor<[], i1>, expected !relax.tensor<[?], f32>
relax.func @f(%c: !relax.tensor<[], i1>) {
  %y = relax.loop %c (%a: !relax.tensor<[k], f32> = %c) -> !relax.tensor<[?], f32> {
    relax.yield %c, %a : !relax.tensor<[], i1>, !relax.tensor<[k], f32>
  }
  relax.return
}

// -----

// CHECK: relax.loop at {{.*}}: expected 1 results, not 0
relax.func @f(%c: !relax.tensor<[], i1>) {
  relax.loop %c (%a: !relax.tensor<[], i1> = %c) {
    relax.yield %c, %a : !relax.tensor<[], i1>, !relax.tensor<[], i1>
  }
  relax.return
}

// -----

// CHECK: relax.yield at {{.*}}: expected 1 yielded values, not 0
relax.func @f(%c: !relax.tensor<[], i1>) {
  relax.loop %c () {
    relax.yield
  }
  relax.return
}

// -----

// CHECK: expected 0 fields, not 1
relax.func @f(%x: !relax.tensor<[], f32>) {
  %t = relax.tuple(%x) : (!relax.tensor<[], f32>) -> !relax.tuple<>
  relax.return
}

// -----

// CHECK: a tuple of 1 has no field -1
relax.func @f(%t: !relax.tuple<!relax.tensor<[], f32>>) {
  %x = relax.tuple_get %t[-1] : !relax.tuple<!relax.tensor<[], f32>> -> !relax.tensor<[], f32>
  relax.return
}

// -----

// CHECK: field 0 is !relax.tensor<[], f32>, expected !relax.tensor<[], i64>
relax.func @f(%t: !relax.tuple<!relax.tensor<[], f32>>) {
  %x = relax.tuple_get %t[0] : !relax.tuple<!relax.tensor<[], f32>> -> !relax.tensor<[], i64>
  relax.return
}

// -----

// CHECK: relax.ref_create at {{.*}}: value 0 is !relax.tensor<[], f32>, expected !relax.tensor<[], i64>
relax.func @f(%x: !relax.tensor<[], f32>) {
  %r = relax.ref_create %x : !relax.tensor<[], f32> -> !relax.ref<!relax.tensor<[], i64>>
  relax.return
}

// -----

// CHECK: relax.ref_read at {{.*}}: value 0 is !relax.tensor<[], f32>, expected !relax.tensor<[], i64>
relax.func @f(%r: !relax.ref<!relax.tensor<[], f32>>) {
  %x = relax.ref_read %r : !relax.ref<!relax.tensor<[], f32>> -> !relax.tensor<[], i64>
  relax.return
}

// -----

// CHECK: relax.ref_write at {{.*}}: the values do not fit: 3 == 2 is never true
relax.func @f(%r: !relax.ref<!relax.tensor<[2], f32>>, %x: !relax.tensor<[3], f32>) {
  relax.ref_write %r, %x : !relax.ref<!relax.tensor<[2], f32>>, !relax.tensor<[3], f32>
  relax.return
}

// -----

// CHECK: only a private function's fixed tensors can be constants
relax.func @f(%x: !relax.tensor<[2], f32>) attributes {constants = array<i32: 0>} {
  relax.return
}
