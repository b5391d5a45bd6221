"""GELU and its approximations, some with a bias added first."""

from __future__ import annotations

from anyshape.frontend.onnx.contrib import contrib
from anyshape.frontend.onnx.node import Node
from anyshape.library import activations
from anyshape.library.value import Value


@contrib("Gelu", "X")
def _gelu(node: Node) -> Value:
    return activations.gelu(node.inputs[0])
