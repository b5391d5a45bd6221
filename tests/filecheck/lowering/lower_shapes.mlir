// RUN: anyshape-opt "%s" -p lower-shapes --split-input-file --verify-diagnostics | filecheck "%s"

// A symbol's first appearance binds it, and later ones check it. There is nothing to compute.
// CHECK-NOT: shape_heap.func
// CHECK: relax.func @repeated(
// CHECK-NEXT: shape_heap.alloc 2
// CHECK: shape_heap.store_shape %sh0, %heap0 [0, 0] check axes [1]
// CHECK-NEXT: shape_heap.store_shape %sh1, %heap0 [1, 0] check axes [1] else [@wrong_rank1, @wrong_shape1]
// CHECK-NEXT: relax.return
// CHECK: shape_heap.message @wrong_shape1 "b has shape {shape}, expected [m, n]\0A n is {0}, from axis 0 of a"
relax.func @repeated(%a: !relax.tensor<[n, n], f32>, %b: !relax.tensor<[m, n], f32>) {
  relax.return
}

// -----

// A symbol inside an expression is solved, and its remainder checked. Constraints come after.
// CHECK: shape_heap.func @shape_func0(
// CHECK-NEXT: shape_heap.set H[1] = {{\(H\[0\] - 1\) floordiv 2|\(H\[0\] \+ 1\) floordiv 2 - 1}} else @
// CHECK-NEXT: shape_heap.check H[0] == H[1] * 2 + 1 else @wrong_shape0
// CHECK-NEXT: shape_heap.check H[1] <= 512 else @unmet0
// CHECK-NEXT: shape_heap.return
// CHECK: shape_heap.message @wrong_shape0 "x has shape [{0}], expected [n * 2 + 1]"{{$}}
// CHECK-NEXT: shape_heap.message @unmet0 "the arguments of odd break a constraint
relax.func @odd(%x: !relax.tensor<[2 * n + 1], f32>) where n <= 512 {
  relax.return
}

// -----

// One slot for each distinct expression, and one shape function for each binding point.
// CHECK: shape_heap.func @shape_func0(
// CHECK-NEXT: shape_heap.set H[1] = H[0] * 2 else @
// CHECK-NEXT: shape_heap.return
// CHECK: shape_heap.func @shape_func1(
// CHECK-NEXT: shape_heap.set H[3] = H[0] + H[2] else @
// CHECK-NEXT: shape_heap.return
// CHECK: relax.func @two_points(
// CHECK-NEXT: shape_heap.alloc 4
// CHECK-NEXT: shape_heap.store_shape %a, %heap0 [0]
// CHECK-NEXT: shape_heap.call @shape_func0(%heap0)
// CHECK-NEXT: shape_heap.load_shape %heap0 [1, 1]
// CHECK-NEXT: shape_heap.store_shape %b, %heap0 [2]
// CHECK-NEXT: shape_heap.call @shape_func1(%heap0)
// CHECK-NEXT: shape_heap.load_shape %heap0 [3, 1]
// CHECK-NEXT: relax.return
relax.func @two_points(%a: !relax.shape<[n]>, %b: !relax.shape<*>) -> (!relax.shape<[?, ?]>, !relax.shape<[?, ?]>) {
  %early = relax.shape : !relax.shape<[n * 2, n + n]>
  %matched = relax.match_shape %b : !relax.shape<*> -> !relax.shape<[m]>
  %late = relax.shape : !relax.shape<[m + n, 2 * n]>
  relax.return %early, %late : !relax.shape<[n * 2, n + n]>, !relax.shape<[m + n, 2 * n]>
}

// -----

// A shape function never leaves its branch, so n may be 0 on the other path.
// CHECK: shape_heap.func @shape_func0(
// CHECK-NEXT: shape_heap.set H[1] = H[0] - 1 else @
// CHECK-NEXT: shape_heap.return
// CHECK: relax.func @branch(
// CHECK: shape_heap.store_shape %a
// CHECK-NEXT: relax.if
// CHECK-NEXT: shape_heap.call @shape_func0(%heap0)
// CHECK-NEXT: shape_heap.load_shape %heap0 [1]
relax.func @branch(%c: !relax.tensor<[], i1>, %a: !relax.shape<[n]>) {
  relax.if %c {
    %shorter = relax.shape : !relax.shape<[n - 1]>
    relax.yield
  } else {
    relax.yield
  }
  relax.return
}

// -----

// CHECK: relax.exp at {{.*}}: lower-shapes takes calls, not tensor ops; run legalize-ops first
relax.func @too_early(%x: !relax.tensor<[n], f32>) {
  %y = relax.exp %x : (!relax.tensor<[n], f32>) -> !relax.tensor<[n], f32>
  relax.return
}
