"""Quantisation to 8- and 16-bit integers, and matrix products of such."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.utils.exceptions import VerifyException

from anyshape.dialects import relax, te
from anyshape.dialects.dim import Dim, ceil_div
from anyshape.dialects.dtypes import DType
from anyshape.dialects.relax.reductions import matrix_product, product_shape
from anyshape.dialects.relax.rules import normalized_axis
from anyshape.dialects.te import Expr, call
from anyshape.frontend.onnx.arguments import float_type, integer, named_type
from anyshape.frontend.onnx.node import Node, Results, converts
from anyshape.library.broadcasting import (
    Reader,
    broadcast_reader,
    checked_shape,
    pointwise,
    resolved,
)
from anyshape.library.builder import build
from anyshape.library.checks import shaped
from anyshape.library.value import Value, scalar


def _quantized(ratio: Expr, zero: Expr) -> Expr:
    """A value over its scale: rounded to even, moved by the zero point, and saturated."""
    whole = call("round", te.widened(ratio))
    return te.cast(whole + te.cast(zero, whole.dtype), zero.dtype)


def _centred(value: Expr, zero: Expr) -> Expr:
    """`value` less its zero point, as an i32."""
    wide = te.cast(value, DType.i32)
    if isinstance(zero, te.Const):
        return wide - int(zero.value) if zero.value else wide
    return wide - te.cast(zero, DType.i32)


def _parameter(node: Node, value: Value, what: str) -> Reader:
    """A scale or a zero point at the input's indices: one for all, for an axis or for a block."""
    shape, block = node.inputs[0].shape, integer(node, "block_size", least=0)
    has_axis = len(shape) > 1 or node.attributes.get("axis", 1) != 1
    if not value.shape or (not block and (value.shape == (1,) or not has_axis)):
        return _single(node, value, what)
    axis = normalized_axis(node.attributes.get("axis", 1), len(shape))
    if not block:
        along = broadcast_reader(value, [shape[axis]], what)
        return lambda at: along([at[axis]])
    blocks = [*shape[:axis], ceil_div(shape[axis], block), *shape[axis + 1 :]]
    tensor = shaped(what, value, blocks)
    return lambda at: tensor[*at[:axis], at[axis] // block, *at[axis + 1 :]]


def _single(node: Node, value: Value, what: str) -> Reader:
    read = broadcast_reader(value, [Dim.of(1)], what)
    return lambda _: read([Dim.of(0)])


def _require_integers(*dtypes: DType) -> None:
    for dtype in dtypes:
        if dtype.kind not in "iu" or dtype.limits[1] > DType.i32.limits[1]:
            raise VerifyException(f"{dtype} is not a quantised type")


@converts("QuantizeLinear", since=10)
def _quantize(node: Node) -> Value:
    given, step = node.inputs[:2]
    point = node.optional(2) or scalar(0, named_type(node, "output_dtype", DType.ui8))
    if named_type(node, "output_dtype", point.dtype) is not point.dtype:
        raise VerifyException(f"output_dtype is not {point.dtype}, the type of the zero point")
    _require_integers(point.dtype)
    precision = float_type(node, "precision", step.dtype if step.dtype.is_float else DType.f64)
    scale, zero = _parameter(node, step, "the scale"), _parameter(node, point, "the zero point")
    x = build.tensor(given)

    def element(*at: Dim) -> Expr:
        return _quantized(te.cast(x[at], precision) / te.cast(scale(at), precision), zero(at))

    return build.compute(node.op_type.lower(), te.compute(x.shape, element))


@converts("DequantizeLinear", since=10)
def _dequantize(node: Node) -> Value:
    given, step = node.inputs[:2]
    point = node.optional(2) or scalar(0, given.dtype)
    _require_integers(given.dtype, point.dtype)
    scale = _parameter(node, step.unrounded or step, "the scale")
    zero = _parameter(node, point, "the zero point")
    x, dtype = build.tensor(given), float_type(node, "output_dtype", step.dtype)

    def element(*at: Dim) -> Expr:
        steps = te.cast(_centred(x[at], zero(at)), dtype.computed)
        return steps * te.cast(scale(at), dtype.computed)

    return build.narrowed(build.compute(node.op_type.lower(), te.compute(x.shape, element)), dtype)


@converts("DynamicQuantizeLinear", since=11)
def _quantize_dynamically(node: Node) -> Results:
    (x,), (_, levels) = node.inputs, DType.ui8.limits

    def scale_of(low: Expr, high: Expr) -> Expr:
        span = call("maximum", high, 0) - call("minimum", low, 0)
        return call("select", call("eq", span, 0), 1, span / levels)

    def zero_of(low: Expr, scale: Expr) -> Expr:
        return te.cast(call("round", -call("minimum", low, 0) / scale), DType.ui8)

    def element(x: Expr, scale: Expr, zero: Expr) -> Expr:
        return _quantized(x / scale, zero)

    low, high = (
        build.apply(relax.REDUCTIONS[name], x, axes=range(len(x.shape))) for name in ("min", "max")
    )
    scale = pointwise(node.op_type.lower(), scale_of, low, high)
    zero = pointwise(node.op_type.lower(), zero_of, low, scale)
    return pointwise(node.op_type.lower(), element, x, scale, zero), scale, zero


def _per_line(node: Node, value: Value, shape: Sequence[Dim], axis: int, what: str) -> Reader:
    """One value, or one for each row (`axis` is -2) or column (-1) of the matrices of `shape`."""
    if len(shape) < 2 or not value.shape:
        return _single(node, value, what)
    if len(value.shape) == 1:
        along = broadcast_reader(value, [shape[axis]], what)
        return lambda at: along([at[axis]])
    lines = [*shape[:-2], *((shape[-2], Dim.of(1)) if axis == -2 else (Dim.of(1), shape[-1]))]
    read, zero = broadcast_reader(value, lines, what), Dim.of(0)
    return lambda at: read([*at[:-2], *((at[-2], zero) if axis == -2 else (zero, at[-1]))])


def _integer_product(node: Node, a: Value, b: Value, *points: Value | None) -> te.Tensor:
    shapes = [resolved(x.shape) for x in (a, b)]
    shape = checked_shape(lambda rules: product_shape(rules, *shapes))

    def operand(value: Value, point: Value | None, axis: int) -> Reader:
        point = point or scalar(0, value.dtype)
        _require_integers(value.dtype, point.dtype)
        zero = _per_line(node, point, value.shape, axis, "a zero point")
        x = build.tensor(value)
        return lambda at: _centred(x[at], zero(at))

    left, right = operand(a, points[0], -2), operand(b, points[1], -1)
    return matrix_product(resolved(shape), resolved(a.shape), resolved(b.shape), left, right)


@converts("MatMulInteger", since=10)
def _integer_matmul(node: Node) -> Value:
    a, b = node.inputs[:2]
    return build.compute(
        node.op_type.lower(), _integer_product(node, a, b, node.optional(2), node.optional(3))
    )


@converts("QLinearMatMul", since=10)
def _quantized_matmul(node: Node) -> Value:
    a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero = node.inputs
    sums = _integer_product(node, a, b, a_zero, b_zero)
    _require_integers(y_zero.dtype)

    def for_each(value: Value, axis: int, what: str) -> Reader:
        """A vector operand has left the product without one of its two axes."""
        missing = [i for i, x in ((-2, a), (-1, b)) if len(x.shape) == 1]

        def restored(dims: Sequence[Dim], filler: int) -> list[Dim]:
            result = list(dims)
            for position in reversed(missing):
                result.insert(len(result) + position + 1, Dim.of(filler))
            return result

        read = _per_line(node, value, restored(sums.shape, 1), axis, what)
        return lambda at: read(restored(at, 0))

    scales = [for_each(x, i, "a scale") for x, i in ((a_scale, -2), (b_scale, -1), (y_scale, -2))]
    zero = for_each(y_zero, -2, "a zero point")

    def element(*at: Dim) -> Expr:
        left, right, result = (te.cast(scale(at), DType.f32) for scale in scales)
        return _quantized(te.cast(sums[at], DType.f32) * (left * right / result), zero(at))

    return build.compute(node.op_type.lower(), te.compute(sums.shape, element))
