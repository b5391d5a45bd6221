"""Quantisation to 8- and 16-bit integers, and matrix products of such."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.utils.exceptions import VerifyException

from anyshape.dialects import te
from anyshape.dialects.dim import Dim, ceil_div
from anyshape.dialects.dtypes import DType
from anyshape.dialects.relax.reductions import matrix_product, product_shape
from anyshape.dialects.relax.rules import normalized_axis
from anyshape.dialects.te import Expr, call
from anyshape.library.broadcasting import (
    Reader,
    broadcast_reader,
    checked_shape,
    pointwise,
    resolved,
)
from anyshape.library.builder import build
from anyshape.library.checks import shaped
from anyshape.library.reductions import reduce
from anyshape.library.value import Value, scalar


def _quantized(ratio: Expr, zero: Expr) -> Expr:
    """Rounds a value over its scale to even, adds the zero point, and saturates."""
    whole = call("round", te.widened(ratio))
    return te.cast(whole + te.cast(zero, whole.dtype), zero.dtype)


def _less_zero_point(value: Expr, zero: Expr) -> Expr:
    """Subtracts the zero point from `value`, in i32."""
    wide = te.cast(value, DType.i32)
    if isinstance(zero, te.Const):
        return wide - int(zero.value) if zero.value else wide
    return wide - te.cast(zero, DType.i32)


def _parameter(
    value: Value, shape: Sequence[Dim], axis: int | None, block: int, what: str
) -> Reader:
    """Reads a scale or a zero point: one for all of `shape`, for an axis or for a block."""
    if axis is None or not value.shape or (not block and value.shape == (1,)):
        read = broadcast_reader(what, value, [Dim.of(1)])
        return lambda _: read([Dim.of(0)])
    axis = normalized_axis(axis, len(shape))
    if not block:
        along = broadcast_reader(what, value, [shape[axis]])
        return lambda at: along([at[axis]])
    blocks = [*shape[:axis], ceil_div(shape[axis], block), *shape[axis + 1 :]]
    tensor = shaped(what, value, blocks)
    return lambda at: tensor[*at[:axis], at[axis] // block, *at[axis + 1 :]]


def _require_integers(*dtypes: DType) -> None:
    for dtype in dtypes:
        if dtype.kind not in "iu" or dtype.limits[1] > DType.i32.limits[1]:
            raise VerifyException(f"{dtype} is not a quantised type")


def quantize(
    x: Value, scale: Value, zero_point: Value, axis: int | None, block: int, precision: DType
) -> Value:
    """Rounds `x / scale`, divided in `precision`, and adds the zero point, whose type it takes.

    The scale and the zero point may vary along `axis`, with one for each `block` if that is not 0.
    """
    _require_integers(zero_point.dtype)
    step = _parameter(scale, x.shape, axis, block, "the scale")
    zero, source = _parameter(zero_point, x.shape, axis, block, "the zero point"), build.tensor(x)

    def element(*at: Dim) -> Expr:
        return _quantized(te.cast(source[at], precision) / te.cast(step(at), precision), zero(at))

    return build.compute("quantize", te.compute(source.shape, element))


def dequantize(
    x: Value, scale: Value, zero_point: Value, axis: int | None, block: int, dtype: DType
) -> Value:
    """Computes `(x - zero_point) * scale` in `dtype`, with the parameters of `quantize`."""
    _require_integers(x.dtype, zero_point.dtype)
    step = _parameter(scale, x.shape, axis, block, "the scale")
    zero, source = _parameter(zero_point, x.shape, axis, block, "the zero point"), build.tensor(x)

    def element(*at: Dim) -> Expr:
        return te.cast(_less_zero_point(source[at], zero(at)), dtype) * te.cast(step(at), dtype)

    return build.compute("dequantize", te.compute(source.shape, element))


def quantize_dynamically(x: Value) -> list[Value]:
    """Quantises the range of `x` and 0 to ui8. Gives the scale and the zero point too."""

    def scale_of(low: Expr, high: Expr) -> Expr:
        span = call("maximum", high, 0) - call("minimum", low, 0)
        return call("select", call("eq", span, 0), 1, span / DType.ui8.limits[1])

    def zero_of(low: Expr, scale: Expr) -> Expr:
        return te.cast(call("round", -call("minimum", low, 0) / scale), DType.ui8)

    low, high = (reduce(reducer, x, range(len(x.shape))) for reducer in ("min", "max"))
    scale = pointwise("scale", scale_of, low, high)
    zero = pointwise("zero_point", zero_of, low, scale)
    return [quantize(x, scale, zero, None, 0, x.dtype), scale, zero]


def _per_line(value: Value, shape: Sequence[Dim], axis: int, what: str) -> Reader:
    """Reads one value, or one for each row (`axis` is -2) or column (-1) of `shape`."""
    if len(shape) < 2 or len(value.shape) < 2:
        return _parameter(value, shape, axis if len(shape) > 1 else None, 0, what)
    lines = [*shape[:-2], *((shape[-2], Dim.of(1)) if axis == -2 else (Dim.of(1), shape[-1]))]
    read, zero = broadcast_reader(what, value, lines), Dim.of(0)
    return lambda at: read([*at[:-2], *((at[-2], zero) if axis == -2 else (zero, at[-1]))])


def integer_matmul(
    a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None
) -> Value:
    """Multiplies `a - a_zero` by `b - b_zero` in i32, with zero points for rows and columns."""
    shape = checked_shape(lambda rules: product_shape(rules, resolved(a.shape), resolved(b.shape)))

    def operand(value: Value, point: Value | None, axis: int) -> Reader:
        point = point or scalar(0, value.dtype)
        _require_integers(value.dtype, point.dtype)
        zero = _per_line(point, value.shape, axis, "a zero point")
        x = build.tensor(value)
        return lambda at: _less_zero_point(x[at], zero(at))

    left, right = operand(a, a_zero, -2), operand(b, b_zero, -1)
    sums = matrix_product(shape, resolved(a.shape), resolved(b.shape), left, right)
    return build.compute("integer_matmul", sums)


def quantized_matmul(*operands: Value) -> Value:
    """Multiplies two matrices, each followed by its scale and zero point, and requantises."""
    a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero = operands
    _require_integers(y_zero.dtype)
    shape = checked_shape(lambda rules: product_shape(rules, resolved(a.shape), resolved(b.shape)))
    rows = build.reshape(a, [1, *a.shape]) if len(a.shape) == 1 else a
    columns = build.reshape(b, [*b.shape, 1]) if len(b.shape) == 1 else b
    sums = build.tensor(integer_matmul(rows, columns, a_zero, b_zero))
    lines = (a_scale, -2), (b_scale, -1), (y_scale, -2)
    scales = [_per_line(scale, sums.shape, axis, "a scale") for scale, axis in lines]
    zero = _per_line(y_zero, sums.shape, -2, "a zero point")

    def element(*at: Dim) -> Expr:
        left, right, result = (te.cast(scale(at), DType.f32) for scale in scales)
        return _quantized(te.cast(sums[at], DType.f32) * (left * right / result), zero(at))

    return build.reshape(build.compute("quantized_matmul", te.compute(sums.shape, element)), shape)
