"""Finds the bytes in an operand of a product: `code - zero`, and a scale if it is a float."""

from __future__ import annotations

from collections.abc import Set
from dataclasses import dataclass

from anyshape.analysis.quantized import find_quantized
from anyshape.analysis.value_ranges import fits
from anyshape.dialects import te
from anyshape.dialects.dim import Axis
from anyshape.dialects.dtypes import DType

BYTES = DType.i8, DType.ui8


@dataclass(frozen=True)
class Bytes:
    """`code - zero`"""

    code: te.Expr
    """An i8 or a ui8."""
    zero: te.Expr
    """An i32, which is the same all along the depth."""

    def in_type(self, byte: DType) -> Bytes:
        """Gives the same numbers from signed or from unsigned codes."""
        if fits(self.code, *byte.limits):
            return Bytes(te.cast(self.code, byte), self.zero)
        shift = int(byte.limits[0] - self.code.dtype.limits[0])
        code = te.cast(te.cast(self.code, DType.i32) + shift, byte)
        return Bytes(code, _converted(self.zero, DType.i32, shift))


def find_bytes(expr: te.Expr, depth: Set[Axis]) -> Bytes | None:
    """Takes an integer apart. Where it is padded with zeros, the code is the zero point."""
    expr = _unwidened(expr)
    match expr:
        case te.When(condition, then, te.Const(value=0)):
            found = find_bytes(then, depth)
            if (
                found
                and _is_outside(found.zero, expr)
                and fits(found.zero, *found.code.dtype.limits)
            ):
                filler = _converted(found.zero, found.code.dtype)
                return Bytes(te.When(condition, found.code, filler), found.zero)
        case te.Call("sub", (code, zero)) if expr.dtype in (DType.i16, DType.i32):
            byte = _as_byte(_unwidened(code))
            if byte and zero.axes.isdisjoint(depth) and _as_byte(zero):
                return Bytes(byte, _converted(_unwidened(zero), DType.i32))
        case _:
            pass
    return (byte := _as_byte(expr)) and Bytes(byte, te.const(0, DType.i32))


def find_scaled(expr: te.Expr, depth: Set[Axis]) -> tuple[te.Expr, te.Expr] | None:
    """Takes an f32 apart, into an i32 of `find_bytes` and one scale for the whole depth."""
    if isinstance(expr, te.When) and isinstance(expr.otherwise, te.Const):
        found = find_scaled(expr.then, depth) if expr.otherwise.value == 0 else None
        if found is None or not _is_outside(found[1], expr):
            return None
        return te.When(expr.condition, found[0], te.const(0, DType.i32)), found[1]
    axis = min(expr.axes & depth, key=lambda axis: axis.name, default=None)
    parts = axis and find_quantized(expr, axis)
    if not parts or parts.codebook or parts.zero.dtype.is_float or parts.scale.axes & depth:
        return None
    whole = parts.code if parts.zero is te.const(0, DType.i32) else parts.code - parts.zero
    return (whole, parts.scale) if find_bytes(whole, depth) else None


def _is_outside(part: te.Expr, choice: te.When) -> bool:
    """Whether `part` can be evaluated where the condition does not hold."""
    guarded = {axis for dim in choice.dims for axis in dim.axes}
    return not part.loads or (bool(guarded) and part.axes.isdisjoint(guarded))


def _unwidened(expr: te.Expr) -> te.Expr:
    while isinstance(expr, te.Cast) and fits(expr.value, *expr.dtype.limits):
        expr = expr.value
    return expr


def _as_byte(expr: te.Expr) -> te.Expr | None:
    if expr.dtype in BYTES:
        return expr
    return next((te.cast(expr, byte) for byte in BYTES if fits(expr, *byte.limits)), None)


def _converted(value: te.Expr, dtype: DType, shift: int = 0) -> te.Expr:
    if isinstance(value, te.Const):
        return te.const(int(value.value) + shift, dtype)
    return te.cast(value + shift if shift else value, dtype)
