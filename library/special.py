"""Special functions of one element. Each is computed in f64, whatever the type of its operand."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce, wraps

from anyshape.dialects import te
from anyshape.dialects.dtypes import DType
from anyshape.dialects.te import Expr, call
from anyshape.library.scalar_math import copysign, erfc

_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)
"""B2, B4 and so on."""
_ASYMPTOTIC = 10
"""From here on, the series of the gamma functions with those terms is as exact as an f64."""
_ERFC_UNDERFLOWS = 25
_ROOT_PI = math.sqrt(math.pi)


def _in_f64(function: Callable[[Expr], Expr]) -> Callable[[Expr], Expr]:
    @wraps(function)
    def element(x: Expr) -> Expr:
        return te.cast(function(te.cast(x, DType.f64)), x.dtype)

    return element


def _polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    """The first coefficient is the constant term."""
    *others, highest = coefficients
    start: Expr = te.const(highest, x.dtype)
    return reduce(lambda total, coefficient: total * x + coefficient, reversed(others), start)


def _shifted(x: Expr) -> tuple[Expr, Expr, Expr]:
    """Reflects a negative `x`. Gives that, whether it is small, and a large one to stand for it."""
    z = call("select", call("lt", x, 0), 1 - x, x)
    is_small = call("lt", z, _ASYMPTOTIC)
    return z, is_small, call("select", is_small, z + _ASYMPTOTIC, z)


def _half_turns(x: Expr) -> Expr:
    """Gives `pi * x` less whole half turns, so that it is exactly 0 at an integer."""
    return math.pi * (x - call("round", x))


@_in_f64
def lgamma(x: Expr) -> Expr:
    """Takes the logarithm of the gamma function's absolute value, by Stirling's series."""
    z, is_small, w = _shifted(x)
    terms = [b / (2 * k * (2 * k - 1)) for k, b in enumerate(_BERNOULLI, 1)]
    y = (
        (w - 0.5) * call("log", w)
        - w
        + math.log(math.tau) / 2
        + _polynomial(1 / (w * w), terms) / w
    )
    steps = reduce(Expr.__mul__, (z + k for k in range(_ASYMPTOTIC)))
    y = call("select", is_small, y - call("log", steps), y)
    y = call("select", call("or", call("eq", z, 1), call("eq", z, 2)), 0, y)
    reflected = call("log", math.pi / call("abs", call("sin", _half_turns(x)))) - y
    y = call("select", call("lt", x, 0), reflected, y)
    return call("select", call("eq", call("abs", x), math.inf), math.inf, y)


@_in_f64
def digamma(x: Expr) -> Expr:
    """Gives the derivative of `lgamma`. It is NaN at the negative integers."""
    z, is_small, w = _shifted(x)
    terms = [0, *(b / (2 * k) for k, b in enumerate(_BERNOULLI, 1))]
    y = call("log", w) - 0.5 / w - _polynomial(1 / (w * w), terms)
    steps = reduce(Expr.__add__, (1 / (z + k) for k in range(1, _ASYMPTOTIC)), 1 / z)
    y, angle = call("select", is_small, y - steps, y), _half_turns(x)
    reflected = call("select", call("eq", angle, 0), math.nan, y - math.pi / call("tan", angle))
    return call("select", call("lt", x, 0), reflected, y)


@_in_f64
def erfcx(x: Expr) -> Expr:
    """Computes `exp(x * x) * erfc(x)`, which stays in range for a large `x`."""
    terms = [math.prod(-(k + 0.5) for k in range(count)) for count in range(7)]
    tail = _polynomial(1 / (x * x), terms) / (x * _ROOT_PI)
    return call("select", call("lt", x, _ERFC_UNDERFLOWS), call("exp", x * x) * erfc(x), tail)


def _rough_erfc(x: Expr) -> Expr:
    """Approximates `erfc` to four digits, in far less code."""
    tail = call("exp", -x * x) / ((x + 0.5 / (x + 1 / x)) * _ROOT_PI)
    return call("select", call("lt", x, 4), 1 - call("erf", x), tail)


def _erf_inverse(y: Expr, rest: Expr) -> Expr:
    """Solves `erf(x) = y` for a `y` from 0 to 1. Near 1, it needs `1 - y` as the exact `rest`."""
    is_small, root = call("lt", y, 0.5), call("sqrt", -call("log", rest))
    # For a large x, erfc(x) is about exp(-x * x) / (x * sqrt(pi)).
    far = call("sqrt", root * root - call("log1p", root * _ROOT_PI) * root / (root + 0.65))
    x = call("select", is_small, y * _ROOT_PI / 2, far)
    # These are steps of Halley's method.
    for complement in (_rough_erfc, erfc):
        error = call("select", is_small, call("erf", x) - y, rest - complement(x))
        step = error * call("exp", x * x) * (_ROOT_PI / 2)
        x = x - step / (1 + x * step)
    return call("select", call("eq", rest, 0), math.inf, x)


@_in_f64
def erfinv(y: Expr) -> Expr:
    """Inverts `erf`."""
    return copysign(_erf_inverse(call("abs", y), 1 - call("abs", y)), y)


@_in_f64
def ndtri(p: Expr) -> Expr:
    """Inverts the normal distribution function."""
    x = _erf_inverse(call("abs", 2 * p - 1), 2 * call("minimum", p, 1 - p))
    return copysign(x * math.sqrt(2), p - 0.5)
