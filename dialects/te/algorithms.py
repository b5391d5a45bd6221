"""Sorting and selecting, as statements for a routine."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

from anyshape.dialects.dim import Dim
from anyshape.dialects.dtypes import DType
from anyshape.dialects.te.builder import Tensor
from anyshape.dialects.te.expr import Expr, Index, call
from anyshape.dialects.te.routine import Line, Routine
from anyshape.dialects.types import TensorType

Order: TypeAlias = Callable[[Expr, Expr], Expr]
"""Whether one item comes strictly before another. It may add statements that work that out."""


def sorts_before(a: Expr, b: Expr) -> Expr:
    """`a < b`, with NaN above all numbers."""
    is_less = call("lt", a, b)
    if not a.dtype.is_float:
        return is_less
    only_b_is_nan = call("and", call("eq", a, a), call("ne", b, b))
    return call("or", is_less, only_b_is_nan)


def positions_of_true(mask: Tensor, count: Dim) -> Routine:
    """Where the vector `mask` is true. The caller has counted how often that is."""
    routine = Routine("positions")
    found = routine.array("found", TensorType.of([count], DType.i64))
    cursor = routine.scalar("cursor")
    with routine.loop(*mask.shape) as (i,), routine.only_if(mask[i]):
        found[cursor.value] = Index(i)
        cursor.value += 1
    return routine


def merge_sort(routine: Routine, items: Line, spare: Line, length: Expr, precedes: Order) -> None:
    """A stable sort of the first `length` items, which merges runs of 1, 2, 4, ... of them."""
    width = routine.scalar("width", 1)
    with routine.as_long_as(call("lt", width.value, length)):
        out = routine.scalar("out")
        with routine.as_long_as(call("lt", out.value, length)):
            left = routine.scalar("left", out.value)
            middle = routine.scalar("middle", call("minimum", left.value + width.value, length))
            right = routine.scalar("right", middle.value)
            end = routine.scalar("end", call("minimum", middle.value + width.value, length))
            with routine.as_long_as(call("lt", out.value, end.value)):
                a = routine.scalar("a", items[call("minimum", left.value, length - 1)]).value
                b = routine.scalar("b", items[call("minimum", right.value, length - 1)]).value
                overtakes = call("and", call("lt", right.value, end.value), precedes(b, a))
                is_spent = call("le", middle.value, left.value)
                takes_right = routine.scalar("takes_right", call("or", is_spent, overtakes)).value
                spare[out.value] = call("select", takes_right, b, a)
                left.value = call("select", takes_right, left.value, left.value + 1)
                right.value = call("select", takes_right, right.value + 1, right.value)
                out.value += 1
        with routine.count_to(length) as position:
            items[position] = spare[position]
        width.value *= 2


def select_first(
    routine: Routine,
    chosen: Line,
    count: Dim,
    size: Dim,
    key: Callable[[Dim | Expr], Expr],
    precedes: Order,
) -> None:
    """Puts in `chosen` the `count` positions below `size` whose keys come first, in that order.

    Until the end `chosen` is a heap, with the one that comes last at its root. Most positions are
    therefore turned away by a single comparison. Of equal keys the earlier position comes first.
    """

    def is_ahead(a: Expr, b: Expr) -> Expr:
        wins_tie = call("and", call("lt", a, b), call("not", precedes(key(b), key(a))))
        return call("or", precedes(key(a), key(b)), wins_tie)

    def sink(position: Expr, start: Dim, end: Dim) -> None:
        """Puts `position` at `start`, and lets it sink to its place in the heap below `end`."""
        hole, limit = routine.scalar("hole", Index(start)), Index(end)
        child = routine.scalar("child", hole.value * 2 + 1)
        with routine.as_long_as(call("lt", child.value, limit)):
            sibling = call("minimum", child.value + 1, limit - 1)
            first = routine.scalar("first", chosen[child.value]).value
            second = routine.scalar("second", chosen[sibling]).value
            child.value = call("select", is_ahead(first, second), sibling, child.value)
            later = routine.scalar("later", chosen[child.value]).value
            sinks = routine.scalar("sinks", is_ahead(position, later)).value
            with routine.only_if(sinks):
                chosen[hole.value] = later
                hole.value = child.value
            child.value = call("select", sinks, hole.value * 2 + 1, limit)
        chosen[hole.value] = position

    with routine.only_if(call("lt", 0, Index(count))):
        with routine.loop(count) as (i,):
            sink(Index(count - 1 - i), count - 1 - i, count)
        last_key = routine.scalar("last_key", key(chosen[0]))
        with (
            routine.loop(size - count) as (i,),
            routine.only_if(precedes(key(count + i), last_key.value)),
        ):
            sink(Index(count + i), Dim.of(0), count)
            last_key.value = key(chosen[0])
        with routine.loop(count) as (i,):
            displaced = routine.scalar("displaced", chosen[count - 1 - i])
            chosen[count - 1 - i] = chosen[0]
            sink(displaced.value, Dim.of(0), count - 1 - i)
