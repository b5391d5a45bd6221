"""Short forms in which the inline functions are written."""

import math
from collections.abc import Callable, Sequence

from anyshape.dialects.dtypes import DType
from anyshape.lowering.kernel_builder import Value, ValueLike, unary

ROUNDER_F32, ROUNDER_F64 = 1.5 * 2**23, 1.5 * 2**52
"""Adding this to a float of its type leaves the nearest integer in the low bits."""


def capped(x: Value, limit: float) -> Value:
    """Gives the lesser of the two, in one instruction. A NaN comes through."""
    return (x > limit).select(limit, x)


def floored(x: Value, limit: float) -> Value:
    """Gives the greater of the two, in one instruction. A NaN comes through."""
    return (x < limit).select(limit, x)


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    result = x.builder.constant(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        result = fma(result, x, coefficient)
    return result


def in_two_halves(x: Value, coefficients: Sequence[float]) -> Value:
    """The same polynomial from its even and its odd terms, neither of which waits for the other."""
    evens, odds = (polynomial(x * x, coefficients[first::2]) for first in (0, 1))
    return fma(odds, x, evens)


def fma(a: Value, b: ValueLike, c: ValueLike) -> Value:
    return a.builder.apply("fma", a, b, c)


nearest, sqrt = unary("round"), unary("sqrt")


def bits_of(x: Value) -> Value:
    return x.builder.bitcast(x, DType.i64 if x.dtype is DType.f64 else DType.i32)


def from_bits(bits: Value) -> Value:
    return bits.builder.bitcast(bits, DType.f64 if bits.dtype is DType.i64 else DType.f32)


def times_sign(x: Value, bits: Value) -> Value:
    """`x`, negated where the highest of `bits` is set."""
    return from_bits(bits_of(x) ^ (bits & -(2 ** (8 * x.dtype.size - 1))))


def odd(function: Callable[[Value], Value]) -> Callable[[Value], Value]:
    """Extends a function from the positive numbers."""
    return lambda x: times_sign(function(abs(x)), bits_of(x))


def with_log_limits(x: Value, result: Value) -> Value:
    """Gives log(x), from a `result` that is right where x is positive and finite."""
    undefined = x.equals(0.0).select(-math.inf, x.builder.constant(math.nan, x.dtype))
    return (x > 0.0).select((x < math.inf).select(result, x), undefined)


def with_power_limits(x: Value, y: Value, result: Value) -> Value:
    """Gives x^y, from a `result` that is exp(y log |x|)."""
    is_whole = nearest(y).equals(y)
    is_odd = is_whole & nearest(y * 0.5).differs(y * 0.5)
    result = (y.equals(0.0) | abs(x).equals(1.0) & (is_whole | (x > 0.0))).select(1.0, result)
    result = is_odd.select(times_sign(result, bits_of(x)), result)
    return (~is_whole & (x < 0.0) & (x > -math.inf)).select(math.nan, result)
