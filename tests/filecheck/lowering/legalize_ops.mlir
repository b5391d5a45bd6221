// RUN: anyshape-opt "%s" -p legalize-ops | filecheck "%s"

// A reshape needs no kernel, and a shape rule's check outlives its op.
// CHECK: relax.func @main(
// CHECK: %product0 = relax.call_dps @matmul0(%a, %b)
// CHECK-NEXT: relax.assert m broadcasts r
// CHECK-NEXT: %sum0 = relax.call_dps @add0(%product0, %row)
// CHECK-NEXT: %scaled0 = relax.call_dps @mul0(%a) :
// CHECK-NEXT: %flat0 = relax.reshape %scaled0
relax.func @main(%a: !relax.tensor<[n, k], f32>, %b: !relax.tensor<[k, m], f32>, %row: !relax.tensor<[r], f32>) -> (!relax.tensor<[n, ?], f32>, !relax.tensor<[?], f32>) {
  %half = relax.constant 0.5 : !relax.tensor<[], f32>
  %product = relax.matmul %a, %b : (!relax.tensor<[n, k], f32>, !relax.tensor<[k, m], f32>) -> !relax.tensor<[n, m], f32>
  %sum = relax.add %product, %row : (!relax.tensor<[n, m], f32>, !relax.tensor<[r], f32>) -> !relax.tensor<[n, ?], f32>
  %scaled = relax.mul %a, %half : (!relax.tensor<[n, k], f32>, !relax.tensor<[], f32>) -> !relax.tensor<[n, k], f32>
  %flat = relax.reshape %scaled to [-1] : (!relax.tensor<[n, k], f32>) -> !relax.tensor<[?], f32>
  relax.return %sum, %flat : !relax.tensor<[n, ?], f32>, !relax.tensor<[?], f32>
}

// CHECK: te.func @matmul0(
// CHECK-NEXT: te.compute ([[I:[a-z0-9]+]], [[J:[a-z0-9]+]]) -> sum([[K:[a-z0-9]+]] in {{.*}}, %{{.*}}[[[I]], [[K]]] * %{{.*}}[[[K]], [[J]]])

// An operand that may broadcast gets a stride of 0 or 1 at run time.
// CHECK: te.func @add0(
// CHECK-NEXT: te.compute {{.*}}min({{.*}}, 1){{.*}} + {{.*}}min({{.*}}, 1)

// A constant of one element is a literal.
// CHECK: te.func @mul0(
// CHECK: 0.5
