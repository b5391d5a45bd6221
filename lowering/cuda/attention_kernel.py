"""What the kernels for attention share. Each keeps only a tile of the scores.

    a block takes some queries, and for each chunk of the keys:
      multiply the keys by the queries, and compute the scores of the products
      raise each query's maximum so far, and scale its sums down to match
      multiply the values by exp(score - maximum)
    divide by the sum of the exponentials, and write the output

A thread has the same few queries throughout, as the lanes of its vectors. It shares them with a
group of neighbours, each of which has some of a chunk's keys.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from math import e, inf, log2

from anyshape.analysis.attention import DEPTH, KEY, Attention
from anyshape.analysis.contraction import Loops
from anyshape.dialects import te
from anyshape.dialects.dtypes import DType
from anyshape.lowering.cuda.launcher import Launcher, count_of
from anyshape.lowering.cuda.panels import Grid
from anyshape.lowering.elements.indexing import Point, unravel
from anyshape.lowering.elements.nest import Nest
from anyshape.lowering.kernel_builder import Value

KEYS = 64
"""In a chunk."""
THREADS = 128


@dataclass(frozen=True)
class Weighed:
    """A chunk's weights, and the statistics of the softmax up to its end."""

    weights: list[Value]
    peak: Value
    total: Value
    """Only of this thread's keys."""
    scale: Value
    """What the earlier weights must be multiplied by."""


class AttentionKernel:
    """One variant. A block has a `tile` of queries and columns, and `group` threads share one."""

    def __init__(
        self,
        launcher: Launcher,
        found: Attention,
        output: te.Tensor,
        role: str,
        tile: tuple[int, int],
        group: int,
    ) -> None:
        self.launcher, self.found, self.group = launcher, found, group
        self.variant = launcher.variant(role, THREADS)
        self.builder = self.variant.builder
        self.evaluator = self.variant.evaluator(Nest(found.axes, found.output), output)
        self.columns: Loops = found.axes[-1:]
        self.queries = tuple(item for item in found.axes if item[0] == found.queries)
        self.keys, self.depth = ((KEY, found.keys),), ((DEPTH, found.depth),)
        batch = tuple(item for item in found.axes[:-1] if item not in self.queries)
        self.grid = Grid(batch, self.queries, self.columns, tile)

    def launch(self) -> None:
        self.launcher.launch(self.variant, self.grid.blocks(self.launcher.point), THREADS)

    def _query(self, point: Point, number: Value) -> Point:
        """Past the end, it is the last query again."""
        return unravel(number.at_most(point.index(count_of(self.queries)) - 1), self.queries, point)

    def _no_keys_yet(self, lanes: int) -> list[Value]:
        """Gives the first peak and total."""
        return [self.builder.constant(value, DType.f32, lanes) for value in (-inf, 0)]

    def _scores(
        self, queries: Sequence[Point], chunk: Value, products: Sequence[tuple[Value, Value]]
    ) -> list[Value]:
        """`products` has this thread's keys, counted within the chunk, each with its products."""
        found, builder, count = self.found, self.builder, queries[0].index(self.found.keys)

        def score(key: Value, of_queries: Value) -> Value:
            scores: list[Value] = []
            for query, product in zip(queries, builder.elements(of_queries), strict=True):
                at = replace(query.at(KEY, key), known={found.product_row[KEY.dim]: product})
                scores.append(self.evaluator.value(found.scores, at))
            return builder.vector(scores)

        def in_last_chunk(key: Value, of_queries: Value) -> Value:
            return (key < count).select(score(key.at_most(count - 1), of_queries), -inf)

        return builder.choose_all(
            chunk + KEYS <= count,
            lambda: [score(chunk + key, x) for key, x in products],
            lambda: [in_last_chunk(chunk + key, x) for key, x in products],
        )

    def _weigh(self, scores: Sequence[Value], old_peak: Value, total: Value) -> Weighed:
        peak = self._across("maximum", reduce(Value.at_least, scores)).at_least(old_peak)
        # Until a key that is not masked out comes, there is nothing to subtract.
        shift = peak.equals(-inf).select(0.0, peak)
        scale, *weights = (self.builder.exp2((x - shift) * log2(e)) for x in (old_peak, *scores))
        return Weighed(weights, peak, reduce(Value.__add__, weights, total * scale), scale)

    def _reciprocal(self, point: Point, total: Value) -> Value:
        return (point.index(self.found.keys) > 0).select(1.0 / self._across("add", total), 0.0)

    def _across(self, primitive: str, vector: Value) -> Value:
        builder, size = self.builder, self.builder.constant(self.group)
        return builder.vector(
            [builder.across_group(primitive, lane, size) for lane in builder.elements(vector)]
        )

    def _write(
        self, point: Point, query: Value, first: Value, mixed: Sequence[Value], is_wide: bool = True
    ) -> None:
        """Writes a query's neighbouring columns from `first` on, but none that is past an end."""
        builder, found, ((axis, extent),) = self.builder, self.found, self.columns
        lanes = len(mixed) if is_wide and self.variant.assume_multiples([extent], len(mixed)) else 1
        is_real, point = query < point.index(count_of(self.queries)), self._query(point, query)
        for step in range(0, len(mixed), lanes):
            with builder.only_if(is_real & (first + step < point.index(extent))):
                at = replace(point, known={}).across(axis, first + step, lanes)
                at.known[found.mixed_row[axis.dim]] = builder.vector(mixed[step : step + lanes])
                self.evaluator.store(self.evaluator.lanes_of(found.output, at), at)
