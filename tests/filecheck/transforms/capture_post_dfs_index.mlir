// RUN: anyshape-opt "%s" -p capture-post-dfs-index --print-debuginfo -o "%t.mlir"
// RUN: filecheck "%s" --input-file "%t.mlir"
// Running it again replaces the numbers, and does not nest them.
// RUN: anyshape-opt "%t.mlir" -p capture-post-dfs-index --print-debuginfo | diff "%t.mlir" -

// Operands are visited from left to right, whatever the order of the ops. The diamond rejoins at the add.
// CHECK: @diamond(%x: !relax.tensor<[n], f32> loc("index:0:3"
// CHECK-NEXT: relax.exp {{.*}} loc("index:2:3"("{{[^"]*}}capture_post_dfs_index.mlir":{{[0-9]+}}:3)){{$}}
// CHECK-NEXT: relax.neg {{.*}} loc("index:1:3"("left")){{$}}
// CHECK-NEXT: relax.add {{.*}} loc("index:3:4"(
// CHECK-NEXT: relax.return {{.*}} loc("index:4:-1"(
relax.func @diamond(%x: !relax.tensor<[n], f32>) -> !relax.tensor<[n], f32> {
  %right = relax.exp %x : (!relax.tensor<[n], f32>) -> !relax.tensor<[n], f32>
  %left = relax.neg %x : (!relax.tensor<[n], f32>) -> !relax.tensor<[n], f32> loc("left")
  %sum = relax.add %left, %right : (!relax.tensor<[n], f32>, !relax.tensor<[n], f32>) -> !relax.tensor<[n], f32>
  relax.return %sum : !relax.tensor<[n], f32>
}

// What is not reached comes last, in program order. The users of x never rejoin.
// CHECK: @unused(%idle: !relax.tensor<[n], f32> loc("index:3:-1"{{.*}}, %x: !relax.tensor<[n], f32> loc("index:0:-1"
// CHECK-NEXT: relax.constant {{.*}} loc("index:4:-1"(
// CHECK-NEXT: relax.neg {{.*}} loc("index:5:-1"(
// CHECK-NEXT: relax.exp {{.*}} loc("index:1:2"(
// CHECK-NEXT: relax.return {{.*}} loc("index:2:-1"(
relax.func @unused(%idle: !relax.tensor<[n], f32>, %x: !relax.tensor<[n], f32>) -> !relax.tensor<[n], f32> {
  %one = relax.constant 1.0 : !relax.tensor<[], f32>
  %dead = relax.neg %x : (!relax.tensor<[n], f32>) -> !relax.tensor<[n], f32>
  %live = relax.exp %x : (!relax.tensor<[n], f32>) -> !relax.tensor<[n], f32>
  relax.return %live : !relax.tensor<[n], f32>
}

// A value that a region uses counts as used by the op that holds the region.
// CHECK: @nested(%c: !relax.tensor<[], i1> loc("index:0:6"{{.*}}, %x: !relax.tensor<[n], f32> loc("index:1:6"
// CHECK-NEXT: relax.exp {{.*}} loc("index:2:6"(
// CHECK-NEXT: relax.if
// CHECK-NEXT: relax.neg {{.*}} loc("index:3:4"(
// CHECK-NEXT: relax.yield {{.*}} loc("index:4:6"(
// CHECK-NEXT: } else {
// CHECK-NEXT: relax.yield {{.*}} loc("index:5:6"(
// CHECK-NEXT: } loc("index:6:7"(
relax.func @nested(%c: !relax.tensor<[], i1>, %x: !relax.tensor<[n], f32>) -> !relax.tensor<[n], f32> {
  %outer = relax.exp %x : (!relax.tensor<[n], f32>) -> !relax.tensor<[n], f32>
  %y = relax.if %c -> !relax.tensor<[n], f32> {
    %inner = relax.neg %x : (!relax.tensor<[n], f32>) -> !relax.tensor<[n], f32>
    relax.yield %inner : !relax.tensor<[n], f32>
  } else {
    relax.yield %outer : !relax.tensor<[n], f32>
  }
  relax.return %y : !relax.tensor<[n], f32>
}

// Any dialect will do, and stale numbers are replaced.
// CHECK: func.func @foreign(
// CHECK-NEXT: arith.constant 2 {{.*}} loc("index:1:2"("two")){{$}}
// CHECK-NEXT: arith.constant 1 {{.*}} loc("index:0:2"(
// CHECK-NEXT: arith.subi {{.*}} loc("index:2:3"(
func.func @foreign() -> i32 {
  %two = arith.constant 2 : i32 loc("index:40:41"("two"))
  %one = arith.constant 1 : i32
  %difference = arith.subi %one, %two : i32
  func.return %difference : i32
}
