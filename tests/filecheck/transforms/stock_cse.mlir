// xDSL's `cse` merges equal ops that check nothing.
// RUN: anyshape-opt "%s" -p cse | filecheck "%s"
// RUN: anyshape-opt "%s" -p infer-shapes,cse | filecheck "%s" --check-prefix INFERRED

te.func @twice0(%x: !relax.tensor<[n], f32>) -> !relax.tensor<[n], f32> in_bounds {
  %y = te.compute (i) -> %x[i] * 2.0 : !relax.tensor<[n], f32>
  te.return %y : !relax.tensor<[n], f32>
}

// CHECK-LABEL: relax.func @merged
// CHECK-NEXT: %p = relax.matmul %a, %b
// CHECK-NEXT: %t = relax.tanh %p
// CHECK-NEXT: relax.add %t, %p
relax.func @merged(%a: !relax.tensor<[n, k], f32>, %b: !relax.tensor<[k, m], f32>) -> !relax.tensor<[n, m], f32> {
  %p = relax.matmul %a, %b : (!relax.tensor<[n, k], f32>, !relax.tensor<[k, m], f32>) -> !relax.tensor<[n, m], f32>
  %t = relax.tanh %p : (!relax.tensor<[n, m], f32>) -> !relax.tensor<[n, m], f32>
  %q = relax.matmul %a, %b : (!relax.tensor<[n, k], f32>, !relax.tensor<[k, m], f32>) -> !relax.tensor<[n, m], f32>
  %y = relax.add %t, %q : (!relax.tensor<[n, m], f32>, !relax.tensor<[n, m], f32>) -> !relax.tensor<[n, m], f32>
  relax.return %y : !relax.tensor<[n, m], f32>
}

// Once the check is an op of its own, the products have no effect.
// CHECK-LABEL: relax.func @checked
// CHECK: relax.return %p, %q
// INFERRED-LABEL: relax.func @checked
// INFERRED-NEXT: relax.assert k == j
// INFERRED-NEXT: %p0 = relax.matmul
// INFERRED-NEXT: relax.return %p0, %p0
relax.func @checked(%a: !relax.tensor<[n, k], f32>, %b: !relax.tensor<[j, m], f32>) -> (!relax.tensor<[n, m], f32>, !relax.tensor<[n, m], f32>) {
  %p = relax.matmul %a, %b : (!relax.tensor<[n, k], f32>, !relax.tensor<[j, m], f32>) -> !relax.tensor<[n, m], f32>
  %q = relax.matmul %a, %b : (!relax.tensor<[n, k], f32>, !relax.tensor<[j, m], f32>) -> !relax.tensor<[n, m], f32>
  relax.return %p, %q : !relax.tensor<[n, m], f32>, !relax.tensor<[n, m], f32>
}

// CHECK-LABEL: relax.func @overwritten
// CHECK: relax.return %b, %c
relax.func @overwritten(%x: !relax.tensor<[n], f32>) -> (!relax.tensor<[n], f32>, !relax.tensor<[n, 1], f32>) {
  %a = relax.call_dps @twice0(%x) : (!relax.tensor<[n], f32>) -> !relax.tensor<[n], f32>
  %b = relax.call_dps @twice0(%x) : (!relax.tensor<[n], f32>) -> !relax.tensor<[n], f32>
  %view = relax.match_shape %a : !relax.tensor<[n], f32> -> !relax.tensor<[n], f32>
  %over = relax.call_dps @twice0(%b) into(%view : !relax.tensor<[n], f32>) : (!relax.tensor<[n], f32>) -> !relax.tensor<[n], f32>
  %c = relax.reshape %over to [n, 1] : (!relax.tensor<[n], f32>) -> !relax.tensor<[n, 1], f32>
  relax.return %b, %c : !relax.tensor<[n], f32>, !relax.tensor<[n, 1], f32>
}

// The two differ only in a type, and the op after them repeats one in a branch.
// CHECK-LABEL: relax.func @branches
// CHECK: relax.return %rounded, %coarser, %again
relax.func @branches(%x: !relax.tensor<[n], f32>, %go: !relax.tensor<[], i1>) -> (!relax.tensor<[n], f32>, !relax.tensor<[n], f32>, !relax.tensor<[n], f16>) {
  %rounded = relax.if %go -> !relax.tensor<[n], f32> {
    %narrow = relax.cast %x : (!relax.tensor<[n], f32>) -> !relax.tensor<[n], f16>
    %wide = relax.cast %narrow : (!relax.tensor<[n], f16>) -> !relax.tensor<[n], f32>
    relax.yield %wide : !relax.tensor<[n], f32>
  } else {
    relax.yield %x : !relax.tensor<[n], f32>
  }
  %coarser = relax.if %go -> !relax.tensor<[n], f32> {
    %narrow = relax.cast %x : (!relax.tensor<[n], f32>) -> !relax.tensor<[n], bf16>
    %wide = relax.cast %narrow : (!relax.tensor<[n], bf16>) -> !relax.tensor<[n], f32>
    relax.yield %wide : !relax.tensor<[n], f32>
  } else {
    relax.yield %x : !relax.tensor<[n], f32>
  }
  %again = relax.cast %x : (!relax.tensor<[n], f32>) -> !relax.tensor<[n], f16>
  relax.return %rounded, %coarser, %again : !relax.tensor<[n], f32>, !relax.tensor<[n], f32>, !relax.tensor<[n], f16>
}

// CHECK-LABEL: relax.func @draws
// CHECK: relax.return %first, %second
relax.func @draws() -> (!relax.tensor<[2], ui64>, !relax.tensor<[2], ui64>) {
  %first = relax.call_dps "vm.builtin.random_state"() : () -> !relax.tensor<[2], ui64>
  %second = relax.call_dps "vm.builtin.random_state"() : () -> !relax.tensor<[2], ui64>
  relax.return %first, %second : !relax.tensor<[2], ui64>, !relax.tensor<[2], ui64>
}
