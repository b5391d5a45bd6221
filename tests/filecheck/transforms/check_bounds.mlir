// RUN: anyshape-opt "%s" -p check-bounds --split-input-file --verify-diagnostics | filecheck "%s"

// What is proved is left alone.
// CHECK-LABEL: te.func @proved0{{.*}} in_bounds {
// CHECK-NEXT: -> %x[i mod n] + when(1 <= i, %x[(i + 1) floordiv 2 - 1], 0.0) :
te.func @proved(%x: !relax.tensor<[n], f32>) -> !relax.tensor<[n * 2], f32> {
  %y = te.compute (i) -> %x[i mod n] + when(i >= 1, %x[(i - 1) floordiv 2], 0.0) : !relax.tensor<[n * 2], f32>
  te.return %y : !relax.tensor<[n * 2], f32>
}

// -----

// An affine index is checked once, by the caller. Any other is guarded where it is read.
// CHECK-LABEL: te.func @shifted0
// CHECK-NEXT: -> %t[i + 2] + guard(g0 = index(i * i) in m, %t[g0]) :
// CHECK-LABEL: relax.func @main
// CHECK-NEXT: relax.assert min({{.*}}a - b + 2{{.*}}) <= 0, "{{.*}}: t[i + 2] is outside its shape [m]"
// CHECK-NEXT: relax.call_dps @shifted0
te.func @shifted(%x: !relax.tensor<[n], f32>, %t: !relax.tensor<[m], f32>) -> !relax.tensor<[n], f32> {
  %y = te.compute (i) -> %t[i + 2] + %t[i * i] : !relax.tensor<[n], f32>
  te.return %y : !relax.tensor<[n], f32>
}
relax.func @main(%x: !relax.tensor<[a], f32>, %t: !relax.tensor<[b], f32>) -> !relax.tensor<[a], f32> {
  %y = relax.call_dps @shifted(%x, %t) : (!relax.tensor<[a], f32>, !relax.tensor<[b], f32>) -> !relax.tensor<[a], f32>
  relax.return %y : !relax.tensor<[a], f32>
}

// -----

// CHECK: te.compute at {{.*}}check_bounds.mlir:{{[0-9]+}}:3: x[i + 1] is outside its shape [n]
te.func @beyond(%x: !relax.tensor<[n], f32>) -> !relax.tensor<[n], f32> {
  %y = te.compute (i) -> %x[i + 1] : !relax.tensor<[n], f32>
  te.return %y : !relax.tensor<[n], f32>
}

// -----

// A run from a computed place is checked at its ends, and not at each read.
// CHECK-LABEL: te.func @runs0
// CHECK-NEXT: when(1 <= m, guard(g0 = index(p) in n, guard(g1 = index({{.*}} - 1) in n, sum(k in m, %x[{{(k \+ p|p \+ k)}}]))), 0.0)
te.func @runs(%x: !relax.tensor<[n], f32>, %starts: !relax.tensor<[m], i64>) -> !relax.tensor<[m], f32> {
  %y = te.compute (i) -> guard(p = %starts[i] in n, sum(k in m, %x[p + k])) : !relax.tensor<[m], f32>
  te.return %y : !relax.tensor<[m], f32>
}
