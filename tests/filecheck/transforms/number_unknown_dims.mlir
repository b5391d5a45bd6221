// RUN: anyshape-opt "%s" -p number-unknown-dims | filecheck "%s"

// Each unknown gets an id of its own, and keeps it through ops.
// CHECK: @passes_through(%x: !relax.tensor<[?2, ?3], f32>, %y: !relax.tensor<[n, ?4], f32>) -> !relax.tensor<[?3, ?2], f32>
// CHECK-NEXT: relax.exp {{.*}} -> !relax.tensor<[?2, ?3], f32>
// CHECK-NEXT: relax.transpose {{.*}} -> !relax.tensor<[?3, ?2], f32>
// CHECK-NEXT: relax.sum {{.*}} -> !relax.tensor<[?4], f32>
// CHECK-NEXT: relax.call_packed {{.*}} -> !relax.shape<[?2, ?3]>
relax.func @passes_through(%x: !relax.tensor<[?, ?], f32>, %y: !relax.tensor<[n, ?], f32>) -> !relax.tensor<[?, ?], f32> {
  %e = relax.exp %x : (!relax.tensor<[?, ?], f32>) -> !relax.tensor<[?, ?], f32>
  %t = relax.transpose %e axes [1, 0] : (!relax.tensor<[?, ?], f32>) -> !relax.tensor<[?, ?], f32>
  %s = relax.sum %y axes [0] : (!relax.tensor<[n, ?], f32>) -> !relax.tensor<[?], f32>
  %sh = relax.call_packed "vm.builtin.shape_of"(%x) : (!relax.tensor<[?, ?], f32>) -> !relax.shape<*>
  relax.return %t : !relax.tensor<[?, ?], f32>
}

// Ids belong to the function, so they start again. A computed size stays an expression.
// CHECK: @computed(%a: !relax.tensor<[?2], f32>, %b: !relax.tensor<[?3], f32>, %none: !relax.tensor<[0], f32>) -> !relax.tensor<[?2 + ?3], f32>
// CHECK-NEXT: relax.concat %a, %none {{.*}} -> !relax.tensor<[?2], f32>
// CHECK-NEXT: relax.reshape {{.*}} -> !relax.tensor<[?2, 1], f32>
// CHECK-NEXT: relax.reshape {{.*}} -> !relax.tensor<[?2], f32>
// CHECK-NEXT: relax.concat %a, %b {{.*}} -> !relax.tensor<[?2 + ?3], f32>
relax.func @computed(%a: !relax.tensor<[?], f32>, %b: !relax.tensor<[?], f32>, %none: !relax.tensor<[0], f32>) -> !relax.tensor<[?], f32> {
  %plus_zero = relax.concat %a, %none axis 0 : (!relax.tensor<[?], f32>, !relax.tensor<[0], f32>) -> !relax.tensor<[?], f32>
  %column = relax.reshape %a to [-1, 1] : (!relax.tensor<[?], f32>) -> !relax.tensor<[?, 1], f32>
  %times_one = relax.reshape %column to [-1] : (!relax.tensor<[?, 1], f32>) -> !relax.tensor<[?], f32>
  %sum = relax.concat %a, %b axis 0 : (!relax.tensor<[?], f32>, !relax.tensor<[?], f32>) -> !relax.tensor<[?], f32>
  relax.return %sum : !relax.tensor<[?], f32>
}

// An id that is written is kept, and not given out again. Each call's result is new.
// CHECK: @partly_numbered(%a: !relax.tensor<[?3], f32>, %b: !relax.tensor<[?2], f32>)
// CHECK-NEXT: relax.call_packed "f"() : () -> !relax.tensor<[?4], f32>
// CHECK-NEXT: relax.call_packed "f"() : () -> !relax.tensor<[?5], f32>
relax.func @partly_numbered(%a: !relax.tensor<[?], f32>, %b: !relax.tensor<[?2], f32>) {
  %first = relax.call_packed "f"() : () -> !relax.tensor<[?], f32>
  %second = relax.call_packed "f"() : () -> !relax.tensor<[?], f32>
  relax.return
}

// Merging is left to infer-shapes.
// CHECK: @not_merged(%a: !relax.tensor<[?2, ?3], f32>, %b: !relax.tensor<[?4, ?5], f32>) -> !relax.tensor<[?2, ?5], f32>
// CHECK-NEXT: relax.matmul
relax.func @not_merged(%a: !relax.tensor<[?, ?], f32>, %b: !relax.tensor<[?, ?], f32>) -> !relax.tensor<[?, ?], f32> {
  %c = relax.matmul %a, %b : (!relax.tensor<[?, ?], f32>, !relax.tensor<[?, ?], f32>) -> !relax.tensor<[?, ?], f32>
  relax.return %c : !relax.tensor<[?, ?], f32>
}
