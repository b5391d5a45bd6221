// RUN: anyshape-opt "%s" -p unique-names | filecheck "%s"

// A name is a stem and a counter. The stem is the author's name, else the role, else the op.
// CHECK: relax.func @stems(%x: !relax.tensor<[n, n], f32>) {
// CHECK-NEXT: %y0 = relax.exp
// CHECK-NEXT: %sh0 = relax.shape
// CHECK-NEXT: %matmul0 = relax.matmul
// CHECK-NEXT: %matmul1 = relax.matmul
relax.func @stems(%x: !relax.tensor<[n, n], f32>) {
  %y = relax.exp %x : (!relax.tensor<[n, n], f32>) -> !relax.tensor<[n, n], f32>
  %0 = relax.shape : !relax.shape<[n]>
  %1 = relax.matmul %x, %x : (!relax.tensor<[n, n], f32>, !relax.tensor<[n, n], f32>) -> !relax.tensor<[n, n], f32>
  %2 = relax.matmul %x, %x : (!relax.tensor<[n, n], f32>, !relax.tensor<[n, n], f32>) -> !relax.tensor<[n, n], f32>
  relax.return
}

// Each function counts for itself. Parameters keep their names, which no other value can take.
// CHECK: relax.func @parameters(%y: !relax.tensor<[], f32>, %y1: !relax.tensor<[], f32>, %input_ids: !relax.tensor<[], f32>) {
// CHECK-NEXT: %y0 = relax.exp
// CHECK-NEXT: %y2 = relax.exp
relax.func @parameters(%y: !relax.tensor<[], f32>, %y1: !relax.tensor<[], f32>, %input_ids: !relax.tensor<[], f32>) {
  %y_1 = relax.exp %y : (!relax.tensor<[], f32>) -> !relax.tensor<[], f32>
  %y_2 = relax.exp %y : (!relax.tensor<[], f32>) -> !relax.tensor<[], f32>
  relax.return
}

// A name that ends in a number is kept while it is free. Digits are never appended to digits.
// CHECK: relax.func @numbered(
// CHECK-NEXT: %fc0 = relax.exp
// CHECK-NEXT: %fc2 = relax.exp
// CHECK-NEXT: %fc1 = relax.exp
// CHECK-NEXT: relax.if
// CHECK-NEXT: %x1 = relax.exp
// CHECK-NEXT: relax.yield
// CHECK-NEXT: } else {
// CHECK-NEXT: %x0 = relax.exp
// CHECK: %x2 = relax.exp
relax.func @numbered(%c: !relax.tensor<[], i1>, %a: !relax.tensor<[], f32>) {
  %fc = relax.exp %a : (!relax.tensor<[], f32>) -> !relax.tensor<[], f32>
  %fc_7 = relax.exp %a : (!relax.tensor<[], f32>) -> !relax.tensor<[], f32>
  %fc1 = relax.exp %a : (!relax.tensor<[], f32>) -> !relax.tensor<[], f32>
  relax.if %c {
    %x1 = relax.exp %a : (!relax.tensor<[], f32>) -> !relax.tensor<[], f32>
    relax.yield
  } else {
    %x1 = relax.exp %a : (!relax.tensor<[], f32>) -> !relax.tensor<[], f32>
    relax.yield
  }
  %x_1_2 = relax.exp %a : (!relax.tensor<[], f32>) -> !relax.tensor<[], f32>
  relax.return
}

// Public functions keep their names. Private ones and kernels are numbered, and calls follow.
// CHECK: relax.func private @helper1(
// CHECK: relax.func @helper0(
// CHECK-NEXT: relax.call @helper1(
// CHECK-NEXT: relax.call_dps @copy0(
// CHECK: te.func @copy0(
relax.func private @helper(%x: !relax.tensor<[n], f32>) {
  relax.return
}
relax.func @helper0(%x: !relax.tensor<[n], f32>) {
  relax.call @helper(%x) : (!relax.tensor<[n], f32>) -> ()
  %y = relax.call_dps @copy(%x) : (!relax.tensor<[n], f32>) -> !relax.tensor<[n], f32>
  relax.return
}
te.func @copy(%x: !relax.tensor<[n], f32>) -> !relax.tensor<[n], f32> {
  te.return %x : !relax.tensor<[n], f32>
}

// CHECK: func.func @any_dialect(%a: i32) {
// CHECK-NEXT: %constant0 = arith.constant
// CHECK-NEXT: %addi0 = arith.addi %a, %constant0
func.func @any_dialect(%a: i32) {
  %0 = arith.constant 1 : i32
  %1 = arith.addi %a, %0 : i32
  func.return
}
