"""Elementwise arithmetic, logic, comparisons and casts."""

from __future__ import annotations

import math
from functools import partial, reduce

from xdsl.utils.exceptions import VerifyException

from anyshape.dialects import te
from anyshape.dialects.dim import Dim
from anyshape.dialects.dtypes import DType
from anyshape.dialects.relax.elementwise import shifted
from anyshape.dialects.te import Expr, call
from anyshape.frontend.onnx.arguments import choice
from anyshape.frontend.onnx.node import Node, converts
from anyshape.frontend.onnx.tensors import element_type
from anyshape.library.broadcasting import broadcast_readers, pointwise
from anyshape.library.builder import build
from anyshape.library.value import Value, scalar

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
_SHIFTS = {"LEFT": "shl", "RIGHT": "shr"}
_MOST_FACTORS = 64


def _same_as_relax(names: dict[str, str], node: Node) -> Value:
    return build.elementwise(names[node.op_type], *node.inputs)


for _since, _names in _SAME_AS_RELAX.items():
    converts(*_names, since=_since)(partial(_same_as_relax, _names))


@converts(*_VARIADIC, since=6)
def _variadic(node: Node) -> Value:
    result = reduce(partial(build.elementwise, _VARIADIC[node.op_type]), node.inputs)
    if node.op_type != "Mean":
        return result
    return build.elementwise("div", result, scalar(len(node.inputs), result.dtype))


@converts("Reciprocal", since=6)
def _reciprocal(node: Node) -> Value:
    return build.elementwise("div", scalar(1, node.inputs[0].dtype), node.inputs[0])


@converts("Erf", since=9)
def _erf(node: Node) -> Value:
    """Opset 9 takes integers too."""
    (x,) = node.inputs
    real = x if x.dtype.is_float else build.cast(x, DType.f64)
    return build.cast(build.elementwise("erf", real), x.dtype)


@converts("Sign", since=9)
def _sign(node: Node) -> Value:
    def sign(x: Expr) -> Expr:
        above = call("select", call("lt", 0, x), 1, call("abs", x))
        return above if x.dtype.kind == "u" else call("select", call("lt", x, 0), -1, above)

    return pointwise(node.op_type.lower(), sign, *node.inputs)


@converts("IsNaN", since=9)
def _is_nan(node: Node) -> Value:
    return build.elementwise("ne", *node.inputs * 2)


@converts("IsInf", since=10)
def _is_inf(node: Node) -> Value:
    signs = {"detect_positive": math.inf, "detect_negative": -math.inf}
    wanted = [value for name, value in signs.items() if node.attributes.get(name, 1)]

    def is_wanted(x: Expr) -> Expr:
        tests = (call("eq", x, value) for value in wanted)
        return reduce(partial(call, "or"), tests, te.const(False, DType.i1))

    return pointwise(node.op_type.lower(), is_wanted, *node.inputs)


@converts("Clip", since=6)
def _clip(node: Node) -> Value:
    x = node.inputs[0]
    for position, name, primitive in ((1, "min", "maximum"), (2, "max", "minimum")):
        bound = node.optional(position)
        if node.opset < 11:
            if not x.dtype.is_float:
                raise VerifyException(f"before opset 12 it takes floats, not {x.dtype}")
            bound = scalar(x.dtype.rounded(node.attributes[name]), x.dtype)
        if bound is not None:
            bound = build.reshape(bound, []) if bound.shape else bound
            x = build.elementwise(primitive, x, bound)
    return x


@converts("Pow", since=7)
def _pow(node: Node) -> Value:
    base, exponent = node.inputs
    if base.dtype is exponent.dtype and base.dtype.is_float and not base.dtype.is_half:
        return build.elementwise("pow", base, exponent)
    if base.dtype.is_float or exponent.dtype.is_float:
        return pointwise(node.op_type.lower(), _real_power, base, exponent)
    return _whole_power(node, base, exponent)


def _real_power(x: Expr, y: Expr) -> Expr:
    """In f32 if that holds both operands."""
    is_literal = isinstance(y, te.Const)
    holds_y = DType.f32.rounded(y.value) == y.value if is_literal else y.dtype.computed is DType.f32
    dtype = DType.f32 if holds_y and x.dtype.computed is DType.f32 else DType.f64
    exponent = y.value if is_literal else te.cast(y, dtype)
    return te.cast(call("pow", te.cast(x, dtype), exponent), x.dtype)


def _whole_power(node: Node, base: Value, exponent: Value) -> Value:
    """An exact product, which wraps around as any does. A long one goes by repeated squaring."""
    shape, (bases, exponents) = broadcast_readers(base, exponent)
    known = exponent.array
    if known is not None and known.size == 1 and 0 <= (count := known.item()) <= _MOST_FACTORS:

        def multiplied_out(*at: Dim) -> Expr:
            return te.reduce("prod", [Dim.of(count)], lambda *_: bases(at))

        return build.compute(node.op_type.lower(), te.compute(shape, multiplied_out))
    routine = te.Routine("pow")
    powers = routine.array("powers", base.type.with_dims(shape))
    with routine.parallel(*shape) as at:
        # A reciprocal is 0, 1 or -1. A negative exponent's bits have its parity, and are not all 0.
        x, is_negative = bases(at), call("lt", exponents(at), 0)
        first = call("select", is_negative, 1 / call("select", is_negative, x, 1), x)
        square, total = routine.scalar("square", first), routine.scalar("total", 1, base.dtype)
        bits = routine.scalar("bits", te.cast(exponents(at), DType.ui64))
        with routine.as_long_as(call("ne", bits.value, 0)):
            is_set = te.cast(call("and", bits.value, 1), DType.i1)
            total.value *= call("select", is_set, square.value, 1)
            square.value *= square.value
            bits.value = call("shr", bits.value, 1)
        powers[at] = total.value
    return build.run(routine)[0]


@converts("Mod", since=10)
def _mod(node: Node) -> Value:
    if node.attributes.get("fmod", 0) not in (0, 1):
        raise VerifyException(f"fmod is 0 or 1, not {node.attributes['fmod']}")
    apply, divisor = build.elementwise, node.inputs[1]
    rest, dtype = apply("rem", *node.inputs), divisor.dtype
    if node.attributes.get("fmod") or dtype.kind == "u":
        return rest
    zero = scalar(0, dtype)
    is_negative = apply("lt", divisor, zero)
    signs_differ = apply("xor", apply("lt", rest, zero), is_negative)
    moved = apply("select", signs_differ, apply("add", rest, divisor), rest)
    # A float's zero has the divisor's sign too.
    signed_zero = zero
    if dtype.is_float:
        signed_zero = apply("select", is_negative, scalar(-0.0, dtype), zero)
    return apply("select", apply("eq", rest, zero), signed_zero, moved)


@converts("BitShift", since=11)
def _bit_shift(node: Node) -> Value:
    primitive = _SHIFTS[choice(node, "direction", _SHIFTS)]
    return pointwise(node.op_type.lower(), partial(shifted, primitive), *node.inputs)


@converts("Cast", since=6)
def _cast(node: Node) -> Value:
    return _converted(node, element_type(node.attributes["to"]))


@converts("CastLike", since=15)
def _cast_like(node: Node) -> Value:
    return _converted(node, node.inputs[1].dtype)


def _converted(node: Node, dtype: DType) -> Value:
    """Only a cast to 16 bits rounds to them."""
    x = node.inputs[0]
    return build.cast(x.unrounded or x, dtype)


@converts("BitCast", since=26)
def _bit_cast(node: Node) -> Value:
    (x,), dtype = node.inputs, element_type(node.attributes["to"])
    if x.dtype.size != dtype.size:
        raise VerifyException(f"the bits of {x.dtype} do not make {dtype}")
    if x.dtype is dtype or DType.i1 in (x.dtype, dtype):
        return build.cast(x, dtype)
    return pointwise(node.op_type.lower(), lambda *x: call("bitcast", *x, te.const(0, dtype)), x)
