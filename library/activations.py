"""Activation functions. Those marked `unary` take a tensor, or one element of a `te` stage."""

from __future__ import annotations

import math
from collections.abc import Callable

from xdsl.utils.exceptions import VerifyException

from anyshape.dialects import te
from anyshape.dialects.dtypes import DType
from anyshape.dialects.relax.elementwise import sigmoid
from anyshape.dialects.te import Expr, call
from anyshape.library.broadcasting import broadcast_reader, pointwise
from anyshape.library.builder import build
from anyshape.library.checks import require_shape
from anyshape.library.elementwise import unary
from anyshape.library.value import Value


@unary
def leaky_relu(x: Expr, alpha: Expr | float = 0.01) -> Expr:
    """Scales what is below zero by `alpha`."""
    return call("select", call("lt", x, 0), alpha * x, x)


@unary
def thresholded_relu(x: Expr, alpha: float = 1) -> Expr:
    """Zeroes what is not above `alpha`."""
    return call("select", call("lt", alpha, x), x, 0)


@unary
def elu(x: Expr, alpha: float = 1) -> Expr:
    """Bends what is below zero toward `-alpha`."""
    return call("select", call("lt", x, 0), alpha * call("expm1", x), x)


@unary
def celu(x: Expr, alpha: float = 1) -> Expr:
    """Like `elu`, but with a continuous slope."""
    return call("select", call("lt", x, 0), alpha * call("expm1", x / alpha), x)


@unary
def selu(x: Expr, alpha: float = 1.6732632423543772, gamma: float = 1.0507009873554805) -> Expr:
    """Scales `elu` by `gamma`."""
    return gamma * elu(x, alpha)


@unary
def hard_sigmoid(x: Expr, alpha: float = 1 / 6, beta: float = 0.5) -> Expr:
    """Clips `alpha * x + beta` to the range from 0 to 1."""
    return call("maximum", call("minimum", alpha * x + beta, 1), 0)


@unary
def hard_swish(x: Expr) -> Expr:
    """Gates `x` by its `hard_sigmoid`."""
    return x * hard_sigmoid(x)


@unary
def swish(x: Expr, alpha: float = 1) -> Expr:
    """Gates `x` by `sigmoid(alpha * x)`. By default it is SiLU."""
    return x * sigmoid(x if alpha == 1 else alpha * x)


@unary
def softplus(x: Expr) -> Expr:
    """Computes `log(1 + exp(x))` without overflow."""
    return call("maximum", x, 0) + call("log1p", call("exp", -call("abs", x)))


@unary
def softsign(x: Expr) -> Expr:
    """Squashes `x` to between -1 and 1."""
    return x / (1 + call("abs", x))


@unary
def affine(x: Expr, alpha: float, beta: float) -> Expr:
    """Scales `x` by `alpha` and adds `beta`."""
    return x * alpha + beta


@unary
def scaled_tanh(x: Expr, alpha: float, beta: float) -> Expr:
    """Computes `alpha * tanh(beta * x)`."""
    return call("tanh", x * beta) * alpha


@unary
def mish(x: Expr) -> Expr:
    """Gates `x` by the `tanh` of its `softplus`."""
    return x * call("tanh", softplus(x))


@unary
def gelu(x: Expr, approximate: str = "none") -> Expr:
    """Gates `x` by the normal distribution function, or by its approximation with "tanh"."""
    if approximate == "none":
        return 0.5 * x * (1 + call("erf", x * math.sqrt(0.5)))
    if approximate == "tanh":
        return 0.5 * x * (1 + call("tanh", math.sqrt(2 / math.pi) * x * (1 + 0.044715 * x * x)))
    raise VerifyException(f"approximate is none or tanh, not {approximate}")


def prelu(x: Value, slope: Value) -> Value:
    """Applies `leaky_relu` with a tensor of slopes, which broadcasts to `x`."""
    read, source = broadcast_reader("the slope", slope, x.shape), build.tensor(x)
    y = te.compute(source.shape, lambda *at: leaky_relu(source[at], te.widened(read(at))))
    return build.compute("prelu", y)


def geglu(gate: Value, x: Value, approximate: str = "none") -> Value:
    """Multiplies `x` by the GELU of a gate of the same shape."""
    return _gated(lambda element: gelu(element, approximate), gate, x)


def swiglu(gate: Value, x: Value, alpha: float = 1.0) -> Value:
    """Multiplies `x` by the swish of a gate of the same shape."""
    return _gated(lambda element: swish(element, alpha), gate, x)


def _gated(activation: Callable[[Expr], Expr], gate: Value, x: Value) -> Value:
    require_shape("the gate", gate, x.shape)
    return pointwise("glu", lambda *pair: activation(pair[0]) * pair[1], gate, x)


@unary
def shrink(x: Expr, lambd: float = 0.5, bias: float = 0) -> Expr:
    """Zeroes what is within `lambd` of zero, and moves the rest toward zero by `bias`."""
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
