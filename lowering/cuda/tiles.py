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

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import ClassVar, TypeAlias

from anyshape.analysis.contraction import Loops, Products, find_products
from anyshape.dialects import te
from anyshape.dialects.cuda import SQUARE, WARP
from anyshape.dialects.dtypes import DType
from anyshape.lowering.cuda.launcher import Launcher, count_of
from anyshape.lowering.cuda.panels import QUAD, Grid, Panel, multiply
from anyshape.lowering.cuda.squares import (
    SquarePanel,
    as_halves,
    fragment_origin,
    pairs_of,
    zero_squares,
)
from anyshape.lowering.elements.indexing import Point, unravel
from anyshape.lowering.elements.nest import Nest
from anyshape.lowering.kernel_builder import Value

_THREADS = 256
_SHALLOWEST = 8
"""A product that cannot be this deep is left to the schedule for reductions."""
_WRITES_AT_ONCE = 4

_Step: TypeAlias = Callable[[list[Value]], list[Value]]
_Sweep: TypeAlias = Callable[[tuple[Value, Value], Sequence[Value], _Step], list[Value]]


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

    def with_halves(self) -> Product | None:
        """Gives the product with its operands in 16 bits, if they are only widened from that."""
        halves = as_halves(self.left, self.right)
        return replace(self, left=halves[0], right=halves[1]) if halves else None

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

    @staticmethod
    def of_squares(product: Product) -> Tile:
        is_low = count_of(product.rows).interval()[1] <= 64
        return Tile(64, 128, 32, 8) if is_low else Tile(128, 64, 32, 8)

    @property
    def threads(self) -> int:
        """The threads of one split."""
        return self.rows // self.thread_rows * self.columns // QUAD

    @property
    def splits(self) -> int:
        return _THREADS // self.threads


class TiledProduct:
    """One variant. `lanes` is how many elements a thread tries to fetch at once."""

    _PANEL: ClassVar[type[Panel]] = Panel

    def __init__(
        self, launcher: Launcher, product: Product, output: te.Tensor, tile: Tile, lanes: int = 1
    ) -> None:
        self.launcher, self.product, self.tile = launcher, product, tile
        self.variant = launcher.variant(self._role, _THREADS)
        self.builder = self.variant.builder
        self.evaluator = self.variant.evaluator(product.nest, output)
        self.left, self.right = (
            self._PANEL(
                self.evaluator, x, side, product.depth, (tile.depth, width), lanes, _THREADS
            )
            for x, side, width in (
                (product.left, product.rows, tile.rows),
                (product.right, product.columns, tile.columns),
            )
        )
        self.grid = Grid(product.batch, product.rows, product.columns, (tile.rows, tile.columns))
        point, top, leftmost = self.grid.place(self.variant)
        sums = self._multiply(partial(self._sweep, point, (top, leftmost)))
        self.builder.barrier()
        self._write(sums, point, top, leftmost)

    @property
    def _role(self) -> str:
        return "split" if self.tile.splits > 1 else "tiled"

    def launch(self) -> None:
        self.launcher.launch(self.variant, self.grid.blocks(self.launcher.point), _THREADS)

    def _multiply(self, sweep: _Sweep) -> Value:
        """Gives shared memory that has each split's tile of sums."""
        builder, tile, left, right = self.builder, self.tile, self.left, self.right
        dtype, area = self.product.sum.dtype, tile.rows * tile.columns
        shared = builder.shared(dtype, max(left.size + right.size, tile.splits * area))
        second = builder.advance(shared, left.size)

        split, member = builder.thread / tile.threads, builder.thread % tile.threads
        row, column = member / (tile.columns // QUAD) * QUAD, member % (tile.columns // QUAD) * QUAD
        quads = range(0, tile.rows, tile.rows * QUAD // tile.thread_rows)
        steps = tile.depth // tile.splits
        rows = [(shared, split * (steps * left.pitch) + row + quad) for quad in quads]
        columns = (second, split * (steps * right.pitch) + column)
        sums = sweep(
            (shared, second),
            [builder.constant(0, dtype, QUAD)] * tile.thread_rows,
            lambda sums: multiply(builder, sums, rows, columns, (left.pitch, right.pitch), steps),
        )
        offsets = (quad + step for quad in quads for step in range(QUAD))
        with builder.aligned():
            for value, offset in zip(sums, offsets, strict=True):
                place = split * area + row * tile.columns + column + offset * tile.columns
                builder.store(value, shared, place)
        return shared

    def _sweep(
        self,
        point: Point,
        corner: tuple[Value, Value],
        places: tuple[Value, Value],
        sums: Sequence[Value],
        step: _Step,
    ) -> list[Value]:
        """Brings each block of K to `places` in shared memory, for `step` to add to the sums."""
        builder, left, right, (top, leftmost) = self.builder, self.left, self.right, corner
        depth, count = point.index(count_of(self.product.depth)), len(sums)
        of_left, of_right = left.fetch_first(point, top), right.fetch_first(point, leftmost)
        with builder.loop("k_block", 0, depth, self.tile.depth, [*sums, *of_left, *of_right]) as k:
            fetched, following = k.carried[count:], k.index + self.tile.depth
            left.put(fetched[: len(of_left)], places[0], depth - k.index)
            right.put(fetched[len(of_left) :], places[1], depth - k.index)
            builder.barrier()
            fetched = left.fetch(point, following, top) + right.fetch(point, following, leftmost)
            k.carried = step(k.carried[:count]) + fetched
            builder.barrier()
        return k.carried[:count]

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


class SquareProduct(TiledProduct):
    """A variant for the tensor cores, whose operands are 16-bit floats. A warp has four squares."""

    _PANEL = SquarePanel
    _WARP_SIDE = 2 * SQUARE

    @property
    def _role(self) -> str:
        return "squares"

    def _multiply(self, sweep: _Sweep) -> Value:
        builder, tile, left, right = self.builder, self.tile, self.left, self.right
        assert isinstance(left, SquarePanel) and isinstance(right, SquarePanel)
        first, second = (builder.shared(panel.expr.dtype, panel.size) for panel in (left, right))
        warp, across = builder.thread / WARP, tile.columns // self._WARP_SIDE
        top, leftmost = warp / across * self._WARP_SIDE, warp % across * self._WARP_SIDE
        offsets = range(0, self._WARP_SIDE, SQUARE)
        corners = list(itertools.product(offsets, offsets))

        def step(sums: list[Value]) -> list[Value]:
            for k in range(0, tile.depth, SQUARE):
                rows = {i: left.square(first, k, top + i) for i in offsets}
                columns = {j: right.square(second, k, leftmost + j) for j in offsets}
                pairs = zip(corners, sums, strict=True)
                sums = [builder.mma(rows[i], columns[j], square) for (i, j), square in pairs]
            return sums

        squares = sweep((first, second), zero_squares(builder, len(corners)), step)
        shared, (row, column) = (
            builder.shared(DType.f32, tile.rows * tile.columns),
            fragment_origin(builder),
        )
        origin = (top + row) * tile.columns + leftmost + column
        with builder.aligned():
            for (i, j), square in zip(corners, squares, strict=True):
                for down, along, pair in pairs_of(builder, square):
                    place = origin + ((i + down) * tile.columns + j + along)
                    builder.store(builder.vector(pair), shared, place)
        return shared
