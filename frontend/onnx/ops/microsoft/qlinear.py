"""The QLinear ops. Each dequantises its inputs, computes in f32 and quantises, which all fuses."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from xdsl.utils.exceptions import VerifyException

from anyshape.frontend.onnx.contrib import contrib
from anyshape.frontend.onnx.node import Node, outputs_of
from anyshape.frontend.onnx.ops.quantization import dequantize_linear, quantize_linear
from anyshape.frontend.onnx.ops.reductions import along_rows
from anyshape.frontend.onnx.ops.windows import pool, qlinear_conv
from anyshape.library import activations, quantization
from anyshape.library.builder import build
from anyshape.library.elementwise import where
from anyshape.library.manipulation import concat, moveaxis
from anyshape.library.pooling import global_pool
from anyshape.library.reductions import reduce
from anyshape.library.value import Value, scalar
from anyshape.library.windows import spatial_sizes

_UNARY = "X:int X_scale X_zero_point?:int Y_scale Y_zero_point?:int"
_BINARY = (
    "A:int A_scale A_zero_point?:int B:int B_scale B_zero_point?:int C_scale C_zero_point?:int"
)
_WINDOW: dict[str, Any] = {
    "auto_pad": "NOTSET",
    "pads": list[int] | None,
    "strides": list[int] | None,
    "dilations": list[int] | None,
}

contrib("QuantizeLinear", "x y_scale y_zero_point?:int", "y:int", axis=1)(quantize_linear)
contrib("DequantizeLinear", "x:int x_scale x_zero_point?:int", axis=1)(dequantize_linear)


def _dequantized(node: Node, position: int = 0) -> Value:
    """Dequantises the input at `position`, which its scale and zero point follow."""
    x, scale, zero = map(node.optional, range(position, position + 3))
    if x is None or scale is None:
        raise VerifyException("each input needs a scale")
    return quantization.dequantize(x, scale, zero or scalar(0, x.dtype))


def _quantized(node: Node, y: Value, position: int = 3) -> Value:
    """Quantises by the scale at `position`. With no zero point, the type is the first input's."""
    scale, zero = node.required(position), node.optional(position + 1)
    return quantization.quantize(y, scale, zero or scalar(0, node.inputs[0].dtype))


def _in_channels_first(node: Node, convert: Callable[[Node], Value]) -> Value:
    """Converts an op on images, whose channels may be their last axis."""
    # NhwcMaxPool has no such attribute, and always has them last.
    if not node.get("channels_last", True):
        return convert(node)
    x = node.inputs[0]
    last = 1 + len(spatial_sizes(x.shape))
    y = convert(replace(node, given=[moveaxis(x, [last], [1]), *node.given[1:]]))
    return moveaxis(y, [1], [last])


def _pooled(node: Node, op_type: str, x: Value) -> Value:
    y = outputs_of(pool(replace(node, op_type=op_type, given=[x])))[0]
    assert isinstance(y, Value)
    return y


@contrib("QLinearAdd", _BINARY, "C:int")
def _add(node: Node) -> Value:
    return _quantized(node, _dequantized(node) + _dequantized(node, 3), 6)


@contrib("QLinearMul", _BINARY, "C:int")
def _mul(node: Node) -> Value:
    return _quantized(node, _dequantized(node) * _dequantized(node, 3), 6)


@contrib("QLinearSigmoid", _UNARY, "Y:int")
def _sigmoid(node: Node) -> Value:
    return _quantized(node, build.elementwise("sigmoid", _dequantized(node)))


@contrib("QLinearLeakyRelu", _UNARY, "Y:int", alpha=0.01)
def _leaky_relu(node: Node) -> Value:
    return _quantized(node, activations.leaky_relu(_dequantized(node), node.get("alpha")))


@contrib("QLinearSoftmax", _UNARY, "Y:int", opset=int, axis=-1)
def _softmax(node: Node) -> Value:
    softmax = replace(node, op_type="Softmax", opset=node.get("opset"), given=[_dequantized(node)])
    return _quantized(node, along_rows(softmax))


@contrib("QLinearReduceMean", _UNARY, "Y:int", axes=list[int], keepdims=int)
def _reduce_mean(node: Node) -> Value:
    axes = node.get("axes") or range(len(node.inputs[0].shape))
    return _quantized(node, reduce("mean", _dequantized(node), axes, bool(node.get("keepdims"))))


@contrib(
    "QLinearWhere",
    "condition:any X:int x_scale x_zero_point:int Y:int y_scale y_zero_point:int"
    " z_scale z_zero_point:int",
    "Z:int",
)
def _where(node: Node) -> Value:
    return _quantized(node, where(node.inputs[0], _dequantized(node, 1), _dequantized(node, 4)), 7)


@contrib("QLinearConcat", "Y_scale Y_zero_point:int inputs*:any", "Y:int", axis=int)
def _concat(node: Node) -> Value:
    parts = [_quantized(node, _dequantized(node, at), 0) for at in range(2, len(node.given), 3)]
    return concat(parts, node.get("axis"))


@contrib("QLinearGlobalAveragePool", _UNARY, "Y:int", channels_last=0)
def _global_average_pool(node: Node) -> Value:
    return _quantized(
        node, _in_channels_first(node, lambda n: global_pool("mean", _dequantized(n)))
    )


@contrib(
    "QLinearAveragePool",
    _UNARY,
    "Y:int",
    kernel_shape=list[int],
    ceil_mode=0,
    count_include_pad=0,
    channels_last=0,
    **_WINDOW,
)
def _average_pool(node: Node) -> Value:
    return _quantized(
        node, _in_channels_first(node, lambda n: _pooled(n, "AveragePool", _dequantized(n)))
    )


@contrib("NhwcMaxPool", "x:int", "y:int", kernel_shape=list[int], ceil_mode=0, **_WINDOW)
def _max_pool(node: Node) -> Value:
    return _in_channels_first(node, lambda n: _pooled(n, "MaxPool", n.inputs[0]))


@contrib(
    "QLinearConv",
    "x:int x_scale x_zero_point:int w:int w_scale w_zero_point:int y_scale y_zero_point:int B?:int",
    "y:int",
    kernel_shape=list[int] | None,
    group=1,
    channels_last=0,
    **_WINDOW,
)
def _conv(node: Node) -> Value:
    return _in_channels_first(node, qlinear_conv)
