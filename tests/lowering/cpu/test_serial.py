"""Vectorised loops of a serial function do what their statements do one at a time."""

import numpy as np
import pytest
from tests.helpers.support import compile_text

import anyshape


def serial(body):
    """Compiles statements that read `%x` and `%w`, and store `y: f32[2, m]` and a scalar `s`."""
    return compile_text(
        f"""
        te.func @f(%x: f32[n], %w: f32[m]) -> f32[2, m] {{
          %y, %s = te.serial (y: f32[2, m], s: f32[]) {{ {body} }}
          te.return %y : f32[2, m]
        }}
        relax.func @main(%x: f32[n], %w: f32[m]) -> f32[2, m] {{
          %y = relax.call_dps @f(%x, %w) : (f32[n], f32[m]) -> f32[2, m]
          relax.return %y : f32[2, m]
        }}""",
        threads=2,
    )


def ramp(length):
    return np.arange(1, length + 1, dtype=np.float32)


def test_a_scalar_keeps_what_was_read_before_a_store():
    model = serial("""
        parallel i in m { y[0, index(i)] = %w[i] }
        parallel i in m {
          s[] = y[0, i]
          y[0, index(i)] = s[] + s[]
          s[] = s[] + 1.0
          y[1, index(i)] = s[]
        }""")
    for length in (0, 1, 7, 8, 37, 70_001):
        w = ramp(length)
        np.testing.assert_array_equal(model(w, w), [2 * w, w + 1])


def test_a_statement_sees_an_earlier_store():
    model = serial("parallel i in m { y[0, index(i)] = %w[i]  y[1, index(i)] = y[0, i] + 1.0 }")
    np.testing.assert_array_equal(model(ramp(1), ramp(37)), [ramp(37), ramp(37) + 1])


def test_a_run_is_checked_and_the_rest_stays_zero():
    model = serial("parallel i in n { y[1, index(i + 3)] = %x[i] }")
    want = np.zeros((2, 50), np.float32)
    for length in (47, 20):
        want[1, 3:] = np.pad(ramp(length), (0, 47 - length))
        np.testing.assert_array_equal(model(ramp(length), ramp(50)), want)
    with pytest.raises(anyshape.InputError, match="index 50 is out of range"):
        model(ramp(48), ramp(50))
