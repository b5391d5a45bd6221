// RUN: anyshape-opt "%s" -p order-buffers --split-input-file --verify-diagnostics | filecheck "%s"
// RUN: anyshape-opt "%s" -p legalize-ops,lower-shapes,lower-allocs --split-input-file --verify-diagnostics | filecheck "%s" --check-prefix ALLOC

// The overwrite waits for the last read, even one through a view, and takes its own readers along.
// CHECK-LABEL: relax.func @main
// CHECK-NEXT: %a0 = relax.call_dps "first"(%x) in "shared"
// CHECK-NEXT: %view0 = relax.reshape %a0
// CHECK-NEXT: %d0 = relax.neg %view0
// CHECK-NEXT: %b0 = relax.call_dps "second"(%x) into(%a0 :
// CHECK-NEXT: %c0 = relax.exp %b0

// The buffer is as large as the larger tensor.
// ALLOC: %[[STORAGE:storage[0-9]+]] = memory.alloc_storage {{.*}} : !relax.shape<[n * 8]>
// ALLOC-NEXT: %a0 = memory.alloc_tensor %[[STORAGE]]
// ALLOC: %b0 = memory.alloc_tensor %[[STORAGE]]
relax.func @main(%x: !relax.tensor<[n], f32>) -> (!relax.tensor<[n * 2], f32>, !relax.tensor<[1, n], f32>) {
  %a = relax.call_dps "first"(%x) in "shared" : (!relax.tensor<[n], f32>) -> !relax.tensor<[n], f32>
  %b = relax.call_dps "second"(%x) into(%a : !relax.tensor<[n], f32>) : (!relax.tensor<[n], f32>) -> !relax.tensor<[n * 2], f32>
  %c = relax.exp %b : (!relax.tensor<[n * 2], f32>) -> !relax.tensor<[n * 2], f32>
  %view = relax.reshape %a to [1, n] : (!relax.tensor<[n], f32>) -> !relax.tensor<[1, n], f32>
  %d = relax.neg %view : (!relax.tensor<[1, n], f32>) -> !relax.tensor<[1, n], f32>
  relax.return %c, %d : !relax.tensor<[n * 2], f32>, !relax.tensor<[1, n], f32>
}

// -----

// A cell keeps a tensor readable.
// CHECK: it overwrites %a0, which relax.{{.*}} reads, and that cannot run first
relax.func @main(%x: !relax.tensor<[n], f32>) -> !relax.tensor<[n], f32> {
  %a = relax.call_dps "first"(%x) : (!relax.tensor<[n], f32>) -> !relax.tensor<[n], f32>
  %cell = relax.ref_create %a : !relax.tensor<[n], f32> -> !relax.ref<!relax.tensor<[n], f32>>
  %b = relax.call_dps "second"(%x) into(%a : !relax.tensor<[n], f32>) : (!relax.tensor<[n], f32>) -> !relax.tensor<[n], f32>
  %old = relax.ref_read %cell : !relax.ref<!relax.tensor<[n], f32>> -> !relax.tensor<[n], f32>
  relax.return %old : !relax.tensor<[n], f32>
}

// -----

// CHECK: it would overwrite %a0 while it still reads it
relax.func @main(%x: !relax.tensor<[n], f32>) -> !relax.tensor<[n], f32> {
  %a = relax.call_dps "first"(%x) : (!relax.tensor<[n], f32>) -> !relax.tensor<[n], f32>
  %b = relax.call_dps "second"(%a) into(%a : !relax.tensor<[n], f32>) : (!relax.tensor<[n], f32>) -> !relax.tensor<[n], f32>
  relax.return %b : !relax.tensor<[n], f32>
}

// -----

// CHECK: a new buffer is in one of global, shared, local
relax.func @main() -> !relax.tensor<[4], f32> {
  %a = relax.call_dps "first"() in "registers" : () -> !relax.tensor<[4], f32>
  relax.return %a : !relax.tensor<[4], f32>
}

// -----

// CHECK: only a call with one result can be given a buffer
relax.func @main() -> !relax.tensor<[4], f32> {
  %a, %b = relax.call_dps "first"() in "global" : () -> (!relax.tensor<[4], f32>, !relax.tensor<[4], f32>)
  relax.return %a : !relax.tensor<[4], f32>
}

// -----

// A callee that only reads its argument does not keep it alive, and pure branches change places.
// CHECK-LABEL: relax.func @main
// CHECK-NEXT: %a0 = relax.call_dps @copy0
// CHECK-NEXT: %negated0 = relax.call @negate0(%a0)
// CHECK-NEXT: %of_a0 = relax.if
// CHECK: %b0 = relax.call_dps @copy0(%negated0) into(%a0
// CHECK-NEXT: %of_b0 = relax.if
relax.func @main(%x: !relax.tensor<[4], f32>, %c: !relax.tensor<[], i1>) -> (!relax.tensor<[4], f32>, !relax.tensor<[4], f32>, !relax.tensor<[4], f32>) {
  %a = relax.call_dps @copy(%x) : (!relax.tensor<[4], f32>) -> !relax.tensor<[4], f32>
  %negated = relax.call @negate(%a) : (!relax.tensor<[4], f32>) -> !relax.tensor<[4], f32>
  %b = relax.call_dps @copy(%negated) into(%a : !relax.tensor<[4], f32>) : (!relax.tensor<[4], f32>) -> !relax.tensor<[4], f32>
  %of_b = relax.if %c -> !relax.tensor<[4], f32> {
    relax.yield %b : !relax.tensor<[4], f32>
  } else {
    relax.yield %x : !relax.tensor<[4], f32>
  }
  %of_a = relax.if %c -> !relax.tensor<[4], f32> {
    %y = relax.exp %a : (!relax.tensor<[4], f32>) -> !relax.tensor<[4], f32>
    relax.yield %y : !relax.tensor<[4], f32>
  } else {
    relax.yield %x : !relax.tensor<[4], f32>
  }
  relax.return %negated, %of_a, %of_b : !relax.tensor<[4], f32>, !relax.tensor<[4], f32>, !relax.tensor<[4], f32>
}
relax.func private @negate(%x: !relax.tensor<[4], f32>) -> !relax.tensor<[4], f32> {
  %y = relax.neg %x : (!relax.tensor<[4], f32>) -> !relax.tensor<[4], f32>
  relax.return %y : !relax.tensor<[4], f32>
}
te.func @copy(%x: !relax.tensor<[4], f32>) -> !relax.tensor<[4], f32> {
  %y = te.compute (i) -> %x[i] : !relax.tensor<[4], f32>
  te.return %y : !relax.tensor<[4], f32>
}

// -----

// One that returns its argument does.
// CHECK: it overwrites %a0, which relax.return
relax.func @main(%x: !relax.tensor<[4], f32>) -> !relax.tensor<[4], f32> {
  %a = relax.call_dps "first"(%x) : (!relax.tensor<[4], f32>) -> !relax.tensor<[4], f32>
  %same = relax.call @same(%a) : (!relax.tensor<[4], f32>) -> !relax.tensor<[4], f32>
  %b = relax.call_dps "second"(%x) into(%a : !relax.tensor<[4], f32>) : (!relax.tensor<[4], f32>) -> !relax.tensor<[4], f32>
  relax.return %same : !relax.tensor<[4], f32>
}
relax.func private @same(%x: !relax.tensor<[4], f32>) -> !relax.tensor<[4], f32> {
  relax.return %x : !relax.tensor<[4], f32>
}
