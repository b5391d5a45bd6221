builtin.module {
  relax.func private @step0(%x: !relax.tensor<[], i64>) -> !relax.tensor<[], i64> {
    %one0 = relax.constant 1 : !relax.tensor<[], i64>
    %two0 = relax.constant 2 : !relax.tensor<[], i64>
    %parity0 = relax.call_dps @rem0(%x) : (!relax.tensor<[], i64>) -> !relax.tensor<[], i64>
    %odd0 = relax.call_dps @eq0(%parity0) : (!relax.tensor<[], i64>) -> !relax.tensor<[], i1>
    %next0 = relax.if %odd0 -> !relax.tensor<[], i64> {
      %three0 = relax.constant 3 : !relax.tensor<[], i64>
      %triple0 = relax.call_dps @mul0(%x) : (!relax.tensor<[], i64>) -> !relax.tensor<[], i64>
      %up0 = relax.call_dps @add0(%triple0) : (!relax.tensor<[], i64>) -> !relax.tensor<[], i64>
      relax.yield %up0 : !relax.tensor<[], i64>
    } else {
      %down0 = relax.call_dps @div0(%x) : (!relax.tensor<[], i64>) -> !relax.tensor<[], i64>
      relax.yield %down0 : !relax.tensor<[], i64>
    }
    relax.return %next0 : !relax.tensor<[], i64>
  }
  relax.func @main(%start: !relax.tensor<[], i64>) -> !relax.tensor<[?2], i64> {
    %one0 = relax.constant 1 : !relax.tensor<[], i64>
    %first0 = relax.reshape %start to [1] : (!relax.tensor<[], i64>) -> !relax.tensor<[1], i64>
    %begin0 = relax.call_dps @gt0(%start) : (!relax.tensor<[], i64>) -> !relax.tensor<[], i1>
    %last0, %sequence0 = relax.loop %begin0 (%x0: !relax.tensor<[], i64> = %start, %seen0: !relax.tensor<[k], i64> = %first0) -> (!relax.tensor<[], i64>, !relax.tensor<[?2], i64>) {
      %next0 = relax.call @step0(%x0) : (!relax.tensor<[], i64>) -> !relax.tensor<[], i64>
      %item0 = relax.reshape %next0 to [1] : (!relax.tensor<[], i64>) -> !relax.tensor<[1], i64>
      %longer0 = relax.call_dps @concat0(%item0, %seen0) : (!relax.tensor<[1], i64>, !relax.tensor<[k], i64>) -> !relax.tensor<[k + 1], i64>
      %again0 = relax.call_dps @gt0(%next0) : (!relax.tensor<[], i64>) -> !relax.tensor<[], i1>
      relax.yield %again0, %next0, %longer0 : !relax.tensor<[], i1>, !relax.tensor<[], i64>, !relax.tensor<[k + 1], i64>
    }
    relax.return %sequence0 : !relax.tensor<[?2], i64>
  }
  te.func @rem0(%in0: !relax.tensor<[], i64>) -> !relax.tensor<[], i64> in_bounds {
    %rem0 = te.compute () -> rem(%in0[], 2) : !relax.tensor<[], i64>
    te.return %rem0 : !relax.tensor<[], i64>
  }
  te.func @eq0(%in0: !relax.tensor<[], i64>) -> !relax.tensor<[], i1> in_bounds {
    %eq0 = te.compute () -> eq(%in0[], 1) : !relax.tensor<[], i1>
    te.return %eq0 : !relax.tensor<[], i1>
  }
  te.func @mul0(%in0: !relax.tensor<[], i64>) -> !relax.tensor<[], i64> in_bounds {
    %mul0 = te.compute () -> %in0[] * 3 : !relax.tensor<[], i64>
    te.return %mul0 : !relax.tensor<[], i64>
  }
  te.func @add0(%in0: !relax.tensor<[], i64>) -> !relax.tensor<[], i64> in_bounds {
    %add0 = te.compute () -> %in0[] + 1 : !relax.tensor<[], i64>
    te.return %add0 : !relax.tensor<[], i64>
  }
  te.func @div0(%in0: !relax.tensor<[], i64>) -> !relax.tensor<[], i64> in_bounds {
    %div0 = te.compute () -> %in0[] / 2 : !relax.tensor<[], i64>
    te.return %div0 : !relax.tensor<[], i64>
  }
  te.func @gt0(%in0: !relax.tensor<[], i64>) -> !relax.tensor<[], i1> in_bounds {
    %gt0 = te.compute () -> lt(1, %in0[]) : !relax.tensor<[], i1>
    te.return %gt0 : !relax.tensor<[], i1>
  }
  te.func @concat0(%in0: !relax.tensor<[1], i64>, %in1: !relax.tensor<[n0], i64>) -> !relax.tensor<[n0 + 1], i64> in_bounds {
    %concat0 = te.compute (i0) -> when(n0 <= i0, %in0[i0 - n0], %in1[i0]) : !relax.tensor<[n0 + 1], i64>
    te.return %concat0 : !relax.tensor<[n0 + 1], i64>
  }
}

