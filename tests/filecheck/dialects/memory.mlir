// RUN: %roundtrip
// RUN: filecheck "%s" --input-file "%t.mlir"

builtin.module {
  relax.func @main(%bytes: !relax.shape<[n * 8]>, %matrix: !relax.shape<[n, 2]>, %flat: !relax.shape<[n * 2]>) -> !relax.tensor<[n * 2], f32> attributes {lowered} {
    %scratch = memory.alloc_storage %bytes in "host" : !relax.shape<[n * 8]>
// CHECK: "memory.alloc_storage"(%bytes) <{space = "host", escapes}>
    %storage = memory.alloc_storage %bytes in "host" escapes : !relax.shape<[n * 8]>
// CHECK-NEXT: "memory.alloc_tensor"(%storage, %matrix) <{offset = 0 : i64}>
    %x = memory.alloc_tensor %storage, %matrix offset 0 : !relax.shape<[n, 2]> -> !relax.tensor<[n, 2], f32>
    %y = memory.view %x, %flat : (!relax.tensor<[n, 2], f32>, !relax.shape<[n * 2]>) -> !relax.tensor<[n * 2], f32>
    memory.retain %y : !relax.tensor<[n * 2], f32>
    memory.free %storage : !memory.storage
    memory.free %scratch : !memory.storage
    relax.return %y : !relax.tensor<[n * 2], f32>
  }
}
