// RUN: anyshape-opt "%s" --split-input-file -p check-bounds,legalize-ops,fuse-ops,channels-last,channels-last | filecheck "%s"

// Only the two ends are transposed. The residual and the concatenation follow along.
// CHECK: relax.func @layers(
// CHECK-NEXT: %[[X:[a-z_0-9]+]] = relax.call_dps @channels_last0(%x) : {{.*}} -> !relax.tensor<[n, t, 16], f32>
// CHECK-NEXT: %[[A:[a-z0-9]+]] = relax.call_dps @conv{{[a-z_0-9]+}}(%[[X]], %w) : {{.*}} -> !relax.tensor<[n, t, 16], f32>
// CHECK-NEXT: relax.call_dps @conv{{[a-z_0-9]+}}(%[[A]], %w) : {{.*}} -> !relax.tensor<[n, t, 16], f32>
// CHECK-NEXT: %[[C:[a-z0-9]+]] = relax.call_dps @concat{{.*}} -> !relax.tensor<[n, t, 32], f32>
// CHECK-NEXT: relax.call_dps @channels_first{{[0-9]}}(%[[C]]) : {{.*}} -> !relax.tensor<[n, 32, t], f32>
// CHECK-NEXT: relax.return
// The channels become the innermost sum as well.
// CHECK: te.compute (i0, i2, i1) -> sum(k1 in 3, sum(k0 in 16, when({{.*}}, %in0[i0, i2 + k1 - 1, k0], 0.0) * %in1[i1, k0, k1]))
relax.func @layers(%x: !relax.tensor<[n, 16, t], f32>, %w: !relax.tensor<[16, 16, 3], f32>) -> !relax.tensor<[n, 32, t], f32> {
  %a = relax.conv %x, %w strides [1] dilations [1] pads [1, 1] groups 1 : (!relax.tensor<[n, 16, t], f32>, !relax.tensor<[16, 16, 3], f32>) -> !relax.tensor<[n, 16, t], f32>
  %b = relax.conv %a, %w strides [1] dilations [2] pads [2, 2] groups 1 : (!relax.tensor<[n, 16, t], f32>, !relax.tensor<[16, 16, 3], f32>) -> !relax.tensor<[n, 16, t], f32>
  %s = relax.add %a, %b : (!relax.tensor<[n, 16, t], f32>, !relax.tensor<[n, 16, t], f32>) -> !relax.tensor<[n, 16, t], f32>
  %y = relax.concat %s, %a axis 1 : (!relax.tensor<[n, 16, t], f32>, !relax.tensor<[n, 16, t], f32>) -> !relax.tensor<[n, 32, t], f32>
  relax.return %y : !relax.tensor<[n, 32, t], f32>
}

// -----

// A softmax along the width needs its rows as they were. The batch may be fixed.
// CHECK: relax.func @rows(
// CHECK: relax.call_dps @conv{{.*}} -> !relax.tensor<[1, t, 16], f32>
// CHECK-NEXT: %[[BACK:[a-z0-9]+]] = relax.call_dps @channels_first0(
// CHECK-NEXT: relax.call_dps @{{[a-z_0-9]+}}(%[[BACK]])
relax.func @rows(%x: !relax.tensor<[1, 16, t], f32>, %w: !relax.tensor<[16, 16, 3], f32>) -> !relax.tensor<[1, 16, t], f32> {
  %a = relax.conv %x, %w strides [1] dilations [1] pads [1, 1] groups 1 : (!relax.tensor<[1, 16, t], f32>, !relax.tensor<[16, 16, 3], f32>) -> !relax.tensor<[1, 16, t], f32>
  %y = relax.softmax %a axis -1 : (!relax.tensor<[1, 16, t], f32>) -> !relax.tensor<[1, 16, t], f32>
  relax.return %y : !relax.tensor<[1, 16, t], f32>
}

// -----

// A product that reads no windows and has no constant is left alone.
// CHECK: relax.func @product(
// CHECK-NEXT: relax.call_dps @matmul0(%w, %x)
// CHECK-NEXT: relax.return
relax.func @product(%x: !relax.tensor<[n, 16, t], f32>, %w: !relax.tensor<[16, 16], f32>) -> !relax.tensor<[n, 16, t], f32> {
  %y = relax.matmul %w, %x : (!relax.tensor<[16, 16], f32>, !relax.tensor<[n, 16, t], f32>) -> !relax.tensor<[n, 16, t], f32>
  relax.return %y : !relax.tensor<[n, 16, t], f32>
}

// -----

// With few filters in a group, vectors run along the rows, and nothing is transposed.
// CHECK: relax.func @groups(
// CHECK-NEXT: relax.call_dps @conv0(%x, %w)
// CHECK-NEXT: relax.return
relax.func @groups(%x: !relax.tensor<[n, 32, t], f32>, %w: !relax.tensor<[32, 4, 3], f32>) -> !relax.tensor<[n, 32, t], f32> {
  %y = relax.conv %x, %w strides [1] dilations [1] pads [1, 1] groups 8 : (!relax.tensor<[n, 32, t], f32>, !relax.tensor<[32, 4, 3], f32>) -> !relax.tensor<[n, 32, t], f32>
  relax.return %y : !relax.tensor<[n, 32, t], f32>
}

// -----

// Places that all channels share are read with the channels last.
// CHECK: relax.func @samples(
// CHECK-NEXT: relax.call_dps @channels_last0(%x) : {{.*}} -> !relax.tensor<[p, 8], f32>
// CHECK-NEXT: relax.call_dps {{.*}} -> !relax.tensor<[h, w, 8], f32>
// CHECK-NEXT: relax.call_dps @channels_first0(
relax.func @samples(%x: !relax.tensor<[8, p], f32>, %at: !relax.tensor<[4, h, w], i64>) -> !relax.tensor<[h, 8, w], f32> {
  %y = relax.call_dps @blend(%x, %at) : (!relax.tensor<[8, p], f32>, !relax.tensor<[4, h, w], i64>) -> !relax.tensor<[h, 8, w], f32>
  relax.return %y : !relax.tensor<[h, 8, w], f32>
}
te.func @blend(%x: !relax.tensor<[8, p], f32>, %at: !relax.tensor<[4, h, w], i64>) -> !relax.tensor<[h, 8, w], f32> {
  %y = te.compute (i, c, j) -> guard(q = %at[0, i, j] in p, %x[c, q]) + guard(q = %at[1, i, j] in p, %x[c, q]) + guard(q = %at[2, i, j] in p, %x[c, q]) + guard(q = %at[3, i, j] in p, %x[c, q]) : !relax.tensor<[h, 8, w], f32>
  te.return %y : !relax.tensor<[h, 8, w], f32>
}

// -----

// An image of few channels is padded as it is copied, and its windows have no condition.
// CHECK: relax.func @stem(
// CHECK-NEXT: relax.call_dps @channels_last{{[0-9]}}(%x) : {{.*}} -> !relax.tensor<[n, t + 3, 3], f32>
// CHECK: sum(k1 in 4, sum(k0 in 3, %in0[i0, i2 + k1, k0] * %in1[i1, k0, k1]))
relax.func @stem(%x: !relax.tensor<[n, 3, t], f32>, %w: !relax.tensor<[16, 3, 4], f32>) -> !relax.tensor<[n, 16, t], f32> {
  %y = relax.conv %x, %w strides [1] dilations [1] pads [1, 2] groups 1 : (!relax.tensor<[n, 3, t], f32>, !relax.tensor<[16, 3, 4], f32>) -> !relax.tensor<[n, 16, t], f32>
  relax.return %y : !relax.tensor<[n, 16, t], f32>
}

// -----

// A 1 x 1 convolution keeps an image's layout, even if its weights are not constant.
// CHECK: relax.func @pointwise(
// CHECK-NEXT: relax.call_dps @channels_last
// CHECK-NEXT: %[[A:[a-z0-9]+]] = relax.call_dps @conv{{.*}} -> !relax.tensor<[n, t, 16], f32>
// CHECK-NEXT: relax.call_dps @conv{{[a-z_0-9]+}}(%[[A]], %v) : {{.*}} -> !relax.tensor<[n, t, 32], f32>
// CHECK-NEXT: relax.call_dps @channels_first
relax.func @pointwise(%x: !relax.tensor<[n, 16, t], f32>, %w: !relax.tensor<[16, 16, 3], f32>, %v: !relax.tensor<[32, 16, 1], f32>) -> !relax.tensor<[n, 32, t], f32> {
  %a = relax.conv %x, %w strides [1] dilations [1] pads [1, 1] groups 1 : (!relax.tensor<[n, 16, t], f32>, !relax.tensor<[16, 16, 3], f32>) -> !relax.tensor<[n, 16, t], f32>
  %y = relax.conv %a, %v strides [1] dilations [1] pads [0, 0] groups 1 : (!relax.tensor<[n, 16, t], f32>, !relax.tensor<[32, 16, 1], f32>) -> !relax.tensor<[n, 32, t], f32>
  relax.return %y : !relax.tensor<[n, 32, t], f32>
}
