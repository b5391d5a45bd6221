"""The inline functions on f32, in units in the last place of the exact result."""

import math

import numpy as np
import pytest
from tests.helpers.math_functions import EXACT, compiled, documented_ulps

import anyshape
from anyshape import ops

MOST_ULPS = documented_ulps("Function")
SPECIAL = [0.0, 1e-45, 1e-30, 0.5, 1, 2, 3, 2.0**23 + 1, 2.0**24, 3.4e38, np.inf, np.nan]
NEAR_QUARTER_TURNS = [
    float.fromhex(x) for x in ("0x1.f37c8ap+95", "0x1.47d0fep+34", "0x1.f9cbe2p+7")
]


def ulps(name, got, *operands):
    """NaN, the infinities and the sign of zero must be matched exactly."""
    with np.errstate(all="ignore"):
        exact = EXACT[name](*(x.astype(np.float64) for x in operands))
        rounded = exact.astype(np.float32)
        errors = np.abs(got - exact) / np.spacing(np.abs(rounded).clip(0, 3e38))
    is_same = (got.view(np.uint32) == rounded.view(np.uint32)) | np.isnan(got) & np.isnan(rounded)
    is_special = ~np.isfinite(rounded) | ~np.isfinite(got) | (exact == 0)
    return np.where(is_special, np.where(is_same, 0, np.inf), errors)


def arguments(name):
    """Floats of every exponent, and more of them where the functions change."""
    special = np.array([*SPECIAL, *(-x for x in SPECIAL)], np.float32)
    spread = np.arange(0, 0x7F800000, 20_011, np.uint32).view(np.float32)
    if name == "pow":
        random = np.random.default_rng(0)
        x = np.concatenate([spread[1:], np.linspace(0.5, 2, 100_000, dtype=np.float32)])
        y = (random.uniform(-104, 88.7, x.size) / (np.log(x) + 1e-9)).astype(np.float32)
        pairs = [grid.ravel() for grid in np.meshgrid(special, special)]
        return np.concatenate([x, -x, pairs[0]]), np.concatenate([y, y.round(), pairs[1]])
    dense = [np.linspace(0, stop, 50_003) for stop in (2, 10, 105)]
    turns = np.arange(1, 400_000, 7) * (np.pi / 2)
    x = np.concatenate([spread, *dense, turns, NEAR_QUARTER_TURNS], dtype=np.float32)
    return (np.concatenate([x, -x, special]),)


def check_accuracy(name):
    operands = arguments(name)
    got = compiled(name)(*operands)
    errors = ulps(name, got, *operands)
    assert errors.max() <= MOST_ULPS[name], [x[errors.argmax()] for x in operands]
    if name in ("erf", "tanh", "sin", "cos", "sigmoid"):
        assert np.nanmax(np.abs(got)) == 1


@pytest.mark.parametrize("name", EXACT)
def test_accuracy(name):
    check_accuracy(name)


@pytest.mark.parametrize("name", EXACT)
def test_vector_math_without_fused_multiply_add(name, sse2):
    check_accuracy(name)


def test_exp_of_the_distance_below_a_maximum():
    x = np.array([0, *-np.geomspace(1e-8, 120, 100_000), -1e30, -np.inf], np.float32)
    got = anyshape.function("f32[n]")(lambda x: ops.exp(x - ops.max(x)))(x)
    exact = np.exp(x.astype(np.float64))
    assert (np.abs(got - exact) <= 1.25 * np.spacing(exact.astype(np.float32))).all()
    assert got[0] == 1 and not got[x < -104].any()


def test_one_plus_erf():
    """GELU's gate has code of its own, whose error is absolute, and small in the lower tail."""
    (x,) = arguments("erf")
    got = anyshape.function("f32[n]")(lambda x: 1 + ops.erf(x))(x)
    errors = np.abs(got - np.vectorize(math.erfc)(-x.astype(np.float64)))
    assert np.array_equal(np.isnan(got), np.isnan(x))
    assert np.nanmax(errors) < 5e-7 and errors[x < -4].max() < 2e-9
    assert not got[x < -12].any() and (got[x > 5] == 2).all()


@pytest.mark.parametrize(
    "gelu",
    [
        lambda x: 0.5 * x * (1 + ops.erf(x * math.sqrt(0.5))),
        lambda x: x * (ops.erf(x / math.sqrt(2)) + 1) * 0.5,
    ],
)
def test_gelu(gelu):
    (x,) = arguments("erf")
    x = x[np.isfinite(x)]
    compiled, wide = anyshape.function("f32[n]")(gelu), x.astype(np.float64)
    errors = np.abs(compiled(x) - 0.5 * wide * np.vectorize(math.erfc)(-wide / math.sqrt(2)))
    assert (errors <= 3e-7 * np.abs(wide) + 2.0**-149).all()
    assert (errors <= 1e-9 * np.abs(wide))[x < -6].all() and not compiled(x[x < -17]).any()
    limits = compiled(np.array([np.inf, -np.inf, np.nan], np.float32))
    np.testing.assert_array_equal(limits, [np.inf, np.nan, np.nan])
    signed = np.concatenate([x, np.float32([0.0, -0.0])])
    np.testing.assert_array_equal(np.signbit(compiled(signed)), np.signbit(signed))


def test_exp_of_a_row_less_its_maximum():
    below_peak = anyshape.function("f32[m, n]")(lambda x: ops.exp(x - x.max(1, keepdims=True)))
    x = np.float32([0, *np.linspace(-115, 0, 100_001), -3e38, -np.inf])
    assert ulps("exp", below_peak(x[None])[0], x).max() <= MOST_ULPS["exp"]
    rows = np.float32([[0, np.nan, 1], [np.inf, 0, 1], [-np.inf] * 3, [3e38, -3e38, 0]])
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(below_peak(rows), np.exp(rows - rows.max(1, keepdims=True)))
