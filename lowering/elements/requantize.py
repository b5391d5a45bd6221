"""Rounding to a small integer with a zero point, in fewer steps and with the same result.

Clamping comes first. Adding a large number then rounds to even, and leaves the integer in the low
bits of the float. An integer that is at once converted back never leaves the floats.
"""

from __future__ import annotations

from collections.abc import Callable

from anyshape.analysis.value_ranges import fits
from anyshape.dialects import te
from anyshape.dialects.dtypes import DType
from anyshape.lowering.elements.float_forms import ROUNDER_F32
from anyshape.lowering.kernel_builder import Value

_SMALL = DType.i8, DType.ui8, DType.i16, DType.ui16


def requantized(cast: te.Cast, value: Callable[[te.Expr], Value]) -> Value | None:
    """Emits a cast such as `ui8(round(x) + f32(zero))`, or `f32(i32(that) - point)`."""
    if parts := _quantization(cast):
        x, zero = map(value, parts)
        bits = x.builder.bitcast(_shifted(x, zero), DType.i32)
        return (bits + zero.cast(DType.i32)).cast(cast.dtype)
    match cast.value:
        case te.Call("sub", (te.Cast(code), point)):
            pass
        case te.Cast(code):
            point = te.const(0, DType.i32)
        case _:
            return None
    parts = _quantization(code)
    if not parts or (cast.dtype, cast.value.dtype) != (DType.f32, DType.i32):
        return None
    if not fits(point, *code.dtype.limits):
        return None
    x, zero = map(value, parts)
    return _shifted(x, zero) - ((value(point) - zero.cast(DType.i32)).cast(DType.f32) + ROUNDER_F32)


def _quantization(expr: te.Expr) -> tuple[te.Expr, te.Expr] | None:
    """Gives what is rounded, and the zero point, which has the type of the result."""
    if not isinstance(expr, te.Cast) or expr.dtype not in _SMALL:
        return None
    match expr.value:
        case te.Call("add", (te.Call("round", (x,)), te.Cast(zero))) if zero.dtype is expr.dtype:
            pass
        case te.Call("round", (x,)):
            zero = te.const(0, expr.dtype)
        case _:
            return None
    return (x, zero) if x.dtype is DType.f32 else None


def _shifted(x: Value, zero: Value) -> Value:
    """Gives `ROUNDER_F32` plus the code less the zero point. NaN has the code 0, as in any cast."""
    (low, high), offset = zero.dtype.limits, zero.cast(DType.f32)
    if low:
        x = x.equals(x).select(x, -offset)
    # With a bound that cannot be 0, each choice is one instruction. It rounds to the limit.
    least, most = (low - 0.25) - offset, (high + 0.25) - offset
    x = (x > least).select(x, least)
    return (x < most).select(x, most) + ROUNDER_F32
