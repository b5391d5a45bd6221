"""The schedule for products with quantised weights.

for each batch, block of rows and block of columns, in parallel:
  for each strip of rows:
    multiply the strip by the block's panels, over the whole depth
    write the epilogue of those sums to the output

Many rows of f32 go to the plain schedule, which widens a block of weights once for all of them.
"""

from __future__ import annotations

from collections.abc import Callable

from anyshape.dialects import te
from anyshape.dialects.dim import Dim, flat_index, product
from anyshape.dialects.dtypes import DType
from anyshape.lowering.cpu.blocked_format import BlockedProduct
from anyshape.lowering.cpu.blocked_tile import BlockedStrip, BlockedTile
from anyshape.lowering.cpu.blocks import Span
from anyshape.lowering.cpu.matmul import MatmulSchedule, ProductLoops
from anyshape.lowering.cpu.register_tile import Sums, Tile
from anyshape.lowering.cpu.rows import grain
from anyshape.lowering.elements.evaluate import Evaluator
from anyshape.lowering.elements.indexing import Point, divided_up, unravel
from anyshape.lowering.elements.nest import offset_of
from anyshape.lowering.kernel_builder import Value

_MOST_F32_ROWS = 16
_STRIPS_IN_A_BLOCK = 16
_COLUMNS = 64
_PRODUCTS_IN_A_UNIT_OF_WORK = 4


class BlockedSchedule(ProductLoops):
    def __init__(
        self,
        evaluator: Evaluator,
        found: BlockedProduct,
        strips: Callable[[Tile | BlockedTile], str],
    ) -> None:
        super().__init__(evaluator, found.contraction)
        self.found, self.strips, self.tile = found, strips, BlockedTile.of(evaluator.target, found)

    def emit(self, point: Point) -> None:
        if not self.tile.activations.is_float or self.m.interval()[1] <= _MOST_F32_ROWS:
            self._blocks(point)
            return
        is_few = point.index(self.m) <= _MOST_F32_ROWS
        if self.m.interval()[0] <= _MOST_F32_ROWS:
            with self.builder.only_if(is_few):
                self._blocks(point.branch())
        with self.builder.only_if(~is_few):
            MatmulSchedule(self.evaluator, self.contraction, self.strips).emit(point.branch())

    def _blocks(self, point: Point) -> None:
        builder, tile = self.builder, self.tile
        batch, m, n, k = map(point.index, (product(self.batch.values()), self.m, self.n, self.k))
        row_blocks = divided_up(m, tile.rows * _STRIPS_IN_A_BLOCK)
        column_blocks = divided_up(n, _COLUMNS)
        # Even one row has to bring all of B in from memory.
        height = (m / row_blocks.at_least(1)).at_least(tile.rows)
        work = height * _COLUMNS * k / _PRODUCTS_IN_A_UNIT_OF_WORK
        with (
            builder.parallel(batch * row_blocks * column_blocks, grain(work)) as (begin, end),
            builder.loop("block", begin, end) as item,
        ):
            columns = Span.block(item.index % column_blocks, builder.constant(_COLUMNS), n)
            outer = item.index / column_blocks
            rows = Span.of(m).chunk(outer % row_blocks, row_blocks)
            point = unravel(outer / row_blocks, list(self.batch.items()), point)
            memory = builder.scratch(DType.f32, tile.rows * _COLUMNS).named("sums")
            sums = Sums(memory, builder.constant(_COLUMNS), builder.constant(0))
            strips = divided_up(rows.length, tile.rows)
            with builder.loop("strip", 0, strips) as number:
                strip = rows.chunk(number.index, strips)
                self._multiply(point, strip, columns, sums)
                self.epilogue(point, strip, columns, sums)

    def _multiply(self, point: Point, rows: Span, columns: Span, sums: Sums) -> None:
        builder, tile, weights = self.builder, self.tile, self.found.weights
        absent = builder.constant(0)
        starts = builder.scratch(DType.i64, tile.rows).named("starts")
        origin = dict.fromkeys(dict(self.contraction.depth), Dim.of(0))
        with builder.loop("row", 0, rows.length) as row:
            at = unravel(rows.start + row.index, self.rows, point)
            start = at.index(offset_of(self.found.left[0]).substitute(origin))
            builder.store(start, starts, row.index)

        def panels(matrix: te.Tensor) -> Value:
            *batch, count, depth, width, group = matrix.shape
            first = point.index(flat_index(weights.batch, batch) * count)
            first += columns.start / tile.width
            offset = first * point.index(depth * width * group)
            return builder.advance(self.evaluator.buffers[matrix], offset)

        a, *statistics = (self.evaluator.buffers[te.source_of(load)] for load in self.found.left)
        a_scales, a_sums = statistics or (absent, absent)
        strip = BlockedStrip(
            a=a,
            a_scales=a_scales,
            a_sums=a_sums,
            starts=starts,
            rows=rows.length,
            words=panels(weights.words),
            zeros=panels(weights.zeros) if isinstance(weights.zeros, te.Tensor) else absent,
            scales=panels(weights.scales),
            panel_count=divided_up(columns.length, tile.width),
            steps=point.index(self.k // tile.step),
            scale_stride=point.index(product(weights.scales.shape[-3:])),
            c=sums.c,
            row_stride=sums.row_stride,
        )
        builder.invoke(self.strips(tile), *strip)
