builtin.module {
  relax.func @attention(%q: !relax.tensor<[batch, queries, d], f32>, %k: !relax.tensor<[batch, keys, d], f32>, %v: !relax.tensor<[batch, keys, d], f32>) -> !relax.tensor<[batch, queries, d], f32> {
    %attended0 = relax.dataflow -> !relax.tensor<[batch, queries, d], f32> {
      %kt0 = relax.call_dps @transpose0(%k) : (!relax.tensor<[batch, keys, d], f32>) -> !relax.tensor<[batch, d, keys], f32>
      %scores0 = relax.call_dps @matmul0(%q, %kt0) : (!relax.tensor<[batch, queries, d], f32>, !relax.tensor<[batch, d, keys], f32>) -> !relax.tensor<[batch, queries, keys], f32>
      %size0 = relax.call_dps @sizes0() sizes [d] : () -> !relax.tensor<[], i64>
      %width0 = relax.call_dps @cast0(%size0) : (!relax.tensor<[], i64>) -> !relax.tensor<[], f32>
      %scale0 = relax.call_dps @sqrt0(%width0) : (!relax.tensor<[], f32>) -> !relax.tensor<[], f32>
      %scaled0 = relax.call_dps @div0(%scores0, %scale0) : (!relax.tensor<[batch, queries, keys], f32>, !relax.tensor<[], f32>) -> !relax.tensor<[batch, queries, keys], f32>
      %weights0 = relax.call_dps @max_exp_sum0(%scaled0) : (!relax.tensor<[batch, queries, keys], f32>) -> !relax.tensor<[batch, queries, keys], f32>
      %mixed0 = relax.call_dps @matmul0(%weights0, %v) : (!relax.tensor<[batch, queries, keys], f32>, !relax.tensor<[batch, keys, d], f32>) -> !relax.tensor<[batch, queries, d], f32>
      relax.output %mixed0 : !relax.tensor<[batch, queries, d], f32>
    }
    relax.return %attended0 : !relax.tensor<[batch, queries, d], f32>
  }
  te.func @transpose0(%in0: !relax.tensor<[n0, n1, n2], f32>) -> !relax.tensor<[n0, n2, n1], f32> in_bounds {
    %transpose0 = te.compute (i0, i1, i2) -> %in0[i0, i2, i1] : !relax.tensor<[n0, n2, n1], f32>
    te.return %transpose0 : !relax.tensor<[n0, n2, n1], f32>
  }
  te.func @matmul0(%in0: !relax.tensor<[n0, n1, n2], f32>, %in1: !relax.tensor<[n0, n2, n3], f32>) -> !relax.tensor<[n0, n1, n3], f32> in_bounds {
    %matmul0 = te.compute (i0, i1, i2) -> sum(k0 in n2, %in0[i0, i1, k0] * %in1[i0, k0, i2]) : !relax.tensor<[n0, n1, n3], f32>
    te.return %matmul0 : !relax.tensor<[n0, n1, n3], f32>
  }
  te.func @sizes0() -> !relax.tensor<[], i64> sizes [n0] in_bounds {
    %sizes0 = te.compute () -> index(n0) : !relax.tensor<[], i64>
    te.return %sizes0 : !relax.tensor<[], i64>
  }
  te.func @cast0(%in0: !relax.tensor<[], i64>) -> !relax.tensor<[], f32> in_bounds {
    %cast0 = te.compute () -> f32(%in0[]) : !relax.tensor<[], f32>
    te.return %cast0 : !relax.tensor<[], f32>
  }
  te.func @sqrt0(%in0: !relax.tensor<[], f32>) -> !relax.tensor<[], f32> in_bounds {
    %sqrt0 = te.compute () -> sqrt(%in0[]) : !relax.tensor<[], f32>
    te.return %sqrt0 : !relax.tensor<[], f32>
  }
  te.func @div0(%in0: !relax.tensor<[n0, n1, n2], f32>, %in1: !relax.tensor<[], f32>) -> !relax.tensor<[n0, n1, n2], f32> in_bounds {
    %div0 = te.compute (i0, i1, i2) -> %in0[i0, i1, i2] / %in1[] : !relax.tensor<[n0, n1, n2], f32>
    te.return %div0 : !relax.tensor<[n0, n1, n2], f32>
  }
  te.func @max_exp_sum0(%in0: !relax.tensor<[n0, n1, n2], f32>) -> !relax.tensor<[n0, n1, n2], f32> in_bounds {
    %max0 = te.compute (i0, i1, i2) -> max(k0 in n2, %in0[i0, i1, k0]) : !relax.tensor<[n0, n1, 1], f32>
    %exp0 = te.compute (i0, i1, i2) -> exp(%in0[i0, i1, i2] - %max0[i0, i1, 0]) : !relax.tensor<[n0, n1, n2], f32>
    %sum0 = te.compute (i0, i1, i2) -> sum(k0 in n2, %exp0[i0, i1, k0]) : !relax.tensor<[n0, n1, 1], f32>
    %softmax0 = te.compute (i0, i1, i2) -> %exp0[i0, i1, i2] * (1.0 / %sum0[i0, i1, 0]) : !relax.tensor<[n0, n1, n2], f32>
    te.return %softmax0 : !relax.tensor<[n0, n1, n2], f32>
  }
}

