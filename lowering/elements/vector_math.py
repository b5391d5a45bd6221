"""The transcendental functions on f32, as arithmetic that vectorises and needs no libm.

The coefficients are minimax fits of the relative error, by iteratively reweighted least squares,
and start with the constant term. No bound relies on a fused multiply-add.
"""

import math
from collections.abc import Callable

from anyshape.dialects.dtypes import DType
from anyshape.lowering.elements.double_math import INLINE_F64
from anyshape.lowering.elements.float_forms import (
    ROUNDER_F32,
    bits_of,
    capped,
    floored,
    fma,
    from_bits,
    in_two_halves,
    odd,
    polynomial,
    sqrt,
    times_sign,
    with_log_limits,
    with_power_limits,
)
from anyshape.lowering.elements.trigonometry import TRIGONOMETRY
from anyshape.lowering.kernel_builder import Value, ValueLike

_LOG2_E = 1.4426950408889634
# ln 2 in two parts. The first has so few bits that its product with an exponent is exact.
_LN2_HIGH, _LN2_LOW = 0.693359375, 0.6931471805599453 - 0.693359375
_BIAS = 127
_HEADROOM = 32
"""2^n times 2 to this is a normal number wherever exp does not vanish."""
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

_ONE_IS_NEGLIGIBLE = 2.0**14
"""Beside the square of this."""
_EXP_NEARS_OVERFLOW = 80.0

_ERF_IS_ONE = 8.0
_ERF = (1.1283791, -0.37612247, 0.11279503, -0.026690867, 0.004892469, -0.00055243797)
"""erf(x) / x for |x| <= 1, in powers of x^2."""
_ERF_TAIL = (
    *(1.0006443, 0.067720406, 0.047327917, 0.0044558817),
    *(0.0027178635, -0.00044602732, 0.0001268033),
)
"""(1 - erf(x))^(-1/16) for x >= 1."""

_ERFC_VANISHES = 12.0
_ERFC = (
    *(0.07052421, 0.042267002, 0.009333964, 3.4007124e-05),
    *(0.00038302178, -2.3475118e-06, 7.2969483e-06),
)
"""(erfc(x)^(-1/16) - 1) / x for x >= 0, fitted for the absolute error of erfc."""

_GELU_IS_X = 8.0

_SIGMOID_VANISHES, _SIGMOID_IS_ONE = -105.0, 20.0

_TANH_IS_ONE = 9.02
_TANH_NUMERATOR = (1.0, 0.13379712, 0.003494028, 2.0583375e-05, 1.3318924e-08)
_TANH_DENOMINATOR = (1.0, 0.46713027, 0.025871048, 0.00032830823, 7.761959e-07)


def _reduced(x: Value, bias: int, low: Value | None = None) -> tuple[Value, Value]:
    """n + bias in the low bits of an integer, and r, where x + low = n ln 2 + r."""
    shifted = fma(x, _LOG2_E, ROUNDER_F32 + bias)
    n = shifted - (ROUNDER_F32 + bias)
    high = fma(n, -_LN2_HIGH, x)
    r = fma(n, -_LN2_LOW, high) if low is None else high + fma(n, -_LN2_LOW, low)
    return bits_of(shifted), r


def _exp_parts(x: Value, bias: int, low: Value | None = None) -> tuple[Value, Value]:
    """As `_reduced`, with exp(r) - 1 in place of r."""
    n, r = _reduced(x, bias, low)
    return n, fma(in_two_halves(r, _EXP), r * r, r)


def exp(x: Value, low: Value | None = None) -> Value:
    # Masked scores end up here, and some processors are slow to underflow.
    vanishes = x < _EXP_UNDERFLOWS
    n, fraction = _exp_parts(vanishes.select(0.0, capped(x, _EXP_OVERFLOWS)), 2 * _BIAS, low)
    # Two factors, because 2^n itself may be out of range where the result is not.
    half = (n >> 1) << 23
    first, second = from_bits(half), from_bits((n << 23) - half)
    return fma(fraction, first, first) * vanishes.select(0.0, second)


def exp_up_to_one(x: Value) -> Value:
    """`exp` where x is not positive. Then one of its two factors can be a constant."""
    # There the other factor is exactly 0, so that masked scores do not underflow, which is slow.
    least = -(_BIAS + _HEADROOM) * math.log(2)
    n, r = _reduced(floored(x, least), _BIAS + _HEADROOM)
    return from_bits(n << 23) * polynomial(r, [c * 2.0**-_HEADROOM for c in (1, 1, *_EXP)])


def expm1(x: Value) -> Value:
    limited = (x < _EXPM1_IS_MINUS_ONE).select(_EXPM1_IS_MINUS_ONE, capped(x, _EXP_OVERFLOWS))
    n, fraction = _exp_parts(limited, _BIAS - 1)
    half_power = from_bits(n << 23)
    result = fma(half_power, fraction, half_power - 0.5) * 2.0
    return (abs(x) < 2.0**-25).select(x, result)


def _log_parts(x: Value) -> tuple[Value, Value]:
    """n and f, where x = 2^n (1 + f) and f is small."""
    is_subnormal = x < 2.0**-126
    bits = bits_of(is_subnormal.select(x * 2.0**24, x)) - _ROOT_OF_HALF_BITS
    n = (bits >> 23).cast(DType.f32)
    return is_subnormal.select(n - 24.0, n), from_bits((bits & 2**23 - 1) + _ROOT_OF_HALF_BITS) - 1


def log(x: Value, addend: ValueLike = 0.0) -> Value:
    n, f = _log_parts(x)
    rest = fma(f * f, polynomial(f, (-0.5, *_LOG)), fma(n, _LN2_LOW, addend))
    return with_log_limits(x, fma(n, _LN2_HIGH, f + rest))


def log1p(x: Value) -> Value:
    """The logarithm of the rounded sum, and what the rounding lost times the slope there."""
    total = x + 1.0
    return total.equals(1.0).select(x, log(total, (x - (total - 1.0)) / total))


def power(x: Value, y: Value) -> Value:
    """exp(y log |x|). The product is an f64, because exp magnifies its error."""
    size = abs(x)
    n, f = (part.cast(DType.f64) for part in _log_parts(size))
    s = f / (f + 2.0)
    logarithm = fma(n, math.log(2), s * polynomial(s * s, _LOG_SERIES))
    product = y.cast(DType.f64) * with_log_limits(size.cast(DType.f64), logarithm)
    high = product.cast(DType.f32)
    low = (product - high.cast(DType.f64)).cast(DType.f32)
    result = exp(high, (abs(high) < -_EXP_UNDERFLOWS).select(low, 0.0))
    return with_power_limits(x, y, result)


def _hyperbolic(
    grow: Callable[[Value], Value], twice: Callable[[Value], Value]
) -> Callable[[Value], Value]:
    """`twice(grow(|x|)) / 2`, or exp(|x| / 2)^2 / 2 where exp(|x|) might overflow."""

    def function(x: Value) -> Value:
        is_large = (size := abs(x)) > _EXP_NEARS_OVERFLOW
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
    return (x < 1.0).select(math.nan, _area(x, above + sqrt(above * (x + 1.0))))


def erf(x: Value) -> Value:
    size = abs(x)
    inverse = in_two_halves(capped(size, _ERF_IS_ONE), _ERF_TAIL)
    for _ in range(4):
        inverse *= inverse
    far = times_sign(1.0 - 1.0 / inverse, bits_of(x))
    return (size < 1.0).select(x * polynomial(x * x, _ERF), far)


def _root_of_inverse_erfc(size: Value, scale: float = 1.0) -> Value:
    """erfc(size * scale)^(-1/2) - 1, for a size that is not negative."""
    size = capped(size, _ERFC_VANISHES / scale)
    # Squaring 1 + excess would round away most of a small excess, so the 1 is left out.
    excess = size * polynomial(size, [c * scale**n for n, c in enumerate(_ERFC, 1)])
    for _ in range(3):
        excess = fma(excess, excess, excess + excess)
    return excess


def one_plus_erf(x: Value) -> Value:
    """Needs no separate form near 0, unlike erf, and is quicker for that."""
    root = _root_of_inverse_erfc(abs(x)) + 1.0
    sign = times_sign(x.builder.constant(1.0, x.dtype), bits_of(x))
    return (sign + 1.0) - sign / (root * root)


def gelu(x: Value) -> Value:
    """max(x, 0) - |x| erfc(|x| / sqrt(2)) / 2."""
    # An infinite x would take infinity from itself.
    size = abs(capped(x, _GELU_IS_X))
    excess = _root_of_inverse_erfc(size, math.sqrt(0.5))
    # A negative x that vanishes leaves -0.0, as it does in the product.
    return floored(x, -0.0) - size / fma(excess, fma(excess, 2.0, 4.0), 2.0)


def sigmoid(x: Value) -> Value:
    """1 / (1 + exp(-x)), with both sides scaled down so that the lower cannot overflow."""
    x = floored(capped(x, _SIGMOID_IS_ONE), _SIGMOID_VANISHES)
    n, fraction = _exp_parts(-x, _BIAS - _HEADROOM)
    power = from_bits(n << 23)
    return 2.0**-_HEADROOM / (fma(fraction, power, power) + 2.0**-_HEADROOM)


def tanh(x: Value) -> Value:
    square = x * x
    ratio = x * polynomial(square, _TANH_NUMERATOR) / polynomial(square, _TANH_DENOMINATOR)
    return floored(capped((square < _TANH_IS_ONE**2).select(ratio, x), 1.0), -1.0)


INLINE_F32: dict[str, Callable[..., Value]] = {
    "exp": exp,
    "expm1": expm1,
    "log": log,
    "log1p": log1p,
    "pow": power,
    "erf": erf,
    **TRIGONOMETRY,
    "sinh": odd(_hyperbolic(expm1, lambda grown: grown + grown / (grown + 1.0))),
    "cosh": _hyperbolic(exp, lambda grown: grown + 1.0 / grown),
    "tanh": tanh,
    "asinh": odd(lambda x: _area(x, x + x * x / (sqrt(fma(x, x, 1.0)) + 1.0))),
    "acosh": acosh,
    "atanh": odd(lambda x: log1p((x + x) / (1.0 - x)) * 0.5),
}


def apply(primitive: str, *args: Value) -> Value:
    """Emits a primitive, as inline code if there is any for its type."""
    builder, dtype = args[0].builder, args[0].dtype
    if dtype is DType.f64 and primitive in INLINE_F64:
        return INLINE_F64[primitive](*args)
    if primitive not in INLINE_F32 or dtype.computed is not DType.f32:
        return builder.apply(primitive, *args)
    return INLINE_F32[primitive](*(arg.cast(DType.f32) for arg in args)).cast(dtype)
