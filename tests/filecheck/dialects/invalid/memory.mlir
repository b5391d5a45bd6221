// RUN: %refuse | filecheck "%s"

// CHECK: the size of a storage is one number of bytes
%size = relax.shape : !relax.shape<[2, 4]>
%storage = memory.alloc_storage %size in "host" : !relax.shape<[2, 4]>

// -----

// CHECK: there is no memory space "tape"
%size = relax.shape : !relax.shape<[8]>
%storage = memory.alloc_storage %size in "tape" : !relax.shape<[8]>

// -----

// CHECK: !relax.shape<[8]> is not the shape of a !relax.tensor<[2, 4], i8>
%size = relax.shape : !relax.shape<[8]>
%storage = memory.alloc_storage %size in "host" : !relax.shape<[8]>
%x = memory.alloc_tensor %storage, %size offset 0 : !relax.shape<[8]> -> !relax.tensor<[2, 4], i8>

// -----

// CHECK: the offset -4 is not a whole number of f32 elements into the storage
%size = relax.shape : !relax.shape<[8]>
%storage = memory.alloc_storage %size in "host" : !relax.shape<[8]>
%x = memory.alloc_tensor %storage, %size offset -4 : !relax.shape<[8]> -> !relax.tensor<[8], f32>

// -----

// CHECK: a view cannot turn i8 into f32
%x = relax.constant 0 : !relax.tensor<[4], i8>
%shape = relax.shape : !relax.shape<[4]>
%y = memory.view %x, %shape : (!relax.tensor<[4], i8>, !relax.shape<[4]>) -> !relax.tensor<[4], f32>

// -----

// CHECK: Unexpected attribute !relax.shape<[4]>
%shape = relax.shape : !relax.shape<[4]>
memory.free %shape : !relax.shape<[4]>

// -----

// CHECK: the arena cannot escape
%size = relax.shape : !relax.shape<[8]>
%storage = memory.alloc_storage %size in "host" escapes arena : !relax.shape<[8]>

// -----

// CHECK: a place is an offset and a number of bytes
%size = relax.shape : !relax.shape<[8]>
%storage = memory.alloc_storage %size in "host" arena : !relax.shape<[8]>
%x = memory.alloc_tensor %storage, %size offset 0 at(%size : !relax.shape<[8]>) : !relax.shape<[8]> -> !relax.tensor<[8], i8>

// -----

// CHECK: only a te.func's results with no buffer named lie in the arena
%x = relax.call_dps "f"() at [0] : () -> !relax.tensor<[8], i8>

// -----

// CHECK: there is one offset for each result
%x = relax.call_dps @f() at [0, 64] : () -> !relax.tensor<[8], i8>

// -----

// CHECK: an arena has one size, and holds the results of its call
%x = relax.call_dps @f() arena [64] : () -> !relax.tensor<[8], i8>
