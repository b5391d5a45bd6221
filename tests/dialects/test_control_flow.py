"""Branches, loops and cells in relax, run natively and compared with NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from tests.helpers.differential import whole_numbers
from tests.helpers.memory_use import MEGABYTE, allocated, growth, needs_mallinfo
from tests.helpers.support import compile_text, refused, same

from anyshape import CompileError


class TestBranches:
    def test_different_shapes_and_ranks(self):
        model = compile_text("""
        relax.func @main(%c: i1[], %x: f32[n, m]) -> (f32[?, ?], f32[*]) {
          %a, %b = relax.if %c -> (f32[?, ?], f32[*]) {
            %t = relax.transpose %x axes [1, 0] : (f32[n, m]) -> f32[m, n]
            %s = relax.sum %x axes [0, 1] : (f32[n, m]) -> f32[]
            relax.yield %t, %s : f32[m, n], f32[]
          } else {
            %t = relax.concat %x, %x axis 1 : (f32[n, m], f32[n, m]) -> f32[n, 2 * m]
            %s = relax.reshape %x to [n, 1, m] : (f32[n, m]) -> f32[n, 1, m]
            relax.yield %t, %s : f32[n, 2 * m], f32[n, 1, m]
          }
          %y = relax.neg %a : (f32[?, ?]) -> f32[?, ?]
          relax.return %y, %b : f32[?, ?], f32[*]
        }""")
        for x in (whole_numbers(2, 3), whole_numbers(0, 4), whole_numbers(33, 1)):
            same(model(True, x), (-x.T, x.sum()))
            same(model(False, x), (-np.tile(x, 2), x[:, None]))

    def test_what_a_branch_requires_stays_in_it(self):
        model = compile_text("""
        relax.func @main(%c: i1[], %a: f32[?, ?], %b: f32[?, ?], %v: f32[n])
            -> (f32[?, ?], f32[?]) {
          %y, %z = relax.if %c -> (f32[?, ?], f32[?]) {
            %p = relax.matmul %a, %b : (f32[?, ?], f32[?, ?]) -> f32[?, ?]
            %r = relax.iota [n - 3] : () -> i64[n - 3]
            %f = relax.cast %r : (i64[n - 3]) -> f32[n - 3]
            relax.yield %p, %f : f32[?, ?], f32[n - 3]
          } else {
            relax.yield %b, %v : f32[?, ?], f32[n]
          }
          relax.return %y, %z : f32[?, ?], f32[?]
        }""")
        a, b, unfit = whole_numbers(2, 3), whole_numbers(3, 4), whole_numbers(5, 4)
        same(model(True, a, b, whole_numbers(5)), (a @ b, np.arange(2, dtype=np.float32)))
        same(model(False, a, unfit, whole_numbers(1)), (unfit, whole_numbers(1)))
        refused(model, True, a, unfit, whole_numbers(5), saying="matmul")
        refused(model, True, a, b, whole_numbers(1), saying="n is 1")

    def test_branches_may_bind_the_same_name(self):
        model = compile_text("""
        relax.func @main(%c: i1[], %x: f32[*], %y: f32[*]) -> (f32[?], f32[?]) {
          %a = relax.if %c -> f32[?] {
            %m = relax.match_shape %x : f32[*] -> f32[k]
            %r = relax.concat %m, %m axis 0 : (f32[k], f32[k]) -> f32[2 * k]
            relax.yield %r : f32[2 * k]
          } else {
            %m = relax.match_shape %x : f32[*] -> f32[2, k]
            %r = relax.reshape %m to [2 * k] : (f32[2, k]) -> f32[2 * k]
            relax.yield %r : f32[2 * k]
          }
          %v = relax.match_shape %y : f32[*] -> f32[k]
          %b = relax.concat %v, %a, %v axis 0 : (f32[k], f32[?], f32[k]) -> f32[?]
          relax.return %a, %b : f32[?], f32[?]
        }""")
        y = whole_numbers(7)
        for c, x, a in [
            (True, whole_numbers(3), np.tile(whole_numbers(3), 2)),
            (False, whole_numbers(2, 4), None),
        ]:
            a = x.ravel() if a is None else a
            same(model(c, x, y), (a, np.concatenate([y, a, y])))

    def test_a_condition_of_unknown_rank_must_be_a_scalar(self):
        text = """
        relax.func @main(%c: i1[*], %x: f32[n]) -> f32[n] {
          %s = relax.match_shape %c : i1[*] -> i1[]
          %y = relax.if %s -> f32[n] {
            %z = relax.neg %x : (f32[n]) -> f32[n]
            relax.yield %z : f32[n]
          } else {
            relax.yield %x : f32[n]
          }
          relax.return %y : f32[n]
        }"""
        model = compile_text(text)
        same(model(np.array(True), whole_numbers(2)), -whole_numbers(2))
        refused(model, np.zeros(0, bool), whole_numbers(2), saying="rank 1")
        with pytest.raises(CompileError, match="scalar"):
            compile_text(text.replace("relax.if %s", "relax.if %c"))


def counted_loop(parameters, carried, results, body, yielded):
    """A function that runs `body` `%turns` times, with `%i` counting down, and returns the rest."""
    names = ", ".join(f"%out{position}" for position in range(len(results)))
    types = ", ".join(results)
    values, value_types = yielded.split(" : ")
    return f"""
    relax.func @main(%turns: i64[], {parameters}) -> ({types}) {{
      %zero = relax.constant 0 : i64[]
      %one = relax.constant 1 : i64[]
      %start = relax.gt %turns, %zero : (i64[], i64[]) -> i1[]
      %last, {names} = relax.loop %start (%i: i64[] = %turns, {carried}) -> (i64[], {types}) {{
        {body}
        %left = relax.sub %i, %one : (i64[], i64[]) -> i64[]
        %again = relax.gt %left, %zero : (i64[], i64[]) -> i1[]
        relax.yield %again, %left, {values} : i1[], i64[], {value_types}
      }}
      relax.return {names} : {types}
    }}"""


class TestLoops:
    def test_a_carried_tensor_grows(self):
        model = compile_text(
            counted_loop(
                "%x: f32[n, d]",
                "%acc: f32[k, d] = %x",
                ["f32[?, d]"],
                """%row = relax.sum %acc axes [0] keepdims : (f32[k, d]) -> f32[1, d]
                %more = relax.concat %acc, %row axis 0 : (f32[k, d], f32[1, d]) -> f32[k + 1, d]""",
                "%more : f32[k + 1, d]",
            )
        )
        for turns, shape in [(0, (2, 3)), (1, (2, 3)), (9, (1, 17)), (3, (0, 2)), (3, (2, 0))]:
            expected = whole_numbers(*shape)
            for _ in range(turns):
                expected = np.concatenate([expected, expected.sum(0, keepdims=True)])
            same(model(turns, whole_numbers(*shape)), expected)

    def test_carried_tensors_swap_and_alias(self):
        model = compile_text(
            counted_loop(
                "%x: f32[n], %y: f32[m]",
                "%a: f32[p] = %x, %b: f32[q] = %y, %c: f32[?] = %x, %d: f32[?] = %x",
                ["f32[?]"] * 4,
                "%ab = relax.concat %a, %b axis 0 : (f32[p], f32[q]) -> f32[p + q]",
                "%b, %ab, %ab, %c : f32[q], f32[p + q], f32[p + q], f32[?]",
            )
        )
        for turns in (0, 1, 2, 10):
            a, b = whole_numbers(2), whole_numbers(3) + 20
            c = d = a
            results = model(turns, a, b)
            for _ in range(turns):
                a, b, c, d = b, np.concatenate([a, b]), np.concatenate([a, b]), c
            same(results, (a, b, c, d))
            assert not np.shares_memory(results[1], results[2])

    def test_a_carried_size_that_is_bound_outside_is_checked(self):
        model = compile_text(
            counted_loop("%x: f32[n], %y: f32[m]", "%a: f32[n] = %x", ["f32[n]"], "", "%y : f32[m]")
        )
        same(model(2, whole_numbers(3), -whole_numbers(3)), -whole_numbers(3))
        same(model(0, whole_numbers(3), whole_numbers(2)), whole_numbers(3))
        for turns in (1, 2):
            refused(model, turns, whole_numbers(3), whole_numbers(2), saying="n is 3")

    def test_the_rank_and_a_shape_are_carried(self):
        model = compile_text(
            counted_loop(
                "%x: f32[*], %y: f32[*], %s: !relax.shape<[n, m]>",
                "%a: f32[*] = %x, %b: f32[*] = %y, %t: !relax.shape<[p, q]> = %s",
                ["f32[*]", "f32[*]", "!relax.shape<[?, ?]>"],
                "%u = relax.shape : !relax.shape<[q, p + q]>",
                "%b, %a, %u : f32[*], f32[*], !relax.shape<[q, p + q]>",
            )
        )
        x, y = whole_numbers(2, 3, 4), whole_numbers()
        same(model(10, x, y, (0, 1)), (x, y, (55, 89)))
        same(model(1, x, y, (0, 1)), (y, x, (1, 1)))
        refused(model, 100, x, y, (0, 1), saying="too large")

    def test_nested_control_flow(self):
        # For each i from `turns` down: if it is odd, append i copies of x; if not, negate.
        body = """
        %two = relax.constant 2 : i64[]
        %half = relax.div %i, %two : (i64[], i64[]) -> i64[]
        %even = relax.mul %half, %two : (i64[], i64[]) -> i64[]
        %odd = relax.lt %even, %i : (i64[], i64[]) -> i1[]
        %next = relax.if %odd -> f32[?] {
          %end, %all = relax.loop %odd (%j: i64[] = %i, %part: f32[t] = %acc) -> (i64[], f32[?]) {
            %longer = relax.concat %part, %x axis 0 : (f32[t], f32[n]) -> f32[t + n]
            %less = relax.sub %j, %one : (i64[], i64[]) -> i64[]
            %more = relax.gt %less, %zero : (i64[], i64[]) -> i1[]
            relax.yield %more, %less, %longer : i1[], i64[], f32[t + n]
          }
          relax.yield %all : f32[?]
        } else {
          %negated = relax.neg %acc : (f32[k]) -> f32[k]
          relax.yield %negated : f32[k]
        }"""
        model = compile_text(
            counted_loop("%x: f32[n]", "%acc: f32[k] = %x", ["f32[?]"], body, "%next : f32[?]")
        )
        for turns in (0, 1, 2, 7):
            expected = x = whole_numbers(3)
            for i in range(turns, 0, -1):
                expected = np.concatenate([expected, *[x] * i]) if i % 2 else -expected
            same(model(turns, x), expected)

    def test_constants_and_outer_values_are_read_on_every_turn(self):
        text = counted_loop(
            "%x: f32[n, 2]",
            "%acc: f32[n, 2] = %outer",
            ["f32[n, 2]"],
            """%w = relax.constant [0.0, 1.0, -1.0, 1.0] : f32[2, 2]
            %p = relax.matmul %acc, %w : (f32[n, 2], f32[2, 2]) -> f32[n, 2]
            %q = relax.add %p, %outer : (f32[n, 2], f32[n, 2]) -> f32[n, 2]""",
            "%q : f32[n, 2]",
        ).replace("%start =", "%outer = relax.neg %x : (f32[n, 2]) -> f32[n, 2]\n%start =")
        x = whole_numbers(5, 2)
        expected = -x
        for _ in range(4):
            expected = expected @ np.array([[0, 1], [-1, 1]], np.float32) - x
        same(compile_text(text)(4, x), expected)


CELL = "!relax.ref<f32[?]>"


class TestCells:
    def test_effects_keep_their_order(self):
        model = compile_text(f"""
        relax.func private @append(%r: {CELL}, %x: f32[k]) {{
          %old = relax.ref_read %r : {CELL} -> f32[?]
          %new = relax.concat %old, %x axis 0 : (f32[?], f32[k]) -> f32[?]
          relax.ref_write %r, %new : {CELL}, f32[?]
          relax.return
        }}
        relax.func @main(%c: i1[], %x: f32[n], %y: f32[m]) -> (f32[?], f32[?], f32[?], f32[?]) {{
          %minus = relax.neg %x : (f32[n]) -> f32[n]
          %r = relax.ref_create %minus : f32[n] -> {CELL}
          %first = relax.ref_read %r : {CELL} -> f32[?]
          %early = relax.neg %first : (f32[?]) -> f32[?]
          relax.call @append(%r, %y) : ({CELL}, f32[m]) -> ()
          %second = relax.ref_read %r : {CELL} -> f32[?]
          relax.if %c {{
            relax.ref_write %r, %y : {CELL}, f32[m]
            relax.yield
          }} else {{
            %again = relax.ref_read %r : {CELL} -> f32[?]
            relax.ref_write %r, %again : {CELL}, f32[?]
            relax.yield
          }}
          relax.call @append(%r, %x) : ({CELL}, f32[n]) -> ()
          %third = relax.ref_read %r : {CELL} -> f32[?]
          %late = relax.add %early, %early : (f32[?], f32[?]) -> f32[?]
          relax.return %first, %second, %third, %late : f32[?], f32[?], f32[?], f32[?]
        }}""")
        x, y = whole_numbers(2), whole_numbers(3) + 20
        second = np.concatenate([-x, y])
        same(model(True, x, y), (-x, second, np.concatenate([y, x]), 2 * x))
        same(model(False, x, y), (-x, second, np.concatenate([second, x]), 2 * x))

    def test_one_cell_under_two_names_and_a_cell_of_a_constant(self):
        model = compile_text(f"""
        relax.func private @cross(%a: {CELL}, %b: {CELL}, %x: f32[k]) -> f32[?] {{
          relax.ref_write %a, %x : {CELL}, f32[k]
          %seen = relax.ref_read %b : {CELL} -> f32[?]
          relax.return %seen : f32[?]
        }}
        relax.func @main(%x: f32[n]) -> (f32[?], f32[?]) {{
          %c = relax.constant [1.0, 2.0] : f32[2]
          %r = relax.ref_create %c : f32[2] -> {CELL}
          %s = relax.ref_create %c : f32[2] -> {CELL}
          %apart = relax.call @cross(%r, %s, %x) : ({CELL}, {CELL}, f32[n]) -> f32[?]
          %together = relax.call @cross(%s, %s, %x) : ({CELL}, {CELL}, f32[n]) -> f32[?]
          relax.return %apart, %together : f32[?], f32[?]
        }}""")
        for x in (whole_numbers(3), whole_numbers(1)):
            same(model(x), (np.array([1, 2], np.float32), x))

    def test_the_size_in_a_cells_type_holds(self):
        cell = "!relax.ref<f32[n]>"
        model = compile_text(f"""
        relax.func private @put(%r: {CELL}, %x: f32[k]) {{
          relax.ref_write %r, %x : {CELL}, f32[k]
          relax.return
        }}
        relax.func @main(%x: f32[n], %y: f32[m], %z: f32[k]) -> f32[n] {{
          %r = relax.ref_create %x : f32[n] -> {cell}
          relax.ref_write %r, %y : {cell}, f32[m]
          relax.call @put(%r, %z) : ({cell}, f32[k]) -> ()
          %v = relax.ref_read %r : {cell} -> f32[n]
          %w = relax.add %v, %x : (f32[n], f32[n]) -> f32[n]
          relax.return %w : f32[n]
        }}""")
        x = whole_numbers(3)
        same(model(x, x, 2 * x), 3 * x)
        refused(model, x, whole_numbers(2), x, saying="the cell cannot hold")
        refused(model, x, x, whole_numbers(2), saying="n is 3")

    def test_a_cell_holds_a_shape(self):
        shape, cell = "!relax.shape<*>", "!relax.ref<!relax.shape<*>>"
        model = compile_text(f"""
        relax.func @main(%a: {shape}, %b: {shape}) -> ({shape}, {shape}) {{
          %r = relax.ref_create %a : {shape} -> {cell}
          %first = relax.ref_read %r : {cell} -> {shape}
          relax.ref_write %r, %b : {cell}, {shape}
          %second = relax.ref_read %r : {cell} -> {shape}
          relax.return %first, %second : {shape}, {shape}
        }}""")
        assert model((1, 2, 3), (4,)) == ((1, 2, 3), (4,))


@needs_mallinfo
class TestMemory:
    def test_a_million_iterations_run_in_constant_memory(self):
        # Each turn allocates in a kernel call, a function, a branch and a cell.
        body = f"""
        %r = relax.ref_create %acc : f32[n] -> {CELL}
        %y = relax.call @plus_one(%acc) : (f32[n]) -> f32[n]
        relax.ref_write %r, %y : {CELL}, f32[n]
        %unused = relax.call @plus_one(%y) : (f32[n]) -> f32[n]
        %ending = relax.eq %i, %one : (i64[], i64[]) -> i1[]
        %next = relax.if %ending -> f32[n] {{
          relax.call_packed "measure"() : () -> ()
          relax.yield %y : f32[n]
        }} else {{
          %z = relax.ref_read %r : {CELL} -> f32[n]
          relax.yield %z : f32[n]
        }}"""
        text = counted_loop("%x: f32[n]", "%acc: f32[n] = %x", ["f32[n]"], body, "%next : f32[n]")
        text += """
        relax.func private @plus_one(%x: f32[k]) -> f32[k] {
          %one = relax.constant 1.0 : f32[]
          %y = relax.add %x, %one : (f32[k], f32[]) -> f32[k]
          relax.return %y : f32[k]
        }"""
        on_the_last_turn = []
        model = compile_text(
            text, externs={"measure": lambda: on_the_last_turn.append(allocated())}
        )
        for turns in (10, 1_000_000):
            same(model(turns, whole_numbers(16)), whole_numbers(16) + turns)
        assert on_the_last_turn[1] - on_the_last_turn[0] < MEGABYTE

    def test_errors_leak_nothing(self):
        # The index is checked in a kernel, and the size by the host, both deep in live frames.
        model = compile_text(f"""
        relax.func private @pick(%x: f32[n], %ids: i64[m]) -> f32[m] {{
          %a = relax.concat %x, %x axis 0 : (f32[n], f32[n]) -> f32[2 * n]
          %r = relax.ref_create %a : f32[2 * n] -> {CELL}
          %b = relax.ref_read %r : {CELL} -> f32[?]
          %y = relax.gather %b, %ids axis 0 : (f32[?], i64[m]) -> f32[m]
          relax.return %y : f32[m]
        }}
        relax.func @main(%x: f32[n], %ids: i64[m], %w: f32[*]) -> (f32[n], f32[m]) {{
          %kept = relax.exp %x : (f32[n]) -> f32[n]
          %y = relax.call @pick(%kept, %ids) : (f32[n], i64[m]) -> f32[m]
          %checked = relax.match_shape %w : f32[*] -> f32[m]
          relax.return %kept, %y : f32[n], f32[m]
        }}""")
        x, ids = whole_numbers(MEGABYTE // 4), np.array([1, 2])

        def fail_then_succeed():
            refused(
                model, x, ids + MEGABYTE, whole_numbers(2), saying="test.mlir:6:11: index 1048577"
            )
            refused(model, x, ids, whole_numbers(3), saying="m is 2")
            assert_allclose(model(x, ids, whole_numbers(2))[1], np.exp(x[ids]), rtol=1e-6)

        assert growth(fail_then_succeed) < MEGABYTE
