"""Sorting by comparisons, and listing positions, as statements for a routine."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

from anyshape.dialects.dim import Dim
from anyshape.dialects.dtypes import DType
from anyshape.dialects.te.builder import Tensor
from anyshape.dialects.te.expr import Expr, Index, call, cast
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


def positions_of_true(x: Tensor, count: Dim) -> Routine:
    """Lists where `x` is not 0, in a row for each axis. The caller has counted the places."""
    routine = Routine("positions")
    found = routine.array("found", TensorType.of([len(x.shape), count], DType.i64))
    cursor = routine.scalar("cursor")
    # Every position is stored, and the next replaces it if it was false: no branch is mispredicted.
    with routine.loop(*x.shape) as at, routine.only_if(call("lt", cursor.value, Index(count))):
        for axis, position in enumerate(at):
            found[axis, cursor.value] = Index(position)
        cursor.value += cast(cast(x[at], DType.i1), DType.i64)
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
