// RUN: anyshape-opt "%s" | anyshape-opt | filecheck "%s" --check-prefix OPS
// RUN: anyshape-opt "%s" -p legalize-ops --print-op-generic | anyshape-opt | filecheck "%s"

// OPS: relax.cumulative %x "sum" axis 1 exclusive reverse :
// OPS: relax.scatter %{{.*}}, %rows, %new by "max" :
// OPS: relax.argsort %{{.*}} axis 1 descending first [1] :
// OPS: relax.gather_along %x, %{{.*}} axis 1 :
// OPS: relax.scatter_along %x, %{{.*}}, %{{.*}} axis 1 :
relax.func @main(%x: !relax.tensor<[n, m], f32>, %rows: !relax.tensor<[k, 1], i64>, %new: !relax.tensor<[k, m], f32>) -> !relax.tensor<[n, m], f32> {
  %a = relax.cumulative %x "sum" axis 1 exclusive reverse : (!relax.tensor<[n, m], f32>) -> !relax.tensor<[n, m], f32>
  %b = relax.scatter %a, %rows, %new by "max" : (!relax.tensor<[n, m], f32>, !relax.tensor<[k, 1], i64>, !relax.tensor<[k, m], f32>) -> !relax.tensor<[n, m], f32>
  %c = relax.argsort %b axis 1 descending first [1] : (!relax.tensor<[n, m], f32>) -> !relax.tensor<[n, 1], i64>
  %d = relax.gather_along %x, %c axis 1 : (!relax.tensor<[n, m], f32>, !relax.tensor<[n, 1], i64>) -> !relax.tensor<[n, 1], f32>
  %e = relax.scatter_along %x, %c, %d axis 1 : (!relax.tensor<[n, m], f32>, !relax.tensor<[n, 1], i64>, !relax.tensor<[n, 1], f32>) -> !relax.tensor<[n, m], f32>
  relax.return %e : !relax.tensor<[n, m], f32>
}

// The rows of a running total are independent.
// CHECK-LABEL: te.func @cumulative0
// CHECK: parallel i0 in n0 {
// CHECK-NEXT: total[] = f32(0.0)
// CHECK-NEXT: for i1 in n1 {

// A scatter copies, and then makes its updates in order, a whole slice at a time.
// CHECK-LABEL: te.func @scatter0
// CHECK: parallel i0 in n0 {
// CHECK-NEXT: parallel i1 in n1 {
// CHECK-NEXT: y[index(i0), index(i1)] = %in0[i0, i1]
// CHECK: for i0 in n2 {
// CHECK-NEXT: position[] = lookup(p0 = %in1[i0, 0] in n0, index(p0))
// CHECK-NEXT: parallel i1 in n1 {
// CHECK-NEXT: y[position[], index(i1)] = maximum(

// CHECK-LABEL: te.func @top0
// CHECK: parallel i0 in n0 {
