"""Kernels that a user writes in `te`, against NumPy."""

import numpy as np
import pytest
from tests.helpers.differential import Program, assert_agrees, fenced, grid, small, softmax
from tests.helpers.support import compile_text

from anyshape import InputError

SIZES = [*grid(n=(0, 1, 2, 9), m=(0, 1, 3, 7, 8, 9, 16, 17, 33, 70)), {"n": 131, "m": 257}]


def window_sums(x):
    n, m = x.shape
    return sum(np.pad(x, 1)[i : i + n, j : j + m] for i in range(3) for j in range(3))


def correlated(x):
    """Each row against the taps 1, 2 and 3."""
    width = max(x.shape[1] - 2, 0)
    return sum(x[:, k : k + width] * (k + 1) for k in range(3))


def at(x):
    return np.indices(x.shape)


# The result's type, its element, and NumPy's way to it. %x is f32[n, m].
KERNELS = {
    "shift": (
        "f32[n, m]",
        "(i, j) -> when(j >= 1, %x[i, j - 1], 0.0)",
        lambda x: np.pad(x, ((0, 0), (1, 0)))[:, :-1],
    ),
    "lower_triangle": ("f32[n, m]", "(i, j) -> when(j <= i, %x[i, j], 0.0)", np.tril),
    "diagonal_only": (
        "f32[n, m]",
        "(i, j) -> when(i == j, %x[i, i], 5.0)",
        lambda x: np.where(np.eye(*x.shape), x, np.float32(5)),
    ),
    "choice_by_row": (
        "f32[n, m]",
        "(i, j) -> when(i mod 2 == 0, %x[i, j], %x[i - 1, 0])",
        lambda x: np.where(at(x)[0] % 2, np.roll(x, 1, 0)[:, :1], x),
    ),
    "padding": (
        "f32[n + 2, m + 2]",
        "(i, j) -> when(i >= 1, when(i <= n, when(j >= 1, when(j <= m, %x[i - 1, j - 1], 0.0),"
        " 0.0), 0.0), 0.0)",
        lambda x: np.pad(x, 1),
    ),
    "stencil": (
        "f32[n, m]",
        "(i, j) -> sum(a in 3, sum(b in 3, when(i + a >= 1, when(i + a <= n, when(j + b >= 1,"
        " when(j + b <= m, %x[i + a - 1, j + b - 1], 0.0), 0.0), 0.0), 0.0)))",
        window_sums,
    ),
    "correlation": (
        "f32[n, max(m - 2, 0)]",
        "(i, j) -> sum(k in 3, %x[i, j + k] * f32(index(k + 1)))",
        correlated,
    ),
    "clamped_edges": (
        "f32[n, m]",
        "(i, j) -> %x[i, min(j + 1, m - 1)] - %x[i, max(j - 1, 0)]",
        lambda x: np.hstack([x[:, 1:], x[:, -1:]]) - np.hstack([x[:, :1], x[:, :-1]]),
    ),
    "roll": (
        "f32[n, m]",
        "(i, j) -> %x[(i + 1) mod n, (j - 3) mod m]",
        lambda x: np.roll(x, (-1, 3), (0, 1)),
    ),
    "tile": ("f32[2 * n, 3 * m]", "(i, j) -> %x[i mod n, j mod m]", lambda x: np.tile(x, (2, 3))),
    "repeat": ("f32[n, 4 * m]", "(i, j) -> %x[i, j floordiv 4]", lambda x: np.repeat(x, 4, 1)),
    "flatten": ("f32[n * m]", "(i) -> %x[i mod n, i floordiv n]", lambda x: x.T.ravel()),
    "flip": ("f32[n, m]", "(i, j) -> %x[n - 1 - i, m - 1 - j]", np.flip),
    "pooling": (
        "f32[n, m floordiv 2]",
        "(i, j) -> max(k in 2, %x[i, 2 * j + k])",
        lambda x: np.maximum(x[:, :-1:2], x[:, 1::2]),
    ),
    "prefix_along_rows": (
        "f32[n, m]",
        "(i, j) -> sum(k in j + 1, %x[i, k])",
        lambda x: x.cumsum(1),
    ),
    "prefix_down_columns": (
        "f32[n, m]",
        "(i, j) -> sum(k in i, %x[k, j])",
        lambda x: x.cumsum(0) - x,
    ),
    "suffix_maximum": (
        "f32[n, m]",
        "(i, j) -> max(k in m - j, %x[i, j + k])",
        lambda x: np.maximum.accumulate(x[:, ::-1], 1)[:, ::-1],
    ),
    "extent_below_zero": (
        "f32[n, m]",
        "(i, j) -> sum(k in j - 2, %x[i, j])",
        lambda x: x * np.maximum(at(x)[1] - 2, 0).astype(x.dtype),
    ),
    "triangle_total": (
        "f32[]",
        "() -> sum(i in n, sum(j in min(i + 1, m), %x[i, j]))",
        lambda x: np.tril(x).sum(),
    ),
    "triangle_by_columns": (
        "f32[]",
        "() -> sum(j in m, sum(i in min(j + 1, n), %x[i, j]))",
        lambda x: np.triu(x).sum(),
    ),
    "maximum_of_sums": (
        "f32[]",
        "() -> max(j in m, sum(i in n, %x[i, j]))",
        lambda x: x.sum(0).max(initial=-np.inf),
    ),
    "row_and_column_statistics": (
        "f32[n, m]",
        "(i, j) -> %x[i, j] - max(k in m, %x[i, k]) + sum(k in n, %x[k, j])",
        lambda x: x - x.max(1, keepdims=True, initial=-9) + x.sum(0),
    ),
    "nested_statistics": (
        "f32[n]",
        "(i) -> sum(j in m, %x[i, j] - max(k in m, %x[i, k]))",
        lambda x: (x - x.max(1, keepdims=True, initial=-9)).sum(1),
    ),
    "sum_under_a_choice": (
        "f32[n, m]",
        "(i, j) -> when(j < i, sum(k in m, %x[i, k]), %x[i, j])",
        lambda x: np.where(at(x)[1] < at(x)[0], x.sum(1, keepdims=True), x),
    ),
    "ranks": (
        "i32[n, m]",
        "(i, j) -> sum(k in m, i32(lt(%x[i, k], %x[i, j])))",
        lambda x: (x[:, None, :] < x[:, :, None]).sum(2, np.int32),
    ),
    "first_maximum": (
        "i64[n]",
        "(i) -> min(j in m, select(eq(%x[i, j], max(k in m, %x[i, k])), index(j), index(m)))",
        lambda x: x.argmax(1) if x.shape[1] else np.full(len(x), 2**63 - 1),
    ),
    "gram": ("f32[n, n]", "(i, j) -> sum(k in m, %x[i, k] * %x[j, k])", lambda x: x @ x.T),
    "gram_of_expressions": (
        "f32[m, m]",
        "(i, j) -> sum(k in n, (%x[k, j] + 1.0) * abs(%x[k, i])) + f32(index(i))",
        lambda x: abs(x.T) @ (x + 1) + np.arange(x.shape[1], dtype=x.dtype)[:, None],
    ),
    "masked_product": (
        "f32[m, m]",
        "(i, j) -> sum(k in n, when(k <= i, %x[k, i], 0.0) * when(j <= k, %x[k, j], 0.0))",
        lambda x: np.triu(x).T @ np.tril(x),
    ),
    "product_of_negative_depth": (
        "f32[m, m]",
        "(i, j) -> sum(k in n - 2, %x[k, i] * %x[k + 2, j])",
        lambda x: x[:-2].T @ x[2:],
    ),
    "distances": (
        "f32[n, n]",
        "(i, j) -> sum(k in m, abs(%x[i, k] - %x[j, k]))",
        lambda x: abs(x[:, None] - x).sum(2),
    ),
    "lookup_in_a_sum": (
        "f32[n]",
        "(i) -> sum(j in m, lookup(k = rem(i64(%x[i, j]), index(m)) in m, %x[i, k]))",
        lambda x: np.take_along_axis(x, np.fmod(x.astype(int), x.shape[1]), 1).sum(1),
    ),
    "lookup_of_a_sum": (
        "f32[n, m]",
        "(i, j) -> lookup(r = rem(i64(%x[i, j]), index(n)) in n, sum(k in m, %x[r, k]))",
        lambda x: x.sum(1)[np.fmod(x.astype(int), len(x))],
    ),
    "lookup_as_an_extent": (
        "f32[n, m]",
        "(i, j) -> guard(r = rem(i64(abs(%x[i, j])), index(m)) in m, sum(k in r, %x[i, k]))",
        lambda x: np.take_along_axis(x.cumsum(1) - x, abs(x).astype(int) % x.shape[1], 1),
    ),
    "division_under_a_choice": (
        "i64[n, m]",
        "(i, j) -> when(j >= 1, 100 / index(j), when(i >= 1, 100 / index(i), -1))",
        lambda x: np.where(at(x)[1], 100 // at(x)[1], np.where(at(x)[0], 100 // at(x)[0], -1)),
    ),
    "shifts_and_fma": (
        "i32[n, m]",
        "(i, j) -> shl(i32(fma(%x[i, j], 2.0, 1.0)), i32(index(j))) + shr(i32(%x[i, j]), 33)",
        lambda x: (
            ((2 * x + 1).astype(np.int32) << (at(x)[1] % 32).astype(np.int32))
            + (x.astype(np.int32) >> 1)
        ),
    ),
}


@pytest.mark.parametrize("name", KERNELS)
def test_kernel(name):
    p = Program()
    result, body, oracle = KERNELS[name]
    p.check([p.kernel("%x: f32[n, m]", result, body, oracle, p.input("f32[n, m]", small))], SIZES)


def test_convolution():
    def oracle(x, w):
        length = max(x.shape[1] - 2, 0)
        return sum(w[:, :, r] @ x[:, r : r + length] for r in range(3))

    p = Program()
    x, w = p.input("f32[c, n]", small), p.input("f32[m, c, 3]", small)
    kernel = "%x: f32[c, n], %w: f32[m, c, 3]", "f32[m, max(n - 2, 0)]"
    bodies = [
        "(o, j) -> sum(i in c, sum(r in 3, %w[o, i, r] * %x[i, j + r]))",
        "(o, j) -> sum(k in 3 * c, %w[o, k floordiv 3, k mod 3] * %x[k floordiv 3, j + k mod 3])",
    ]
    outputs = [p.kernel(*kernel, body, oracle, x, w) for body in bodies]
    p.check(outputs, grid(c=(0, 1, 5, 200), n=(0, 2, 3, 21, 90), m=(0, 1, 7)))


@pytest.mark.parametrize(
    ("element", "wrong", "message"),
    [
        ("guard(k = %ids[i] in n, %x[k])", [0, -1], "index -1 .* size 4"),
        ("lookup(k = %ids[i] in n, %x[k])", [0, 4], "index 4 .* size 4"),
        ("lookup(k = %ids[i] in n + 1, %x[k])", [4, 0], "index 4 .* size 4"),
        ("%x[i + 1] * 0.0 + %x[0]", [0, 0, 0, 0], r"(?s)x\[i \+ 1\] is outside.*n is 4"),
        ("sum(k in m, %x[k] * 0.0) + %x[0]", [0] * 5, r"(?s)x\[k\] is outside.*m is 5"),
    ],
)
def test_reads_out_of_range_are_input_errors(element, wrong, message):
    p = Program()
    x, ids = p.input("f32[n]"), p.input("i64[m]", lambda _, *layout: np.zeros(*layout))
    y = p.kernel("%x: f32[n], %ids: i64[m]", "f32[m]", f"(i) -> {element}", np.take, x, ids)
    model = p.check([y], [{"n": 4, "m": 3}, {"n": 0, "m": 0}, {"n": 40, "m": 39}])
    with pytest.raises(InputError, match=message):
        model(fenced(np.ones(4, np.float32)), np.array(wrong))


STAGES = """
te.func @stages(%x: f32[n, m]) -> (f32[n, m], f32[n], f32[n, n]) {
  %peak = te.compute (i) -> max(k in m, %x[i, k]) : f32[n]
  %exp = te.compute (i, j) -> exp(%x[i, j] - %peak[i]) : f32[n, m]
  %total = te.compute (i) -> sum(k in m, %exp[i, k]) : f32[n]
  %soft = te.compute (i, j) -> %exp[i, j] / %total[i] : f32[n, m]
  %gram = te.compute (i, j) -> sum(k in m, %soft[i, k] * %exp[j, k]) : f32[n, n]
  te.return %soft, %peak, %gram : f32[n, m], f32[n], f32[n, n]
}
te.func @normalise(%x: f32[n, m]) -> f32[n, m] {
  %mean = te.compute (i) -> sum(k in m, %x[i, k]) / f32(index(m)) : f32[n]
  %off = te.compute (i, j) -> tanh(%x[i, j] - %mean[i]) : f32[n, m]
  %spread = te.compute (i) -> sum(k in m, %off[i, k] * %off[i, k]) : f32[n]
  %y = te.compute (i, j) -> %off[i, j] / sqrt(%spread[i] + 1.0) : f32[n, m]
  te.return %y : f32[n, m]
}
relax.func @main(%x: f32[n, m]) -> (f32[n, m], f32[n], f32[n, n], f32[n, m]) {
  %soft, %peak, %gram = relax.call_dps @stages(%x) : (f32[n, m]) -> (f32[n, m], f32[n], f32[n, n])
  %y = relax.call_dps @normalise(%x) : (f32[n, m]) -> f32[n, m]
  relax.return %soft, %peak, %gram, %y : f32[n, m], f32[n], f32[n, n], f32[n, m]
}
"""


def test_several_stages_and_outputs():
    model = compile_text(STAGES, threads=2)
    for sizes in SIZES:
        x = np.random.default_rng(0).standard_normal((sizes["n"], sizes["m"]), np.float32)
        peak, soft = x.max(1, initial=-np.inf), softmax(x, 1)
        off = np.tanh(x - x.sum(1, keepdims=True) / max(sizes["m"], 1))
        normalised = off / np.sqrt((off * off).sum(1, keepdims=True) + 1)
        wanted = soft, peak, soft @ np.exp(x - peak[:, None]).T, normalised
        for got, want in zip(model(fenced(x)), wanted, strict=True):
            assert_agrees(got, want, 1e-5, str(sizes))


def test_a_chain_of_stencils_is_not_inlined_into_one_exponential_expression():
    p = Program()
    x = p.input("i64[n]")
    for _ in range(24):
        left = p.op("slice axes [0] from [1] to [n] by [1]", lambda x: x[1:], x)
        right = p.op("slice axes [0] from [0] to [1] by [1]", lambda x: x[:1], x)
        rolled = p.op("concat axis 0", lambda *xs: np.concatenate(xs), left, right)
        x = p.op("add", np.add, x, rolled)
    p.check([x], grid(n=(0, 1, 37)))
