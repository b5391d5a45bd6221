// Scaled dot-product attention, softmax(q kT / sqrt(d)) v, where every size is a symbol:
//   anyshape run examples/attention.mlir --dim batch=2 --dim queries=3 --dim keys=5 --dim d=8
relax.func @attention(
    %q: !relax.tensor<[batch, queries, d], f32>,
    %k: !relax.tensor<[batch, keys, d], f32>,
    %v: !relax.tensor<[batch, keys, d], f32>
) -> !relax.tensor<[batch, queries, d], f32> {
  %attended = relax.dataflow -> !relax.tensor<[batch, queries, d], f32> {
    %kt = relax.transpose %k axes [0, 2, 1]
        : (!relax.tensor<[batch, keys, d], f32>) -> !relax.tensor<[batch, d, keys], f32>
    %scores = relax.matmul %q, %kt
        : (!relax.tensor<[batch, queries, d], f32>, !relax.tensor<[batch, d, keys], f32>)
        -> !relax.tensor<[batch, queries, keys], f32>

    // A size is also a value.
    %size = relax.sizes [d] : () -> !relax.tensor<[], i64>
    %width = relax.cast %size : (!relax.tensor<[], i64>) -> !relax.tensor<[], f32>
    %scale = relax.sqrt %width : (!relax.tensor<[], f32>) -> !relax.tensor<[], f32>
    %scaled = relax.div %scores, %scale
        : (!relax.tensor<[batch, queries, keys], f32>, !relax.tensor<[], f32>)
        -> !relax.tensor<[batch, queries, keys], f32>

    %weights = relax.softmax %scaled axis -1
        : (!relax.tensor<[batch, queries, keys], f32>) -> !relax.tensor<[batch, queries, keys], f32>
    %mixed = relax.matmul %weights, %v
        : (!relax.tensor<[batch, queries, keys], f32>, !relax.tensor<[batch, keys, d], f32>)
        -> !relax.tensor<[batch, queries, d], f32>
    relax.output %mixed : !relax.tensor<[batch, queries, d], f32>
  }
  relax.return %attended : !relax.tensor<[batch, queries, d], f32>
}
