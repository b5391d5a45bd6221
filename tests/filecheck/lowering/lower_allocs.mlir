// RUN: anyshape-opt "%s" -p lower-allocs --split-input-file --verify-diagnostics | filecheck "%s"

// Each result has a storage of its own, and is passed after the arguments.
// CHECK: relax.func @two_results(
// CHECK-NEXT: %storage0 = memory.alloc_storage %bytes
// CHECK-NEXT: %values0 = memory.alloc_tensor %storage0, %shape offset 0
// CHECK-NEXT: %storage1 = memory.alloc_storage %bytes
// CHECK-NEXT: %places0 = memory.alloc_tensor %storage1, %shape offset 0
// CHECK-NEXT: relax.call_packed "sort"(%x, %values0, %places0) {destinations = 2 : i64}
// CHECK-NEXT: relax.return %values0, %places0
relax.func @two_results(%x: !relax.tensor<[n], f32>, %bytes: !relax.shape<[n * 4]>, %shape: !relax.shape<[n]>) -> (!relax.tensor<[n], f32>, !relax.tensor<[n], i32>) attributes {lowered} {
  %values, %places = relax.call_dps "sort"(%x) with(%bytes, %shape, %bytes, %shape : !relax.shape<[n * 4]>, !relax.shape<[n]>, !relax.shape<[n * 4]>, !relax.shape<[n]>) : (!relax.tensor<[n], f32>) -> (!relax.tensor<[n], f32>, !relax.tensor<[n], i32>)
  relax.return %values, %places : !relax.tensor<[n], f32>, !relax.tensor<[n], i32>
}

// -----

// CHECK: relax.call_dps at {{.*}}: its sizes are not on the heap; run lower-shapes first
relax.func @too_early() {
  %y = relax.call_dps "f"() : () -> !relax.tensor<[4], f32>
  relax.return
}

// -----

// CHECK: it has an offset, but no call before it asks for the arena
te.func @zeros0() -> !relax.tensor<[4], f32> {
  %y = te.compute (i) -> f32(0.0) : !relax.tensor<[4], f32>
  te.return %y : !relax.tensor<[4], f32>
}
relax.func @no_arena(%place: !relax.shape<[0, 16]>, %shape: !relax.shape<[4]>, %sizes: !relax.shape<[]>) attributes {lowered} {
  %y = relax.call_dps @zeros0() at [0] with(%place, %shape, %sizes : !relax.shape<[0, 16]>, !relax.shape<[4]>, !relax.shape<[]>) : () -> !relax.tensor<[4], f32>
  relax.return
}
