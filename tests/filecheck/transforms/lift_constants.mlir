// RUN: anyshape-opt "%s" --split-input-file -p legalize-ops,lift-constants | filecheck "%s"

// The file does not exist: no pass reads a weight's bytes.
// CHECK: relax.func @main(
// CHECK-NEXT: %e0 = relax.constant initialized 0 : !relax.tensor<[4, 2], f32>
// CHECK-NEXT: %y0 = relax.call_dps @add0(%x, %e0)
// CHECK-NEXT: relax.return %y0
// CHECK: relax.func private @init0() -> !relax.tensor<[4, 2], f32> attributes {initializer} {
// CHECK-NEXT: %w0 = relax.constant file<"/no/such/weights.bin", 0, 32>
// CHECK-NEXT: %t0 = relax.call_dps @transpose0(%w0)
// CHECK-NEXT: %e0 = relax.call_dps @exp0(%t0)
// CHECK-NEXT: relax.return %e0
relax.func @main(%x: !relax.tensor<[n, 4, 2], f32>) -> !relax.tensor<[n, 4, 2], f32> {
  %unused = relax.constant [1.0, 2.0] : !relax.tensor<[2], f32>
  %w = relax.constant file<"/no/such/weights.bin", 0, 32> : !relax.tensor<[2, 4], f32>
  %t = relax.transpose %w axes [1, 0] : (!relax.tensor<[2, 4], f32>) -> !relax.tensor<[4, 2], f32>
  %e = relax.exp %t : (!relax.tensor<[4, 2], f32>) -> !relax.tensor<[4, 2], f32>
  %y = relax.add %x, %e : (!relax.tensor<[n, 4, 2], f32>, !relax.tensor<[4, 2], f32>) -> !relax.tensor<[n, 4, 2], f32>
  relax.return %y : !relax.tensor<[n, 4, 2], f32>
}

// -----

// Branches that prepare the same weights share the result.
// CHECK:         relax.func @main(
// CHECK-COUNT-2: relax.constant initialized 0
// CHECK:         relax.func private @init0() -> !relax.tensor<[8], f32> attributes
// CHECK-NEXT:    relax.constant file
// CHECK-NEXT:    relax.call_dps @exp0
// CHECK-NEXT:    relax.return
relax.func @main(%go: !relax.tensor<[], i1>) -> !relax.tensor<[8], f32> {
  %y = relax.if %go -> !relax.tensor<[8], f32> {
    %w = relax.constant file<"/no/such/weights.bin", 0, 32> : !relax.tensor<[8], f32>
    %e = relax.exp %w : (!relax.tensor<[8], f32>) -> !relax.tensor<[8], f32>
    relax.yield %e : !relax.tensor<[8], f32>
  } else {
    %w = relax.constant file<"/no/such/weights.bin", 0, 32> : !relax.tensor<[8], f32>
    %e = relax.exp %w : (!relax.tensor<[8], f32>) -> !relax.tensor<[8], f32>
    relax.yield %e : !relax.tensor<[8], f32>
  }
  relax.return %y : !relax.tensor<[8], f32>
}

// -----

// The work on each constant parameter is outlined, and done once for each weight.
// CHECK:      relax.func private @prepare_w0(%w: {{.*}} {
// CHECK-NEXT:   relax.call_dps @exp0(%w)
// CHECK:      relax.func private @prepare_table0(%table: {{.*}} {
// CHECK:      relax.func private @layer0(%x: {{[^%]*}}%e0: {{[^%]*}}%f0: {{[^%]*}} {
// CHECK-NEXT:   relax.call_dps @add0(%x, %e0)
// CHECK-NEXT:   relax.call_dps @add0(%y0, %f0)
// CHECK:      relax.func @main(
// CHECK-NOT:    @prepare
// CHECK:      relax.func private @init0() -> (!relax.tensor<[2], f32>, !relax.tensor<[2], f32>, !relax.tensor<[2], f32>) attributes
// CHECK:        relax.call @prepare_w0
// CHECK-NEXT:   %table0 = relax.constant
// CHECK-NEXT:   relax.call @prepare_table0
// CHECK-NEXT:   %w0 = relax.constant
// CHECK-NEXT:   relax.call @prepare_w0
// CHECK-NEXT:   relax.return
!T = !relax.tensor<[2], f32>
relax.func private @layer(%x: !T, %w: !T, %table: !T) -> !T attributes {constants = array<i32: 1, 2>} {
  %e = relax.exp %w : (!T) -> !T
  %f = relax.exp %table : (!T) -> !T
  %y = relax.add %x, %e : (!T, !T) -> !T
  %z = relax.add %y, %f : (!T, !T) -> !T
  relax.return %z : !T
}
relax.func @main(%x: !T) -> !T {
  %v = relax.constant [1.0, 2.0] : !T
  %w = relax.constant [3.0, 4.0] : !T
  %table = relax.constant [5.0, 6.0] : !T
  %y = relax.call @layer(%x, %v, %table) : (!T, !T, !T) -> !T
  %z = relax.call @layer(%y, %w, %table) : (!T, !T, !T) -> !T
  relax.return %z : !T
}
