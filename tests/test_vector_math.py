"""The inline exp, erf and tanh on f32, in units in the last place of the exact result."""

import math

import numpy as np
import pytest
from support import compile_text

EXACT = {"exp": np.exp, "erf": np.vectorize(math.erf), "tanh": np.tanh}
MOST_ULPS = {"exp": 1.25, "erf": 7, "tanh": 7}


def compiled(name):
    return compile_text(f"""
        relax.func @main(%x: f32[n]) -> f32[n] {{
          %y = relax.{name} %x : (f32[n]) -> f32[n]
          relax.return %y : f32[n]
        }}""")


def ulps(name, got, x):
    with np.errstate(over="ignore", invalid="ignore"):
        exact = EXACT[name](x.astype(np.float64))
        rounded = exact.astype(np.float32)
        errors = np.abs(got - exact) / np.spacing(np.abs(rounded))
    return np.where(np.isinf(rounded), np.where(got == rounded, 0, np.inf), errors)


def check_accuracy(name):
    """Floats of every exponent, and more of them where the function changes."""
    spread = np.arange(0, 0x7F800000, 20_011, np.uint32).view(np.float32)
    dense = np.linspace(0, 105 if name == "exp" else 10, 200_003, dtype=np.float32)
    x = np.concatenate([spread, -spread, dense, -dense])
    got = compiled(name)(x)
    assert ulps(name, got, x).max() <= MOST_ULPS[name]
    assert name == "exp" or np.abs(got).max() == 1


@pytest.mark.parametrize("name", EXACT)
def test_accuracy(name):
    check_accuracy(name)


@pytest.mark.parametrize(
    ("name", "wanted"),
    [
        ("exp", [1, 1, np.inf, 0, np.inf, 0]),
        ("erf", [0, -0.0, 1, -1, 1, -1]),
        ("tanh", [0, -0.0, 1, -1, 1, -1]),
    ],
)
def test_special_values(name, wanted):
    x = np.array([0, -0.0, np.inf, -np.inf, 3e38, -3e38, np.nan, -np.nan], np.float32)
    got = compiled(name)(x)
    assert got[:-2].tobytes() == np.array(wanted, np.float32).tobytes()
    assert np.isnan(got[-2:]).all()
