// RUN: %roundtrip
// RUN: filecheck "%s" --input-file "%t.mlir"

builtin.module {
  shape_heap.func @shape_func0(%H: !shape_heap.heap) {
// CHECK: "shape_heap.set"() <{slot = 1 : i64, value = #dim<list [H[0] * 2]>, message = @bad_size0}>
    shape_heap.set H[1] = H[0] * 2 else @bad_size0
    shape_heap.set H[2] = 4
// CHECK: conditions = #dim<conditions [H[0] le 512, H[0] mod 8 eq 0]>
    shape_heap.check H[0] <= 512 and H[0] mod 8 == 0 else @unmet0
    shape_heap.return
  }

  relax.func @main(%shape: !relax.shape<*>) -> !relax.shape<[n * 2, 4]> attributes {lowered} {
    %heap = shape_heap.alloc 3
// CHECK: slots = #dim<ints [0, 0]>, checked = #dim<ints [1]>
    shape_heap.store_shape %shape, %heap [0, 0] check axes [1] else [@wrong_rank0, @wrong_shape0] : !relax.shape<*>
    shape_heap.call @shape_func0(%heap)
    %sh = shape_heap.load_shape %heap [1, 2] : !relax.shape<[n * 2, 4]>
    %scalar = shape_heap.load_shape %heap [] : !relax.shape<[]>
    relax.return %sh : !relax.shape<[n * 2, 4]>
  }

// CHECK: "shape_heap.message"() <{sym_name = "bad_size0", template = "{0} is too large"}>
  shape_heap.message @bad_size0 "{0} is too large"
  shape_heap.message @unmet0 "{{n}} is {0}"
  shape_heap.message @wrong_rank0 "the rank is {rank}"
  shape_heap.message @wrong_shape0 "{shape} is not {0} by {0}"
}
