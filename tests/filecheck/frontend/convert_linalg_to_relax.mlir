// RUN: anyshape-opt "%s" --split-input-file -p convert-linalg-to-relax | filecheck "%s"
// RUN: anyshape-opt "%s" --split-input-file --print-op-generic | anyshape-opt --split-input-file -p number-unknown-dims | filecheck "%s"

// Each `?` gets an unknown, and the indexing maps merge them. A sum from zero needs no start.
// CHECK-LABEL: relax.func @product(
// CHECK-SAME: %a: !relax.tensor<[?2, ?3], f32>, %b: !relax.tensor<[?3, ?5], f32>) -> !relax.tensor<[?2, ?5], f32>
// CHECK-NEXT: relax.call_dps @matmul0(%a, %b)
// CHECK-NEXT: relax.return
// CHECK: (i0, i1) -> sum(k0 in n1, %in0[i0, k0] * %in1[k0, i1])
func.func @product(%a: tensor<?x?xf32>, %b: tensor<?x?xf32>) -> tensor<?x?xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zero = arith.constant 0.0 : f32
  %n = tensor.dim %a, %c0 : tensor<?x?xf32>
  %m = tensor.dim %b, %c1 : tensor<?x?xf32>
  %empty = tensor.empty(%n, %m) : tensor<?x?xf32>
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : tensor<?x?xf32>) -> tensor<?x?xf32>
  %y = linalg.matmul ins(%a, %b : tensor<?x?xf32>, tensor<?x?xf32>) outs(%zeros : tensor<?x?xf32>) -> tensor<?x?xf32>
  return %y : tensor<?x?xf32>
}

// -----

// A generic gives the same stage as a named op. The pad goes into its window, which is proved to
// fit, and the start is added afterwards.
// CHECK-LABEL: relax.func @convolution(
// CHECK-NEXT: %[[SUMS:.*]] = relax.call_dps @conv0(%x, %w)
// CHECK-NEXT: relax.call_dps @add0(%[[SUMS]], %bias)
// CHECK-NEXT: relax.return
// CHECK: sum(k0 in 4, sum(k1 in 3, when(0 <= min(n0 - i1 - k1, i1 + k1 - 1), %in0[k0, i1 + k1 - 1], 0.0) * %in1[i0, k0, k1]))
func.func @convolution(%x: tensor<4x?xf32>, %w: tensor<8x4x3xf32>, %bias: tensor<8xf32>) -> tensor<8x?xf32> {
  %c1 = arith.constant 1 : index
  %zero = arith.constant 0.0 : f32
  %n = tensor.dim %x, %c1 : tensor<4x?xf32>
  %padded = tensor.pad %x low[0, 1] high[0, 1] {
  ^bb0(%i: index, %j: index):
    tensor.yield %zero : f32
  } : tensor<4x?xf32> to tensor<4x?xf32>
  %empty = tensor.empty(%n) : tensor<8x?xf32>
  %start = linalg.broadcast ins(%bias : tensor<8xf32>) outs(%empty : tensor<8x?xf32>) dimensions = [1]
  %y = linalg.generic {
    indexing_maps = [affine_map<(f, i, c, k) -> (c, i + k)>, affine_map<(f, i, c, k) -> (f, c, k)>, affine_map<(f, i, c, k) -> (f, i)>],
    iterator_types = ["parallel", "parallel", "reduction", "reduction"]
  } ins(%padded, %w : tensor<4x?xf32>, tensor<8x4x3xf32>) outs(%start : tensor<8x?xf32>) {
  ^bb0(%a: f32, %b: f32, %so_far: f32):
    %0 = math.fma %a, %b, %so_far : f32
    linalg.yield %0 : f32
  } -> tensor<8x?xf32>
  return %y : tensor<8x?xf32>
}

// -----

// Merged axes stay apart, so no reshape stands between the kernels.
// CHECK-LABEL: relax.func @heads(
// CHECK-NEXT: relax.call_dps @exp0(%x) {{.*}} -> !relax.tensor<[?2, 12, 32], f32>
// CHECK-NEXT: relax.return
func.func @heads(%x: tensor<?x12x32xf32>) -> tensor<?x12x32xf32> {
  %c0 = arith.constant 0 : index
  %n = tensor.dim %x, %c0 : tensor<?x12x32xf32>
  %flat = tensor.collapse_shape %x [[0, 1], [2]] : tensor<?x12x32xf32> into tensor<?x32xf32>
  %y = math.exp %flat : tensor<?x32xf32>
  %back = tensor.expand_shape %y [[0, 1], [2]] output_shape [%n, 12, 32] : tensor<?x32xf32> into tensor<?x12x32xf32>
  return %back : tensor<?x12x32xf32>
}

// -----

// An assertion on sizes keeps its message, and goes if it is proved. An index that is a size is
// checked once, and one that is a value at each read.
// CHECK-LABEL: relax.func @checks(
// CHECK-NEXT: relax.assert ?3 <= 512, "{{.*}}too long"
// CHECK-NEXT: relax.assert {{.*}}the index on axis 0 is out of range for the shape [?2]"
// CHECK-NEXT: relax.call_dps
// CHECK-NEXT: relax.return
// CHECK: %in0[i0 + 1] + guard(p0 = %in1[i0] in n0, %in0[p0])
func.func @checks(%table: tensor<?xf32>, %ids: tensor<?xindex>) -> tensor<?xf32> {
  %c0 = arith.constant 0 : index
  %c512 = arith.constant 512 : index
  %n = tensor.dim %ids, %c0 : tensor<?xindex>
  %natural = arith.cmpi sge, %n, %c0 : index
  cf.assert %natural, "negative"
  %short = arith.cmpi sle, %n, %c512 : index
  cf.assert %short, "too long"
  %y = tensor.generate %n {
  ^bb0(%i: index):
    %next = affine.apply affine_map<(i) -> (i + 1)>(%i)
    %id = tensor.extract %ids[%i] : tensor<?xindex>
    %a = tensor.extract %table[%next] : tensor<?xf32>
    %b = tensor.extract %table[%id] : tensor<?xf32>
    %sum = arith.addf %a, %b : f32
    tensor.yield %sum : f32
  } : tensor<?xf32>
  return %y : tensor<?xf32>
}

// -----

// A broadcast that is decided at run time is a plain read, where the sizes are known to be equal.
// CHECK-LABEL: relax.func @broadcast(
// CHECK: (i0) -> neg(%in0[i0]) :
func.func @broadcast(%x: tensor<?xf32>) -> tensor<?xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %n = tensor.dim %x, %c0 : tensor<?xf32>
  %y = tensor.generate %n {
  ^bb0(%i: index):
    %is_one = arith.cmpi eq, %n, %c1 : index
    %at = arith.select %is_one, %c0, %i : index
    %v = tensor.extract %x[%at] : tensor<?xf32>
    %negated = arith.negf %v : f32
    tensor.yield %negated : f32
  } : tensor<?xf32>
  return %y : tensor<?xf32>
}

// -----

// A loop over scalars is a reduction where it can be. A private function is inlined.
// CHECK-LABEL: relax.func @total(
// CHECK-NOT: relax.loop
// CHECK-NOT: @plus
// CHECK: sum({{.*}} in n0, %in0[
func.func @total(%x: tensor<?xi32>) -> i32 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zero = arith.constant 0 : i32
  %n = tensor.dim %x, %c0 : tensor<?xi32>
  %total = scf.for %i = %c0 to %n step %c1 iter_args(%so_far = %zero) -> i32 {
    %v = tensor.extract %x[%i] : tensor<?xi32>
    %more = func.call @plus(%so_far, %v) : (i32, i32) -> i32
    scf.yield %more : i32
  }
  return %total : i32
}
func.func private @plus(%a: i32, %b: i32) -> i32 {
  %sum = arith.addi %a, %b : i32
  return %sum : i32
}

// -----

// Every public function is converted, and no kernel takes the name of one.
// CHECK-LABEL: relax.func @exp0(
// CHECK-NEXT: relax.call_dps @exp1(%x)
// CHECK: relax.func @main(
// CHECK-NEXT: relax.call_dps @exp1(%x)
func.func @exp0(%x: tensor<?xf32>) -> tensor<?xf32> {
  %y = math.exp %x : tensor<?xf32>
  return %y : tensor<?xf32>
}
func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> {
  %y = call @exp0(%x) : (tensor<?xf32>) -> tensor<?xf32>
  return %y : tensor<?xf32>
}

// -----

// Sizes that an assertion equates stay apart in the signature, so that its message is the error.
// The body has one of them, even ahead of the assertion.
// CHECK-LABEL: relax.func @asserted(%x: !relax.tensor<[?2], f32>, %y: !relax.tensor<[?3], f32>)
// CHECK-NEXT: relax.assert ?2 == ?3, "{{.*}}they differ"
// CHECK-NEXT: relax.call_dps @exp0(%y) : (!relax.tensor<[?3], f32>) -> !relax.tensor<[?2], f32>
func.func @asserted(%x: tensor<?xf32>, %y: tensor<?xf32>) -> tensor<?xf32> {
  %c0 = arith.constant 0 : index
  %e = math.exp %y : tensor<?xf32>
  %n = tensor.dim %x, %c0 : tensor<?xf32>
  %m = tensor.dim %e, %c0 : tensor<?xf32>
  %agree = arith.cmpi eq, %n, %m : index
  cf.assert %agree, "they differ"
  %sum = arith.addf %x, %e : tensor<?xf32>
  return %sum : tensor<?xf32>
}
