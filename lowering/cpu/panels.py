"""The right operand of a matrix product: how it is packed, and how a block of it is got."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from anyshape.analysis.contraction import Contraction
from anyshape.dialects import te
from anyshape.dialects.dim import Dim, Facts, flat_index, product
from anyshape.dialects.dtypes import DType
from anyshape.lowering.cpu.blocks import MOST_DEPTH, Span, least_columns
from anyshape.lowering.cpu.register_tile import Panels, Tile
from anyshape.lowering.cpu.transpose import transpose_square
from anyshape.lowering.elements.evaluate import Evaluator
from anyshape.lowering.elements.indexing import Point, divided_up, unravel
from anyshape.lowering.elements.nest import offset_of, stride_along
from anyshape.lowering.kernel_builder import Value
from anyshape.lowering.target import Target

_STEPS_AHEAD = 32
"""How far ahead a lone strip fetches. It waits for memory whatever it does."""
_PANELS_AHEAD = 8
"""The same, along the rows of a matrix that is read in place."""


def panel_indices(tile: Tile, column: Dim, depth: Sequence[Dim]) -> tuple[Dim, ...]:
    """Where an element of a matrix is, once it is packed into panels."""
    panel, lane = column // tile.width, column % tile.width
    if tile.is_paired:
        return panel, *depth[:-1], depth[-1] // 2, lane, depth[-1] % 2
    return panel, *depth, lane


def panel_shape(tile: Tile, depth: Sequence[Dim]) -> tuple[Dim, ...]:
    if tile.is_paired:
        return *depth[:-1], depth[-1] // 2, Dim.of(tile.width), Dim.of(2)
    return *depth, Dim.of(tile.width)


def stored(tile: Tile, operand: te.Expr) -> te.Expr:
    """`operand` in the type in which the tile reads it."""
    if isinstance(operand, te.Cast) and operand.value.dtype is tile.weights:
        return operand.value
    return te.cast(operand, tile.operands)


def fits_16_bits(operand: te.Expr) -> bool:
    """Whether it is an i32 that always fits 16 bits, such as the difference of two bytes."""

    def magnitude(expr: te.Expr) -> float:
        match expr:
            case te.Const(value=value):
                return max(value, -value - 1)
            case te.Cast(value=value) if value.dtype.kind in "iu":
                return value.dtype.limits[1]
            case te.Call(primitive="add" | "sub", args=args):
                return sum(magnitude(arg) + 1 for arg in args)
            case te.When():
                return max(map(magnitude, expr.children))
            case _:
                return expr.dtype.limits[1]

    return operand.dtype is DType.i32 and magnitude(operand) <= DType.i16.limits[1]


def tile_for(contraction: Contraction, columns: Dim, target: Target) -> Tile:
    """One for 16-bit panels only where the right operand is stored in such."""
    tile = plain = Tile(target, contraction.sum.dtype)
    right = contraction.right
    if fits_16_bits(contraction.left):
        tile = replace(plain, is_narrow=True)
    elif isinstance(right, te.Cast) and right.value.dtype.is_half and plain.sums is DType.f32:
        tile = replace(plain, half=right.value.dtype)
    return plain if packed_start(contraction, columns, tile) is None else tile


def packed_start(contraction: Contraction, columns: Dim, tile: Tile) -> Dim | None:
    """Where the first panel is, if the right operand is stored in panels."""
    right, extents = stored(tile, contraction.right), [n for _, n in contraction.depth]
    shape = panel_shape(tile, extents)
    if not isinstance(right, te.Load) or te.source_of(right).shape[-len(shape) :] != shape:
        return None
    at = panel_indices(tile, contraction.columns.dim, [axis.dim for axis, _ in contraction.depth])
    start = offset_of(right) - flat_index(at, [columns, *shape])
    start = Facts().inside(contraction.columns, columns).simplify(start)
    is_whole = extents[-1] % tile.step == 0 and start.divided_exactly(product(shape)) is not None
    inner = {contraction.columns, *dict(contraction.depth)}
    return start if (is_whole or product(shape) == 0) and inner.isdisjoint(start.axes) else None


@dataclass
class RightOperand:
    evaluator: Evaluator
    contraction: Contraction
    tile: Tile
    n: Dim

    @cached_property
    def start(self) -> Dim | None:
        return packed_start(self.contraction, self.n, self.tile)

    @cached_property
    def row_stride(self) -> Dim | None:
        """If it is a plain matrix in memory, the distance between its rows."""
        right, depth = self.contraction.right, self.contraction.depth
        if self.start is not None or not isinstance(right, te.Load) or len(depth) != 1:
            return None
        stride = stride_along(offset_of(right), depth[0][0])
        is_plain = self.has_rows and stride is not None and not stride.axes
        return stride if is_plain else None

    def in_panels(self, point: Point, columns: Span, depth: Span, strips: Value) -> Panels:
        """A block of packed weights. Those come from memory, so `ahead` is the next block."""
        builder, width, right = point.builder, self.tile.width, self.contraction.right
        load = stored(self.tile, right)
        assert isinstance(load, te.Load) and self.start is not None
        k = point.index(product(n for _, n in self.contraction.depth))
        count = divided_up(columns.length, width)
        stride, buffer = k * width, self.evaluator.buffers[te.source_of(load)]
        corner = point.index(self.start) + columns.start * k
        here = corner + depth.start * width
        following = depth.stop.equals(k).select(
            corner + count * stride, here + depth.length * width
        )
        following = (following < point.index(te.source_of(load).type.count)).select(following, here)
        ahead = strips.equals(1).select(here + _STEPS_AHEAD * width, following)
        full = builder.constant(width)
        b, ahead = (builder.advance(buffer, offset) for offset in (here, ahead))
        return Panels(b, count, stride, full, ahead, divided_up(full, strips))

    def in_place(self, point: Point, columns: Span, depth: Span) -> Panels:
        """The whole panels of a block of a plain matrix, for a tile of few rows."""
        builder, right, width = point.builder, self.contraction.right, self.tile.width
        assert isinstance(right, te.Load) and self.row_stride is not None
        at = point.at(self.contraction.columns, columns.start)
        corner = at.at(self.contraction.depth[0][0], depth.start).index(offset_of(right))
        b = builder.advance(self.evaluator.buffers[te.source_of(right)], corner)
        stride, ahead = point.index(self.row_stride), builder.advance(b, _PANELS_AHEAD * width)
        return Panels(b, columns.length / width, builder.constant(width), stride, ahead, stride)

    def copied(self, point: Point, columns: Span, depth: Span) -> Panels:
        """Packs a block by evaluating the operand, whatever its expression."""
        builder, contraction, width = point.builder, self.contraction, self.tile.width
        size = MOST_DEPTH * least_columns(self.tile)
        packed = builder.scratch(self.tile.operands, size).named("panels")

        def pack(first: Value, k: Value, mask: Value | None = None) -> None:
            at = unravel(depth.start + k, contraction.depth, point)
            at = at.across(contraction.columns, first, width, mask)
            place = (first - columns.start) * depth.length + k * width
            builder.store(self.evaluator.lanes_of(contraction.right, at), packed, place)

        has_tail = self.n % width != 0
        whole = columns.stop - columns.length % width if has_tail else columns.stop
        done = self._transposed(point, Span(columns.start, whole - columns.start), depth, packed)
        across, down = ("column", columns.start, whole, width), ("k", done, depth.length, 1)
        # The inner loop is the one along which B's elements are neighbours.
        if self.has_rows:
            with builder.loop(*down) as k, builder.loop(*across) as column:
                pack(column.index, k.index)
        else:
            with builder.loop(*across) as column, builder.loop(*down) as k:
                pack(column.index, k.index)
        if has_tail:
            with builder.only_if(whole < columns.stop), builder.loop("k", 0, depth.length) as k:
                pack(whole, k.index, point.first_lanes(columns.stop - whole, width))
        b, count = builder.advance(packed, 0, readonly=True), divided_up(columns.length, width)
        return Panels(
            b, count, depth.length * width, builder.constant(width), b, builder.constant(0)
        )

    def _transposed(self, point: Point, columns: Span, depth: Span, packed: Value) -> Value:
        """Packs whole squares of a matrix that is stored by columns, and gives their depth."""
        builder, right, (k, _) = point.builder, self.contraction.right, self.contraction.depth[0]
        if not isinstance(right, te.Load) or len(self.contraction.depth) > 1:
            return builder.constant(0)
        stride = stride_along(offset := offset_of(right), self.contraction.columns)
        if stride is None or stride.axes or stride_along(offset, k) != 1:
            return builder.constant(0)
        width, lanes = self.tile.width, self.tile.target.lanes(right.dtype)
        done = depth.length - depth.length % lanes
        with (
            builder.loop("j", 0, columns.length, lanes) as j,
            builder.loop("k", 0, done, lanes) as i,
        ):
            at = point.at(self.contraction.columns, columns.start + j.index)
            corner = at.at(k, depth.start + i.index).index(offset)
            source = builder.advance(self.evaluator.buffers[te.source_of(right)], corner)
            place = j.index / width * width * depth.length + j.index % width + i.index * width
            target = builder.advance(packed, place)
            transpose_square(source, point.index(stride), target, builder.constant(width), lanes)
        return done

    @property
    def has_rows(self) -> bool:
        loads = (node for node in self.contraction.right.walk() if isinstance(node, te.Load))
        return any(stride_along(offset_of(load), self.contraction.columns) == 1 for load in loads)
