// xDSL's passes drop what is unused, unless it checks or binds something or has another effect.
// RUN: anyshape-opt "%s" -p dce | filecheck "%s"
// RUN: anyshape-opt "%s" -p canonicalize | filecheck "%s"
// RUN: anyshape-opt "%s" -p simplify | filecheck "%s" --check-prefix SIMPLIFY

// CHECK-LABEL: te.func @twice
// CHECK-NEXT: te.compute (i) -> %x[i] * 2.0
// CHECK-NEXT: te.return
te.func @twice0(%x: !relax.tensor<[n], f32>) -> !relax.tensor<[n], f32> in_bounds {
  %unused = te.compute (i) -> exp(%x[i]) : !relax.tensor<[n], f32>
  %y = te.compute (i) -> %x[i] * 2.0 : !relax.tensor<[n], f32>
  te.return %y : !relax.tensor<[n], f32>
}

// Its bounds are not checked yet.
// CHECK-LABEL: te.func @shifted
// CHECK-NEXT: te.compute (i) -> %x[i * i]
te.func @shifted0(%x: !relax.tensor<[n], f32>) -> !relax.tensor<[n], f32> {
  %unused = te.compute (i) -> %x[i * i] : !relax.tensor<[n], f32>
  %y = te.compute (i) -> %x[i * 2] : !relax.tensor<[n], f32>
  te.return %y : !relax.tensor<[n], f32>
}

// CHECK-LABEL: relax.func @dropped
// CHECK-NEXT: relax.return
// SIMPLIFY-LABEL: relax.func @dropped
// SIMPLIFY-NEXT: relax.return
relax.func @dropped(%x: !relax.tensor<[n], f32>, %y: !relax.tensor<[m], f32>, %i: !relax.tensor<[n], i64>, %any: !relax.tensor<[?], f32>, %go: !relax.tensor<[], i1>) where n == m {
  %two = relax.constant 2 : !relax.tensor<[], i64>
  %half = relax.div %i, %two : (!relax.tensor<[n], i64>, !relax.tensor<[], i64>) -> !relax.tensor<[n], i64>
  %sum = relax.add %x, %y : (!relax.tensor<[n], f32>, !relax.tensor<[m], f32>) -> !relax.tensor<[n], f32>
  %exp = relax.exp %any : (!relax.tensor<[?], f32>) -> !relax.tensor<[?], f32>
  %order = relax.argsort %sum axis 0 : (!relax.tensor<[n], f32>) -> !relax.tensor<[n], i64>
  %call = relax.call_dps @twice0(%x) : (!relax.tensor<[n], f32>) -> !relax.tensor<[n], f32>
  %shape = relax.shape : !relax.shape<[n + 1]>
  %own = relax.call_packed "vm.builtin.shape_of"(%x) : (!relax.tensor<[n], f32>) -> !relax.shape<[n]>
  %pair = relax.tuple(%x, %y) : (!relax.tensor<[n], f32>, !relax.tensor<[m], f32>) -> !relax.tuple<!relax.tensor<[n], f32>, !relax.tensor<[m], f32>>
  %chosen = relax.if %go -> !relax.tensor<[n], f32> {
    %negated = relax.neg %x : (!relax.tensor<[n], f32>) -> !relax.tensor<[n], f32>
    relax.yield %negated : !relax.tensor<[n], f32>
  } else {
    relax.yield %x : !relax.tensor<[n], f32>
  }
  relax.return
}

// CHECK-LABEL: relax.func @kept
// CHECK-NEXT: relax.add %x, %y
// CHECK-NEXT: relax.add %any, %any
// CHECK-NEXT: relax.exp %any
// CHECK-NEXT: relax.reshape %x
// CHECK-NEXT: relax.div %i, %i
// CHECK-NEXT: relax.gather %x, %i
// CHECK-NEXT: relax.scatter_along
// CHECK-NEXT: relax.nonzero
// CHECK-NEXT: relax.match_shape
// CHECK-NEXT: relax.shape
// CHECK-NEXT: "vm.builtin.shape_of"
// CHECK-NEXT: relax.tuple(
// CHECK-NEXT: @shifted0(%x)
// CHECK-NEXT: @twice0(%y)
// CHECK-NEXT: @twice0(%x) in "global"
// CHECK-NEXT: "vm.builtin.random_state"
// CHECK-NEXT: "extern"
// CHECK-NEXT: relax.if
// CHECK: relax.if
// CHECK-NEXT: relax.assert n == m
// CHECK: relax.sub %x, %y
// CHECK-NEXT: relax.assert n == m
// CHECK-NEXT: relax.return
relax.func @kept(%x: !relax.tensor<[n], f32>, %y: !relax.tensor<[m], f32>, %i: !relax.tensor<[n], i64>, %any: !relax.tensor<[?], f32>, %go: !relax.tensor<[], i1>) {
  %broadcast = relax.add %x, %y : (!relax.tensor<[n], f32>, !relax.tensor<[m], f32>) -> !relax.tensor<[?], f32>
  %unknown = relax.add %any, %any : (!relax.tensor<[?], f32>, !relax.tensor<[?], f32>) -> !relax.tensor<[?], f32>
  %claimed = relax.exp %any : (!relax.tensor<[?], f32>) -> !relax.tensor<[n], f32>
  %pairs = relax.reshape %x to [-1, 2] : (!relax.tensor<[n], f32>) -> !relax.tensor<[?, 2], f32>
  %ratio = relax.div %i, %i : (!relax.tensor<[n], i64>, !relax.tensor<[n], i64>) -> !relax.tensor<[n], i64>
  %taken = relax.gather %x, %i axis 0 : (!relax.tensor<[n], f32>, !relax.tensor<[n], i64>) -> !relax.tensor<[n], f32>
  %put = relax.scatter_along %x, %i, %x axis 0 : (!relax.tensor<[n], f32>, !relax.tensor<[n], i64>, !relax.tensor<[n], f32>) -> !relax.tensor<[n], f32>
  %found = relax.nonzero %x : (!relax.tensor<[n], f32>) -> !relax.tensor<[1, ?], i64>
  %named = relax.match_shape %any : !relax.tensor<[?], f32> -> !relax.tensor<[k], f32>
  %shape = relax.shape : !relax.shape<[n - 1]>
  %own = relax.call_packed "vm.builtin.shape_of"(%x) : (!relax.tensor<[n], f32>) -> !relax.shape<[m]>
  %one = relax.tuple(%x) : (!relax.tensor<[n], f32>) -> !relax.tuple<!relax.tensor<[m], f32>>
  %unchecked = relax.call_dps @shifted0(%x) : (!relax.tensor<[n], f32>) -> !relax.tensor<[n], f32>
  %misfit = relax.call_dps @twice0(%y) : (!relax.tensor<[m], f32>) -> !relax.tensor<[n], f32>
  %bound = relax.call_dps @twice0(%x) in "global" : (!relax.tensor<[n], f32>) -> !relax.tensor<[n], f32>
  %state = relax.call_dps "vm.builtin.random_state"() : () -> !relax.tensor<[2], ui64>
  %called = relax.call_packed "extern"(%x) : (!relax.tensor<[n], f32>) -> !relax.tensor<[n], f32>
  %either = relax.if %go -> !relax.tensor<[n], f32> {
    relax.yield %x : !relax.tensor<[n], f32>
  } else {
    relax.yield %y : !relax.tensor<[m], f32>
  }
  relax.if %go {
    relax.assert n == m, "in one branch"
    relax.yield
  } else {
    relax.yield
  }
  // Neither a check in a branch nor a later one proves this. The later one does prove the next.
  %before = relax.sub %x, %y : (!relax.tensor<[n], f32>, !relax.tensor<[m], f32>) -> !relax.tensor<[?], f32>
  relax.assert n == m, "from here on"
  %after = relax.mul %x, %y : (!relax.tensor<[n], f32>, !relax.tensor<[m], f32>) -> !relax.tensor<[?], f32>
  relax.return
}

// CHECK-LABEL: kernel.func @copy
// CHECK-NEXT: kernel.load %from[%at]
// CHECK-NEXT: kernel.store
// CHECK-NEXT: }
kernel.func @copy0(%from: !kernel.buffer<f32>, %to: !kernel.buffer<f32>, %at: i64) {
  %next = kernel.apply add(%at, %at) : i64
  %unused = kernel.load %from[%next] : (!kernel.buffer<f32>, i64) -> f32
  %value = kernel.load %from[%at] : (!kernel.buffer<f32>, i64) -> f32
  kernel.store %value, %to[%at] : f32, !kernel.buffer<f32>, i64
}
