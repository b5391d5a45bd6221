// RUN: %refuse | filecheck "%s"

// CHECK: a shape function takes the heap and returns nothing
shape_heap.func @f() {
  shape_heap.return
}

// -----

// CHECK: a shape function takes the heap and returns nothing
shape_heap.func @f(%H: !shape_heap.heap) {
  shape_heap.return %H : !shape_heap.heap
}

// -----

// CHECK: the block must end with shape_heap.return
shape_heap.func @f(%H: !shape_heap.heap) {
}

// -----

// CHECK: a shape function holds only set, check and return
shape_heap.func @f(%H: !shape_heap.heap) {
  shape_heap.call @f(%H)
  shape_heap.return
}

// -----

// CHECK: a shape function reads slots, not the symbol n
shape_heap.func @f(%H: !shape_heap.heap) {
  shape_heap.set H[0] = n
  shape_heap.return
}

// -----

// CHECK: expected a slot, such as H[0]
shape_heap.set n = 1

// -----

// CHECK: a slot cannot be computed from itself
shape_heap.func @f(%H: !shape_heap.heap) {
  shape_heap.set H[0] = H[0]
  shape_heap.return
}

// -----

// CHECK: a slot holds one value
shape_heap.func @f(%H: !shape_heap.heap) {
  "shape_heap.set"() <{slot = 0, value = #dim<list []>}> : () -> ()
  shape_heap.return
}

// -----

// CHECK: there is nothing to check
shape_heap.func @f(%H: !shape_heap.heap) {
  "shape_heap.check"() <{conditions = #dim<conditions []>, message = @m}> : () -> ()
  shape_heap.return
}

// -----

// CHECK: '{n}' is not a message template
shape_heap.message @m "{n}"

// -----

// CHECK: '{0:x}' is not a message template
shape_heap.message @m "{0:x}"

// -----

// CHECK: shape_heap.set at {{.*}}: '{rank}' is not a message template
// Only store_shape has a shape at hand.
shape_heap.func @f(%H: !shape_heap.heap) {
  shape_heap.set H[0] = 1 else @m
  shape_heap.return
}
shape_heap.message @m "{rank}"
%heap = shape_heap.alloc 1
shape_heap.call @f(%heap)

// -----

// CHECK: shape_heap.set at {{.*}}: @missing is not a message
shape_heap.func @f(%H: !shape_heap.heap) {
  shape_heap.set H[0] = 1 else @missing
  shape_heap.return
}
%heap = shape_heap.alloc 1
shape_heap.call @f(%heap)

// -----

// CHECK: a heap has from 0 to 262144 slots
%heap = shape_heap.alloc -1

// -----

// CHECK: shape_heap.load_shape at {{.*}}: slot 0 is read before it is written
%heap = shape_heap.alloc 1
%s = shape_heap.load_shape %heap [0] : !relax.shape<[n]>

// -----

// CHECK: shape_heap.set at {{.*}}: slot 1 is read before it is written
shape_heap.func @f(%H: !shape_heap.heap) {
  shape_heap.set H[0] = H[1]
  shape_heap.return
}
%heap = shape_heap.alloc 2
shape_heap.call @f(%heap)

// -----

// CHECK: shape_heap.load_shape at {{.*}}: slot 2 is read before it is written
// Only one path writes it.
shape_heap.message @m ""
relax.func @f(%c: !relax.tensor<[], i1>, %s: !relax.shape<*>) attributes {lowered} {
  %heap = shape_heap.alloc 3
  relax.if %c {
    shape_heap.store_shape %s, %heap [2] else [@m] : !relax.shape<*>
    relax.yield
  } else {
    relax.yield
  }
  %t = shape_heap.load_shape %heap [2] : !relax.shape<[n]>
  relax.return
}

// -----

// CHECK: shape_heap.store_shape at {{.*}}: slot 3 is read before it is written
// A message reads the slots that it shows.
%s = relax.shape : !relax.shape<[2]>
%heap = shape_heap.alloc 4
shape_heap.store_shape %s, %heap [0] else [@m] : !relax.shape<[2]>
shape_heap.message @m "{3}"

// -----

// CHECK: the heap has no slot 1
%s = relax.shape : !relax.shape<[2]>
%heap = shape_heap.alloc 1
shape_heap.store_shape %s, %heap [1] else [@m] : !relax.shape<[2]>
shape_heap.message @m ""

// -----

// CHECK: expected a message for the rank and one for each check
%s = relax.shape : !relax.shape<[2, 2]>
%heap = shape_heap.alloc 1
shape_heap.store_shape %s, %heap [0, 0] check axes [1] else [@m] : !relax.shape<[2, 2]>

// -----

// CHECK: [5] are not axes of a rank of 1, in order
%s = relax.shape : !relax.shape<[2]>
%heap = shape_heap.alloc 1
"shape_heap.store_shape"(%s, %heap) <{slots = #dim<ints [0]>, checked = #dim<ints [5]>, messages = [@m, @m]}> : (!relax.shape<[2]>, !shape_heap.heap) -> ()

// -----

// CHECK: shape_heap.load_shape at {{.*}}: Expected 1 operand
%heap = shape_heap.alloc 0
%s = "shape_heap.load_shape"() <{slots = #dim<ints []>}> : () -> !relax.shape<[]>

// -----

// CHECK: 0 slots do not make a !relax.shape<[n]>
%heap = shape_heap.alloc 0
%s = shape_heap.load_shape %heap [] : !relax.shape<[n]>

// -----

// CHECK: @missing is not a shape function
%heap = shape_heap.alloc 0
shape_heap.call @missing(%heap)
