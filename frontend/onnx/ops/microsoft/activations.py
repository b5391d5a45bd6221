"""GELU and its approximations, some with a bias added first."""

from __future__ import annotations

from anyshape.frontend.onnx.contrib import contrib
from anyshape.frontend.onnx.node import Node
from anyshape.library import activations
from anyshape.library.linalg import add_bias
from anyshape.library.value import Value


@contrib("Gelu", "X")
@contrib("BiasGelu", "A B", "C")
@contrib("FastGelu", "X bias?")
def _gelu(node: Node) -> Value:
    x = add_bias(node.inputs[0], node.optional(1))
    return activations.gelu(x, "tanh" if node.op_type == "FastGelu" else "none")


@contrib("QuickGelu", "X", alpha=1.702)
def _quick_gelu(node: Node) -> Value:
    return activations.swish(node.inputs[0], node.get("alpha"))
