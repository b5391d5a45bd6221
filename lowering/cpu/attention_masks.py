"""Finds the keys that a mask hides from a strip of queries, so that they can be skipped.

A key is hidden if its score is very low whatever its product is. That is found by evaluating the
score at the bounds of the products, so a mask may be chosen or added, computed or stored. Skipping
changes no result: the key's weight would be exactly 0, and all values are seen to be finite.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from math import inf

from anyshape.analysis.attention import KEY
from anyshape.dialects.dtypes import DType
from anyshape.lowering.cpu.attention_rows import QueryRows
from anyshape.lowering.cpu.blocks import Span
from anyshape.lowering.elements.indexing import Point, divided_up
from anyshape.lowering.kernel_builder import Value

_HIDDEN = -5000.0
"""Above the mildest mask in common use, which is -10,000."""
_EXP_VANISHES = 1000.0
"""The exp of a score that far below its row's peak is 0, even in f64."""
_ROUNDING_MARGIN = 2.0


@dataclass(frozen=True)
class Mask:
    rows: QueryRows
    width: int
    """Keys are skipped in whole panels of so many."""

    def visible_keys(
        self, group: Point, strip: Span, largest_product: Value, largest_value: Value
    ) -> Span:
        """Gives a range outside which every key is hidden from every row of the strip."""
        rows, builder, width = self.rows, self.rows.builder, self.width
        keys, bound = group.index(rows.found.keys), largest_product * _ROUNDING_MARGIN
        end, zero = divided_up(keys, width) * width, builder.constant(0)
        may_skip = (keys > width) & (largest_value < inf)
        start = [may_skip.select(end, 0), may_skip.select(zero, end)]
        differs_by_head = any(axis in rows.found.scores.axes for axis, _ in rows.members)
        step = group.index(rows.group_size) if not differs_by_head else builder.constant(1)
        with builder.loop("row", strip.start / step * step, strip.stop, step, start) as row:
            query, (first, stop) = rows.at(group, row.index), row.carried
            row.carried = [
                self._past_hidden(query, bound, zero, first, width),
                self._past_hidden(query, bound, end, stop, -width),
            ]
        first, stop = row.carried
        return Span(first, (stop.at_most(keys) - first).at_least(0))

    def outweighs_hidden(self, peak: Value) -> Value:
        """Whether a row with that peak gives hidden keys a weight of exactly 0."""
        return peak > _HIDDEN + _EXP_VANISHES

    def _past_hidden(
        self, query: Point, bound: Value, start: Value, limit: Value, step: int
    ) -> Value:
        """Moves from `start` toward `limit` for as long as the next panel is hidden."""
        builder = self.rows.builder
        cursor = builder.scratch(DType.i64, 1)
        builder.store(start, cursor, 0)

        def may_move() -> Value:
            here = builder.load(cursor, 0)
            return builder.choose(
                here.differs(limit),
                lambda: self._is_hidden(query, bound, here + min(step, 0)),
                lambda: builder.constant(False, DType.i1),
            )

        with builder.as_long_as(may_move):
            builder.store(builder.load(cursor, 0) + step, cursor, 0)
        return builder.load(cursor, 0)

    def _is_hidden(self, query: Point, bound: Value, first: Value) -> Value:
        # The last panel overlaps the one before it, rather than needing a tail.
        first = first.at_most(query.index(self.rows.found.keys) - self.width)
        low, high = (
            self.rows.score(replace(query, known={}).across(KEY, first, self.width), product)
            for product in (-bound, bound)
        )
        return ~self.rows.builder.fold("or", ~((low <= _HIDDEN) & (high <= _HIDDEN)))


def largest_magnitude(memory: Value, count: Value, lanes: int) -> Value:
    """Gives NaN if there is one. As integers, the magnitudes are in order, with NaN last."""
    builder, bits = memory.builder, DType.i32 if memory.dtype is DType.f32 else DType.i64
    whole, largest = count - count % lanes, builder.constant(0, bits, lanes)
    for start, stop, step in (builder.constant(0), whole, lanes), (whole, count, 1):
        with builder.loop("i", start, stop, step, [builder.fold("maximum", largest, step)]) as i:
            magnitude = builder.bitcast(abs(builder.load(memory, i.index, step)), bits)
            i.carried = [i.carried[0].at_least(magnitude)]
        (largest,) = i.carried
    return builder.bitcast(largest, memory.dtype)
