// RUN: anyshape-opt "%s" --split-input-file -p legalize-ops,find-constant-parameters | filecheck "%s"

// A weight is passed on through one function to another. %b is an input at one call.
// CHECK: relax.func private @inner0({{.*}} attributes {constants = array<i32: 1>}
// CHECK: relax.func private @outer0({{.*}} attributes {constants = array<i32: 1>}
!T = !relax.tensor<[2], f32>
relax.func private @inner(%x: !T, %w: !T) -> !T {
  %y = relax.add %x, %w : (!T, !T) -> !T
  relax.return %y : !T
}
relax.func private @outer(%b: !T, %w: !T) -> !T {
  %e = relax.exp %w : (!T) -> !T
  %y = relax.call @inner(%b, %e) : (!T, !T) -> !T
  relax.return %y : !T
}
relax.func @main(%x: !T) -> (!T, !T) {
  %v = relax.constant [1.0, 2.0] : !T
  %w = relax.constant [3.0, 4.0] : !T
  %y = relax.call @outer(%v, %v) : (!T, !T) -> !T
  %z = relax.call @outer(%x, %w) : (!T, !T) -> !T
  relax.return %y, %z : !T, !T
}

// -----

// A recursive call may pass anything.
// CHECK:     relax.func private @again0(
// CHECK-NOT: constants
!T = !relax.tensor<[2], f32>
relax.func private @again(%w: !T) -> !T {
  %e = relax.exp %w : (!T) -> !T
  %y = relax.call @again(%e) : (!T) -> !T
  relax.return %y : !T
}
relax.func @main() -> !T {
  %w = relax.constant [3.0, 4.0] : !T
  %y = relax.call @again(%w) : (!T) -> !T
  relax.return %y : !T
}
