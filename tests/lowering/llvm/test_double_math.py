"""The inline functions on f64, against results in extended precision."""

import numpy as np
import pytest
from tests.helpers.math_functions import EXACT, compiled, documented_ulps

pytestmark = pytest.mark.skipif(np.finfo(np.longdouble).nmant < 63, reason="no wider float")

MOST_ULPS = documented_ulps("Function on `f64`")
SPECIAL = [0.0, 5e-324, 1e-310, 1e-200, 0.5, 1, 2, 3, 2.0**52 + 1, 2.0**53, 1.7e308, np.inf, np.nan]
NEAR_QUARTER_TURNS = [45.553093477052, 321307.9594422229]


def erf(x):
    """Sums a series whose terms all have one sign."""
    x = x.clip(-7, 7)
    term = total = x
    for n in range(3, 301, 2):
        total = total + (term := term * (2 * x * x / n))
    return total * np.exp(-x * x) / np.sqrt(np.arctan(np.longdouble(1)))


def ulps(name, got, *operands):
    """NaN, the infinities and the sign of zero must be matched exactly."""
    with np.errstate(all="ignore"):
        exact = {**EXACT, "erf": erf}[name](*(x.astype(np.longdouble) for x in operands))
        rounded = exact.astype(np.float64)
        errors = np.abs(got - exact) / np.spacing(np.abs(rounded).clip(0, 1.7e308))
    is_same = (got.view(np.uint64) == rounded.view(np.uint64)) | np.isnan(got) & np.isnan(rounded)
    is_special = ~np.isfinite(rounded) | ~np.isfinite(got) | (exact == 0)
    return np.where(is_special, np.where(is_same, 0, np.inf), errors)


def arguments(name, count=5000):
    """Gives floats of every exponent, and more of them where the functions change."""
    random, special = np.random.default_rng(0), np.array([*SPECIAL, *(-x for x in SPECIAL)])
    spread = random.integers(1, 0x7FF << 52, 2 * count).view(np.float64)
    if name == "pow":
        near_one = 1 + random.uniform(-1, 1, count) * 10 ** random.uniform(-14, 0, count)
        x = np.concatenate([spread, random.uniform(0.5, 2, 2 * count), near_one])
        y = random.uniform(-750, 712, x.size) / (np.log(x) + 1e-20)
        pairs = [grid.ravel() for grid in np.meshgrid(special, special)]
        return np.concatenate([x, -x, pairs[0]]), np.concatenate([y, y.round(), pairs[1]])
    dense = [random.uniform(0, stop, count) for stop in (1, 2, 8, 45, 750)]
    turns = random.integers(1, 800_000, count) * (np.pi / 2)
    x = np.concatenate([spread, *dense, np.linspace(708, 746, 999), turns, NEAR_QUARTER_TURNS])
    # Vectors mix the ranges, which some functions treat apart.
    return (random.permutation(np.concatenate([x, -x, special])),)


def check_accuracy(name):
    operands = arguments(name)
    errors = ulps(name, compiled(name, "f64")(*operands), *operands)
    assert errors.max() <= MOST_ULPS[name], [x[errors.argmax()] for x in operands]


@pytest.mark.parametrize("name", MOST_ULPS)
def test_accuracy(name):
    check_accuracy(name)


@pytest.mark.parametrize("name", MOST_ULPS)
def test_double_math_without_fused_multiply_add(name, sse2):
    check_accuracy(name)


def test_familiar_powers_are_rounded_correctly():
    x, y = np.array([(x, y) for x in range(-12, 13) for y in range(15)], np.float64).T.copy()
    x = np.concatenate([x, [2.0] * 2098, [10.0] * 45])
    y = np.concatenate([y, np.arange(-1074, 1024), np.arange(-22, 23)])
    np.testing.assert_array_equal(compiled("pow", "f64")(x, y), x**y)
