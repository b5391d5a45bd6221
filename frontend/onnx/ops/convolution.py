"""Convolutions, plain and quantised. Each comes down to `relax.conv`."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.utils.exceptions import VerifyException

from anyshape.dialects import relax, te
from anyshape.dialects.dim import Dim, DimsAttr, equal, format_dims
from anyshape.dialects.dtypes import DType
from anyshape.frontend.onnx.arguments import integer, integers
from anyshape.frontend.onnx.node import Node, converts
from anyshape.frontend.onnx.windows import spatial_sizes, windows
from anyshape.library.broadcasting import broadcast_reader
from anyshape.library.builder import build
from anyshape.library.checks import require_shape
from anyshape.library.value import Value, scalar


@converts("Conv")
def _conv(node: Node) -> Value:
    return with_bias(node, _convolved(node, *node.inputs[:2]), node.optional(2))


@converts("ConvInteger")
def _conv_integer(node: Node) -> Value:
    x, w = node.inputs[:2]
    return _convolved(
        node, _centred(node, x, node.optional(2), 1), _centred(node, w, node.optional(3), 0)
    )


@converts("QLinearConv")
def _qlinear_conv(node: Node) -> Value:
    x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero = node.inputs[:8]
    sums = _convolved(node, _centred(node, x, x_zero, 1), _centred(node, w, w_zero, 0))
    y = build.cast(with_bias(node, sums, node.optional(8)), DType.f32)
    x_scale, w_scale, y_scale, zero = (
        build.cast(_along(node, value, y, 1), DType.f32)
        for value in (x_scale, w_scale, y_scale, y_zero)
    )
    scale = build.elementwise("div", build.elementwise("mul", x_scale, w_scale), y_scale)
    y = build.elementwise("round", build.elementwise("mul", y, scale))
    # The cast saturates.
    return build.cast(build.elementwise("add", y, zero), y_zero.dtype)


def _convolved(node: Node, x: Value, w: Value) -> Value:
    found = windows(node, spatial_sizes(x.shape), kernel_shape(node, x, w))
    return build.apply(
        relax.ConvOp,
        x,
        w,
        strides=[window.stride for window in found],
        dilations=[window.dilation for window in found],
        pads=DimsAttr.of([*(item.before for item in found), *(item.after for item in found)]),
        groups=integer(node, "group", least=1),
    )


def kernel_shape(node: Node, x: Value, w: Value) -> Sequence[Dim]:
    if len(w.shape) != len(x.shape):
        raise VerifyException(f"cannot convolve {format_dims(x.shape)} with {format_dims(w.shape)}")
    if node.attributes.get("kernel_shape"):
        stated = integers(node, "kernel_shape", len(w.shape) - 2, least=1)
        for size, real in zip(stated, w.shape[2:], strict=True):
            build.require(equal(real, size), f"the weights do not have kernel_shape {stated}")
    return w.shape[2:]


def _along(node: Node, value: Value, x: Value, axis: int) -> Value:
    """One number, or one for each index of axis 0 or 1, shaped to broadcast against `x`."""
    trailing = len(spatial_sizes(x.shape)) + 1 - axis
    broadcast_reader(value, [x.shape[axis]], "a scale or a zero point")  # For its checks.
    if value.type.count == 1:
        return value
    return build.reshape(value, [value.type.count] + [1] * trailing)


def _centred(node: Node, x: Value, zero: Value | None, axis: int) -> Value:
    """The difference of two bytes fits 16 bits."""
    if x.dtype.is_float or x.dtype.size != 1:
        raise VerifyException(f"expected 8-bit integers, not {x.dtype}")
    zero = _along(node, zero or scalar(0, x.dtype), x, axis)
    return build.elementwise("sub", *(build.cast(v, DType.i16) for v in (x, zero)))


def with_bias(node: Node, y: Value, bias: Value | None) -> Value:
    if bias is None:
        return y
    require_shape("the bias", bias, [y.shape[1]])
    sums, offsets = build.tensor(y), build.tensor(bias)
    biased = te.compute(sums.shape, lambda *at: sums[at] + offsets[at[1]])
    return build.compute("bias", biased)
