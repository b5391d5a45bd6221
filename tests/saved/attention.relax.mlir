builtin.module {
  relax.func @attention(%q: !relax.tensor<[batch, queries, d], f32>, %k: !relax.tensor<[batch, keys, d], f32>, %v: !relax.tensor<[batch, keys, d], f32>) -> !relax.tensor<[batch, queries, d], f32> {
    %attended0 = relax.dataflow -> !relax.tensor<[batch, queries, d], f32> {
      %kt0 = relax.transpose %k axes [0, 2, 1] : (!relax.tensor<[batch, keys, d], f32>) -> !relax.tensor<[batch, d, keys], f32>
      %scores0 = relax.matmul %q, %kt0 : (!relax.tensor<[batch, queries, d], f32>, !relax.tensor<[batch, d, keys], f32>) -> !relax.tensor<[batch, queries, keys], f32>
      %size0 = relax.sizes [d] : () -> !relax.tensor<[], i64>
      %width0 = relax.cast %size0 : (!relax.tensor<[], i64>) -> !relax.tensor<[], f32>
      %scale0 = relax.sqrt %width0 : (!relax.tensor<[], f32>) -> !relax.tensor<[], f32>
      %scaled0 = relax.div %scores0, %scale0 : (!relax.tensor<[batch, queries, keys], f32>, !relax.tensor<[], f32>) -> !relax.tensor<[batch, queries, keys], f32>
      %weights0 = relax.softmax %scaled0 axis -1 : (!relax.tensor<[batch, queries, keys], f32>) -> !relax.tensor<[batch, queries, keys], f32>
      %mixed0 = relax.matmul %weights0, %v : (!relax.tensor<[batch, queries, keys], f32>, !relax.tensor<[batch, keys, d], f32>) -> !relax.tensor<[batch, queries, d], f32>
      relax.output %mixed0 : !relax.tensor<[batch, queries, d], f32>
    }
    relax.return %attended0 : !relax.tensor<[batch, queries, d], f32>
  }
}

