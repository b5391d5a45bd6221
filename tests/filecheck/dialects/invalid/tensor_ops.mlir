// RUN: %refuse | filecheck "%s"

// CHECK: relax.add at {{.*}}: takes 2 operands, not 1
relax.func @f(%x: !relax.tensor<[n], f32>) {
  %y = relax.add %x : (!relax.tensor<[n], f32>) -> !relax.tensor<[n], f32>
  relax.return
}

// -----

// CHECK: takes 0 operands, not 1
relax.func @f(%x: !relax.tensor<[n], f32>) {
  %y = relax.iota %x [n] : (!relax.tensor<[n], f32>) -> !relax.tensor<[n], i64>
  relax.return
}

// -----

// CHECK: n floordiv 0 divides by zero
relax.func @f(%x: !relax.tensor<[n], f32>) {
  %y = relax.sizes [n floordiv 0] : () -> !relax.tensor<[1], i64>
  relax.return
}

// -----

// CHECK: cannot multiply [?, 3] by [4, ?]
relax.func @f(%a: !relax.tensor<[?, 3], f32>, %b: !relax.tensor<[4, ?], f32>) {
  %y = relax.matmul %a, %b : (!relax.tensor<[?, 3], f32>, !relax.tensor<[4, ?], f32>) -> !relax.tensor<*, f32>
  relax.return
}

// -----

// CHECK: takes one or more operands, not 0
%y = relax.concat axis 0 : () -> !relax.tensor<[0], f32>

// -----

// CHECK: the result is !relax.tensor<[n], f32>, not !relax.tensor<[n + 1], f32>
relax.func @f(%x: !relax.tensor<[n], f32>) {
  %y = relax.exp %x : (!relax.tensor<[n], f32>) -> !relax.tensor<[n + 1], f32>
  relax.return
}

// -----

// CHECK: !relax.tensor<*, f32> has no known rank; give it one with relax.match_shape
relax.func @f(%x: !relax.tensor<*, f32>) {
  %y = relax.exp %x : (!relax.tensor<*, f32>) -> !relax.tensor<*, f32>
  relax.return
}

// -----

// CHECK: exp is not defined on i64
relax.func @f(%x: !relax.tensor<[n], i64>) {
  %y = relax.exp %x : (!relax.tensor<[n], i64>) -> !relax.tensor<[n], i64>
  relax.return
}

// -----

// CHECK: add cannot mix f32 and f64
relax.func @f(%a: !relax.tensor<[], f32>, %b: !relax.tensor<[], f64>) {
  %y = relax.add %a, %b : (!relax.tensor<[], f32>, !relax.tensor<[], f64>) -> !relax.tensor<[], f32>
  relax.return
}

// -----

// CHECK: the condition of select is f32, not i1
relax.func @f(%x: !relax.tensor<[], f32>) {
  %y = relax.select %x, %x, %x : (!relax.tensor<[], f32>, !relax.tensor<[], f32>, !relax.tensor<[], f32>) -> !relax.tensor<[], f32>
  relax.return
}

// -----

// CHECK: cannot broadcast [2] with [3]
relax.func @f(%a: !relax.tensor<[2], f32>, %b: !relax.tensor<[3], f32>) {
  %y = relax.add %a, %b : (!relax.tensor<[2], f32>, !relax.tensor<[3], f32>) -> !relax.tensor<[?], f32>
  relax.return
}

// -----

// CHECK: cannot multiply [n, 2] by [3, n]
relax.func @f(%a: !relax.tensor<[n, 2], f32>, %b: !relax.tensor<[3, n], f32>) {
  %y = relax.matmul %a, %b : (!relax.tensor<[n, 2], f32>, !relax.tensor<[3, n], f32>) -> !relax.tensor<[n, n], f32>
  relax.return
}

// -----

// CHECK: cannot multiply a scalar as a matrix
relax.func @f(%x: !relax.tensor<[], f32>) {
  %y = relax.matmul %x, %x : (!relax.tensor<[], f32>, !relax.tensor<[], f32>) -> !relax.tensor<[], f32>
  relax.return
}

// -----

// CHECK: axis -2 is out of range for a rank of 1
relax.func @f(%x: !relax.tensor<[n], f32>) {
  %y = relax.softmax %x axis -2 : (!relax.tensor<[n], f32>) -> !relax.tensor<[n], f32>
  relax.return
}

// -----

// CHECK: an axis appears twice in [0, 0]
relax.func @f(%x: !relax.tensor<[n], f32>) {
  %y = relax.sum %x axes [0, -1] : (!relax.tensor<[n], f32>) -> !relax.tensor<[], f32>
  relax.return
}

// -----

// CHECK: cannot reshape [6] to [4]
relax.func @f(%x: !relax.tensor<[6], f32>) {
  %y = relax.reshape %x to [4] : (!relax.tensor<[6], f32>) -> !relax.tensor<[4], f32>
  relax.return
}

// -----

// CHECK: only one size may be -1
relax.func @f(%x: !relax.tensor<[6], f32>) {
  %y = relax.reshape %x to [-1, -1] : (!relax.tensor<[6], f32>) -> !relax.tensor<[?, ?], f32>
  relax.return
}

// -----

// CHECK: a size in [-2] is negative
relax.func @f(%x: !relax.tensor<[], f32>) {
  %y = relax.expand %x to [-2] : (!relax.tensor<[], f32>) -> !relax.tensor<[?], f32>
  relax.return
}

// -----

// CHECK: [0] does not order 2 axes
relax.func @f(%x: !relax.tensor<[n, n], f32>) {
  %y = relax.transpose %x axes [0] : (!relax.tensor<[n, n], f32>) -> !relax.tensor<[n, n], f32>
  relax.return
}

// -----

// CHECK: each axis needs a start, a stop and a step that is not 0
relax.func @f(%x: !relax.tensor<[n], f32>) {
  %y = relax.slice %x axes [0] from [0] to [n] by [0] : (!relax.tensor<[n], f32>) -> !relax.tensor<[?], f32>
  relax.return
}

// -----

// CHECK: cannot join [n] and [n, n] on axis 0
relax.func @f(%a: !relax.tensor<[n], f32>, %b: !relax.tensor<[n, n], f32>) {
  %y = relax.concat %a, %b axis 0 : (!relax.tensor<[n], f32>, !relax.tensor<[n, n], f32>) -> !relax.tensor<[?], f32>
  relax.return
}

// -----

// CHECK: cannot mix f32 and i64
relax.func @f(%a: !relax.tensor<[n], f32>, %b: !relax.tensor<[n], i64>) {
  %y = relax.concat %a, %b axis 0 : (!relax.tensor<[n], f32>, !relax.tensor<[n], i64>) -> !relax.tensor<[?], f32>
  relax.return
}

// -----

// CHECK: indices are integers, not f32
relax.func @f(%x: !relax.tensor<[n], f32>) {
  %y = relax.gather %x, %x axis 0 : (!relax.tensor<[n], f32>, !relax.tensor<[n], f32>) -> !relax.tensor<[n], f32>
  relax.return
}

// -----

// CHECK: there are no sizes
%y = relax.sizes [] : () -> !relax.tensor<[0], i64>

// -----

// CHECK: takes one length
%y = relax.iota [2, 3] : () -> !relax.tensor<[2, 3], i64>

// -----

// CHECK: it cannot round f64 to f16
relax.func @f(%a: !relax.tensor<[2], f64>) {
  %y = relax.matmul %a, %a may_round f16 : (!relax.tensor<[2], f64>, !relax.tensor<[2], f64>) -> !relax.tensor<[], f32>
  relax.return
}
