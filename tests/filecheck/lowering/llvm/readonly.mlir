// RUN: anyshape-opt "%s" -t llvm-ir --split-input-file | filecheck "%s"

// Inputs are read-only, also when they are two views of one tensor. So are the loops' pointers.
// CHECK-LABEL: define internal void @"kernel.add0"
// CHECK-SAME: (ptr %"context", ptr noalias readonly %"a", ptr noalias readonly %"b", ptr noalias %"y0", i64 %"n")
// CHECK-LABEL: define internal void @"kernel.add0.range"
// CHECK-SAME: ptr noalias readonly %"a", ptr noalias readonly %"b", ptr noalias %"y0",
te.func @add(%a: !relax.tensor<[n], f32>, %b: !relax.tensor<[1, n], f32>) -> !relax.tensor<[n], f32> {
  %y = te.compute (i) -> %a[i] + %b[0, i] : !relax.tensor<[n], f32>
  te.return %y : !relax.tensor<[n], f32>
}
relax.func @main(%x: !relax.tensor<[n], f32>) -> !relax.tensor<[n], f32> {
  %view = relax.reshape %x to [1, n] : (!relax.tensor<[n], f32>) -> !relax.tensor<[1, n], f32>
  %y = relax.call_dps @add(%x, %view) : (!relax.tensor<[n], f32>, !relax.tensor<[1, n], f32>) -> !relax.tensor<[n], f32>
  relax.return %y : !relax.tensor<[n], f32>
}

// -----

// A view of the buffer that the kernel writes is neither read-only nor alone. The other input is both.
// CHECK-LABEL: define internal void @"kernel.in_place0"
// CHECK-SAME: (ptr %"context", ptr noalias readonly %"a", ptr %"b", ptr %"y0", i64 %"n")
te.func @in_place(%a: !relax.tensor<[n], f32>, %b: !relax.tensor<[1, n], f32>) -> !relax.tensor<[n], f32> {
  %y = te.compute (i) -> %a[i] + %b[0, i] : !relax.tensor<[n], f32>
  te.return %y : !relax.tensor<[n], f32>
}
relax.func @main(%x: !relax.tensor<[n], f32>) -> !relax.tensor<[n], f32> {
  %t = relax.call_dps "fill"(%x) : (!relax.tensor<[n], f32>) -> !relax.tensor<[n], f32>
  %view = relax.reshape %t to [1, n] : (!relax.tensor<[n], f32>) -> !relax.tensor<[1, n], f32>
  %y = relax.call_dps @in_place(%x, %view) into(%t : !relax.tensor<[n], f32>) : (!relax.tensor<[n], f32>, !relax.tensor<[1, n], f32>) -> !relax.tensor<[n], f32>
  relax.return %y : !relax.tensor<[n], f32>
}

// -----

// So is what a branch or a call may have passed on.
// CHECK-LABEL: define internal void @"kernel.passed_on0"
// CHECK-SAME: (ptr %"context", ptr noalias readonly %"a", ptr %"b", ptr %"c", ptr %"y0", i64 %"n")
te.func @passed_on(%a: !relax.tensor<[n], f32>, %b: !relax.tensor<[n], f32>, %c: !relax.tensor<[n], f32>) -> !relax.tensor<[n], f32> {
  %y = te.compute (i) -> %a[i] + %b[i] * %c[i] : !relax.tensor<[n], f32>
  te.return %y : !relax.tensor<[n], f32>
}
relax.func private @same(%x: !relax.tensor<[n], f32>) -> !relax.tensor<[n], f32> {
  relax.return %x : !relax.tensor<[n], f32>
}
relax.func @main(%x: !relax.tensor<[n], f32>, %flag: !relax.tensor<[], i1>) -> !relax.tensor<[n], f32> {
  %t = relax.call_dps "fill"(%x) : (!relax.tensor<[n], f32>) -> !relax.tensor<[n], f32>
  %either = relax.if %flag -> (!relax.tensor<[n], f32>) {
    relax.yield %t : !relax.tensor<[n], f32>
  } else {
    relax.yield %x : !relax.tensor<[n], f32>
  }
  %again = relax.call @same(%t) : (!relax.tensor<[n], f32>) -> !relax.tensor<[n], f32>
  %y = relax.call_dps @passed_on(%x, %either, %again) into(%t : !relax.tensor<[n], f32>) : (!relax.tensor<[n], f32>, !relax.tensor<[n], f32>, !relax.tensor<[n], f32>) -> !relax.tensor<[n], f32>
  relax.return %y : !relax.tensor<[n], f32>
}

// -----

// A function that is split: what the first kernel writes, the second only reads.
// CHECK-LABEL: define internal i32 @"relax.main"
// CHECK: call void @"kernel.table0"(ptr %"context", ptr %"[[X:[^"]+]]", ptr %"[[TABLE:[^"]+]]",
// CHECK: call void @"kernel.outer0"(ptr %"context", ptr %"[[TABLE]]", ptr %"[[X]]", ptr %"y0",
// CHECK-LABEL: define internal void @"kernel.table0"
// CHECK-SAME: (ptr %"context", ptr noalias readonly %"in0", ptr noalias %"table0", i64 %"n0")
// CHECK-LABEL: define internal void @"kernel.outer0"
// CHECK-SAME: (ptr %"context", ptr noalias readonly %"in0", ptr noalias readonly %"in1", ptr noalias %"outer0", i64 %"n0")
te.func @two_kernels(%x: !relax.tensor<[n], f32>) -> !relax.tensor<[n, n], f32> {
  %table = te.compute (i) -> exp(%x[i]) : !relax.tensor<[n], f32>
  %outer = te.compute (i, j) -> %table[j] * %x[i] : !relax.tensor<[n, n], f32>
  te.return %outer : !relax.tensor<[n, n], f32>
}
relax.func @main(%x: !relax.tensor<[n], f32>) -> !relax.tensor<[n, n], f32> {
  %y = relax.call_dps @two_kernels(%x) : (!relax.tensor<[n], f32>) -> !relax.tensor<[n, n], f32>
  relax.return %y : !relax.tensor<[n, n], f32>
}
