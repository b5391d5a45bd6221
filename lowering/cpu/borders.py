"""Splits a row into its interior, where every choice by index goes one way, and its borders.

for each vector of the interior, the last of which overlaps the one before:
  evaluate the expression without its choices
for each element of the borders:
  evaluate all of it
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, reduce
from typing import TypeAlias

from anyshape.analysis.contraction import Loops
from anyshape.dialects import te
from anyshape.dialects.dim import Axis, Dim, at_most, ceil_div, minimum, product
from anyshape.dialects.dim.expr import operands_of
from anyshape.lowering.cpu.rows import grain, points
from anyshape.lowering.elements.costs import computed
from anyshape.lowering.elements.evaluate import Evaluator
from anyshape.lowering.elements.indexing import Point
from anyshape.lowering.elements.nest import Nest, stride_along
from anyshape.lowering.kernel_builder import Value

_WIDEST_BORDER = 16
_SHORTEST_ROW = 16
_CHUNK = 4096
_CHUNK_AXIS = Axis("chunk")

_Store: TypeAlias = Callable[[te.Expr, Point], None]


def margins_of(choice: te.When) -> list[Dim] | None:
    """Gives sizes of which none is negative exactly where the condition holds."""
    if (condition := choice.condition).relation != "<=":
        return None
    return operands_of("min", [condition.rhs - condition.lhs])


def least_over(margin: Dim, loops: Loops) -> Dim | None:
    """Gives the least value of `margin` in `loops`, if it has a constant slope along each."""
    for axis, extent in loops:
        slope = stride_along(margin, axis)
        if slope is None or slope.constant is None:
            return None
        margin = margin.substitute({axis: extent - 1 if slope.constant < 0 else Dim.of(0)})
    return margin


@dataclass(frozen=True)
class Bounds:
    """Some margins, sorted into lower bounds of an axis, upper bounds, and all others."""

    starts: Sequence[Dim]
    stops: Sequence[Dim]
    others: Sequence[Dim]

    @staticmethod
    def of(margins: Sequence[Dim], axis: Axis) -> Bounds:
        starts, stops, others = list[Dim](), list[Dim](), list[Dim]()
        for margin in dict.fromkeys(margins):
            line = margin.linear_in(axis)
            if line is None or not (slope := line[0].constant):
                others.append(margin)
            elif slope > 0:
                starts.append(ceil_div(-line[1], slope))
            else:
                stops.append(line[1] // -slope + 1)
        return Bounds(starts, stops, others)

    def clip(self, start: Value, stop: Value, point: Point) -> tuple[Value, Value]:
        first = reduce(Value.at_least, map(point.index, self.starts), start)
        return first, reduce(Value.at_most, map(point.index, self.stops), stop)


@dataclass(frozen=True)
class Interior:
    axis: Axis
    whole: te.Expr
    bounds: Bounds
    between: te.Expr
    """What `whole` is between the bounds."""
    inside: te.Expr
    """What it is there in a row where none of the other margins is negative either."""

    @staticmethod
    def of(expr: te.Expr, axis: Axis) -> Interior:
        found: list[Dim] = []

        @cache
        def decided(node: te.Expr, in_all_rows: bool) -> te.Expr:
            if axis not in node.axes or isinstance(node, te.Binder):
                return node
            if not isinstance(node, te.When) or (margins := margins_of(node)) is None:
                return node.rebuild(lambda child: decided(child, in_all_rows), lambda dim: dim)
            others = Bounds.of(margins, axis).others
            kept = [margin for margin in others if in_all_rows or axis in margin.axes]
            found.extend(margin for margin in margins if margin not in kept)
            then = decided(node.then, in_all_rows)
            if not kept:
                return then
            return te.When(at_most(0, minimum(*kept)), then, decided(node.otherwise, in_all_rows))

        between, inside = decided(expr, True), decided(expr, False)
        return Interior(axis, expr, Bounds.of(found, axis), between, inside)

    def sweep(
        self,
        evaluator: Evaluator,
        start: Value,
        stop: Value,
        point: Point,
        store: _Store,
    ) -> None:
        """Calls `store` at each index of a range that is not empty.

        It does so twice at some, unless the kernel may overwrite an input.
        """
        builder, nodes = evaluator.builder, (self.between, *computed(self.between))
        lanes = min(evaluator.target.lanes(node.dtype) for node in nodes)
        first, last = self.bounds.clip(start, stop, point)
        length = (last - first < lanes).select(0, last - first)
        if builder.function.overlapping:
            length -= length % lanes

        def vectors(expr: te.Expr, condition: Value) -> None:
            with builder.only_if(condition & (length > 0)):
                evaluator.hoist(expr, self.axis, row := point.branch())
                with builder.loop("i", first, first + length, lanes) as loop:
                    store(expr, row.across(self.axis, loop.index.at_most(last - lanes), lanes))

        evaluator.hoist(self.whole, self.axis, point)
        is_inside = point.index(minimum(0, *self.bounds.others)) >= 0
        vectors(self.inside, is_inside)
        if self.bounds.others:
            vectors(self.between, ~is_inside)
        with builder.loop("border", start, stop - length) as loop:
            index = (loop.index < first).select(loop.index, loop.index + length)
            store(self.whole, point.at(self.axis, index))


def find_borders(nest: Nest) -> Interior | None:
    found = narrow_interior(nest.body, *nest.axes[-1]) if nest.axes else None
    return found if found and (found.bounds.starts or found.bounds.stops) else None


def narrow_interior(body: te.Expr, axis: Axis, length: Dim) -> Interior | None:
    """Finds the interior of rows that differ from it at most in a few elements at their ends."""
    if length.interval()[1] < _SHORTEST_ROW:
        return None
    if any(isinstance(node, te.Binder) or node.can_fail for node in body.walk()):
        return None
    found = Interior.of(body, axis)
    widths = [*found.bounds.starts, *(length - stop for stop in found.bounds.stops)]
    return found if all(width.interval()[1] <= _WIDEST_BORDER for width in widths) else None


def schedule_borders(evaluator: Evaluator, interior: Interior, point: Point) -> None:
    sweep_rows(evaluator, interior, evaluator.nest.axes, point, evaluator.write)


def sweep_rows(
    evaluator: Evaluator, interior: Interior, loops: Loops, point: Point, store: _Store
) -> None:
    """Threads take rows, which are the last of `loops`, or chunks of long ones."""
    nest, builder = evaluator.nest, evaluator.builder
    *outer, (_, length) = loops
    items, stop = [*outer, (_CHUNK_AXIS, ceil_div(length, _CHUNK))], point.index(length)
    work = stop.at_most(_CHUNK) * len(computed(interior.inside))
    with (
        builder.only_if(point.index(nest.size) > 0),
        builder.parallel(point.index(product(n for _, n in items)), grain(work)) as (begin, end),
        points(begin, end, items, point) as item,
    ):
        start = item.values[_CHUNK_AXIS] * _CHUNK
        interior.sweep(evaluator, start, stop.at_most(start + _CHUNK), item, store)
