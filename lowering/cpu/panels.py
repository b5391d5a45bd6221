"""The right operand of a tile product: a block of it, packed ahead, read in place or copied."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from anyshape.analysis.contraction import Contraction, Loops
from anyshape.analysis.value_ranges import fits
from anyshape.dialects import te
from anyshape.dialects.dim import Axis, Dim, product
from anyshape.dialects.dtypes import DType
from anyshape.lowering.cpu.blocks import Span
from anyshape.lowering.cpu.register_tile import Panels, Tile
from anyshape.lowering.cpu.transpose import transposed
from anyshape.lowering.elements.evaluate import Evaluator
from anyshape.lowering.elements.indexing import Point, divided_up, unravel
from anyshape.lowering.elements.nest import offset_of, stride_along
from anyshape.lowering.kernel_builder import Value
from anyshape.lowering.target import Target

_STEPS_AHEAD = 32
"""How far ahead a lone strip fetches. It waits for memory whatever it does."""


def narrowed(operand: te.Expr, dtype: DType) -> te.Expr:
    """Casts `operand` to a type that holds it, or undoes its widening from that type."""
    if isinstance(operand, te.Cast) and operand.value.dtype is dtype:
        return operand.value
    return te.cast(operand, dtype)


def fits_16_bits(operand: te.Expr) -> bool:
    """Whether `operand` is an i32 that always fits 16 bits, such as the difference of two bytes."""
    return operand.dtype is DType.i32 and fits(operand, *DType.i16.limits)


def packed_operand(contraction: Contraction, target: Target) -> te.Packed | None:
    """Gives the right operand if it is whole panels, in a format that this target's tile reads."""
    right = contraction.right
    packed = right.value if isinstance(right, te.Cast) else right
    if not isinstance(packed, te.Packed):
        return None
    tile = Tile.reading(target, contraction.sum.dtype, packed.format)
    left_fits = tile.operands is tile.sums or fits(contraction.left, *tile.operands.limits)
    depth = dict(contraction.depth)
    axes, shape = [*depth, contraction.columns], packed.format.panel_shape([*depth.values()])
    is_whole = (
        packed.at == tuple(axis.dim for axis in axes)
        and all(set(axes).isdisjoint(index.axes) for index in packed.batch)
        and te.source_of(packed.load).shape[-len(shape) :] == shape
        and contraction.depth[-1][1] % tile.step == 0
    )
    return packed if packed.format == tile.format and left_fits and is_whole else None


@dataclass
class RightOperand:
    evaluator: Evaluator
    tile: Tile
    element: te.Expr
    depth: Loops
    column: Axis
    n: Dim

    @cached_property
    def row_stride(self) -> Dim | None:
        """The distance between the rows, if the operand is a plain matrix in memory."""
        if not isinstance(self.element, te.Load) or len(self.depth) != 1:
            return None
        stride = stride_along(offset_of(self.element), self.depth[0][0])
        is_plain = self._runs_along(self.column) and stride is not None and not stride.axes
        return stride if is_plain else None

    def in_panels(
        self, packed: te.Packed, point: Point, columns: Span, depth: Span, strips: Value
    ) -> Panels:
        """Gives a block of packed weights. Those come from memory, so `ahead` is the next block."""
        builder, width, source = point.builder, self.tile.width, te.source_of(packed.load)
        k, count = point.index(product(n for _, n in self.depth)), divided_up(columns.length, width)
        origin = dict.fromkeys([*dict(self.depth), self.column], Dim.of(0))
        corner = point.index(offset_of(packed.load).substitute(origin)) + columns.start * k
        here, stride = corner + depth.start * width, k * width
        following = depth.stop.equals(k).select(
            corner + count * stride, here + depth.length * width
        )
        following = (following < point.index(source.type.count)).select(following, here)
        ahead = strips.equals(1).select(here + _STEPS_AHEAD * width, following)
        full = builder.constant(width)
        b, ahead = (builder.advance(self.evaluator.buffers[source], at) for at in (here, ahead))
        return Panels(b, count, stride, full, ahead, stride, divided_up(full, strips))

    def in_place(self, point: Point, columns: Span, depth: Span) -> Panels:
        """Gives the whole panels of a block of a plain matrix, for a tile of few rows."""
        builder, load, width = point.builder, self.element, self.tile.width
        assert isinstance(load, te.Load) and self.row_stride is not None
        corner = point.at(self.column, columns.start).at(self.depth[0][0], depth.start)
        b = builder.advance(
            self.evaluator.buffers[te.source_of(load)], corner.index(offset_of(load))
        )
        stride, zero = point.index(self.row_stride), builder.constant(0)
        return Panels(b, columns.length / width, builder.constant(width), stride, b, zero, zero)

    def copied(self, point: Point, columns: Span, depth: Span, memory: Value) -> Panels:
        """Packs a block by evaluating the operand. `memory` has room for whole vectors of depth."""
        builder, width = point.builder, self.tile.width
        is_transposed = len(self.depth) == 1 and self._runs_along(self.depth[0][0])
        copy = self._copy_squares if is_transposed else self._copy_rows
        stride = copy(point, columns, depth, memory) * width
        b, count = builder.advance(memory, 0, readonly=True), divided_up(columns.length, width)
        zero = builder.constant(0)
        return Panels(b, count, stride, builder.constant(width), b, zero, zero)

    def fetching(
        self, panels: Panels, point: Point, columns: Span, depth: Span, strip: Value
    ) -> Panels:
        """Has each strip fetch one column of every panel in the next block of a transposed matrix.

        A plain matrix needs none, since its copy reads in long runs.
        """
        builder, load, width = point.builder, self.element, self.tile.width
        if (
            not isinstance(load, te.Load)
            or len(self.depth) != 1
            or load.dtype is not panels.b.dtype
        ):
            return panels
        (step, extent), offset = self.depth[0], offset_of(load)
        across = stride_along(offset, self.column)
        if across is None or across.axes or stride_along(offset, step) != 1:
            return panels
        is_last = depth.stop.equals(point.index(extent))
        corner = point.at(self.column, is_last.select(columns.stop, columns.start))
        corner = corner.at(step, is_last.select(0, depth.stop))
        apart, fetches = point.index(across), (strip < width).cast(DType.i64)
        start = corner.index(offset) + strip.at_most(width - 1) * apart
        ahead = builder.advance(self.evaluator.buffers[te.source_of(load)], start, readonly=True)
        return panels._replace(ahead=ahead, ahead_stride=apart * width, pace=fetches)

    def _copy_rows(self, point: Point, columns: Span, depth: Span, memory: Value) -> Value:
        """Packs one row of a panel at a time, and gives the number of rows in a panel."""
        builder, width = point.builder, self.tile.width

        def pack(first: Value, k: Value, mask: Value | None = None) -> None:
            at = unravel(depth.start + k, self.depth, point).across(self.column, first, width, mask)
            for packed in self._in_panels:
                source = self.evaluator.buffers[te.source_of(packed.load)]
                offset = at.index(offset_of(packed.load), first_lane=True)
                at.known[packed] = builder.load(source, offset, width)
            place = (first - columns.start) * depth.length + k * width
            builder.store(self.evaluator.lanes_of(self.element, at), memory, place)

        has_tail = self.n % width != 0
        whole = columns.stop - columns.length % width if has_tail else columns.stop
        across, down = ("column", columns.start, whole, width), ("k", 0, depth.length, 1)
        # The inner loop is the one along which B's elements are neighbours.
        if self._runs_along(self.column):
            with builder.loop(*down) as k, builder.loop(*across) as column:
                pack(column.index, k.index)
        else:
            with builder.loop(*across) as column, builder.loop(*down) as k:
                pack(column.index, k.index)
        if has_tail:
            with builder.only_if(whole < columns.stop), builder.loop(*down) as k:
                pack(whole, k.index, point.first_lanes(columns.stop - whole, width))
        return depth.length

    @cached_property
    def _in_panels(self) -> list[te.Packed]:
        """The matrices of which a row of our panel is a row of theirs, such as codes and scales."""
        nodes = list(self.element.walk())
        if any(isinstance(node, te.When | te.Binder) for node in nodes):
            return []
        return [
            node
            for node in nodes
            if isinstance(node, te.Packed)
            and (node.format.width, node.format.group) == (self.tile.width, 1)
            and node.at[-1] == self.column.dim
            and all(self.column not in index.axes for index in (*node.batch, *node.at[:-1]))
        ]

    def _copy_squares(self, point: Point, columns: Span, depth: Span, memory: Value) -> Value:
        """Packs by transposing squares in registers, and gives the number of rows in a panel."""
        builder, width, ((axis, extent),) = point.builder, self.tile.width, self.depth
        lanes = self.tile.target.lanes(self.tile.sums)
        height = divided_up(depth.length, lanes) * lanes
        whole = depth.length - depth.length % lanes

        def pack(j: Value, k: Value, mask: Value | None = None) -> None:
            square: list[Value] = []
            for lane in range(lanes):
                # The last panel is filled up with the last column.
                at = point.at(self.column, (columns.start + j + lane).at_most(columns.stop - 1))
                at = at.across(axis, depth.start + k, lanes, mask)
                square.append(self.evaluator.lanes_of(self.element, at))
            corner = builder.advance(memory, (j & -width) * height + (j & (width - 1)) + k * width)
            for row, vector in enumerate(transposed(square)):
                builder.store(vector, corner, row * width)

        with builder.loop("column", 0, divided_up(columns.length, width) * width, lanes) as j:
            with builder.loop("k", 0, whole, lanes) as k:
                pack(j.index, k.index)
            if extent % lanes != 0:
                with builder.only_if(whole < depth.length):
                    pack(j.index, whole, point.first_lanes(depth.length - whole, lanes))
        return height

    def _runs_along(self, axis: Axis) -> bool:
        """Whether some matrix that the operand reads has its neighbours along `axis`."""
        loads, depth = self.element.loads, dict(self.depth).keys()
        matrices = [load for load in loads if self.column in load.axes and load.axes & depth]
        return any(stride_along(offset_of(load), axis) == 1 for load in matrices)
