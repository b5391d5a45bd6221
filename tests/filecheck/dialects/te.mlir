// RUN: %roundtrip
// RUN: filecheck "%s" --input-file "%t.mlir"

builtin.module {
  te.func @stages(%x: !relax.tensor<[n, m], f32>, %ids: !relax.tensor<[k], i32>) -> (!relax.tensor<[n], f32>, !relax.tensor<[k, m], f32>) {
// CHECK: "te.compute"(%x) <{body = #te<body [f32] (i, j) -> %0[i, j mod m] * 2.0>}>
    %tiled = te.compute (i, j) -> %x[i, j mod m] * 2.0 : !relax.tensor<[n, m * 2], f32>
// CHECK: body = #te<body [i16] (r, k, j) -> packed<i16, 16, 2>(%0[1][r, k, j])>
    %wide = te.compute (a, b, c, d, e, f) -> i16(%ids[a]) : !relax.tensor<[k, 1, 3, 4, 16, 2], i16>
    %plain = te.compute (r, k, j) -> packed<i16, 16, 2>(%wide[1][r, k, j]) : !relax.tensor<[3, 8, 16], i16>
    %peak = te.compute (i) -> max(j in m, abs(%x[i, j])) : !relax.tensor<[n], f32>
    // Floats do not associate, so parentheses on the right stay.
    %nested = te.compute (i) -> (%peak[i] + 1.0) * %peak[i] - (%peak[i] - 2.0) / (%peak[i] * 3.0) : !relax.tensor<[n], f32>
    %counted = te.compute (i) -> f32(index(i + n)) + f32(0.5) * f32(4.0) : !relax.tensor<[n], f32>
    %selected = te.compute (i) -> select(lt(%peak[i], 0.0), 0.0, %peak[i]) : !relax.tensor<[n], f32>
// CHECK: when(i + 1 le n, %0[i], 0.0)
    %padded = te.compute (i) -> when(i + 1 <= n, %peak[i], 0.0) : !relax.tensor<[n + 1], f32>
    %rows = te.compute (i, j) -> lookup(r = %ids[i] in n, %x[r, j]) : !relax.tensor<[k, m], f32>
    %guarded = te.compute (i) -> guard(r = %ids[i] in n, %peak[r]) : !relax.tensor<[k], f32>
    %total = te.compute () -> sum(i in n, sum(j in m, %x[i, j])) : !relax.tensor<[], f32>
// CHECK: (i) -> let(t0 = %0[i] * %0[i], sum(j in m, let(t1 = t0 * t0 + %1[i, j], t2 = t1 * t1, t3 = t2 * t2, t3 * t3 * t3)))>
    %long = te.compute (i) -> let(t0 = %peak[i] * %peak[i], sum(j in m, let(t1 = t0 * t0 + %x[i, j], t2 = t1 * t1, t3 = t2 * t2, t3 * t3 * t3))) : !relax.tensor<[n], f32>
    te.return %nested, %rows : !relax.tensor<[n], f32>, !relax.tensor<[k, m], f32>
  }

// CHECK: sizes = #dim<list [s]>
  te.func @ramp() -> !relax.tensor<[s * 2], i64> sizes [s] in_bounds {
    %y = te.compute (i) -> index(i floordiv 2) : !relax.tensor<[s * 2], i64>
    te.return %y : !relax.tensor<[s * 2], i64>
  }

  relax.func @main(%x: !relax.tensor<[n], f32>) -> !relax.tensor<[n * 2], i64> {
    %y = relax.call_dps @ramp() sizes [n] : () -> !relax.tensor<[n * 2], i64>
    relax.return %y : !relax.tensor<[n * 2], i64>
  }
}
