"""Ops that make a tensor from attributes and sizes."""

from __future__ import annotations

import numpy as np
from xdsl.utils.exceptions import VerifyException

from anyshape.dialects.dim import Dim, ceil_div, maximum
from anyshape.dialects.dtypes import DType
from anyshape.frontend.onnx.node import Node, converts
from anyshape.frontend.onnx.tensors import (
    UnsupportedError,
    element_type,
    sparse_tensor,
    stored_tensor,
)
from anyshape.library.builder import build
from anyshape.library.value import Value, scalar

_LITERALS = {
    "value_float": np.float32,
    "value_floats": np.float32,
    "value_int": np.int64,
    "value_ints": np.int64,
}


@converts("Constant")
def _constant(node: Node) -> Value:
    match list(node.attributes.items()):
        case [("value", tensor)]:
            return stored_tensor(tensor, node.model)
        case [("sparse_value", tensor)]:
            return sparse_tensor(tensor, node.model)
        case [(name, numbers)] if name in _LITERALS:
            return Value.of(np.array(numbers, _LITERALS[name]))
        case [_]:
            raise UnsupportedError("the element type string is not supported")
        case _:
            raise VerifyException("takes exactly one value")


@converts("ConstantOfShape", since=9)
def _constant_of_shape(node: Node) -> Value:
    stored = node.attributes.get("value")
    value = scalar(0, DType.f32) if stored is None else stored_tensor(stored, node.model)
    if value.type.count != 1:
        raise VerifyException("the value must have one element")
    shape = node.one_for_each_axis(node.inputs[0]).dims("the shape", signed=False)
    return build.expand(build.reshape(value, []), shape)


@converts("EyeLike", since=9)
def _eye_like(node: Node) -> Value:
    (x,) = node.inputs
    if len(x.shape) != 2:
        raise VerifyException("takes a matrix")
    rows, columns = build.reshape(build.iota(x.shape[0]), [x.shape[0], 1]), build.iota(x.shape[1])
    offsets = build.elementwise("sub", columns, rows)
    ones = build.elementwise("eq", offsets, scalar(node.attributes.get("k", 0), DType.i64))
    code = node.attributes.get("dtype")
    return build.cast(ones, x.dtype if code is None else element_type(code))


@converts("Range", since=11)
def _range(node: Node) -> Value:
    if any(x.type.count.constant not in (1, None) for x in node.inputs):
        raise VerifyException("the start, the limit and the delta must be scalars")
    start, limit, delta = (build.reshape(x, []) for x in node.inputs)
    if not start.dtype is limit.dtype is delta.dtype or start.dtype.kind not in "if":
        raise VerifyException(
            "the start, the limit and the delta must be signed numbers of one type"
        )
    if delta.array is None:
        build.require_true(build.elementwise("ne", delta, scalar(0, delta.dtype)), "the delta is 0")
    elif delta.array == 0:
        raise VerifyException("the delta is 0")
    steps = build.cast(build.iota(_length(start, limit, delta)), start.dtype)
    if delta.array != 1:
        steps = build.elementwise("mul", steps, delta)
    return steps if start.array == 0 else build.elementwise("add", steps, start)


def _length(start: Value, limit: Value, delta: Value) -> Dim:
    apply, bounds = build.elementwise, (start, limit, delta)
    if not start.dtype.is_float and start.is_known and limit.is_known and delta.is_fixed:
        (first,), (last,), (step,) = (x.dims("a bound") for x in bounds)
        span = maximum(last - first if step.offset > 0 else first - last, 0)
        return build.facts.simplify(ceil_div(span, abs(step.offset)))
    if start.dtype.is_float:
        start, limit, delta = (build.cast(x, DType.f64) for x in bounds)
        steps = apply("ceil", apply("div", apply("sub", limit, start), delta))
        length = build.cast(steps, DType.i64)
    else:
        start, limit, delta = (build.cast(x, DType.i64) for x in bounds)
        is_rising, one = apply("gt", delta, scalar(0, DType.i64)), scalar(1, DType.i64)
        low = apply("select", is_rising, start, limit)
        high = apply("select", is_rising, limit, start)
        span = apply("sub", apply("maximum", high, low), low)
        stride = apply("maximum", apply("abs", delta), one)
        whole = apply("add", apply("div", apply("sub", span, one), stride), one)
        length = apply("select", apply("gt", high, low), whole, scalar(0, DType.i64))
    return apply("relu", length).dims("the length", signed=False)[0]
