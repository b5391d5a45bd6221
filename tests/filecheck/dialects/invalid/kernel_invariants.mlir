// RUN: %refuse | filecheck "%s"

// CHECK: %c is used before it is defined
kernel.func @f() {
  scf.if %c {
  }
  %c = kernel.constant true : i1
}

// -----

// CHECK: test.op at {{.*}}: a value is used before it is defined
kernel.func @f() {
  "test.op"(%c) : (i1) -> ()
  %c = kernel.constant true : i1
}

// -----

// CHECK: scf.yield at {{.*}}: it does not yield the results of its scf.if
kernel.func @f(%c: i1) {
  %y = "scf.if"(%c) ({
    scf.yield
  }, {
    scf.yield
  }) : (i1) -> i64
}

// -----

// CHECK: scf.if at {{.*}}: it has results, and so needs both branches
kernel.func @f(%c: i1) {
  %y = "scf.if"(%c) ({
    scf.yield %c : i1
  }, {
  }) : (i1) -> i1
}

// -----

// CHECK: @missing is not a kernel.func
kernel.func @f(%n: i64) {
  kernel.invoke @missing(%n) : i64
}

// -----

// CHECK: @write takes [!kernel.buffer<f32>]
kernel.func @write(%y: !kernel.buffer<f32>) {
}
kernel.func @f(%x: !kernel.buffer<f32, readonly>) {
  kernel.invoke @write(%x) : !kernel.buffer<f32, readonly>
}

// -----

// CHECK: kernel.func at {{.*}}: the element type !relax.tensor<[n], f32> is not supported
kernel.func @f(%x: !relax.tensor<[n], f32>) {
}

// -----

// CHECK: a vector has one axis, of two or more lanes, unlike vector<2x2xi32>
kernel.func @f() {
  %v = kernel.iota : vector<2x2xi32>
}

// -----

// CHECK: the count cannot be negative
%t = kernel.scratch -1 : !kernel.buffer<f32>
