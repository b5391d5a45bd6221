"""Broadcasting for ops that are written in `te`, where no shape rule adds the checks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from xdsl.utils.exceptions import VerifyException

from anyshape.dialects import relax, te
from anyshape.dialects.dim import Dim, equal, format_dims
from anyshape.dialects.relax.tensor_op import broadcast_indices
from anyshape.dialects.types import Dims
from anyshape.frontend.onnx.node import Node
from anyshape.frontend.onnx.values import Value

Reader: TypeAlias = Callable[[Sequence[Dim]], te.Expr]
"""Gives the element at some indices."""


def resolved(node: Node, shape: Sequence[Dim]) -> Dims:
    return tuple(map(node.build.rules.facts.resolve, shape))


def checked_shape(node: Node, rule: Callable[[relax.Requirements], Sequence[Dim]]) -> Dims:
    """The shape that `rule` gives, after a check of all that it requires."""
    shape = rule(rules := node.build.new_rules())
    for condition, reason in rules.unproved:
        node.build.require(condition, reason)
    return resolved(node, shape)


def broadcast_size(node: Node, a: Dim, b: Dim, reason: str) -> Dim:
    pair = resolved(node, [a, b])
    return checked_shape(node, lambda rules: [rules.broadcast_sizes(pair[0], pair[1], reason)])[0]


def broadcast_readers(node: Node, *inputs: Value) -> tuple[Dims, list[Reader]]:
    """The shape that the inputs broadcast to, and each of them as if it had that shape."""
    shapes = [resolved(node, x.shape) for x in inputs]
    shape = checked_shape(node, lambda rules: rules.broadcast(*shapes))

    def reader(x: te.Tensor) -> Reader:
        return lambda at: x[broadcast_indices(x.shape, shape, at)]

    return shape, [reader(node.build.tensor(x)) for x in inputs]


def pointwise(node: Node, element: Callable[..., te.Expr], *inputs: Value) -> Value:
    """`element` of the broadcast inputs."""
    shape, readers = broadcast_readers(node, *inputs)
    return emit(node, te.compute(shape, lambda *at: element(*(read(at) for read in readers))))


def stretched(node: Node, value: Value, shape: Sequence[Dim], what: str) -> Reader:
    """Reads `value` as if it had `shape`. The broadcasting goes one way only."""
    reason = f"{what} of {format_dims(value.shape)} does not stretch to {format_dims(shape)}"
    if len(value.shape) > len(shape):
        raise VerifyException(reason)
    pairs = zip(resolved(node, value.shape)[::-1], resolved(node, shape)[::-1], strict=False)
    for own, full in pairs:
        if own != 1 and not node.build.tie(own, full, reason):
            is_fixed = own.constant is not None or full == 1
            condition = equal(own, full) if is_fixed else equal((own - 1) * (own - full), 0)
            node.build.require(condition, reason)
    tensor = node.build.tensor(value)
    return lambda at: tensor[broadcast_indices(tensor.shape, resolved(node, shape), at)]


def emit(node: Node, output: te.Tensor) -> Value:
    """Calls stages whose reads the converter has made safe, under the op's name."""
    return node.build.compute(output, node.op_type.lower(), in_bounds=True)
