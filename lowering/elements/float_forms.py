"""Short forms in which the inline functions are written."""

from collections.abc import Callable, Sequence

from anyshape.dialects.dtypes import DType
from anyshape.lowering.kernel_builder import Value, ValueLike, unary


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
    return x.builder.bitcast(x, DType.i32)


def from_bits(bits: Value) -> Value:
    return bits.builder.bitcast(bits, DType.f32)


def times_sign(x: Value, bits: Value) -> Value:
    """`x`, negated where the highest of `bits` is set."""
    return from_bits(bits_of(x) ^ (bits & -(2**31)))


def odd(function: Callable[[Value], Value]) -> Callable[[Value], Value]:
    """Extends a function from the positive numbers."""
    return lambda x: times_sign(function(abs(x)), bits_of(x))
