"""Rounds floats to small integers, with a scale for each block of 32 along the last axis."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from anyshape.dialects.dim import Axis, Dim, ceil_div
from anyshape.dialects.dtypes import DType
from anyshape.dialects.te.builder import Tensor, compute
from anyshape.dialects.te.expr import Expr, Index, Reduce, call, cast
from anyshape.dialects.te.packing import zero_from

BLOCK = 32
Reader: TypeAlias = Callable[[Sequence[Dim]], Expr]

_CANDIDATES = 8
_PEAK_CODES = {4: (7.0, 8.75), 7: (60.5, 64.0), 8: (121.0, 128.0)}
"""By the number of bits, the least and the greatest code that a block's peak is tried at."""


def _in_block(read: Reader, length: Dim, at: Sequence[Dim], member: Dim) -> Expr:
    """Reads a member of the block at `at`. The last block is filled up with zeros."""
    position = at[-1] * BLOCK + member
    value = read([*at[:-1], position])
    return value if length % BLOCK == 0 else zero_from(length, position, value)


def _over_block(reducer: str, element: Expr, member: Axis) -> Expr:
    return Reduce(member, Dim.of(BLOCK), reducer, element)


def activation_scales(read: Reader, shape: Sequence[Dim]) -> Tensor:
    """Gives each block the scale at which its largest magnitude is 127."""
    member = Axis("member")

    def scale(*at: Dim) -> Expr:
        magnitude = call("abs", _in_block(read, shape[-1], at, member.dim))
        return _over_block("max", magnitude, member) / 127

    return compute([*shape[:-1], ceil_div(shape[-1], BLOCK)], scale, "scale")


def activation_codes(read: Reader, shape: Sequence[Dim], scales: Tensor) -> Tensor:
    """Gives an i8 for each member of each block."""

    def code(*at: Dim) -> Expr:
        return cast(
            call("round", _in_block(read, shape[-1], at[:-1], at[-1]) / scales[at[:-1]]), DType.i8
        )

    return compute([*scales.shape, BLOCK], code, "quantize")


def dequantized_activation(codes: Tensor, scales: Tensor, at: Sequence[Dim]) -> Expr:
    block = *at[:-1], at[-1] // BLOCK
    return cast(codes[*block, at[-1] % BLOCK], DType.f32) * scales[block]


def weight_code(weight: Expr, scale: Expr, bits: int) -> Expr:
    """Gives the nearest signed integer of that many bits, as an i8."""
    return _clamped(cast(call("round", weight / cast(scale, DType.f32)), DType.i8), bits)


def weight_scale(read: Reader, length: Dim, at: Sequence[Dim], bits: int) -> Expr:
    """Gives the scale, of several, with which the block at `at` has the least weighted error.

    An element's squared error counts by its own square. A plain sum of squares would clip the
    outliers, which matter most to a language model.

    The scale is a bf16, whose rounding does no harm, since the codes are chosen for the rounded
    one. Its sign takes the block's peak to the negative codes, of which there is one more.
    """
    member, candidate = Axis("member"), Axis("candidate")
    weight = _in_block(read, length, at, member.dim)
    low, high = (_over_block(reducer, weight, member) for reducer in ("min", "max"))
    peak = call("select", call("lt", -low, high), high, low)
    least, greatest = _PEAK_CODES[bits]

    def peak_code(number: Expr) -> Expr:
        return -least - cast(number, DType.f32) * ((greatest - least) / (_CANDIDATES - 1))

    number = cast(Index(candidate.dim), DType.i32)
    scale = cast(cast(peak / peak_code(number), DType.bf16), DType.f32)
    ratio = weight * (1 / scale)
    missed = ratio * (ratio - _clamped(call("round", ratio), bits))
    unit = (scale / peak) * (scale / peak)
    error = _over_block("sum", missed * missed, member) * unit * unit
    # Positive floats are ordered as their bits are, so the lowest bits can carry the number.
    tagged = call("or", call("and", call("bitcast", error, number), -_CANDIDATES), number)
    best = call("and", Reduce(candidate, Dim.of(_CANDIDATES), "min", tagged), _CANDIDATES - 1)
    return cast(peak / peak_code(best), DType.bf16)


def _clamped(value: Expr, bits: int) -> Expr:
    return call("minimum", call("maximum", value, -(2 ** (bits - 1))), 2 ** (bits - 1) - 1)
