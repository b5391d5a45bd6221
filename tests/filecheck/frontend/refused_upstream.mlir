// RUN: %refuse -p convert-linalg-to-relax | filecheck "%s"

// CHECK: unsupported ops: memref.alloc ({{.*}}:3), cf.br ({{.*}}:3){{$}}
func.func @f() {
  %a = memref.alloc() : memref<f32>
  %b = memref.alloc() : memref<f32>
  cf.br ^next
^next:
  return
}

// -----

// CHECK: unsupported ops: torch.aten.tanh (line {{[0-9]+}}), linalg.fill_rng_2d (line
func.func @f(%x: !torch.vtensor<[2],f32>) {
  %y = torch.aten.tanh %x : !torch.vtensor<[2],f32> -> !torch.vtensor<[2],f32>
  %z = linalg.fill_rng_2d %y
  return
}

// -----

// CHECK: func.func at {{.*}}: memref<2xf32> is not supported; use tensors of known rank and scalars
func.func @f(%x: memref<2xf32>) {
  return
}

// -----

// CHECK: func.func at {{.*}}: the element type i4 is not supported
func.func @f(%x: tensor<2xi4>) {
  return
}

// -----

// CHECK: linalg.matmul at {{.*}}: axis 0 of operand 1, [2, 3], must match axis 1 of operand 0, [2, 3]
func.func @f(%x: tensor<2x3xf32>) {
  %y = linalg.matmul ins(%x, %x : tensor<2x3xf32>, tensor<2x3xf32>) outs(%x : tensor<2x3xf32>) -> tensor<2x3xf32>
  return
}

// -----

// CHECK: linalg.conv_1d at {{.*}}: the index {{.*}} is out of range on axis 0 of [3]
func.func @f(%x: tensor<3xf32>) {
  %y = linalg.conv_1d ins(%x, %x : tensor<3xf32>, tensor<3xf32>) outs(%x : tensor<3xf32>) -> tensor<3xf32>
  return
}

// -----

// CHECK: linalg.generic at {{.*}}: its body does not yield an element of each output
func.func @f(%x: tensor<f32>) {
  %y = linalg.generic {indexing_maps = [affine_map<() -> ()>], iterator_types = []} outs(%x : tensor<f32>) {
  ^bb0(%v: f32):
    linalg.yield
  } -> tensor<f32>
  return
}

// -----

// CHECK: tensor.reshape at {{.*}}: its operands, attributes and results do not fit together
func.func @f(%x: tensor<f32>) {
  %y = "tensor.reshape"(%x) : (tensor<f32>) -> tensor<f32>
  return
}

// -----

// CHECK: arith.truncf at {{.*}}: it can round only to the nearest even number
func.func @f(%x: f32) {
  %y = arith.truncf %x downward : f32 to f16
  return
}

// -----

// CHECK: this is no literal of tensor<2x2xf32>: it has another shape
%x = arith.constant dense<[[1.0, 2.0, 3.0], [4.0]]> : tensor<2x2xf32>

// -----

// CHECK: this is no literal of tensor<1xi8>: 256 does not fit
%x = arith.constant dense<[256]> : tensor<1xi8>

// -----

// CHECK: tensor<3xf32> takes 12 bytes, not 8
%x = arith.constant dense<"0x0000803F0000803F"> : tensor<3xf32>

// -----

// CHECK: the file does not hold the resource __elided__
%x = arith.constant dense_resource<__elided__> : tensor<3xf32>

// -----

// CHECK: %y is used before it is defined
func.func @f(%x: f32) {
  %y = arith.addf %x, %y : f32
  return
}
