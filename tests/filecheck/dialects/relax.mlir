// RUN: %roundtrip
// RUN: filecheck "%s" --input-file "%t.mlir"

builtin.module {
  relax.func @types(%scalar: !relax.tensor<[], i1>, %ranked: !relax.tensor<[0, n, ?, ?2, n * 2 + 1], f64>, %unranked: !relax.tensor<*, ui8>, %shape: !relax.shape<[n, 4]>, %any: !relax.shape<*>, %nested: !relax.tuple<!relax.tensor<[n], f32>, !relax.tuple<>>) {
    relax.return
  }

// CHECK: where = #dim<conditions [t eq p + s, t le 512]>
  relax.func private @constrained(%x: !relax.tensor<[p, s, t], f32>) -> (!relax.tensor<[p, s, t], f32>, !relax.shape<[p * s]>) where t == p + s and t <= 512 {
// CHECK: "relax.assert"() <{conditions = #dim<conditions [p mod 8 eq 0, 1 le s]>, message = "a \22quoted\22 word"}>
    relax.assert p mod 8 == 0 and 1 <= s, "a \22quoted\22 word"
    %sh = relax.shape : !relax.shape<[p * s]>
    relax.return %x, %sh : !relax.tensor<[p, s, t], f32>, !relax.shape<[p * s]>
  }

  relax.func @spelled(%a: !relax.tensor<[n], f32>) -> !relax.tensor<[n], f32> attributes {inputs = ["input:0"], outputs = ["/y/0"]} {
    relax.return %a : !relax.tensor<[n], f32>
  }

  relax.func @calls(%x: !relax.tensor<*, f32>) -> !relax.tensor<[?], f32> {
// CHECK: "relax.dataflow"() ({
    %out = relax.dataflow -> !relax.tensor<[n * 2], f32> {
      %sh = relax.call_packed "vm.builtin.shape_of"(%x) : (!relax.tensor<*, f32>) -> !relax.shape<*>
      %v = relax.match_shape %x : !relax.tensor<*, f32> -> !relax.tensor<[n], f32>
      %w = relax.call @spelled(%v) : (!relax.tensor<[n], f32>) -> !relax.tensor<[n], f32>
      %y, %z = relax.call_dps "fill"(%w, %sh) : (!relax.tensor<[n], f32>, !relax.shape<*>) -> (!relax.tensor<[n * 2], f32>, !relax.tensor<[], i64>)
      relax.output %y : !relax.tensor<[n * 2], f32>
    }
    relax.call_packed "log"() : () -> ()
    relax.return %out : !relax.tensor<[n * 2], f32>
  }

  relax.func @control(%c: !relax.tensor<[], i1>, %x: !relax.tensor<[n], f32>) -> !relax.tensor<[?], f32> {
    %cell = relax.ref_create %x : !relax.tensor<[n], f32> -> !relax.ref<!relax.tensor<[?], f32>>
// CHECK: "relax.if"(%c) ({
    %chosen = relax.if %c -> !relax.tensor<[?], f32> {
      relax.yield %x : !relax.tensor<[n], f32>
    } else {
      %held = relax.ref_read %cell : !relax.ref<!relax.tensor<[?], f32>> -> !relax.tensor<[?], f32>
      relax.yield %held : !relax.tensor<[?], f32>
    }
    relax.if %c {
      relax.ref_write %cell, %chosen : !relax.ref<!relax.tensor<[?], f32>>, !relax.tensor<[?], f32>
      relax.yield
    } else {
      relax.yield
    }
// CHECK: "relax.loop"(%c, %x) ({
    %grown = relax.loop %c (%acc: !relax.tensor<[k], f32> = %x) -> !relax.tensor<[?], f32> {
      %longer = relax.concat %acc, %x axis 0 : (!relax.tensor<[k], f32>, !relax.tensor<[n], f32>) -> !relax.tensor<[k + n], f32>
      relax.yield %c, %longer : !relax.tensor<[], i1>, !relax.tensor<[k + n], f32>
    }
    %pair = relax.tuple(%c, %grown) : (!relax.tensor<[], i1>, !relax.tensor<[?], f32>) -> !relax.tuple<!relax.tensor<[], i1>, !relax.tensor<[?], f32>>
    %second = relax.tuple_get %pair[1] : !relax.tuple<!relax.tensor<[], i1>, !relax.tensor<[?], f32>> -> !relax.tensor<[?], f32>
    relax.return %second : !relax.tensor<[?], f32>
  }

  relax.func @tensor_ops(%x: !relax.tensor<[n, 4], f32>, %ids: !relax.tensor<[k], i64>) {
    %exp = relax.exp %x : (!relax.tensor<[n, 4], f32>) -> !relax.tensor<[n, 4], f32>
    %lt = relax.lt %x, %exp : (!relax.tensor<[n, 4], f32>, !relax.tensor<[n, 4], f32>) -> !relax.tensor<[n, 4], i1>
    %select = relax.select %lt, %x, %exp : (!relax.tensor<[n, 4], i1>, !relax.tensor<[n, 4], f32>, !relax.tensor<[n, 4], f32>) -> !relax.tensor<[n, 4], f32>
    %cast = relax.cast %x : (!relax.tensor<[n, 4], f32>) -> !relax.tensor<[n, 4], i32>
    %sum = relax.sum %x axes [1] keepdims : (!relax.tensor<[n, 4], f32>) -> !relax.tensor<[n, 1], f32>
    %mean = relax.mean %x axes [0, -1] : (!relax.tensor<[n, 4], f32>) -> !relax.tensor<[], f32>
    %softmax = relax.softmax %x axis -1 : (!relax.tensor<[n, 4], f32>) -> !relax.tensor<[n, 4], f32>
    %transpose = relax.transpose %x axes [1, 0] : (!relax.tensor<[n, 4], f32>) -> !relax.tensor<[4, n], f32>
    %matmul = relax.matmul %x, %transpose : (!relax.tensor<[n, 4], f32>, !relax.tensor<[4, n], f32>) -> !relax.tensor<[n, n], f32>
// CHECK: "relax.reshape"(%x) <{shape = #dim<list [-1, 2]>}>
    %reshape = relax.reshape %x to [-1, 2] : (!relax.tensor<[n, 4], f32>) -> !relax.tensor<[n * 2, 2], f32>
    %expand = relax.expand %sum to [1, k] : (!relax.tensor<[n, 1], f32>) -> !relax.tensor<[n, k], f32>
    %slice = relax.slice %x axes [1] from [3] to [-1] by [-2] : (!relax.tensor<[n, 4], f32>) -> !relax.tensor<[n, 2], f32>
    %gather = relax.gather %x, %ids axis 0 : (!relax.tensor<[n, 4], f32>, !relax.tensor<[k], i64>) -> !relax.tensor<[k, 4], f32>
    %sizes = relax.sizes [n, k * 2] : () -> !relax.tensor<[2], i64>
    %iota = relax.iota [n + 1] : () -> !relax.tensor<[n + 1], i64>
    relax.return
  }
}
