"""Quantisation, and products of quantised matrices."""

from __future__ import annotations

from xdsl.utils.exceptions import VerifyException

from anyshape.dialects.dtypes import DType
from anyshape.frontend.onnx.arguments import float_type, integer, named_type
from anyshape.frontend.onnx.node import Node, calls, converts
from anyshape.frontend.onnx.sub_byte import elements
from anyshape.frontend.onnx.tensors import SUB_BYTE_TYPES, SubByte, read_zero_points, type_name
from anyshape.library import quantization
from anyshape.library.builder import build
from anyshape.library.packed import unpack
from anyshape.library.value import Value, scalar

calls(10, MatMulInteger=quantization.integer_matmul, QLinearMatMul=quantization.quantized_matmul)
calls(11, DynamicQuantizeLinear=quantization.quantize_dynamically)


def _granularity(node: Node) -> tuple[int | None, int]:
    """Reads the axis and the block size. The default axis is one that a vector does not have."""
    axis, block = node.get("axis", 1), integer(node, "block_size", least=0)
    if axis == 1 and not block and len(node.inputs[0].shape) <= 1:
        return None, 0
    return axis, block


def _zero_of_output_type(node: Node) -> Value:
    if (code := node.get("output_dtype")) in SUB_BYTE_TYPES:
        bits, signed = SUB_BYTE_TYPES[code]
        return SubByte.holding(scalar(0, DType.i8 if signed else DType.ui8), bits)
    return scalar(0, named_type(node, "output_dtype", DType.ui8))


@converts("QuantizeLinear", since=10)
def quantize_linear(node: Node) -> Value:
    x, scale = (unpack(elements(value)) for value in node.inputs[:2])
    zero = node.optional(2) or _zero_of_output_type(node)
    if node.get("output_dtype") and type_name(_zero_of_output_type(node)) != type_name(zero):
        raise VerifyException(f"output_dtype is not {type_name(zero)}, the type of the zero point")
    precision = float_type(node, "precision", scale.dtype if scale.dtype.is_float else DType.f64)
    bits = zero.bits if isinstance(zero, SubByte) else None
    zero = unpack(elements(zero))
    y = quantization.quantize(x, scale, zero, *_granularity(node), precision, bits)
    return SubByte.holding(y, bits) if bits else y


@converts("DequantizeLinear", since=10)
def dequantize_linear(node: Node) -> Value:
    x, scale = node.inputs[:2]
    dtype = float_type(node, "output_dtype", scale.dtype)
    scale, zero = scale.unrounded or scale, unpack(elements(node.optional(2) or scalar(0, x.dtype)))
    zero = read_zero_points(zero)
    y = quantization.dequantize(elements(x), scale, zero, *_granularity(node), dtype.computed)
    return build.narrowed(y, dtype)
