"""Functions that sort elements, or select them by value."""

from __future__ import annotations

from functools import partial

from anyshape.dialects import relax, te
from anyshape.dialects.dim import Dim, DimsAttr, DimSpec, maximum, product
from anyshape.dialects.dtypes import DType
from anyshape.dialects.relax import TensorType
from anyshape.dialects.te import call
from anyshape.dialects.te.algorithms import merge_sort, sorts_before
from anyshape.dialects.te.lookups import take
from anyshape.dialects.te.routine import Line
from anyshape.library import indexing
from anyshape.library.axes import axis_or_flat
from anyshape.library.builder import build
from anyshape.library.checks import require_shape, shaped
from anyshape.library.value import Value, flag


def argsort(
    x: Value, axis: int = -1, *, descending: bool = False, k: DimSpec | None = None
) -> Value:
    """Gives the positions that sort `x` stably along an axis, or only the first `k` of them."""
    first = None if k is None else DimsAttr.of([k])
    return build.apply(relax.ArgsortOp, x, axis=axis, descending=flag(descending), first=first)


def sort(x: Value, axis: int = -1, *, descending: bool = False) -> Value:
    """Puts `x` in the order that `argsort` gives."""
    return indexing.take_along_axis(x, argsort(x, axis, descending=descending), axis)


def searchsorted(ordered: Value, x: Value, *, right: bool = False) -> Value:
    """Counts the elements of a sorted vector that are below each of `x`, or `right`, not above."""
    table, sought = shaped("the sorted values", ordered, [None]), build.tensor(x)
    routine = te.Routine("search")
    found = routine.array("found", TensorType.of(sought.shape, DType.i64))
    with routine.parallel(*sought.shape) as at:
        low, length = routine.scalar("low"), routine.scalar("length", te.Index(table.shape[0]))

        def is_ahead(position: te.Expr) -> te.Expr:
            entry = routine.scalar("entry", take(table, [position])).value
            if right:
                return call("not", sorts_before(sought[at], entry))
            return sorts_before(entry, sought[at])

        # Every search takes the same steps, so no branch is mispredicted.
        with routine.as_long_as(call("lt", 1, length.value)):
            half = routine.scalar("half", call("shr", length.value, 1)).value
            low.value += half * te.cast(is_ahead(low.value + half), DType.i64)
            length.value -= half
        with routine.only_if(call("lt", 0, length.value)):
            low.value += te.cast(is_ahead(low.value), DType.i64)
        found[at] = low.value
    return build.run(routine)[0]


def nonzero(x: Value) -> Value:
    """Gives the indices of the elements that are not 0, with one row for each axis."""
    if x.shape:
        return build.apply(relax.NonzeroOp, x)
    _, count = build.apply(relax.NonzeroOp, build.reshape(x, [1])).shape
    return build.compute("nonzero", te.full(TensorType.of([0, count], DType.i64), 0), checked=True)


def compress(x: Value, condition: Value, axis: int | None = None) -> Value:
    """Keeps the slices along `axis`, or the elements, for which a vector is true."""
    x, axis = axis_or_flat(x, axis)
    require_shape("the condition", condition, [None])
    found = nonzero(condition)
    return indexing.take(x, build.reshape(found, found.shape[1:]), axis)


def unique(
    x: Value, axis: int | None = None, *, sorted: bool = True, with_groups: bool = True
) -> list[Value]:
    """Finds the distinct slices or elements, in sorted order or else as they first appear.

    It gives them, the first position of each, which of them each slice is, and their counts.
    Without `with_groups`, the third may be left as zeros.
    """
    x, axis = axis_or_flat(x, axis)
    shape = product(x.shape[:axis]), x.shape[axis], product(x.shape[axis + 1 :])
    slices = build.tensor(build.reshape(x, shape))
    is_flat = shape[0] * shape[2] == 1
    order = argsort(build.reshape(x, shape[1:2])) if is_flat else build.run(_sort_slices(slices))[0]
    routine = _distinct(slices, build.tensor(order), sorted, with_groups)
    all_firsts, groups, all_counts, found, *_ = build.run(routine)
    (used,) = found.dims("the count", signed=False)
    firsts, counts = (build.window(v, 0, Dim.of(0), used) for v in (all_firsts, all_counts))
    return [indexing.take(x, firsts, axis), firsts, groups, counts]


def _sort_slices(x: te.Tensor) -> te.Routine:
    """Finds the stable order of the slices `x[:, i, :]`."""
    routine, size = te.Routine("sort_slices"), x.shape[1]
    order, spare = (routine.array(n, TensorType.of([size], DType.i64)) for n in ("order", "spare"))
    with routine.parallel(size) as (i,):
        order[i] = te.Index(i)
    merge_sort(
        routine, Line(order), Line(spare), te.Index(size), partial(_slice_precedes, routine, x)
    )
    return routine


def _distinct(
    x: te.Tensor, order: te.Tensor, in_sorted_order: bool, with_groups: bool
) -> te.Routine:
    """Groups the equal slices `x[:, i, :]`, which `order` sorts.

    It gives each group's first member, each slice's group, each group's size and their number.
    """
    routine, size = te.Routine("distinct"), x.shape[1]
    vector = TensorType.of([size], DType.i64)
    firsts, groups, counts = (routine.array(n, vector) for n in ("firsts", "groups", "counts"))
    found = routine.array("found", vector.with_dims([1]))
    # The sort is stable, so a run of equal slices starts with the first of them.
    leaders = firsts if in_sorted_order else routine.array("leaders", vector)
    runs = routine.scalar("runs")
    with routine.loop(size) as (i,):
        differs = _slice_precedes(routine, x, order[maximum(i - 1, 0)], order[i])
        with routine.only_if(call("or", call("eq", runs.value, 0), differs)):
            leaders[runs.value] = order[i]
            runs.value += 1
        if with_groups or not in_sorted_order:
            groups[order[i]] = runs.value - 1
        if in_sorted_order:
            counts[runs.value - 1] += 1
    if in_sorted_order:
        found[0] = runs.value
        return routine
    with routine.loop(size) as (i,):
        leader = routine.scalar("leader", leaders[groups[i]]).value
        with routine.only_if(call("eq", leader, te.Index(i))):
            groups[i], firsts[found[0]] = found[0], leader
            found[0] += 1
        groups[i] = groups[leader]
        counts[groups[i]] += 1
    return routine


def _slice_precedes(routine: te.Routine, x: te.Tensor, a: te.Expr, b: te.Expr) -> te.Expr:
    """Compares two slices by the first element in which they differ."""
    outer, _, inner = x.shape
    if outer * inner == 1:
        return sorts_before(take(x, (0, a, 0)), take(x, (0, b, 0)))
    cursor, end = routine.scalar("cursor"), te.Index(outer * inner)
    is_less = routine.scalar("is_less", False, DType.i1)
    with routine.as_long_as(call("lt", cursor.value, end)):
        row, column = (call(part, cursor.value, te.Index(inner)) for part in ("div", "rem"))
        left, right = (routine.scalar("item", take(x, (row, i, column))).value for i in (a, b))
        is_less.value = sorts_before(left, right)
        differs = call("or", is_less.value, sorts_before(right, left))
        cursor.value = call("select", differs, end, cursor.value + 1)
    return is_less.value
