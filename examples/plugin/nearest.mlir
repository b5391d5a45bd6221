// The squared distance from each point to its nearest centre. It needs this package's op.
relax.func @main(%points: !relax.tensor<[n, d], f32>, %centres: !relax.tensor<[k, e], f32>)
    -> !relax.tensor<[n], f32> {
  %far = geometry.distances %points, %centres
      : (!relax.tensor<[n, d], f32>, !relax.tensor<[k, e], f32>) -> !relax.tensor<[?, ?], f32>
  %squares = relax.mul %far, %far
      : (!relax.tensor<[?, ?], f32>, !relax.tensor<[?, ?], f32>) -> !relax.tensor<[?, ?], f32>
  %least = relax.min %squares axes [1] : (!relax.tensor<[?, ?], f32>) -> !relax.tensor<[n], f32>
  relax.return %least : !relax.tensor<[n], f32>
}
