"""The left operand of a matrix product, a few rows at a time.

Rows that are runs of a tensor's elements are read in place. That goes for the windows of a
convolution as well, but for those that reach into the padding. Any other strip is copied, by
evaluating the operand, into a buffer that stays in the L1 cache.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, reduce

from anyshape.analysis.contraction import Contraction, Loops
from anyshape.dialects import te
from anyshape.dialects.dim import Axis, Dim, product, total
from anyshape.dialects.dtypes import DType
from anyshape.lowering.cpu.blocks import DEPTH_MULTIPLE, MOST_DEPTH, Span, most_depth
from anyshape.lowering.cpu.borders import least_over, margins_of
from anyshape.lowering.cpu.panels import narrowed
from anyshape.lowering.cpu.register_tile import Strip, Tile
from anyshape.lowering.cpu.transpose import transposed
from anyshape.lowering.elements.evaluate import Evaluator, Run
from anyshape.lowering.elements.indexing import Point, divided_up, unravel
from anyshape.lowering.elements.nest import offset_of, stride_along
from anyshape.lowering.kernel_builder import Value


@dataclass(frozen=True)
class _Runs:
    """An operand that lies at `start + along` in `source`, if none of `margins` is negative."""

    source: te.Tensor
    start: Dim
    """Of a row. Like the margins, it does not depend on the depth."""
    along: Dim
    length: Dim
    """How many steps along the depth are consecutive in memory."""
    margins: list[Dim]

    @staticmethod
    def of(operand: te.Expr, depth: Loops, tile: Tile) -> _Runs | None:
        margins: list[Dim] = []
        while isinstance(operand, te.When):
            if (least := _least_margins(operand, depth)) is None:
                return None
            operand, margins = operand.then, margins + least
        if not isinstance(load := narrowed(operand, tile.operands), te.Load):
            return None
        offset, length, terms = offset_of(load), Dim.of(1), list[Dim]()
        is_run = True
        for axis, extent in reversed(depth):
            stride = stride_along(offset, axis)
            if stride is None or stride.axes or not (terms or stride == 1):
                return None
            is_run = is_run and stride == length
            length = length * extent if is_run else length
            terms.append(stride * axis.dim)
        return _Runs(te.source_of(load), offset - total(terms), total(terms), length, margins)


def _least_margins(choice: te.When, depth: Loops) -> list[Dim] | None:
    """Gives sizes of which none is negative only if the condition holds all along the depth."""
    if (margins := margins_of(choice)) is None:
        return None
    found: list[Dim] = []
    for margin in margins:
        if (least := least_over(margin, depth)) is None:
            return None
        found.append(least)
    return found


@dataclass
class LeftOperand:
    evaluator: Evaluator
    contraction: Contraction
    tile: Tile
    rows: Loops

    @property
    def _copy_stride(self) -> int:
        """With room for a last vector that is not masked."""
        return most_depth(self.tile) + DEPTH_MULTIPLE

    @cached_property
    def _runs(self) -> _Runs | None:
        return _Runs.of(self.contraction.left, self.contraction.depth, self.tile)

    @property
    def may_be_copied(self) -> bool:
        return self._runs is None or bool(self._runs.margins)

    def pieces(self, point: Point, depth: Span) -> tuple[Value, Value] | None:
        """Gives a table of the runs in a block of K, and their number. All rows share it."""
        if (runs := self._runs) is None:
            return None
        builder, is_one = point.builder, len(self.contraction.depth) == 1
        table = builder.scratch(DType.i64, 2 if is_one else 2 * MOST_DEPTH).named("pieces")

        def enter(number: Value, piece: Span) -> None:
            offset = unravel(piece.start, self.contraction.depth, point).index(runs.along)
            builder.store(offset, table, number * 2)
            builder.store(piece.length, table, number * 2 + 1)

        return table, self._for_pieces(point, depth, runs.length, enter)

    def with_strip(
        self,
        point: Point,
        rows: Span,
        depth: Span,
        pieces: tuple[Value, Value] | None,
        use: Callable[[Strip], None],
    ) -> None:
        """Calls `use` on each path that gives a strip: in place, or copied."""
        builder, runs = point.builder, self._runs
        if runs is None or pieces is None:
            use(self._copied(point, rows, depth))
            return
        starts = builder.scratch(DType.i64, self.tile.rows).named("starts")
        with builder.loop("row", 0, rows.length, carried=[builder.constant(0)]) as row:
            at = unravel(rows.start + row.index, self.rows, point)
            builder.store(at.index(runs.start), starts, row.index)
            row.carried = [reduce(Value.at_most, map(at.index, runs.margins), row.carried[0])]
        in_place = Strip(self.evaluator.buffers[runs.source], starts, *pieces, rows.length)
        (least_margin,) = row.carried
        if not runs.margins:
            use(in_place)
            return
        with builder.only_if(least_margin >= 0):
            use(in_place)
        with builder.only_if(least_margin < 0):
            use(self._copied(point, rows, depth))

    def _copied(self, point: Point, rows: Span, depth: Span) -> Strip:
        builder, left = point.builder, narrowed(self.contraction.left, self.tile.operands)
        # Squares are whole, and may reach beyond the tile's rows.
        height = self.tile.rows * (2 if self._is_transposed else 1)
        copy = builder.scratch(self.tile.operands, height * self._copy_stride).named("strip")
        # The offset and the length of the copy's one piece, then where each row starts.
        tables = builder.scratch(DType.i64, self.tile.rows + 2).named("tables")
        fill = self._copy_squares if self._is_transposed else self._copy_rows
        fill(left, point, rows, depth, copy)
        for row in range(self.tile.rows):
            builder.store(builder.constant(row * self._copy_stride), tables, row + 2)
        builder.store(builder.constant(0), tables, 0)
        builder.store(depth.length, tables, 1)
        return Strip(copy, builder.advance(tables, 2), tables, builder.constant(1), rows.length)

    @cached_property
    def _is_transposed(self) -> bool:
        """Whether the operand is a matrix whose neighbours in memory are down its columns."""
        depth = self.contraction.depth
        if len(self.rows) != 1 or len(depth) != 1 or self.tile.operands is not self.tile.sums:
            return False
        (row, _), (step, _) = *self.rows, *depth
        offsets = [offset_of(x) for x in self.contraction.left.loads if x.axes >= {row, step}]
        return bool(offsets) and all(stride_along(offset, row) == 1 for offset in offsets)

    def _copy_squares(
        self, left: te.Expr, point: Point, rows: Span, depth: Span, copy: Value
    ) -> None:
        """Copies by transposing in registers. The last square repeats the last step of K."""
        builder, lanes = point.builder, self.tile.target.lanes(self.tile.sums)
        (row, _), (step, _) = *self.rows, *self.contraction.depth
        with builder.loop("row", 0, rows.length, lanes) as first:
            mask = point.first_lanes(rows.length - first.index, lanes)
            at = point.across(row, rows.start + first.index, lanes, mask)
            with builder.loop("k", 0, depth.length, lanes) as k:
                steps = [(depth.start + k.index + i).at_most(depth.stop - 1) for i in range(lanes)]
                square = [self.evaluator.lanes_of(left, at.at(step, index)) for index in steps]
                corner = builder.advance(copy, first.index * self._copy_stride + k.index)
                for i, vector in enumerate(transposed(square)[: self.tile.rows]):
                    builder.store(vector, corner, i * self._copy_stride)

    def _copy_rows(self, left: te.Expr, point: Point, rows: Span, depth: Span, copy: Value) -> None:
        builder, loops = point.builder, self.contraction.depth
        axis, extent = loops[-1]
        # A piece may start anywhere along the axis, whereas a sweep starts at a whole vector.
        skipped, multiple = Axis("skipped"), math.gcd(DEPTH_MULTIPLE, *extent.terms.values())
        shifted = left.substitute({axis: axis.dim + skipped.dim})

        def copy_piece(_: Value, piece: Span) -> None:
            at = unravel(piece.start, loops, row_point)
            at = Point(builder, {**at.values, skipped: at.values[axis]})
            first = builder.advance(
                copy, row.index * self._copy_stride + (piece.start - depth.start)
            )
            self.evaluator.sweep(
                shifted,
                Run(axis, builder.constant(0), piece.length, skipped.dim * multiple),
                at,
                lambda at: builder.store(
                    self.evaluator.lanes_of(shifted, at), first, at.values[axis]
                ),
            )

        with builder.loop("row", 0, rows.length) as row:
            row_point = unravel(rows.start + row.index, self.rows, point)
            with builder.only_if(depth.length > 0):
                self._for_pieces(point, depth, extent, copy_piece)

    def _for_pieces(
        self, point: Point, depth: Span, length: Dim, visit: Callable[[Value, Span], None]
    ) -> Value:
        """Cuts a block of K at each multiple of `length`, and counts the pieces."""
        builder = point.builder
        if length == product(extent for _, extent in self.contraction.depth):
            visit(builder.constant(0), depth)
            return builder.constant(1)
        size = point.index(length).at_least(1)
        first, last = depth.start / size, divided_up(depth.stop, size)
        with builder.loop("piece", first, last) as piece:
            start = (piece.index * size).at_least(depth.start)
            stop = (piece.index * size + size).at_most(depth.stop)
            visit(piece.index - first, Span(start, stop - start))
        return last - first
