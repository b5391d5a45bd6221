"""Elementwise arithmetic, logic, comparisons, casts and activations."""

from __future__ import annotations

from functools import partial, reduce

from xdsl.utils.exceptions import VerifyException

from anyshape.frontend.onnx.arguments import choice
from anyshape.frontend.onnx.node import Node, calls, converts
from anyshape.frontend.onnx.tensors import element_type
from anyshape.library import activations, elementwise
from anyshape.library.builder import build
from anyshape.library.value import Value

_SAME_NAME = (
    *("Neg", "Abs", "Floor", "Ceil", "Round", "Sqrt", "Relu", "Sigmoid"),
    *("Exp", "Expm1", "Log", "Log1p", "Sin", "Cos", "Tan", "Asin", "Acos", "Atan"),
    *("Sinh", "Cosh", "Tanh", "Asinh", "Acosh", "Atanh"),
)
_SAME_AS_RELAX = {
    1: {"Not": "not"},
    6: {name: name.lower() for name in _SAME_NAME},
    7: {
        **{"Add": "add", "Sub": "sub", "Mul": "mul", "Div": "div", "Where": "select"},
        **{"And": "and", "Or": "or", "Xor": "xor", "Equal": "eq", "Less": "lt", "Greater": "gt"},
        **{"LessOrEqual": "le", "GreaterOrEqual": "ge"},
    },
    18: {"BitwiseAnd": "and", "BitwiseOr": "or", "BitwiseXor": "xor", "BitwiseNot": "not"},
}
"""By the opset from which they broadcast as NumPy does."""
_VARIADIC = {"Max": "maximum", "Min": "minimum", "Sum": "add", "Mean": "add"}


def relax_op(name: str, *operands: Value | float) -> Value:
    """Finds the active builder when it is called, and not when a table is made."""
    return build.elementwise(name, *operands)


for _since, _names in _SAME_AS_RELAX.items():
    calls(_since, **{op: partial(relax_op, name) for op, name in _names.items()})

calls(6, LeakyRelu=activations.leaky_relu, ThresholdedRelu=activations.thresholded_relu)
calls(6, Elu=activations.elu, Celu=activations.celu, Selu=activations.selu)
calls(6, HardSigmoid=activations.hard_sigmoid, HardSwish=activations.hard_swish)
calls(6, Softplus=activations.softplus, Softsign=activations.softsign, Mish=activations.mish)
calls(6, Gelu=activations.gelu, Swish=activations.swish, Shrink=activations.shrink)
calls(1, GeGLU=activations.geglu, SwiGLU=activations.swiglu)
calls(7, PRelu=activations.prelu, Pow=elementwise.power)
calls(6, Reciprocal=partial(relax_op, "div", 1))
calls(9, Sign=elementwise.sign, IsNaN=elementwise.isnan)


@converts(*_VARIADIC, since=6)
def _variadic(node: Node) -> Value:
    result = reduce(partial(build.elementwise, _VARIADIC[node.op_type]), node.inputs)
    return result / len(node.inputs) if node.op_type == "Mean" else result


@converts("Erf", since=9)
def _erf(node: Node) -> Value:
    (x,) = node.inputs  # Opset 9 takes integers too.
    return build.cast(build.elementwise("erf", elementwise.as_float(x)), x.dtype)


@converts("IsInf", since=10)
def _is_inf(node: Node) -> Value:
    positive, negative = node.get("detect_positive", 1), node.get("detect_negative", 1)
    return elementwise.isinf(node.inputs[0], positive, negative)


@converts("Clip", since=6)
def _clip(node: Node) -> Value:
    x, *bounds = node.inputs[0], node.optional(1), node.optional(2)
    if node.opset >= 11:
        return elementwise.clip(x, *(bound and build.reshape(bound, []) for bound in bounds))
    if not x.dtype.is_float:
        raise VerifyException(f"before opset 12 it takes floats, not {x.dtype}")
    return elementwise.clip(x, node.get("min"), node.get("max"))


@converts("Mod", since=10)
def _mod(node: Node) -> Value:
    if (fmod := node.get("fmod", 0)) not in (0, 1):
        raise VerifyException(f"fmod is 0 or 1, not {fmod}")
    return build.elementwise("rem", *node.inputs) if fmod else elementwise.remainder(*node.inputs)


@converts("BitShift", since=11)
def _bit_shift(node: Node) -> Value:
    direction = choice(node, "direction", ("LEFT", "RIGHT"))
    return elementwise.shift(*node.inputs, left=direction == "LEFT")


@converts("Cast", since=6)
@converts("CastLike", since=15)
def _cast(node: Node) -> Value:
    x, *like = node.inputs
    dtype = like[0].dtype if like else element_type(node.get("to"))
    # Only a cast from another type to 16 bits rounds to them.
    return x if x.dtype is dtype else build.cast(x.unrounded or x, dtype)


@converts("BitCast", since=26)
def _bit_cast(node: Node) -> Value:
    return elementwise.bitcast(node.inputs[0], element_type(node.get("to")))
