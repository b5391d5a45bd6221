"""Elementwise ops, reductions and matrix products."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import reduce

import numpy as np
from xdsl.utils.exceptions import VerifyException

from anyshape.dialects import relax
from anyshape.dialects.dim import Dim, Facts, at_most, equal, format_dims, maximum, minimum, product
from anyshape.dialects.dtypes import DType
from anyshape.dialects.relax.rules import normalized_axis
from anyshape.frontend.onnx.node import Node, converts
from anyshape.frontend.onnx.tensors import element_type
from anyshape.frontend.onnx.values import MOST_EVALUATED, Value, dims_array, flag, scalar

_SAME_AS_RELAX = {
    1: {"Not": "not"},
    6: {
        **{"Neg": "neg", "Abs": "abs", "Floor": "floor", "Ceil": "ceil", "Sqrt": "sqrt"},
        **{"Exp": "exp", "Log": "log", "Erf": "erf", "Tanh": "tanh", "Sin": "sin", "Cos": "cos"},
        **{"Relu": "relu", "Sigmoid": "sigmoid"},
    },
    7: {
        **{"Add": "add", "Sub": "sub", "Mul": "mul", "Div": "div", "Where": "select"},
        **{"And": "and", "Or": "or", "Xor": "xor", "Equal": "eq", "Less": "lt", "Greater": "gt"},
        **{"LessOrEqual": "le", "GreaterOrEqual": "ge"},
    },
}
"""By the opset from which they broadcast as NumPy does."""
_MOST_FACTORS = 256
_VARIADIC = {"Max": "maximum", "Min": "minimum", "Sum": "add"}
_REDUCTIONS = {
    "ReduceSum": "sum",
    "ReduceProd": "prod",
    "ReduceMax": "max",
    "ReduceMin": "min",
    "ReduceMean": "mean",
}


def _quotient(facts: Facts, a: Dim, b: Dim) -> Dim | None:
    """ONNX rounds toward zero, which is `floordiv` only if nothing is negative."""
    return a // b if facts.proves(at_most(0, a)) and facts.proves(at_most(1, b)) else None


def _is_equal(facts: Facts, a: Dim, b: Dim) -> Dim | None:
    if facts.proves(equal(a, b)):
        return Dim.of(1)
    return Dim.of(0) if facts.refutes(equal(a, b)) else None


def _total(function: Callable[..., Dim]) -> Callable[..., Dim | None]:
    return lambda _, *dims: function(*dims)  # pyright: ignore


ON_SIZES: dict[str, Callable[..., Dim | None]] = {
    "add": _total(operator.add),
    "sub": _total(operator.sub),
    "mul": _total(operator.mul),
    "neg": _total(Dim.__neg__),
    "maximum": _total(maximum),
    "minimum": _total(minimum),
    "select": _total(lambda condition, a, b: a if condition == 1 else b),  # pyright: ignore
    "div": _quotient,
    "eq": _is_equal,
}
"""Relax's ops on known sizes. None leaves the op to run time."""


def _elementwise(node: Node, name: str, *inputs: Value) -> Value:
    return _on_sizes(node, name, *inputs) or node.build.elementwise(name, *inputs)


def _on_sizes(node: Node, name: str, *inputs: Value) -> Value | None:
    arrays = [value.sizes for value in inputs if value.sizes is not None]
    expected = [DType.i1] * (name == "select") + [DType.i64] * (len(inputs) - (name == "select"))
    if name not in ON_SIZES or len(arrays) < len(inputs) or [v.dtype for v in inputs] != expected:
        return None
    shape = [dim.offset for dim in node.build.rules.broadcast(*(value.shape for value in inputs))]
    if product(shape).offset > MOST_EVALUATED:
        return None
    columns = (np.broadcast_to(array, shape).ravel().tolist() for array in arrays)
    results = [ON_SIZES[name](node.build.rules.facts, *row) for row in zip(*columns, strict=True)]
    dims = [dim for dim in results if dim is not None and _is_manageable(dim)]
    if len(dims) < len(results):
        return None
    return Value.of_sizes(dims_array(dims).reshape(shape), DType.i1 if name == "eq" else DType.i64)


def _is_manageable(dim: Dim) -> bool:
    """Not if the op would wrap around, or if repeated products have made the expression huge."""
    limit = 2**62 if dim.constant is None else 2**63
    fits = all(-limit <= coefficient < limit for coefficient in dim.terms.values())
    return fits and sum(map(len, dim.terms)) <= _MOST_FACTORS


for _since, _table in _SAME_AS_RELAX.items():
    converts(*_table, since=_since)(
        lambda node, table=_table: _elementwise(node, table[node.op_type], *node.inputs)
    )


@converts(*_VARIADIC, since=6)
def _variadic(node: Node) -> Value:
    return reduce(lambda a, b: _elementwise(node, _VARIADIC[node.op_type], a, b), node.inputs)


@converts("Reciprocal", since=6)
def _reciprocal(node: Node) -> Value:
    return node.build.elementwise("div", scalar(1, node.inputs[0].dtype), node.inputs[0])


@converts("Pow", since=7)
def _pow(node: Node) -> Value:
    base, exponent = node.inputs
    return node.build.elementwise("pow", base, node.build.cast(exponent, base.dtype))


@converts("Mod", since=10)
def _mod(node: Node) -> Value:
    apply, divisor = node.build.elementwise, node.inputs[1]
    remainder, zero = apply("rem", *node.inputs), scalar(0, divisor.dtype)
    if node.attributes.get("fmod"):
        return remainder
    signs_differ = apply("xor", apply("lt", remainder, zero), apply("lt", divisor, zero))
    is_off = apply("and", apply("ne", remainder, zero), signs_differ)
    return apply("select", is_off, apply("add", remainder, divisor), remainder)


@converts("Cast", since=6)
def _cast(node: Node) -> Value:
    return node.build.cast(node.inputs[0], element_type(node.attributes["to"]))


@converts(*_REDUCTIONS)
def _reduction(node: Node) -> Value:
    x, axes = node.inputs[0], node.integers("axes", 1)
    if not axes and node.attributes.get("noop_with_empty_axes"):
        return x
    kind, keep = relax.REDUCTIONS[_REDUCTIONS[node.op_type]], node.attributes.get("keepdims", 1)
    return node.build.apply(kind, x, axes=axes or range(len(x.shape)), keepdims=flag(keep))


@converts("MatMul")
def _matmul(node: Node) -> Value:
    return node.build.apply(relax.MatmulOp, *node.inputs)


@converts("Gemm", since=7)
def _gemm(node: Node) -> Value:
    build, attributes = node.build, node.attributes

    def scaled(x: Value, name: str) -> Value:
        factor = attributes.get(name, 1.0)
        low, high = x.dtype.limits
        if not x.dtype.is_float and not (factor.is_integer() and low <= factor <= high):
            raise VerifyException(f"{name} is {factor}, which is not a value of {x.dtype}")
        return x if factor == 1 else build.elementwise("mul", x, scalar(factor, x.dtype))

    if any(len(x.shape) != 2 for x in node.inputs[:2]):
        raise VerifyException("A and B must be matrices")
    a, b = (
        build.apply(relax.TransposeOp, x, axes=[1, 0]) if attributes.get(name) else x
        for x, name in zip(node.inputs, ("transA", "transB"), strict=False)
    )
    result, bias = scaled(build.apply(relax.MatmulOp, a, b), "alpha"), node.optional(2)
    if bias is None or attributes.get("beta") == 0:
        return result
    total = build.elementwise("add", result, scaled(bias, "beta"))
    reason = f"C of {format_dims(bias.shape)} does not stretch to {format_dims(result.shape)}"
    if len(total.shape) > 2:
        raise VerifyException(reason)
    for size, wanted in zip(total.shape, result.shape, strict=True):
        build.require(equal(size, wanted), reason)
    return total


@converts("Softmax")
def _softmax(node: Node) -> Value:
    (x,), build = node.inputs, node.build
    axis = normalized_axis(node.attributes.get("axis", -1 if node.opset >= 13 else 1), len(x.shape))
    if node.opset >= 13 or axis == len(x.shape) - 1:
        return build.apply(relax.SoftmaxOp, x, axis=axis)
    # Until opset 13, all the axes from `axis` on count as one.
    rows = build.reshape(x, [*x.shape[:axis], product(x.shape[axis:])])
    return build.reshape(build.apply(relax.SoftmaxOp, rows, axis=axis), x.shape)
