"""Finds a quantised number in an expression: `f32(code - zero) * scale`.

The code is a small integer. The zero point and the scale are the same for a block of neighbours.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from anyshape.analysis.value_ranges import value_range
from anyshape.dialects import te
from anyshape.dialects.dim import Apply, Axis, Dim, Facts, ceil_div
from anyshape.dialects.dtypes import DType
from anyshape.dialects.te.fresh import fresh_axis

BLOCKS = 256, 128, 64, 32, 16, 8
"""The lengths of block that are looked for. A longer one is several of these."""
_MOST_CODES = 256


@dataclass(frozen=True)
class Quantized:
    code: te.Expr
    """An i32."""
    zero: te.Expr
    """An i32 or an f32."""
    scale: te.Expr
    codebook: Callable[[te.Expr], te.Expr] | None = None
    """Gives the f32 that a code stands for, where that is not the code less the zero point."""

    def block_along(self, axis: Axis, extent: int) -> int | None:
        """Gives a number of steps along `axis` that share a scale and a zero point."""
        if axis not in self.scale.axes | self.zero.axes:
            return extent
        for block in BLOCKS:
            if all(_is_shared(x, axis, extent, block) for x in (self.scale, self.zero)):
                return block
        return None


def _is_shared(expr: te.Expr, axis: Axis, extent: int, block: int) -> bool:
    """Whether `expr` is the same for each `block` steps along `axis`."""
    number, facts = fresh_axis("block", expr, taken=[axis]), Facts().inside(axis, Dim.of(block))

    def in_whole_blocks(dim: Dim) -> Dim:
        """With blocks of 32, `(32 * n + i) floordiv 64` becomes `n floordiv 2`."""
        quotients: dict[Apply, Dim] = {}
        for atom in dim.walk():
            match atom:
                case Apply(kind="floordiv", args=(whole, by)) if by.constant and by % block == 0:
                    blocks = facts.simplify(in_whole_blocks(whole) // block)
                    quotients[atom] = blocks // (by // block)
                case _:
                    pass
        return dim.substitute(quotients)

    return axis not in in_blocks(expr, axis, extent, number, block).rewrite(in_whole_blocks).axes


def in_blocks(expr: te.Expr, axis: Axis, extent: int, number: Axis, block: int) -> te.Expr:
    """Gives `expr` at step `axis` of the block `number`, with the divisions that this decides."""
    facts = Facts().inside(number, ceil_div(extent, block)).inside(axis, Dim.of(block))
    return expr.substitute({axis: number.dim * block + axis.dim}).rewrite(facts.simplify)


def find_quantized(expr: te.Expr, axis: Axis) -> Quantized | None:
    """Takes an f32 apart, so that it is the code that changes at each step along `axis`."""
    one, zero = te.const(1, DType.f32), te.const(0, DType.i32)
    if expr.dtype is not DType.f32 or axis not in expr.axes:
        return None
    match expr:
        case te.Call("mul", (first, second)):
            for part, factor in ((first, second), (second, first)):
                if found := find_quantized(part, axis):
                    scale = factor if found.scale is one else found.scale * factor
                    return replace(found, scale=scale)
            return None
        case te.When(condition, then, otherwise) if axis not in condition.symbols:
            a, b = find_quantized(then, axis), find_quantized(otherwise, axis)
            if not (a and b) or a.zero.dtype is not b.zero.dtype or a.codebook or b.codebook:
                return None
            pairs = (a.code, b.code), (a.zero, b.zero), (a.scale, b.scale)
            code, point, scale = (x if x is y else te.When(condition, x, y) for x, y in pairs)
            return Quantized(code, point, scale)
        case te.Cast(te.Call("sub", (code, point))) if code.dtype is DType.i32 and _is_code(code):
            return Quantized(code, point, one)
        case te.Cast(code) if _is_code(code):
            return Quantized(te.cast(code, DType.i32), zero, one)
        case te.Call("sub", (te.Cast(code), point)) if _is_code(code):
            return Quantized(te.cast(code, DType.i32), point, one)
        case te.Call("select"):
            return _from_codebook(expr)
        case _:
            return None


def _is_code(expr: te.Expr) -> bool:
    if expr.dtype.kind not in "iu" or not expr.loads:
        return False
    low, high = value_range(expr)
    return high - low < _MOST_CODES and max(-low, high) <= _MOST_CODES


def _from_codebook(expr: te.Expr) -> Quantized | None:
    """Finds the one code among whose values `expr` chooses."""
    hole = te.const(0, DType.i32)
    for code in filter(_is_code, expr.walk()):
        if not expr.replaced(code, te.cast(hole, code.dtype)).axes:

            def entry(given: te.Expr, code: te.Expr = code) -> te.Expr:
                return expr.replaced(code, te.cast(given, code.dtype))

            return Quantized(te.cast(code, DType.i32), hole, te.const(1, DType.f32), entry)
    return None
