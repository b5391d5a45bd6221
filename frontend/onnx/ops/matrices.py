"""Matrix products and Fourier transforms."""

from __future__ import annotations

from xdsl.utils.exceptions import VerifyException

from anyshape.dialects.dim import Dim
from anyshape.dialects.dtypes import DType
from anyshape.frontend.onnx.arguments import named_type
from anyshape.frontend.onnx.node import Node, calls, converts
from anyshape.library import fft, linalg
from anyshape.library.builder import build
from anyshape.library.checks import one_number
from anyshape.library.einsum import einsum
from anyshape.library.value import Value

calls(1, MatMul=linalg.matmul)
calls(11, Det=linalg.det)


@converts("Gemm", since=7)
def gemm(node: Node) -> Value:
    a, b = node.inputs[:2]
    if len(a.shape) == 1 and node.opset < 29:
        # ONNX Runtime takes a vector as one row, which is what a Squeeze leaves of a batch of 1.
        a = build.reshape(a, [1, *a.shape])
    if len(b.shape) != 2 or (len(a.shape) != 2 and node.opset < 29):
        raise VerifyException("A and B must be matrices")
    a = linalg.matrix_transpose(a) if node.get("transA") else a
    b = linalg.matrix_transpose(b) if node.get("transB") else b
    return linalg.gemm(a, b, node.optional(2), node.get("alpha"), node.get("beta"))


@converts("Einsum", since=12)
def _einsum(node: Node) -> Value:
    return einsum(node.get("equation"), *node.inputs)


@converts("DFT", since=17)
def _dft(node: Node) -> Value:
    length, given = node.optional(1), node.optional(2)
    default = node.get("axis", 1) if node.opset < 20 else -2
    axis = one_number("axis", given, signed=True) if given else Dim.of(default)
    length = length and one_number("dft_length", length)
    inverse, onesided = bool(node.get("inverse")), bool(node.get("onesided"))
    return fft.dft(node.inputs[0], axis, length, inverse, onesided)


@converts("STFT", since=17)
def _stft(node: Node) -> Value:
    x, step, length = node.inputs[0], one_number("frame_step", node.inputs[1]), node.optional(3)
    if len(x.shape) == 2:  # torch exports a real signal without its axis of parts.
        x = build.reshape(x, [*x.shape, 1])
    length = length and one_number("frame_length", length)
    return fft.stft(x, step, node.optional(2), length, node.get("onesided", 1))


@converts("MelWeightMatrix", since=17)
def _mel_weight_matrix(node: Node) -> Value:
    names = "num_mel_bins", "dft_length", "sample_rate"
    bands, length, rate = map(one_number, names, node.inputs)
    dtype = named_type(node, "output_datatype", DType.f32)
    return fft.mel_weights(bands, length, rate, node.inputs[3], node.inputs[4], dtype)
