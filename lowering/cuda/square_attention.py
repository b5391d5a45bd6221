"""Attention of 16-bit floats on the tensor cores. A warp has 16 queries, and a thread two.

The queries stay in registers, and so do the weights, since a square of sums is laid out like an
operand. Each of the keys and the values is fetched while the other is multiplied.
"""

from __future__ import annotations

from dataclasses import replace
from math import ceil

from anyshape.analysis.attention import Attention
from anyshape.dialects import te
from anyshape.dialects.cuda import FRAGMENT, SQUARE, WARP
from anyshape.dialects.dim import Dim
from anyshape.lowering.cuda.attention_kernel import KEYS, THREADS, AttentionKernel
from anyshape.lowering.cuda.launcher import Launcher
from anyshape.lowering.cuda.squares import (
    HALF,
    ROW_THREADS,
    SquarePanel,
    as_halves,
    fragment_origin,
    pairs_of,
    zero_squares,
)
from anyshape.lowering.elements.indexing import Point
from anyshape.lowering.kernel_builder import Value

_QUERIES = THREADS // WARP * SQUARE
_WIDEST = 128
"""A thread's registers hold no more of the depth, or of the columns."""


def with_halves(found: Attention) -> Attention | None:
    """Gives the attention with its operands in 16 bits, if it suits the tensor cores."""
    halves = as_halves(found.query, found.key, found.value)
    if halves is None or not 0 < found.depth.interval()[0] <= found.depth.interval()[1] <= _WIDEST:
        return None
    query, key, value = halves
    return replace(found, query=query, key=key, value=value)


def _in_squares(size: Dim) -> int:
    most = min(max(size.interval()[1], 1), _WIDEST)
    return ceil(most / SQUARE) * SQUARE


class SquareAttention(AttentionKernel):
    def __init__(self, launcher: Launcher, found: Attention, output: te.Tensor) -> None:
        depth, width = _in_squares(found.depth), _in_squares(found.axes[-1][1])
        super().__init__(launcher, found, output, "squares", (_QUERIES, width), ROW_THREADS)
        self.query, self.key, self.value = (
            SquarePanel(self.evaluator, expr, side, along, shape, FRAGMENT, THREADS)
            for expr, side, along, shape in (
                (found.query, self.queries, self.depth, (depth, _QUERIES)),
                (found.key, self.keys, self.depth, (depth, KEYS)),
                (found.value, self.columns, self.keys, (KEYS, width)),
            )
        )
        self._emit()

    def _emit(self) -> None:
        builder, dtype, zero = self.builder, self.found.key.dtype, self.builder.constant(0)
        point, first_query, first_column = self.grid.place(self.variant)
        keys = builder.shared(dtype, self.key.size)
        values = builder.shared(dtype, max(self.value.size, self.query.size))
        warp_rows, (row, column) = builder.thread / WARP * SQUARE, fragment_origin(builder)
        own = first_query + warp_rows + row
        queries = [self._query(point, own + step) for step in (0, HALF)]
        count, depth = point.index(self.found.keys), point.index(self.found.depth)

        # With no keys, nothing may be read.
        with builder.only_if(count > 0):
            self.query.put(self.query.fetch(point, zero, first_query), values, depth)
            self.key.put(self.key.fetch(point, zero, zero), keys, depth)
        builder.barrier()
        steps = range(0, self.query.height, SQUARE)
        held = {step: self.query.square(values, step, warp_rows) for step in steps}
        builder.barrier()

        start = [*self._no_keys_yet(2), *zero_squares(builder, self.value.width // SQUARE)]
        with builder.loop("keys", 0, count, KEYS, start) as loop:
            old_peak, total, *sums = loop.carried
            fetched = self.value.fetch(point, loop.index, first_column)
            products = self._products(held, keys, column)
            chunk = self._weigh(self._scores(queries, loop.index, products), old_peak, total)
            self.value.put(fetched, values, count - loop.index)
            builder.barrier()
            fetched = self.key.fetch(point, zero, loop.index + KEYS)
            scale = self._of_rows(chunk.scale)
            sums = self._mixed([part * scale for part in sums], chunk.weights, values)
            self.key.put(fetched, keys, depth)
            builder.barrier()
            loop.carried = [chunk.peak, chunk.total, *sums]

        _, total, *sums = loop.carried
        self._write_squares(point, sums, total, own, first_column + column)

    def _products(
        self, held: dict[int, Value], keys: Value, column: Value
    ) -> list[tuple[Value, Value]]:
        """Gives each of this thread's keys, with its product by each of the two queries."""
        builder, firsts = self.builder, range(0, KEYS, SQUARE)
        squares = zero_squares(builder, len(firsts))
        for step, queries in held.items():
            squares = [
                builder.mma(queries, self.key.square(keys, step, first), square)
                for first, square in zip(firsts, squares, strict=True)
            ]
        by_key: dict[int, list[Value]] = {}
        for first, square in zip(firsts, squares, strict=True):
            for _, across, pair in pairs_of(builder, square):
                for step, product in enumerate(pair):
                    by_key.setdefault(first + across + step, []).append(product)
        return [(column + key, builder.vector(products)) for key, products in by_key.items()]

    def _mixed(self, sums: list[Value], weights: list[Value], values: Value) -> list[Value]:
        """Adds the products of the weights, which are in the order of `_products`."""
        builder, pairs = self.builder, zip(weights[::2], weights[1::2], strict=True)
        # Each two neighbouring keys, for one query and then for the other, are half a fragment.
        halves = [builder.shuffle(a, b, (0, 2, 1, 3)) for a, b in pairs]
        for step, (left, right) in enumerate(zip(halves[::2], halves[1::2], strict=True)):
            square = builder.shuffle(left, right, range(FRAGMENT)).cast(values.dtype)
            sums = [
                builder.mma(square, self.value.square(values, step * SQUARE, i * SQUARE), part)
                for i, part in enumerate(sums)
            ]
        return sums

    def _of_rows(self, factors: Value) -> Value:
        """Spreads a factor for each of the two queries over a fragment."""
        return self.builder.shuffle(factors, factors, (0, 0, 1, 1) * 2)

    def _write_squares(
        self, point: Point, sums: list[Value], total: Value, query: Value, column: Value
    ) -> None:
        factor = self._of_rows(self._reciprocal(point, total))
        for number, square in enumerate(sums):
            for down, across, pair in pairs_of(self.builder, square * factor):
                self._write(point, query + down, column + number * SQUARE + across, pair)
