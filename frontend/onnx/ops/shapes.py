"""Ops that give a tensor's shape, or rearrange, slice, join and pad its elements."""

from __future__ import annotations

from xdsl.utils.exceptions import VerifyException

from anyshape.dialects.dim import Dim, equal
from anyshape.dialects.dtypes import DType
from anyshape.frontend.onnx.arguments import choice
from anyshape.frontend.onnx.node import Node, Results, calls, converts
from anyshape.library import manipulation, padding, reshaping, slicing
from anyshape.library.builder import build
from anyshape.library.value import Value, scalar, vector

calls(1, Shape=reshaping.shape_of, Flatten=manipulation.as_matrix)
calls(14, Trilu=padding.triangle)


@converts("Identity")
def _identity(node: Node) -> Results:
    return node.items


@converts("Size")
def _size(node: Node) -> Value:
    return Value.of_sizes(node.inputs[0].type.count)


@converts("Concat", since=4)
def _concat(node: Node) -> Value:
    return manipulation.concat(node.inputs, node.get("axis"))


@converts("Reshape", since=5)
def _reshape(node: Node) -> Value:
    x, shape = node.inputs[0], node.one_for_each_axis(node.inputs[1])
    return reshaping.reshape(x, shape, allow_zero=node.get("allowzero", False))


@converts("Unsqueeze")
def _unsqueeze(node: Node) -> Value:
    axes = node.list_input("axes", 1) or vector([])
    return manipulation.expand_dims(node.inputs[0], axes, result_rank=node.declared_rank)


@converts("Squeeze")
def _squeeze(node: Node) -> Value:
    x, axes = node.inputs[0], node.list_input("axes", 1)
    if axes is None or axes.type.count == 0:
        return manipulation.squeeze_all(x, likely_rank=node.declared_rank)
    return manipulation.squeeze(x, axes, result_rank=node.declared_rank)


@converts("Transpose")
def _transpose(node: Node) -> Value:
    (x,) = node.inputs
    return manipulation.permute_dims(x, node.get("perm", range(len(x.shape))[::-1]))


@converts("DepthToSpace", "SpaceToDepth")
def _blocks(node: Node) -> Value:
    to_space = node.op_type == "DepthToSpace"
    move = manipulation.depth_to_space if to_space else manipulation.space_to_depth
    mode = choice(node, "mode", ("DCR", "CRD"), "DCR")
    return move(node.inputs[0], node.get("blocksize"), depth_first=mode == "CRD")


@converts("Expand", since=8)
def _expand(node: Node) -> Value:
    x, shape = node.inputs
    return build.expand(x, node.one_for_each_axis(shape).dims("the shape", signed=False))


@converts("Tile", since=6)
def _tile(node: Node) -> Value:
    x, repeats = node.inputs
    return manipulation.tile(x, _sizes("the repeats", repeats, len(x.shape)))


@converts("Split", since=2)
def _split(node: Node) -> list[Value]:
    x, count, axis = node.inputs[0], len(node.wanted), node.get("axis", 0)
    if (lengths := node.list_input("split", 1)) and lengths.type.count != 0:
        return slicing.split(x, _sizes("the lengths", lengths, count), axis)
    if node.get("num_outputs", count) != count:
        raise VerifyException(f"num_outputs is not {count}, the number of outputs")
    return (slicing.chunk if "num_outputs" in node.attributes else slicing.split)(x, count, axis)


@converts("Slice")
def _slice(node: Node) -> Value:
    names = ("starts", "ends", "axes", "steps")
    starts, ends, axes, steps = (node.list_input(name, i) for i, name in enumerate(names, 1))
    if starts is None or ends is None:
        raise VerifyException("each axis needs a start and an end")
    return slicing.strided_slice(node.inputs[0], starts, ends, axes, steps)


@converts("Pad", since=2)
def _pad(node: Node) -> Value:
    x, pads, value = node.inputs[0], node.list_input("pads", 1) or vector([]), node.optional(2)
    mode = choice(node, "mode", ("constant", "edge", "reflect", "wrap"), "constant")
    axes = node.optional(3) or vector(range(len(x.shape)))
    count, reason = axes.type.count, f"each axis needs two pads, but there are {pads.type.count}"
    build.require(equal(pads.type.count, 2 * count), reason)
    pads = build.reshape(pads, [2 * count])
    before, after = (build.window(pads, 0, start, count) for start in (Dim.of(0), count))
    if value is None or value.type.count == 0:
        value = scalar(node.get("value", 0), DType.f32) if node.opset < 11 else None
    return padding.pad(x, before, after, axes, mode, value)


@converts("CenterCropPad", since=18)
def _center_crop_pad(node: Node) -> Value:
    x, shape = node.inputs
    axes = node.get("axes", range(len(x.shape)))
    return padding.center_crop_pad(x, _sizes("the shape", shape, len(axes)), axes)


def _sizes(what: str, listed: Value, count: int) -> list[Dim]:
    return build.reshape(listed, [count]).dims(what, signed=False)
