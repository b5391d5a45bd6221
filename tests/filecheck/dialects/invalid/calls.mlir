// RUN: %refuse | filecheck "%s"

// CHECK: @missing is not a relax.func
relax.func @f() {
  relax.call @missing() : () -> ()
  relax.return
}

// -----

// CHECK: relax.call at {{.*}}: expected 1 arguments, not 2
relax.func @f(%x: !relax.tensor<[n], f32>) {
  relax.call @f(%x, %x) : (!relax.tensor<[n], f32>, !relax.tensor<[n], f32>) -> ()
  relax.return
}

// -----

// CHECK: argument 0 is !relax.tensor<[n, n], f32>, expected !relax.tensor<[n], f32>
relax.func @f(%x: !relax.tensor<[n], f32>, %y: !relax.tensor<[n, n], f32>) {
  relax.call @f(%y, %y) : (!relax.tensor<[n, n], f32>, !relax.tensor<[n, n], f32>) -> ()
  relax.return
}

// -----

// CHECK: the arguments do not fit @square: 3 == 2 is never true
relax.func @square(%x: !relax.tensor<[n, n], f32>) {
  relax.return
}
relax.func @f(%x: !relax.tensor<[2, 3], f32>) {
  relax.call @square(%x) : (!relax.tensor<[2, 3], f32>) -> ()
  relax.return
}

// -----

// CHECK: the arguments do not fit @short: 513 <= 512 is never true
relax.func @short(%x: !relax.tensor<[n], f32>) where n <= 512 {
  relax.return
}
relax.func @f(%x: !relax.tensor<[513], f32>) {
  relax.call @short(%x) : (!relax.tensor<[513], f32>) -> ()
  relax.return
}

// -----

// CHECK: relax.call at {{.*}}: the results do not fit: n == n + 1 is never true
relax.func @f(%x: !relax.tensor<[n], f32>) -> !relax.tensor<[n], f32> {
  %y = relax.call @f(%x) : (!relax.tensor<[n], f32>) -> !relax.tensor<[n + 1], f32>
  relax.return %x : !relax.tensor<[n], f32>
}

// -----

// CHECK: vm.builtin.shape_of takes one tensor
relax.func @f() {
  %s = relax.call_packed "vm.builtin.shape_of"() : () -> !relax.shape<*>
  relax.return
}

// -----

// CHECK: expected a tensor, not !relax.shape<[n]>
relax.func @f(%s: !relax.shape<[n]>) {
  %t = relax.call_packed "vm.builtin.shape_of"(%s) : (!relax.shape<[n]>) -> !relax.shape<*>
  relax.return
}

// -----

// CHECK: vm.builtin.tensor_to_shape takes a 1-D i64 tensor, not !relax.tensor<[2], f32>
relax.func @f(%x: !relax.tensor<[2], f32>) {
  %s = relax.call_packed "vm.builtin.tensor_to_shape"(%x) : (!relax.tensor<[2], f32>) -> !relax.shape<*>
  relax.return
}

// -----

// CHECK: expected a tensor or a shape, not !relax.tuple<>
relax.func @f(%t: !relax.tuple<>) {
  relax.call_packed "f"(%t) : (!relax.tuple<>) -> ()
  relax.return
}

// -----

// CHECK: a call cannot write its arguments; use relax.call_dps
relax.func @f(%x: !relax.tensor<[n], f32>) {
  relax.call_packed "f"(%x) {destinations = 1} : (!relax.tensor<[n], f32>) -> ()
  relax.return
}

// -----

// CHECK: it cannot fill 2 of 1 arguments
relax.func @f(%x: !relax.tensor<[n], f32>) attributes {lowered} {
  relax.call_packed "f"(%x) {destinations = 2} : (!relax.tensor<[n], f32>) -> ()
  relax.return
}

// -----

// CHECK: with(...) is for lower-shapes to add
relax.func @f(%s: !relax.shape<[n]>) {
  %y = relax.call_dps "f"() with(%s : !relax.shape<[n]>) : () -> !relax.tensor<[n], f32>
  relax.return
}

// -----

// CHECK: only a lowered function runs kernels; use relax.call_dps
relax.func @f(%s: !relax.shape<[]>) {
  kernel.call @f() sizes %s : (), !relax.shape<[]>
  relax.return
}

// -----

// CHECK: @f is not a kernel
relax.func @f(%s: !relax.shape<[]>) attributes {lowered} {
  kernel.call @f() sizes %s : (), !relax.shape<[]>
  relax.return
}

// -----

// CHECK: @wide takes [!kernel.buffer<f64>, i64]
kernel.func @wide(%x: !kernel.buffer<f64>, %n: i64) {
}
relax.func @f(%x: !relax.tensor<[n], i8>, %s: !relax.shape<[n]>) attributes {lowered} {
  kernel.call @wide(%x) sizes %s : (!relax.tensor<[n], i8>), !relax.shape<[n]>
  relax.return
}

// -----

// CHECK: there is no result to fill; use relax.call_packed
relax.func @f() {
  relax.call_dps "f"() : () -> ()
  relax.return
}

// -----

// CHECK: only a te.func takes sizes; pass a relax.shape instead
relax.func @f() {
  %y = relax.call_dps "f"() sizes [2] : () -> !relax.tensor<[2], f32>
  relax.return
}

// -----

// CHECK: cannot allocate !relax.tensor<[?], f32>: every size must be known
relax.func @f() {
  %y = relax.call_dps "f"() : () -> !relax.tensor<[?], f32>
  relax.return
}

// -----

// CHECK: @f is not a te.func
relax.func @f() {
  %y = relax.call_dps @f() : () -> !relax.tensor<[2], f32>
  relax.return
}

// -----

// CHECK: @same takes 0 sizes
te.func @same(%x: !relax.tensor<[n], f32>) -> !relax.tensor<[n], f32> {
  te.return %x : !relax.tensor<[n], f32>
}
relax.func @f(%x: !relax.tensor<[2], f32>) {
  %y = relax.call_dps @same(%x) sizes [2] : (!relax.tensor<[2], f32>) -> !relax.tensor<[2], f32>
  relax.return
}

// -----

// CHECK: @same gives !relax.tensor<[2], f32>, not !relax.tensor<[3], f32>
te.func @same(%x: !relax.tensor<[n], f32>) -> !relax.tensor<[n], f32> {
  te.return %x : !relax.tensor<[n], f32>
}
relax.func @f(%x: !relax.tensor<[2], f32>) {
  %y = relax.call_dps @same(%x) : (!relax.tensor<[2], f32>) -> !relax.tensor<[3], f32>
  relax.return
}

// -----

// CHECK: @pair is given !relax.tensor<[3], f32> where it expects !relax.tensor<[2], f32>
te.func @pair(%x: !relax.tensor<[2], f32>) -> !relax.tensor<[2], f32> {
  te.return %x : !relax.tensor<[2], f32>
}
relax.func @f(%x: !relax.tensor<[3], f32>) {
  %y = relax.call_dps @pair(%x) : (!relax.tensor<[3], f32>) -> !relax.tensor<[2], f32>
  relax.return
}

// -----

// CHECK: the rank is not known; use relax.match_shape
te.func @pair(%x: !relax.tensor<[2], f32>) -> !relax.tensor<[2], f32> {
  te.return %x : !relax.tensor<[2], f32>
}
relax.func @f(%x: !relax.tensor<*, f32>) {
  %y = relax.call_dps @pair(%x) : (!relax.tensor<*, f32>) -> !relax.tensor<[2], f32>
  relax.return
}

// -----

// CHECK: relax.func at {{.*}}: {{.*}}function_type
// The callee is malformed, and comes after its caller.
relax.func @f() {
  relax.call @g() : () -> ()
  relax.return
}
"relax.func"() <{sym_name = "g"}> ({
  relax.return
}) : () -> ()

// -----

// CHECK: "vm.builtin.shape_of" fills no tensor; use relax.call_packed
relax.func @f(%x: !relax.tensor<[n], f32>) {
  %y = relax.call_dps "vm.builtin.shape_of"(%x) : (!relax.tensor<[n], f32>) -> !relax.tensor<[1], i64>
  relax.return
}
