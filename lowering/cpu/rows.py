"""The schedule for everything but matrix products: threads take rows, and vectors run along them.

What a row's elements share, such as the mean in a layer norm, is computed ahead of the row.
"""

from __future__ import annotations

from collections.abc import Generator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from anyshape.analysis.fusibility import is_expensive
from anyshape.dialects import te
from anyshape.dialects.dim import Axis, Dim, ceil_div, product, total
from anyshape.lowering.elements.costs import axes_moved_by
from anyshape.lowering.elements.evaluate import Evaluator, Run
from anyshape.lowering.elements.indexing import Point, unravel
from anyshape.lowering.kernel_builder import Value

_TASK_WORK = 60_000
"""Below about this many operations on elements, handing them to another thread does not pay."""
_EXPENSIVE_WORK = 16
_CHUNK = 4096
_CHUNK_OF_REDUCTIONS = 64
_PREFETCH_DISTANCE = Dim.of(512)
_CHUNK_AXIS = Axis("chunk")


def schedule_rows(evaluator: Evaluator, point: Point) -> None:
    nest, builder = evaluator.nest, evaluator.builder
    if not nest.axes:
        evaluator.write(nest.body, point)
        return
    *outer, (axis, length) = nest.axes
    chunk = _chunk_length(nest.body, axis, length)
    chunks = Dim.of(1) if chunk is None else ceil_div(length, chunk)
    rows, stop = product(extent for _, extent in outer), point.index(length)
    per_element = point.index(_work(nest.body, axis))
    work = per_element * (stop if chunk is None else stop.at_most(chunk))
    is_compute_bound = nest.kept is None and any(map(is_expensive, nest.body.walk()))

    def write(element: Point) -> None:
        evaluator.write(nest.body, element)
        if is_compute_bound:
            evaluator.prefetch(nest.body, element, _PREFETCH_DISTANCE)

    with (
        builder.only_if(point.index(nest.size) > 0),
        builder.parallel(point.index(rows * chunks), grain(work)) as (begin, end),
        points(begin, end, [*outer, (_CHUNK_AXIS, chunks)], point) as item,
    ):
        row, start = replace(item, starts_row=True), item.values[_CHUNK_AXIS] * (chunk or 0)
        run = Run(axis, start, stop if chunk is None else stop.at_most(start + chunk), length)
        evaluator.sweep(nest.body, run, row, write)


def grain(work: Value) -> Value:
    """How many items make a task, when each is that much work."""
    return work.builder.constant(_TASK_WORK) / work.at_least(1) + 1


@contextmanager
def points(
    begin: Value, end: Value, axes: Sequence[tuple[Axis, Dim]], point: Point
) -> Generator[Point]:
    """Loops over a range of `unravel`'s points, carrying the indices to avoid division."""
    builder, moving = point.builder, [(axis, n) for axis, n in axes if n != 1]
    for axis in dict(axes).keys() - dict(moving):
        point = point.at(axis, builder.constant(0))
    first = unravel(begin, moving, point)
    carried = [first.values[axis] for axis, _ in moving] if len(moving) > 1 else []
    with builder.loop("item", begin, end, carried=carried) as loop:
        for (axis, _), index in zip(moving, loop.carried or [loop.index], strict=False):
            point = point.at(axis, index)
        yield point
        carry = builder.constant(1)
        for position in reversed(range(len(carried))):
            following = loop.carried[position] + carry
            wraps = following.equals(point.index(moving[position][1]))
            loop.carried[position] = wraps.select(0, following)
            carry = wraps.cast(carry.dtype)


def _chunk_length(body: te.Expr, axis: Axis, length: Dim) -> int | None:
    """Chooses a length to cut long rows into for threads. None if a row starts with a sweep."""
    reductions = [node for node in body.walk() if isinstance(node, te.Reduce)]
    if any(map(axes_moved_by(body, axis).isdisjoint, (node.axes for node in reductions))):
        return None
    chunk = _CHUNK_OF_REDUCTIONS if reductions else _CHUNK
    return None if length.interval()[1] <= chunk else chunk


def _work(body: te.Expr, axis: Axis) -> Dim:
    """Estimates the operations for one element of the output."""

    def cost(node: te.Expr) -> Dim | int:
        if isinstance(node, te.Reduce) and axis in node.axes:
            inner = dict.fromkeys(node.extent.axes, Dim.of(1))
            return node.extent.substitute(inner) * sum(1 for _ in node.body.walk())
        return _EXPENSIVE_WORK if is_expensive(node) else 1

    return total(map(cost, body.walk()))
