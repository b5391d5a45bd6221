"""A sum of products in tiles, whatever expressions its operands are: a convolution is one.

    a block takes a tile of the output, and for each block of K:
      put both operands' parts, which are waiting in registers, in shared memory
      start fetching the next parts
      each thread multiplies into its own few sums
    pass the sums through shared memory, and write the output's expression of each

A tile that has fewer sums than the block has threads for is repeated: each copy, a split, takes a
share of the depth. That keeps the device busy on a small output.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import reduce

from anyshape.analysis.contraction import Loops, Products, find_products
from anyshape.dialects import te
from anyshape.lowering.cuda.launcher import Launcher, count_of
from anyshape.lowering.cuda.panels import QUAD, Grid, Panel, multiply
from anyshape.lowering.elements.indexing import Point, unravel
from anyshape.lowering.elements.nest import Nest
from anyshape.lowering.kernel_builder import Value

_THREADS = 256
_SHALLOWEST = 8
"""A product that cannot be this deep is left to the schedule for reductions."""
_WRITES_AT_ONCE = 4


@dataclass(frozen=True)
class Product(Products):
    """A nest around `sum(left * right)`. Only `left` has the rows, and only `right` the columns."""

    nest: Nest
    rows: Loops
    columns: Loops

    @staticmethod
    def of(nest: Nest) -> Product | None:
        found = find_products(nest.body)
        if found is None or count_of(found.depth).interval()[1] < _SHALLOWEST:
            return None
        # A statistic of the output's row runs over the row's own axis.
        if not dict(found.depth).keys().isdisjoint(dict(nest.axes)):
            return None
        left, right = found.left, found.right
        # The columns get the innermost axis that they can, so that a warp writes a run.
        unshared = [axis for axis, _ in nest.axes if axis in left.axes ^ right.axes]
        if not unshared:
            return None
        if unshared[-1] in left.axes:
            left, right = right, left
        rows, columns = (
            tuple(item for item in nest.axes if item[0] in one.axes - other.axes)
            for one, other in ((left, right), (right, left))
        )
        return Product(found.sum, found.depth, left, right, nest, rows, columns)

    @property
    def batch(self) -> Loops:
        return tuple(item for item in self.nest.axes if item not in (*self.rows, *self.columns))


@dataclass(frozen=True)
class Tile:
    """A tile is sized to stay within the 48 KiB of shared memory that every block may have."""

    rows: int
    columns: int
    depth: int
    thread_rows: int = QUAD
    """A thread has this many rows of `QUAD` sums."""

    @staticmethod
    def small(product: Product) -> Tile:
        depth = 512 // max(product.sum.dtype.size, 4)
        while depth > 32 and count_of(product.depth).interval()[1] <= depth // 2:
            depth //= 2
        return Tile(16, 32, depth)

    @staticmethod
    def large(product: Product) -> Tile:
        rows, columns = (count_of(side).interval()[1] for side in (product.rows, product.columns))
        if columns <= 32:
            return Tile(128, 32, 16)
        if product.sum.dtype.size > 4:
            return Tile(64, 64, 16)
        return Tile(64, 128, 16, 8) if rows <= 64 else Tile(128, 64, 16, 8)

    @property
    def threads(self) -> int:
        """The threads of one split."""
        return self.rows // self.thread_rows * self.columns // QUAD

    @property
    def splits(self) -> int:
        return _THREADS // self.threads


class TiledProduct:
    """One variant. `lanes` is how many elements a thread tries to fetch at once."""

    def __init__(
        self, launcher: Launcher, product: Product, output: te.Tensor, tile: Tile, lanes: int = 1
    ) -> None:
        self.launcher, self.product, self.tile = launcher, product, tile
        self.variant = launcher.variant("split" if tile.splits > 1 else "tiled", _THREADS)
        self.builder = self.variant.builder
        self.evaluator = self.variant.evaluator(product.nest, output)
        self.left, self.right = (
            Panel(self.evaluator, expr, side, product.depth, (tile.depth, width), lanes, _THREADS)
            for expr, side, width in (
                (product.left, product.rows, tile.rows),
                (product.right, product.columns, tile.columns),
            )
        )
        self.grid = Grid(product.batch, product.rows, product.columns, (tile.rows, tile.columns))
        self._emit()

    def launch(self) -> None:
        self.launcher.launch(self.variant, self.grid.blocks(self.launcher.point), _THREADS)

    def _emit(self) -> None:
        builder, tile, left, right = self.builder, self.tile, self.left, self.right
        point, top, leftmost = self.grid.place(self.variant)
        dtype, area = self.product.sum.dtype, tile.rows * tile.columns
        shared = builder.shared(dtype, max(left.size + right.size, tile.splits * area))
        second = builder.advance(shared, left.size)

        split, member = builder.thread / tile.threads, builder.thread % tile.threads
        row, column = member / (tile.columns // QUAD) * QUAD, member % (tile.columns // QUAD) * QUAD
        quads = range(0, tile.rows, tile.rows * QUAD // tile.thread_rows)
        steps = tile.depth // tile.splits

        def fetch(first: Value) -> list[Value]:
            return [*left.fetch(point, first, top), *right.fetch(point, first, leftmost)]

        depth, count = point.index(count_of(self.product.depth)), tile.thread_rows
        # A loop of one iteration or none, since there may be nothing to read.
        with builder.loop("ahead", 0, depth.at_most(1), 1, left.blanks + right.blanks) as ahead:
            ahead.carried = fetch(builder.constant(0))
        start = [builder.constant(0, dtype, QUAD)] * count + ahead.carried
        with builder.loop("k_block", 0, depth, tile.depth, start) as loop:
            sums, fetched = loop.carried[:count], loop.carried[count:]
            ours = len(left.blanks)
            left.put(fetched[:ours], shared, depth - loop.index)
            right.put(fetched[ours:], second, depth - loop.index)
            builder.barrier()
            fetched = fetch(loop.index + tile.depth)
            rows = [(shared, split * (steps * left.pitch) + row + quad) for quad in quads]
            columns = (second, split * (steps * right.pitch) + column)
            sums = multiply(builder, sums, rows, columns, (left.pitch, right.pitch), steps)
            builder.barrier()
            loop.carried = sums + fetched

        offsets = (quad + step for quad in quads for step in range(QUAD))
        with builder.aligned():
            for value, offset in zip(loop.carried[:count], offsets, strict=True):
                place = split * area + row * tile.columns + column + offset * tile.columns
                builder.store(value, shared, place)
        builder.barrier()
        self._write(shared, point, top, leftmost)

    def _write(self, shared: Value, point: Point, top: Value, leftmost: Value) -> None:
        """Adds up the splits' sums, which are in `shared`, and writes the tile."""
        builder, tile, product = self.builder, self.tile, self.product
        height, width = (point.index(count_of(side)) for side in (product.rows, product.columns))
        column, apart = builder.thread % tile.columns, _THREADS // tile.columns
        point = unravel((leftmost + column).at_most(width - 1), product.columns, point)
        span = min(tile.rows, apart * _WRITES_AT_ONCE)
        with builder.loop("rows", 0, tile.rows, span) as loop:
            # All are computed before any is stored, so that their loads overlap.
            writes: list[tuple[Value, Point, Value]] = []
            for first in range(0, span, apart):
                row = loop.index + builder.thread / tile.columns + first
                at = unravel((top + row).at_most(height - 1), product.rows, point)
                parts = (
                    builder.load(shared, (row + split * tile.rows) * tile.columns + column)
                    for split in range(tile.splits)
                )
                at = replace(at, known={product.sum: reduce(Value.__add__, parts)})
                is_inside = (top + row < height) & (leftmost + column < width)
                writes.append((self.evaluator.value(product.nest.body, at), at, is_inside))
            for value, at, is_inside in writes:
                with builder.only_if(is_inside):
                    self.evaluator.store(value, at)
