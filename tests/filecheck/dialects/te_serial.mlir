// RUN: anyshape-opt "%s" --split-input-file --verify-diagnostics --parsing-diagnostics | filecheck "%s" --check-prefixes CHECK,ERROR
// RUN: sed '/^.. -----/,$d' "%s" | anyshape-opt --print-op-generic | anyshape-opt | filecheck "%s"

// CHECK: %y, %s = te.serial (y: !relax.tensor<[n], i64>, s: !relax.tensor<[], i64>) {
// CHECK-NEXT: for i in n {
// CHECK-NEXT:   s[] = %x[i]
// CHECK-NEXT:   while lt(1, s[]) {
// CHECK-NEXT:     if eq(rem(s[], 2), 1) {
// CHECK-NEXT:       y[index(i)] = y[i] + 1
// CHECK-NEXT:     }
// CHECK-NEXT:     s[] = s[] / 2
te.func @f(%x: !relax.tensor<[n], i64>) -> !relax.tensor<[n], i64> {
  %y, %s = te.serial (y: !relax.tensor<[n], i64>, s: !relax.tensor<[], i64>) {
    for i in n {
      s[] = %x[i]
      while lt(1, s[]) {
        if eq(rem(s[], 2), 1) { y[index(i)] = y[i] + 1 }
        s[] = s[] / 2
      }
    }
  }
  te.return %y : !relax.tensor<[n], i64>
}

// -----

// ERROR: y takes 1 i64 indices
te.func @f(%x: !relax.tensor<[n], f32>) -> !relax.tensor<[n], f32> {
  %y = te.serial (y: !relax.tensor<[n], f32>) { y[] = 1.0 }
  te.return %y : !relax.tensor<[n], f32>
}

// -----

// ERROR: y holds f32, not i64
te.func @f(%x: !relax.tensor<[n], f32>) -> !relax.tensor<[n], f32> {
  %y = te.serial (y: !relax.tensor<[n], f32>) { y[0] = index(n) }
  te.return %y : !relax.tensor<[n], f32>
}

// -----

// ERROR: a condition is an i1, not f32
te.func @f(%x: !relax.tensor<[n], f32>) -> !relax.tensor<[n], f32> {
  %y = te.serial (y: !relax.tensor<[n], f32>) { if %x[0] { } }
  te.return %y : !relax.tensor<[n], f32>
}

// -----

// ERROR: expected for, parallel, while, if or a store to a variable
te.func @f(%x: !relax.tensor<[n], f32>) -> !relax.tensor<[n], f32> {
  %y = te.serial (y: !relax.tensor<[n], f32>) { z[0] = 1.0 }
  te.return %y : !relax.tensor<[n], f32>
}

// -----

// ERROR: exp must be a tensor, with a name that is free
te.func @f(%x: !relax.tensor<[n], f32>) -> !relax.tensor<[n], f32> {
  %y = te.serial (exp: !relax.tensor<[n], f32>) { }
  te.return %y : !relax.tensor<[n], f32>
}

// -----

// ERROR: nothing binds the symbol m
te.func @f(%x: !relax.tensor<[n], f32>) -> !relax.tensor<[n], f32> {
  %y = te.serial (y: !relax.tensor<[n], f32>) { for i in m { } }
  te.return %y : !relax.tensor<[n], f32>
}

// -----

// ERROR: the function returns each variable once, and may leave out only scalars
te.func @f(%x: !relax.tensor<[n], f32>) -> !relax.tensor<[n], f32> {
  %y, %z = te.serial (y: !relax.tensor<[n], f32>, z: !relax.tensor<[n], f32>) { }
  te.return %y : !relax.tensor<[n], f32>
}

// -----

// ERROR: a te.serial is the only stage of its function
te.func @f(%x: !relax.tensor<[n], f32>) -> !relax.tensor<[n], f32> {
  %z = te.compute (i) -> %x[i] : !relax.tensor<[n], f32>
  %y = te.serial (y: !relax.tensor<[n], f32>) { }
  te.return %y : !relax.tensor<[n], f32>
}

// -----

// ERROR: expected a statement
te.func @f() -> !relax.tensor<[], f32> {
  %y = te.serial (y: !relax.tensor<[], f32>) { 1.0 }
  te.return %y : !relax.tensor<[], f32>
}

// -----

// ERROR: the results' types differ from the variables'
te.func @f() -> !relax.tensor<[], i64> {
  %y = "te.serial"() <{program = #te<program [] (y: !relax.tensor<[], f32>) { }>}> : () -> !relax.tensor<[], i64>
  te.return %y : !relax.tensor<[], i64>
}
