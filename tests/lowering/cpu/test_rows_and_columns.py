"""The loops of reductions and of plain elementwise work, at the sizes where they change."""

import numpy as np
import pytest

import anyshape
from anyshape import ops

random = np.random.default_rng(0)


def test_reductions_down_columns():
    def reductions(x, w, xp):
        return xp.sum(x * w, axis=1) + 1, xp.max(x + 1, axis=1), xp.sum((x > 0) * 1, axis=1)

    model = anyshape.function("f32[b, m, n]", "f32[n]", where="m >= 1")(
        lambda x, w: reductions(x, w, ops)
    )
    for shape in [(1, 1, 1), (2, 8, 512), (3, 9, 513), (1, 203, 1100), (0, 5, 7), (2, 5, 0)]:
        x, w = random.standard_normal(shape, "f"), random.standard_normal(shape[2], "f")
        x.flat[-1:] = np.nan
        for got, want in zip(model(x, w), reductions(x, w, np), strict=True):
            np.testing.assert_allclose(got, want, atol=1e-4)


def test_no_rows_sum_to_zero():
    total = anyshape.function("f32[m, n]")(lambda x: ops.sum(x, axis=0))
    assert total(np.empty((0, 70), "f")).tolist() == [0] * 70


@pytest.mark.parametrize("dtype", ["f32", "f64"])
def test_an_extreme_is_nan_wherever_the_nan_lies(dtype):
    model = anyshape.function(f"{dtype}[m, n]", where="n >= 1")(
        lambda x: (ops.max(x, axis=1), ops.min(x, axis=1))
    )
    x = random.standard_normal((142, 140)).astype(f"float{dtype[1:]}")
    np.fill_diagonal(x, np.nan)
    x[-1, 3], x[-1, 35] = np.inf, -np.inf
    np.testing.assert_array_equal(model(x), (x.max(1), x.min(1)))


def test_short_rows_of_a_fixed_length():
    rows = [random.standard_normal((3, n), "f") for n in (4, 5, 7, 10, 12)]
    model = anyshape.function(tuple(f"f32[m, {x.shape[1]}]" for x in rows))(
        lambda rows: [ops.softmax(x) for x in rows]
    )
    for got, x in zip(model(rows), rows, strict=True):
        np.testing.assert_allclose(got, np.exp(x) / np.exp(x).sum(1, keepdims=True), rtol=1e-5)


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_reads_with_a_short_stride(dtype):
    def strided(x):
        return x[::2], x[1::3], x[3::4]

    model = anyshape.function("f32[n]" if dtype == "float32" else "ui8[n]")(strided)
    for n in (0, 5, 31, 46, 64, 509):
        x = np.arange(n).astype(dtype)
        for got, want in zip(model(x), strided(x), strict=True):
            np.testing.assert_array_equal(got, want)
