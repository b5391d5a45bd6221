"""Convolution of a signal that arrives in pieces, with a state that carries its last samples."""

from __future__ import annotations

from anyshape.dialects import relax, te
from anyshape.dialects.dim import Dim, at_most
from anyshape.dialects.relax.elementwise import sigmoid
from anyshape.dialects.te import Expr
from anyshape.frontend.onnx.arguments import choice, integer
from anyshape.frontend.onnx.node import Node, converts
from anyshape.library.builder import build
from anyshape.library.checks import require_shape, shaped
from anyshape.library.scalars import sum_of
from anyshape.library.value import Value, scalar


@converts("CausalConvWithState")
def _causal_conv(node: Node) -> list[Value]:
    """ONNX's function body needs a fixed number of channels. This does not."""
    (x, given_weights) = node.inputs[:2]
    batch, channels, length = shaped("input", x, [None] * 3).shape
    weights = shaped("weight", given_weights, [channels, 1, None])
    dilation = integer(node, "dilation", least=1)
    activation = choice(node, "activation", ("none", "silu", "swish"), "none")
    taps = weights.shape[2]
    build.require(at_most(1, taps), "the kernel is empty")
    kept, given_bias, past = (taps - 1) * dilation, node.optional(2), node.optional(3)
    bias = shaped("bias", given_bias, [channels]) if given_bias else None
    if past is None:
        past = build.expand(scalar(0, x.dtype), [batch, channels, kept])
    require_shape("past_state", past, [batch, channels, kept])
    joined = build.apply(relax.ConcatOp, past, x, axis=2)
    samples = build.tensor(joined)

    def element(n: Dim, c: Dim, t: Dim) -> Expr:
        total = sum_of(taps, lambda k: weights[c, 0, k] * samples[n, c, t + k * dilation])
        total = total + bias[c] if bias else total
        return total if activation == "none" else total * sigmoid(total)

    y = build.compute("causal_conv", te.compute(x.shape, element))
    return [y, build.window(joined, 2, length, kept)]
