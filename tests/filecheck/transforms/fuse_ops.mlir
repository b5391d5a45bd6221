// RUN: anyshape-opt "%s" -p check-bounds,legalize-ops,fuse-ops --split-input-file | filecheck "%s"

// The exp is read twice at the same element, so it is computed once.
// CHECK: relax.func @diamond(
// CHECK-NEXT: %sum0 = relax.call_dps @{{[a-z_]+}}0(%x) :
// CHECK-NEXT: relax.return %sum0
relax.func @diamond(%x: !relax.tensor<[n], f32>) -> !relax.tensor<[n], f32> {
  %top = relax.exp %x : (!relax.tensor<[n], f32>) -> !relax.tensor<[n], f32>
  %left = relax.neg %top : (!relax.tensor<[n], f32>) -> !relax.tensor<[n], f32>
  %right = relax.relu %top : (!relax.tensor<[n], f32>) -> !relax.tensor<[n], f32>
  %sum = relax.add %left, %right : (!relax.tensor<[n], f32>, !relax.tensor<[n], f32>) -> !relax.tensor<[n], f32>
  relax.return %sum : !relax.tensor<[n], f32>
}

// CHECK: relax.func @also_an_output(
// CHECK-NEXT: %kept0 = relax.call_dps @neg_exp0(%x) :
// CHECK-NEXT: %y0 = relax.call_dps @relu0(%kept0) :
// CHECK-NEXT: relax.return %kept0, %y0
relax.func @also_an_output(%x: !relax.tensor<[n], f32>) -> (!relax.tensor<[n], f32>, !relax.tensor<[n], f32>) {
  %negated = relax.neg %x : (!relax.tensor<[n], f32>) -> !relax.tensor<[n], f32>
  %kept = relax.exp %negated : (!relax.tensor<[n], f32>) -> !relax.tensor<[n], f32>
  %y = relax.relu %kept : (!relax.tensor<[n], f32>) -> !relax.tensor<[n], f32>
  relax.return %kept, %y : !relax.tensor<[n], f32>, !relax.tensor<[n], f32>
}

// Nothing expensive is computed twice: not for each row of a broadcast, ...
// CHECK: relax.func @broadcast(
// CHECK-NEXT: %row0 = relax.call_dps @exp0(%b) :
// CHECK-NEXT: relax.call_dps @{{add[0-9]+}}(%x, %row0) :
relax.func @broadcast(%x: !relax.tensor<[n, m], f32>, %b: !relax.tensor<[m], f32>) -> !relax.tensor<[n, m], f32> {
  %row = relax.exp %b : (!relax.tensor<[m], f32>) -> !relax.tensor<[m], f32>
  %y = relax.add %x, %row : (!relax.tensor<[n, m], f32>, !relax.tensor<[m], f32>) -> !relax.tensor<[n, m], f32>
  relax.return %y : !relax.tensor<[n, m], f32>
}

// ... nor for each column of a product, ...
// CHECK: relax.func @operand(
// CHECK-NEXT: %e0 = relax.call_dps @{{exp[0-9]+}}(%a) :
// CHECK-NEXT: relax.call_dps @matmul0(%e0, %b) :
relax.func @operand(%a: !relax.tensor<[n, k], f32>, %b: !relax.tensor<[k, m], f32>) -> !relax.tensor<[n, m], f32> {
  %e = relax.exp %a : (!relax.tensor<[n, k], f32>) -> !relax.tensor<[n, k], f32>
  %y = relax.matmul %e, %b : (!relax.tensor<[n, k], f32>, !relax.tensor<[k, m], f32>) -> !relax.tensor<[n, m], f32>
  relax.return %y : !relax.tensor<[n, m], f32>
}

// ... nor for the two sides of a diamond that read it in different places.
// CHECK: relax.func @crossed(
// CHECK-NEXT: %e0 = relax.call_dps @{{exp[0-9]+}}(%x) :
// CHECK-NEXT: relax.call_dps @transpose_add0(%e0) :
relax.func @crossed(%x: !relax.tensor<[n, n], f32>) -> !relax.tensor<[n, n], f32> {
  %e = relax.exp %x : (!relax.tensor<[n, n], f32>) -> !relax.tensor<[n, n], f32>
  %t = relax.transpose %e axes [1, 0] : (!relax.tensor<[n, n], f32>) -> !relax.tensor<[n, n], f32>
  %y = relax.add %e, %t : (!relax.tensor<[n, n], f32>, !relax.tensor<[n, n], f32>) -> !relax.tensor<[n, n], f32>
  relax.return %y : !relax.tensor<[n, n], f32>
}

// A product takes its epilogue and a transposed operand, but not a second product.
// CHECK: relax.func @epilogue(
// CHECK-NEXT: %hidden0 = relax.call_dps @{{.*}}(%w, %x, %bias) :
// CHECK-NEXT: relax.call_dps @matmul0(%hidden0, %w) :
// CHECK-NEXT: relax.return
relax.func @epilogue(%x: !relax.tensor<[n, k], f32>, %w: !relax.tensor<[m, k], f32>, %bias: !relax.tensor<[m], f32>) -> !relax.tensor<[n, k], f32> {
  %t = relax.transpose %w axes [1, 0] : (!relax.tensor<[m, k], f32>) -> !relax.tensor<[k, m], f32>
  %product = relax.matmul %x, %t : (!relax.tensor<[n, k], f32>, !relax.tensor<[k, m], f32>) -> !relax.tensor<[n, m], f32>
  %biased = relax.add %product, %bias : (!relax.tensor<[n, m], f32>, !relax.tensor<[m], f32>) -> !relax.tensor<[n, m], f32>
  %hidden = relax.relu %biased : (!relax.tensor<[n, m], f32>) -> !relax.tensor<[n, m], f32>
  %y = relax.matmul %hidden, %w : (!relax.tensor<[n, m], f32>, !relax.tensor<[m, k], f32>) -> !relax.tensor<[n, k], f32>
  relax.return %y : !relax.tensor<[n, k], f32>
}

// CHECK: relax.func @softmax(
// CHECK-NEXT: relax.call_dps @{{.*}}(%x) :
// CHECK-NEXT: relax.return
relax.func @softmax(%x: !relax.tensor<[n, m], f32>) -> !relax.tensor<[n, m], f32> {
  %peak = relax.max %x axes [1] keepdims : (!relax.tensor<[n, m], f32>) -> !relax.tensor<[n, 1], f32>
  %shifted = relax.sub %x, %peak : (!relax.tensor<[n, m], f32>, !relax.tensor<[n, 1], f32>) -> !relax.tensor<[n, m], f32>
  %e = relax.exp %shifted : (!relax.tensor<[n, m], f32>) -> !relax.tensor<[n, m], f32>
  %total = relax.sum %e axes [1] keepdims : (!relax.tensor<[n, m], f32>) -> !relax.tensor<[n, 1], f32>
  %y = relax.div %e, %total : (!relax.tensor<[n, m], f32>, !relax.tensor<[n, 1], f32>) -> !relax.tensor<[n, m], f32>
  relax.return %y : !relax.tensor<[n, m], f32>
}

// CHECK: relax.func @layer_norm(
// CHECK-NEXT: relax.call_dps @{{.*}}(%x, %scale) :
// CHECK-NEXT: relax.return
relax.func @layer_norm(%x: !relax.tensor<[n, m], f32>, %scale: !relax.tensor<[m], f32>) -> !relax.tensor<[n, m], f32> {
  %mean = relax.mean %x axes [1] keepdims : (!relax.tensor<[n, m], f32>) -> !relax.tensor<[n, 1], f32>
  %centred = relax.sub %x, %mean : (!relax.tensor<[n, m], f32>, !relax.tensor<[n, 1], f32>) -> !relax.tensor<[n, m], f32>
  %squared = relax.mul %centred, %centred : (!relax.tensor<[n, m], f32>, !relax.tensor<[n, m], f32>) -> !relax.tensor<[n, m], f32>
  %variance = relax.mean %squared axes [1] keepdims : (!relax.tensor<[n, m], f32>) -> !relax.tensor<[n, 1], f32>
  %deviation = relax.sqrt %variance : (!relax.tensor<[n, 1], f32>) -> !relax.tensor<[n, 1], f32>
  %normal = relax.div %centred, %deviation : (!relax.tensor<[n, m], f32>, !relax.tensor<[n, 1], f32>) -> !relax.tensor<[n, m], f32>
  %y = relax.mul %normal, %scale : (!relax.tensor<[n, m], f32>, !relax.tensor<[m], f32>) -> !relax.tensor<[n, m], f32>
  relax.return %y : !relax.tensor<[n, m], f32>
}

// Work does not cross into a region.
// CHECK: relax.func @branch(
// CHECK-NEXT: %e0 = relax.call_dps
// CHECK-NEXT: relax.if
// CHECK-NEXT: relax.call_dps @{{neg[0-9]+}}(%e0)
relax.func @branch(%c: !relax.tensor<[], i1>, %x: !relax.tensor<[n], f32>) -> !relax.tensor<[n], f32> {
  %e = relax.exp %x : (!relax.tensor<[n], f32>) -> !relax.tensor<[n], f32>
  %y = relax.if %c -> !relax.tensor<[n], f32> {
    %negated = relax.neg %e : (!relax.tensor<[n], f32>) -> !relax.tensor<[n], f32>
    relax.yield %negated : !relax.tensor<[n], f32>
  } else {
    relax.yield %x : !relax.tensor<[n], f32>
  }
  relax.return %y : !relax.tensor<[n], f32>
}

// -----

// Equal kernels merge, whatever their sizes are called, and the unfused ones are gone.
// CHECK: relax.func @twice(
// CHECK-NEXT: relax.call_dps @neg_exp0(%a)
// CHECK-NEXT: relax.call_dps @neg_exp0(%b)
// CHECK-NEXT: relax.return
// CHECK-NEXT: }
// CHECK-NEXT: te.func @neg_exp0(
// CHECK: te.return
// CHECK-NOT: te.func
// CHECK: -----
relax.func @twice(%a: !relax.tensor<[n], f32>, %b: !relax.tensor<[k], f32>) -> (!relax.tensor<[n], f32>, !relax.tensor<[k], f32>) {
  %na = relax.neg %a : (!relax.tensor<[n], f32>) -> !relax.tensor<[n], f32>
  %ea = relax.exp %na : (!relax.tensor<[n], f32>) -> !relax.tensor<[n], f32>
  %nb = relax.neg %b : (!relax.tensor<[k], f32>) -> !relax.tensor<[k], f32>
  %eb = relax.exp %nb : (!relax.tensor<[k], f32>) -> !relax.tensor<[k], f32>
  relax.return %ea, %eb : !relax.tensor<[n], f32>, !relax.tensor<[k], f32>
}

// -----

// The kind of a function comes from its body, so an author's compute fuses as an op does.
// CHECK: relax.func @authored(
// CHECK-NEXT: relax.call_dps @{{.*}}(%x) :
// CHECK-NEXT: relax.return
te.func @matmul(%x: !relax.tensor<[n], f32>) -> !relax.tensor<[n], f32> {
  %doubled = te.compute (i) -> %x[i] * 2.0 : !relax.tensor<[n], f32>
  te.return %doubled : !relax.tensor<[n], f32>
}
relax.func @authored(%x: !relax.tensor<[n], f32>) -> !relax.tensor<[n], f32> {
  %e = relax.exp %x : (!relax.tensor<[n], f32>) -> !relax.tensor<[n], f32>
  %y = relax.call_dps @matmul(%e) : (!relax.tensor<[n], f32>) -> !relax.tensor<[n], f32>
  relax.return %y : !relax.tensor<[n], f32>
}
