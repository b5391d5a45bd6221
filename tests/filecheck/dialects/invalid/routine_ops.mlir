// RUN: %refuse | filecheck "%s"

// CHECK: mean is not one of sum,
relax.func @f(%x: !relax.tensor<[n, 4], f32>) {
  %y = relax.cumulative %x "mean" axis 0 : (!relax.tensor<[n, 4], f32>) -> !relax.tensor<[n, 4], f32>
  relax.return
}

// -----

// CHECK: and is not defined on f32
relax.func @f(%x: !relax.tensor<[n, 4], f32>) {
  %y = relax.cumulative %x "all" axis 0 : (!relax.tensor<[n, 4], f32>) -> !relax.tensor<[n, 4], f32>
  relax.return
}

// -----

// CHECK: indices are integers, not f32
relax.func @f(%x: !relax.tensor<[n, 4], f32>) {
  %y = relax.gather_along %x, %x axis 0 : (!relax.tensor<[n, 4], f32>, !relax.tensor<[n, 4], f32>) -> !relax.tensor<[n, 4], f32>
  relax.return
}

// -----

// CHECK: the indices [2] do not fit in [n, 4]
relax.func @f(%x: !relax.tensor<[n, 4], f32>, %i: !relax.tensor<[2], i64>) {
  %y = relax.gather_along %x, %i axis 0 : (!relax.tensor<[n, 4], f32>, !relax.tensor<[2], i64>) -> !relax.tensor<[n, 4], f32>
  relax.return
}

// -----

// CHECK: the indices and updates [2] and [n, 4] do not fit [n, 4]
relax.func @f(%x: !relax.tensor<[n, 4], f32>, %i: !relax.tensor<[2], i64>) {
  %y = relax.scatter %x, %i, %x : (!relax.tensor<[n, 4], f32>, !relax.tensor<[2], i64>, !relax.tensor<[n, 4], f32>) -> !relax.tensor<[n, 4], f32>
  relax.return
}

// -----

// CHECK: the updates are [n, 4], not [1, 1]
relax.func @f(%x: !relax.tensor<[n, 4], f32>, %j: !relax.tensor<[1, 1], i64>) {
  %y = relax.scatter_along %x, %j, %x axis 0 : (!relax.tensor<[n, 4], f32>, !relax.tensor<[1, 1], i64>, !relax.tensor<[n, 4], f32>) -> !relax.tensor<[n, 4], f32>
  relax.return
}

// -----

// CHECK: first takes one count
relax.func @f(%x: !relax.tensor<[n, 4], f32>) {
  %y = relax.argsort %x axis 1 first [1, 2] : (!relax.tensor<[n, 4], f32>) -> !relax.tensor<[n, 4], f32>
  relax.return
}

// -----

// CHECK: cannot take the first 5 of 4 elements
relax.func @f(%x: !relax.tensor<[n, 4], f32>) {
  %y = relax.argsort %x axis 1 first [5] : (!relax.tensor<[n, 4], f32>) -> !relax.tensor<[n, 4], f32>
  relax.return
}
