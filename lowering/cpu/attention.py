"""The schedule for attention. Its memory is linear in the number of keys.

    for each batch and block of queries, in parallel:
      pack the keys and the values into panels
      for each strip of queries:
        multiply the strip by the keys
        compute the scores of each row of products, and their weights
        multiply the weights by the values, and write the output

A few queries, as in decoding, do not repay the packing. Each then reads its operands in place.
"""

from __future__ import annotations

from collections.abc import Generator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from typing import TypeAlias

from anyshape.analysis.attention import DEPTH, KEY, Attention
from anyshape.dialects import te
from anyshape.dialects.dim import Axis, Dim, ceil_div, product, round_up
from anyshape.lowering.cpu.blocks import Span
from anyshape.lowering.cpu.panels import RightOperand
from anyshape.lowering.cpu.register_tile import Panels, Sums, Tile, tile_product
from anyshape.lowering.cpu.rows import grain
from anyshape.lowering.elements.evaluate import Evaluator, Run
from anyshape.lowering.elements.indexing import Point, unravel
from anyshape.lowering.elements.nest import Nest
from anyshape.lowering.kernel_builder import Value, ValueLike

_FEW_QUERIES = 3
_STRIPS_IN_A_BLOCK = 44
"""Each block packs the keys and values anew."""
_FMAS_IN_A_UNIT_OF_WORK = 2

_Loop: TypeAlias = tuple[Axis, Dim]


@dataclass(frozen=True)
class _Rows:
    memory: Value
    stride: Value

    def __getitem__(self, row: ValueLike) -> Value:
        return self.memory.builder.advance(self.memory, self.stride * row)


class AttentionSchedule:
    def __init__(self, evaluator: Evaluator, found: Attention) -> None:
        self.evaluator, self.builder, self.output = evaluator, evaluator.builder, evaluator.output
        self.found, self.dtype = found, found.weights.dtype
        self.tile = Tile.of(evaluator.target, self.dtype)
        *outer, (self.column, self.columns) = found.axes
        self.batch = dict(outer)
        self.queries = self.batch.pop(found.queries, Dim.of(1))

    def emit(self, point: Point) -> None:
        builder, (least, most) = self.builder, self.queries.interval()
        is_few = point.index(self.queries) <= _FEW_QUERIES
        with builder.only_if(point.index(product(n for _, n in self.found.axes)) > 0):
            if least <= _FEW_QUERIES:
                with builder.only_if(is_few):
                    self._query_by_query(point.branch())
            if most > _FEW_QUERIES:
                with builder.only_if(~is_few):
                    self._strip_by_strip(point.branch())

    def _query_by_query(self, point: Point) -> None:
        found = self.found
        products = te.Reduce(DEPTH, found.depth, "sum", found.query * found.key)
        scores = found.scores.replaced(found.product_row[KEY.dim], products)
        weight_row = te.placeholder(found.score_row.type)
        mixed = te.Reduce(KEY, found.keys, "sum", weight_row[KEY.dim] * found.value)
        output = found.output.replaced(found.mixed_row[self.column.dim], mixed)
        with self._tasks(point, 1, [found.keys, found.keys]) as (at, first, _, parts):
            score_memory, weight_memory = parts
            at = at.at(found.queries, first)
            self._weights(scores, at, weight_memory, score_memory)
            self._sweep(Nest(found.axes, output), self.output, at, {weight_row: weight_memory})

    def _strip_by_strip(self, point: Point) -> None:
        found, builder, width, height = self.found, self.builder, self.tile.width, self.tile.rows
        keys, depth, columns = (
            round_up(size, width) for size in (found.keys, found.depth, self.columns)
        )
        # Rows a power of two apart would share their places in the cache.
        weight_stride = keys + width
        sizes = [keys * depth, keys * columns, depth * height]
        sizes += [weight_stride * height, keys, columns * height]
        with self._tasks(point, height * _STRIPS_IN_A_BLOCK, sizes) as (at, first, stop, parts):
            key_memory, value_memory, query_memory, weight_memory, scores, mixed_memory = parts
            queries = _Rows(query_memory, at.index(depth))
            weights = _Rows(weight_memory, at.index(weight_stride))
            mixed = _Rows(mixed_memory, at.index(columns))
            along_keys = KEY, found.keys
            key_panels = self._pack(found.key, (DEPTH, found.depth), along_keys, at, key_memory)
            value_panels = self._pack(found.value, along_keys, found.axes[-1], at, value_memory)
            with builder.loop("strip", first, stop, height) as strip:
                # A strip is always whole: past the last query, it repeats that one.
                # With no keys nothing reads a query, so no check has seen that it is in bounds.
                has_keys = at.index(found.keys) > 0
                with builder.only_if(has_keys), builder.loop("row", 0, height) as row:
                    query = at.at(found.queries, (strip.index + row.index).at_most(stop - 1))
                    nest = Nest(((DEPTH, found.depth),), found.query)
                    self._sweep(nest, queries[row.index], query, {})
                self._multiply(queries, at.index(found.depth), key_panels, weights)
                count = (stop - strip.index).at_most(height)
                with builder.loop("row", 0, count) as row:
                    query = at.at(found.queries, strip.index + row.index)
                    self._weights(found.scores, query, weights[row.index], scores)
                self._multiply(weights, at.index(found.keys), value_panels, mixed)
                with builder.loop("row", 0, count) as row:
                    query = at.at(found.queries, strip.index + row.index)
                    rows = {found.mixed_row: mixed[row.index]}
                    self._sweep(Nest(found.axes, found.output), self.output, query, rows)
                builder.checkpoint(at.index(keys * found.depth))

    @contextmanager
    def _tasks(
        self, point: Point, queries_in_each: int, sizes: list[Dim]
    ) -> Generator[tuple[Point, Value, Value, list[Value]]]:
        """Yields a batch, a range of its queries, and working memory in parts of `sizes`."""
        builder, block, found = self.builder, Axis("block"), self.found
        count = ceil_div(self.queries, queries_in_each)
        blocks = [*self.batch.items(), (block, count)]
        fmas = point.index(found.keys * (found.depth + self.columns))
        work = point.index(self.queries).at_most(queries_in_each).at_least(self.tile.rows) * fmas
        *starts, size = accumulate(sizes, initial=Dim.of(0))
        with (
            builder.parallel(
                point.index(product(n for _, n in blocks)), grain(work / _FMAS_IN_A_UNIT_OF_WORK)
            ) as (begin, end),
            builder.workspace(self.dtype, point.index(size)) as memory,
            builder.loop("task", begin, end) as task,
        ):
            at, queries = unravel(task.index, blocks, point), point.index(self.queries)
            first = at.values[block] * queries_in_each
            parts = [builder.advance(memory, point.index(start)) for start in starts]
            yield at, first, (first + queries_in_each).at_most(queries), parts

    def _pack(
        self, element: te.Expr, depth: _Loop, columns: _Loop, point: Point, memory: Value
    ) -> Panels:
        """Packs the whole of a right operand."""
        nest, zero = Nest((depth, columns), element), self.builder.constant(0)
        evaluator = replace(self.evaluator, nest=nest, output=memory)
        operand = RightOperand(evaluator, self.tile, element, (depth,), *columns)
        across, down = (Span(zero, point.index(extent)) for _, extent in (columns, depth))
        return operand.copied(point, across, down, memory)

    def _multiply(self, a: _Rows, depth: Value, b: Panels, c: _Rows) -> None:
        """Overwrites C with a whole strip of A times B."""
        sums = Sums(c.memory, c.stride, accumulates=self.builder.constant(0))
        tile_product(self.tile, [a[row] for row in range(self.tile.rows)], depth, b, sums)

    def _weights(self, scores: te.Expr, point: Point, row: Value, score_row: Value) -> None:
        """Leaves a query's weights in `row`, which may hold its products."""
        found, axes = self.found, ((KEY, self.found.keys),)
        self._sweep(Nest(axes, scores), score_row, point, {found.product_row: row})
        nest = Nest(axes, found.weights, found.kept)
        self._sweep(nest, row, replace(point, starts_row=True), {found.score_row: score_row})

    def _sweep(
        self, nest: Nest, output: Value, point: Point, rows: Mapping[te.Tensor, Value]
    ) -> None:
        """Writes the last axis of `nest`. `rows` has the memory of the rows that it reads."""
        builder, (axis, length) = self.builder, nest.axes[-1]
        buffers = {**self.evaluator.buffers, **rows}
        evaluator = replace(self.evaluator, nest=nest, buffers=buffers, output=output)
        with builder.only_if(point.index(length) > 0):
            run = Run(axis, builder.constant(0), point.index(length), length)
            write = partial(evaluator.write, nest.body)
            evaluator.sweep(nest.body, run, replace(point, known={}), write)
