"""The softmax of a strip of attention's scores, over a range of the keys.

Each step is done to all rows before the next, so that none waits for its row's maximum or sum.
The range starts at a whole vector, and rows have room to end at one.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from math import inf

from anyshape.analysis.attention import KEY
from anyshape.dialects import te
from anyshape.dialects.dtypes import DType
from anyshape.lowering.cpu.attention_rows import Matrix, QueryRows
from anyshape.lowering.cpu.blocks import Span
from anyshape.lowering.elements import vector_math
from anyshape.lowering.elements.indexing import Point
from anyshape.lowering.kernel_builder import Value


@dataclass(frozen=True)
class Softmax:
    rows: QueryRows
    expr: te.Expr
    """The part of the weights that is the softmax."""
    lanes: int

    def score(self, group: Point, strip: Span, keys: Span, matrix: Matrix, peaks: Value) -> Value:
        """Replaces products by scores, and stores the highest of each row. Gives the least of them.

        A row with a NaN or a positive infinity may have any peak, since all its weights are NaN.
        """
        rows, builder, lanes = self.rows, self.rows.builder, self.lanes
        whole = keys.stop - keys.length % lanes
        with builder.loop("row", 0, strip.length, 1, [builder.constant(inf, rows.dtype)]) as row:
            query, memory = rows.at(group, strip.start + row.index), matrix[row.index]
            peak = builder.constant(-inf, rows.dtype, lanes)
            for start, stop, is_tail in (keys.start, whole, False), (whole, keys.stop, True):
                with builder.loop("key", start, stop, lanes, [peak]) as key:
                    mask = group.first_lanes(stop - key.index, lanes) if is_tail else None
                    at = replace(query, known={}).across(KEY, key.index, lanes, mask)
                    score = rows.score(at, builder.load(memory, key.index, lanes))
                    score = mask.select(score, -inf) if mask else score
                    builder.store(score, memory, key.index)
                    key.carried = [_higher(score, key.carried[0])]
                (peak,) = key.carried
            builder.store(peak := _highest(peak), peaks, row.index)
            row.carried = [row.carried[0].at_most(peak)]
        return row.carried[0]

    def weigh(self, group: Point, strip: Span, keys: Span, matrix: Matrix, peaks: Value) -> None:
        """Replaces scores by weights. Each row's sum takes the place of its peak on the way."""
        self._exponentiate(strip, keys, matrix, peaks)
        self._normalise(group, strip, keys, matrix, peaks)

    def _exponentiate(self, strip: Span, keys: Span, matrix: Matrix, peaks: Value) -> None:
        rows, builder = self.rows, self.rows.builder
        # With more, the constants of `exp` would not stay in registers.
        lanes = rows.evaluator.target.lanes(rows.dtype)
        with builder.loop("row", 0, strip.length) as row:
            memory, peak = matrix[row.index], builder.load(peaks, row.index)
            zero = builder.constant(0, rows.dtype, lanes)
            with builder.loop("key", keys.start, keys.stop, lanes, [zero]) as key:
                power = _exp(builder.load(memory, key.index, lanes) - peak)
                builder.store(power, memory, key.index)
                key.carried = [key.carried[0] + power]
            builder.store(builder.fold("add", key.carried[0]), peaks, row.index)

    def _normalise(
        self, group: Point, strip: Span, keys: Span, matrix: Matrix, totals: Value
    ) -> None:
        rows, builder, lanes = self.rows, self.rows.builder, self.lanes
        divides = isinstance(self.expr, te.Call) and self.expr.primitive == "div"
        with builder.loop("row", 0, strip.length) as row:
            query, memory = rows.at(group, strip.start + row.index), matrix[row.index]
            total = builder.load(totals, row.index)
            with builder.loop("key", keys.start, keys.stop, lanes) as key:
                at = replace(query, known={}).across(KEY, key.index, lanes)
                power = builder.load(memory, key.index, lanes)
                at.known[self.expr] = power / total if divides else power * (1 / total)
                builder.store(rows.evaluator.lanes_of(rows.found.weights, at), memory, key.index)


def _higher(x: Value, peak: Value) -> Value:
    """Ignores a NaN in `x`, which makes it one instruction."""
    return (x > peak).select(x, peak)


def _highest(vector: Value) -> Value:
    while vector.lanes > 2:
        half = vector.lanes // 2
        low, high = (vector.builder.shuffle(vector, vector, range(i, i + half)) for i in (0, half))
        vector = _higher(low, high)
    return vector.builder.fold("maximum", vector)


def _exp(x: Value) -> Value:
    return vector_math.exp_up_to_one(x) if x.dtype is DType.f32 else vector_math.apply("exp", x)
