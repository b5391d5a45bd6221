"""Attention for many queries, whose speed is that of the tile product.

for each group and block of its rows, in parallel:
  pack the group's keys and values into panels, unless this thread has just done so
  for each strip of rows:
    find the keys that the mask does not hide from the whole strip
    multiply the strip by those keys
    compute the scores of each row of products, and their weights
    multiply the weights by the values, and write the output
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from anyshape.analysis.attention import DEPTH, KEY
from anyshape.analysis.attention_structure import find_softmax, may_hide_keys
from anyshape.dialects import te
from anyshape.dialects.dim import Axis, Dim, ceil_div, round_up
from anyshape.lowering.cpu.attention_masks import Mask, largest_magnitude
from anyshape.lowering.cpu.attention_rows import Matrix, QueryRows
from anyshape.lowering.cpu.attention_softmax import Softmax
from anyshape.lowering.cpu.blocks import Span
from anyshape.lowering.cpu.panels import RightOperand
from anyshape.lowering.cpu.register_tile import Panels, Sums, Tile, tile_product
from anyshape.lowering.cpu.rows import grain
from anyshape.lowering.elements.indexing import Point, divided_up, unravel
from anyshape.lowering.elements.nest import Nest
from anyshape.lowering.kernel_builder import Value

_STRIPS_IN_A_BLOCK = 32
"""Enough to repay packing, for a thread that takes only one block of a group."""
_FMAS_IN_A_UNIT_OF_WORK = 2


@dataclass(frozen=True)
class _Group:
    """A group's packed operands, and the memory for one of its strips."""

    point: Point
    keys: Panels
    values: Panels
    largest_key: Value
    largest_value: Value
    queries: Matrix
    weights: Matrix
    mixed: Matrix
    spare_row: Value


class Prefill:
    def __init__(self, rows: QueryRows) -> None:
        self.rows, self.builder, self.found = rows, rows.builder, rows.found
        self.tile = Tile.of(rows.evaluator.target, rows.dtype)
        softmax = find_softmax(self.found)
        self.softmax = softmax and Softmax(rows, softmax, self.tile.width)
        self.mask = Mask(rows, self.tile.width) if softmax and may_hide_keys(self.found) else None

    def emit(self, point: Point) -> None:
        rows, found, builder, height = self.rows, self.found, self.builder, self.tile.rows
        keys, depth, columns = (
            round_up(size, self.tile.width) for size in (found.keys, found.depth, rows.columns)
        )
        # Rows a power of two apart would share their places in the cache.
        weight_stride = keys + self.tile.width
        sizes = [keys * depth, keys * columns, depth * height, weight_stride * height]
        sizes += [columns * height, keys + 2 * height]
        count, block_rows = point.index(rows.count), height * _STRIPS_IN_A_BLOCK
        blocks = point.index(ceil_div(rows.count, block_rows))
        fmas = count.at_most(block_rows) * point.index(found.keys * (found.depth + rows.columns))
        tasks = point.index(rows.group_count) * blocks
        with (
            builder.parallel(tasks, grain(fmas / _FMAS_IN_A_UNIT_OF_WORK)) as (begin, end),
            rows.workspace(point, sizes) as parts,
            builder.loop("group", begin / blocks, divided_up(end, blocks)) as index,
        ):
            key_memory, value_memory, queries, weights, mixed, spare_row = parts
            at, along_keys = unravel(index.index, rows.groups, point), (KEY, found.keys)
            key_panels = self._pack(found.key, (DEPTH, found.depth), along_keys, at, key_memory)
            value_panels = self._pack(found.value, along_keys, found.axes[-1], at, value_memory)
            group = _Group(
                at,
                key_panels,
                value_panels,
                self._largest(key_panels),
                self._largest(value_panels),
                Matrix(queries, at.index(found.depth)),
                Matrix(weights, at.index(weight_stride)),
                Matrix(mixed, at.index(columns)),
                spare_row,
            )
            first = index.index * blocks
            own = (begin - first).at_least(0), (end - first).at_most(blocks)
            # A block's strips are spread over all rows, so a causal mask leaves blocks equal work.
            with (
                builder.loop("block", *own) as block,
                builder.loop("strip", block.index * height, count, blocks * height) as strip,
            ):
                self._strip(group, Span(strip.index, (count - strip.index).at_most(height)))
                builder.checkpoint(at.index(keys * found.depth))

    def _strip(self, group: _Group, strip: Span) -> None:
        rows, found, builder, point = self.rows, self.found, self.builder, group.point
        keys = Span.of(point.index(found.keys))
        # A strip is always whole: past the last row, it repeats that one.
        with builder.only_if(keys.length > 0), builder.loop("row", 0, self.tile.rows) as row:
            query = rows.at(point, (strip.start + row.index).at_most(strip.stop - 1))
            rows.copy_query(query, group.queries[row.index])
        if self.softmax:
            keys = self._score_visible_keys(self.softmax, group, strip, keys)
            self.softmax.weigh(point, strip, keys, group.weights, group.spare_row)
        else:
            self._multiply_keys(group, keys)
            with builder.loop("row", 0, strip.length) as row:
                query = rows.at(point, strip.start + row.index)
                rows.weigh(query, group.weights[row.index], group.spare_row)
        weights = replace(group.weights, memory=builder.advance(group.weights.memory, keys.start))
        values = builder.advance(group.values.b, keys.start * self.tile.width)
        self._multiply(weights, keys.length, group.values._replace(b=values), group.mixed)
        with builder.loop("row", 0, strip.length) as row:
            query = rows.at(point, strip.start + row.index)
            rows.write(found.output, query, {found.mixed_row: group.mixed[row.index]})

    def _score_visible_keys(
        self, softmax: Softmax, group: _Group, strip: Span, every: Span
    ) -> Span:
        """Scores the keys that can have a weight, and says which they are."""
        builder, mask, point = self.builder, self.mask, group.point

        def score(keys: Span) -> Value:
            self._multiply_keys(group, keys)
            return softmax.score(point, strip, keys, group.weights, group.spare_row)

        if mask is None:
            score(every)
            return every
        depth = group.queries.stride
        largest_query = largest_magnitude(
            group.queries.memory, depth * self.tile.rows, self.tile.width
        )
        largest_product = largest_query * group.largest_key * depth.cast(self.rows.dtype)
        visible = mask.visible_keys(point, strip, largest_product, group.largest_value)
        # A row that the mask hides wholly needs every key after all, and so a second attempt.
        start = [visible.start, visible.length, builder.constant(1)]
        with builder.loop("attempt", 0, 2, 1, start) as attempt:
            first, length, is_due = attempt.carried
            lowest_peak = builder.choose(
                is_due.differs(0),
                lambda: score(Span(first, length)),
                lambda: builder.constant(0, self.rows.dtype),
            )
            is_done = mask.outweighs_hidden(lowest_peak) | length.equals(every.length)
            attempt.carried = [
                is_done.select(first, 0),
                is_done.select(length, every.length),
                (~is_done).cast(is_due.dtype),
            ]
        return Span(*attempt.carried[:2])

    def _multiply_keys(self, group: _Group, keys: Span) -> None:
        builder, panels, width = self.builder, group.keys, self.tile.width
        first = builder.advance(panels.b, keys.start / width * panels.panel_stride)
        panels = panels._replace(b=first, panel_count=divided_up(keys.length, width))
        products = replace(group.weights, memory=builder.advance(group.weights.memory, keys.start))
        self._multiply(group.queries, group.queries.stride, panels, products)

    def _multiply(self, a: Matrix, depth: Value, b: Panels, c: Matrix) -> None:
        """Overwrites C with a whole strip of A times B."""
        sums = Sums(c.memory, c.stride, accumulates=self.builder.constant(0))
        tile_product(self.tile, [a[row] for row in range(self.tile.rows)], depth, b, sums)

    def _pack(
        self,
        element: te.Expr,
        depth: tuple[Axis, Dim],
        columns: tuple[Axis, Dim],
        point: Point,
        memory: Value,
    ) -> Panels:
        """Packs the whole of a right operand."""
        nest, zero = Nest((depth, columns), element), self.builder.constant(0)
        evaluator = replace(self.rows.evaluator, nest=nest, output=memory)
        operand = RightOperand(evaluator, self.tile, element, (depth,), *columns)
        across, down = (Span(zero, point.index(extent)) for _, extent in (columns, depth))
        return operand.copied(point, across, down, memory)

    def _largest(self, panels: Panels) -> Value:
        """Only a mask needs the largest magnitude in the panels."""
        if self.mask is None:
            return self.builder.constant(0, self.rows.dtype)
        count = panels.panel_count * panels.panel_stride
        return largest_magnitude(panels.b, count, self.tile.width)
