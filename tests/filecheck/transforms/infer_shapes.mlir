// RUN: anyshape-opt "%s" -p infer-shapes --split-input-file --verify-diagnostics | filecheck "%s"

// An equality is written back into the types, so no assertion is left.
// CHECK: @matmul(%a: !relax.tensor<[?2, ?3], f32>, %b: !relax.tensor<[?3, ?5], f32>) -> !relax.tensor<[?2, ?5], f32>
// CHECK-NEXT: relax.matmul
relax.func @matmul(%a: !relax.tensor<[?, ?], f32>, %b: !relax.tensor<[?, ?], f32>) -> !relax.tensor<[?, ?], f32> {
  %c = relax.matmul %a, %b : (!relax.tensor<[?, ?], f32>, !relax.tensor<[?, ?], f32>) -> !relax.tensor<[?, ?], f32>
  relax.return %c : !relax.tensor<[?, ?], f32>
}

// CHECK: @concat(%a: !relax.tensor<[p, ?2], f32>, %b: !relax.tensor<[s, ?2], f32>) -> !relax.tensor<[p + s, ?2], f32>
// CHECK-NEXT: relax.concat
relax.func @concat(%a: !relax.tensor<[p, ?], f32>, %b: !relax.tensor<[s, ?], f32>) -> !relax.tensor<[?, ?], f32> {
  %c = relax.concat %a, %b axis 0 : (!relax.tensor<[p, ?], f32>, !relax.tensor<[s, ?], f32>) -> !relax.tensor<[?, ?], f32>
  relax.return %c : !relax.tensor<[?, ?], f32>
}

// CHECK: @element_count(%a: !relax.tensor<[n, m], f32>, %b: !relax.tensor<[m * n], f32>) -> !relax.tensor<[n, m], f32>
// CHECK-NEXT: relax.reshape
relax.func @element_count(%a: !relax.tensor<[n, m], f32>, %b: !relax.tensor<[?], f32>) -> !relax.tensor<[?, ?], f32> {
  %c = relax.reshape %b to [n, m] : (!relax.tensor<[?], f32>) -> !relax.tensor<[?, ?], f32>
  relax.return %c : !relax.tensor<[?, ?], f32>
}

// CHECK: @element_count_of_rows(%a: !relax.tensor<[?2], f32>, %b: !relax.tensor<[?2, 4], f32>)
// CHECK-NEXT: relax.reshape
relax.func @element_count_of_rows(%a: !relax.tensor<[?2], f32>, %b: !relax.tensor<[?, 4], f32>) {
  %c = relax.reshape %b to [?2, 2, 2] : (!relax.tensor<[?, 4], f32>) -> !relax.tensor<[?, 2, 2], f32>
  relax.return
}

// CHECK: @matched(%a: !relax.tensor<[n], f32>, %b: !relax.tensor<[n], f32>)
relax.func @matched(%a: !relax.tensor<[n], f32>, %b: !relax.tensor<[?], f32>) {
  %c = relax.match_shape %b : !relax.tensor<[?], f32> -> !relax.tensor<[n], f32>
  relax.return
}

// CHECK: @transitive(%a: !relax.tensor<[?2], f32>, %b: !relax.tensor<[?2], f32>, %c: !relax.tensor<[?2], f32>) -> !relax.tensor<[?2], f32>
// CHECK-NEXT: relax.matmul
// CHECK-NEXT: relax.matmul
// CHECK-NEXT: relax.add
relax.func @transitive(%a: !relax.tensor<[?], f32>, %b: !relax.tensor<[?], f32>, %c: !relax.tensor<[?], f32>) -> !relax.tensor<[?], f32> {
  %bc = relax.matmul %b, %c : (!relax.tensor<[?], f32>, !relax.tensor<[?], f32>) -> !relax.tensor<[], f32>
  %ab = relax.matmul %a, %b : (!relax.tensor<[?], f32>, !relax.tensor<[?], f32>) -> !relax.tensor<[], f32>
  %sum = relax.add %a, %c : (!relax.tensor<[?], f32>, !relax.tensor<[?], f32>) -> !relax.tensor<[?], f32>
  relax.return %sum : !relax.tensor<[?], f32>
}

// CHECK: @product(%x: !relax.tensor<[b, s, 12, 64], f32>) -> !relax.tensor<[b * s, 768], f32>
// CHECK-NEXT: relax.reshape
relax.func @product(%x: !relax.tensor<[b, s, 12, 64], f32>) -> !relax.tensor<[?, ?], f32> {
  %y = relax.reshape %x to [-1, 768] : (!relax.tensor<[b, s, 12, 64], f32>) -> !relax.tensor<[?, ?], f32>
  relax.return %y : !relax.tensor<[?, ?], f32>
}

// Either size may be 1, so broadcasting merges nothing.
// CHECK: @broadcast(%a: !relax.tensor<[?2], f32>, %b: !relax.tensor<[?3], f32>) -> !relax.tensor<[broadcast(?2, ?3)], f32>
// CHECK-NEXT: relax.assert ?2 broadcasts ?3
// CHECK-NEXT: relax.add
relax.func @broadcast(%a: !relax.tensor<[?], f32>, %b: !relax.tensor<[?], f32>) -> !relax.tensor<[?], f32> {
  %c = relax.add %a, %b : (!relax.tensor<[?], f32>, !relax.tensor<[?], f32>) -> !relax.tensor<[?], f32>
  relax.return %c : !relax.tensor<[?], f32>
}

// One is 1 exactly when the other is, so they must be equal.
// CHECK: @one_together(
// CHECK-NEXT: relax.assert {{n == min\(n, 512\)|min\(n, 512\) == n|n <= 512}},
// CHECK-NEXT: relax.add
relax.func @one_together(%a: !relax.tensor<[n], f32>, %b: !relax.tensor<[min(n, 512)], f32>) {
  %c = relax.add %a, %b : (!relax.tensor<[n], f32>, !relax.tensor<[min(n, 512)], f32>) -> !relax.tensor<[?], f32>
  relax.return
}

// What cannot be proved is checked, once, ahead of the op that needs it.
// CHECK: @named(%a: !relax.tensor<[n], f32>, %b: !relax.tensor<[m], f32>)
// CHECK-NEXT: relax.assert {{n == m|m == n}}, "relax.matmul at {{.*}}infer_shapes.mlir:{{.*}}: cannot multiply [n] by [m]"
// CHECK-NEXT: relax.matmul
// CHECK-NEXT: relax.matmul
relax.func @named(%a: !relax.tensor<[n], f32>, %b: !relax.tensor<[m], f32>) {
  %first = relax.matmul %a, %b : (!relax.tensor<[n], f32>, !relax.tensor<[m], f32>) -> !relax.tensor<[], f32>
  %second = relax.matmul %b, %a : (!relax.tensor<[m], f32>, !relax.tensor<[n], f32>) -> !relax.tensor<[], f32>
  relax.return
}

// CHECK: @constrained(
// CHECK-NEXT: relax.concat
// CHECK-NEXT: relax.matmul
relax.func @constrained(%past: !relax.tensor<[p], f32>, %new: !relax.tensor<[s], f32>, %mask: !relax.tensor<[t], f32>) where t == p + s {
  %all = relax.concat %past, %new axis 0 : (!relax.tensor<[p], f32>, !relax.tensor<[s], f32>) -> !relax.tensor<[?], f32>
  %dot = relax.matmul %all, %mask : (!relax.tensor<[?], f32>, !relax.tensor<[t], f32>) -> !relax.tensor<[], f32>
  relax.return
}

// An equality that is found in a branch holds neither in the other one nor afterwards.
// CHECK: @branch(%c: !relax.tensor<[], i1>, %a: !relax.tensor<[?2], f32>, %b: !relax.tensor<[?3], f32>)
// CHECK-NEXT: relax.if
// CHECK-NEXT: relax.assert {{\?2 == \?3|\?3 == \?2}}
// CHECK-NEXT: relax.matmul
// CHECK-NEXT: relax.add {{.*}} -> !relax.tensor<[?2], f32>
// CHECK-NEXT: relax.yield
// CHECK-NEXT: } else {
// CHECK-NEXT: relax.assert ?2 broadcasts ?3
// CHECK: relax.yield
// CHECK-NEXT: }
// CHECK-NEXT: relax.assert ?2 broadcasts ?3
// CHECK-NEXT: relax.add {{.*}} -> !relax.tensor<[broadcast(?2, ?3)], f32>
relax.func @branch(%c: !relax.tensor<[], i1>, %a: !relax.tensor<[?], f32>, %b: !relax.tensor<[?], f32>) {
  relax.if %c {
    %dot = relax.matmul %a, %b : (!relax.tensor<[?], f32>, !relax.tensor<[?], f32>) -> !relax.tensor<[], f32>
    %inside = relax.add %a, %b : (!relax.tensor<[?], f32>, !relax.tensor<[?], f32>) -> !relax.tensor<[?], f32>
    relax.yield
  } else {
    %beside = relax.add %a, %b : (!relax.tensor<[?], f32>, !relax.tensor<[?], f32>) -> !relax.tensor<[?], f32>
    relax.yield
  }
  %after = relax.add %a, %b : (!relax.tensor<[?], f32>, !relax.tensor<[?], f32>) -> !relax.tensor<[?], f32>
  relax.return
}

// A loop's body may not run either, and it binds its carried sizes anew.
// CHECK: @loop(%c: !relax.tensor<[], i1>, %a: !relax.tensor<[?2], f32>, %b: !relax.tensor<[?3], f32>) -> !relax.tensor<[?5], f32>
// CHECK-NEXT: relax.loop %c (%acc0: !relax.tensor<[?4], f32> = %a) -> !relax.tensor<[?5], f32>
// CHECK-NEXT: relax.assert
// CHECK-NEXT: relax.matmul
// CHECK-NEXT: relax.concat {{.*}} -> !relax.tensor<[?3 + ?4], f32>
relax.func @loop(%c: !relax.tensor<[], i1>, %a: !relax.tensor<[?], f32>, %b: !relax.tensor<[?], f32>) -> !relax.tensor<[?], f32> {
  %y = relax.loop %c (%acc: !relax.tensor<[?], f32> = %a) -> !relax.tensor<[?], f32> {
    %dot = relax.matmul %a, %b : (!relax.tensor<[?], f32>, !relax.tensor<[?], f32>) -> !relax.tensor<[], f32>
    %grown = relax.concat %acc, %b axis 0 : (!relax.tensor<[?], f32>, !relax.tensor<[?], f32>) -> !relax.tensor<[?], f32>
    relax.yield %c, %grown : !relax.tensor<[], i1>, !relax.tensor<[?], f32>
  }
  relax.return %y : !relax.tensor<[?], f32>
}

// What both branches agree on is known. The rest is a new unknown.
// CHECK: @joined({{.*}}) -> !relax.tensor<[?2, m], f32>
relax.func @joined(%c: !relax.tensor<[], i1>, %a: !relax.tensor<[n, m], f32>, %b: !relax.tensor<[k, m], f32>) -> !relax.tensor<[?, ?], f32> {
  %y = relax.if %c -> !relax.tensor<[?, ?], f32> {
    relax.yield %a : !relax.tensor<[n, m], f32>
  } else {
    relax.yield %b : !relax.tensor<[k, m], f32>
  }
  relax.return %y : !relax.tensor<[?, ?], f32>
}

// A call substitutes the callee's symbols, even where the caller uses the same names.
// CHECK: @caller({{.*}}) -> !relax.tensor<[m, n * 2 + 2], f32>
relax.func private @callee(%x: !relax.tensor<[m, n], f32>) -> !relax.tensor<[n, m * 2], f32> {
  %y = relax.call_dps "f"(%x) : (!relax.tensor<[m, n], f32>) -> !relax.tensor<[n, m * 2], f32>
  relax.return %y : !relax.tensor<[n, m * 2], f32>
}
relax.func @caller(%x: !relax.tensor<[n + 1, m], f32>) -> !relax.tensor<[?, ?], f32> {
  %y = relax.call @callee(%x) : (!relax.tensor<[n + 1, m], f32>) -> !relax.tensor<[?, ?], f32>
  relax.return %y : !relax.tensor<[?, ?], f32>
}

// k has no value before its match, so it is not written into the types above.
// CHECK: @bound_later(%a: !relax.tensor<[?2], f32>, %b: !relax.tensor<*, f32>)
// CHECK-NEXT: relax.exp %a : (!relax.tensor<[?2], f32>) -> !relax.tensor<[?2], f32>
// CHECK-NEXT: relax.match_shape %b : !relax.tensor<*, f32> -> !relax.tensor<[k], f32>
// CHECK-NEXT: relax.assert
// CHECK-NEXT: relax.matmul
relax.func @bound_later(%a: !relax.tensor<[?], f32>, %b: !relax.tensor<*, f32>) {
  %e = relax.exp %a : (!relax.tensor<[?], f32>) -> !relax.tensor<[?], f32>
  %m = relax.match_shape %b : !relax.tensor<*, f32> -> !relax.tensor<[k], f32>
  %dot = relax.matmul %e, %m : (!relax.tensor<[?], f32>, !relax.tensor<[k], f32>) -> !relax.tensor<[], f32>
  relax.return
}

// -----

// A contradiction names both ops.
// CHECK: relax.matmul at second: cannot multiply
// CHECK-NEXT: relax.matmul at first requires ?2 == 3
relax.func @f(%x: !relax.tensor<[?], f32>, %three: !relax.tensor<[3], f32>, %four: !relax.tensor<[4], f32>) {
  %a = relax.matmul %x, %three : (!relax.tensor<[?], f32>, !relax.tensor<[3], f32>) -> !relax.tensor<[], f32> loc("first")
  %b = relax.matmul %x, %four : (!relax.tensor<[?], f32>, !relax.tensor<[4], f32>) -> !relax.tensor<[], f32> loc("second")
  relax.return
}

// -----

// CHECK: relax.matmul at product: cannot multiply [n + 1] by [n]
// CHECK-NEXT: relax.concat at join gives !relax.tensor<[n + 1], f32>
relax.func @f(%x: !relax.tensor<[n], f32>, %one: !relax.tensor<[1], f32>) {
  %longer = relax.concat %x, %one axis 0 : (!relax.tensor<[n], f32>, !relax.tensor<[1], f32>) -> !relax.tensor<[?], f32> loc("join")
  %dot = relax.matmul %longer, %x : (!relax.tensor<[?], f32>, !relax.tensor<[n], f32>) -> !relax.tensor<[], f32> loc("product")
  relax.return
}
