"""The transcendental functions on f32, as arithmetic that vectorises and needs no libm.

The coefficients are minimax fits of the relative error, by iteratively reweighted least squares,
and start with the constant term. No bound relies on a fused multiply-add.
"""

import math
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
_EXPM1_IS_MINUS_ONE = -20.0

_LOG = (
    *(0.3333333, -0.2500082, 0.20001243, -0.1662341),
    *(0.14201541, -0.13159555, 0.1276247, -0.07636898),
)
"""(log(1 + f) - f + f^2 / 2) / f^3 for 1 + f between the roots of 1/2 and 2."""
_LOG_SERIES = tuple(2 / n for n in range(1, 15, 2))
"""log((1 + s) / (1 - s)) / s, in powers of s^2."""
_ROOT_OF_HALF_BITS = 0x3F3504F3

_SIN = (-0.16666655, 0.008332188, -0.000195181)
"""(sin(r) - r) / r^3 for |r| <= pi / 4, in powers of r^2."""
_COS = (1.0, -0.5, 0.041666646, -0.0013887311, 2.4432553e-05)
_HALF_PI_HIGH, _HALF_PI_LOW = float.fromhex("0x1.921fb544p+0"), 6.077100506506192e-11
_FAR_ANGLE = 2.0**19
"""Below this, an angle's count of quarter turns times `_HALF_PI_HIGH` is exact."""
_TWO_OVER_PI = tuple(
    digits * 2.0 ** (-28 * place)
    for place, digits in enumerate(
        (0xA2F9836, 0xE4E4415, 0x29FC275, 0x7D1F534, 0xDDC0DB6, 0x295993C, 0x439041F), start=1
    )
)
"""In pieces of 28 bits, whose products with an f32 are exact in f64."""
_ATAN = (
    *(-0.33333153, 0.19993769, -0.14211023, 0.1066588),
    *(-0.075519525, 0.04320879, -0.016366042, 0.0029202201),
)
"""(atan(x) - x) / x^3 for |x| <= 1, in powers of x^2."""

_ONE_IS_NEGLIGIBLE = 2.0**14
"""Beside the square of this."""
_EXP_NEARS_OVERFLOW = 80.0

_ERF = (1.1283791, -0.37612247, 0.11279503, -0.026690867, 0.004892469, -0.00055243797)
"""erf(x) / x for |x| <= 1, in powers of x^2."""
_ERF_TAIL = (
    *(1.0006443, 0.067720406, 0.047327917, 0.0044558817),
    *(0.0027178635, -0.00044602732, 0.0001268033),
)
"""(1 - erf(x))^(-1/16) for x >= 1."""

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


def _unary(primitive: str) -> Callable[[Value], Value]:
    return lambda x: x.builder.apply(primitive, x)


_abs, _neg, _round, _sqrt = map(_unary, ("abs", "neg", "round", "sqrt"))


def _reciprocal(x: Value) -> Value:
    return x.builder.apply("div", 1.0, x)


def _to(x: Value, dtype: DType) -> Value:
    return x.builder.cast(x, dtype)


def _bits(x: Value) -> Value:
    return x.builder.bitcast(x, DType.i32)


def _from_bits(bits: Value) -> Value:
    return bits.builder.bitcast(bits, DType.f32)


def _times_sign(x: Value, bits: Value) -> Value:
    """`x`, negated where the highest of `bits` is set."""
    return _from_bits(x.builder.apply("xor", _bits(x), bits & -(2**31)))


def _odd(function: Callable[[Value], Value]) -> Callable[[Value], Value]:
    """Extends a function from the positive numbers."""
    return lambda x: _times_sign(function(_abs(x)), _bits(x))


def _exp_parts(x: Value, low: Value | None = None) -> tuple[Value, Value]:
    """n in the low bits of an integer, and exp(r) - 1, where x + low = n ln 2 + r."""
    x = (x > _EXP_OVERFLOWS).select(_EXP_OVERFLOWS, x)
    shifted = _fma(x, _LOG2_E, _ROUNDER)
    n = shifted - _ROUNDER
    high = _fma(n, -_LN2_HIGH, x)
    r = _fma(n, -_LN2_LOW, high) if low is None else high + _fma(n, -_LN2_LOW, low)
    return _bits(shifted), _fma(_polynomial(r, _EXP), r * r, r)


def exp(x: Value, low: Value | None = None) -> Value:
    # Masked scores end up here, and some processors are slow to underflow.
    vanishes = x < _EXP_UNDERFLOWS
    n, fraction = _exp_parts(vanishes.select(0.0, x), low)
    result = fraction + 1.0
    # Two factors, because 2^n itself may be out of range where the result is not.
    half = (n >> 1) << 23
    for part in (half, (n << 23) - half):
        result *= _from_bits(part + (127 << 23))
    return vanishes.select(0.0, result)


def expm1(x: Value) -> Value:
    n, fraction = _exp_parts((x < _EXPM1_IS_MINUS_ONE).select(_EXPM1_IS_MINUS_ONE, x))
    half_power = _from_bits((n << 23) + (126 << 23))
    result = _fma(half_power, fraction, half_power - 0.5) * 2.0
    return (_abs(x) < 2.0**-25).select(x, result)


def _log_parts(x: Value) -> tuple[Value, Value]:
    """n and f, where x = 2^n (1 + f) and f is small."""
    is_subnormal = x < 2.0**-126
    bits = _bits(is_subnormal.select(x * 2.0**24, x)) - _ROOT_OF_HALF_BITS
    n = _to(bits >> 23, DType.f32)
    return is_subnormal.select(n - 24.0, n), _from_bits((bits & 2**23 - 1) + _ROOT_OF_HALF_BITS) - 1


def _with_log_limits(x: Value, result: Value) -> Value:
    undefined = x.equals(0.0).select(-math.inf, x.builder.constant(math.nan, x.dtype))
    return (x > 0.0).select((x < math.inf).select(result, x), undefined)


def log(x: Value, addend: ValueLike = 0.0) -> Value:
    n, f = _log_parts(x)
    rest = _fma(f * f, _polynomial(f, (-0.5, *_LOG)), _fma(n, _LN2_LOW, addend))
    return _with_log_limits(x, _fma(n, _LN2_HIGH, f + rest))


def log1p(x: Value) -> Value:
    """The logarithm of the rounded sum, and what the rounding lost times the slope there."""
    total = x + 1.0
    return total.equals(1.0).select(x, log(total, (x - (total - 1.0)) / total))


def power(x: Value, y: Value) -> Value:
    """exp(y log |x|). The product is an f64, because exp magnifies its error."""
    size = _abs(x)
    n, f = (_to(part, DType.f64) for part in _log_parts(size))
    s = f / (f + 2.0)
    logarithm = _fma(n, math.log(2), s * _polynomial(s * s, _LOG_SERIES))
    product = _to(y, DType.f64) * _with_log_limits(_to(size, DType.f64), logarithm)
    high = _to(product, DType.f32)
    low = _to(product - _to(high, DType.f64), DType.f32)
    result = exp(high, (_abs(high) < -_EXP_UNDERFLOWS).select(low, 0.0))

    is_whole = _round(y).equals(y)
    is_odd = is_whole & _round(y * 0.5).differs(y * 0.5)
    result = (y.equals(0.0) | size.equals(1.0) & (is_whole | (x > 0.0))).select(1.0, result)
    result = is_odd.select(_times_sign(result, _bits(x)), result)
    return (~is_whole & (x < 0.0) & (x > -math.inf)).select(math.nan, result)


def _quarter_turns(x: Value) -> tuple[Value, Value]:
    """n modulo 4, and r, where x = n pi / 2 + r. `x` is not negative."""
    builder, angle, rounder = x.builder, _to(x, DType.f64), 1.5 * 2**52
    shifted = _fma(angle, 2 / math.pi, rounder)
    n = shifted - rounder
    r = _fma(n, -_HALF_PI_LOW, _fma(n, -_HALF_PI_HIGH, angle))
    # A loop of at most one turn: out of a branch, the builder would hoist the arithmetic.
    any_is_far = _to(builder.fold("or", x > _FAR_ANGLE), DType.i64)
    with builder.loop("far", 0, any_is_far, carried=[angle, shifted, r]) as loop:
        angle, shifted, r = loop.carried
        whole = part = builder.constant(0.0, DType.f64)
        for piece in _TWO_OVER_PI:
            product = angle * piece
            part += product - _round(product * 0.25) * 4.0
            whole, part = whole + _round(part), part - _round(part)
        is_far = angle > _FAR_ANGLE
        far_r = part * (math.pi / 2)
        loop.carried = [angle, is_far.select(whole + rounder, shifted), is_far.select(far_r, r)]
    _, shifted, r = loop.carried
    return _to(builder.bitcast(shifted, DType.i64), DType.i32), _to(r, DType.f32)


def _sine_and_cosine(r: Value) -> tuple[Value, Value]:
    square = r * r
    return _fma(r * square, _polynomial(square, _SIN), r), _polynomial(square, _COS)


def _sine(x: Value, quarters_ahead: int = 0) -> Value:
    n, r = _quarter_turns(x)
    n += quarters_ahead
    return _times_sign((n & 1).equals(0).select(*_sine_and_cosine(r)), n << 30)


def _tangent(x: Value) -> Value:
    n, r = _quarter_turns(x)
    is_even, (sine, cosine) = (n & 1).equals(0), _sine_and_cosine(r)
    return is_even.select(sine, _neg(cosine)) / is_even.select(cosine, sine)


def _angle(rise: Value, run: ValueLike) -> Value:
    """atan(rise / run), where neither is negative."""
    is_steep = rise > run
    slope = is_steep.select(run, rise) / is_steep.select(rise, run)
    angle = _fma(slope * (slope * slope), _polynomial(slope * slope, _ATAN), slope)
    return is_steep.select(math.pi / 2 - angle, angle)


def _other_side(x: Value) -> Value:
    return _sqrt((1.0 - x) * (1.0 + x))


def acos(x: Value) -> Value:
    angle = _angle(_other_side(x), _abs(x))
    return (x < 0.0).select(math.pi - angle, angle)


def _hyperbolic(
    grow: Callable[[Value], Value], twice: Callable[[Value], Value]
) -> Callable[[Value], Value]:
    """`twice(grow(|x|)) / 2`, or exp(|x| / 2)^2 / 2 where exp(|x|) might overflow."""

    def function(x: Value) -> Value:
        is_large = (size := _abs(x)) > _EXP_NEARS_OVERFLOW
        grown = grow(is_large.select(size * 0.5, size))
        return is_large.select(grown * 0.5 * grown, twice(grown) * 0.5)

    return function


def _area(x: Value, less_one: Value) -> Value:
    """log(1 + less_one), which is log(2 x) for a large x."""
    is_large = x > _ONE_IS_NEGLIGIBLE
    logarithm = log1p(is_large.select(x - 1.0, less_one))
    return is_large.select(logarithm + math.log(2), logarithm)


def acosh(x: Value) -> Value:
    above = x - 1.0
    return (x < 1.0).select(math.nan, _area(x, above + _sqrt(above * (x + 1.0))))


def erf(x: Value) -> Value:
    """The tail is taken from 1 last of all, so that GELU's 1 + erf(x) keeps what bits it can."""
    size = _abs(x)
    inverse = _polynomial(size, _ERF_TAIL)
    for _ in range(4):
        inverse *= inverse
    far = _times_sign(1.0 - _reciprocal(inverse), _bits(x))
    return (size < 1.0).select(x * _polynomial(x * x, _ERF), far)


def tanh(x: Value) -> Value:
    square = x * x
    ratio = x * _polynomial(square, _TANH_NUMERATOR) / _polynomial(square, _TANH_DENOMINATOR)
    return _clamp((square < _TANH_IS_ONE**2).select(ratio, x), 1.0)


INLINE_F32: dict[str, Callable[..., Value]] = {
    "exp": exp,
    "expm1": expm1,
    "log": log,
    "log1p": log1p,
    "pow": power,
    "erf": erf,
    "sin": _odd(_sine),
    "cos": lambda x: _sine(_abs(x), quarters_ahead=1),
    "tan": _odd(_tangent),
    "asin": _odd(lambda x: _angle(x, _other_side(x))),
    "acos": acos,
    "atan": _odd(lambda x: _angle(x, 1.0)),
    "sinh": _odd(_hyperbolic(expm1, lambda grown: grown + grown / (grown + 1.0))),
    "cosh": _hyperbolic(exp, lambda grown: grown + _reciprocal(grown)),
    "tanh": tanh,
    "asinh": _odd(lambda x: _area(x, x + x * x / (_sqrt(_fma(x, x, 1.0)) + 1.0))),
    "acosh": acosh,
    "atanh": _odd(lambda x: log1p((x + x) / (1.0 - x)) * 0.5),
}


def apply(primitive: str, *args: Value) -> Value:
    """Any primitive. It is inline code if it is one of the above, on f32 or a narrower float."""
    builder, dtype = args[0].builder, args[0].dtype
    if primitive not in INLINE_F32 or dtype.computed is not DType.f32:
        return builder.apply(primitive, *args)
    return _to(INLINE_F32[primitive](*(_to(arg, DType.f32) for arg in args)), dtype)
