"""Ops on sequences and optionals."""

from __future__ import annotations

import onnx
from xdsl.utils.exceptions import VerifyException

from anyshape.dialects.dim import equal
from anyshape.dialects.dtypes import DType
from anyshape.frontend.onnx.node import Node, Subgraph, as_sequence, as_tensor, converts
from anyshape.frontend.onnx.tensors import element_type
from anyshape.library.builder import build
from anyshape.library.checks import one_number
from anyshape.library.containers import optionals, sequences
from anyshape.library.containers.control import map_over
from anyshape.library.containers.optionals import Item
from anyshape.library.containers.sequences import Listed, TensorSequence
from anyshape.library.value import Value, scalar


def _sequence(node: Node) -> TensorSequence:
    return as_sequence(node.items[0], "its first input")


def _tensor(node: Node, position: int) -> Value | None:
    item = node.items[position] if position < len(node.items) else None
    return item and as_tensor(item, f"its input {position}")


@converts("SequenceEmpty", since=11)
def _empty(node: Node) -> Item:
    return Listed.of([], element_type(node.get("dtype", onnx.TensorProto.FLOAT)))


@converts("SequenceConstruct", since=11)
def _construct(node: Node) -> Item:
    return Listed.of(node.inputs)


@converts("SplitToSequence", since=11)
def _split(node: Node) -> Item:
    x, sizes, axis = node.inputs[0], node.optional(1), node.get("axis", 0)
    if sizes is not None and sizes.shape:
        return sequences.split(x, sizes, axis)
    size = one_number("the size of a part", sizes or scalar(1, DType.i64))
    if node.get("keepdims", 1) or size.constant not in (1, None):
        return sequences.split_evenly(x, size, axis)
    # ONNX says that a `split` overrules keepdims, but torch exports unbind with a split of 1.
    build.require(equal(size, 1), "without keepdims, the size of a part must be 1")
    return sequences.unstack(x, axis)


@converts("SequenceLength", since=11)
def _length(node: Node) -> Value:
    return Value.of_sizes(_sequence(node).length)


@converts("SequenceAt", since=11)
def _at(node: Node) -> Value:
    return sequences.at(_sequence(node), as_tensor(node.items[1], "the position"))


@converts("SequenceInsert", since=11)
def _insert(node: Node) -> Item:
    x = as_tensor(node.items[1], "the new element")
    return sequences.insert(_sequence(node), x, _tensor(node, 2))


@converts("SequenceErase", since=11)
def _erase(node: Node) -> Item:
    return sequences.erase(_sequence(node), _tensor(node, 1))


@converts("ConcatFromSequence", since=11)
def _concat(node: Node) -> Value:
    return sequences.concat(_sequence(node), node.get("axis"), new_axis=bool(node.get("new_axis")))


@converts("SequenceMap", since=17)
def _map(node: Node) -> list[Item]:
    body: Subgraph = node.attributes["body"]
    others = [optionals.unwrapped(item) for item in node.items[1:] if item]
    return map_over(body.tensors, [_sequence(node), *others], len(body.outputs))


@converts("Optional", since=15)
def _optional(node: Node) -> Item:
    if any(node.items):
        return optionals.wrapped(next(filter(None, node.items)))
    if (type := node.get("type")) is None:
        raise VerifyException("it needs an input or a type")
    holds_sequence = type.HasField("sequence_type")
    tensor = (type.sequence_type.elem_type if holds_sequence else type).tensor_type
    return optionals.absent(element_type(tensor.elem_type), holds_sequence)


@converts("OptionalHasElement", since=15)
def _has_element(node: Node) -> Value:
    item = next(filter(None, node.items), None)
    return scalar(0, DType.i1) if item is None else optionals.wrapped(item).is_present


@converts("OptionalGetElement", since=15)
def _get_element(node: Node) -> Item:
    return optionals.unwrapped(next(filter(None, node.items)))
