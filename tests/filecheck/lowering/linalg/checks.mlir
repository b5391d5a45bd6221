// RUN: anyshape-opt "%s" -t linalg --split-input-file | filecheck "%s"

// A symbol is read or solved for where it first appears, and checked after that.
// CHECK-LABEL: func.func @sizes(%x: tensor<?xf32>, %y: tensor<?xf32>)
// CHECK:      %n0 = tensor.dim %y, %c0
// CHECK:      %eq0 = arith.cmpi eq, %dim0, %muli0 : index
// CHECK-NEXT: cf.assert %eq0, "x does not have the shape [n * 2]"
// CHECK-NEXT: %sle0 = arith.cmpi sle, %n0, %c512 : index
// CHECK-NEXT: cf.assert %sle0, "the arguments of sizes break n <= 512"
// CHECK-NEXT: func.return %x
relax.func @sizes(%x: !relax.tensor<[n * 2], f32>, %y: !relax.tensor<[n], f32>) -> !relax.tensor<[n * 2], f32> where n <= 512 {
  relax.assert n <= 1024, "this follows from the constraint"
  relax.return %x : !relax.tensor<[n * 2], f32>
}

// -----

// Elements are checked by a reduction over the axes that matter, ahead of the op that reads.
// CHECK-LABEL: func.func @gather
// CHECK:      %fails0 = linalg.generic {{.*}} iterator_types = ["reduction"]} ins(%ids :
// CHECK-NOT:  cf.assert
// CHECK:      } -> tensor<i1>
// CHECK:      cf.assert %{{.*}}, "{{.*}}checks.mlir:{{.*}}: an index is out of range"
// CHECK:      %y0 = linalg.generic
// CHECK:        tensor.extract %table[%at0, %i{{.}}]
relax.func @gather(%table: !relax.tensor<[9, 4], f32>, %ids: !relax.tensor<[n], i64>) -> !relax.tensor<[n, 4], f32> {
  %y = relax.gather %table, %ids axis 0 : (!relax.tensor<[9, 4], f32>, !relax.tensor<[n], i64>) -> !relax.tensor<[n, 4], f32>
  relax.return %y : !relax.tensor<[n, 4], f32>
}

// -----

// A select would read on both sides.
// CHECK-LABEL: func.func @guarded
// CHECK:      scf.if
// CHECK-NEXT:   tensor.extract %x
// CHECK:      } else {
// CHECK-NEXT:   scf.yield %cst0
te.func @every_other(%x: !relax.tensor<[n], f32>) -> !relax.tensor<[m], f32> {
  %y = te.compute (i) -> when(i * 2 + 1 <= n, %x[i], 0.0) : !relax.tensor<[m], f32>
  te.return %y : !relax.tensor<[m], f32>
}
relax.func @guarded(%x: !relax.tensor<[n], f32>) -> !relax.tensor<[5], f32> {
  %y = relax.call_dps @every_other(%x) : (!relax.tensor<[n], f32>) -> !relax.tensor<[5], f32>
  relax.return %y : !relax.tensor<[5], f32>
}
