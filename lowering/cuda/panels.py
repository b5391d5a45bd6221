"""What products and attention share: a grid of tiles, and their operands in shared memory."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from anyshape.analysis.contraction import Loops
from anyshape.dialects import te
from anyshape.lowering.cuda.builder import CudaBuilder
from anyshape.lowering.cuda.launcher import ThreadEvaluator, Variant, count_of
from anyshape.lowering.elements.indexing import Point, divided_up, unravel
from anyshape.lowering.elements.nest import offset_of, stride_along
from anyshape.lowering.kernel_builder import Value

QUAD = 4
"""Shared memory is read four elements at a time. Its rows are that much longer than they need be,
which puts the elements of a column in different banks."""
_RUN = 8
"""How many neighbours along the depth a warp fetches: one sector of memory."""
_UNROLL = 8


@dataclass(frozen=True)
class Grid:
    """A block for each tile of each matrix in a batch."""

    batch: Loops
    rows: Loops
    columns: Loops
    tile: tuple[int, int]

    def blocks(self, point: Point) -> Value:
        down, across = self._tiles(point)
        return point.index(count_of(self.batch)) * down * across

    def place(self, variant: Variant) -> tuple[Point, Value, Value]:
        """This block's matrix, and the first row and the first column of its tile."""
        (down, across), block = self._tiles(variant.point), variant.builder.block
        row, column = block / across % down * self.tile[0], block % across * self.tile[1]
        return unravel(block / across / down, self.batch, variant.point), row, column

    def _tiles(self, point: Point) -> tuple[Value, Value]:
        return (
            divided_up(point.index(count_of(self.rows)), self.tile[0]),
            divided_up(point.index(count_of(self.columns)), self.tile[1]),
        )


class Panel:
    """An operand's part of a tile, on its way to shared memory. There it is `[depth][side]`."""

    def __init__(
        self,
        evaluator: ThreadEvaluator,
        expr: te.Expr,
        side: Loops,
        depth: Loops,
        shape: tuple[int, int],
        lanes: int,
        threads: int,
    ) -> None:
        """`shape` is its depth and its side. It tries to fetch `lanes` elements at once."""
        self.evaluator, self.builder, self.threads = evaluator, evaluator.variant.builder, threads
        self.expr, self.side, self.depth = expr, side, depth
        self.height, self.width = shape
        self.along_depth = not side or _runs(expr, depth) > _runs(expr, side)
        run = (depth if self.along_depth else side)[-1][1]
        self.lanes = lanes if evaluator.variant.assume_multiples([run], lanes) else 1

    @property
    def pitch(self) -> int:
        return self.width + QUAD

    @property
    def size(self) -> int:
        return self.height * self.pitch

    @property
    def _blanks(self) -> list[Value]:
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
        """Loads this thread's part. Past either end, it reads the last element again."""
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

    def fetch_first(self, point: Point, first_side: Value) -> list[Value]:
        """Fetches the start of the depth, unless that is empty."""
        has_depth = point.index(count_of(self.depth)) > 0
        start = self.builder.constant(0)
        return self.builder.choose_all(
            has_depth, lambda: self.fetch(point, start, first_side), lambda: self._blanks
        )

    def put(self, fetched: Sequence[Value], shared: Value, depth_left: Value) -> None:
        """Stores what was fetched in shared memory, with zeros past the end of the depth."""
        builder = self.builder
        for value, (depth, side) in zip(fetched, self._places(), strict=True):
            if count_of(self.depth) % self.height != 0:
                value = (depth < depth_left).select(value, 0)
            with builder.aligned():
                self._store(value, shared, depth, side)

    def _store(self, value: Value, shared: Value, depth: Value, side: Value) -> None:
        for step, part in enumerate(self.builder.elements(value) if self.along_depth else [value]):
            self.builder.store(part, shared, depth * self.pitch + side + step * self.pitch)


def _runs(expr: te.Expr, domain: Loops) -> float:
    """How well loads suit neighbouring threads along `domain`: long runs are best."""
    if not domain:
        return -1
    axis, extent = domain[-1]
    strides = (stride_along(offset_of(load), axis) for load in expr.loads)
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
