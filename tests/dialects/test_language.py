"""Tuples, shapes, scalars and symbols in relax, run natively and compared with NumPy."""

import numpy as np
import pytest
from tests.helpers.differential import whole_numbers
from tests.helpers.support import compile_text, refused, same

from anyshape import CompileError

PAIR = "!relax.tuple<f32[?], f32[?]>"


class TestTuples:
    def test_nested_parameters_and_results(self):
        inner = "!relax.tuple<i64[m], !relax.shape<[n, m]>>"
        outer = f"!relax.tuple<f32[n], {inner}, !relax.tuple<>>"
        result = f"!relax.tuple<{inner}, !relax.tuple<f32[n]>>"
        model = compile_text(f"""
        relax.func @main(%t: {outer}, %k: f32[]) -> ({result}, f32[]) {{
          %x = relax.tuple_get %t[0] : {outer} -> f32[n]
          %rest = relax.tuple_get %t[1] : {outer} -> {inner}
          %y = relax.mul %x, %k : (f32[n], f32[]) -> f32[n]
          %single = relax.tuple(%y) : (f32[n]) -> !relax.tuple<f32[n]>
          %r = relax.tuple(%rest, %single) : ({inner}, !relax.tuple<f32[n]>) -> {result}
          relax.return %r, %k : {result}, f32[]
        }}""")
        x, ids = whole_numbers(2), np.arange(3)
        same(model((x, (ids, (2, 3)), ()), 2.0), (((ids, (2, 3)), (2 * x,)), np.float32(2)))
        assert [port.name for port in model.inputs] == ["t", "k"]
        refused(model, (x, (ids, (2, 4)), ()), 2.0, saying=["t[1][1]", "m is 3", "t[1][0]"])
        refused(model, (x, ids, ()), 2.0, saying="t[1] takes a tuple of 2")
        refused(model, x, 2.0, saying="t takes a tuple of 3")

    def test_through_calls_branches_loops_and_cells(self):
        cell = f"!relax.ref<{PAIR}>"
        model = compile_text(f"""
        relax.func private @step(%t: {PAIR}) -> {PAIR} {{
          %a = relax.tuple_get %t[0] : {PAIR} -> f32[?]
          %b = relax.tuple_get %t[1] : {PAIR} -> f32[?]
          %c = relax.concat %a, %b axis 0 : (f32[?], f32[?]) -> f32[?]
          %r = relax.tuple(%b, %c) : (f32[?], f32[?]) -> {PAIR}
          relax.return %r : {PAIR}
        }}
        relax.func @main(%c: i1[], %t: {PAIR}) -> ({PAIR}, {PAIR}) {{
          %chosen = relax.if %c -> {PAIR} {{
            %u = relax.call @step(%t) : ({PAIR}) -> {PAIR}
            relax.yield %u : {PAIR}
          }} else {{
            relax.yield %t : {PAIR}
          }}
          %cell = relax.ref_create %t : {PAIR} -> {cell}
          %yes = relax.constant true : i1[]
          %no = relax.constant false : i1[]
          %end, %f = relax.loop %yes (%p: {PAIR} = %chosen, %more: i1[] = %yes) -> ({PAIR}, i1[]) {{
            relax.ref_write %cell, %p : {cell}, {PAIR}
            %q = relax.call @step(%p) : ({PAIR}) -> {PAIR}
            relax.yield %more, %q, %no : i1[], {PAIR}, i1[]
          }}
          %before = relax.ref_read %cell : {cell} -> {PAIR}
          relax.return %before, %end : {PAIR}, {PAIR}
        }}""")
        steps = [(whole_numbers(1), whole_numbers(2) + 20)]
        for _ in range(3):
            steps.append((steps[-1][1], np.concatenate(steps[-1])))
        same(model(False, steps[0]), (steps[1], steps[2]))
        same(model(True, steps[0]), (steps[2], steps[3]))

    def test_out_of_a_dataflow_block_with_a_claimed_size(self):
        pair = "!relax.tuple<f32[n], f32[n]>"
        model = compile_text(f"""
        relax.func @main(%x: f32[n], %y: f32[m]) -> f32[n] {{
          %t = relax.dataflow -> {pair} {{
            %u = relax.tuple(%x, %y) : (f32[n], f32[m]) -> {pair}
            relax.output %u : {pair}
          }}
          %b = relax.tuple_get %t[1] : {pair} -> f32[n]
          %z = relax.sub %x, %b : (f32[n], f32[n]) -> f32[n]
          relax.return %z : f32[n]
        }}""")
        same(model(whole_numbers(3), -whole_numbers(3)), 2 * whole_numbers(3))
        refused(model, whole_numbers(3), whole_numbers(2), saying=["n is 3", "m is 2"])


class TestShapesAndScalars:
    def test_shapes_as_arguments_and_results(self):
        model = compile_text("""
        relax.func private @area(%s: !relax.shape<[h, w]>) -> !relax.shape<[h * w]> {
          %r = relax.shape : !relax.shape<[h * w]>
          relax.return %r : !relax.shape<[h * w]>
        }
        relax.func @main(%x: f32[k], %s: !relax.shape<[n, m]>)
            -> (f32[n, m], !relax.shape<[?]>, !relax.shape<[]>, i64[2]) {
          %y = relax.reshape %x to [n, m] : (f32[k]) -> f32[n, m]
          %a = relax.call @area(%s) : (!relax.shape<[n, m]>) -> !relax.shape<[?]>
          %e = relax.shape : !relax.shape<[]>
          %t = relax.sizes [m, n - m] : () -> i64[2]
          relax.return %y, %a, %e, %t : f32[n, m], !relax.shape<[?]>, !relax.shape<[]>, i64[2]
        }""")
        x = whole_numbers(6)
        for shape in ((2, 3), [2, 3], np.array([2, 3], np.int32)):
            same(model(x, shape), (x.reshape(2, 3), (6,), (), np.array([3, -1])))
        refused(model, x, (2, 2), saying="k is 6")
        refused(model, x, (6,), saying="s has rank 1")
        refused(model, x, (-2, -3), saying="s has the negative size -2")
        refused(model, x, [1] * 33, saying="above the limit of 32")
        for wrong in (6, (2.0, 3.0), "23", (2**70, 1), None):
            refused(model, x, wrong, saying="s is a shape")

    def test_scalars(self):
        model = compile_text("""
        relax.func @main(%a: f32[], %b: i8[], %c: i1[]) -> (f32[], i8[], i1[]) {
          %x = relax.add %a, %a : (f32[], f32[]) -> f32[]
          %y = relax.neg %b : (i8[]) -> i8[]
          relax.return %x, %y, %c : f32[], i8[], i1[]
        }""")
        expected = (np.float32(3), np.int8(-5), np.bool_(True))
        same(model(1.5, 5, True), expected)
        same(model(np.float32(1.5), np.int8(5), np.True_), expected)
        same(model(np.array(1.5, np.float32), np.array(5, np.int8), np.array(True)), expected)
        same(model(2, 5, False)[0], np.float32(4))
        refused(model, 1.5, 5.0, True, saying="b is of type float")
        refused(model, 1.5, 300, True, saying="b cannot be read as int8")
        refused(model, 1e300, 5, True, saying="a cannot be read as float32")
        refused(model, 1.5, 5, 1, saying="c is of type int")
        refused(model, np.float64(1.5), 5, True, saying="a has dtype float64")

    def test_unknown_rank(self):
        model = compile_text("""
        relax.func @main(%x: f32[*]) -> (f32[*], !relax.shape<*>) {
          %s = relax.call_packed "vm.builtin.shape_of"(%x) : (f32[*]) -> !relax.shape<*>
          relax.return %x, %s : f32[*], !relax.shape<*>
        }""")
        assert model.inputs[0].shape is None
        for shape in ((), (0,), (2, 3, 4), (1,) * 32):
            same(model(whole_numbers(*shape)), (whole_numbers(*shape), shape))
        refused(model, np.zeros((1,) * 33, np.float32), saying="x has 33 dimensions")

    def test_a_shape_from_a_tensors_values(self):
        model = compile_text("""
        relax.func @main(%x: f32[k], %dims: i64[r]) -> f32[?, ?] {
          %twice = relax.add %dims, %dims : (i64[r], i64[r]) -> i64[r]
          %s = relax.call_packed "vm.builtin.tensor_to_shape"(%twice) : (i64[r]) -> !relax.shape<*>
          %m = relax.match_shape %s : !relax.shape<*> -> !relax.shape<[2 * n, m]>
          %y = relax.reshape %x to [n, m] : (f32[k]) -> f32[n, m]
          %z = relax.neg %y : (f32[n, m]) -> f32[n, m]
          relax.return %z : f32[n, m]
        }""")
        same(model(whole_numbers(12), np.array([2, 3])), -whole_numbers(12).reshape(2, 6))
        same(model(whole_numbers(0), np.array([0, 3])), whole_numbers(0, 6))
        refused(model, whole_numbers(12), np.array([2, 3, 1]), saying="rank 3")
        refused(model, whole_numbers(12), np.array([-2, -3]), saying="negative size -4")
        refused(model, whole_numbers(12), np.array([2, 4]), saying="k is 12")
        refused(model, whole_numbers(12), np.ones(1000, np.int64), saying="above the limit")


class TestSymbols:
    def test_match_shape_binds_then_checks_even_if_unused(self):
        model = compile_text("""
        relax.func @main(%x: f32[*], %y: f32[*]) -> !relax.shape<[?, ?]> {
          %a = relax.match_shape %x : f32[*] -> f32[n, n, 3]
          %s = relax.call_packed "vm.builtin.shape_of"(%y) : (f32[*]) -> !relax.shape<*>
          %b = relax.match_shape %s : !relax.shape<*> -> !relax.shape<[n + 1, m]>
          %r = relax.shape : !relax.shape<[m, n]>
          relax.return %r : !relax.shape<[m, n]>
        }""")
        assert model(whole_numbers(2, 2, 3), whole_numbers(3, 7)) == (7, 2)
        refused(model, whole_numbers(2, 1, 3), whole_numbers(3, 7), saying=["[2, 1, 3]", "n is 2"])
        refused(model, whole_numbers(2, 2, 4), whole_numbers(3, 7), saying="expected [n, n, 3]")
        refused(
            model,
            whole_numbers(2, 2, 3),
            whole_numbers(2, 7),
            saying=["y has shape [2, 7]", "axis 0 of x"],
        )

    def test_an_unknown_that_only_a_constraint_names_keeps_its_number(self):
        model = compile_text("""
        relax.func @main(%x: f32[?], %y: f32[n]) -> i64[] where n == 2 * ?2 {
          %half = relax.sizes [?2] : () -> i64[]
          relax.return %half : i64[]
        }""")
        assert model(whole_numbers(1), whole_numbers(6)) == 3

    def test_constraints(self):
        model = compile_text("""
        relax.func @main(%a: f32[p], %b: f32[s], %c: f32[t]) -> f32[?, 8]
            where t <= 512 and t mod 8 == 0 and t == p + s {
          %ab = relax.concat %a, %b axis 0 : (f32[p], f32[s]) -> f32[p + s]
          %y = relax.add %ab, %c : (f32[p + s], f32[t]) -> f32[?]
          %z = relax.reshape %y to [-1, 8] : (f32[?]) -> f32[?, 8]
          relax.return %z : f32[?, 8]
        }""")
        for p, s in ((3, 5), (0, 0), (512, 0)):
            a, b, c = whole_numbers(p), whole_numbers(s), whole_numbers(p + s)
            same(model(a, b, c), (np.concatenate([a, b]) + c).reshape(-1, 8))
        refused(
            model,
            whole_numbers(260),
            whole_numbers(260),
            whole_numbers(520),
            saying=["t <= 512", "t is 520"],
        )
        refused(
            model,
            whole_numbers(3),
            whole_numbers(4),
            whole_numbers(7),
            saying=["t mod 8 == 0", "t is 7"],
        )
        refused(
            model,
            whole_numbers(3),
            whole_numbers(4),
            whole_numbers(8),
            saying=["p is 3", "s is 4", "t is 8"],
        )

    def test_symbols_are_solved(self):
        result = "!relax.shape<[n, m, s]>"
        model = compile_text(f"""
        relax.func @main(%x: f32[3 * m + n], %y: f32[2 * n + 1], %z: f32[t]) -> {result}
            where t == n + s {{
          %r = relax.shape : {result}
          relax.return %r : {result}
        }}""")
        assert model(whole_numbers(14), whole_numbers(5), whole_numbers(3)) == (2, 4, 1)
        assert model(whole_numbers(0), whole_numbers(1), whole_numbers(0)) == (0, 0, 0)
        refused(
            model, whole_numbers(14), whole_numbers(6), whole_numbers(3), saying="y has shape [6]"
        )
        refused(
            model, whole_numbers(14), whole_numbers(0), whole_numbers(3), saying="y has shape [0]"
        )
        refused(
            model, whole_numbers(13), whole_numbers(5), whole_numbers(3), saying="x has shape [13]"
        )
        refused(
            model, whole_numbers(2), whole_numbers(11), whole_numbers(9), saying="x has shape [2]"
        )
        refused(
            model, whole_numbers(14), whole_numbers(5), whole_numbers(1), saying="no s satisfies"
        )

    @pytest.mark.parametrize("size", ["n * n", "n + m", "n floordiv 2", "n * m"])
    def test_an_unsolvable_symbol_is_named(self, size):
        with pytest.raises(CompileError, match=r"cannot solve .* for (m and )?n"):
            compile_text(f"relax.func @main(%x: f32[{size}]) {{ relax.return }}")

    def test_sizes_that_cannot_be(self):
        model = compile_text("""
        relax.func @main(%s: !relax.shape<[a, b, c]>) -> (f32[?, ?], !relax.shape<[?]>) {
          %one = relax.constant 1.0 : f32[]
          %y = relax.expand %one to [a - 1, b] : (f32[]) -> f32[a - 1, b]
          %q = relax.shape : !relax.shape<[a floordiv c]>
          relax.return %y, %q : f32[a - 1, b], !relax.shape<[a floordiv c]>
        }""")
        refused(model, (0, 1, 1), saying="a is 0")
        refused(model, (3, 1, 0), saying="c is 0")
        refused(model, (2**32 + 1, 2**32, 1), saying="too large")
        refused(model, (2**31 + 1, 2**31, 1), saying="too large")
        refused(model, (2**30 + 1, 2**30, 1), saying="cannot allocate")
        same(model((3, 2, 2)), (np.ones((2, 2), np.float32), (1,)))


def test_results_share_memory_with_nothing():
    types = "f32[n], f32[n], f32[1, n], f32[2], f32[2], f32[n], f32[n], f32[n, 1]"
    model = compile_text(f"""
    relax.func @main(%x: f32[n]) -> ({types}) {{
      %view = relax.reshape %x to [1, n] : (f32[n]) -> f32[1, n]
      %c = relax.constant [1.0, 2.0] : f32[2]
      %folded = relax.neg %c : (f32[2]) -> f32[2]
      %y = relax.neg %x : (f32[n]) -> f32[n]
      %column = relax.reshape %y to [n, 1] : (f32[n]) -> f32[n, 1]
      relax.return %x, %x, %view, %c, %folded, %y, %y, %column : {types}
    }}""")
    x, c = whole_numbers(5), np.array([1, 2], np.float32)
    for _ in range(2):
        results = model(x)
        for result, expected in zip(
            results, (x, x, x[None], c, -c, -x, -x, -x[:, None]), strict=True
        ):
            same(result, expected)
            result[...] = 99
        same(x, whole_numbers(5))
