"""A sum of products in tiles, whatever expressions its operands are: a convolution is one.

    a block takes a tile of the output, and for each stretch of the depth:
      put both operands' parts, which are waiting in registers, in shared memory
      start fetching the next parts
      each thread multiplies into its own few sums
    pass the sums through shared memory, and write the output's expression of each

A tile that has fewer sums than the block has threads for is repeated: each copy, a split, takes a
share of the depth. That keeps the device busy on a small output.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce

from anyshape.dialects import te
from anyshape.dialects.dim import Dim
from anyshape.lowering.cuda.builder import CudaBuilder
from anyshape.lowering.cuda.groups import Domain, Sweep, count_of
from anyshape.lowering.cuda.launcher import Launcher, ThreadEvaluator
from anyshape.lowering.elements.indexing import Point, divided_up, unravel
from anyshape.lowering.elements.nest import Nest, offset_of, stride_along
from anyshape.lowering.kernel_builder import Value

THREADS = 256
QUAD = 4
"""Shared memory is read four elements at a time. Its rows are that much longer than they need be,
which puts the elements of a column in different banks."""
_RUN = 8
"""How many neighbours along the depth a warp fetches: one sector of memory."""
_SHALLOWEST = 8
_WRITES_AT_ONCE = 4
_UNROLL = 8


@dataclass(frozen=True)
class Product:
    """A nest around `sum(left * right)`. Only `left` has the rows, and only `right` the columns."""

    nest: Nest
    sum: te.Reduce
    left: te.Expr
    right: te.Expr
    rows: Domain
    columns: Domain
    depth: Domain

    @staticmethod
    def of(nest: Nest) -> Product | None:
        reductions = [node for node in nest.body.walk() if isinstance(node, te.Reduce)]
        if not reductions or reductions[0].reducer != "sum":
            return None
        sweep, own = Sweep.of(reductions[0]), {axis for axis, _ in nest.axes}
        guards = (node for node in nest.body.walk() if isinstance(node, te.When | te.Lookup))
        if (
            len(reductions) > len(sweep.domain)
            or not (isinstance(sweep.element, te.Call) and sweep.element.primitive == "mul")
            or any(axis in own or extent.axes for axis, extent in sweep.domain)
            or count_of(sweep.domain).interval()[1] < _SHALLOWEST
            or any(sweep.whole in guard.walk() for guard in guards)
        ):
            return None
        once = {axis: Dim.of(0) for axis, extent in sweep.domain if extent == 1}
        left, right = (side.rewrite(lambda d: d.substitute(once)) for side in sweep.element.args)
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
        depth = tuple(item for item in sweep.domain if item[0] not in once)
        return Product(nest, sweep.whole, left, right, rows, columns, depth)

    @property
    def batch(self) -> Domain:
        return tuple(item for item in self.nest.axes if item not in (*self.rows, *self.columns))


@dataclass(frozen=True)
class Tile:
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
        """In one split."""
        return self.rows // self.thread_rows * self.columns // QUAD

    @property
    def splits(self) -> int:
        return THREADS // self.threads


class Panel:
    """An operand's part of a tile, on its way to shared memory. There it is `[depth][side]`."""

    def __init__(
        self,
        evaluator: ThreadEvaluator,
        expr: te.Expr,
        side: Domain,
        depth: Domain,
        shape: tuple[int, int],
        lanes: int,
        threads: int = THREADS,
    ) -> None:
        self.evaluator, self.builder, self.threads = evaluator, evaluator.variant.builder, threads
        self.expr, self.side, self.depth = expr, side, depth
        self.height, self.width = shape
        self.pitch = self.width + QUAD
        self.along_depth = not side or _runs(expr, depth) > _runs(expr, side)
        run = (depth if self.along_depth else side)[-1][1]
        self.lanes = lanes if evaluator.variant.assume_multiples([run], lanes) else 1

    @property
    def size(self) -> int:
        return self.height * self.pitch

    @property
    def blanks(self) -> list[Value]:
        """As many values as `fetch` gives, of the same type."""
        return [self.builder.constant(0, self.expr.dtype, self.lanes) for _ in self._places()]

    def _places(self) -> Iterator[tuple[Value, Value]]:
        """The depth and the side, within the panel, of each vector that this thread moves."""
        lanes, count = self.lanes, self.height * self.width // self.lanes
        run = (_RUN if self.along_depth else self.width) // lanes
        for first in range(0, count, self.threads):
            number = self.builder.thread % min(count, self.threads) + first
            near, far = self.builder.thread % run * lanes, number / run
            if self.along_depth:
                yield far / self.width * _RUN + near, far % self.width
            else:
                yield far, near

    def fetch(self, point: Point, first_depth: Value, first_side: Value) -> list[Value]:
        """Past either end, it reads the last element again."""
        fetched: list[Value] = []
        for depth, side in self._places():
            at = point.branch()
            for domain, position, is_run in (
                (self.side, first_side + side, not self.along_depth),
                (self.depth, first_depth + depth, self.along_depth),
            ):
                last = point.index(count_of(domain)) - (self.lanes if is_run else 1)
                at = unravel(position.at_most(last), domain, at)
            axis = (self.depth if self.along_depth else self.side)[-1][0]
            at = at.across(axis, at.values[axis], self.lanes)
            fetched.append(self.evaluator.lanes_of(self.expr, at))
        return fetched

    def put(self, fetched: Sequence[Value], shared: Value, depth_left: Value) -> None:
        """Past the end of the depth, it puts zeros."""
        builder = self.builder
        for value, (depth, side) in zip(fetched, self._places(), strict=True):
            if count_of(self.depth) % self.height != 0:
                value = (depth < depth_left).select(value, 0)
            with builder.aligned():
                for step, part in enumerate(
                    builder.elements(value) if self.along_depth else [value]
                ):
                    builder.store(part, shared, depth * self.pitch + side + step * self.pitch)


def _runs(expr: te.Expr, domain: Domain) -> float:
    """How well loads suit neighbouring threads along `domain`: long runs are best."""
    if not domain:
        return -1
    axis, extent = domain[-1]
    loads = (node for node in expr.walk() if isinstance(node, te.Load))
    strides = (stride_along(offset_of(load), axis) for load in loads)
    steps = [abs(stride.constant) for stride in strides if stride is not None and stride.constant]
    return min(extent.interval()[1], 32) / min(steps) if steps else 0


def multiply(
    builder: CudaBuilder,
    sums: Sequence[Value],
    rows: Sequence[tuple[Value, Value]],
    columns: tuple[Value, Value],
    pitches: tuple[int, int],
    steps: int,
) -> list[Value]:
    """Adds outer products to `sums`. Each operand is a place in shared memory that has a quad."""
    # Unrolled further, the loads would be moved ahead and take all the registers.
    unrolled = steps if steps <= 2 * _UNROLL else _UNROLL
    with builder.aligned(), builder.loop("step", 0, steps, unrolled, sums) as loop:
        result = loop.carried = list(loop.carried)
        for step in range(unrolled):
            across, *quads = (
                builder.load(buffer, at + loop.index * pitch + step * pitch, QUAD)
                for (buffer, at), pitch in ((columns, pitches[1]), *((r, pitches[0]) for r in rows))
            )
            for row, factor in enumerate(x for quad in quads for x in builder.elements(quad)):
                if factor.dtype.is_float:
                    result[row] = builder.apply("fma", factor, across, result[row])
                else:
                    result[row] += factor * across
    return loop.carried


class TiledProduct:
    """One variant. `lanes` is how many elements a thread tries to fetch at once."""

    def __init__(
        self, launcher: Launcher, product: Product, output: te.Tensor, tile: Tile, lanes: int = 1
    ) -> None:
        self.launcher, self.product, self.tile = launcher, product, tile
        self.variant = launcher.variant("split" if tile.splits > 1 else "tiled", THREADS)
        self.builder = self.variant.builder
        self.evaluator = self.variant.evaluator(product.nest, output)
        self.left, self.right = (
            Panel(self.evaluator, expr, side, product.depth, (tile.depth, width), lanes)
            for expr, side, width in (
                (product.left, product.rows, tile.rows),
                (product.right, product.columns, tile.columns),
            )
        )
        self._emit()

    @property
    def blocks(self) -> Value:
        down, across = self._grid(self.launcher.point)
        return self.launcher.point.index(count_of(self.product.batch)) * down * across

    def launch(self) -> None:
        self.launcher.launch(self.variant, self.blocks, THREADS)

    def _grid(self, point: Point) -> tuple[Value, Value]:
        return (
            divided_up(point.index(count_of(self.product.rows)), self.tile.rows),
            divided_up(point.index(count_of(self.product.columns)), self.tile.columns),
        )

    def _emit(self) -> None:
        builder, tile, left, right = self.builder, self.tile, self.left, self.right
        dtype, (down, across) = self.product.sum.dtype, self._grid(self.variant.point)
        corner = builder.block / across % down * tile.rows, builder.block % across * tile.columns
        point = unravel(builder.block / across / down, self.product.batch, self.variant.point)
        area = tile.rows * tile.columns
        shared = builder.shared(dtype, max(left.size + right.size, tile.splits * area))
        second = builder.advance(shared, left.size)

        split, member = builder.thread / tile.threads, builder.thread % tile.threads
        row, column = member / (tile.columns // QUAD) * QUAD, member % (tile.columns // QUAD) * QUAD
        quads = range(0, tile.rows, tile.rows * QUAD // tile.thread_rows)
        steps = tile.depth // tile.splits

        def fetch(first: Value) -> list[Value]:
            return [*left.fetch(point, first, corner[0]), *right.fetch(point, first, corner[1])]

        depth, count = point.index(count_of(self.product.depth)), tile.thread_rows
        # A loop of one turn or none, since there may be nothing to read.
        with builder.loop("ahead", 0, depth.at_most(1), 1, left.blanks + right.blanks) as ahead:
            ahead.carried = fetch(builder.constant(0))
        start = [builder.constant(0, dtype, QUAD)] * count + ahead.carried
        with builder.loop("depth", 0, depth, tile.depth, start) as loop:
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
        self._write(shared, point, corner)

    def _write(self, shared: Value, point: Point, corner: tuple[Value, Value]) -> None:
        builder, tile, product = self.builder, self.tile, self.product
        height, width = (point.index(count_of(side)) for side in (product.rows, product.columns))
        column, apart = builder.thread % tile.columns, THREADS // tile.columns
        point = unravel((corner[1] + column).at_most(width - 1), product.columns, point)
        span = min(tile.rows, apart * _WRITES_AT_ONCE)
        with builder.loop("rows", 0, tile.rows, span) as loop:
            # All are computed before any is stored, so that their loads overlap.
            writes: list[tuple[Value, Point, Value]] = []
            for first in range(0, span, apart):
                row = loop.index + builder.thread / tile.columns + first
                at = unravel((corner[0] + row).at_most(height - 1), product.rows, point)
                parts = (
                    builder.load(shared, (row + split * tile.rows) * tile.columns + column)
                    for split in range(tile.splits)
                )
                at = replace(at, known={product.sum: reduce(Value.__add__, parts)})
                is_inside = (corner[0] + row < height) & (corner[1] + column < width)
                writes.append((self.evaluator.value(product.nest.body, at), at, is_inside))
            for value, at, is_inside in writes:
                with builder.only_if(is_inside):
                    self.evaluator.store(value, at)
