// The Collatz sequence from `start` down to 1. Its length depends on a value, so a loop carries a
// tensor that grows:
//   python -c "import anyshape; print(anyshape.compile('examples/collatz.mlir')(6))"
relax.func private @step(%x: !relax.tensor<[], i64>) -> !relax.tensor<[], i64> {
  %one = relax.constant 1 : !relax.tensor<[], i64>
  %two = relax.constant 2 : !relax.tensor<[], i64>
  %parity = relax.rem %x, %two : (!relax.tensor<[], i64>, !relax.tensor<[], i64>) -> !relax.tensor<[], i64>
  %odd = relax.eq %parity, %one : (!relax.tensor<[], i64>, !relax.tensor<[], i64>) -> !relax.tensor<[], i1>
  %next = relax.if %odd -> !relax.tensor<[], i64> {
    %three = relax.constant 3 : !relax.tensor<[], i64>
    %triple = relax.mul %x, %three : (!relax.tensor<[], i64>, !relax.tensor<[], i64>) -> !relax.tensor<[], i64>
    %up = relax.add %triple, %one : (!relax.tensor<[], i64>, !relax.tensor<[], i64>) -> !relax.tensor<[], i64>
    relax.yield %up : !relax.tensor<[], i64>
  } else {
    %down = relax.div %x, %two : (!relax.tensor<[], i64>, !relax.tensor<[], i64>) -> !relax.tensor<[], i64>
    relax.yield %down : !relax.tensor<[], i64>
  }
  relax.return %next : !relax.tensor<[], i64>
}

relax.func @main(%start: !relax.tensor<[], i64>) -> !relax.tensor<[?], i64> {
  %one = relax.constant 1 : !relax.tensor<[], i64>
  %first = relax.reshape %start to [1] : (!relax.tensor<[], i64>) -> !relax.tensor<[1], i64>
  %begin = relax.gt %start, %one : (!relax.tensor<[], i64>, !relax.tensor<[], i64>) -> !relax.tensor<[], i1>

  // `k` is bound anew on each turn. Outside the loop, the length is unknown.
  %last, %sequence = relax.loop %begin (%x: !relax.tensor<[], i64> = %start, %seen: !relax.tensor<[k], i64> = %first)
      -> (!relax.tensor<[], i64>, !relax.tensor<[?], i64>) {
    %next = relax.call @step(%x) : (!relax.tensor<[], i64>) -> !relax.tensor<[], i64>
    %item = relax.reshape %next to [1] : (!relax.tensor<[], i64>) -> !relax.tensor<[1], i64>
    %longer = relax.concat %seen, %item axis 0
        : (!relax.tensor<[k], i64>, !relax.tensor<[1], i64>) -> !relax.tensor<[k + 1], i64>
    %again = relax.gt %next, %one : (!relax.tensor<[], i64>, !relax.tensor<[], i64>) -> !relax.tensor<[], i1>
    relax.yield %again, %next, %longer : !relax.tensor<[], i1>, !relax.tensor<[], i64>, !relax.tensor<[k + 1], i64>
  }
  relax.return %sequence : !relax.tensor<[?], i64>
}
