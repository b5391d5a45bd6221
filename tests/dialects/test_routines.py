"""The ops that routines define, against NumPy, and the parallel loops that they are made of."""

import itertools

import numpy as np
import pytest
from tests.helpers.support import compile_text, parse

import anyshape
from anyshape import pipeline
from anyshape.dialects import kernel
from anyshape.dialects.function import functions

SHAPES = [(0, 3), (3, 0), (1, 1), (2, 37), (37, 2), (300, 301)]


def program(parameters, results):
    """`results` maps the text of each op, up to its result's type, to that type."""
    lines = [f"%y{i} = relax.{op} -> {type}" for i, (op, type) in enumerate(results.items())]
    names, types = ", ".join(f"%y{i}" for i in range(len(lines))), ", ".join(results.values())
    body = "\n".join([*lines, f"relax.return {names} : {types}"])
    return compile_text(f"relax.func @main({parameters}) -> ({types}) {{ {body} }}", threads=2)


def test_cumulative():
    cases = list(itertools.product((0, 1), ("", "exclusive"), ("", "reverse")))
    ops = [f'cumulative %x "sum" axis {a} {e} {r} : (i32[n, m])' for a, e, r in cases]
    ops.append('cumulative %x "max" axis -1 : (i32[n, m])')
    model = program("%x: i32[n, m]", dict.fromkeys(ops, "i32[n, m]"))
    for shape in SHAPES:
        x = np.random.default_rng(0).integers(-99, 99, shape, np.int32)
        *sums, highest = model(x)
        np.testing.assert_array_equal(highest, np.maximum.accumulate(x, 1))
        for got, (axis, exclusive, reverse) in zip(sums, cases, strict=True):
            flipped = (axis,) if reverse else ()
            want = np.flip(np.cumsum(np.flip(x, flipped), axis), flipped)
            np.testing.assert_array_equal(got, want - x if exclusive else want)


def test_scatters_apply_their_updates_in_order():
    rows, along = "(f32[n, m], i64[k, 1], f32[k, m])", "(f32[n, m], i32[k, m], f32[k, m])"
    ops = [f"scatter %x, %r, %u {by} : {rows}" for by in ("", 'by "sum"')]
    ops += [f"scatter_along %x, %i, %u axis 0 {by} : {along}" for by in ("", 'by "max"')]
    results = dict.fromkeys(ops, "f32[n, m]")
    results["gather_along %x, %i axis 0 : (f32[n, m], i32[k, m])"] = "f32[k, m]"
    model = program("%x: f32[n, m], %r: i64[k, 1], %i: i32[k, m], %u: f32[k, m]", results)
    random = np.random.default_rng(0)
    for n, m, k in [(0, 3, 0), (3, 0, 2), (1, 1, 1), (4, 37, 9), (300, 301, 40)]:
        x, u = random.random((n, m), np.float32), random.random((k, m), np.float32)
        r, i = random.integers(-n, n, (k, 1)), random.integers(-n, n, (k, m), np.int32)
        u[::3, ::5] = np.nan
        want = [x.copy() for _ in ops]
        for turn in range(k):
            want[0][r[turn, 0]] = u[turn]
            want[1][r[turn, 0]] += u[turn]
            want[2][i[turn], np.arange(m)] = u[turn]
            want[3][i[turn], np.arange(m)] = np.maximum(want[3][i[turn], np.arange(m)], u[turn])
        for got, expected in zip(model(x, r, i, u), [*want, x[i, np.arange(m)]], strict=True):
            np.testing.assert_array_equal(got, expected)
    with pytest.raises(anyshape.InputError, match=r"index -301 is out of range .* size 300"):
        model(x, np.full_like(r, -301), i, u)


def test_argsort_is_stable_and_puts_nan_above_all():
    operand = "(f32[n, m])"
    model = program(
        "%x: f32[n, m], %count: f32[k]",
        {
            f"argsort %x axis 0 : {operand}": "i64[n, m]",
            f"argsort %x axis 1 descending : {operand}": "i64[n, m]",
            f"argsort %x axis 1 first [k] : {operand}": "i64[n, k]",
            f"argsort %x axis 1 descending first [k] : {operand}": "i64[n, k]",
        },
    )
    for n, m in [*SHAPES, (2, 50_000)]:
        x = np.random.default_rng(0).integers(-40, 40, (n, m)).astype(np.float32)
        x[x == 7] = np.nan
        finite = np.nan_to_num(x, nan=1000)
        up, down = (np.argsort(keys, 1, stable=True) for keys in (finite, -finite))
        for k in {0, min(m, 1), m // 3, m}:
            want = np.argsort(finite, 0, stable=True), down, up[:, :k], down[:, :k]
            for got, expected in zip(model(x, np.empty(k, np.float32)), want, strict=True):
                np.testing.assert_array_equal(got, expected)
    with pytest.raises(anyshape.InputError, match="cannot take the first k of m elements"):
        model(x[:, :3], np.empty(4, np.float32))


def test_each_turn_of_a_parallel_loop_has_its_own_scalars():
    model = compile_text(
        """
        te.func @rows(%x: i64[n, m]) -> (i64[n], i64[]) {
          %y, %s, %base = te.serial (y: i64[n], s: i64[], base: i64[]) {
            s[] = 5
            base[] = 1000
            parallel i in n {
              for j in m { s[] = s[] + %x[i, j] }
              y[index(i)] = s[] + base[]
            }
          }
          te.return %y, %s : i64[n], i64[]
        }
        relax.func @main(%x: i64[n, m]) -> (i64[n], i64[]) {
          %y, %s = relax.call_dps @rows(%x) : (i64[n, m]) -> (i64[n], i64[])
          relax.return %y, %s : i64[n], i64[]
        }""",
        threads=2,
    )
    for shape in SHAPES:
        x = np.random.default_rng(0).integers(-99, 99, shape)
        y, s = model(x)
        assert (y.tolist(), s) == ((x.sum(1) + 1000).tolist(), 5)


FILLS_ROWS = """
    relax.func @main(%x: f32[n, m], %row: f32[m], %last: i64[1]) -> f32[n, m] {
      %first = relax.sizes [0] : () -> i64[1]
      %any = relax.le %first, %last : (i64[1], i64[1]) -> i1[1]
      %go = relax.reshape %any to [] : (i1[1]) -> i1[]
      %y, %end = relax.loop %go (%rows: f32[n, m] = %x, %at: i64[1] = %first)
          -> (f32[n, m], i64[1]) {
        %filled = relax.scatter %rows, %at, %row by "sum" : (f32[n, m], i64[1], f32[m]) -> f32[n, m]
        %one = relax.sizes [1] : () -> i64[1]
        %next = relax.add %at, %one : (i64[1], i64[1]) -> i64[1]
        %more = relax.le %next, %last : (i64[1], i64[1]) -> i1[1]
        %again = relax.reshape %more to [] : (i1[1]) -> i1[]
        relax.yield %again, %filled, %next : i1[], f32[n, m], i64[1]
      }
      relax.return %y : f32[n, m]
    }"""


def test_a_loop_updates_its_own_copy_of_what_it_carries():
    model, x = compile_text(FILLS_ROWS, threads=1), np.ones((4, 3), np.float32)
    for last in (-1, 2, 3):
        want = 1 + np.outer(np.arange(4) <= last, [1, 2, 3])
        np.testing.assert_array_equal(model(x, np.float32([1, 2, 3]), np.array([last])), want)
    assert (x == 1).all()


def test_an_update_in_place_copies_nothing():
    pipeline.lower(module := parse(FILLS_ROWS))
    scatter = functions(module, kernel.FuncOp)["scatter_in_place0"]
    # Only the updated row is shared among threads.
    assert sum(isinstance(op, kernel.ParallelOp) for op in scatter.walk()) == 1
    assert not any(scatter.args[0].uses)
