// RUN: %refuse | filecheck "%s"

// CHECK: %b is used before it is defined
relax.func @f(%x: !relax.tensor<[n], f32>) {
  %a = relax.exp %b : (!relax.tensor<[n], f32>) -> !relax.tensor<[n], f32>
  %b = relax.exp %x : (!relax.tensor<[n], f32>) -> !relax.tensor<[n], f32>
  relax.return
}

// -----

// CHECK: test.op at {{.*}}invariants.mlir:{{[0-9]+}}:3: %a is used before it is defined
// The parser lets another dialect's op refer forward, so this reaches the verifier.
relax.func @f(%x: !relax.tensor<[n], f32>) {
  %a = "test.op"(%a) : (!relax.tensor<[n], f32>) -> !relax.tensor<[n], f32>
  relax.return
}

// -----

// CHECK: %c is used before it is defined
relax.func @f() {
  relax.if %c {
    relax.yield
  } else {
    relax.yield
  }
  relax.return
}

// -----

// CHECK: %inner is used before it is defined
relax.func @f(%c: !relax.tensor<[], i1>) -> !relax.tensor<[], i1> {
  relax.if %c {
    %inner = relax.not %c : (!relax.tensor<[], i1>) -> !relax.tensor<[], i1>
    relax.yield
  } else {
    relax.yield
  }
  relax.return %inner : !relax.tensor<[], i1>
}

// -----

// CHECK: %inner is used outside its dataflow block, which only outputs leave
relax.func @f(%x: !relax.tensor<[n], f32>) -> !relax.tensor<[n], f32> {
  relax.dataflow {
    %inner = relax.exp %x : (!relax.tensor<[n], f32>) -> !relax.tensor<[n], f32>
    relax.output
  }
  relax.return %inner : !relax.tensor<[n], f32>
}

// -----

// CHECK: test.op at {{.*}}: %inner is used outside its dataflow block, which only outputs leave
relax.func @f(%x: !relax.tensor<[n], f32>) {
  %y = "test.op"(%inner) : (!relax.tensor<[n], f32>) -> !relax.tensor<[n], f32>
  relax.dataflow {
    %inner = relax.exp %x : (!relax.tensor<[n], f32>) -> !relax.tensor<[n], f32>
    relax.output
  }
  relax.return
}

// -----

// CHECK: relax.call_dps at {{.*}}: the symbol n is not bound here; bind it in a parameter's type or with relax.match_shape
relax.func @f(%x: !relax.tensor<[?], f32>) {
  %y = relax.call_dps "f"() : () -> !relax.tensor<[n], f32>
  %m = relax.match_shape %x : !relax.tensor<[?], f32> -> !relax.tensor<[n], f32>
  relax.return
}

// -----

// CHECK: relax.assert at {{.*}}: the symbol in_condition is not bound here
relax.func @f() {
  relax.assert in_condition <= 4, "too long"
  relax.return
}

// -----

// CHECK: relax.func at {{.*}}: the symbol in_constraint is not bound here
relax.func @f() where in_constraint <= 4 {
  relax.return
}

// -----

// CHECK: relax.func at {{.*}}: the symbol in_result is not bound here
relax.func @f(%x: !relax.tensor<[?], f32>) -> !relax.tensor<[in_result], f32> {
  relax.return %x : !relax.tensor<[?], f32>
}

// -----

// CHECK: relax.call_packed at {{.*}}: the symbol from_call is not bound here
relax.func @f() {
  %y = relax.call_packed "f"() : () -> !relax.tensor<[from_call], f32>
  relax.return
}

// -----

// CHECK: relax.shape at {{.*}}: the symbol in_branch is not bound here
relax.func @f(%c: !relax.tensor<[], i1>, %x: !relax.tensor<[?], f32>) {
  relax.if %c {
    %m = relax.match_shape %x : !relax.tensor<[?], f32> -> !relax.tensor<[in_branch], f32>
    relax.yield
  } else {
    relax.yield
  }
  %s = relax.shape : !relax.shape<[in_branch]>
  relax.return
}

// -----

// CHECK: relax.loop at {{.*}}: the symbol carried is not bound here
relax.func @f(%c: !relax.tensor<[], i1>, %x: !relax.tensor<[n], f32>) {
  %y = relax.loop %c (%a: !relax.tensor<[carried], f32> = %x) -> !relax.tensor<[carried], f32> {
    relax.yield %c, %a : !relax.tensor<[], i1>, !relax.tensor<[carried], f32>
  }
  relax.return
}

// -----

// CHECK: relax.func at {{.*}}: cannot solve m * n for m and n; a symbol must appear on its own somewhere
relax.func @f(%x: !relax.tensor<[n * m], f32>) {
  relax.return
}

// -----

// CHECK: cannot solve n * n for n;
relax.func @f(%x: !relax.tensor<[n * n], f32>) {
  relax.return
}

// -----

// CHECK: relax.match_shape at {{.*}}: cannot solve k floordiv 2 for k;
relax.func @f(%x: !relax.tensor<[?], f32>) {
  %m = relax.match_shape %x : !relax.tensor<[?], f32> -> !relax.tensor<[k floordiv 2], f32>
  relax.return
}

// -----

// CHECK: relax.if at {{.*}}: a dataflow block holds no control flow and no reference
relax.func @f(%c: !relax.tensor<[], i1>) {
  relax.dataflow {
    relax.if %c {
      relax.yield
    } else {
      relax.yield
    }
    relax.output
  }
  relax.return
}

// -----

// CHECK: relax.loop at {{.*}}: a dataflow block holds no control flow and no reference
relax.func @f(%c: !relax.tensor<[], i1>) {
  relax.dataflow {
    relax.loop %c () {
      relax.yield %c : !relax.tensor<[], i1>
    }
    relax.output
  }
  relax.return
}

// -----

// CHECK: relax.ref_create at {{.*}}: a dataflow block holds no control flow and no reference
relax.func @f(%x: !relax.tensor<[], f32>) {
  relax.dataflow {
    %r = relax.ref_create %x : !relax.tensor<[], f32> -> !relax.ref<!relax.tensor<[], f32>>
    relax.output
  }
  relax.return
}

// -----

// CHECK: relax.ref_read at {{.*}}: a dataflow block holds no control flow and no reference
relax.func @f(%r: !relax.ref<!relax.tensor<[], f32>>) {
  relax.dataflow {
    %x = relax.ref_read %r : !relax.ref<!relax.tensor<[], f32>> -> !relax.tensor<[], f32>
    relax.output
  }
  relax.return
}

// -----

// CHECK: relax.call at {{.*}}: a dataflow block holds no control flow and no reference
relax.func @f(%r: !relax.ref<!relax.tensor<[], f32>>) {
  relax.dataflow {
    relax.call @f(%r) : (!relax.ref<!relax.tensor<[], f32>>) -> ()
    relax.output
  }
  relax.return
}

// -----

// CHECK: relax.return at {{.*}}: expected 1 results, not 0
relax.func @f() -> !relax.tensor<[], f32> {
  relax.return
}

// -----

// CHECK: relax.return at {{.*}}: result 0 is !relax.tensor<[n], i64>, expected !relax.tensor<[n], f32>
relax.func @f(%x: !relax.tensor<[n], i64>) -> !relax.tensor<[n], f32> {
  relax.return %x : !relax.tensor<[n], i64>
}

// -----

// CHECK: relax.return at {{.*}}: the results do not fit: n == n + 1 is never true
relax.func @f(%x: !relax.tensor<[n], f32>) -> !relax.tensor<[n + 1], f32> {
  relax.return %x : !relax.tensor<[n], f32>
}

// -----

// CHECK: shape_heap.alloc at {{.*}}: !shape_heap.heap is not a relax type
relax.func @f() {
  %heap = shape_heap.alloc 0
  relax.return
}

// -----

// CHECK: a lowered function has no tuples
relax.func @f(%t: !relax.tuple<>) attributes {lowered} {
  relax.return
}
