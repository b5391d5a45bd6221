// RUN: %refuse | filecheck "%s"

// CHECK: cannot convolve [n, 4, 9] with [6, 4]
relax.func @f(%x: !relax.tensor<[n, 4, 9], f32>, %w: !relax.tensor<[6, 4], f32>) {
  %y = relax.conv %x, %w strides [1] dilations [1] pads [0, 0] groups 1 : (!relax.tensor<[n, 4, 9], f32>, !relax.tensor<[6, 4], f32>) -> !relax.tensor<[?, ?, ?], f32>
  relax.return
}

// -----

// CHECK: each spatial axis needs a stride, a dilation and two pads
relax.func @f(%x: !relax.tensor<[n, 4, 9], f32>, %w: !relax.tensor<[6, 4, 3], f32>) {
  %y = relax.conv %x, %w strides [1] dilations [1] pads [0] groups 1 : (!relax.tensor<[n, 4, 9], f32>, !relax.tensor<[6, 4, 3], f32>) -> !relax.tensor<[?, ?, ?], f32>
  relax.return
}

// -----

// CHECK: strides, dilations and groups must be positive
relax.func @f(%x: !relax.tensor<[n, 4, 9], f32>, %w: !relax.tensor<[6, 4, 3], f32>) {
  %y = relax.conv %x, %w strides [0] dilations [1] pads [0, 0] groups 1 : (!relax.tensor<[n, 4, 9], f32>, !relax.tensor<[6, 4, 3], f32>) -> !relax.tensor<[?, ?, ?], f32>
  relax.return
}

// -----

// CHECK: cannot convolve [n, 4, 9] with [6, 4, 3] in 2 groups
relax.func @f(%x: !relax.tensor<[n, 4, 9], f32>, %w: !relax.tensor<[6, 4, 3], f32>) {
  %y = relax.conv %x, %w strides [1] dilations [1] pads [0, 0] groups 2 : (!relax.tensor<[n, 4, 9], f32>, !relax.tensor<[6, 4, 3], f32>) -> !relax.tensor<[?, ?, ?], f32>
  relax.return
}

// -----

// CHECK: cannot convolve [n, 4, 9] with [6, 4, 11]
relax.func @f(%x: !relax.tensor<[n, 4, 9], f32>, %w: !relax.tensor<[6, 4, 11], f32>) {
  %y = relax.conv %x, %w strides [1] dilations [1] pads [0, 0] groups 1 : (!relax.tensor<[n, 4, 9], f32>, !relax.tensor<[6, 4, 11], f32>) -> !relax.tensor<[?, ?, ?], f32>
  relax.return
}
