"""The schedule for attention, which keeps only a tile of the scores.

    a block takes some queries, and for each chunk of the keys:
      multiply the keys by the queries, and compute the scores of the products
      raise each query's maximum so far, and scale its sums down to match
      put exp(score - maximum) in shared memory, and multiply the values by that
    divide by the sum of the exponentials, and write the output

A thread has the same four queries throughout, as the lanes of its vectors. Half a warp shares them.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from math import inf

from anyshape.analysis.attention import DEPTH, KEY, Attention
from anyshape.analysis.attention_structure import find_softmax
from anyshape.analysis.contraction import Loops
from anyshape.dialects import te
from anyshape.dialects.dtypes import DType
from anyshape.lowering.cuda.launcher import Launcher, count_of
from anyshape.lowering.cuda.panels import QUAD, Grid, Panel, multiply
from anyshape.lowering.elements import vector_math
from anyshape.lowering.elements.indexing import Point, unravel
from anyshape.lowering.elements.nest import Nest
from anyshape.lowering.kernel_builder import Value

_QUERIES, _KEYS, _DEPTH = 32, 64, 32
_GROUP = _KEYS // QUAD
"""The threads that have the same queries, and each four keys of a chunk."""
_THREADS = _QUERIES // QUAD * _GROUP


def has_plain_softmax(found: Attention) -> bool:
    """Whether the weights are a softmax of the scores, which is what can be done in chunks.

    They may be rounded to 16 bits. The kernel divides last, and so leaves that rounding out.
    """
    weights = found.weights
    while isinstance(weights, te.Cast) and weights.dtype.is_float:
        weights = weights.value
    return found.score_row.dtype is DType.f32 and weights is find_softmax(found)


def schedule_attention(launcher: Launcher, found: Attention, output: te.Tensor) -> None:
    wide = _AttentionKernel(launcher, found, output, QUAD)
    with launcher.case(launcher.suits(wide.variant)):
        wide.launch()
    with launcher.case():
        _AttentionKernel(launcher, found, output, 1).launch()


class _AttentionKernel:
    def __init__(self, launcher: Launcher, found: Attention, output: te.Tensor, lanes: int) -> None:
        self.launcher, self.found = launcher, found
        self.variant = launcher.variant("wide" if lanes > 1 else "narrow", _THREADS)
        self.builder = self.variant.builder
        self.evaluator = self.variant.evaluator(Nest(found.axes, found.output), output)
        self.columns: Loops = found.axes[-1:]
        self.queries = tuple(item for item in found.axes if item[0] == found.queries)
        batch = tuple(item for item in found.axes[:-1] if item not in self.queries)
        self.width = _KEYS // 2 if count_of(self.columns).interval()[1] <= _KEYS // 2 else _KEYS
        keys, depth = ((KEY, found.keys),), ((DEPTH, found.depth),)
        self.query, self.key, self.value = (
            Panel(self.evaluator, expr, side, along, shape, lanes, _THREADS)
            for expr, side, along, shape in (
                (found.query, self.queries, depth, (_DEPTH, _QUERIES)),
                (found.key, keys, depth, (_DEPTH, _KEYS)),
                (found.value, self.columns, keys, (_KEYS, self.width)),
            )
        )
        self.grid = Grid(batch, self.queries, self.columns, (_QUERIES, self.width))
        self._emit()

    def launch(self) -> None:
        self.launcher.launch(self.variant, self.grid.blocks(self.launcher.point), _THREADS)

    def _emit(self) -> None:
        builder = self.builder
        point, first_query, first_column = self.grid.place(self.variant)
        own, member = builder.thread / _GROUP * QUAD, builder.thread % _GROUP
        last = point.index(count_of(self.queries)) - 1
        queries = [
            unravel((first_query + own + lane).at_most(last), self.queries, point)
            for lane in range(QUAD)
        ]
        # With few columns, the threads that share a query also share out the keys.
        quads = self.width // QUAD
        steps, column = _KEYS * quads // _GROUP, member % quads * QUAD
        first_step, pitch = member / quads * steps, self.query.pitch
        weights, values = (builder.shared(DType.f32, n) for n in (_KEYS * pitch, self.value.size))

        keys, zero = point.index(self.found.keys), builder.constant(0, DType.f32, QUAD)
        start = [builder.constant(-inf, DType.f32, QUAD), *[zero] * (1 + QUAD)]
        with builder.loop("keys", 0, keys, _KEYS, start) as loop:
            old_peak, total, *sums = loop.carried
            fetched = self.value.fetch(point, loop.index, first_column)
            products = self._products(point, first_query, loop.index, own, member * QUAD)
            scores = [
                self._scores(product, queries, loop.index + member * QUAD + step)
                for step, product in enumerate(products)
            ]
            peak = self._across("maximum", reduce(Value.at_least, scores)).at_least(old_peak)
            # Until a key that is not masked out comes, there is nothing to subtract.
            shift = peak.equals(-inf).select(0.0, peak)
            powers = [vector_math.apply("exp", score - shift) for score in scores]
            scale = vector_math.apply("exp", old_peak - shift)

            builder.barrier()
            self.value.put(fetched, values, keys - loop.index)
            with builder.aligned():
                for step, power in enumerate(powers):
                    builder.store(power, weights, member * (QUAD * pitch) + own + step * pitch)
            builder.barrier()
            sums = multiply(
                builder,
                [part * scale for part in sums],
                [(values, first_step * self.value.pitch + column)],
                (weights, first_step * pitch + own),
                (self.value.pitch, pitch),
                steps,
            )
            loop.carried = [peak, reduce(Value.__add__, powers, total * scale), *sums]

        _, total, *sums = loop.carried
        factor = (keys > 0).select(1.0 / self._across("add", total), 0.0)
        if quads < _GROUP:
            sums = [part + self._exchanged(part, quads) for part in sums]
        is_real = [(first_query + own + lane <= last) & (member < quads) for lane in range(QUAD)]
        self._write([part * factor for part in sums], queries, is_real, first_column + column)

    def _products(
        self, point: Point, first_query: Value, first_key: Value, query: Value, key: Value
    ) -> list[Value]:
        """Multiplies the four queries from `query` by each of the four keys from `key`."""
        builder, depth = self.builder, point.index(self.found.depth)
        queries, keys = (builder.shared(DType.f32, panel.size) for panel in (self.query, self.key))
        zeros = [builder.constant(0, DType.f32, QUAD)] * QUAD
        with builder.loop("k_block", 0, depth, _DEPTH, zeros) as loop:
            some_queries = self.query.fetch(point, loop.index, first_query)
            some_keys = self.key.fetch(point, loop.index, first_key)
            builder.barrier()
            self.query.put(some_queries, queries, depth - loop.index)
            self.key.put(some_keys, keys, depth - loop.index)
            builder.barrier()
            pitches = self.key.pitch, self.query.pitch
            loop.carried = multiply(
                builder, loop.carried, [(keys, key)], (queries, query), pitches, _DEPTH
            )
        return loop.carried

    def _scores(self, products: Value, queries: Sequence[Point], key: Value) -> Value:
        """Gives four queries' scores for one key. A key past the end scores minus infinity."""
        found, keys = self.found, queries[0].index(self.found.keys)
        scores: list[Value] = []
        for query, product in zip(queries, self.builder.elements(products), strict=True):
            at = replace(query.at(KEY, key.at_most(keys - 1)), known={})
            at.known[found.product_row[KEY.dim]] = product
            scores.append(self.evaluator.value(found.scores, at))
        return (key < keys).select(self.builder.vector(scores), -inf)

    def _across(self, primitive: str, vector: Value) -> Value:
        builder, size = self.builder, self.builder.constant(_GROUP)
        return builder.vector(
            [builder.across_group(primitive, lane, size) for lane in builder.elements(vector)]
        )

    def _exchanged(self, vector: Value, distance: int) -> Value:
        builder = self.builder
        return builder.vector([builder.exchange(x, distance) for x in builder.elements(vector)])

    def _write(
        self,
        sums: Sequence[Value],
        queries: Sequence[Point],
        is_real: Sequence[Value],
        first: Value,
    ) -> None:
        builder, found, ((axis, extent),) = self.builder, self.found, self.columns
        by_column = [builder.elements(part) for part in sums]
        lanes = self.value.lanes if self.variant.assume_multiples([extent], self.value.lanes) else 1
        for lane, query in enumerate(queries):
            for step in range(0, QUAD, lanes):
                with builder.only_if(is_real[lane] & (first + step < query.index(extent))):
                    at = replace(query, known={}).across(axis, first + step, lanes)
                    mixed = [parts[lane] for parts in by_column[step : step + lanes]]
                    at.known[found.mixed_row[axis.dim]] = builder.vector(mixed)
                    self.evaluator.store(self.evaluator.lanes_of(found.output, at), at)
