// RUN: %refuse -t linalg | filecheck "%s"

// CHECK: relax.call_dps at {{.*}}refused.mlir:5:3: linalg cannot express a call of "sort_rows"
relax.func @main(%x: !relax.tensor<[n], f32>) -> !relax.tensor<[n], f32> {
  %y = relax.call_dps "sort_rows"(%x) : (!relax.tensor<[n], f32>) -> !relax.tensor<[n], f32>
  relax.return %y : !relax.tensor<[n], f32>
}

// -----

// CHECK: linalg cannot express a call of "vm.builtin.random_state"
relax.func @main() -> !relax.tensor<[2], ui64> {
  %state = relax.call_dps "vm.builtin.random_state"() : () -> !relax.tensor<[2], ui64>
  relax.return %state : !relax.tensor<[2], ui64>
}

// -----

// CHECK: relax.func at {{.*}}: linalg needs a rank, and !relax.tensor<*, f32> has none
relax.func @main(%x: !relax.tensor<*, f32>) -> !relax.tensor<*, f32> {
  relax.return %x : !relax.tensor<*, f32>
}

// -----

// CHECK: relax.if at {{.*}}: linalg cannot express a value whose rank varies
relax.func @main(%x: !relax.tensor<[n], f32>, %y: !relax.tensor<[n, n], f32>, %first: !relax.tensor<[], i1>) -> !relax.tensor<*, f32> {
  %z = relax.if %first -> !relax.tensor<*, f32> {
    relax.yield %x : !relax.tensor<[n], f32>
  } else {
    relax.yield %y : !relax.tensor<[n, n], f32>
  }
  relax.return %z : !relax.tensor<*, f32>
}

// -----

// CHECK: relax.call at {{.*}}: linalg cannot express a call that is given one cell twice
relax.func private @both(%a: !relax.ref<!relax.tensor<[2], f32>>, %b: !relax.ref<!relax.tensor<[2], f32>>) {
  relax.return
}
relax.func @main(%x: !relax.tensor<[2], f32>) {
  %cell = relax.ref_create %x : !relax.tensor<[2], f32> -> !relax.ref<!relax.tensor<[2], f32>>
  relax.call @both(%cell, %cell) : (!relax.ref<!relax.tensor<[2], f32>>, !relax.ref<!relax.tensor<[2], f32>>) -> ()
  relax.return
}

// -----

// CHECK: its sizes are lowered already; give -t linalg the source program
relax.func @main(%x: !relax.tensor<[2], f32>) -> !relax.tensor<[2], f32> attributes {lowered} {
  relax.return %x : !relax.tensor<[2], f32>
}
