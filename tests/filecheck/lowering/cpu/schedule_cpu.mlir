// RUN: anyshape-opt "%s" -p schedule-cpu --split-input-file --verify-diagnostics | filecheck "%s"

// Threads share the rows. Each runs whole vectors, then a masked tail.
// CHECK: kernel.func @doubled0(%x: !kernel.buffer<f32, readonly>, %y0: !kernel.buffer<f32>, %n: i64, %m: i64)
// CHECK: kernel.parallel
// CHECK: kernel.load %x[%{{[a-z0-9]+}}] : {{.*}} -> [[WHOLE:vector<[0-9]+xf32>]]
// CHECK: kernel.apply mul({{.*}}) : [[WHOLE]]
// CHECK: kernel.store %{{[a-z0-9]+}}, %y0[%{{[a-z0-9]+}}] : [[WHOLE]]
// CHECK: %[[MASK:lt[0-9]+]] = kernel.apply lt({{.*}}) : vector<[[LANES:[0-9]+]]xi1>
// CHECK: kernel.load %x[{{.*}}] mask %[[MASK]] : {{.*}} -> vector<[[LANES]]xf32>
// CHECK: kernel.store {{.*}}, %y0[{{.*}}] mask %[[MASK]]
te.func @doubled(%x: !relax.tensor<[n, m], f32>) -> !relax.tensor<[n, m], f32> {
  %y = te.compute (i, j) -> %x[i, j] * 2.0 : !relax.tensor<[n, m], f32>
  te.return %y : !relax.tensor<[n, m], f32>
}

// -----

// A row's interior is read in whole vectors with no mask, and its border element by element.
// CHECK: kernel.func @padded0(
// CHECK-NOT: mask
// CHECK: kernel.load %x[%{{[a-z0-9]+}}] : {{.*}} -> vector<{{[0-9]+}}xf32>
// CHECK-NOT: mask
// CHECK: scf.for %border
// CHECK: kernel.load %x[%{{[a-z0-9]+}}] : {{.*}} -> f32
te.func @padded(%x: !relax.tensor<[n], f32>) -> !relax.tensor<[n + 2], f32> {
  %y = te.compute (i) -> when(1 <= i, when(i <= n, %x[i - 1], 0.0), 0.0) : !relax.tensor<[n + 2], f32>
  te.return %y : !relax.tensor<[n + 2], f32>
}

// -----

// Windows read a padded copy, whose columns are sorted by the stride.
// CHECK: kernel.func @peaks0(
// CHECK: %copy{{[0-9]*}} = kernel.scratch
// CHECK: kernel.load %x[
// CHECK: kernel.shuffle {{.*}} [0, 2, 4, 6
// CHECK: scf.for %tap
// CHECK-NOT: mask
// CHECK: kernel.apply maximum({{.*}}) : vector<{{[0-9]+}}xf32>
te.func @peaks(%x: !relax.tensor<[n * 2], f32>) -> !relax.tensor<[n], f32> {
  %y = te.compute (i) -> max(k in 3, when(1 <= i * 2 + k, %x[i * 2 + k - 1], 0.0)) : !relax.tensor<[n], f32>
  te.return %y : !relax.tensor<[n], f32>
}

// -----

// A reduction accumulates in a vector, and folds its lanes at the end.
// CHECK: kernel.func @row_sums0(
// CHECK: scf.for {{.*}} iter_args({{.*}}) -> (vector<{{[0-9]+}}xf32>)
// CHECK: kernel.load %x[{{.*}}] mask
// CHECK: kernel.fold add({{.*}}) : f32
te.func @row_sums(%x: !relax.tensor<[n, m], f32>) -> !relax.tensor<[n], f32> {
  %y = te.compute (i) -> sum(j in m, %x[i, j]) : !relax.tensor<[n], f32>
  te.return %y : !relax.tensor<[n], f32>
}

// -----

// exp and erf are polynomials in line, not calls.
// CHECK: kernel.func @curves0(
// CHECK-NOT: kernel.apply {{exp|erf}}(
// CHECK: kernel.apply fma({{.*}}) : vector<{{[0-9]+}}xf32>
// CHECK-NOT: kernel.apply {{exp|erf}}(
// CHECK: -----
te.func @curves(%x: !relax.tensor<[n], f32>) -> !relax.tensor<[n], f32> {
  %y = te.compute (i) -> exp(%x[i]) + erf(%x[i]) : !relax.tensor<[n], f32>
  te.return %y : !relax.tensor<[n], f32>
}

// -----

// A product runs the register tile, then its epilogue. The tile carries two vectors for each of
// at least six rows through the inner loop.
// CHECK: kernel.func @dense0(
// CHECK: kernel.parallel
// CHECK: kernel.invoke @matmul_strip0(
// CHECK: kernel.apply maximum({{.*}}) : vector<{{[0-9]+}}xf32>
// CHECK: kernel.store {{.*}}, %y0[
// CHECK: kernel.func @matmul_strip0(
// CHECK: scf.for {{.*}} -> ({{(vector<[0-9]+xf32>, ){11,15}vector<[0-9]+xf32>}})
// CHECK: kernel.splat
// CHECK-COUNT-12: kernel.apply fma(
te.func @dense(%a: !relax.tensor<[n, k], f32>, %b: !relax.tensor<[k, m], f32>) -> !relax.tensor<[n, m], f32> {
  %y = te.compute (i, j) -> maximum(sum(r in k, %a[i, r] * %b[r, j]), 0.0) : !relax.tensor<[n, m], f32>
  te.return %y : !relax.tensor<[n, m], f32>
}

// -----

// An index that comes from data is checked in the kernel.
// CHECK: kernel.func @take0(
// CHECK: kernel.fault "{{.*}}{0}{{.*}}out of range{{.*}}{1}
te.func @take(%x: !relax.tensor<[n], f32>, %ids: !relax.tensor<[k], i64>) -> !relax.tensor<[k], f32> {
  %y = te.compute (i) -> lookup(r = %ids[i] in n, %x[r]) : !relax.tensor<[k], f32>
  te.return %y : !relax.tensor<[k], f32>
}

// -----

// CHECK: relax.call_dps at {{.*}}: a kernel has no types to call it by; run lower-allocs first
te.func @copy(%x: !relax.tensor<[n], f32>) -> !relax.tensor<[n], f32> {
  te.return %x : !relax.tensor<[n], f32>
}
relax.func @too_early(%x: !relax.tensor<[n], f32>) {
  %y = relax.call_dps @copy(%x) : (!relax.tensor<[n], f32>) -> !relax.tensor<[n], f32>
  relax.return
}
