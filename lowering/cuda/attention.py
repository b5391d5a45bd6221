"""The schedule for attention, and its kernel for any operands, which computes in f32.

There a thread has four queries, which half a warp shares. The weights go through shared memory.
"""

from __future__ import annotations

from anyshape.analysis.attention import Attention
from anyshape.analysis.attention_structure import find_softmax
from anyshape.dialects import te
from anyshape.dialects.dtypes import DType
from anyshape.lowering.cuda.attention_kernel import KEYS, THREADS, AttentionKernel
from anyshape.lowering.cuda.launcher import Launcher, count_of
from anyshape.lowering.cuda.panels import QUAD, Panel, multiply
from anyshape.lowering.cuda.square_attention import SquareAttention, with_halves
from anyshape.lowering.elements.indexing import Point
from anyshape.lowering.kernel_builder import Value

_GROUP = KEYS // QUAD
"""The threads that have the same queries, and each four keys of a chunk."""
_QUERIES, _DEPTH = THREADS // _GROUP * QUAD, 32


def has_plain_softmax(found: Attention) -> bool:
    """Whether the weights are a softmax of the scores, which is what can be done in chunks.

    They may be rounded to 16 bits. A kernel divides last, and so cannot round at that point.
    """
    weights = found.weights
    while isinstance(weights, te.Cast) and weights.dtype.is_float:
        weights = weights.value
    return found.score_row.dtype is DType.f32 and weights is find_softmax(found)


def schedule_attention(launcher: Launcher, found: Attention, output: te.Tensor) -> None:
    if halves := with_halves(found):
        wide = SquareAttention(launcher, halves, output)
    else:
        wide = _QuadAttention(launcher, found, output, QUAD)
    with launcher.case(launcher.suits(wide.variant)):
        wide.launch()
    with launcher.case():
        _QuadAttention(launcher, found, output, 1).launch()


class _QuadAttention(AttentionKernel):
    def __init__(self, launcher: Launcher, found: Attention, output: te.Tensor, lanes: int) -> None:
        width = KEYS // 2 if count_of(found.axes[-1:]).interval()[1] <= KEYS // 2 else KEYS
        role = "wide" if lanes > 1 else "narrow"
        super().__init__(launcher, found, output, role, (_QUERIES, width), _GROUP)
        self.query, self.key, self.value = (
            Panel(self.evaluator, expr, side, along, shape, lanes, THREADS)
            for expr, side, along, shape in (
                (found.query, self.queries, self.depth, (_DEPTH, _QUERIES)),
                (found.key, self.keys, self.depth, (_DEPTH, KEYS)),
                (found.value, self.columns, self.keys, (KEYS, width)),
            )
        )
        self._emit()

    def _emit(self) -> None:
        builder = self.builder
        point, first_query, first_column = self.grid.place(self.variant)
        own, member = builder.thread / _GROUP * QUAD, builder.thread % _GROUP
        queries = [self._query(point, first_query + own + lane) for lane in range(QUAD)]
        # With few columns, the threads that share a query also share out the keys.
        quads = self.value.width // QUAD
        steps, column = KEYS * quads // _GROUP, member % quads * QUAD
        first_step, pitch = member / quads * steps, self.query.pitch
        weights, values = (builder.shared(DType.f32, n) for n in (KEYS * pitch, self.value.size))

        keys = point.index(self.found.keys)
        start = [*self._no_keys_yet(QUAD), *[builder.constant(0, DType.f32, QUAD)] * QUAD]
        with builder.loop("keys", 0, keys, KEYS, start) as loop:
            old_peak, total, *sums = loop.carried
            fetched = self.value.fetch(point, loop.index, first_column)
            products = self._products(point, first_query, loop.index, own, member * QUAD)
            numbered = [(member * QUAD + step, x) for step, x in enumerate(products)]
            chunk = self._weigh(self._scores(queries, loop.index, numbered), old_peak, total)

            builder.barrier()
            self.value.put(fetched, values, keys - loop.index)
            with builder.aligned():
                for step, weight in enumerate(chunk.weights):
                    builder.store(weight, weights, member * (QUAD * pitch) + own + step * pitch)
            builder.barrier()
            sums = multiply(
                builder,
                [part * chunk.scale for part in sums],
                [(values, first_step * self.value.pitch + column)],
                (weights, first_step * pitch + own),
                (self.value.pitch, pitch),
                steps,
            )
            loop.carried = [chunk.peak, chunk.total, *sums]

        _, total, *sums = loop.carried
        factor = self._reciprocal(point, total)
        if quads < _GROUP:
            sums = [part + self._exchanged(part, quads) for part in sums]
        by_query = zip(*(builder.elements(part * factor) for part in sums), strict=True)
        with builder.only_if(member < quads):
            for lane, mixed in enumerate(by_query):
                query, is_wide = first_query + own + lane, self.value.lanes > 1
                self._write(point, query, first_column + column, mixed, is_wide)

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

    def _exchanged(self, vector: Value, distance: int) -> Value:
        builder = self.builder
        return builder.vector([builder.exchange(x, distance) for x in builder.elements(vector)])
