"""Matrix products and LSTMs whose weights and activations are both 8-bit integers."""

from __future__ import annotations

from dataclasses import replace

from xdsl.utils.exceptions import VerifyException

from anyshape.dialects.dim import product
from anyshape.frontend.onnx.contrib import contrib
from anyshape.frontend.onnx.node import Node, Results
from anyshape.frontend.onnx.ops.recurrent import recurrent_layer
from anyshape.library import quantization
from anyshape.library.builder import build
from anyshape.library.checks import require_shape
from anyshape.library.linalg import matrix_transpose
from anyshape.library.value import Value


@contrib("DynamicQuantizeMatMul", "A B:int b_scale b_zero_point?:int bias?")
def _dynamic_quantize_matmul(node: Node) -> Value:
    a, b, b_scale = node.inputs[:3]
    return quantization.dynamic_matmul(a, b, b_scale, node.optional(3), node.optional(4))


@contrib(
    "MatMulIntegerToFloat", "A:int B:int a_scale b_scale a_zero_point?:int b_zero_point?:int bias?"
)
def _matmul_integer_to_float(node: Node) -> Value:
    a, b, a_scale, b_scale = node.inputs[:4]
    return quantization.scaled_matmul(a, b, a_scale, b_scale, *map(node.optional, range(4, 7)))


@contrib(
    "QGemm",
    "A:int a_scale a_zero_point:int B:int b_scale b_zero_point:int"
    " C?:int y_scale? y_zero_point?:int",
    "Y:any",
    alpha=1.0,
    transA=0,
    transB=0,
)
def _qgemm(node: Node) -> Value:
    a, a_scale, a_zero, b, b_scale, b_zero = node.inputs[:6]
    c, y_scale, y_zero = map(node.optional, range(6, 9))
    if (len(a.shape), len(b.shape)) != (2, 2):
        raise VerifyException("A and B must be matrices")
    if (y_scale is None) != (y_zero is None):
        raise VerifyException("y_scale and y_zero_point must be given together")
    a = matrix_transpose(a) if node.get("transA") else a
    b = matrix_transpose(b) if node.get("transB") else b
    scale = node.get("alpha") * a_scale * b_scale
    sums = quantization.integer_matmul(a, b, a_zero, b_zero)
    return quantization.rescale(sums, scale / y_scale if y_scale else scale, c, y_zero)


@contrib(
    "DynamicQuantizeLSTM",
    "X W:int R:int B? sequence_lens?:int initial_h? initial_c? P?"
    " W_scale W_zero_point:int R_scale R_zero_point:int",
    "Y? Y_h? Y_c?",
    activations=list[str] | None,
    activation_alpha=list[float] | None,
    activation_beta=list[float] | None,
    clip=float | None,
    direction="forward",
    hidden_size=int | None,
    input_forget=0,
)
def _dynamic_quantize_lstm(node: Node) -> Results:
    """Its products are those of the floats that the integers stand for."""
    (x, w, r), parameters = node.inputs[:3], node.inputs[-4:]
    weights = _lstm_weights("W", w, *parameters[:2]), _lstm_weights("R", r, *parameters[2:])
    lstm = replace(node, op_type="LSTM", given=[x, *weights, *node.given[3:8]])
    return recurrent_layer(lstm, quantization.round_dynamically)


def _lstm_weights(name: str, w: Value, scale: Value, zero: Value) -> Value:
    """Unlike LSTM's, they have a column for each unit. A direction or a column has a scale."""
    require_shape(name, w, [None] * 3)
    w, rank = matrix_transpose(w), 1 if len(scale.shape) < 2 else 2
    require_shape(f"{name}_scale", scale, w.shape[:rank])
    require_shape(f"{name}_zero_point", zero, w.shape[:rank])
    count = product(w.shape[:rank])
    rows = build.reshape(w, [count, product(w.shape[rank:])])
    scale, zero = build.reshape(scale, [count]), build.reshape(zero, [count])
    return build.reshape(quantization.dequantize(rows, scale, zero, axis=0), w.shape)
