"""The schedule for attention. Its memory is linear in the number of keys.

    for each batch and block of queries, in parallel:
      pack the keys and the values into panels
      for each strip of queries:
        multiply the strip by the keys
        turn each row of products into scores, and those into weights
        multiply the weights by the values, and write the output

A few queries, as in decoding, do not repay the packing. Each then reads its operands in place.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from itertools import accumulate
from typing import NamedTuple

from anyshape.analysis.attention import DEPTH, KEY, Attention
from anyshape.dialects import te
from anyshape.dialects.dim import Axis, Dim, ceil_div, product, round_up
from anyshape.lowering.cpu.register_tile import outer_product
from anyshape.lowering.cpu.rows import grain
from anyshape.lowering.cpu.transpose import transpose_square
from anyshape.lowering.elements.evaluate import Evaluator, Run
from anyshape.lowering.elements.indexing import Point, unravel
from anyshape.lowering.elements.nest import Nest, offset_of, stride_along
from anyshape.lowering.kernel_builder import Value
from anyshape.lowering.target import Target

_FEW_QUERIES = 3
_STRIPS_IN_A_BLOCK = 44
"""Each block packs the keys and values anew."""
_FMAS_IN_A_UNIT_OF_WORK = 2
_UNROLL = 4


class _Matrix(NamedTuple):
    memory: Value
    stride: Dim
    """From one row to the next, or from one panel to the next."""

    def row(self, point: Point, number: Value) -> Value:
        return point.builder.advance(self.memory, number * point.index(self.stride))


class AttentionSchedule:
    def __init__(
        self,
        found: Attention,
        target: Target,
        buffers: Mapping[te.Tensor, Value],
        output: Value,
    ) -> None:
        self.found, self.target, self.buffers, self.output = found, target, buffers, output
        self.builder, self.dtype = output.builder, found.weights.dtype
        self.width, self.strip_rows = target.panel_width(self.dtype), target.tile_rows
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
            self._write(output, at, {weight_row: weight_memory})

    def _strip_by_strip(self, point: Point) -> None:
        found, builder, width, height = self.found, self.builder, self.width, self.strip_rows
        keys, depth, columns = (
            round_up(size, width) for size in (found.keys, found.depth, self.columns)
        )
        # Rows a power of two apart would share their places in the cache.
        weight_stride = keys + width
        # The copies are first a panel's keys, and then a strip's queries.
        sizes = [keys * depth, found.keys * columns, depth * max(width, height)]
        sizes += [weight_stride * height, keys, columns * height]
        with self._tasks(point, height * _STRIPS_IN_A_BLOCK, sizes) as (at, first, stop, parts):
            strides = depth * width, found.keys * width, depth, weight_stride, keys, columns
            key_panels, value_panels, copies, weights, scores, mixed = map(_Matrix, parts, strides)
            self._pack_keys(at, key_panels.memory, copies.memory, depth)
            self._pack_values(at, value_panels.memory)
            with builder.loop("strip", first, stop, height) as strip:
                # A strip is always whole: past the last query, it repeats that one.
                # With no keys nothing reads a query, so no check has seen that it is in bounds.
                has_keys = at.index(found.keys) > 0
                with builder.only_if(has_keys), builder.loop("row", 0, height) as row:
                    query = at.at(found.queries, (strip.index + row.index).at_most(stop - 1))
                    self._fill(found.query, DEPTH, found.depth, query, copies.row(at, row.index))
                self._multiply(at, copies, key_panels, weights, found.depth, keys)
                count = (stop - strip.index).at_most(height)
                with builder.loop("row", 0, count) as row:
                    line = weights.row(at, row.index)
                    query = at.at(found.queries, strip.index + row.index)
                    self._weights(found.scores, query, line, scores.memory)
                self._multiply(at, weights, value_panels, mixed, found.keys, columns)
                with builder.loop("row", 0, count) as row:
                    line = mixed.row(at, row.index)
                    query = at.at(found.queries, strip.index + row.index)
                    self._write(found.output, query, {found.mixed_row: line})
                builder.checkpoint(at.index(keys * found.depth))

    @contextmanager
    def _tasks(
        self, point: Point, queries_in_each: int, sizes: list[Dim]
    ) -> Generator[tuple[Point, Value, Value, list[Value]]]:
        """A batch, a range of its queries, and working memory in parts of `sizes`."""
        builder, block, found = self.builder, Axis("block"), self.found
        count = ceil_div(self.queries, queries_in_each)
        blocks = [*self.batch.items(), (block, count)]
        fmas = point.index(found.keys * (found.depth + self.columns))
        work = point.index(self.queries).at_most(queries_in_each).at_least(self.strip_rows) * fmas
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

    def _pack_keys(self, point: Point, panels: Value, copies: Value, depth: Dim) -> None:
        """Each panel has one key in each column. The last repeats the last key."""
        builder, found, width = self.builder, self.found, self.width
        keys, stride = point.index(found.keys), point.index(depth)
        loads = [node for node in found.key.walk() if isinstance(node, te.Load)]
        if not any(stride_along(offset_of(load), DEPTH) == 1 for load in loads):
            with builder.loop("depth", 0, point.index(found.depth)) as d:
                row = builder.advance(panels, d.index * width)
                at = point.at(DEPTH, d.index)
                self._fill(found.key, KEY, found.keys, at, row, self._in_panels(stride))
            return
        lanes = self.target.lanes(self.dtype)
        with builder.loop("panel", 0, keys, width) as first:
            with builder.loop("key", 0, width) as key:
                at = point.at(KEY, (first.index + key.index).at_most(keys - 1))
                copy = builder.advance(copies, key.index * stride)
                self._fill(found.key, DEPTH, found.depth, at, copy)
            panel = builder.advance(panels, first.index * stride)
            with (
                builder.loop("depth", 0, stride, lanes) as d,
                builder.loop("key", 0, width, lanes) as key,
            ):
                source = builder.advance(copies, key.index * stride + d.index)
                target = builder.advance(panel, d.index * width + key.index)
                transpose_square(source, stride, target, builder.constant(width), lanes)

    def _pack_values(self, point: Point, panels: Value) -> None:
        keys = point.index(self.found.keys)
        with self.builder.loop("key", 0, keys) as key:
            at, row = point.at(KEY, key.index), self.builder.advance(panels, key.index * self.width)
            self._fill(self.found.value, self.column, self.columns, at, row, self._in_panels(keys))

    def _in_panels(self, depth: Value) -> Callable[[Value], Value]:
        """Where a column is in a row of panels of that depth."""
        return lambda column: (column & -self.width) * depth + (column & (self.width - 1))

    def _weights(self, scores: te.Expr, point: Point, row: Value, score_row: Value) -> None:
        """Leaves a query's weights in `row`, which may hold its products."""
        found = self.found
        self._fill(scores, KEY, found.keys, point, score_row, rows={found.product_row: row})
        nest = Nest(((KEY, found.keys),), found.weights, found.kept)
        self._sweep(nest, row, replace(point, starts_row=True), {found.score_row: score_row})

    def _write(self, expr: te.Expr, point: Point, rows: Mapping[te.Tensor, Value]) -> None:
        self._sweep(Nest(self.found.axes, expr), self.output, point, rows)

    def _fill(
        self,
        expr: te.Expr,
        axis: Axis,
        length: Dim,
        point: Point,
        row: Value,
        place: Callable[[Value], Value] | None = None,
        rows: Mapping[te.Tensor, Value] | None = None,
    ) -> None:
        """Stores `expr` along `axis` in `row`. `rows` has the memory of the rows that it reads."""
        self._sweep(Nest(((axis, length),), expr), row, point, rows or {}, place)

    def _sweep(
        self,
        nest: Nest,
        output: Value,
        point: Point,
        rows: Mapping[te.Tensor, Value],
        place: Callable[[Value], Value] | None = None,
    ) -> None:
        """Writes the last axis of `nest`, in order unless `place` says where each element goes."""
        builder, (axis, length) = self.builder, nest.axes[-1]
        evaluator = Evaluator(builder, self.target, nest, {**self.buffers, **rows}, output)

        def write(at: Point) -> None:
            if place is None:
                evaluator.write(nest.body, at)
            else:
                value = evaluator.lanes_of(nest.body, at)
                builder.store(value, output, place(at.values[axis]), at.mask)

        with builder.only_if(point.index(length) > 0):
            run = Run(axis, builder.constant(0), point.index(length), length)
            evaluator.sweep(nest.body, run, replace(point, known={}), write)

    def _multiply(
        self, point: Point, a: _Matrix, b: _Matrix, c: _Matrix, depth: Dim, columns: Dim
    ) -> None:
        """C is a whole strip of A times the panels of B."""
        builder, width, lanes = self.builder, self.width, self.target.lanes(self.dtype)
        rows = range(self.strip_rows)
        a_rows = [builder.advance(a.memory, point.index(a.stride * row)) for row in rows]
        stop = point.index(depth)
        with builder.loop("panel", 0, point.index(columns // width)) as panel:
            b_panel = b.row(point, panel.index)
            sums = [builder.constant(0, self.dtype, lanes)] * (len(rows) * width // lanes)
            unrolled = stop - stop % _UNROLL
            with builder.loop("k", 0, unrolled, _UNROLL, sums) as k:
                for step in range(_UNROLL):
                    k.carried = _step(a_rows, b_panel, k.index + step, k.carried)
            if depth % _UNROLL != 0:
                with builder.loop("k", unrolled, stop, carried=k.carried) as k:
                    k.carried = _step(a_rows, b_panel, k.index, k.carried)
            tile = builder.advance(c.memory, panel.index * width)
            places = (c.stride * row + j for row in rows for j in range(0, width, lanes))
            for place, part in zip(places, k.carried, strict=True):
                builder.store(part, tile, point.index(place))


def _step(a_rows: list[Value], b_panel: Value, k: Value, sums: list[Value]) -> list[Value]:
    """Adds column `k` of A times row `k` of the panel."""
    builder, lanes, vectors = k.builder, sums[0].lanes, len(sums) // len(a_rows)
    b_row = [builder.load(b_panel, (k * vectors + j) * lanes, lanes) for j in range(vectors)]
    return outer_product((builder.load(a_row, k) for a_row in a_rows), b_row, sums)
