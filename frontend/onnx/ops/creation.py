"""Ops that make a tensor from attributes and sizes."""

from __future__ import annotations

import numpy as np
from xdsl.utils.exceptions import VerifyException

from anyshape.dialects.dtypes import DType
from anyshape.frontend.onnx.arguments import named_type
from anyshape.frontend.onnx.node import Node, calls, converts
from anyshape.frontend.onnx.tensors import UnsupportedError, sparse_tensor, stored_tensor
from anyshape.library.builder import build
from anyshape.library.checks import require_shape
from anyshape.library.creation import arange, eye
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
    require_shape("the input", x, [None, None])
    return eye(x.shape[0], x.shape[1], node.get("k", 0), named_type(node, "dtype", x.dtype))


calls(11, Range=arange)
