"""Matrix products and convolutions that have taken in a transpose, a scale or an activation."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from xdsl.utils.exceptions import VerifyException

from anyshape.frontend.onnx.arguments import supported
from anyshape.frontend.onnx.contrib import contrib
from anyshape.frontend.onnx.node import Node
from anyshape.frontend.onnx.ops.arithmetic import relax_op
from anyshape.frontend.onnx.ops.matrices import gemm
from anyshape.frontend.onnx.ops.windows import conv
from anyshape.frontend.onnx.tensors import UnsupportedError
from anyshape.library import activations, elementwise, linalg
from anyshape.library.checks import require_shape
from anyshape.library.manipulation import moveaxis
from anyshape.library.value import Value


def _unchanged(x: Value) -> Value:
    return x


def _parametric_softplus(x: Value, alpha: float, beta: float) -> Value:
    return activations.softplus(x * beta) * alpha


_ACTIVATIONS: dict[str, tuple[Callable[..., Value], tuple[str, ...]]] = {
    "": (_unchanged, ()),
    "Relu": (partial(relax_op, "relu"), ()),
    "Tanh": (partial(relax_op, "tanh"), ()),
    "Sigmoid": (partial(relax_op, "sigmoid"), ()),
    "Softplus": (activations.softplus, ()),
    "Softsign": (activations.softsign, ()),
    "HardSwish": (activations.hard_swish, ()),
    "Elu": (activations.elu, ("alpha",)),
    "LeakyRelu": (activations.leaky_relu, ("alpha",)),
    "ThresholdedRelu": (activations.thresholded_relu, ("alpha",)),
    "HardSigmoid": (activations.hard_sigmoid, ("alpha", "beta")),
    "ScaledTanh": (activations.scaled_tanh, ("alpha", "beta")),
    "ParametricSoftplus": (_parametric_softplus, ("alpha", "beta")),
    "Selu": (activations.selu, ("alpha", "gamma")),
    "Clip": (elementwise.clip, ("min", "max")),
}
"""Each function, and the parameters that follow its operand."""


@contrib("FusedMatMul", "A B", alpha=1.0, transA=0, transB=0, transBatchA=0, transBatchB=0)
def _fused_matmul(node: Node) -> Value:
    def operand(x: Value, name: str) -> Value:
        if node.get(f"transBatch{name}"):
            if len(x.shape) < 3:
                raise VerifyException(f"with transBatch{name}, {name} needs three axes or more")
            x = moveaxis(x, [0], [len(x.shape) - 2])
        return linalg.matrix_transpose(x) if node.get(f"trans{name}") else x

    a, b = map(operand, node.inputs, "AB")
    return linalg.gemm(a, b, alpha=node.get("alpha"))


@contrib(
    "FusedGemm",
    "A B C?",
    alpha=1.0,
    beta=1.0,
    transA=0,
    transB=0,
    activation="",
    activation_alpha=float | None,
    activation_beta=float | None,
    activation_gamma=float | None,
)
def _fused_gemm(node: Node) -> Value:
    activation = supported(node, "activation", *_ACTIVATIONS.keys() - {"Clip"})
    function, parameters = _ACTIVATIONS[activation]
    names = [f"activation_{name}" for name in parameters]
    given = {name for name in node.attributes if name.startswith("activation_")}
    if missing := [name for name in names if name not in given]:
        raise VerifyException(f"{activation} needs the attribute {missing[0]}")
    if unused := given - {*names}:
        raise UnsupportedError(f"the attribute {min(unused)} is not supported with {activation!r}")
    return function(gemm(node), *map(node.get, names))


@contrib(
    "FusedConv",
    "X W B? Z?",
    auto_pad="NOTSET",
    group=1,
    kernel_shape=list[int] | None,
    pads=list[int] | None,
    strides=list[int] | None,
    dilations=list[int] | None,
    activation="",
    activation_params=list[float] | None,
)
def _fused_conv(node: Node) -> Value:
    activation = supported(node, "activation", *_ACTIVATIONS)
    function, parameters = _ACTIVATIONS[activation]
    if len(given := node.get("activation_params", [])) != len(parameters):
        raise VerifyException(f"{activation!r} takes {len(parameters)} activation_params")
    y = conv(node)
    if (residual := node.optional(3)) is not None:
        require_shape("Z", residual, y.shape)
        y = y + residual
    return function(y, *given)
