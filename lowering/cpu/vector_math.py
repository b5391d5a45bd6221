"""exp, erf and tanh on f32, as arithmetic that vectorises. Calling libm lane by lane is 7x slower.

The coefficients are minimax fits of the relative error, by iteratively reweighted least squares,
and start with the constant term.
"""

from collections.abc import Callable, Sequence

from anyshape.dialects.dtypes import DType
from anyshape.lowering.kernel_builder import Value, ValueLike

_LOG2_E = 1.4426950408889634
# ln 2 in two parts. The first has so few bits that its product with an exponent is exact.
_LN2_HIGH, _LN2_LOW = 0.693359375, 0.6931471805599453 - 0.693359375
_ROUNDER = 1.5 * 2**23
"""Adding this leaves the nearest integer in the low bits."""
_EXP_UNDERFLOWS, _EXP_OVERFLOWS = -104.0, 89.0
_EXP = (0.49999994, 0.16666521, 0.04166839, 0.008368738, 0.0013814567)
"""(exp(r) - 1 - r) / r^2 for |r| <= ln(2) / 2."""

_ERF_IS_ONE = 3.92
_ERF_NUMERATOR = (1.1283791, 0.19040814, 0.05274893, 0.003765685, 0.00028488363, 2.0500656e-06)
_ERF_DENOMINATOR = (1.0, 0.5020776, 0.11410979, 0.014969353, 0.0011625509, 3.809154e-05)

_TANH_IS_ONE = 9.02
_TANH_NUMERATOR = (1.0, 0.13379712, 0.003494028, 2.0583375e-05, 1.3318924e-08)
_TANH_DENOMINATOR = (1.0, 0.46713027, 0.025871048, 0.00032830823, 7.761959e-07)


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    result = x.builder.constant(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        result = _fma(result, x, coefficient)
    return result


def _fma(a: Value, b: ValueLike, c: ValueLike) -> Value:
    return a.builder.apply("fma", a, b, c)


def _clamp(x: Value, limit: float) -> Value:
    # In this form each half is one instruction, and NaN still comes through.
    capped = (x > limit).select(limit, x)
    return (capped < -limit).select(-limit, capped)


def exp(x: Value) -> Value:
    """exp(x) is 2^n * exp(r), where x = n ln 2 + r."""
    builder = x.builder
    # Masked scores end up here, and some processors are slow to underflow.
    vanishes = x < _EXP_UNDERFLOWS
    x = vanishes.select(0.0, (x > _EXP_OVERFLOWS).select(_EXP_OVERFLOWS, x))
    shifted = _fma(x, _LOG2_E, _ROUNDER)
    n = shifted - _ROUNDER
    r = _fma(n, -_LN2_LOW, _fma(n, -_LN2_HIGH, x))
    result = _fma(_polynomial(r, _EXP), r * r, r) + 1.0
    # Two factors, because 2^n itself may be out of range where the result is not.
    exponent = builder.bitcast(shifted, DType.i32) << 23
    half = (builder.bitcast(shifted, DType.i32) >> 1) << 23
    for part in (half, exponent - half):
        result *= builder.bitcast(part + (127 << 23), DType.f32)
    return vanishes.select(0.0, result)


def _saturating(
    limit: float, numerator: Sequence[float], denominator: Sequence[float]
) -> Callable[[Value], Value]:
    """An odd function that reaches 1 at `limit`, as x * P(x^2) / Q(x^2)."""

    def function(x: Value) -> Value:
        square = x * x
        ratio = x * _polynomial(square, numerator) / _polynomial(square, denominator)
        return _clamp((square < limit * limit).select(ratio, x), 1.0)

    return function


INLINE_F32: dict[str, Callable[[Value], Value]] = {
    "exp": exp,
    "erf": _saturating(_ERF_IS_ONE, _ERF_NUMERATOR, _ERF_DENOMINATOR),
    "tanh": _saturating(_TANH_IS_ONE, _TANH_NUMERATOR, _TANH_DENOMINATOR),
}
