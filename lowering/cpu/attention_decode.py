"""Attention for a few queries, whose speed is that of reading the keys and values once.

    for each group and chunk of keys, in parallel:  multiply the group's queries by the chunk
    for each query, in parallel:                    turn its products into weights
    for each group and chunk of keys, in parallel:  multiply the group's weights by its values
    for each query, in parallel:                    add the chunks' sums, and write the output

A chunk has a fixed length, so the result does not depend on the number of threads.
"""

from __future__ import annotations

import math
from collections.abc import Generator, Sequence
from contextlib import contextmanager

from anyshape.analysis.attention import DEPTH, KEY
from anyshape.dialects import te
from anyshape.dialects.dim import Axis, Dim, ceil_div, round_up
from anyshape.dialects.types import TensorType
from anyshape.lowering.cpu.attention_rows import Matrix, QueryRows
from anyshape.lowering.cpu.blocks import Span
from anyshape.lowering.cpu.rows import grain
from anyshape.lowering.cpu.streamed_product import MOST_ROWS, StreamedProduct
from anyshape.lowering.elements.indexing import Point, unravel
from anyshape.lowering.kernel_builder import Value

_KEYS_IN_A_CHUNK = 64
_WORK_OF_A_READ = 6
"""An element that comes from memory, in the units of `grain`."""
_WORK_OF_A_WEIGHT = 16
_CHUNK = Axis("chunk")


class Decode:
    def __init__(self, rows: QueryRows) -> None:
        self.rows, self.builder, self.found = rows, rows.builder, rows.found
        self.chunks = ceil_div(self.found.keys, _KEYS_IN_A_CHUNK)
        self.padded_keys = self.chunks * _KEYS_IN_A_CHUNK
        self.padded_columns = round_up(rows.columns, rows.evaluator.target.lanes(rows.dtype))
        members = rows.group_size.constant or MOST_ROWS
        tiles = math.ceil(members / MOST_ROWS)
        self.height = math.ceil(members / tiles)
        """The rows of a tile: the heads of a group, in as few equal parts as fit."""

    def emit(self, point: Point) -> None:
        with (
            self._row_for_each_query(point, self.padded_keys) as weights,
            self._row_for_each_query(point, self.chunks * self.padded_columns) as sums,
        ):
            with self.builder.only_if(point.index(self.found.keys) > 0):
                self._multiply_keys(point, weights)
                self._weigh(point, weights)
                self._multiply_values(point, weights, sums)
            self._write(point, sums)

    def _multiply_keys(self, point: Point, products: Matrix) -> None:
        rows, found, builder = self.rows, self.found, self.builder
        streamed = StreamedProduct(
            rows.evaluator, found.key, (DEPTH, found.depth), (KEY, found.keys)
        )
        with (
            self._chunk_ranges(point, found.depth) as (begin, end),
            rows.workspace(point, [rows.count * found.depth]) as (memory,),
            builder.loop("task", begin, end) as task,
        ):
            group, first_row, keys = self._chunk(point, task.index)
            queries = Matrix(memory, point.index(found.depth))
            is_new_group = task.index.equals(begin) | keys.start.equals(0)
            with (
                builder.only_if(is_new_group),
                builder.loop("row", 0, point.index(rows.count)) as i,
            ):
                rows.copy_query(rows.at(group, i.index), queries[i.index])
            depth = Span.of(point.index(found.depth))
            with self._tiles(point) as tile:
                a, c = [queries[i] for i in tile], [products[first_row + i] for i in tile]
                streamed.multiply(group, a, depth, keys, c)

    def _weigh(self, point: Point, weights: Matrix) -> None:
        with (
            self._row_ranges(point, self.found.keys * _WORK_OF_A_WEIGHT) as (begin, end),
            self.rows.workspace(point, [self.found.keys]) as (scores,),
            self.builder.loop("row", begin, end) as row,
        ):
            self.rows.weigh(self._row(point, row.index), weights[row.index], scores)

    def _multiply_values(self, point: Point, weights: Matrix, sums: Matrix) -> None:
        rows, found, builder = self.rows, self.found, self.builder
        streamed = StreamedProduct(rows.evaluator, found.value, (KEY, found.keys), found.axes[-1])
        with (
            self._chunk_ranges(point, rows.columns) as (begin, end),
            builder.loop("task", begin, end) as task,
        ):
            group, first_row, keys = self._chunk(point, task.index)
            columns = Span.of(point.index(rows.columns))
            place = group.index(_CHUNK.dim * self.padded_columns)
            with self._tiles(point) as tile:
                a = [weights[first_row + i] for i in tile]
                c = [builder.advance(sums[first_row + i], place) for i in tile]
                streamed.multiply(group, a, keys, columns, c)

    def _write(self, point: Point, sums: Matrix) -> None:
        rows, column = self.rows, self.rows.column.dim
        parts = te.placeholder(TensorType.of([self.chunks, self.padded_columns], rows.dtype))
        mixed = te.Reduce(_CHUNK, self.chunks, "sum", parts[_CHUNK.dim, column])
        output = self.found.output.replaced(self.found.mixed_row[column], mixed)
        with (
            self._row_ranges(point, parts.type.count) as (begin, end),
            self.builder.loop("row", begin, end) as row,
        ):
            rows.write(output, self._row(point, row.index), {parts: sums[row.index]})

    @contextmanager
    def _row_for_each_query(self, point: Point, length: Dim) -> Generator[Matrix]:
        size = point.index(self.rows.group_count * self.rows.count * length)
        with self.builder.workspace(self.rows.dtype, size) as memory:
            yield Matrix(memory, point.index(length))

    @contextmanager
    def _chunk_ranges(self, point: Point, features: Dim) -> Generator[tuple[Value, Value]]:
        work = point.index(features * _KEYS_IN_A_CHUNK * (_WORK_OF_A_READ + self.rows.count))
        with self.builder.parallel(
            point.index(self.rows.group_count * self.chunks), grain(work)
        ) as bounds:
            yield bounds

    @contextmanager
    def _row_ranges(self, point: Point, work: Dim) -> Generator[tuple[Value, Value]]:
        count = point.index(self.rows.group_count * self.rows.count)
        with self.builder.parallel(count, grain(point.index(work))) as bounds:
            yield bounds

    def _chunk(self, point: Point, task: Value) -> tuple[Point, Value, Span]:
        """Gives a task's group, the group's first row, and the task's keys."""
        group = unravel(task, [*self.rows.groups, (_CHUNK, self.chunks)], point)
        start = group.index(_CHUNK.dim * _KEYS_IN_A_CHUNK)
        length = (point.index(self.found.keys) - start).at_most(_KEYS_IN_A_CHUNK)
        first_row = task / point.index(self.chunks) * point.index(self.rows.count)
        return group, first_row, Span(start, length)

    def _row(self, point: Point, row: Value) -> Point:
        count = point.index(self.rows.count)
        return self.rows.at(unravel(row / count, self.rows.groups, point), row % count)

    @contextmanager
    def _tiles(self, point: Point) -> Generator[Sequence[Value]]:
        """Loops over a group's rows. A tile is always whole: past the last, it repeats that one."""
        count = point.index(self.rows.count)
        with self.builder.loop("tile", 0, count, self.height) as tile:
            yield [(tile.index + i).at_most(count - 1) for i in range(self.height)]
