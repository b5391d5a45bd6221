"""Reads at positions that are values."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import count
from typing import TypeAlias

from anyshape.dialects.dim import Axis, Dim, minimum
from anyshape.dialects.te.builder import Tensor
from anyshape.dialects.te.expr import Binder, Call, Expr, Index, Lookup
from anyshape.dialects.te.statements import Variable

Position: TypeAlias = Dim | int | Expr


def take(source: Tensor | Variable, at: Sequence[Position], wraps: bool = False) -> Expr:
    """The element at `at`. Positions that are values are checked, and may count from the end."""
    values = {axis: position for axis, position in enumerate(at) if isinstance(position, Expr)}
    found = dict(zip(values, _fresh_axes(list(values.values())), strict=True))
    indices = (found[i].dim if isinstance(p, Expr) else p for i, p in enumerate(at))
    element = source[tuple(indices)]
    for axis, position in reversed(values.items()):
        element = Lookup(found[axis], source.type.shape[axis], wraps, position, element)
    return element


def checked_index(position: Expr, extent: Dim, wraps: bool = True) -> Expr:
    """`position` as an i64 in `[0, extent)`. If it `wraps`, a negative one counts from the end."""
    (axis,) = _fresh_axes([position])
    return Lookup(axis, extent, wraps, position, Index(axis.dim))


def common_length(a: Dim, b: Dim) -> tuple[Expr, Dim]:
    """The position and the extent of a lookup that gives a length, and fails unless both are it."""
    return Call("maximum", (Index(a), Index(b))), minimum(a, b) + 1


def compares_lengths(lookup: Lookup) -> bool:
    """Whether it is such a lookup. Its position is the longer, and its extent the shorter and 1."""
    match lookup.position:
        case Call("maximum", (Index(a), Index(b))):
            return lookup.extent == common_length(a, b)[1]
        case _:
            return False


def as_value(position: Position) -> Expr:
    return position if isinstance(position, Expr) else Index(Dim.of(position))


def _fresh_axes(positions: Sequence[Expr]) -> list[Axis]:
    """One for each position. None of them is an axis that the positions use."""
    nodes = [node for position in positions for node in position.walk()]
    taken = {node.axis for node in nodes if isinstance(node, Binder)}
    taken.update(*(node.axes for node in nodes))
    free = (axis for number in count() if (axis := Axis(f"p{number}")) not in taken)
    return [next(free) for _ in positions]
