// RUN: anyshape-opt "%s" -p merge-repeats | filecheck "%s"

te.func @take0(%x: !relax.tensor<[n], f32>, %ids: !relax.tensor<[m], i64>) -> !relax.tensor<[m], f32> in_bounds {
  %y = te.compute (i) -> lookup(k = %ids[i] in n, %x[k]) : !relax.tensor<[m], f32>
  te.return %y : !relax.tensor<[m], f32>
}

// The first call has checked the indices. One with a buffer of its own stays, as an extern does.
// CHECK-LABEL: relax.func @main
// CHECK-NEXT: %a0 = relax.call_dps @take0(%x, %ids) :
// CHECK-NEXT: %own0 = relax.call_dps @take0(%x, %ids) in "global"
// CHECK-NEXT: %c0 = relax.call_dps "extern"(%a0)
// CHECK-NEXT: %d0 = relax.call_dps "extern"(%a0)
// CHECK-NEXT: relax.return %own0, %c0, %d0
relax.func @main(%x: !relax.tensor<[n], f32>, %ids: !relax.tensor<[m], i64>) -> (!relax.tensor<[m], f32>, !relax.tensor<[m], f32>, !relax.tensor<[m], f32>) {
  %a = relax.call_dps @take0(%x, %ids) : (!relax.tensor<[n], f32>, !relax.tensor<[m], i64>) -> !relax.tensor<[m], f32>
  %b = relax.call_dps @take0(%x, %ids) : (!relax.tensor<[n], f32>, !relax.tensor<[m], i64>) -> !relax.tensor<[m], f32>
  %own = relax.call_dps @take0(%x, %ids) in "global" : (!relax.tensor<[n], f32>, !relax.tensor<[m], i64>) -> !relax.tensor<[m], f32>
  %c = relax.call_dps "extern"(%a) : (!relax.tensor<[m], f32>) -> !relax.tensor<[m], f32>
  %d = relax.call_dps "extern"(%b) : (!relax.tensor<[m], f32>) -> !relax.tensor<[m], f32>
  relax.return %own, %c, %d : !relax.tensor<[m], f32>, !relax.tensor<[m], f32>, !relax.tensor<[m], f32>
}
