"""Quantisation to integers of 2 to 16 bits, and matrix products of such."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from xdsl.utils.exceptions import VerifyException

from anyshape.dialects import te
from anyshape.dialects.dim import Axis, Dim, ceil_div
from anyshape.dialects.dtypes import DType
from anyshape.dialects.relax.reductions import matrix_product, product_shape
from anyshape.dialects.relax.rules import normalized_axis
from anyshape.dialects.te import Expr, call
from anyshape.dialects.te.quantization import (
    activation_codes,
    activation_scales,
    dequantized_activation,
)
from anyshape.dialects.types import Dims
from anyshape.library.broadcasting import (
    Reader,
    broadcast_reader,
    checked_shape,
    pointwise,
    resolved,
)
from anyshape.library.builder import build
from anyshape.library.checks import shaped
from anyshape.library.packed import Packed, element_reader
from anyshape.library.reductions import reduce
from anyshape.library.scalars import between, clamp
from anyshape.library.value import Value, scalar


def _quantized(ratio: Expr, zero: Expr, bits: int | None = None) -> Expr:
    """Rounds a value over its scale to even, adds the zero point, and saturates."""
    whole = call("round", te.widened(ratio))
    if zero is not te.const(0, zero.dtype):
        whole = whole + te.cast(zero, whole.dtype)
    result = te.cast(whole, zero.dtype)
    if bits is None:
        return result
    lowest = -(2 ** (bits - 1)) if zero.dtype.kind == "i" else 0
    return clamp(result, lowest, lowest + 2**bits - 1)


def _less_zero_point(value: Expr, zero: Expr) -> Expr:
    """Subtracts the zero point from `value`, in i32 unless the zero point is a float."""
    if zero.dtype.is_float:
        return te.cast(value, zero.dtype) - zero
    wide = te.cast(value, DType.i32)
    if isinstance(zero, te.Const):
        return wide - int(zero.value) if zero.value else wide
    return wide - te.cast(zero, DType.i32)


def as_one_integer(value: Value) -> Value:
    """Gives a scalar for integers that are known to be all the same, as zero points often are."""
    array = value.array
    if array is None or value.dtype.is_float or not array.size or (array != array.flat[0]).any():
        return value
    return scalar(array.flat[0].item(), value.dtype)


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
        if (same := as_one_integer(value)) is not value:
            return _parameter(same, shape, None, 0, what)
        return lambda at: along([at[axis]])
    blocks = [*shape[:axis], ceil_div(shape[axis], block), *shape[axis + 1 :]]
    tensor = shaped(what, value, blocks)
    return lambda at: tensor[*at[:axis], at[axis] // block, *at[axis + 1 :]]


def _parameters(
    x: Value | Packed, scale: Value, zero_point: Value, axis: int | None, block: int
) -> tuple[Reader, Reader]:
    """Each layer has numbers of its own for its activations. As operands, they share a kernel."""

    def reader(value: Value, what: str) -> Reader:
        read, array = _parameter(value, x.shape, axis, block, what), value.array
        is_weight = isinstance(x, Packed) or x.constant is not None
        if is_weight or array is None or array.size != 1 or not array.any():
            return read
        number = build.operand(value)[[0] * array.ndim]
        return lambda _: number

    return reader(scale, "the scale"), reader(zero_point, "the zero point")


def _require_integers(*dtypes: DType) -> None:
    for dtype in dtypes:
        if dtype.kind not in "iu" or dtype.limits[1] > DType.i32.limits[1]:
            raise VerifyException(f"{dtype} is not a quantised type")


def quantize(
    x: Value,
    scale: Value,
    zero_point: Value,
    axis: int | None = None,
    block: int = 0,
    precision: DType = DType.f32,
    bits: int | None = None,
) -> Value:
    """Rounds `x / scale`, divided in `precision`, and adds the zero point, whose type it takes.

    The scale and the zero point may vary along `axis`, with one for each `block` if that is not 0.
    The result saturates at the limits of its type, or at those of fewer `bits`.
    """
    _require_integers(zero_point.dtype)
    (step, zero), source = _parameters(x, scale, zero_point, axis, block), build.tensor(x)

    def element(*at: Dim) -> Expr:
        ratio = te.cast(source[at], precision) / te.cast(step(at), precision)
        return _quantized(ratio, zero(at), bits)

    return build.compute("quantize", te.compute(source.shape, element))


def _dequantized(
    x: Value | Packed, scale: Value, zero_point: Value, axis: int | None, block: int, dtype: DType
) -> Reader:
    """The expression for a quantised element, which all formats of weights share."""
    _require_integers(x.dtype)
    if not zero_point.dtype.is_float:
        _require_integers(zero_point.dtype)
    (step, zero), code = _parameters(x, scale, zero_point, axis, block), element_reader(x)
    return lambda at: (
        te.cast(_less_zero_point(code(at), zero(at)), dtype) * te.cast(step(at), dtype)
    )


def dequantize(
    x: Value | Packed,
    scale: Value,
    zero_point: Value,
    axis: int | None = None,
    block: int = 0,
    dtype: DType = DType.f32,
) -> Value:
    """Computes `(x - zero_point) * scale` in `dtype`, with the parameters of `quantize`."""
    element = _dequantized(x, scale, zero_point, axis, block, dtype)
    return build.compute("dequantize", te.compute(resolved(x.shape), lambda *at: element(at)))


def take_dequantized(
    x: Value | Packed,
    indices: Value,
    along: int,
    scale: Value,
    zero_point: Value,
    axis: int,
    block: int,
) -> Value:
    """Dequantises only the slices at `indices`, `along` an axis. One out of range gives zeros."""
    read = _dequantized(x, scale, zero_point, axis, block, scale.dtype)
    shape, listed = resolved(x.shape), build.tensor(indices)
    along = normalized_axis(along, len(shape))
    size, end = shape[along], along + len(listed.shape)

    def element(*at: Dim) -> Expr:
        index = te.cast(listed[at[along:end]], DType.i64)
        is_inside = between(index, te.Index(-size), te.Index(size - 1))
        position = call("select", is_inside, index, 0)
        row = Axis("row")
        found = te.Lookup(row, size, True, position, read([*at[:along], row.dim, *at[end:]]))
        return call("select", is_inside, found, 0)

    result = te.compute([*shape[:along], *listed.shape, *shape[along + 1 :]], element)
    return build.compute("take_dequantized", result)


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
    return [quantize(x, scale, zero, precision=x.dtype), scale, zero]


def round_dynamically(x: Value) -> Value:
    """Gives the floats that the integers of `quantize_dynamically` stand for."""
    codes, scale, zero = quantize_dynamically(x)
    return dequantize(codes, scale, zero, dtype=x.dtype)


def _per_line(value: Value, shape: Sequence[Dim], axis: int, what: str) -> Reader:
    """Reads one value, or one for each row (`axis` is -2) or column (-1) of `shape`."""
    if len(shape) < 2 or len(value.shape) < 2:
        return _parameter(value, shape, axis if len(shape) > 1 else None, 0, what)
    lines = [*shape[:-2], *((shape[-2], Dim.of(1)) if axis == -2 else (Dim.of(1), shape[-1]))]
    read, zero = broadcast_reader(what, value, lines), Dim.of(0)
    return lambda at: read([*at[:-2], *((at[-2], zero) if axis == -2 else (zero, at[-1]))])


def _product_shape(a: Value, b: Value) -> Dims:
    return checked_shape(lambda rules: product_shape(rules, resolved(a.shape), resolved(b.shape)))


def integer_matmul(
    a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None
) -> Value:
    """Multiplies `a - a_zero` by `b - b_zero` in i32, with zero points for rows and columns."""
    shape = _product_shape(a, b)

    def operand(value: Value, point: Value | None, axis: int) -> Reader:
        point = point or scalar(0, value.dtype)
        _require_integers(value.dtype, point.dtype)
        zero = _per_line(point, value.shape, axis, "a zero point")
        x = build.tensor(value)
        return lambda at: _less_zero_point(x[at], zero(at))

    left, right = operand(a, a_zero, -2), operand(b, b_zero, -1)
    sums = matrix_product(shape, resolved(a.shape), resolved(b.shape), left, right)
    return build.compute("integer_matmul", sums)


def byte_matmul(a: Value, b: Value) -> Value:
    """Multiplies f32 matrices, with `a` rounded to 8 bits in blocks along its rows.

    If `b` is a quantised constant, that makes the product one of integers.
    """
    shape = _product_shape(a, b)
    x, right = build.tensor(a), build.tensor(b).__getitem__
    scales = build.tensor(build.compute("scale", activation_scales(x.__getitem__, x.shape)))
    codes = build.tensor(
        build.compute("quantize", activation_codes(x.__getitem__, x.shape, scales))
    )
    left = partial(dequantized_activation, codes, scales)
    return build.compute("matmul", matrix_product(shape, x.shape, resolved(b.shape), left, right))


def scaled_matmul(
    a: Value,
    b: Value,
    a_scale: Value,
    b_scale: Value,
    a_zero: Value | None = None,
    b_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    """Gives `integer_matmul` as floats, times the scales and plus a bias, which broadcast to it."""
    sums = build.tensor(integer_matmul(a, b, a_zero, b_zero))
    left, right = (broadcast_reader("a scale", scale, sums.shape) for scale in (a_scale, b_scale))
    offset = bias and broadcast_reader("the bias", bias, sums.shape)

    def element(*at: Dim) -> Expr:
        scaled = te.cast(sums[at], a_scale.dtype) * (left(at) * right(at))
        return scaled + offset(at) if offset else scaled

    return build.compute("scaled_matmul", te.compute(sums.shape, element))


def dynamic_matmul(
    a: Value, b: Value, b_scale: Value, b_zero: Value | None = None, bias: Value | None = None
) -> Value:
    """Quantises the floats of `a` by their range, for a `scaled_matmul`."""
    a, a_scale, a_zero = quantize_dynamically(a)
    return scaled_matmul(a, b, a_scale, b_scale, a_zero, b_zero, bias)


def rescale(sums: Value, scale: Value, bias: Value | None, zero_point: Value | None) -> Value:
    """Adds an integer bias to integer sums and scales them. With a zero point, it quantises."""
    total, step = build.tensor(sums), broadcast_reader("a scale", scale, sums.shape)
    offset = bias and broadcast_reader("the bias", bias, sums.shape)
    zero = zero_point and _parameter(zero_point, sums.shape, None, 0, "the zero point")

    def element(*at: Dim) -> Expr:
        scaled = te.cast(total[at] + offset(at) if offset else total[at], scale.dtype) * step(at)
        return _quantized(scaled, zero(at)) if zero else scaled

    return build.compute("rescale", te.compute(total.shape, element))


def quantized_matmul(*operands: Value) -> Value:
    """Multiplies two matrices, each followed by its scale and zero point, and requantises."""
    a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero = operands
    _require_integers(y_zero.dtype)
    shape = _product_shape(a, b)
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
