"""A reduction that gathers, and whose length differs from row to row, as in a sparse product.

    if the row fills a vector:
        whole vectors, of which the last ends with the row and overlaps the one before
    if it does not, or a position was negative or too large:
        one element at a time

Such rows are often short, and a gather under a mask costs more than the rest of one.
"""

from __future__ import annotations

from functools import reduce
from typing import Protocol

from anyshape.dialects import te
from anyshape.dialects.dim import Axis
from anyshape.dialects.dtypes import DType
from anyshape.dialects.graphs import post_order
from anyshape.dialects.primitives import REDUCERS
from anyshape.dialects.te.expr import unconditional_children
from anyshape.lowering.elements.indexing import Point
from anyshape.lowering.elements.nest import offset_of, stride_along
from anyshape.lowering.kernel_builder import Value

_MOST_LANES = 8
"""The loads of single elements set the pace, so more lanes would only leave more rows short."""
_UNSIGNED = {DType.i32: DType.ui32, DType.i64: DType.ui64}


class _Evaluator(Protocol):
    def value(self, expr: te.Expr, point: Point) -> Value: ...

    def lanes_of(self, expr: te.Expr, point: Point) -> Value: ...


def ragged_gathers(expr: te.Reduce) -> list[te.Lookup]:
    """Lists its reads at positions that a tensor lists in a run, if its length varies."""

    def is_gather(node: te.Lookup) -> bool:
        position = node.position
        if not isinstance(position, te.Load) or position.dtype not in _UNSIGNED:
            return False
        is_run = stride_along(offset_of(position), expr.axis) == 1
        return is_run and isinstance(node.body, te.Load) and not node.extent.axes

    nodes = post_order([expr.body], unconditional_children) if expr.extent.axes else []
    return [node for node in nodes if isinstance(node, te.Lookup) and is_gather(node)]


def reduce_ragged(
    evaluator: _Evaluator, expr: te.Reduce, point: Point, empty: Value, widest: int
) -> Value:
    """Emits `expr`, which has `ragged_gathers`, at a point that has no lanes of its own."""
    builder, primitive, gathers = point.builder, REDUCERS[expr.reducer], ragged_gathers(expr)
    length, zero, lanes = point.index(expr.extent), builder.constant(0), min(widest, _MOST_LANES)
    nothing, has_failed = builder.splat(empty, lanes), builder.constant(True, DType.i1)

    def one_by_one() -> Value:
        with builder.loop("k", zero, length, 1, [empty]) as loop:
            element = evaluator.value(expr.body, point.at(expr.axis, loop.index))
            loop.carried = [builder.apply(primitive, loop.carried[0], element)]
        return loop.carried[0]

    def step(first: Value, is_counted: Value | None, total: Value, failed: Value) -> list[Value]:
        here = point.across(expr.axis, first, lanes)
        outside = reduce(Value.__or__, (_is_outside(evaluator, x, here) for x in gathers))

        def added() -> list[Value]:
            inside = here.branch()
            inside.known.update(
                {x: _gathered(evaluator, x, point, expr.axis, first, lanes) for x in gathers}
            )
            new = evaluator.lanes_of(expr.body, inside)
            new = new if is_counted is None else is_counted.select(empty, new)
            return [builder.apply(primitive, total, new), failed]

        return builder.choose_all(~builder.fold("or", outside), added, lambda: [total, has_failed])

    def in_vectors() -> list[Value]:
        with builder.loop("k", zero, length - lanes, lanes, [nothing, ~has_failed]) as loop:
            loop.carried = step(loop.index, None, *loop.carried)
        is_counted = point.first_lanes((zero - length) & (lanes - 1), lanes)
        total, failed = step(length - lanes, is_counted, *loop.carried)
        return [builder.fold(primitive, total), failed]

    total, failed = builder.choose_all(length >= lanes, in_vectors, lambda: [empty, has_failed])
    return builder.choose(failed, one_by_one, lambda: total)


def _is_outside(evaluator: _Evaluator, gather: te.Lookup, point: Point) -> Value:
    """Tests the positions in their own width. A negative one counts as outside."""
    given, unsigned = evaluator.value(gather.position, point), _UNSIGNED[gather.position.dtype]
    size = point.index(gather.extent).at_least(0).at_most(int(given.dtype.limits[1]))
    return point.builder.bitcast(given, unsigned) >= size.cast(unsigned)


def _gathered(
    evaluator: _Evaluator, gather: te.Lookup, point: Point, axis: Axis, first: Value, lanes: int
) -> Value:
    """Reads without a check. Loading a position again beats taking it out of its vector."""
    builder, each = point.builder, list[Value]()
    for lane in range(lanes):
        own = point.at(axis, first + lane)
        index = evaluator.value(gather.position, own).cast(DType.i64)
        each.append(builder.splat(evaluator.value(gather.body, own.at(gather.axis, index)), lanes))
    found = each[0]
    for lane in range(1, lanes):
        order = [lanes if i == lane else i for i in range(lanes)]
        found = builder.shuffle(found, each[lane], order)
    return found
