"""What an expression costs, and which loops suit it. Nothing here emits code."""

from __future__ import annotations

import math

from anyshape.analysis.fusibility import is_expensive
from anyshape.dialects import te
from anyshape.dialects.dim import Axis
from anyshape.dialects.dtypes import DType
from anyshape.lowering.elements.nest import offset_of, stride_along

SHORTEST_VECTORISED = 4
_LONGEST_SHORT_REDUCTION = 1 << 16


def computed(expr: te.Expr) -> list[te.Expr]:
    """The nodes that fill vector registers: all but indices, which are mostly scalars."""
    found, stack = dict[te.Expr, None](), [expr]
    while stack:
        if (node := stack.pop()) not in found and not isinstance(node, te.Index | te.Const):
            found[node] = None
            stack += [node.body] if isinstance(node, te.Lookup) else node.children
    return list(found)


def is_one_long_chain(expr: te.Expr) -> bool:
    """Whether its work is one short function, each step of which waits for the last."""
    match list(filter(is_expensive, computed(expr))):
        case [te.Call("exp" | "erf") as function]:
            return function.dtype is DType.f32
        case _:
            return False


def _only_looks_up(expr: te.Expr, axis: Axis) -> bool:
    """Whether it copies each element from a place of its own, which vectors would only slow."""
    return (
        isinstance(expr, te.Lookup)
        and isinstance(expr.body, te.Load)
        and axis in expr.position.axes
    )


def suits_lanes(expr: te.Expr, axis: Axis) -> bool:
    """Whether vectors suit `axis`: not if an inner reduction has more runs along its own."""

    def runs(reduction: te.Reduce, along: Axis) -> int:
        return sum(stride_along(offset_of(load), along) == 1 for load in reduction.body.loads)

    moving = axes_moved_by(expr, axis)
    return not _only_looks_up(expr, axis) and not any(
        isinstance(node, te.Reduce)
        and not moving.isdisjoint(node.axes)
        and (node.extent.constant or SHORTEST_VECTORISED) >= SHORTEST_VECTORISED
        and runs(node, node.axis) > runs(node, axis)
        for node in expr.walk()
    )


def axes_moved_by(expr: te.Expr, axis: Axis) -> set[Axis]:
    """Gives `axis`, and those that lookups bind to positions which depend on it."""
    moving = {axis}
    for node in expr.walk():
        if isinstance(node, te.Lookup) and not moving.isdisjoint(node.position.axes):
            moving.add(node.axis)
    return moving


def may_be_long(reduction: te.Reduce) -> bool:
    """Whether neither its extents nor any tensor's size bound the work of a kernel that has it.

    A sum of `x[i, k]` is over once `x` has been read. One of `x[i] - x[k]` may take hours.
    """
    nested = {node.axis: node.extent for node in reduction.walk() if isinstance(node, te.Reduce)}
    iterations = math.prod(max(extent.interval()[1], 1) for extent in nested.values())

    def is_read_once(load: te.Load) -> bool:
        strides = (stride_along(index, reduction.axis) for index in load.indices)
        moves = any(stride is not None and stride.constant for stride in strides)
        return moves and load.axes.issuperset([*reduction.axes, *nested])

    return iterations > _LONGEST_SHORT_REDUCTION and not any(map(is_read_once, reduction.loads))
