"""The schedule for `te.serial`: its statements in order.

Threads share the parallel loops at the top, and vectors run along one that stores runs.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from anyshape.dialects import te
from anyshape.dialects.dim import Axis, Dim, ceil_div, product, total
from anyshape.dialects.te.statements import (
    For,
    Parallel,
    Statement,
    Store,
    Variable,
    While,
    as_fill,
    read_scalars,
    simultaneous_stores,
    stored_scalars,
)
from anyshape.lowering.cpu.rows import grain, points, schedule_rows
from anyshape.lowering.elements.costs import computed, suits_lanes
from anyshape.lowering.elements.indexing import Point
from anyshape.lowering.elements.nest import Nest, stride_along
from anyshape.lowering.elements.statements import StatementWriter, iteration_count
from anyshape.lowering.kernel_builder import Value

_CHUNK = 2048
"""Threads take this many iterations of a vectorised loop at a time."""
_CHUNK_AXIS = Axis("chunk")
_STATEMENT_WORK = 4
_WHILE_ITERATIONS = 8


class SerialSchedule(StatementWriter):
    def emit(self, statements: Sequence[Statement]) -> None:
        for statement in statements:
            if not isinstance(statement, Parallel):
                self._block([statement], self.start)
            elif (fill := as_fill(statement)) and not read_scalars([statement]):
                variable, axes, value = fill
                self._fill(variable, te.Tensor(variable.type, "", axes, self._on_tensors(value)))
            else:
                self._share(statement)

    def _fill(self, variable: Variable, stage: te.Tensor) -> None:
        nest, output = Nest.of(stage, None).with_plain_rows(), self._buffer(variable)
        schedule_rows(replace(self.evaluator, nest=nest, output=output), self.start.branch())

    def _share(self, statement: Parallel) -> None:
        builder, point, (loops, body) = self.builder, self.start, statement.nest
        count, last = iteration_count(loops, point), loops[-1]
        axes, work = [(loop.axis, loop.extent) for loop in loops], point.index(_work(body))
        if is_chunked := bool(_as_runs(last)):
            axes[-1] = _CHUNK_AXIS, ceil_div(last.extent, _CHUNK)
            work *= point.index(last.extent).at_most(_CHUNK)
        items = point.index(product(extent for _, extent in axes))
        # Other threads cannot reach this one's scalars, so they are handed the values.
        shared = [x for x in read_scalars(body) if x not in stored_scalars(body)]
        given = {scalar: builder.load(self._buffer(scalar), 0) for scalar in shared}
        with (
            builder.only_if(count > 0),
            builder.parallel(items, grain(work)) as (begin, end),
            points(begin, end, axes, point) as item,
            self._own_scalars(given | ({} if is_chunked else self._zeros(body))),
            self._inside(loops),
        ):
            if is_chunked:
                start = item.values[_CHUNK_AXIS] * _CHUNK
                stop = item.index(last.extent).at_most(start + _CHUNK)
                self._loop(last, start, stop, item, is_short=True)
            else:
                self._block(body, item)

    def _loop(
        self, loop: For, start: Value, stop: Value, point: Point, is_short: bool = False
    ) -> None:
        if stores := _as_runs(loop):
            start = self._whole_vectors(loop.axis, stores, start, stop, point)
        super()._loop(loop, start, stop, point, is_short)

    def _whole_vectors(
        self, axis: Axis, stores: Sequence[Store], start: Value, stop: Value, point: Point
    ) -> Value:
        """Emits the iterations that fill vectors, and returns the first that is left.

        If a store is out of range it leaves them all, for the plain loop to report.
        """
        builder, evaluator = self.builder, self.evaluator
        values = [self._on_tensors(store.value) for store in stores]
        lanes = min(evaluator.target.lanes(x.dtype) for v in values for x in (v, *computed(v)))
        if not all(suits_lanes(value, axis) for value in values):
            return start

        def vectors() -> Value:
            first, length = point.branch().at(axis, start), (stop - start) / lanes * lanes
            end, offsets = start + length, list[Value]()
            for store in stores:
                offset, last = builder.constant(0), len(store.at) - 1
                for place, (expr, dim) in enumerate(
                    zip(store.at, store.target.type.shape, strict=True)
                ):
                    index, size = self._value(expr, first), point.index(dim)
                    offset = offset * size + index
                    if place == last or not self._is_below(expr, dim):
                        fits = (index >= 0) & (index <= size - (length if place == last else 1))
                        end = fits.select(end, start)
                offsets.append(offset - start)
            ahead = point.branch()
            for value in values:
                evaluator.hoist(value, axis, ahead)
            with builder.loop("i", start, end, lanes) as loop:
                element = ahead.across(axis, loop.index, lanes)
                results = [evaluator.lanes_of(value, element) for value in values]
                for store, result, offset in zip(stores, results, offsets, strict=True):
                    builder.store(result, self._buffer(store.target), offset + loop.index)
            return end

        return builder.choose(stop - start >= lanes, vectors, lambda: start)


def _as_runs(loop: For) -> list[Store]:
    """Gives a parallel loop's stores, if each iteration's are one further along their rows."""

    def is_run(store: Store) -> bool:
        *row, last = store.at
        moves = isinstance(last, te.Index) and stride_along(last.value, loop.axis) == 1
        return moves and not any(loop.axis in index.axes for index in row)

    stores = simultaneous_stores(loop.body) if isinstance(loop, Parallel) else []
    return stores if all(map(is_run, stores)) else []


def _work(body: Sequence[Statement]) -> Dim:
    """Estimates the operations in `body`."""

    def cost(statement: Statement) -> Dim | int:
        if isinstance(statement, Store):
            return _STATEMENT_WORK
        if isinstance(statement, For):
            count = statement.extent.substitute(dict.fromkeys(statement.extent.axes, Dim.of(1)))
            return count * _work(statement.body)
        return _work(statement.body) * (_WHILE_ITERATIONS if isinstance(statement, While) else 1)

    return total(map(cost, body))
