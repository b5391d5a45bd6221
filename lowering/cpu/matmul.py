"""The schedule for contractions, whatever op or user wrote them.

for each batch, block of rows and block of columns, in parallel:
  for each block of K:
    pack B's block into panels, unless it is stored that way or there are few rows
    for each strip of rows:
      copy A's strip, unless its rows can be read in place
      multiply the strip into the block of sums
      after the last block of K, write the epilogue of those sums to the output

A deep product with few blocks is also cut into parts along K. Their sums are added at the end.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial

from anyshape.analysis.contraction import Contraction, runs_along
from anyshape.dialects.dim import maximum, product
from anyshape.lowering.cpu.blocks import (
    Blocks,
    Span,
    depth_parts,
    least_columns,
    may_split_depth,
    most_depth,
    most_rows,
)
from anyshape.lowering.cpu.panels import RightOperand, packed_operand
from anyshape.lowering.cpu.register_tile import (
    MOST_PANELS_IN_A_TILE,
    Panels,
    Strip,
    Sums,
    Tile,
    flag_overflows,
)
from anyshape.lowering.cpu.rows import grain, schedule_rows
from anyshape.lowering.cpu.strips import LeftOperand
from anyshape.lowering.elements.evaluate import Evaluator, Run
from anyshape.lowering.elements.indexing import Point, divided_up, unravel
from anyshape.lowering.kernel_builder import Value
from anyshape.lowering.target import CACHE_LINE

_FMAS_IN_A_UNIT_OF_WORK = 4


@dataclass(frozen=True)
class _Block:
    point: Point
    rows: Span
    columns: Span
    sizes: Blocks


class ProductLoops:
    """The batch, M, N and K of a contraction, which any schedule for one starts from."""

    def __init__(self, evaluator: Evaluator, contraction: Contraction) -> None:
        self.evaluator, self.builder, self.contraction = evaluator, evaluator.builder, contraction
        self.batch = dict(evaluator.nest.axes)
        self.rows = tuple((axis, self.batch.pop(axis)) for axis in contraction.rows)
        self.m, self.n = product(n for _, n in self.rows), self.batch.pop(contraction.columns)
        self.k = product(n if n.interval()[0] >= 0 else maximum(n, 0) for _, n in contraction.depth)

    def epilogue(self, point: Point, rows: Span, columns: Span, sums: Sums) -> None:
        """Writes the output's elements for a block of finished sums."""
        builder, evaluator, axis = self.builder, self.evaluator, self.contraction.columns
        body, finished = evaluator.nest.epilogue(self.contraction.sum, axis)
        with builder.loop("row", 0, rows.length) as row:

            def write(at: Point) -> None:
                place = row.index * sums.row_stride - columns.start + at.values[axis]
                at.known[finished] = builder.load(sums.c, place, at.lanes)
                evaluator.write(body, at)

            run = Run(axis, columns.start, columns.stop, self.n)
            evaluator.sweep(body, run, unravel(rows.start + row.index, self.rows, point), write)


class MatmulSchedule(ProductLoops):
    def __init__(
        self, evaluator: Evaluator, contraction: Contraction, strip_function: Callable[[Tile], str]
    ) -> None:
        super().__init__(evaluator, contraction)
        self.packed = packed_operand(contraction, evaluator.target)
        format = self.packed.format if self.packed else None
        self.tile = Tile.reading(evaluator.target, contraction.sum.dtype, format)
        self._is_ready = self.packed is not None and not self.tile.can_overflow
        """Whether the tile can read B with no packing and no scan for overflows."""
        self.strip_function = strip_function(self.tile)
        self.left = LeftOperand(evaluator, contraction, self.tile, self.rows)
        loops = contraction.depth, contraction.columns, self.n
        self.right = RightOperand(evaluator, self.tile, contraction.right, *loops)

    def emit(self, point: Point) -> None:
        """Few rows cannot repay packing B. If it is transposed, they are dot products."""
        can_be_few = not self.packed and self.m.interval()[0] <= self.tile.few_rows
        is_few = point.index(self.m) <= self.tile.few_rows
        innermost, _ = self.contraction.depth[-1]
        operands = (self.contraction.left, self.contraction.right)
        if can_be_few and all(runs_along(operand, innermost) for operand in operands):
            with self.builder.only_if(is_few):
                schedule_rows(self.evaluator, point.branch())
            with self.builder.only_if(~is_few):
                self._blocks(point.branch(), None)
        else:
            can_stream = can_be_few and self.right.row_stride is not None
            self._blocks(point, is_few if can_stream else None)

    def _blocks(self, point: Point, streams: Value | None) -> None:
        """Emits the blocked loops. `streams` is true where B is read in place."""
        builder, is_ready = self.builder, self._is_ready
        batch, m, n, k = map(point.index, (product(self.batch.values()), self.m, self.n, self.k))
        blocks = Blocks.of(self.tile, batch, m, n, k, is_ready, streams, self.left.may_be_copied)
        count = batch * blocks.row_blocks * blocks.column_blocks
        may_split = may_split_depth(self.tile, self.n, self.k)
        parts = depth_parts(self.tile, count, k) if may_split else builder.constant(1)
        # Even one row has to bring all of B in from memory.
        height = (m / blocks.row_blocks.at_least(1)).at_least(self.tile.rows)
        work = height * n.at_most(blocks.columns) * k / parts / _FMAS_IN_A_UNIT_OF_WORK
        part_size = divided_up(m, blocks.row_blocks.at_least(1)) * blocks.columns
        room = (parts > 1).select(count * parts * part_size, 0)
        with builder.workspace(self.tile.sums, room) if may_split else nullcontext() as partials:
            with (
                builder.parallel(count * parts, grain(work)) as (begin, end),
                builder.loop("block", begin, end) as item,
            ):
                block = self._block(point.branch(), blocks, item.index / parts)
                sums = self._part(block, item.index % parts, parts, streams)
                if partials is not None:
                    with builder.only_if(parts > 1):
                        own = builder.advance(partials, item.index * part_size)
                        self._add_up(block, sums, builder.constant(1), part_size, own)
            if partials is not None:
                with builder.only_if(parts > 1), builder.loop("block", 0, count) as item:
                    block = self._block(point.branch(), blocks, item.index)
                    first = builder.advance(partials, item.index * parts * part_size)
                    self._add_up(block, first, parts, part_size, first)
                    totals = Sums(first, blocks.columns, builder.constant(0))
                    self.epilogue(block.point, block.rows, block.columns, totals)

    def _block(self, point: Point, sizes: Blocks, number: Value) -> _Block:
        columns = Span.block(number % sizes.column_blocks, sizes.columns, point.index(self.n))
        outer, all_rows = number / sizes.column_blocks, Span.of(point.index(self.m))
        rows = all_rows.chunk(outer % sizes.row_blocks, sizes.row_blocks)
        at = unravel(outer / sizes.row_blocks, list(self.batch.items()), point)
        return _Block(at, rows, columns, sizes)

    def _part(self, block: _Block, number: Value, parts: Value, streams: Value | None) -> Value:
        """Gives the sums of one part of K. If it is the only one, it writes the output as well."""
        builder, sizes, k = self.builder, block.sizes, block.point.index(self.k)
        size = most_rows(self.tile, self._is_ready) * least_columns(self.tile)
        sums = builder.scratch(self.tile.sums, size).named("sums")
        k_blocks = Span.of(sizes.k_blocks)
        k_blocks = k_blocks if parts.constant == 1 else k_blocks.chunk(number, parts)
        # With no depth at all there is still one block, which writes the zeros.
        with builder.loop("k_block", k_blocks.start, k_blocks.stop) as k_block:
            depth = Span.block(k_block.index, sizes.depth, k)
            is_last = depth.stop.equals(k)
            is_last = is_last if parts.constant == 1 else is_last & parts.equals(1)
            so_far = Sums(sums, sizes.columns, k_block.index - k_blocks.start)
            self._k_block(block, depth, so_far, is_last, streams)
            builder.checkpoint(block.rows.length * sizes.depth)
        return sums

    def _add_up(self, block: _Block, first: Value, count: Value, step: Value, total: Value) -> None:
        """Writes the total of `count` parts' sums, which lie `step` apart."""
        builder, width = self.builder, self.tile.width
        with (
            builder.loop("row", 0, block.rows.length) as row,
            builder.loop("column", 0, block.columns.length, width) as column,
        ):
            place = row.index * block.sizes.columns + column.index
            with builder.loop("part", 1, count, 1, [builder.load(first, place, width)]) as part:
                addend = builder.load(first, part.index * step + place, width)
                part.carried = [part.carried[0] + addend]
            builder.store(part.carried[0], total, place)

    def _k_block(
        self, block: _Block, depth: Span, so_far: Sums, is_last: Value, streams: Value | None
    ) -> None:
        """Adds one block of K to the block's sums."""
        builder, point, columns = self.builder, block.point, block.columns
        strips = divided_up(block.rows.length, self.tile.rows)
        pieces = self.left.pieces(point, depth)
        most = most_depth(self.tile) * least_columns(self.tile)
        streamed, rest = None, columns
        if streams is not None:
            # Columns that do not fill the widest tile are packed all the same.
            spare = columns.length % (MOST_PANELS_IN_A_TILE * self.tile.width)
            whole = streams.select(columns.length - spare, 0)
            streamed = self.right.in_place(point, Span(columns.start, whole), depth)
            rest = Span(columns.start + whole, columns.length - whole)
        if self.packed:
            panels = self.right.in_panels(self.packed, point, columns, depth, strips)
        else:
            memory = builder.scratch(self.tile.sums, most)
            panels = self.right.copied(point, rest, depth, memory.named("panels"))

        flags = flag_overflows(self.tile, panels, depth.length, block.rows.length, most)
        with builder.loop("strip", 0, strips) as number:
            rows = block.rows.chunk(number.index, strips)
            # With one block of K, every strip can use the same sums, which stay in cache.
            has_one_k_block = block.sizes.k_blocks.equals(1)
            first = has_one_k_block.select(0, rows.start - block.rows.start)
            sums = so_far._replace(c=builder.advance(so_far.c, first * so_far.row_stride))
            # Each strip fetches its share of the next block.
            if self.packed:
                share = depth.length * self.tile.width / strips
                own = panels._replace(ahead=builder.advance(panels.ahead, number.index * share))
            else:
                own = self.right.fetching(panels, point, columns, depth, number.index)
                with builder.only_if(is_last):
                    self._prefetch_output(point, rows, columns)
            multiply = partial(self._multiply, streamed, own, sums, flags)
            self.left.with_strip(point, rows, depth, pieces, multiply)
            with builder.only_if(is_last):
                self.epilogue(point, rows, columns, sums)

    def _prefetch_output(self, point: Point, rows: Span, columns: Span) -> None:
        """Fetches a strip's place in the output meanwhile. A shallow product would wait for it."""
        builder, evaluator = self.builder, self.evaluator
        line = CACHE_LINE // evaluator.output.dtype.size
        with (
            builder.loop("row", rows.start, rows.stop) as row,
            builder.loop("column", columns.start, columns.stop, line) as column,
        ):
            at = unravel(row.index, self.rows, point).at(self.contraction.columns, column.index)
            builder.prefetch(evaluator.output, at.index(evaluator.nest.offset))

    def _multiply(
        self,
        streamed: Panels | None,
        panels: Panels,
        sums: Sums,
        flags: tuple[Value, ...],
        strip: Strip,
    ) -> None:
        builder = self.builder
        if streamed is not None:
            builder.invoke(self.strip_function, *strip, *streamed, *sums)
            sums = sums._replace(c=builder.advance(sums.c, streamed.panel_count * self.tile.width))
        builder.invoke(self.strip_function, *strip, *panels, *sums, *flags)
