"""The schedule for windows that slide along the output's rows, as in planar images.

for each tile of the output, in parallel:
  for each channel that the reduction reads:
    copy the tile's part of the operand, with its padding, into scratch memory
    reduce it down the columns, if there are no weights
    sort the columns by their remainder modulo the stride
    add each tap to the tile's sums
  write the epilogue of the sums to the output

The copy and the sums have the same pitch. So a tap is one offset for the whole tile, which is swept
as a single run, with no bounds and no tails. The sums between the rows are never used.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import TypeAlias

from anyshape.dialects import te
from anyshape.dialects.dim import Axis, minimum, product, round_up
from anyshape.dialects.primitives import REDUCERS, identity
from anyshape.lowering.cpu.borders import Interior
from anyshape.lowering.cpu.rows import grain, points
from anyshape.lowering.cpu.sliding import Sliding
from anyshape.lowering.elements.evaluate import Evaluator
from anyshape.lowering.elements.indexing import Point, divided_up
from anyshape.lowering.kernel_builder import Value

_TILE_BYTES = 24 << 10
"""For the copy and the sums together, which stay in the L1 cache."""
_WIDEST_TILE = 256
_MOST_VECTORS = 8
_FILLED_AT_ONCE = 4
_MOST_FILTERS_AT_ONCE = 4
_TAPS_IN_A_UNIT_OF_WORK = 4
_BANDS, _CHUNKS, _BAND, _CHUNK = Axis("bands"), Axis("chunks"), Axis("band"), Axis("chunk")

_Taps: TypeAlias = Sequence[tuple[Axis, int, Callable[[Value], Value]]]
"""Loops over taps: the axis, the count, and the offset that an index adds."""


class WindowSchedule:
    def __init__(self, evaluator: Evaluator, found: Sliding) -> None:
        self.evaluator, self.builder, self.found = evaluator, evaluator.builder, found
        self.dtype, self.reducer = found.reduction.dtype, found.reduction.reducer
        self.lanes = evaluator.target.lanes(self.dtype)
        self.empty = self.builder.constant(
            identity(self.reducer, self.dtype), self.dtype, self.lanes
        )
        self.phases = found.down.stride * found.across.stride
        self.most_sums = _TILE_BYTES // max(self.dtype.size, 4) // (self.phases + found.filters)
        # Under a tall window a tile is narrow, so that most of the rows that it copies are its own.
        widest = min(self.most_sums // (2 * found.down.halo + 1), _WIDEST_TILE)
        self.widest = self.most_sums if found.down.length == 1 else max(widest, 2 * self.lanes)
        self.most_sums = max(self.most_sums, self.widest + found.across.halo)
        self.slack = (_MOST_VECTORS + 1) * self.lanes + found.across.halo
        """How far a sweep may run beyond the tile's last row."""
        self.sums_stride = round_up(self.most_sums + self.slack, self.lanes).offset

    def emit(self, point: Point) -> None:
        builder, found, nest = self.builder, self.found, self.found.nest
        down, across = found.down, found.across
        inner = (down.axis, across.axis, found.filter)
        outer = [loop for loop in nest.axes if loop[0] not in inner]
        height, width = point.index(down.length), point.index(across.length)
        with builder.only_if(point.index(nest.size) > 0):
            chunks, columns = _even_parts(width, builder.constant(self.widest))
            bands, rows = _even_parts(height, self.most_sums / (columns + across.halo))
            point = point.at(_BANDS, bands).at(_CHUNKS, chunks)
            tiles = [*outer, (_BAND, _BANDS.dim), (_CHUNK, _CHUNKS.dim)]
            taps = product(n for _, n in found.channels) * (down.taps * across.taps * found.filters)
            work = rows * columns * (point.index(taps) / _TAPS_IN_A_UNIT_OF_WORK + self.phases)
            count = point.index(product(n for _, n in tiles))
            with builder.parallel(count, grain(work)) as (begin, end):
                self._allocate(rows, columns)
                with points(begin, end, tiles, point) as tile:
                    top, left = tile.values[_BAND] * rows, tile.values[_CHUNK] * columns
                    corner = tile.at(down.axis, top).at(across.axis, left)
                    self._tile(corner, rows.at_most(height - top), columns.at_most(width - left))

    def _allocate(self, rows: Value, columns: Value) -> None:
        builder, down, across = self.builder, self.found.down, self.found.across
        self.pitch = columns + across.halo
        self.plane = (
            divided_up((rows + down.halo) * self.pitch + self.slack, self.lanes) * self.lanes
        )
        """The size of the copy's part for one remainder of the row and one of the column."""
        largest = self.sums_stride + down.halo * (self.widest + across.halo)
        size = (largest + self.lanes) * self.phases + self.slack
        self.copy = builder.scratch(self.dtype, size).named("copy")
        self.sorted = builder.scratch(self.dtype, size).named("sorted")
        self.sums = builder.scratch(
            self.dtype, self.sums_stride * self.found.filters + self.slack
        ).named("sums")

    def _tile(self, corner: Point, rows: Value, columns: Value) -> None:
        builder, found, down, across = self.builder, self.found, self.found.down, self.found.across
        length = rows * self.pitch - across.halo
        if found.channels:
            size = builder.constant(self.sums_stride * found.filters)
            self._fill(self.sums, size, self.empty)
        with self._channels(corner) as point:
            self._copy(point, rows, columns)
            taps: _Taps = [(down.tap, down.taps, partial(self._row_tap, 1))]
            planes = down.stride
            if found.weight is None and down.taps > 1:
                # Each result replaces a row that no later one reads.
                taps = [(down.tap, down.taps, partial(self._row_tap, across.stride))]
                unsorted = rows * self.pitch * across.stride
                self._reduce(point, taps, self.copy, self.copy, unsorted, adds=False)
                taps, planes = [], 1
            source = self._sort_columns(self.plane * planes) if across.stride > 1 else self.copy
            taps = [*taps, (across.tap, across.taps, self._column_tap)]
            self._reduce(point, taps, source, self.sums, length, adds=bool(found.channels))
        self._epilogue(corner, rows, columns)

    @contextmanager
    def _channels(self, point: Point) -> Generator[Point]:
        with ExitStack() as stack:
            for axis, extent in self.found.channels:
                loop = stack.enter_context(self.builder.loop("channel", 0, point.index(extent)))
                point = point.at(axis, loop.index)
            yield point.branch()
            if self.found.channels:
                self.builder.checkpoint(self.plane)

    def _row(self, row: Value, phases: int) -> Value:
        """Gives the offset of a row of the copy, where it holds that many phases of columns."""
        step, phase = _divided(row, self.found.down.stride)
        return phase * (self.plane * phases) + step * (self.pitch * phases)

    def _row_tap(self, phases: int, tap: Value) -> Value:
        return self._row(tap * self.found.down.dilation, phases)

    def _column_tap(self, tap: Value) -> Value:
        step, phase = _divided(tap * self.found.across.dilation, self.found.across.stride)
        return phase * (self.plane * self.found.down.stride) + step

    def _fill(self, buffer: Value, length: Value, vector: Value) -> None:
        with self.builder.loop("i", 0, length, self.lanes * _FILLED_AT_ONCE) as loop:
            for number in range(_FILLED_AT_ONCE):
                self.builder.store(vector, buffer, loop.index + number * self.lanes)

    def _copy(self, corner: Point, rows: Value, columns: Value) -> None:
        builder, down, across = self.builder, self.found.down, self.found.across
        operand, lanes = self.found.operand, self.lanes
        top, left = (corner.values[slide.axis] * slide.stride for slide in (down, across))
        bottom = top + (rows - 1) * down.stride + down.span
        right = left + (columns - 1) * across.stride + across.span
        first, last = operand.columns.clip(left, right, corner)
        padding = builder.splat(self.evaluator.value(operand.padding, corner), lanes)
        self._fill(self.copy, self.plane * self.phases, padding)
        middle = last - ((last - first) & (lanes - 1))
        with (
            builder.only_if((first < last) & (corner.index(minimum(0, *operand.rows.others)) >= 0)),
            builder.loop("row", *operand.rows.clip(top, bottom, corner)) as row,
        ):
            line = builder.advance(self.copy, self._row(row.index - top, across.stride) - left)
            point = corner.at(down.axis, row.index)
            with builder.loop("i", first, middle, lanes) as loop:
                at = point.across(across.axis, loop.index, lanes)
                builder.store(self.evaluator.lanes_of(operand.element, at), line, loop.index)
            with builder.only_if(middle < last):
                # What follows is padding, or a row that has yet to be copied.
                mask = point.first_lanes(last - middle, lanes)
                at = point.across(across.axis, middle, lanes, mask)
                tail = mask.select(self.evaluator.lanes_of(operand.element, at), padding)
                builder.store(tail, line, middle)

    def _sort_columns(self, length: Value) -> Value:
        builder, stride = self.builder, self.found.across.stride
        with builder.loop("i", 0, length, self.lanes) as loop:
            run = builder.load(self.copy, loop.index * stride, self.lanes * stride)
            for phase in range(stride):
                picked = builder.shuffle(run, run, range(phase, run.lanes, stride))
                part = builder.advance(self.sorted, self.plane * (self.found.down.stride * phase))
                builder.store(picked, part, loop.index)
        return self.sorted

    def _reduce(
        self, point: Point, taps: _Taps, source: Value, sums: Value, length: Value, adds: bool
    ) -> None:
        """Combines the taps of a run of `source`. If it `adds`, it starts from `sums`."""
        builder, found, lanes = self.builder, self.found, self.lanes
        filters = found.filters if found.weight else 1
        together = max(n for n in range(1, _MOST_FILTERS_AT_ONCE + 1) if filters % n == 0)
        # Several filters share each vector that is read, which then needs a register.
        if together > 1:
            registers = self.evaluator.target.vector_registers
            vectors = min((registers - 1) // (together + 1), _MOST_VECTORS)
        else:
            vectors = _MOST_VECTORS if found.weight else _MOST_VECTORS // 2
        places = [f * self.sums_stride + v * lanes for f in range(together) for v in range(vectors)]

        def combine(at: Point, taps: _Taps, run: Value, totals: list[Value]) -> list[Value]:
            if taps:
                (axis, count, offset), *inner = taps
                is_first = totals[0] is self.empty and not (inner or found.weight)
                if is_first:
                    totals = [builder.load(run, place, lanes) for place in places]
                with builder.loop("tap", int(is_first), count, carried=totals) as tap:
                    moved = builder.advance(run, offset(tap.index))
                    tap.carried = combine(at.at(axis, tap.index), inner, moved, tap.carried)
                return tap.carried
            read = [builder.load(run, v * lanes, lanes) for v in range(vectors)]
            combined: list[Value] = []
            for f in range(together):
                own = at.at(found.filter, group.index + f)
                weight = found.weight and self.evaluator.value(found.weight, own)
                pairs = zip(totals[f * vectors :], read, strict=False)
                combined += [accumulated(self.reducer, total, x, weight) for total, x in pairs]
            return combined

        with (
            builder.loop("filters", 0, filters, together) as group,
            builder.loop("i", 0, length, vectors * lanes) as loop,
        ):
            block = builder.advance(sums, group.index * self.sums_stride + loop.index)
            totals = [builder.load(block, place, lanes) if adds else self.empty for place in places]
            totals = combine(point, taps, builder.advance(source, loop.index), totals)
            for total, place in zip(totals, places, strict=True):
                builder.store(total, block, place)

    def _epilogue(self, corner: Point, rows: Value, columns: Value) -> None:
        builder, found, axis = self.builder, self.found, self.found.across.axis
        epilogue, finished = found.nest.epilogue(found.reduction, axis)
        interior = Interior.of(epilogue, axis)
        top, left = corner.values[found.down.axis], corner.values[axis]
        with (
            builder.loop("filter", 0, found.filters) as filter,
            builder.loop("row", 0, rows) as row,
        ):
            start = filter.index * self.sums_stride + row.index * self.pitch
            line = builder.advance(self.sums, start - left)

            def write(expr: te.Expr, at: Point) -> None:
                at.known[finished] = builder.load(line, at.values[axis], at.lanes)
                self.evaluator.write(expr, at)

            point = corner.at(found.filter, filter.index).at(found.down.axis, top + row.index)
            interior.sweep(self.evaluator, left, left + columns, point, write)


def accumulated(reducer: str, total: Value, element: Value, weight: Value | None) -> Value:
    if weight is None:
        return total.builder.apply(REDUCERS[reducer], total, element)
    if total.dtype.is_float:
        return total.builder.apply("fma", element, weight, total)
    return total + element * weight


def _divided(whole: Value, divisor: int) -> tuple[Value, Value]:
    """Gives the quotient and the remainder of a number that is not negative."""
    if divisor > 1 and divisor.bit_count() == 1:
        return whole >> (divisor.bit_length() - 1), whole & (divisor - 1)
    return whole / divisor, whole % divisor


def _even_parts(whole: Value, most: Value) -> tuple[Value, Value]:
    """Gives the fewest parts of up to `most` that make `whole`, and their size. Neither is 0."""
    count = divided_up(whole.at_least(1), most)
    return count, divided_up(whole.at_least(1), count)
