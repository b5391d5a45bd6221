"""Elementwise ops. Each is a row of a table: a function of one element of each operand."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from torch._prims_common import ELEMENTWISE_TYPE_PROMOTION_KIND, elementwise_dtypes

from anyshape.dialects import relax
from anyshape.dialects.dtypes import DType
from anyshape.dialects.relax.elementwise import shifted, sigmoid
from anyshape.dialects.te import Expr, call
from anyshape.frontend.torch import numbers
from anyshape.frontend.torch.node import Node, converts, traced
from anyshape.frontend.torch.numbers import Number
from anyshape.frontend.torch.tensors import element_type
from anyshape.library import activations, elementwise, scalar_math, special
from anyshape.library.broadcasting import pointwise
from anyshape.library.builder import build
from anyshape.library.scalars import clamp
from anyshape.library.value import Value

Element = Callable[..., Expr]
Operand = Value | Number


def each(name: str, element: Element, dtype: DType, *operands: Operand | None) -> Value:
    """Applies `element` to operands that are converted to `dtype`. A None is passed on."""

    def apply(*elements: Expr) -> Expr:
        read = iter(elements)
        given = (next(read) if isinstance(x, Value) else x for x in operands)
        return element(*(x if x is None else numbers.expression(x, dtype) for x in given))

    tensors = [x for x in operands if isinstance(x, Value)]
    if not tensors:
        return numbers.tensor(apply())
    return pointwise(name, apply, *tensors)


def _arithmetic_type(node: Node) -> DType:
    return DType.i32 if node.dtype is DType.i1 else node.dtype.computed


def _result_type(node: Node) -> DType:
    return node.dtype


def _common_type(node: Node) -> DType:
    kind = ELEMENTWISE_TYPE_PROMOTION_KIND.DEFAULT
    _, dtype = elementwise_dtypes(*traced(node.source.args), type_promotion_kind=kind)
    return element_type(dtype)


def _primitive(name: str, dtype: DType, *operands: Operand) -> Value:
    return build.elementwise(name, *(numbers.tensor(x, dtype) for x in operands))


def table(dtype_of: Callable[[Node], DType], rows: Mapping[str, Element | str]) -> None:
    """Registers ops whose positional arguments are all operands. A text names a relax op."""

    def convert(name: str, element: Element | str, node: Node, *operands: Operand) -> Value:
        if isinstance(element, str):
            return _primitive(element, dtype_of(node), *operands)
        return each(name, element, dtype_of(node), *operands)

    for names, element in rows.items():
        name = names.split()[0].partition(".")[0].removeprefix("special_").strip("_")
        converts(names)(partial(convert, name, element))


def _both(*names: str) -> str:
    return " ".join(f"{name}.Tensor {name}.Scalar" for name in names)


def _whole(function: Element) -> Element:
    """Leaves integers as they are."""
    return lambda x: function(x) if x.dtype.is_float else x


def _ignoring_nan(name: str) -> Element:
    return partial(scalar_math.ignoring_nan, name)


def _clamp(x: Expr, low: Expr | None = None, high: Expr | None = None) -> Expr:
    x = x if low is None else call("maximum", x, low)
    return x if high is None else call("minimum", x, high)


def _sign(x: Expr) -> Expr:
    return call("select", call("ne", x, x), 0, elementwise.sign(x))


def _softplus(x: Expr, beta: Expr, threshold: Expr) -> Expr:
    return call("select", call("lt", threshold, x * beta), x, activations.softplus(x * beta) / beta)


def _elu(x: Expr, alpha: Expr, scale: Expr, input_scale: Expr) -> Expr:
    return scale * call("select", call("lt", 0, x), x, alpha * call("expm1", x * input_scale))


_SAME_NAME = (
    "abs neg sqrt exp expm1 log log1p erf sin cos tan asin acos atan sinh cosh tanh"
    " asinh acosh atanh relu sigmoid maximum minimum"
)

table(
    _arithmetic_type,
    {
        **{name: name for name in _SAME_NAME.split()},
        _both("mul"): "mul",
        _both("div", "true_divide"): "div",
        _both("fmod"): "rem",
        _both("remainder") + " remainder.Scalar_Tensor": elementwise.remainder,
        "floor_divide floor_divide.Scalar": elementwise.floor_divide,
        **{name: _whole(partial(call, name)) for name in ("floor", "ceil", "round")},
        "trunc": _whole(elementwise.trunc),
        "reciprocal": lambda x: 1 / x,
        "rsqrt": lambda x: 1 / call("sqrt", x),
        "square": lambda x: x * x,
        "exp2": lambda x: call("pow", 2, x),
        "log2": partial(elementwise.logarithm, base=2),
        "log10": partial(elementwise.logarithm, base=10),
        "erfc": scalar_math.erfc,
        "logaddexp": scalar_math.logaddexp,
        "lgamma": special.lgamma,
        "digamma": special.digamma,
        "erfinv": special.erfinv,
        "special_erfcx": special.erfcx,
        "special_ndtri": special.ndtri,
        "sign sgn": _sign,
        "angle": lambda x: call(
            "select", call("lt", x, 0), math.pi, call("select", call("ne", x, x), x, 0)
        ),
        "atan2": scalar_math.atan2,
        "hypot": scalar_math.hypot,
        _both("copysign"): scalar_math.copysign,
        "fmax": _ignoring_nan("maximum"),
        "fmin": _ignoring_nan("minimum"),
        "clamp clamp.Tensor hardtanh clamp_min clamp_min.Tensor": _clamp,
        "clamp_max clamp_max.Tensor": partial(call, "minimum"),
        "relu6": lambda x: clamp(x, 0, 6),
        "leaky_relu _prelu_kernel": activations.leaky_relu,
        "elu": _elu,
        "silu": lambda x: x * sigmoid(x),
        "mish": activations.mish,
        "hardsigmoid": activations.hard_sigmoid,
        "hardswish": activations.hard_swish,
        "softplus": _softplus,
    },
)
table(
    _result_type,
    {
        **{
            f"{_both(f'bitwise_{name}', f'__{name}__')} bitwise_{name}.Scalar_Tensor": name
            for name in ("and", "or", "xor")
        },
        "bitwise_not": "not",
        _both("__lshift__") + " bitwise_left_shift.Tensor": partial(shifted, "shl"),
        _both("__rshift__") + " bitwise_right_shift.Tensor": partial(shifted, "shr"),
        **{f"logical_{name}": name for name in ("and", "or", "xor", "not")},
        "nextafter": scalar_math.nextafter,
    },
)
table(
    _common_type,
    {
        **{_both(name): name for name in ("eq", "ne", "lt", "le", "gt", "ge")},
        "isnan": lambda x: call("ne", x, x),
        "isinf": lambda x: elementwise.isinf(x) if x.dtype.is_float else call("ne", x, x),
        "signbit": lambda x: scalar_math.signbit(x) if x.dtype.is_float else call("lt", x, 0),
    },
)


@converts(_both("add", "sub", "rsub"))
def _add(node: Node, x: Operand, other: Operand, *_: Number) -> Value:
    dtype, alpha, op = _arithmetic_type(node), node.get("alpha", 1), str(node.source.target)
    x, other = (other, x) if "rsub" in op else (x, other)
    if not (isinstance(alpha, int | float) and alpha == 1):
        other = _primitive("mul", dtype, other, alpha)
    return _primitive("add" if "add" in op else "sub", dtype, x, other)


@converts("div.Tensor_mode div.Scalar_mode")
def _divide(node: Node, x: Operand, other: Operand) -> Value:
    element = {
        None: Expr.__truediv__,
        "floor": elementwise.floor_divide,
        "trunc": lambda a, b: _whole(elementwise.trunc)(a / b),
    }[node.get("rounding_mode")]
    return each("div", element, _arithmetic_type(node), x, other)


_POWERS: dict[float, Element] = {
    0.5: lambda x: call("sqrt", x),
    -0.5: lambda x: 1 / call("sqrt", x),
    -1: lambda x: 1 / x,
    -2: lambda x: 1 / (x * x),
}


@converts("pow.Tensor_Tensor pow.Tensor_Scalar pow.Scalar")
def _power(node: Node, base: Operand, exponent: Operand) -> Value:
    dtype = _arithmetic_type(node)
    if not dtype.is_float:
        return each("pow", scalar_math.whole_power, dtype, base, exponent)
    if isinstance(exponent, int | float) and exponent in _POWERS:
        return each("pow", _POWERS[exponent], dtype, base)
    return each("pow", partial(call, "pow"), dtype, base, exponent)


@converts("gelu")
def _gelu(node: Node, x: Value) -> Value:
    return activations.gelu(x, node.get("approximate"))


@converts("where.self where.Scalar where.ScalarSelf where.ScalarOther")
def _where(node: Node, condition: Value, then: Operand, otherwise: Operand) -> Value:
    choices = (numbers.tensor(x, node.dtype) for x in (then, otherwise))
    return build.apply(relax.ELEMENTWISE["select"], build.cast(condition, DType.i1), *choices)


@converts("masked_fill.Scalar masked_fill.Tensor")
def _masked_fill(node: Node, x: Value, mask: Value, filler: Operand) -> Value:
    return _where(node, mask, filler, x)


@converts("_to_copy to.dtype to.dtype_layout to.device to.other type_as prims.convert_element_type")
@converts("clone contiguous alias detach lift_fresh lift_fresh_copy prims.view_of")
@converts("_conj_physical resolve_conj resolve_neg")
def _same_elements(_: Node, x: Value, *__: Any) -> Value:
    return x
