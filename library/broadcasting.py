"""Broadcasting for ops that are written in `te`, where no shape rule adds the checks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from xdsl.utils.exceptions import VerifyException

from anyshape.dialects import relax, te
from anyshape.dialects.dim import Dim, equal, format_dims
from anyshape.dialects.relax.tensor_op import broadcast_indices
from anyshape.dialects.types import Dims
from anyshape.library.builder import build
from anyshape.library.value import Value

Reader: TypeAlias = Callable[[Sequence[Dim]], te.Expr]
"""Gives the element at some indices."""


def resolved(shape: Sequence[Dim]) -> Dims:
    return tuple(map(build.facts.resolve, shape))


def checked_shape(rule: Callable[[relax.Requirements], Sequence[Dim]]) -> Dims:
    """The shape that `rule` gives, after a check of all that it requires."""
    shape = rule(rules := build.new_rules())
    for condition, reason in rules.unproved:
        build.require(condition, reason)
    return resolved(shape)


def broadcast_size(a: Dim, b: Dim, reason: str) -> Dim:
    pair = resolved([a, b])
    return checked_shape(lambda rules: [rules.broadcast_sizes(pair[0], pair[1], reason)])[0]


def broadcast_readers(*inputs: Value) -> tuple[Dims, list[Reader]]:
    """The shape that the inputs broadcast to, and each of them as if it had that shape."""
    shapes = [resolved(x.shape) for x in inputs]
    shape = checked_shape(lambda rules: rules.broadcast(*shapes))

    def reader(x: te.Tensor) -> Reader:
        return lambda at: x[broadcast_indices(x.shape, shape, at)]

    return shape, [reader(build.tensor(x)) for x in inputs]


def pointwise(name: str, element: Callable[..., te.Expr], *inputs: Value) -> Value:
    """`element` of the broadcast inputs."""
    shape, readers = broadcast_readers(*inputs)
    return build.compute(
        name, te.compute(shape, lambda *at: element(*(read(at) for read in readers)))
    )


def broadcast_reader(what: str, value: Value, shape: Sequence[Dim]) -> Reader:
    """Reads `value` as if it had `shape`. The broadcasting goes one way only."""
    reason = f"{what} of {format_dims(value.shape)} does not broadcast to {format_dims(shape)}"
    if len(value.shape) > len(shape):
        raise VerifyException(reason)
    pairs = zip(resolved(value.shape)[::-1], resolved(shape)[::-1], strict=False)
    for own, full in pairs:
        if own != 1 and not build.tie(own, full, reason):
            is_fixed = own.constant is not None or full == 1
            condition = equal(own, full) if is_fixed else equal((own - 1) * (own - full), 0)
            build.require(condition, reason)
    tensor = build.tensor(value)
    return lambda at: tensor[broadcast_indices(tensor.shape, resolved(shape), at)]
