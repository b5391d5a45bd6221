"""Ops that make a tensor from attributes, sizes or random numbers."""

from __future__ import annotations

import numpy as np
from xdsl.utils.exceptions import VerifyException

from anyshape.dialects.dtypes import DType
from anyshape.frontend.onnx.arguments import float_type, integer, named_type
from anyshape.frontend.onnx.node import Node, converts
from anyshape.frontend.onnx.tensors import (
    UnsupportedError,
    sparse_tensor,
    stored_tensor,
    stored_weight,
)
from anyshape.library import random
from anyshape.library.builder import build
from anyshape.library.creation import arange, eye, full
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
            return stored_weight(tensor, node.model)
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
    return eye(x.shape[0], x.shape[1], node.get("k", 0), named_type(node, "dtype", x.dtype))


@converts("Range", since=11)
def _range(node: Node) -> Value:
    """Its `stash_type` asks for no more than the f32 that 16-bit floats get anyway."""
    return arange(*node.inputs)


@converts("RandomUniform", "RandomUniformLike", "RandomNormal", "RandomNormalLike")
def _random(node: Node) -> Value:
    like = node.optional(0)
    dtype = float_type(node, "dtype", like.dtype if like else DType.f32)
    if min(sizes := node.get("shape", ()), default=0) < 0:
        raise VerifyException(f"the shape {sizes} has a negative size")
    shape, seed = like.shape if like else sizes, node.get("seed")
    if "Uniform" in node.op_type:
        return random.uniform(shape, dtype, node.get("low"), node.get("high"), seed)
    return random.normal(shape, dtype, node.get("mean"), node.get("scale"), seed)


@converts("Bernoulli", since=15)
def _bernoulli(node: Node) -> Value:
    (p,) = node.inputs
    return random.bernoulli(p, named_type(node, "dtype", p.dtype), node.get("seed"))


@converts("Multinomial", since=7)
def _multinomial(node: Node) -> Value:
    if (dtype := named_type(node, "dtype", DType.i32)) not in (DType.i32, DType.i64):
        raise VerifyException(f"it makes i32 or i64, not {dtype}")
    samples = integer(node, "sample_size", least=0, default=1)
    return random.categorical(node.inputs[0], samples, dtype, node.get("seed"))


@converts("Dropout", since=7)
def _dropout(node: Node) -> list[Value]:
    x, mode = node.inputs[0], node.optional(2)
    if mode is not None and (not mode.is_fixed or any(mode.integers("training_mode"))):
        return random.dropout(x, node.optional(1) or scalar(0.5, DType.f32), mode, node.get("seed"))
    mask_type = DType.i1 if node.opset >= 10 else x.dtype
    return [x, full(x.shape, 1, mask_type)] if node.wants(1) else [x]
