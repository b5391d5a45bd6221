// RUN: anyshape-opt "%s" --split-input-file -t ptx | filecheck "%s"

// Both inputs are read through the read-only cache, 128 bits at a time where that is allowed.
relax.func @main(%x: !relax.tensor<[n], f32>, %y: !relax.tensor<[n], f32>) -> !relax.tensor<[n], f32> {
  %z = relax.add %x, %y : (!relax.tensor<[n], f32>, !relax.tensor<[n], f32>) -> !relax.tensor<[n], f32>
  relax.return %z : !relax.tensor<[n], f32>
}

// CHECK:         .target sm_80
// CHECK-LABEL:   .entry k0_add_wide0(
// CHECK:         .maxntid 256
// CHECK-COUNT-2: ld.global.nc.{{(v4.b32|v2.b64)}}
// CHECK-NOT:     ld.global
// CHECK:         st.global.{{(v4.b32|v2.b64)}}
// CHECK-LABEL:   .entry k1_add_narrow0(
// CHECK-COUNT-2: ld.global.nc.b32
// CHECK:         st.global.b32

// -----

// A buffer that the kernel writes is read plainly, and the other is not.
te.func @running(%x: !relax.tensor<[n], f32>, %at: !relax.tensor<[n], i64>) -> !relax.tensor<[4], f32> {
  %y = te.serial (y: !relax.tensor<[4], f32>) {
    for i in n {
      y[%at[i]] = y[0] + 1.0
    }
  }
  te.return %y : !relax.tensor<[4], f32>
}
relax.func @main(%x: !relax.tensor<[n], f32>, %at: !relax.tensor<[n], i64>) -> !relax.tensor<[4], f32> {
  %y = relax.call_dps @running(%x, %at) : (!relax.tensor<[n], f32>, !relax.tensor<[n], i64>) -> !relax.tensor<[4], f32>
  relax.return %y : !relax.tensor<[4], f32>
}

// CHECK-LABEL: .entry {{k[0-9]}}_running_serial0(
// CHECK-NOT:   ld.global.nc.b32
// CHECK-DAG:   ld.global.b32
// CHECK-DAG:   ld.global.nc.b64
// CHECK-DAG:   atom.{{.*}}cas
// CHECK-NOT:   ld.global.nc.b32
// CHECK:       ret;

// -----

// A warp holds a row: it is loaded once, and each statistic takes five shuffles.
relax.func @main(%x: !relax.tensor<[n, 384], f32>) -> !relax.tensor<[n, 384], f32> {
  %y = relax.softmax %x axis 1 : (!relax.tensor<[n, 384], f32>) -> !relax.tensor<[n, 384], f32>
  relax.return %y : !relax.tensor<[n, 384], f32>
}

// CHECK-LABEL:    .entry k0_softmax_held_wide0(
// CHECK-COUNT-3:  ld.global.nc.{{(v4.b32|v2.b64)}}
// CHECK-COUNT-10: shfl.sync.bfly
// CHECK-NOT:      {{(ld.global|bar.sync|shfl)}}
// CHECK-COUNT-3:  st.global.{{(v4.b32|v2.b64)}}

// Without vectors it takes two warps, which meet in shared memory.
// CHECK-LABEL:    .entry k1_softmax_held_narrow0(
// CHECK:          st.shared
// CHECK:          bar.sync
// CHECK:          ld.shared

// -----

// The filters run along the depth, and the image across it. Both reach the tensor cores in 16 bits.
relax.func @main(%x: !relax.tensor<[n, 8, h, w], f16>, %f: !relax.tensor<[64, 8, 3, 3], f16>) -> !relax.tensor<[n, 64, ?, ?], f16> {
  %y = relax.conv %x, %f strides [1, 1] dilations [1, 1] pads [1, 1, 1, 1] groups 1 : (!relax.tensor<[n, 8, h, w], f16>, !relax.tensor<[64, 8, 3, 3], f16>) -> !relax.tensor<[n, 64, ?, ?], f16>
  relax.return %y : !relax.tensor<[n, 64, ?, ?], f16>
}

// CHECK-LABEL: .entry k0_conv_squares0(
// CHECK:       ldmatrix.sync.aligned.m8n8.x4.shared.b16
// CHECK:       ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16
// CHECK:       mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32
// CHECK-LABEL: .entry k1_conv_split0(
