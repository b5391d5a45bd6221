builtin.module {
  relax.func private @step0(%x: !relax.tensor<[], i64>) -> !relax.tensor<[], i64> {
    %one0 = relax.constant 1 : !relax.tensor<[], i64>
    %two0 = relax.constant 2 : !relax.tensor<[], i64>
    %parity0 = relax.rem %x, %two0 : (!relax.tensor<[], i64>, !relax.tensor<[], i64>) -> !relax.tensor<[], i64>
    %odd0 = relax.eq %parity0, %one0 : (!relax.tensor<[], i64>, !relax.tensor<[], i64>) -> !relax.tensor<[], i1>
    %next0 = relax.if %odd0 -> !relax.tensor<[], i64> {
      %three0 = relax.constant 3 : !relax.tensor<[], i64>
      %triple0 = relax.mul %x, %three0 : (!relax.tensor<[], i64>, !relax.tensor<[], i64>) -> !relax.tensor<[], i64>
      %up0 = relax.add %triple0, %one0 : (!relax.tensor<[], i64>, !relax.tensor<[], i64>) -> !relax.tensor<[], i64>
      relax.yield %up0 : !relax.tensor<[], i64>
    } else {
      %down0 = relax.div %x, %two0 : (!relax.tensor<[], i64>, !relax.tensor<[], i64>) -> !relax.tensor<[], i64>
      relax.yield %down0 : !relax.tensor<[], i64>
    }
    relax.return %next0 : !relax.tensor<[], i64>
  }
  relax.func @main(%start: !relax.tensor<[], i64>) -> !relax.tensor<[?2], i64> {
    %one0 = relax.constant 1 : !relax.tensor<[], i64>
    %first0 = relax.reshape %start to [1] : (!relax.tensor<[], i64>) -> !relax.tensor<[1], i64>
    %begin0 = relax.gt %start, %one0 : (!relax.tensor<[], i64>, !relax.tensor<[], i64>) -> !relax.tensor<[], i1>
    %last0, %sequence0 = relax.loop %begin0 (%x0: !relax.tensor<[], i64> = %start, %seen0: !relax.tensor<[k], i64> = %first0) -> (!relax.tensor<[], i64>, !relax.tensor<[?2], i64>) {
      %next0 = relax.call @step0(%x0) : (!relax.tensor<[], i64>) -> !relax.tensor<[], i64>
      %item0 = relax.reshape %next0 to [1] : (!relax.tensor<[], i64>) -> !relax.tensor<[1], i64>
      %longer0 = relax.concat %seen0, %item0 axis 0 : (!relax.tensor<[k], i64>, !relax.tensor<[1], i64>) -> !relax.tensor<[k + 1], i64>
      %again0 = relax.gt %next0, %one0 : (!relax.tensor<[], i64>, !relax.tensor<[], i64>) -> !relax.tensor<[], i1>
      relax.yield %again0, %next0, %longer0 : !relax.tensor<[], i1>, !relax.tensor<[], i64>, !relax.tensor<[k + 1], i64>
    }
    relax.return %sequence0 : !relax.tensor<[?2], i64>
  }
}

