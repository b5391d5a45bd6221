"""The commonest transcendental functions on f64, inline as those of `vector_math` are on f32.

The coefficients are minimax fits, by iteratively reweighted least squares, and start with the
constant term. No bound relies on a fused multiply-add.
"""

import math
from collections.abc import Callable

from anyshape.dialects.dtypes import DType
from anyshape.lowering.elements.float_forms import (
    ROUNDER_F64,
    bits_of,
    capped,
    fma,
    from_bits,
    in_two_halves,
    odd,
    polynomial,
    times_sign,
    with_log_limits,
    with_power_limits,
)
from anyshape.lowering.kernel_builder import Value, ValueLike

# ln 2 in two parts. The first has so few bits that its product with an exponent is exact.
_LN2_HIGH, _LN2_LOW = float.fromhex("0x1.62e42feep-1"), 1.9082149292705877e-10
_FRACTION_BITS, _BIAS = 52, 1023
_ONE_BITS, _ROOT_OF_HALF_BITS = 0x3FF0000000000000, 0x3FE6A09E667F3BCD
_ROUNDER_BITS = 0x4338000000000000

_EXP_UNDERFLOWS, _EXP_OVERFLOWS, _EXPM1_IS_MINUS_ONE = -746.0, 710.0, -40.0
_EXP = (
    *(0.5000000000000006, 0.16666666666666605, 0.0416666666665738, 0.008333333333379062),
    *(0.001388888893230669, 0.00019841269742733902, 2.4801504534019827e-05),
    *(2.7557385654162245e-06, 2.7626293181145307e-07, 2.5060877911914403e-08),
)
"""(exp(r) - 1 - r) / r^2 for |r| <= ln(2) / 2."""
_LONG_EXP = tuple(1 / math.factorial(n) for n in range(3, 15))

_LOG = (
    *(0.6666666666666735, 0.39999999999410835, 0.28571428743127375, 0.2222219850487795),
    *(0.1818356760044366, 0.15313971965721507, 0.14796696395196757),
)
"""(2 atanh(s) - 2 s) / s^3 for |s| <= 3 - 2 sqrt(2), in powers of s^2."""
_LONG_LOG = (
    *(0.3999999999999998, 0.2857142857144379, 0.2222222221780717, 0.18181818841580222),
    *(0.15384558599518436, 0.13336257915217442, 0.11675911966805672, 0.11980690817496743),
)
"""(2 atanh(s) - 2 s - 2 s^3 / 3) / s^5, likewise."""
_TWO_THIRDS_HIGH, _TWO_THIRDS_LOW = float.fromhex("0x1.555555p-1"), 9.934107462565104e-09

_TANH_IS_FAR, _TANH_IS_ONE = 0.625, 20.0
_TANH = (
    *(-0.33333333333332876, 0.1333333333326472, -0.053968253932403135, 0.021869487600333404),
    *(-0.008863221299740442, 0.0035919914253834885, -0.0014549697822814455),
    *(0.0005863503581797022, -0.00022862919796810894, 7.721483488306567e-05),
    -1.6105530560439545e-05,
)
"""(tanh(x) - x) / x^3 for |x| <= 0.625, in powers of x^2."""

_ERF_IS_ONE = 6.0
_ERF = (
    *(0.12837916709551256, -0.37612638903183476, 0.11283791670943444, -0.026866170643060273),
    *(0.00522397760598804, -0.0008548325931330674, 0.00012055293795377927),
    *(-1.4924718531128717e-05, 1.6447225679168352e-06, -1.6207126951119867e-07),
    *(1.3714780257746e-08, -7.786933843636565e-10),
)
"""erf(x) / x - 1 for |x| <= 1, in powers of x^2."""
_ERF_TAIL = (
    *(-1.8496055099332485, -2.6389675142347246, -0.8431072563621883, -0.04156109796658866),
    *(0.01003382454860155, -0.0019778972054386884, 0.00023730005611457655),
    *(2.634166042288846e-05, -2.7287080208747807e-05, 9.794403931339628e-06),
    *(-2.2570037647010403e-06, 2.978139344090551e-07, 7.612043768459565e-09),
    *(-1.3767552825422593e-08, 3.1858360102921623e-09, -3.6112883941189627e-10),
    1.7326457861072845e-11,
)
"""log(1 - erf(1 + t)) for t from 0 to 5."""

_HALF_PI = (
    *map(float.fromhex, ("0x1.921fb544p+0", "0x1.0b4611a6p-34", "0x1.3198a2ep-69")),
    8.4784276603689e-32,
)
_FAR_ANGLE = 2.0**20
"""Below this, an angle's count of quarter turns times the first three of `_HALF_PI` is exact."""
_SIN = (
    *(-0.16666666666666632, 0.008333333333322493, -0.000198412698298615),
    *(2.755731370839604e-06, -2.5050760463572142e-08, 1.589692198880907e-10),
)
"""(sin(r) - r) / r^3 for |r| <= pi / 4, in powers of r^2."""
_COS = (
    *(1.0, -0.5, 0.041666666666666595, -0.0013888888888873461, 2.480158728911983e-05),
    *(-2.755731425869173e-07, 2.0875711709181867e-09, -1.135909744517798e-11),
)


def _doublings(x: Value, bias: int) -> tuple[Value, Value]:
    """Gives n + bias in the low bits of an integer, and n, which is x / ln 2 rounded."""
    shifted = fma(x, 1 / math.log(2), ROUNDER_F64 + bias)
    return bits_of(shifted), shifted - (ROUNDER_F64 + bias)


def _exp_parts(x: Value, bias: int) -> tuple[Value, Value]:
    """Gives n + bias in the low bits of an integer, and exp(r) - 1, where x = n ln 2 + r."""
    bits, n = _doublings(x, bias)
    r = fma(n, -_LN2_LOW, fma(n, -_LN2_HIGH, x))
    return bits, fma(in_two_halves(r, _EXP), r * r, r)


def _moderate_exp(x: Value) -> Value:
    """Gives exp(x), where that is a normal number."""
    n, fraction = _exp_parts(x, _BIAS)
    power = from_bits(n << _FRACTION_BITS)
    return fma(fraction, power, power)


def _long_exp(x: Value, n: Value, low: Value) -> Value:
    """Gives exp(x + low) / 2^n with little more than one rounding, so that 10^22 is exact."""
    high, low = fma(n, -_LN2_HIGH, x), fma(n, -_LN2_LOW, low)
    r = high + low
    r_high, linear = _leading(r), r + 1.0
    half_square = r_high * 0.5 * r_high
    quadratic = linear + half_square
    lost = fma(high - r + low, quadratic, (1.0 - linear + r) + (linear - quadratic + half_square))
    lost = fma((r - r_high) * 0.5, r + r_high, lost)
    return quadratic + fma(r * r * r, in_two_halves(r, _LONG_EXP), lost)


def exp(x: Value, low: Value | None = None) -> Value:
    vanishes = x < _EXP_UNDERFLOWS
    x = vanishes.select(0.0, capped(x, _EXP_OVERFLOWS))
    bits, n = _doublings(x, 2 * _BIAS)
    # Two factors, because 2^n itself may be out of range where the result is not.
    half = (bits & -2) << _FRACTION_BITS - 1
    first, second = from_bits(half), from_bits((bits << _FRACTION_BITS) - half)
    if low is None:
        scaled = fma(_exp_parts(x, 2 * _BIAS)[1], first, first)
    else:
        scaled = _long_exp(x, n, low) * first
    return scaled * vanishes.select(0.0, second)


def expm1(x: Value) -> Value:
    limited = (x < _EXPM1_IS_MINUS_ONE).select(_EXPM1_IS_MINUS_ONE, capped(x, _EXP_OVERFLOWS))
    n, fraction = _exp_parts(limited, _BIAS - 1)
    half_power = from_bits(n << _FRACTION_BITS)
    result = fma(half_power, fraction, half_power - 0.5) * 2.0
    return (abs(x) < 2.0**-54).select(x, result)


def _log_parts(x: Value) -> tuple[Value, Value]:
    """Gives n and f, where x = 2^n (1 + f) and f is small."""
    is_subnormal = x < 2.0 ** (1 - _BIAS)
    bits = bits_of(is_subnormal.select(x * 2.0**54, x)) + (_ONE_BITS - _ROOT_OF_HALF_BITS)
    # Before AVX-512, no vector instruction converts an i64.
    biased = from_bits(bits >> _FRACTION_BITS & 2 * _BIAS + 1 | _ROUNDER_BITS)
    n = biased - (ROUNDER_F64 + _BIAS)
    f = from_bits((bits & 2**_FRACTION_BITS - 1) + _ROOT_OF_HALF_BITS) - 1.0
    return is_subnormal.select(n - 54.0, n), f


def log(x: Value, addend: ValueLike = 0.0) -> Value:
    """log(1 + f) is 2 atanh(s), and 2 s is f - f^2 / 2 + s f^2 / 2."""
    n, f = _log_parts(x)
    s, half_square = f / (f + 2.0), f * 0.5 * f
    rest = fma(s, fma(s * s, in_two_halves(s * s, _LOG), half_square), fma(n, _LN2_LOW, addend))
    return with_log_limits(x, fma(n, _LN2_HIGH, f + (rest - half_square)))


def log1p(x: Value) -> Value:
    """Takes the logarithm of the rounded sum, and adds what the rounding lost times the slope."""
    total = x + 1.0
    return total.equals(1.0).select(x, log(total, (x - (total - 1.0)) / total))


def _leading(x: Value, bits: int = 26) -> Value:
    """Keeps the first bits of `x`, so that its product with another such number is exact."""
    return from_bits(bits_of(x) & -(2 ** (_FRACTION_BITS + 1 - bits)))


def _long_log(x: Value) -> tuple[Value, Value]:
    """Gives the first 26 bits of log(x), and the rest to about 64 bits in all."""
    n, f = _log_parts(x)
    inverse, f_high = 1.0 / (f + 2.0), _leading(f)
    s_high = _leading(f * inverse, 17)
    s_low = fma(-s_high, f - f_high, fma(-s_high, f_high, fma(s_high, -2.0, f))) * inverse
    s, cube = s_high + s_low, s_high * s_high * s_high
    square, cube_high = s * s, _leading(cube)
    cube_low = fma(s_low, fma(s_high, s + s_high, square), cube - cube_high)
    low = fma(cube_low, 2 / 3, fma(cube_high, _TWO_THIRDS_LOW, fma(n, _LN2_LOW, s_low + s_low)))
    low = fma(square * square * s, in_two_halves(square, _LONG_LOG), low)
    first, second, third = n * _LN2_HIGH, s_high + s_high, cube_high * _TWO_THIRDS_HIGH
    high = _leading(first + second + third + low)
    return high, first - high + second + third + low


def power(x: Value, y: Value) -> Value:
    """Computes exp(y log |x|). The product is in two parts, because exp magnifies its error."""
    (high, low), y_high = _long_log(abs(x)), _leading(y)
    rough = y * with_log_limits(abs(x), high)
    is_moderate = abs(rough) < -_EXP_UNDERFLOWS
    rest = is_moderate.select(fma(y, low, (y - y_high) * high), 0.0)
    return with_power_limits(x, y, exp(is_moderate.select(y_high * high, rough), rest))


def _tanh(x: Value) -> Value:
    far = 1.0 - 2.0 / (_moderate_exp(capped(x, _TANH_IS_ONE) * 2.0) + 1.0)
    return (x < _TANH_IS_FAR).select(fma(x * (x * x), in_two_halves(x * x, _TANH), x), far)


def _erf(x: Value) -> Value:
    far = 1.0 - _moderate_exp(in_two_halves(capped(x, _ERF_IS_ONE) - 1.0, _ERF_TAIL))
    return (x < 1.0).select(fma(x, polynomial(x * x, _ERF), x), far)


def _sine(x: Value, quarters_ahead: int) -> Value:
    """Gives sin(x + quarters_ahead pi / 2), where x is from 0 to `_FAR_ANGLE`."""
    shifted = fma(x, 2 / math.pi, ROUNDER_F64)
    n, quarters = shifted - ROUNDER_F64, bits_of(shifted) + quarters_ahead
    r, lost = fma(n, -_HALF_PI[0], x), n * -_HALF_PI[-1]
    for part in _HALF_PI[1:-1]:
        before, r = r, fma(n, -part, r)
        lost += fma(n, -part, before - r)
    r += lost
    sine, cosine = fma(r * (r * r), polynomial(r * r, _SIN), r), polynomial(r * r, _COS)
    return times_sign((quarters & 1).equals(0).select(sine, cosine), quarters << 62)


def _circular(primitive: str, near: Callable[[Value], Value]) -> Callable[[Value], Value]:
    """Leaves the far angles, which are rare, to the C library."""

    def function(x: Value) -> Value:
        builder, is_far = x.builder, abs(x) > _FAR_ANGLE
        # A loop of at most one iteration: out of a branch, the builder would hoist the call.
        any_is_far = builder.fold("or", is_far).cast(DType.i64)
        with builder.loop("far", 0, any_is_far, carried=[is_far.select(x, near(x))]) as loop:
            (so_far,) = loop.carried
            loop.carried = [is_far.select(builder.apply(primitive, so_far), so_far)]
        return loop.carried[0]

    return function


INLINE_F64: dict[str, Callable[..., Value]] = {
    "exp": exp,
    "expm1": expm1,
    "log": log,
    "log1p": log1p,
    "pow": power,
    "erf": odd(_erf),
    "tanh": odd(_tanh),
    "sin": _circular("sin", odd(lambda x: _sine(x, 0))),
    "cos": _circular("cos", lambda x: _sine(abs(x), 1)),
}
