// RUN: anyshape-opt "%s" -p lower-shapes,lower-allocs,insert-frees | filecheck "%s"

// Storage is freed after the last reader of any view of it.
// CHECK: relax.func @chain(
// CHECK: relax.call_packed "first"
// CHECK-NOT: memory.free
// CHECK: relax.call_packed "second"
// CHECK-NEXT: memory.free %storage0
// CHECK-NEXT: relax.return
relax.func @chain(%x: !relax.tensor<[n, 2], f32>) -> !relax.tensor<[n], f32> {
  %t = relax.call_dps "first"(%x) : (!relax.tensor<[n, 2], f32>) -> !relax.tensor<[n, 2], f32>
  %flat = relax.reshape %t to [-1] : (!relax.tensor<[n, 2], f32>) -> !relax.tensor<[n * 2], f32>
  %y = relax.call_dps "second"(%flat) : (!relax.tensor<[n * 2], f32>) -> !relax.tensor<[n], f32>
  relax.return %y : !relax.tensor<[n], f32>
}

// An argument is borrowed, and a result is owned.
// CHECK: relax.func @identity(
// CHECK: memory.retain %x
// CHECK-NEXT: relax.return %x
relax.func @identity(%x: !relax.tensor<[n], f32>) -> !relax.tensor<[n], f32> {
  relax.return %x : !relax.tensor<[n], f32>
}

// Each turn frees what the last one carried.
// CHECK: relax.func @loop(
// CHECK: memory.retain %x
// CHECK-NEXT: relax.loop
// CHECK: relax.call_packed "step"(%acc0, %next0)
// CHECK-NEXT: memory.free %acc0
relax.func @loop(%c: !relax.tensor<[], i1>, %x: !relax.tensor<[n], f32>) -> !relax.tensor<[?], f32> {
  %y = relax.loop %c (%acc: !relax.tensor<[k], f32> = %x) -> !relax.tensor<[?], f32> {
    %next = relax.call_dps "step"(%acc) : (!relax.tensor<[k], f32>) -> !relax.tensor<[k + 1], f32>
    relax.yield %c, %next : !relax.tensor<[], i1>, !relax.tensor<[k + 1], f32>
  }
  relax.return %y : !relax.tensor<[?], f32>
}
