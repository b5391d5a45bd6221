"""The circular functions and their inverses on f32, inline as those of `vector_math` are."""

import math
from collections.abc import Callable

from anyshape.dialects.dtypes import DType
from anyshape.lowering.elements.float_forms import (
    ROUNDER_F64,
    fma,
    nearest,
    odd,
    polynomial,
    sqrt,
    times_sign,
)
from anyshape.lowering.kernel_builder import Value, ValueLike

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


def _quarter_turns(x: Value) -> tuple[Value, Value]:
    """n modulo 4, and r, where x = n pi / 2 + r. `x` is not negative."""
    builder, angle = x.builder, x.cast(DType.f64)
    shifted = fma(angle, 2 / math.pi, ROUNDER_F64)
    n = shifted - ROUNDER_F64
    r = fma(n, -_HALF_PI_LOW, fma(n, -_HALF_PI_HIGH, angle))
    # A loop of at most one iteration: out of a branch, the builder would hoist the arithmetic.
    any_is_far = builder.fold("or", x > _FAR_ANGLE).cast(DType.i64)
    with builder.loop("far", 0, any_is_far, carried=[angle, shifted, r]) as loop:
        angle, shifted, r = loop.carried
        whole = part = builder.constant(0.0, DType.f64)
        for piece in _TWO_OVER_PI:
            product = angle * piece
            part += product - nearest(product * 0.25) * 4.0
            whole, part = whole + nearest(part), part - nearest(part)
        is_far = angle > _FAR_ANGLE
        far_r = part * (math.pi / 2)
        loop.carried = [angle, is_far.select(whole + ROUNDER_F64, shifted), is_far.select(far_r, r)]
    _, shifted, r = loop.carried
    return builder.bitcast(shifted, DType.i64).cast(DType.i32), r.cast(DType.f32)


def _sine_and_cosine(r: Value) -> tuple[Value, Value]:
    square = r * r
    return fma(r * square, polynomial(square, _SIN), r), polynomial(square, _COS)


def _sine(x: Value, quarters_ahead: int = 0) -> Value:
    n, r = _quarter_turns(x)
    n += quarters_ahead
    return times_sign((n & 1).equals(0).select(*_sine_and_cosine(r)), n << 30)


def _tangent(x: Value) -> Value:
    n, r = _quarter_turns(x)
    is_even, (sine, cosine) = (n & 1).equals(0), _sine_and_cosine(r)
    return is_even.select(sine, -cosine) / is_even.select(cosine, sine)


def _angle(rise: Value, run: ValueLike) -> Value:
    """atan(rise / run), where neither is negative."""
    is_steep = rise > run
    slope = is_steep.select(run, rise) / is_steep.select(rise, run)
    angle = fma(slope * (slope * slope), polynomial(slope * slope, _ATAN), slope)
    return is_steep.select(math.pi / 2 - angle, angle)


def _other_side(x: Value) -> Value:
    return sqrt((1.0 - x) * (1.0 + x))


def acos(x: Value) -> Value:
    angle = _angle(_other_side(x), abs(x))
    return (x < 0.0).select(math.pi - angle, angle)


TRIGONOMETRY: dict[str, Callable[[Value], Value]] = {
    "sin": odd(_sine),
    "cos": lambda x: _sine(abs(x), quarters_ahead=1),
    "tan": odd(_tangent),
    "asin": odd(lambda x: _angle(x, _other_side(x))),
    "acos": acos,
    "atan": odd(lambda x: _angle(x, 1.0)),
}
