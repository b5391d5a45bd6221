"""The schedule for contractions, whatever op or user wrote them.

    for each batch, block of rows and block of columns, in parallel:
      for each block of the depth:
        pack B's block into panels, unless it is stored that way
        for each strip of rows:
          copy A's strip, unless its rows can be read in place
          multiply the strip into the block of sums
          after the last block of the depth, write the epilogue of those sums to the output

Packing evaluates the operand's expression, so a transposed or sliced operand needs no other code.
"""

from __future__ import annotations

from dataclasses import dataclass

from anyshape.analysis.contraction import Contraction
from anyshape.dialects import te
from anyshape.dialects.dim import Axis, Dim, product
from anyshape.dialects.types import TensorType
from anyshape.lowering.cpu.evaluate import Evaluator, Run
from anyshape.lowering.cpu.indexing import Point
from anyshape.lowering.cpu.nest import offset_of, stride_along
from anyshape.lowering.cpu.register_tile import BLOCK_COLUMNS, BLOCK_DEPTH
from anyshape.lowering.cpu.rows import grain, unravel
from anyshape.lowering.kernel_builder import Value

_STRIPS_IN_A_BLOCK = 43
"""Twice as many if B has to be packed, which is done once for each block."""
_FMAS_IN_A_UNIT_OF_WORK = 4


def panel_indices(column: Dim, depth: Dim, width: int) -> tuple[Dim, Dim, Dim]:
    """Where element `[depth, column]` of a matrix is, once it is packed into panels."""
    return column // width, depth, column % width


def is_packed(contraction: Contraction, width: int) -> bool:
    right = contraction.right
    at = panel_indices(contraction.columns.dim, contraction.sum.axis.dim, width)
    return (
        isinstance(right, te.Load) and right.indices == at and te.source_of(right).shape[2] == width
    )


def _has_rows(contraction: Contraction) -> bool:
    loads = (node for node in contraction.right.walk() if isinstance(node, te.Load))
    return any(stride_along(offset_of(load), contraction.columns) == 1 for load in loads)


@dataclass(frozen=True)
class _Span:
    start: Value
    length: Value

    @staticmethod
    def of(start: Value, most: int, end: Value) -> _Span:
        return _Span(start, (end - start).at_most(most))

    @property
    def stop(self) -> Value:
        return self.start + self.length


class MatmulSchedule:
    def __init__(self, evaluator: Evaluator, contraction: Contraction, strip_function: str) -> None:
        self.evaluator, self.builder = evaluator, evaluator.builder
        self.contraction, self.strip_function = contraction, strip_function
        self.dtype = contraction.sum.dtype
        self.width = evaluator.target.panel_width(self.dtype)
        self.strip_rows = evaluator.target.tile_rows
        strips = _STRIPS_IN_A_BLOCK * (1 if is_packed(contraction, self.width) else 2)
        self.block_rows = self.strip_rows * strips
        self.batch = dict(evaluator.nest.axes)
        self.row_axis = contraction.rows or Axis("row")
        self.m = self.batch.pop(self.row_axis, Dim.of(1))
        self.n = self.batch.pop(contraction.columns)
        self.k = contraction.sum.extent

    def emit(self, point: Point) -> None:
        builder = self.builder
        m, n, k = point.index(self.m), point.index(self.n), point.index(self.k).at_least(0)
        row_block, column_block = Axis("row_block"), Axis("column_block")
        blocks = [
            *self.batch.items(),
            (row_block, (self.m + self.block_rows - 1) // self.block_rows),
            (column_block, (self.n + BLOCK_COLUMNS - 1) // BLOCK_COLUMNS),
        ]
        count = point.index(product(extent for _, extent in blocks))
        # Even one row has to bring all of B in from memory.
        height = m.at_most(self.block_rows).at_least(self.strip_rows)
        work = height * n.at_most(BLOCK_COLUMNS) * k / _FMAS_IN_A_UNIT_OF_WORK
        with (
            builder.parallel(count, grain(work)) as (begin, end),
            builder.loop("block", begin, end) as item,
        ):
            point = unravel(item.index, blocks, point)
            rows = _Span.of(point.values[row_block] * self.block_rows, self.block_rows, m)
            columns = _Span.of(point.values[column_block] * BLOCK_COLUMNS, BLOCK_COLUMNS, n)
            self._block(point, rows, columns, k)

    def _block(self, point: Point, rows: _Span, columns: _Span, k: Value) -> None:
        builder = self.builder
        sums = builder.scratch(self.dtype, self.block_rows * BLOCK_COLUMNS).named("sums")
        panels = (columns.length + (self.width - 1)) / self.width
        # With no depth at all there is still one turn, which writes the zeros.
        with builder.loop("depth", 0, k.at_least(1), BLOCK_DEPTH) as turn:
            depth = _Span.of(turn.index, BLOCK_DEPTH, k)
            b, panel_stride = self._panels(point, columns, depth)
            with builder.loop("strip", rows.start, rows.stop, self.strip_rows) as first:
                strip = _Span.of(first.index, self.strip_rows, rows.stop)
                a, a_stride = self._strip(point, strip, depth)
                # If one turn does it all, every strip can use the same sums, which stay in cache.
                c = builder.advance(
                    sums, (k > BLOCK_DEPTH).select((strip.start - rows.start) * BLOCK_COLUMNS, 0)
                )
                sizes = (a_stride, panel_stride, strip.length, depth.length, panels, depth.start)
                # Weights come from memory. The first strips each fetch a panel of the next block.
                panel = ((strip.start - rows.start) / self.strip_rows).at_most(panels - 1)
                to_next_block = depth.stop.equals(k).select(
                    panels * panel_stride - depth.start * self.width, depth.length * self.width
                )
                ahead = builder.advance(b, to_next_block + panel * panel_stride)
                ahead = ahead if is_packed(self.contraction, self.width) else b
                builder.invoke(self.strip_function, a, b, ahead, c, *sizes)
                with builder.only_if(depth.stop.equals(k)):
                    self._epilogue(point, strip, columns, c)

    def _panels(self, point: Point, columns: _Span, depth: _Span) -> tuple[Value, Value]:
        """B's block as panels, and the distance from one to the next."""
        builder, contraction, width = self.builder, self.contraction, self.width
        if isinstance(contraction.right, te.Load) and is_packed(contraction, width):
            source = te.source_of(contraction.right)
            stride = point.index(source.shape[1] * width)
            start = columns.start / width * stride + depth.start * width
            return builder.advance(self.evaluator.buffers[source], start), stride

        packed = builder.scratch(self.dtype, BLOCK_DEPTH * BLOCK_COLUMNS).named("panels")
        stride = depth.length * width

        def pack(first: Value, k: Value, mask: Value | None = None) -> None:
            at = point.at(contraction.sum.axis, depth.start + k)
            at = at.across(contraction.columns, first, width, mask)
            place = (first - columns.start) * depth.length + k * width
            builder.store(self.evaluator.lanes_of(contraction.right, at), packed, place)

        has_tail = self.n % width != 0
        whole = columns.stop - columns.length % width if has_tail else columns.stop
        loops = [("column", columns.start, whole, width), ("k", 0, depth.length, 1)]
        # The inner loop is the one along which B's elements are neighbours.
        if _has_rows(contraction):
            with builder.loop(*loops[1]) as k, builder.loop(*loops[0]) as column:
                pack(column.index, k.index)
        else:
            with builder.loop(*loops[0]) as column, builder.loop(*loops[1]) as k:
                pack(column.index, k.index)
        if has_tail:
            with builder.only_if(whole < columns.stop), builder.loop(*loops[1]) as k:
                pack(whole, k.index, point.first_lanes(columns.stop - whole, width))
        return builder.advance(packed, 0, readonly=True), stride

    def _strip(self, point: Point, strip: _Span, depth: _Span) -> tuple[Value, Value]:
        """A's strip as rows of consecutive elements, and the distance from one to the next."""
        builder, left, axis = self.builder, self.contraction.left, self.contraction.sum.axis
        if isinstance(left, te.Load) and stride_along(offset := offset_of(left), axis) == 1:
            stride = stride_along(offset, self.row_axis)
            if stride is not None:
                corner = point.at(self.row_axis, strip.start).at(axis, depth.start).index(offset)
                return builder.advance(
                    self.evaluator.buffers[te.source_of(left)], corner
                ), point.index(stride)

        copy = builder.scratch(self.dtype, self.strip_rows * BLOCK_DEPTH).named("strip")
        with builder.only_if(depth.length > 0), builder.loop("row", 0, strip.length) as row:

            def store(at: Point) -> None:
                place = row.index * BLOCK_DEPTH - depth.start + at.values[axis]
                builder.store(self.evaluator.lanes_of(left, at), copy, place, at.mask)

            run = Run(axis, depth.start, depth.stop, self.k)
            self.evaluator.sweep(left, run, point.at(self.row_axis, strip.start + row.index), store)
        return builder.advance(copy, 0, readonly=True), builder.constant(BLOCK_DEPTH)

    def _epilogue(self, point: Point, strip: _Span, columns: _Span, sums: Value) -> None:
        builder, evaluator, axis = self.builder, self.evaluator, self.contraction.columns
        # The sum is a load now. Standing for it, a leaf keeps its operands out of the way.
        finished = te.Load(te.placeholder(TensorType.of([self.n], self.dtype)), (axis.dim,))
        body = evaluator.nest.body.replaced(self.contraction.sum, finished)
        with builder.loop("row", 0, strip.length) as row:

            def write(at: Point) -> None:
                place = row.index * BLOCK_COLUMNS - columns.start + at.values[axis]
                at.known[finished] = builder.load(sums, place, at.lanes)
                evaluator.write(body, at)

            run = Run(axis, columns.start, columns.stop, self.n)
            evaluator.sweep(body, run, point.at(self.row_axis, strip.start + row.index), write)
