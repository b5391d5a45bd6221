"""The schedule for a product of many rows and a few columns, which would leave a tile half empty.

It is the transposed product, whose few rows are B's columns. A is read once, where it lies.

for each batch and block of rows, in parallel:
  for each four columns:
    for each block of K:
      copy those columns of B
      stream A's block past them
    compute the epilogue in vectors down each column, and write the elements one by one
"""

from __future__ import annotations

from functools import partial

from anyshape.dialects.dim import Axis, ceil_div, product
from anyshape.lowering.cpu.blocks import Span
from anyshape.lowering.cpu.matmul import ProductLoops
from anyshape.lowering.cpu.rows import grain
from anyshape.lowering.cpu.streamed_product import MOST_ROWS, StreamedProduct
from anyshape.lowering.elements.evaluate import Run
from anyshape.lowering.elements.indexing import Point, unravel
from anyshape.lowering.kernel_builder import Value

_LEAST_ROWS = 32
"""Fewer do not repay the copy of B."""
_BLOCK_ROWS, _BLOCK_DEPTH = 256, 1024
_SHORTEST_DOT = 8
"""Shorter rows of A are gathered, so that each has a lane."""
_BLOCK = Axis("row_block")


class ThinSchedule(ProductLoops):
    def suits(self, point: Point) -> Value | bool:
        """Tests whether to use this schedule, at run time unless that is known already."""
        found, lanes = self.contraction, self.evaluator.target.lanes(self.contraction.sum.dtype)
        is_plain = len(found.rows) == len(found.depth) == 1 and found.sum.dtype.is_float
        if not is_plain or self.m.interval()[1] < _LEAST_ROWS or self.n.interval()[0] > lanes:
            return False
        # A fixed matrix times a varying one is a layer, whose columns are its many pixels or items.
        if self.n.symbols and not self.m.symbols:
            return False
        if self.n.interval()[1] <= lanes and self.m.interval()[0] >= _LEAST_ROWS:
            return True
        return (point.index(self.n) <= lanes) & (point.index(self.m) >= _LEAST_ROWS)

    def emit(self, point: Point) -> None:
        builder, dtype = self.builder, self.contraction.sum.dtype
        lanes = self.evaluator.target.lanes(dtype)
        m, n, k = map(point.index, (self.m, self.n, self.k))
        blocks = [*self.batch.items(), (_BLOCK, ceil_div(self.m, _BLOCK_ROWS))]
        count = point.index(product(extent for _, extent in blocks))
        with (
            builder.parallel(count, grain(m.at_most(_BLOCK_ROWS) * (k + n))) as (begin, end),
            builder.loop("block", begin, end) as block,
            builder.loop("column", 0, n, MOST_ROWS) as first,
        ):
            at = unravel(block.index, blocks, point)
            rows = Span.block(at.values[_BLOCK], builder.constant(_BLOCK_ROWS), m)
            columns = Span(first.index, (n - first.index).at_most(MOST_ROWS))
            sums = builder.scratch(dtype, MOST_ROWS * _BLOCK_ROWS).named("sums")
            with builder.loop("i", 0, MOST_ROWS * _BLOCK_ROWS, 4 * lanes) as i:
                builder.store(builder.constant(0, dtype, 4 * lanes), sums, i.index)
            with builder.loop("k_block", 0, k, _BLOCK_DEPTH) as start:
                depth = Span(start.index, (k - start.index).at_most(_BLOCK_DEPTH))
                self._multiply(at, rows, columns, depth, sums)
                builder.checkpoint(rows.length * depth.length)
            self._write(at, rows, columns, sums)

    def _multiply(self, point: Point, rows: Span, columns: Span, depth: Span, sums: Value) -> None:
        builder, found = self.builder, self.contraction
        step, width = found.depth[0][0], int(min(max(self.n.interval()[1], 1), MOST_ROWS))
        copy = builder.scratch(found.sum.dtype, MOST_ROWS * _BLOCK_DEPTH).named("columns")
        b = [builder.advance(copy, i * _BLOCK_DEPTH - depth.start) for i in range(width)]
        c = [builder.advance(sums, i * _BLOCK_ROWS - rows.start) for i in range(width)]
        streamed = StreamedProduct(self.evaluator, found.left, (step, self.k), self.rows[0])

        def multiply(count: int, by_dots: bool) -> None:
            with builder.loop("k", depth.start, depth.stop) as k:
                for i, column in enumerate(b[:count]):
                    # Columns beyond the last repeat it.
                    at = point.at(found.columns, (columns.start + i).at_most(columns.stop - 1))
                    element = self.evaluator.value(found.right, at.at(step, k.index))
                    builder.store(element, column, k.index)
            if by_dots:
                streamed.dot_products(point, b[:count], depth, rows, c[:count], adds=True)
            else:
                streamed.add_scaled_rows(point, b[:count], depth, rows, c[:count])

        def multiply_runs() -> None:
            by_count = partial(multiply, by_dots=streamed.runs_along_depth)
            is_vector = columns.length.equals(1) if self.n.symbols else False
            builder.either(is_vector, partial(by_count, 1), partial(by_count, width))

        (shortest, longest), is_short = self.k.interval(), depth.length < _SHORTEST_DOT
        if not streamed.runs_along_depth or shortest >= _SHORTEST_DOT:
            is_short = False
        elif longest < _SHORTEST_DOT:
            is_short = True
        builder.either(is_short, partial(multiply, width, False), multiply_runs)

    def _write(self, point: Point, rows: Span, columns: Span, sums: Value) -> None:
        builder, evaluator, ((axis, _),) = self.builder, self.evaluator, self.rows
        body, finished = evaluator.nest.epilogue(self.contraction.sum, axis)
        with builder.loop("column", 0, columns.length) as column:
            point = point.at(self.contraction.columns, columns.start + column.index)
            results = own = builder.advance(sums, column.index * _BLOCK_ROWS - rows.start)
            if body is not finished:
                results = builder.advance(builder.scratch(body.dtype, _BLOCK_ROWS), 0 - rows.start)

                def compute(at: Point) -> None:
                    at.known[finished] = builder.load(own, at.values[axis], at.lanes)
                    builder.store(evaluator.lanes_of(body, at), results, at.values[axis])

                evaluator.sweep(body, Run(axis, rows.start, rows.stop, self.m), point, compute)
            with builder.loop("row", rows.start, rows.stop) as row:
                offset = point.at(axis, row.index).index(evaluator.nest.offset)
                builder.store(builder.load(results, row.index), evaluator.output, offset)
