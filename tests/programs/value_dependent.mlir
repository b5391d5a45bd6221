// The distinct elements of x, and where its non-zero ones are.
relax.func @main(%x: !relax.tensor<[n, m], f32>) -> (!relax.tensor<[?], f32>, !relax.tensor<[2, ?], i64>) {
  %distinct = relax.unique %x : (!relax.tensor<[n, m], f32>) -> !relax.tensor<[?], f32>
  %where = relax.nonzero %x : (!relax.tensor<[n, m], f32>) -> !relax.tensor<[2, ?], i64>
  relax.return %distinct, %where : !relax.tensor<[?], f32>, !relax.tensor<[2, ?], i64>
}
