// RUN: anyshape-opt "%s" -p plan-memory | filecheck "%s"
// RUN: anyshape-opt "%s" -p plan-memory,plan-memory,lower-shapes,lower-allocs,insert-frees,schedule-cpu | filecheck "%s" --check-prefix=LOW

// An input that an output may overwrite is not read-only, and neither is `noalias`.
// LOW: kernel.func @flip0(
// LOW-NOT: overlapping
// LOW: kernel.func @exp0(
// LOW-SAME: overlapping
te.func @flip0(%x: !relax.tensor<[n, 16], f32>) -> !relax.tensor<[n, 16], f32> {
  %y = te.compute (i, j) -> %x[i, 15 - j] : !relax.tensor<[n, 16], f32>
  te.return %y : !relax.tensor<[n, 16], f32>
}
te.func @exp0(%x: !relax.tensor<[n, 16], f32>) -> !relax.tensor<[n, 16], f32> {
  %y = te.compute (i, j) -> exp(%x[i, j]) : !relax.tensor<[n, 16], f32>
  te.return %y : !relax.tensor<[n, 16], f32>
}
te.func @share0(%x: !relax.tensor<[n, 16], f32>) -> !relax.tensor<[n, 16], f32> {
  %y = te.compute (i, j) -> %x[i, j] / sum(k in 16, %x[i, k]) : !relax.tensor<[n, 16], f32>
  te.return %y : !relax.tensor<[n, 16], f32>
}
te.func @add0(%x: !relax.tensor<[n, 16], f32>, %z: !relax.tensor<[m, 16], f32>) -> !relax.tensor<[n, 16], f32> {
  %y = te.compute (i, j) -> %x[i, j] + sum(k in m, %z[k, j]) : !relax.tensor<[n, 16], f32>
  te.return %y : !relax.tensor<[n, 16], f32>
}

// A chain needs two places. Elementwise work is in place, a reduction is not, and a result has its
// own storage.
// CHECK: relax.func @chain(
// CHECK-NEXT: @flip0(%x) arena [n * 128] at [0] :
// CHECK-NEXT: @exp0(%a0) at [0] :
// CHECK-NEXT: @share0(%b0) at [n * 64] :
// CHECK-NEXT: @flip0(%c0) at [0] :
// CHECK-NEXT: @flip0(%d0) :
// LOW: relax.func @chain(
// LOW: %arena0 = memory.alloc_storage %{{.*}} in "host" arena : !relax.shape<[n * 128]>
// LOW: %c0 = memory.alloc_tensor %arena0, %{{.*}} offset 0 at(%{{.*}} : !relax.shape<[n * 64, n * 64]>)
// LOW-NOT: memory.free
// LOW: relax.return
relax.func @chain(%x: !relax.tensor<[n, 16], f32>) -> !relax.tensor<[n, 16], f32> {
  %a = relax.call_dps @flip0(%x) : (!relax.tensor<[n, 16], f32>) -> !relax.tensor<[n, 16], f32>
  %b = relax.call_dps @exp0(%a) : (!relax.tensor<[n, 16], f32>) -> !relax.tensor<[n, 16], f32>
  %c = relax.call_dps @share0(%b) : (!relax.tensor<[n, 16], f32>) -> !relax.tensor<[n, 16], f32>
  %d = relax.call_dps @flip0(%c) : (!relax.tensor<[n, 16], f32>) -> !relax.tensor<[n, 16], f32>
  %e = relax.call_dps @flip0(%d) : (!relax.tensor<[n, 16], f32>) -> !relax.tensor<[n, 16], f32>
  relax.return %e : !relax.tensor<[n, 16], f32>
}

// A view keeps its tensor live, so that is not overwritten.
// CHECK: relax.func @view(
// CHECK-NEXT: @flip0(%x) arena [n * 128] at [0] :
// CHECK: @exp0(%a0) at [n * 64] :
relax.func @view(%x: !relax.tensor<[n, 16], f32>) -> !relax.tensor<[n, 16], f32> {
  %a = relax.call_dps @flip0(%x) : (!relax.tensor<[n, 16], f32>) -> !relax.tensor<[n, 16], f32>
  %v = relax.reshape %a to [-1, 16] : (!relax.tensor<[n, 16], f32>) -> !relax.tensor<[n, 16], f32>
  %b = relax.call_dps @exp0(%a) : (!relax.tensor<[n, 16], f32>) -> !relax.tensor<[n, 16], f32>
  %y = relax.call_dps @add0(%b, %v) : (!relax.tensor<[n, 16], f32>, !relax.tensor<[n, 16], f32>) -> !relax.tensor<[n, 16], f32>
  relax.return %y : !relax.tensor<[n, 16], f32>
}

// Sizes that cannot be compared still share a slot.
// CHECK: relax.func @unrelated(
// CHECK-NEXT: @flip0(%x) arena {{.*}}max({{.*}} at [0] :
// CHECK-NEXT: @flip0(%a0) :
// CHECK-NEXT: @flip0(%z) at [0] :
relax.func @unrelated(%x: !relax.tensor<[n, 16], f32>, %z: !relax.tensor<[m, 16], f32>) -> (!relax.tensor<[n, 16], f32>, !relax.tensor<[m, 16], f32>) {
  %a = relax.call_dps @flip0(%x) : (!relax.tensor<[n, 16], f32>) -> !relax.tensor<[n, 16], f32>
  %b = relax.call_dps @flip0(%a) : (!relax.tensor<[n, 16], f32>) -> !relax.tensor<[n, 16], f32>
  %c = relax.call_dps @flip0(%z) : (!relax.tensor<[m, 16], f32>) -> !relax.tensor<[m, 16], f32>
  %d = relax.call_dps @flip0(%c) : (!relax.tensor<[m, 16], f32>) -> !relax.tensor<[m, 16], f32>
  relax.return %b, %d : !relax.tensor<[n, 16], f32>, !relax.tensor<[m, 16], f32>
}

// The arena is asked for again once a size is bound. What lives across that point, and what an
// extern sees, has its own storage.
// CHECK: relax.func @midway(
// CHECK-NEXT: @flip0(%x) arena [n * 64] at [0] :
// CHECK-NEXT: @flip0(%a0) :
// CHECK-NEXT: @flip0(%x) :
// CHECK: relax.match_shape
// CHECK-NEXT: @flip0(%kept0) arena [k * 64] at [0] :
relax.func @midway(%x: !relax.tensor<[n, 16], f32>) -> !relax.tensor<[n, 16], f32> {
  %a = relax.call_dps @flip0(%x) : (!relax.tensor<[n, 16], f32>) -> !relax.tensor<[n, 16], f32>
  %b = relax.call_dps @flip0(%a) : (!relax.tensor<[n, 16], f32>) -> !relax.tensor<[n, 16], f32>
  %c = relax.call_dps @flip0(%x) : (!relax.tensor<[n, 16], f32>) -> !relax.tensor<[n, 16], f32>
  %some = relax.call_packed "filter"(%c) : (!relax.tensor<[n, 16], f32>) -> !relax.tensor<[?, 16], f32>
  %kept = relax.match_shape %some : !relax.tensor<[?, 16], f32> -> !relax.tensor<[k, 16], f32>
  %d = relax.call_dps @flip0(%kept) : (!relax.tensor<[k, 16], f32>) -> !relax.tensor<[k, 16], f32>
  %y = relax.call_dps @add0(%b, %d) : (!relax.tensor<[n, 16], f32>, !relax.tensor<[k, 16], f32>) -> !relax.tensor<[n, 16], f32>
  relax.return %y : !relax.tensor<[n, 16], f32>
}

// A loop's body has the arena to itself. What it reads from outside or carries is counted.
// CHECK: relax.func @loop(
// CHECK-NEXT: @flip0(%x) :
// CHECK: @flip0(%acc0) arena [k * 64] at [0] :
// CHECK-NEXT: @add0(%t0, %a0) :
relax.func @loop(%c: !relax.tensor<[], i1>, %x: !relax.tensor<[n, 16], f32>) -> !relax.tensor<[?, 16], f32> {
  %a = relax.call_dps @flip0(%x) : (!relax.tensor<[n, 16], f32>) -> !relax.tensor<[n, 16], f32>
  %y = relax.loop %c (%acc: !relax.tensor<[k, 16], f32> = %x) -> !relax.tensor<[?, 16], f32> {
    %t = relax.call_dps @flip0(%acc) : (!relax.tensor<[k, 16], f32>) -> !relax.tensor<[k, 16], f32>
    %next = relax.call_dps @add0(%t, %a) : (!relax.tensor<[k, 16], f32>, !relax.tensor<[n, 16], f32>) -> !relax.tensor<[k, 16], f32>
    relax.yield %c, %next : !relax.tensor<[], i1>, !relax.tensor<[k, 16], f32>
  }
  relax.return %y : !relax.tensor<[?, 16], f32>
}
