// numpy.tile(x, (1, 2)) at any shape, with no Python at run time:
//   anyshape run examples/tile.mlir --dim n=2 --dim m=3
te.func @tile(%x: !relax.tensor<[n, m], f32>) -> !relax.tensor<[n, m * 2], f32> {
  %y = te.compute (i, j) -> %x[i, j mod m] : !relax.tensor<[n, m * 2], f32>
  te.return %y : !relax.tensor<[n, m * 2], f32>
}

relax.func @main(%x: !relax.tensor<[n, m], f32>) -> !relax.tensor<[n, m * 2], f32> {
  %y = relax.call_dps @tile(%x) : (!relax.tensor<[n, m], f32>) -> !relax.tensor<[n, m * 2], f32>
  relax.return %y : !relax.tensor<[n, m * 2], f32>
}
