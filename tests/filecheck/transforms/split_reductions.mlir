// RUN: anyshape-opt "%s" -p legalize-ops,fuse-ops,split-reductions | filecheck "%s"
// RUN: anyshape-opt "%s" -p legalize-ops,fuse-ops,split-reductions,fuse-ops,split-reductions | filecheck "%s"

// CHECK-LABEL: relax.func @few_results
// CHECK-NEXT: %c0_split_transform = relax.call_dps @[[PARTS:[a-z_0-9]+]](%x) in "global" {{.*}} -> !relax.tensor<[(n + 4095) floordiv 4096], f32>
// CHECK-NEXT: %c0 = relax.call_dps @{{.*}}(%c0_split_transform)
// CHECK-NEXT: relax.return %c0
relax.func @few_results(%x: !relax.tensor<[n], f32>) -> !relax.tensor<[], f32> {
  %e = relax.exp %x : (!relax.tensor<[n], f32>) -> !relax.tensor<[n], f32>
  %c = relax.sum %e axes [0] : (!relax.tensor<[n], f32>) -> !relax.tensor<[], f32>
  relax.return %c : !relax.tensor<[], f32>
}

// These have results enough for all threads, or too little work.
// CHECK-LABEL: relax.func @left_whole
// CHECK-NEXT: %rows0 = relax.call_dps @{{.*}}(%x)
// CHECK-NEXT: %short0 = relax.call_dps @{{.*}}(%y)
relax.func @left_whole(%x: !relax.tensor<[n, m], f32>, %y: !relax.tensor<[100], f32>) -> (!relax.tensor<[n], f32>, !relax.tensor<[], f32>) {
  %rows = relax.sum %x axes [1] : (!relax.tensor<[n, m], f32>) -> !relax.tensor<[n], f32>
  %short = relax.sum %y axes [0] : (!relax.tensor<[100], f32>) -> !relax.tensor<[], f32>
  relax.return %rows, %short : !relax.tensor<[n], f32>, !relax.tensor<[], f32>
}

// What was fused into the reduction stays with the parts.
// CHECK: te.func @[[PARTS]]
// CHECK-NEXT: exp(%in0[i0])
// CHECK-NEXT: (part) -> sum(k0 in min({{.*}}4096{{.*}}), %exp0[k0 + part * 4096])
