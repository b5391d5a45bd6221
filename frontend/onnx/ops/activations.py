"""Activation functions. A new one is a row of the table, with its attributes as keywords.

The defaults of those that are floats come from the op's schema.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from xdsl.utils.exceptions import VerifyException

from anyshape.dialects import te
from anyshape.dialects.dim import Dim
from anyshape.dialects.dtypes import DType
from anyshape.dialects.relax.elementwise import sigmoid
from anyshape.dialects.relax.tensor_op import same_dtype
from anyshape.dialects.te import Expr, call
from anyshape.frontend.onnx.node import Node, converts
from anyshape.library.broadcasting import broadcast_reader, pointwise
from anyshape.library.builder import build
from anyshape.library.checks import require_shape
from anyshape.library.value import Value


def _below_zero(x: Expr, negative: Expr) -> Expr:
    return call("select", call("lt", x, 0), negative, x)


def _selu(x: Expr, alpha: float, gamma: float) -> Expr:
    return gamma * _below_zero(x, alpha * call("expm1", x))


def _hard_sigmoid(x: Expr, alpha: float, beta: float) -> Expr:
    return call("maximum", call("minimum", alpha * x + beta, 1), 0)


def _softplus(x: Expr) -> Expr:
    return call("maximum", x, 0) + call("log1p", call("exp", -call("abs", x)))


def _swish(x: Expr, alpha: float) -> Expr:
    return x * sigmoid(x if alpha == 1 else alpha * x)


def _gelu(x: Expr, approximate: bytes = b"none") -> Expr:
    if approximate == b"none":
        return 0.5 * x * (1 + call("erf", x * math.sqrt(0.5)))
    if approximate == b"tanh":
        return 0.5 * x * (1 + call("tanh", math.sqrt(2 / math.pi) * x * (1 + 0.044715 * x * x)))
    raise VerifyException(
        f"approximate is none or tanh, not {approximate.decode(errors='replace')}"
    )


def _shrink(x: Expr, lambd: float, bias: float) -> Expr:
    above = call("select", _exceeds(x, lambd), _plus(x, -bias), 0)
    return call("select", _is_below(x, -lambd), _plus(x, bias), above)


# No float holds every i64, so an integer meets a real number without becoming one.
def _exceeds(x: Expr, bound: float) -> Expr:
    low, high = x.dtype.limits
    if not low <= bound < high and not x.dtype.is_float:
        return te.const(bound < low, DType.i1)
    return call("lt", bound if x.dtype.is_float else math.floor(bound), x)


def _is_below(x: Expr, bound: float) -> Expr:
    low, high = x.dtype.limits
    if not low < bound <= high and not x.dtype.is_float:
        return te.const(bound > high, DType.i1)
    return call("lt", x, bound if x.dtype.is_float else math.ceil(bound))


def _plus(x: Expr, number: float) -> Expr:
    """A sum of integers wraps around, and is rounded toward zero."""
    if x.dtype.is_float:
        return x + number
    if not math.isfinite(number):
        raise VerifyException(f"{number} cannot be added to an integer")
    below = x + te.cast(te.const(math.floor(number) % 2**64, DType.ui64), x.dtype)
    return below + te.cast(call("lt", below, 0), x.dtype) if number % 1 else below


_PLAIN: dict[str, Callable[[Expr], Expr]] = {
    "HardSwish": lambda x: x * _hard_sigmoid(x, 1 / 6, 0.5),
    "Softplus": _softplus,
    "Softsign": lambda x: x / (1 + call("abs", x)),
    "Mish": lambda x: x * call("tanh", _softplus(x)),
}
_WITH_ALPHA: dict[str, Callable[[Expr, float], Expr]] = {
    "LeakyRelu": lambda x, alpha: _below_zero(x, alpha * x),
    "ThresholdedRelu": lambda x, alpha: call("select", call("lt", alpha, x), x, 0),
    "Elu": lambda x, alpha: _below_zero(x, alpha * call("expm1", x)),
    "Celu": lambda x, alpha: _below_zero(x, alpha * call("expm1", x / alpha)),
    "Swish": _swish,
}
ACTIVATIONS: dict[str, Callable[..., Expr]] = {
    **_PLAIN,
    **_WITH_ALPHA,
    "Selu": _selu,
    "HardSigmoid": _hard_sigmoid,
    "Gelu": _gelu,
    "Shrink": _shrink,
}
_GATES: dict[str, Callable[..., Expr]] = {"GeGLU": _gelu, "SwiGLU": _swish}


@converts(*ACTIVATIONS, since=6)
def _activation(node: Node) -> Value:
    def element(x: Expr) -> Expr:
        return te.cast(ACTIVATIONS[node.op_type](te.widened(x), **node.attributes), x.dtype)

    return pointwise(node.op_type.lower(), element, *node.inputs)


@converts(*_GATES)
def _gated(node: Node) -> Value:
    a, b = node.inputs
    require_shape("A", a, b.shape)
    dtype = same_dtype(a.type, b.type)

    def element(gate: Expr, x: Expr) -> Expr:
        return te.cast(
            _GATES[node.op_type](te.widened(gate), **node.attributes) * te.widened(x), dtype
        )

    return pointwise(node.op_type.lower(), element, a, b)


@converts("PRelu", since=7)
def _prelu(node: Node) -> Value:
    slope = broadcast_reader(node.inputs[1], node.inputs[0].shape, "the slope")
    x = build.tensor(node.inputs[0])

    def element(*at: Dim) -> Expr:
        return _below_zero(x[at], slope(at) * x[at])

    return build.compute(node.op_type.lower(), te.compute(x.shape, element))
