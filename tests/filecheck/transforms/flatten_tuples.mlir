// RUN: anyshape-opt "%s" -p infer-shapes,flatten-tuples | filecheck "%s"

// Callers still see the tuples.
// CHECK: @swap(%[[A:[a-z_.0-9]+]]: !relax.tensor<[n], f32>, %[[B:[a-z_.0-9]+]]: !relax.shape<[m]>) -> (!relax.shape<[m]>, !relax.tensor<[n], f32>)
// CHECK-SAME: signature = (!relax.tuple<!relax.tensor<[n], f32>, !relax.tuple<!relax.shape<[m]>>>) -> !relax.tuple<!relax.shape<[m]>, !relax.tensor<[n], f32>>
// CHECK-NEXT: relax.return %[[B]], %[[A]] :
relax.func @swap(%pair: !relax.tuple<!relax.tensor<[n], f32>, !relax.tuple<!relax.shape<[m]>>>) -> !relax.tuple<!relax.shape<[m]>, !relax.tensor<[n], f32>> {
  %a = relax.tuple_get %pair[0] : !relax.tuple<!relax.tensor<[n], f32>, !relax.tuple<!relax.shape<[m]>>> -> !relax.tensor<[n], f32>
  %inner = relax.tuple_get %pair[1] : !relax.tuple<!relax.tensor<[n], f32>, !relax.tuple<!relax.shape<[m]>>> -> !relax.tuple<!relax.shape<[m]>>
  %b = relax.tuple_get %inner[0] : !relax.tuple<!relax.shape<[m]>> -> !relax.shape<[m]>
  %swapped = relax.tuple(%b, %a) : (!relax.shape<[m]>, !relax.tensor<[n], f32>) -> !relax.tuple<!relax.shape<[m]>, !relax.tensor<[n], f32>>
  relax.return %swapped : !relax.tuple<!relax.shape<[m]>, !relax.tensor<[n], f32>>
}

// A cell of a tuple becomes a cell for each field.
// CHECK: @cell(
// CHECK-NEXT: %[[FIRST:cell[0-9]]] = relax.ref_create %a
// CHECK-NEXT: %[[SECOND:cell[0-9]]] = relax.ref_create %b
// CHECK-NEXT: relax.ref_read %[[FIRST]]
// CHECK-NEXT: %[[HELD:held[0-9]]] = relax.ref_read %[[SECOND]]
// CHECK-NEXT: relax.return %[[HELD]]
relax.func @cell(%a: !relax.tensor<[], f32>, %b: !relax.tensor<[], i64>) -> !relax.tensor<[], i64> {
  %pair = relax.tuple(%a, %b) : (!relax.tensor<[], f32>, !relax.tensor<[], i64>) -> !relax.tuple<!relax.tensor<[], f32>, !relax.tensor<[], i64>>
  %cell = relax.ref_create %pair : !relax.tuple<!relax.tensor<[], f32>, !relax.tensor<[], i64>> -> !relax.ref<!relax.tuple<!relax.tensor<[], f32>, !relax.tensor<[], i64>>>
  %held = relax.ref_read %cell : !relax.ref<!relax.tuple<!relax.tensor<[], f32>, !relax.tensor<[], i64>>> -> !relax.tuple<!relax.tensor<[], f32>, !relax.tensor<[], i64>>
  %second = relax.tuple_get %held[1] : !relax.tuple<!relax.tensor<[], f32>, !relax.tensor<[], i64>> -> !relax.tensor<[], i64>
  relax.return %second : !relax.tensor<[], i64>
}
