// RUN: anyshape-opt "%s" -t linalg --split-input-file | filecheck "%s"

// CHECK-LABEL: func.func @products
// CHECK:      %ab0 = linalg.matmul ins(%a, %b : tensor<?x4xf32>, tensor<4x8xf32>) outs(%fill0 : tensor<?x8xf32>)
// CHECK:      %ct0 = linalg.transpose ins(%c:tensor<2x?x4xf32>) outs({{.*}}) permutation = [0, 2, 1]
// CHECK:      %cc0 = linalg.batch_matmul ins(%c, %ct0 :
// A product that has no name is a plain contraction.
// CHECK:      %cb0 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2, d3) -> (d0, d1, d3)>, affine_map<(d0, d1, d2, d3) -> (d3, d2)>, affine_map<(d0, d1, d2, d3) -> (d0, d1, d2)>], iterator_types = ["parallel", "parallel", "parallel", "reduction"]}
// CHECK-NEXT: ^bb0(%in0: f32, %in1: f32, %out0: f32):
// CHECK-NEXT:   %[[PRODUCT:.*]] = arith.mulf %in0, %in1 : f32
// CHECK-NEXT:   arith.addf %out0, %[[PRODUCT]] : f32
relax.func @products(%a: !relax.tensor<[n, 4], f32>, %b: !relax.tensor<[4, 8], f32>, %c: !relax.tensor<[2, m, 4], f32>) -> (!relax.tensor<[n, 8], f32>, !relax.tensor<[2, m, m], f32>, !relax.tensor<[2, m, 8], f32>) {
  %ab = relax.matmul %a, %b : (!relax.tensor<[n, 4], f32>, !relax.tensor<[4, 8], f32>) -> !relax.tensor<[n, 8], f32>
  %ct = relax.transpose %c axes [0, 2, 1] : (!relax.tensor<[2, m, 4], f32>) -> !relax.tensor<[2, 4, m], f32>
  %cc = relax.matmul %c, %ct : (!relax.tensor<[2, m, 4], f32>, !relax.tensor<[2, 4, m], f32>) -> !relax.tensor<[2, m, m], f32>
  %cb = relax.matmul %c, %b : (!relax.tensor<[2, m, 4], f32>, !relax.tensor<[4, 8], f32>) -> !relax.tensor<[2, m, 8], f32>
  relax.return %ab, %cc, %cb : !relax.tensor<[n, 8], f32>, !relax.tensor<[2, m, m], f32>, !relax.tensor<[2, m, 8], f32>
}

// -----

// CHECK-LABEL: func.func @convolution
// CHECK:      %padded0 = tensor.pad %x low[0, 0, 1, 1] high[0, 0, 1, 1]
// CHECK:      %y0 = linalg.conv_2d_nchw_fchw {{.*}}strides = dense<[2, 1]>{{.*}} ins(%padded0, %f :
relax.func @convolution(%x: !relax.tensor<[n, 3, h, w], f32>, %f: !relax.tensor<[8, 3, 3, 3], f32>) -> !relax.tensor<[n, 8, ?, w], f32> {
  %y = relax.conv %x, %f strides [2, 1] dilations [1, 1] pads [1, 1, 1, 1] groups 1 : (!relax.tensor<[n, 3, h, w], f32>, !relax.tensor<[8, 3, 3, 3], f32>) -> !relax.tensor<[n, 8, ?, w], f32>
  relax.return %y : !relax.tensor<[n, 8, ?, w], f32>
}

// -----

// CHECK-LABEL: func.func @movement
// CHECK:      %odd0 = tensor.extract_slice %x[0, 0, 1] [%n0, %m0, 3] [1, 1, 2]
// CHECK:      %all0 = tensor.concat dim(2) %x, %odd0, %x :
// CHECK:      %collapsed0 = tensor.collapse_shape %all0 {{.}}[0, 1], [2]] : tensor<?x?x15xf32> into tensor<?x15xf32>
// CHECK:      %y0 = tensor.expand_shape %collapsed0 {{.}}[0], [1, 2]] output_shape [%muli0, 5, 3]
relax.func @movement(%x: !relax.tensor<[n, m, 6], f32>) -> !relax.tensor<[n * m, 5, 3], f32> {
  %odd = relax.slice %x axes [2] from [1] to [6] by [2] : (!relax.tensor<[n, m, 6], f32>) -> !relax.tensor<[n, m, 3], f32>
  %all = relax.concat %x, %odd, %x axis 2 : (!relax.tensor<[n, m, 6], f32>, !relax.tensor<[n, m, 3], f32>, !relax.tensor<[n, m, 6], f32>) -> !relax.tensor<[n, m, 15], f32>
  %y = relax.reshape %all to [n * m, 5, 3] : (!relax.tensor<[n, m, 15], f32>) -> !relax.tensor<[n * m, 5, 3], f32>
  relax.return %y : !relax.tensor<[n * m, 5, 3], f32>
}
