// The ops' folders and patterns, under xDSL's driver and under the pipeline's.
// RUN: anyshape-opt "%s" -p canonicalize | filecheck "%s"
// RUN: anyshape-opt "%s" -p simplify | filecheck "%s"

// CHECK-LABEL: relax.func @identities
// CHECK-NEXT: relax.return %x
relax.func @identities(%x: !relax.tensor<[n, m], f32>) -> !relax.tensor<[n, m], f32> {
  %cast = relax.cast %x : (!relax.tensor<[n, m], f32>) -> !relax.tensor<[n, m], f32>
  %expanded = relax.expand %cast to [1, m] : (!relax.tensor<[n, m], f32>) -> !relax.tensor<[n, m], f32>
  %sliced = relax.slice %expanded axes [0] from [0] to [n] by [1] : (!relax.tensor<[n, m], f32>) -> !relax.tensor<[n, m], f32>
  %joined = relax.concat %sliced axis 0 : (!relax.tensor<[n, m], f32>) -> !relax.tensor<[n, m], f32>
  %summed = relax.sum %joined axes [] : (!relax.tensor<[n, m], f32>) -> !relax.tensor<[n, m], f32>
  %there = relax.transpose %summed axes [1, 0] : (!relax.tensor<[n, m], f32>) -> !relax.tensor<[m, n], f32>
  %back = relax.transpose %there axes [-1, 0] : (!relax.tensor<[m, n], f32>) -> !relax.tensor<[n, m], f32>
  %flat = relax.reshape %back to [-1] : (!relax.tensor<[n, m], f32>) -> !relax.tensor<[n * m], f32>
  %shaped = relax.reshape %flat to [n, m] : (!relax.tensor<[n * m], f32>) -> !relax.tensor<[n, m], f32>
  %one = relax.tuple(%shaped) : (!relax.tensor<[n, m], f32>) -> !relax.tuple<!relax.tensor<[n, m], f32>>
  %y = relax.tuple_get %one[0] : !relax.tuple<!relax.tensor<[n, m], f32>> -> !relax.tensor<[n, m], f32>
  relax.return %y : !relax.tensor<[n, m], f32>
}

// CHECK-LABEL: relax.func @joined
// CHECK-NEXT: relax.transpose %x axes [2, 1, 0]
// CHECK-NEXT: relax.constant [1.0, 2.0] : !relax.tensor<[2, 1], f32>
// CHECK-NEXT: relax.constant [3, -4] : !relax.tensor<[2], i64>
// CHECK-NEXT: relax.return
relax.func @joined(%x: !relax.tensor<[a, b, c], f32>) -> (!relax.tensor<[c, b, a], f32>, !relax.tensor<[2, 1], f32>, !relax.tensor<[2], i64>) {
  %rotated = relax.transpose %x axes [1, 2, 0] : (!relax.tensor<[a, b, c], f32>) -> !relax.tensor<[b, c, a], f32>
  %swapped = relax.transpose %rotated axes [1, 0, 2] : (!relax.tensor<[b, c, a], f32>) -> !relax.tensor<[c, b, a], f32>
  %pair = relax.constant [1.0, 2.0] : !relax.tensor<[2], f32>
  %column = relax.reshape %pair to [2, 1] : (!relax.tensor<[2], f32>) -> !relax.tensor<[2, 1], f32>
  %sizes = relax.sizes [3, -4] : () -> !relax.tensor<[2], i64>
  relax.return %swapped, %column, %sizes : !relax.tensor<[c, b, a], f32>, !relax.tensor<[2, 1], f32>, !relax.tensor<[2], i64>
}

// Each has its operand's type, but moves elements, checks a size or may change one.
// CHECK-LABEL: relax.func @not_identities
// CHECK-NEXT: relax.transpose
// CHECK-NEXT: relax.slice
// CHECK-NEXT: relax.expand
// CHECK-NEXT: relax.reshape
// CHECK-NEXT: relax.reshape
// CHECK-NEXT: relax.slice %any
// CHECK-NEXT: relax.concat %any, %any
relax.func @not_identities(%x: !relax.tensor<[n, n], f32>, %y: !relax.tensor<[k], f32>, %any: !relax.tensor<[?], f32>) -> (!relax.tensor<[n, n], f32>, !relax.tensor<[?], f32>, !relax.tensor<[?], f32>) {
  %square = relax.transpose %x axes [1, 0] : (!relax.tensor<[n, n], f32>) -> !relax.tensor<[n, n], f32>
  %reversed = relax.slice %square axes [0] from [n - 1] to [-1] by [-1] : (!relax.tensor<[n, n], f32>) -> !relax.tensor<[n, n], f32>
  %expanded = relax.expand %reversed to [k] : (!relax.tensor<[n, n], f32>) -> !relax.tensor<[n, n], f32>
  %row = relax.reshape %expanded to [k] : (!relax.tensor<[n, n], f32>) -> !relax.tensor<[k], f32>
  %back = relax.reshape %row to [n, n] : (!relax.tensor<[k], f32>) -> !relax.tensor<[n, n], f32>
  %head = relax.slice %any axes [0] from [0] to [2] by [1] : (!relax.tensor<[?], f32>) -> !relax.tensor<[?], f32>
  %twice = relax.concat %any, %any axis 0 : (!relax.tensor<[?], f32>, !relax.tensor<[?], f32>) -> !relax.tensor<[?], f32>
  relax.return %back, %head, %twice : !relax.tensor<[n, n], f32>, !relax.tensor<[?], f32>, !relax.tensor<[?], f32>
}

te.func @twice0(%x: !relax.tensor<[n], f32>) -> !relax.tensor<[n], f32> in_bounds {
  %y = te.compute (i) -> %x[i] * 2.0 : !relax.tensor<[n], f32>
  te.return %y : !relax.tensor<[n], f32>
}

// The copy is what outlives the buffer.
// CHECK-LABEL: relax.func @overwritten
// CHECK: relax.cast
relax.func @overwritten(%x: !relax.tensor<[n], f32>) -> (!relax.tensor<[n], f32>, !relax.tensor<[n], f32>) {
  %a = relax.call_dps @twice0(%x) : (!relax.tensor<[n], f32>) -> !relax.tensor<[n], f32>
  %copy = relax.cast %a : (!relax.tensor<[n], f32>) -> !relax.tensor<[n], f32>
  %over = relax.call_dps @twice0(%a) into(%a : !relax.tensor<[n], f32>) : (!relax.tensor<[n], f32>) -> !relax.tensor<[n], f32>
  relax.return %copy, %over : !relax.tensor<[n], f32>, !relax.tensor<[n], f32>
}
