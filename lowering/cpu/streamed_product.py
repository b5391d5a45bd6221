"""A product of a few rows with an operand that is read once, where it lies.

Vectors run along whichever axis of the operand has its neighbours in memory. Along the depth, a
tile is some dot products. Along the columns, it is a sum of the operand's rows, each scaled.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from anyshape.dialects import te
from anyshape.dialects.dim import Axis, Dim
from anyshape.lowering.cpu.blocks import Span
from anyshape.lowering.elements.evaluate import Evaluator
from anyshape.lowering.elements.indexing import Point
from anyshape.lowering.elements.nest import offset_of, stride_along
from anyshape.lowering.kernel_builder import Value
from anyshape.lowering.target import CACHE_LINE

MOST_ROWS = 4
_ROWS_AHEAD = 4
"""How far ahead the operand's rows are fetched. Farther is slower."""
_ROWS_IN_A_BLOCK = 8
"""All columns of so many are read before the next, so that memory is read nearly in order."""


class StreamedProduct:
    def __init__(
        self,
        evaluator: Evaluator,
        element: te.Expr,
        depth: tuple[Axis, Dim],
        columns: tuple[Axis, Dim],
    ) -> None:
        self.evaluator, self.builder, self.element = evaluator, evaluator.builder, element
        (self.step, self.depth), (self.column, self.columns) = depth, columns
        self.lanes = evaluator.target.lanes(element.dtype)
        self.matrices = [x for x in element.loads if x.axes >= {self.step, self.column}]

    def multiply(
        self, point: Point, a: Sequence[Value], depth: Span, columns: Span, c: Sequence[Value]
    ) -> None:
        """Overwrites `columns` of the rows `c`, which have room for whole vectors.

        Each span starts at a multiple of four vectors, and stops at one or at its axis's end.
        """
        if self.runs_along_depth:
            self.dot_products(point, a, depth, columns, c, adds=False)
            return
        with self.builder.loop("column", columns.start, columns.stop, self.lanes) as column:
            for row in c:
                zeros = self.builder.constant(0, row.dtype, self.lanes)
                self.builder.store(zeros, row, column.index)
        self.add_scaled_rows(point, a, depth, columns, c)

    @property
    def runs_along_depth(self) -> bool:
        return any(stride_along(offset_of(load), self.step) == 1 for load in self.matrices)

    def _width(self, height: int) -> int:
        """Gives the number of sums that each row of a tile can keep in registers."""
        return 4 if self.evaluator.target.vector_registers - height - 1 >= 4 * height else 2

    def dot_products(
        self,
        point: Point,
        a: Sequence[Value],
        depth: Span,
        columns: Span,
        c: Sequence[Value],
        adds: bool,
    ) -> None:
        """Multiplies with vectors along the depth. It overwrites `c`, unless it `adds`."""
        builder, lanes, width = self.builder, self.lanes, min(self._width(len(a)), self.lanes)
        point = replace(point, known={})
        has_tail = self.depth % lanes != 0
        whole = depth.stop - depth.length % lanes if has_tail else depth.stop
        with builder.loop("column", columns.start, columns.stop, width) as column:
            last = columns.stop - 1
            tile = [point.at(self.column, (column.index + i).at_most(last)) for i in range(width)]

            def add(start: Value, stop: Value, sums: list[Value], is_tail: bool) -> list[Value]:
                with builder.loop("k", start, stop, lanes, sums) as k:
                    mask = point.first_lanes(stop - k.index, lanes) if is_tail else None
                    left = [builder.load(row, k.index, lanes, mask) for row in a]
                    before, k.carried = iter(k.carried), []
                    for at in (at.across(self.step, k.index, lanes, mask) for at in tile):
                        self._prefetch(at, self.column)
                        right = self.evaluator.lanes_of(self.element, at)
                        right = mask.select(right, 0.0) if mask else right
                        k.carried += [builder.apply("fma", x, right, next(before)) for x in left]
                return k.carried

            sums = [builder.constant(0, self.element.dtype, lanes)] * (width * len(a))
            sums = add(depth.start, whole, sums, is_tail=False)
            if has_tail:
                sums = add(whole, depth.stop, sums, is_tail=True)
            for i, row in enumerate(c):
                totals = _totals(sums[i :: len(a)])
                totals = totals + builder.load(row, column.index, width) if adds else totals
                builder.store(totals, row, column.index)

    def add_scaled_rows(
        self, point: Point, a: Sequence[Value], depth: Span, columns: Span, c: Sequence[Value]
    ) -> None:
        """Adds the product to `c`, with vectors along the columns."""
        # A gather takes long enough to hide the latency of the sums.
        width = 1 if self.runs_along_depth else self._width(len(a))
        builder, lanes, wide = self.builder, self.lanes, self.lanes * width
        point = replace(point, known={})
        has_tail = self.columns % wide != 0
        whole = columns.stop - columns.length % wide if has_tail else columns.stop
        with builder.loop("k_block", depth.start, depth.stop, _ROWS_IN_A_BLOCK) as block:
            steps = Span(block.index, (depth.stop - block.index).at_most(_ROWS_IN_A_BLOCK))
            add = partial(self._add_tile, point, a, steps, c)
            with builder.loop("column", columns.start, whole, wide) as column:
                add([column.index + i * lanes for i in range(width)], None)
            if has_tail:
                with builder.loop("column", whole, columns.stop, lanes) as column:
                    add([column.index], point.first_lanes(columns.stop - column.index, lanes))

    def _add_tile(
        self,
        point: Point,
        a: Sequence[Value],
        steps: Span,
        c: Sequence[Value],
        vectors: Sequence[Value],
        mask: Value | None,
    ) -> None:
        builder, lanes = self.builder, self.lanes
        places = [(row, first) for first in vectors for row in c]
        sums = [builder.load(*place, lanes) for place in places]
        with builder.loop("k", steps.start, steps.stop, 1, sums) as k:
            left = [builder.load(row, k.index) for row in a]
            before, k.carried = iter(k.carried), []
            for i, first in enumerate(vectors):
                at = point.at(self.step, k.index).across(self.column, first, lanes, mask)
                self._prefetch(at, self.step, i * lanes)
                right = self.evaluator.lanes_of(self.element, at)
                k.carried += [builder.apply("fma", x, right, next(before)) for x in left]
        for place, total in zip(places, k.carried, strict=True):
            builder.store(total, *place)

    def _prefetch(self, point: Point, down: Axis, place_in_tile: int = 0) -> None:
        for load in self.matrices:
            if place_in_tile * load.dtype.size % CACHE_LINE == 0:
                offset = offset_of(load).substitute({down: down.dim + _ROWS_AHEAD})
                buffer = self.evaluator.buffers[te.source_of(load)]
                self.builder.prefetch(buffer, point.index(offset, first_lane=True))


def _totals(vectors: list[Value]) -> Value:
    """Gives a vector with the sum of the lanes of each."""
    builder, count, lanes, unit = vectors[0].builder, len(vectors), vectors[0].lanes, 1
    while len(vectors) > 1:
        # A pair becomes one vector, in which units of lanes belong to each of them in turn.
        own = [lane + lanes * (lane // unit % 2) for lane in range(lanes)]
        beside = [lane ^ unit for lane in own]
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [builder.shuffle(x, y, own) + builder.shuffle(x, y, beside) for x, y in pairs]
        unit *= 2
    return builder.fold("add", vectors[0], count)
