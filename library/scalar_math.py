"""Functions of scalar `te` expressions that C has, and that are no primitive."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce

from anyshape.dialects import te
from anyshape.dialects.dtypes import DType
from anyshape.dialects.te import Expr, call
from anyshape.library.elementwise import MOST_FACTORS, integer_power, isfinite, trunc, unary

_ERFC_TAIL, _ERFC_TERMS = 3, 20
"""From where on `erfc` is a continued fraction, and of how many terms."""


def _bits(dtype: DType) -> int:
    return 8 * dtype.size


def as_unsigned(x: Expr) -> Expr:
    """The same bits as an unsigned integer. A boolean is one already."""
    return x if x.dtype is DType.i1 else te.cast(x, DType[f"ui{_bits(x.dtype)}"])


def unsigned(function: Callable[..., Expr], *operands: Expr) -> Expr:
    """`function` of integers that are taken as unsigned. A comparison still gives a boolean."""
    result = function(*map(as_unsigned, operands))
    return result if result.dtype is DType.i1 else te.cast(result, operands[0].dtype)


def reinterpreted(x: Expr, dtype: DType) -> Expr:
    return x if x.dtype is dtype else call("bitcast", x, te.const(0, dtype))


def ignoring_nan(name: str, a: Expr, b: Expr) -> Expr:
    """The "maximum" or the "minimum", which is NaN only if both operands are."""
    either = call("select", call("ne", b, b), a, call(name, a, b))
    return call("select", call("ne", a, a), b, either)


def signbit(x: Expr) -> Expr:
    return call("lt", reinterpreted(x, DType[f"i{_bits(x.dtype)}"]), 0)


def copysign(x: Expr, sign: Expr) -> Expr:
    return call("select", signbit(sign), -call("abs", x), call("abs", x))


@unary
def round_away(x: Expr) -> Expr:
    """Rounds to the nearest integer, and away from zero in a tie."""
    whole = trunc(x)
    farther = whole + copysign(te.const(1, x.dtype), x)
    return call("select", call("le", 0.5, call("abs", x - whole)), farther, whole)


@unary
def cbrt(x: Expr) -> Expr:
    """One step of Newton's method makes up for the rounding of the exponent."""
    size = call("abs", x)
    root = call("pow", size, 1 / 3)
    better = root - (root - size / (root * root)) / 3
    is_ordinary = call("and", isfinite(x), call("ne", x, 0))
    return call("select", is_ordinary, copysign(better, x), x)


def erfc(narrow: Expr) -> Expr:
    """`1 - erf(x)`, without its cancellation for a large `x`."""
    x = fraction = te.cast(narrow, DType.f64)
    for term in range(_ERFC_TERMS, 0, -1):
        fraction = x + term / 2 / fraction
    tail = call("exp", -x * x) / (fraction * math.sqrt(math.pi))
    return te.cast(
        call("select", call("lt", x, _ERFC_TAIL), 1 - call("erf", x), tail), narrow.dtype
    )


def atan2(rise: Expr, run: Expr) -> Expr:
    y, x = te.widened(rise), te.widened(run)
    a, b = call("abs", y), call("abs", x)
    # Two zeros and two infinities have no quotient.
    diagonal = te.cast(call("ne", a, 0), y.dtype)
    slope = call(
        "select", call("eq", a, b), diagonal, call("minimum", a, b) / call("maximum", a, b)
    )
    angle = call("atan", slope)
    angle = call("select", call("lt", b, a), math.pi / 2 - angle, angle)
    return te.cast(copysign(call("select", signbit(x), math.pi - angle, angle), y), rise.dtype)


def hypot(first: Expr, second: Expr) -> Expr:
    """`sqrt(x * x + y * y)`, without the overflow of the squares. An infinity beats a NaN."""
    a, b = (call("abs", te.widened(x)) for x in (first, second))
    longer = call("maximum", a, b)
    ratio = call("minimum", a, b) / longer
    length = call("select", call("eq", longer, 0), 0, longer * call("sqrt", 1 + ratio * ratio))
    is_infinite = call("or", call("eq", a, math.inf), call("eq", b, math.inf))
    return te.cast(call("select", is_infinite, math.inf, length), first.dtype)


def logaddexp(first: Expr, second: Expr) -> Expr:
    """`log(exp(x) + exp(y))`, without overflow."""
    a, b = te.widened(first), te.widened(second)
    # Equal infinities have no difference.
    gap = call("select", call("eq", a, b), 0, call("abs", a - b))
    return te.cast(call("maximum", a, b) + call("log1p", call("exp", -gap)), first.dtype)


def nextafter(x: Expr, toward: Expr) -> Expr:
    """The float next to `x`, on the side of `toward`."""
    bits = reinterpreted(x, DType[f"i{_bits(x.dtype)}"])
    grows = call("eq", call("lt", x, toward), call("lt", 0, x))
    stepped = reinterpreted(call("select", grows, bits + 1, bits - 1), x.dtype)
    smallest = copysign(reinterpreted(te.const(1, bits.dtype), x.dtype), toward)
    moved = call("select", call("eq", x, 0), smallest, stepped)
    has_nan = call("or", call("ne", x, x), call("ne", toward, toward))
    return call("select", has_nan, math.nan, call("select", call("eq", x, toward), toward, moved))


def count_ones(x: Expr) -> Expr:
    bits = te.cast(as_unsigned(x), DType.ui64)
    for width in (1, 2, 4):
        mask = (2**64 - 1) // (2**width + 1)
        bits = call("and", bits, mask) + call("and", call("shr", bits, width), mask)
    return te.cast(call("shr", bits * ((2**64 - 1) // 255), 56), x.dtype)


def leading_zeros(x: Expr) -> Expr:
    for step in range(_bits(x.dtype).bit_length() - 1):
        x = call("or", x, call("shr", x, 2**step))
    return count_ones(call("not", x))


def trailing_zeros(x: Expr) -> Expr:
    return count_ones(call("and", call("not", x), x - 1))


def high_product(a: Expr, b: Expr) -> Expr:
    """The upper half of the product of two integers, signed or unsigned as they are."""
    if a.dtype.size < 8:
        wide = DType.i64 if a.dtype.kind == "i" else DType.ui64
        return te.cast(call("shr", te.cast(a, wide) * te.cast(b, wide), _bits(a.dtype)), a.dtype)
    if a.dtype.kind == "i":
        signs = call("and", call("shr", a, 63), b) + call("and", call("shr", b, 63), a)
        return unsigned(high_product, a, b) - signs

    def halves(x: Expr) -> tuple[Expr, Expr]:
        return call("shr", x, 32), call("and", x, 2**32 - 1)

    (a_high, a_low), (b_high, b_low) = halves(a), halves(b)
    carry, middle = halves(a_high * b_low + halves(a_low * b_low)[0])
    return a_high * b_high + carry + halves(a_low * b_high + middle)[0]


def whole_power(base: Expr, exponent: Expr) -> Expr:
    """Raises a number to an integer. An integer result wraps, and a fraction becomes 0."""
    if isinstance(exponent, te.Const) and 0 < exponent.value <= MOST_FACTORS:
        return te.cast(
            integer_power(te.widened(base), int(exponent.value), Expr.__mul__), base.dtype
        )
    is_odd = te.cast(call("and", exponent, 1), DType.i1)
    if base.dtype.is_float:
        size = call("pow", call("abs", te.cast(base, DType.f64)), te.cast(exponent, DType.f64))
        return te.cast(call("select", call("and", is_odd, signbit(base)), -size, size), base.dtype)
    factors, square = list[Expr](), base
    for bit in range(_bits(exponent.dtype) - (exponent.dtype.kind == "i")):
        is_set = te.cast(call("and", exponent, 2**bit), DType.i1)
        factors.append(call("select", is_set, square, 1))
        square *= square
    power = reduce(Expr.__mul__, factors)
    unit = call("select", is_odd, base, 1)
    fraction = call("select", call("eq", call("abs", base), 1), unit, 0)
    return call("select", call("lt", exponent, 0), fraction, power)
