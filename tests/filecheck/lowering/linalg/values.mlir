// RUN: anyshape-opt "%s" -t linalg --split-input-file | filecheck "%s"

// Only the entry's signature marks integers as unsigned.
// CHECK-LABEL: func.func @unsigned(%x: tensor<?xui8>) -> tensor<?xui8>
// CHECK:      tensor.bitcast %x : tensor<?xui8> to tensor<?xi8>
// CHECK:        arith.divui %in0, %cst0 : i8
// CHECK:      tensor.bitcast %y0 : tensor<?xi8> to tensor<?xui8>
relax.func @unsigned(%x: !relax.tensor<[n], ui8>) -> !relax.tensor<[n], ui8> {
  %three = relax.constant 3 : !relax.tensor<[], ui8>
  %y = relax.div %x, %three : (!relax.tensor<[n], ui8>, !relax.tensor<[], ui8>) -> !relax.tensor<[n], ui8>
  relax.return %y : !relax.tensor<[n], ui8>
}

// -----

// CHECK-LABEL: func.func @weights
// CHECK-NEXT: %small0 = arith.constant dense<[1, 2]> : tensor<2xi32>
// CHECK-NEXT: %large0 = arith.constant dense_resource<large0> : tensor<65xi8>
// CHECK:      dialect_resources: {
// CHECK-NEXT:   builtin: {
// CHECK-NEXT:     large0: "0x40000000{{(0A)+}}"
// CHECK-NEXT:   }
relax.func @weights() -> (!relax.tensor<[2], i32>, !relax.tensor<[65], i8>) {
  %small = relax.constant [1, 2] : !relax.tensor<[2], i32>
  %large = relax.constant 10 : !relax.tensor<[65], i8>
  %unused = relax.constant 11 : !relax.tensor<[65], i8>
  relax.return %small, %large : !relax.tensor<[2], i32>, !relax.tensor<[65], i8>
}

// -----

// A cell becomes a result of each op that writes to it.
// CHECK-LABEL: func.func private @store0(%cell: tensor<?xf32>, %x: tensor<?xf32>) -> tensor<?xf32>
// CHECK:        func.return %x
// CHECK-LABEL: func.func @cells
// CHECK:      %[[HELD:.*]] = scf.if %go0 -> (tensor<?xf32>) {
// CHECK-NEXT:   %[[NEW:.*]] = func.call @store0(%x, %y)
// CHECK-NEXT:   scf.yield %[[NEW]]
// CHECK-NEXT: } else {
// CHECK-NEXT:   scf.yield %x
// CHECK:      func.return %[[HELD]]
relax.func private @store(%cell: !relax.ref<!relax.tensor<[?], f32>>, %x: !relax.tensor<[k], f32>) {
  relax.ref_write %cell, %x : !relax.ref<!relax.tensor<[?], f32>>, !relax.tensor<[k], f32>
  relax.return
}
relax.func @cells(%x: !relax.tensor<[n], f32>, %y: !relax.tensor<[m], f32>, %wanted: !relax.tensor<[], i1>) -> !relax.tensor<[?], f32> {
  %cell = relax.ref_create %x : !relax.tensor<[n], f32> -> !relax.ref<!relax.tensor<[?], f32>>
  relax.if %wanted {
    relax.call @store(%cell, %y) : (!relax.ref<!relax.tensor<[?], f32>>, !relax.tensor<[m], f32>) -> ()
    relax.yield
  } else {
    relax.yield
  }
  %held = relax.ref_read %cell : !relax.ref<!relax.tensor<[?], f32>> -> !relax.tensor<[?], f32>
  relax.return %held : !relax.tensor<[?], f32>
}

// -----

// CHECK-LABEL: func.func @serial
// CHECK:      scf.for %{{.*}} = %c0 to %n0 step %c1 iter_args(
// CHECK:        tensor.extract %x
// CHECK:        tensor.insert
relax.func @serial(%x: !relax.tensor<[n], f32>) -> !relax.tensor<[n], f32> {
  %y = relax.cumulative %x "sum" axis 0 : (!relax.tensor<[n], f32>) -> !relax.tensor<[n], f32>
  relax.return %y : !relax.tensor<[n], f32>
}

// -----

// CHECK-LABEL: func.func @recursive
// CHECK:      func.call @recursive(%{{.*}}) : (tensor<?xui8>, tensor<i1>) -> tensor<?xui8>
relax.func @recursive(%x: !relax.tensor<[n], ui8>, %again: !relax.tensor<[], i1>) -> !relax.tensor<[n], ui8> {
  %y = relax.if %again -> !relax.tensor<[n], ui8> {
    %stop = relax.not %again : (!relax.tensor<[], i1>) -> !relax.tensor<[], i1>
    %inner = relax.call @recursive(%x, %stop) : (!relax.tensor<[n], ui8>, !relax.tensor<[], i1>) -> !relax.tensor<[n], ui8>
    relax.yield %inner : !relax.tensor<[n], ui8>
  } else {
    relax.yield %x : !relax.tensor<[n], ui8>
  }
  relax.return %y : !relax.tensor<[n], ui8>
}
