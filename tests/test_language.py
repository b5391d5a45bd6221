"""Each construct of relax, run natively and compared with NumPy."""

import threading

import numpy as np
import pytest
from memory_use import MEGABYTE, allocated, growth, needs_mallinfo
from numpy.testing import assert_allclose, assert_array_equal
from support import compile_text

from anyshape import CompileError, InputError


def floats(*shape):
    """Small whole numbers, so that sums and products are exact in any order."""
    return np.random.default_rng([7, *shape]).integers(-9, 10, shape).astype(np.float32)


def same(actual, expected):
    if isinstance(expected, tuple):
        assert isinstance(actual, tuple)
        for pair in zip(actual, expected, strict=True):
            same(*pair)
    elif isinstance(expected, int):
        assert actual == expected
    else:
        assert_array_equal(actual, expected, strict=True)


def refused(model, *args, saying):
    with pytest.raises(InputError) as caught:
        model(*args)
    for part in [saying] if isinstance(saying, str) else saying:
        assert part in str(caught.value)


class TestCalls:
    def test_symbols_are_substituted(self):
        # The callee's n and m are the caller's m and n.
        model = compile_text("""
        relax.func private @join(%a: f32[n], %b: f32[m]) -> f32[n + 2 * m] {
          %c = relax.concat %a, %b, %b axis 0 : (f32[n], f32[m], f32[m]) -> f32[n + 2 * m]
          relax.return %c : f32[n + 2 * m]
        }
        relax.func @main(%x: f32[n], %y: f32[m]) -> f32[?] {
          %a = relax.call @join(%y, %x) : (f32[m], f32[n]) -> f32[?]
          %b = relax.call @join(%x, %a) : (f32[n], f32[?]) -> f32[?]
          relax.return %b : f32[?]
        }""")
        assert model.outputs[0].shape == ("m * 2 + n * 5",)
        for n, m in [(2, 3), (0, 1), (0, 0), (40, 1)]:
            x, y = floats(n), floats(m) + 20
            same(model(x, y), np.concatenate([x, y, x, x, y, x, x]))

    def test_the_callee_checks_what_the_caller_cannot_prove(self):
        model = compile_text("""
        relax.func private @sum(%a: f32[k], %b: f32[k]) -> f32[k] where k <= 4 {
          %c = relax.add %a, %b : (f32[k], f32[k]) -> f32[k]
          relax.return %c : f32[k]
        }
        relax.func @main(%x: f32[n], %y: f32[*]) -> f32[n] {
          %z = relax.call @sum(%x, %y) : (f32[n], f32[*]) -> f32[n]
          relax.return %z : f32[n]
        }""")
        refused(model, floats(3), floats(2), saying=["[2]", "k is 3"])
        refused(model, floats(3), floats(3, 1), saying="rank 2")
        refused(model, floats(5), floats(5), saying="<= 4")
        same(model(floats(3), floats(3)), 2 * floats(3))

    def test_a_size_claimed_for_a_result_is_checked(self):
        model = compile_text("""
        relax.func private @second(%a: f32[*], %b: f32[*]) -> f32[*] {
          relax.return %b : f32[*]
        }
        relax.func @main(%x: f32[n], %y: f32[*]) -> f32[n] {
          %z = relax.call @second(%x, %y) : (f32[n], f32[*]) -> f32[n]
          %w = relax.mul %x, %z : (f32[n], f32[n]) -> f32[n]
          relax.return %w : f32[n]
        }""")
        same(model(floats(3), floats(3)), floats(3) ** 2)
        refused(model, floats(3), floats(2), saying="n is 3")

    def test_a_callee_binds_its_own_symbols_and_may_have_no_results(self):
        model = compile_text("""
        relax.func @main(%x: f32[*]) -> f32[?] {
          relax.call @check(%x) : (f32[*]) -> ()
          %y = relax.call @flat(%x) : (f32[*]) -> f32[?]
          %z = relax.neg %y : (f32[?]) -> f32[?]
          relax.return %z : f32[?]
        }
        relax.func @check(%x: f32[a, b]) {
          relax.assert a <= b, "the matrix is tall"
          relax.return
        }
        relax.func @flat(%x: f32[*]) -> f32[?] {
          %m = relax.match_shape %x : f32[*] -> f32[a, b]
          %y = relax.reshape %m to [-1] : (f32[a, b]) -> f32[a * b]
          relax.return %y : f32[a * b]
        }""")
        same(model(floats(2, 3)), -floats(2, 3).ravel())
        refused(model, floats(3, 2), saying="the matrix is tall")


HALVING_SUM = """
relax.func @main(%x: f32[n]) -> f32[] {
  %count = relax.sizes [n] : () -> i64[]
  %two = relax.constant 2 : i64[]
  %small = relax.lt %count, %two : (i64[], i64[]) -> i1[]
  %total = relax.if %small -> f32[] {
    %s = relax.sum %x axes [0] : (f32[n]) -> f32[]
    relax.yield %s : f32[]
  } else {
    %left = relax.slice %x axes [0] from [0] to [n floordiv 2] by [1] : (f32[n]) -> f32[?]
    %right = relax.slice %x axes [0] from [n floordiv 2] to [n] by [1] : (f32[n]) -> f32[?]
    %a = relax.call @main(%left) : (f32[?]) -> f32[]
    %b = relax.call @main(%right) : (f32[?]) -> f32[]
    %s = relax.add %a, %b : (f32[], f32[]) -> f32[]
    relax.yield %s : f32[]
  }
  relax.return %total : f32[]
}"""

PING_PONG = """
relax.func @main(%depth: i64[], %x: f32[n]) -> f32[n] {
  %zero = relax.constant 0 : i64[]
  %done = relax.eq %depth, %zero : (i64[], i64[]) -> i1[]
  %y = relax.if %done -> f32[n] {
    relax.yield %x : f32[n]
  } else {
    %deeper = relax.call @step(%depth, %x) : (i64[], f32[n]) -> f32[n]
    relax.yield %deeper : f32[n]
  }
  relax.return %y : f32[n]
}
relax.func private @step(%depth: i64[], %x: f32[k]) -> f32[k] {
  %one = relax.constant 1 : i64[]
  %rest = relax.sub %depth, %one : (i64[], i64[]) -> i64[]
  %y = relax.call @main(%rest, %x) : (i64[], f32[k]) -> f32[k]
  %z = relax.add %y, %x : (f32[k], f32[k]) -> f32[k]
  relax.return %z : f32[k]
}"""


@pytest.fixture(scope="module")
def ping_pong():
    return compile_text(PING_PONG)


class TestRecursion:
    def test_each_invocation_has_its_own_sizes(self):
        model = compile_text(HALVING_SUM)
        for n in (0, 1, 2, 7, 1000):
            same(model(floats(n)), floats(n).sum())

    def test_mutual(self, ping_pong):
        for depth in (0, 1, 1000):
            same(ping_pong(depth, floats(5)), (depth + 1) * floats(5))

    def test_runaway_recursion_is_an_error(self, ping_pong):
        refused(ping_pong, -1, floats(5), saying="the recursion is too deep")
        same(ping_pong(2, floats(5)), 3 * floats(5))

    def test_on_a_thread_with_a_small_stack(self, ping_pong):
        outcomes = []

        def work():
            for depth in (3, -1):
                try:
                    outcomes.append(ping_pong(depth, floats(5)))
                except InputError as error:
                    outcomes.append(str(error))

        usual = threading.stack_size(256 * 1024)
        try:
            thread = threading.Thread(target=work)
            thread.start()
        finally:
            threading.stack_size(usual)
        thread.join()
        same(outcomes[0], 4 * floats(5))
        assert "too deep" in outcomes[1]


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
        for x in (floats(2, 3), floats(0, 4), floats(33, 1)):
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
        a, b, unfit = floats(2, 3), floats(3, 4), floats(5, 4)
        same(model(True, a, b, floats(5)), (a @ b, np.arange(2, dtype=np.float32)))
        same(model(False, a, unfit, floats(1)), (unfit, floats(1)))
        refused(model, True, a, unfit, floats(5), saying="matmul")
        refused(model, True, a, b, floats(1), saying="n is 1")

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
        y = floats(7)
        for c, x, a in [(True, floats(3), np.tile(floats(3), 2)), (False, floats(2, 4), None)]:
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
        same(model(np.array(True), floats(2)), -floats(2))
        refused(model, np.zeros(0, bool), floats(2), saying="rank 1")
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
            expected = floats(*shape)
            for _ in range(turns):
                expected = np.concatenate([expected, expected.sum(0, keepdims=True)])
            same(model(turns, floats(*shape)), expected)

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
            a, b = floats(2), floats(3) + 20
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
        same(model(2, floats(3), -floats(3)), -floats(3))
        same(model(0, floats(3), floats(2)), floats(3))
        for turns in (1, 2):
            refused(model, turns, floats(3), floats(2), saying="n is 3")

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
        x, y = floats(2, 3, 4), floats()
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
            expected = x = floats(3)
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
        x = floats(5, 2)
        expected = -x
        for _ in range(4):
            expected = expected @ np.array([[0, 1], [-1, 1]], np.float32) - x
        same(compile_text(text)(4, x), expected)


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
        x, ids = floats(2), np.arange(3)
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
        steps = [(floats(1), floats(2) + 20)]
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
        same(model(floats(3), -floats(3)), 2 * floats(3))
        refused(model, floats(3), floats(2), saying=["n is 3", "m is 2"])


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
        x = floats(6)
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
            same(model(floats(*shape)), (floats(*shape), shape))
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
        same(model(floats(12), np.array([2, 3])), -floats(12).reshape(2, 6))
        same(model(floats(0), np.array([0, 3])), floats(0, 6))
        refused(model, floats(12), np.array([2, 3, 1]), saying="rank 3")
        refused(model, floats(12), np.array([-2, -3]), saying="negative size -4")
        refused(model, floats(12), np.array([2, 4]), saying="k is 12")
        refused(model, floats(12), np.ones(1000, np.int64), saying="above the limit")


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
        assert model(floats(2, 2, 3), floats(3, 7)) == (7, 2)
        refused(model, floats(2, 1, 3), floats(3, 7), saying=["[2, 1, 3]", "n is 2"])
        refused(model, floats(2, 2, 4), floats(3, 7), saying="expected [n, n, 3]")
        refused(model, floats(2, 2, 3), floats(2, 7), saying=["y has shape [2, 7]", "axis 0 of x"])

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
            a, b, c = floats(p), floats(s), floats(p + s)
            same(model(a, b, c), (np.concatenate([a, b]) + c).reshape(-1, 8))
        refused(model, floats(260), floats(260), floats(520), saying=["t <= 512", "t is 520"])
        refused(model, floats(3), floats(4), floats(7), saying=["t mod 8 == 0", "t is 7"])
        refused(model, floats(3), floats(4), floats(8), saying=["p is 3", "s is 4", "t is 8"])

    def test_symbols_are_solved(self):
        result = "!relax.shape<[n, m, s]>"
        model = compile_text(f"""
        relax.func @main(%x: f32[3 * m + n], %y: f32[2 * n + 1], %z: f32[t]) -> {result}
            where t == n + s {{
          %r = relax.shape : {result}
          relax.return %r : {result}
        }}""")
        assert model(floats(14), floats(5), floats(3)) == (2, 4, 1)
        assert model(floats(0), floats(1), floats(0)) == (0, 0, 0)
        refused(model, floats(14), floats(6), floats(3), saying="y has shape [6]")
        refused(model, floats(14), floats(0), floats(3), saying="y has shape [0]")
        refused(model, floats(13), floats(5), floats(3), saying="x has shape [13]")
        refused(model, floats(2), floats(11), floats(9), saying="x has shape [2]")
        refused(model, floats(14), floats(5), floats(1), saying="no s satisfies")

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
        x, y = floats(2), floats(3) + 20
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
        for x in (floats(3), floats(1)):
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
        x = floats(3)
        same(model(x, x, 2 * x), 3 * x)
        refused(model, x, floats(2), x, saying="the cell cannot hold")
        refused(model, x, x, floats(2), saying="n is 3")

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
    x, c = floats(5), np.array([1, 2], np.float32)
    for _ in range(2):
        results = model(x)
        for result, expected in zip(
            results, (x, x, x[None], c, -c, -x, -x, -x[:, None]), strict=True
        ):
            same(result, expected)
            result[...] = 99
        same(x, floats(5))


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
            same(model(turns, floats(16)), floats(16) + turns)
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
        x, ids = floats(MEGABYTE // 4), np.array([1, 2])

        def fail_then_succeed():
            refused(model, x, ids + MEGABYTE, floats(2), saying="test.mlir:6:11: index 1048578")
            refused(model, x, ids, floats(3), saying="m is 2")
            assert_allclose(model(x, ids, floats(2))[1], np.exp(x[ids]), rtol=1e-6)

        assert growth(fail_then_succeed) < MEGABYTE
