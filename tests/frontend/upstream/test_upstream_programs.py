"""The tensor dialect, control flow and calls, against NumPy."""

import math

import numpy as np
from tests.helpers.support import refused, same
from xdsl.builder import ImplicitBuilder
from xdsl.dialects import builtin, func
from xdsl.dialects.linalg.ops import MatmulOp

import anyshape


def counting(*shape):
    return np.arange(1, math.prod(shape) + 1, dtype=np.float32).reshape(shape)


def test_slices_and_pads(compiled):
    model = compiled("""
    !m = tensor<?x?xf32>
    func.func @main(%x: !m, %row: index, %count: index) -> (tensor<?xf32>, !m, !m, !m, !m, !m) {
      %c0 = arith.constant 0 : index
      %line = tensor.extract_slice %x[%row, 1] [1, %count] [1, 2] : !m to tensor<?xf32>
      %put = tensor.insert_slice %line into %x[0, 0] [1, %count] [1, 2] : tensor<?xf32> into !m
      %framed = tensor.pad %x low[1, %count] high[0, 2] {
      ^bb0(%i: index, %j: index):
        %0 = arith.index_cast %j : index to i32
        %1 = arith.sitofp %0 : i32 to f32
        tensor.yield %1 : f32
      } : !m to !m
      %both = tensor.concat dim(1) %x, %put : (!m, !m) -> !m
      %corner = tensor.extract %x[%c0, %c0] : !m
      %marked = tensor.insert %corner into %x[%row, %count] : !m
      %one = tensor.extract_slice %x[%row, 0] [1, %count] [1, %row] : !m to tensor<1x?xf32>
      %spaced = tensor.cast %one : tensor<1x?xf32> to !m
      return %line, %put, %framed, %both, %marked, %spaced : tensor<?xf32>, !m, !m, !m, !m, !m
    }""")
    x = counting(3, 6)
    for row, count in [(2, 3), (1, 0), (0, 1)]:
        line, put, marked = x[row, 1::2][:count], x.copy(), x.copy()
        put[0, : 2 * count : 2], marked[row, count] = line, x[0, 0]
        framed = np.tile(counting(count + 8) - 1, (4, 1))
        framed[1:, count:-2] = x
        spaced = x[None, row, np.arange(count) * row]
        same(model(x, row, count), (line, put, framed, np.hstack([x, put]), marked, spaced))
    refused(model, x, 3, 1, saying="does not fit on axis 0")
    refused(model, x, 0, 4, saying="does not fit on axis 1")
    refused(model, x, -1, 1, saying="-1")


def test_reshapes(compiled):
    model = compiled("""
    #each = affine_map<(i, j) -> (i, j)>
    !m = tensor<?x?xf32>
    func.func @main(%x: tensor<?x2x?xf32>, %y: !m, %shape: tensor<2xi32>)
        -> (!m, tensor<?x3x?xf32>, !m) {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %c3 = arith.constant 3 : index
      %flat = tensor.collapse_shape %x [[0, 1], [2]] : tensor<?x2x?xf32> into !m
      %sum = linalg.generic {indexing_maps = [#each, #each],
                             iterator_types = ["parallel", "parallel"]}
          ins(%flat : !m) outs(%y : !m) {
      ^bb0(%a: f32, %b: f32):
        %i = linalg.index 0 : index
        %0 = arith.index_cast %i : index to i64
        %1 = arith.sitofp %0 : i64 to f32
        %2 = math.fma %a, %1, %b : f32
        linalg.yield %2 : f32
      } -> !m
      %rows = tensor.dim %sum, %c0 : !m
      %columns = tensor.dim %sum, %c1 : !m
      %third = arith.divui %rows, %c3 : index
      %split = tensor.expand_shape %sum [[0, 1], [2]] output_shape [%third, 3, %columns]
          : !m into tensor<?x3x?xf32>
      %given = tensor.reshape %sum(%shape) : (!m, tensor<2xi32>) -> !m
      return %sum, %split, %given : !m, tensor<?x3x?xf32>, !m
    }""")
    for n, m in [(3, 4), (0, 2), (6, 1)]:
        x, y = counting(n, 2, m), counting(2 * n, m) * 10
        total = x.reshape(y.shape) * (counting(2 * n, 1) - 1) + y
        expected = total, total.reshape(2 * n // 3, 3, m), total.reshape(n, 2 * m)
        same(model(x, y, np.int32([n, 2 * m])), expected)
    refused(model, counting(1, 2, 1), counting(2, 1), np.int32([1, 2]), saying="cannot expand")
    refused(model, counting(3, 2, 1), counting(6, 1), np.int32([2, 2]), saying="cannot reshape")


def test_control_flow_over_tensors(compiled):
    model = compiled("""
    !v = tensor<?xf32>
    !m = tensor<?x?xf32>
    func.func @main(%x: !m, %seed: !v, %least: index) -> (!m, f32, !v, !v) {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %c2 = arith.constant 2 : index
      %zero = arith.constant 0.0 : f32
      %n = tensor.dim %x, %c0 : !m
      %m = tensor.dim %x, %c1 : !m
      %r:2 = scf.for %i = %c1 to %n step %c2 iter_args(%y = %x, %total = %zero) -> (!m, f32) {
        %row = tensor.extract_slice %x[%i, 0] [1, %m] [1, 1] : !m to !v
        %twice = func.call @doubled(%row) : (!v) -> !v
        %next = tensor.insert_slice %twice into %y[%i, 0] [1, %m] [1, 1] : !v into !m
        %first = tensor.extract %twice[%c0] : !v
        %more = arith.addf %total, %first : f32
        scf.yield %next, %more : !m, f32
      }
      %long = scf.while (%so_far = %seed) : (!v) -> !v {
        %length = tensor.dim %so_far, %c0 : !v
        %short = arith.cmpi slt, %length, %least : index
        scf.condition(%short) %so_far : !v
      } do {
      ^bb0(%part: !v):
        %joined = tensor.concat dim(0) %part, %seed : (!v, !v) -> !v
        scf.yield %joined : !v
      }
      %is_empty = arith.cmpi eq, %n, %c0 : index
      %top = scf.if %is_empty -> !v {
        scf.yield %seed : !v
      } else {
        %row = tensor.extract_slice %x[0, 0] [1, %m] [1, 1] : !m to !v
        scf.yield %row : !v
      }
      return %r#0, %r#1, %long, %top : !m, f32, !v, !v
    }
    func.func private @doubled(%x: !v) -> !v {
      %y = arith.addf %x, %x : !v
      return %y : !v
    }""")
    seed = counting(2)
    for n, least in [(5, 5), (0, -3), (1, 2)]:
        x, y = counting(n, 3), counting(n, 3)
        y[1::2] *= 2
        long = np.tile(seed, max(-(-least // 2), 1))
        same(model(x, seed, least), (y, y[1::2, 0].sum(), long, x[0] if n else seed))
    refused(model, counting(2, 0), seed, 0, saying="out of range")


def test_tiles(compiled):
    model = compiled("""
    !m = tensor<?x?xf32>
    !tiles = tensor<?x?x4x2xf32>
    #left = affine_map<(i)[n] -> (n - i, 3)>
    func.func @main(%x: !m, %room: !tiles) -> (!tiles, !m, !m) {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %filler = arith.constant -1.0 : f32
      %tiles = linalg.pack %x padding_value(%filler : f32) outer_dims_perm = [1, 0]
          inner_dims_pos = [1, 0] inner_tiles = [4, 2] into %room : !m -> !tiles
      %back = linalg.unpack %room outer_dims_perm = [1, 0]
          inner_dims_pos = [1, 0] inner_tiles = [4, 2] into %x : !tiles -> !m
      %n = tensor.dim %x, %c0 : !m
      %m = tensor.dim %x, %c1 : !m
      %negated = scf.forall (%i, %j) = (0, 1) to (%n, %m) step (1, 3) shared_outs(%y = %x) -> !m {
        %width = affine.min #left(%j)[%m]
        %part = tensor.extract_slice %y[%i, %j] [1, %width] [1, 1] : !m to tensor<?xf32>
        %new = arith.negf %part : tensor<?xf32>
        scf.forall.in_parallel {
          tensor.parallel_insert_slice %new into %y[%i, %j] [1, %width] [1, 1]
              : tensor<?xf32> into !m
        }
      }
      return %tiles, %back, %negated : !tiles, !m, !m
    }""")
    x, room = counting(3, 9), counting(3, 2, 4, 2)
    tiles = np.pad(x, [(0, 1), (0, 3)], constant_values=-1).reshape(2, 2, 3, 4)
    back = room.transpose(1, 3, 0, 2).reshape(4, 12)[:3, :9]
    same(model(x, room), (tiles.transpose(2, 0, 3, 1), back, np.hstack([x[:, :1], -x[:, 1:]])))
    refused(model, x, room[:2], saying="in these tiles")


def test_control_flow_over_scalars(compiled):
    model = compiled("""
    func.func private @collatz(%start: i32) -> i32 {
      %c0 = arith.constant 0 : i32
      %c1 = arith.constant 1 : i32
      %c3 = arith.constant 3 : i32
      %r:2 = scf.while (%n = %start, %steps = %c0) : (i32, i32) -> (i32, i32) {
        %goes_on = arith.cmpi ne, %n, %c1 : i32
        scf.condition(%goes_on) %n, %steps : i32, i32
      } do {
      ^bb0(%n: i32, %steps: i32):
        %positive = arith.cmpi sgt, %n, %c0 : i32
        cf.assert %positive, "it would never end"
        %odd = arith.trunci %n : i32 to i1
        %next = scf.if %odd -> i32 {
          %0 = arith.muli %n, %c3 : i32
          %1 = arith.addi %0, %c1 : i32
          scf.yield %1 : i32
        } else {
          %0 = arith.shrui %n, %c1 : i32
          scf.yield %0 : i32
        }
        %more = arith.addi %steps, %c1 : i32
        scf.yield %next, %more : i32, i32
      }
      return %r#1 : i32
    }
    func.func private @factorial(%n: i32) -> i32 {
      %c1 = arith.constant 1 : i32
      %done = arith.cmpi sle, %n, %c1 : i32
      %r = scf.if %done -> i32 {
        scf.yield %c1 : i32
      } else {
        %less = arith.subi %n, %c1 : i32
        %rest = func.call @factorial(%less) : (i32) -> i32
        %product = arith.muli %rest, %n : i32
        scf.yield %product : i32
      }
      return %r : i32
    }
    func.func @main(%x: tensor<?xi32>, %n: i32) -> (tensor<?xi32>, i32, i32, i32) {
      %c0 = arith.constant 0 : i32
      %c1 = arith.constant 1 : i32
      %steps = linalg.map ins(%x : tensor<?xi32>) outs(%x : tensor<?xi32>) (%v: i32) {
        %0 = func.call @collatz(%v) : (i32) -> i32
        linalg.yield %0 : i32
      }
      %pair:2 = scf.for %i = %c0 to %n step %c1 iter_args(%a = %c0, %b = %c1) -> (i32, i32) : i32 {
        %sum = arith.addi %a, %b : i32
        scf.yield %b, %sum : i32, i32
      }
      %product = func.call @factorial(%n) : (i32) -> i32
      %case = arith.index_cast %n : i32 to index
      %picked = scf.index_switch %case -> i32
      case 10 {
        %0 = arith.divsi %product, %n : i32
        scf.yield %0 : i32
      }
      default {
        scf.yield %c1 : i32
      }
      return %steps, %pair#0, %product, %picked : tensor<?xi32>, i32, i32, i32
    }""")
    x, steps = np.int32([1, 6, 27]), np.int32([0, 8, 111])
    same(model(x, 10), (steps, 55, math.factorial(10), math.factorial(9)))
    same(model(x, 0), (steps, 0, 1, 1))
    refused(model, x - 1, 1, saying="it would never end")


def test_names_assertions_and_externs(compiled):
    text = """
    !v = tensor<?xf32>
    func.func private @sorted(!v) -> !v
    func.func @main(%x_1: !v, %x_2: !v) -> !v {
      %c0 = arith.constant 0 : index
      %n = tensor.dim %x_1, %c0 : !v
      %m = tensor.dim %x_2, %c0 : !v
      %agree = arith.cmpi eq, %n, %m : index
      cf.assert %agree, "the lengths differ"
      %gap = arith.subf %x_1, %x_2 : !v
      %y = func.call @sorted(%gap) : (!v) -> !v
      return %y : !v
    }"""
    model = compiled(text, externs={"sorted": np.sort})
    assert [port.name for port in model.inputs] in (["x_1", "x_2"], ["arg0", "arg1"])
    same(model(counting(3), counting(3) * 2), np.float32([-3, -2, -1]))
    refused(model, counting(3), counting(2), saying="the lengths differ")


def test_a_module_of_xdsls_own_ops():
    matrix = builtin.TensorType(builtin.f32, [builtin.DYNAMIC_INDEX] * 2)
    function = func.FuncOp("main", ([matrix] * 3, [matrix]))
    with ImplicitBuilder(function.body) as (a, b, c):
        func.ReturnOp(MatmulOp([a, b], [c]))
    module = builtin.ModuleOp([function])
    a, b, c = counting(2, 3), counting(3, 4), counting(2, 4)
    same(anyshape.compile(module)(a, b, c), a @ b + c)
    assert module.body.block.first_op is function
