"""The tile product: the inner loops of every matrix product, convolution and attention.

B comes in panels, in a `te.Format`. For a few rows of A and one panel, the whole tile of C stays in
registers while the loop runs down the panel. A is read where it lies: a table says where each row
starts, and another lists the pieces of a row, such as the taps of a convolution.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from xdsl.dialects.builtin import i64

from anyshape.dialects import kernel, te
from anyshape.dialects.dtypes import DType
from anyshape.lowering.cpu import byte_pairs
from anyshape.lowering.kernel_builder import KernelBuilder, Value
from anyshape.lowering.target import Target

MOST_PANELS_IN_A_TILE = 4
_UNROLL = 4
_STEPS_PER_PREFETCH = 4
NARROW_FORMATS = {
    # Storage and sums: the type that is multiplied, and the group of x86's instruction for that.
    (DType.f16, DType.f32): (DType.f32, 1),
    (DType.bf16, DType.f32): (DType.f32, 1),
    (DType.i16, DType.i32): (DType.i16, 2),
    (DType.i8, DType.i32): (DType.i16, 2),
    (DType.ui8, DType.i32): (DType.i16, 2),
}


@dataclass(frozen=True)
class Tile:
    target: Target
    format: te.Format
    operands: DType
    """The type of A, and of B once it is loaded."""
    sums: DType

    @staticmethod
    def of(target: Target, sums: DType, storage: DType | None = None) -> Tile:
        """Gives the tile for panels of `storage` if there is one, and else for those of `sums`."""
        width = target.panel_width(sums)
        if storage is None or (storage, sums) not in NARROW_FORMATS:
            return Tile(target, te.Format(sums, width, 1), sums, sums)
        operands, group = NARROW_FORMATS[storage, sums]
        return Tile(
            target, te.Format(storage, width, group if target.is_x86 else 1), operands, sums
        )

    @staticmethod
    def of_bytes(target: Target) -> Tile | None:
        """Gives the tile that multiplies bytes without widening them, if the processor can."""
        format = te.Format(DType.i8, target.panel_width(DType.i32), byte_pairs.QUAD)
        operands = target.byte_dot or (DType.ui8 if target.has_byte_pairs else None)
        return operands and Tile(target, format, operands, DType.i32)

    @staticmethod
    def reading(target: Target, sums: DType, format: te.Format | None) -> Tile:
        """Gives the tile for panels in `format` if there is one, and else the nearest."""
        if (tile := Tile.of_bytes(target)) and (tile.format, tile.sums) == (format, sums):
            return tile
        return Tile.of(target, sums, format and format.storage)

    @property
    def multiplies_bytes(self) -> bool:
        return self.format.group == byte_pairs.QUAD

    @property
    def can_overflow(self) -> bool:
        """Whether it sums in 16 bits, except at the steps that `flag_overflows` finds."""
        return self.multiplies_bytes and self.target.byte_dot is None

    @property
    def step(self) -> int:
        """What the length of each piece of a row must be a multiple of."""
        return byte_pairs.STEP if self.can_overflow else self.format.group

    @property
    def width(self) -> int:
        return self.format.width

    @property
    def rows(self) -> int:
        """A group's product needs a register of its own before it is added, and pairs need more."""
        if self.format.group == 1 or self.target.vector_registers > 16:
            return self.target.tile_rows
        return self.target.tile_rows - (2 if self.can_overflow else 1)

    @property
    def few_rows(self) -> int:
        """Up to this height, one panel has too few sums to hide the latency of each."""
        return self.rows // 2

    def panels(self, height: int) -> int:
        """Gives the number of panels that a tile of that height runs down side by side."""
        if self.can_overflow:
            return 1
        most = MOST_PANELS_IN_A_TILE if height == 1 else 2
        fits = (height + 1) * most * 2 < self.target.vector_registers
        return most if height <= self.few_rows and (fits or height == 1) else 1


class Strip(NamedTuple):
    """Up to a tile's rows of A."""

    a: Value
    starts: Value
    """Where in `a` each row starts."""
    pieces: Value
    """The offset from a row's start, then the length, of each run of consecutive elements."""
    piece_count: Value
    rows: Value


class Panels(NamedTuple):
    """A block of B."""

    b: Value
    panel_count: Value
    panel_stride: Value
    depth_stride: Value
    """Only tiles of few rows heed it. For the others it is the width of a panel."""
    ahead: Value
    """Other panels to fetch meanwhile, slowly enough to hide behind the arithmetic."""
    ahead_stride: Value
    """The distance between those."""
    pace: Value
    """How many of their elements for each step along the depth. A constant 0 fetches none."""


class Sums(NamedTuple):
    """A block of C, with room for whole tiles."""

    c: Value
    row_stride: Value
    accumulates: Value
    """0 to overwrite them."""


class Flags(NamedTuple):
    """For each panel of a block, how many products of each step can be summed in 16 bits."""

    flags: Value
    steps: Value


def strip_function(name: str, tile: Tile) -> kernel.FuncOp:
    """Builds `tile_product` for a strip of any height.

    It takes `*strip, *panels, *sums`, and then what `flag_overflows` gives.
    """
    read = (tile.operands, tile.format.storage, DType.i64)
    a, b, table = (kernel.BufferType((dtype, True)) for dtype in read)
    types = {"a": a, "b": b, "ahead": b, "starts": table, "pieces": table}
    types["c"] = kernel.BufferType((tile.sums, False))
    types["flags"] = kernel.BufferType((byte_pairs.FLAG, False))
    keys = [*Strip._fields, *Panels._fields, *Sums._fields]
    if tile.can_overflow:
        keys += Flags._fields
    builder = KernelBuilder(name, [(key, types.get(key, i64)) for key in keys])
    given = dict(zip(keys, builder.parameters, strict=True))
    strip = Strip._make(given[key] for key in Strip._fields)
    panels = Panels._make(given[key] for key in Panels._fields)
    sums = Sums._make(given[key] for key in Sums._fields)
    flags = Flags._make(given[key] for key in Flags._fields) if tile.can_overflow else None
    for height in range(tile.rows, 0, -1):
        with builder.only_if(strip.rows.equals(height)):
            rows = [builder.advance(strip.a, builder.load(strip.starts, i)) for i in range(height)]
            tile_product(tile, rows, strip, panels, sums, flags)
    return builder.finish()


def flag_overflows(
    tile: Tile, panels: Panels, depth: Value, rows: Value, most: int
) -> Flags | tuple[()]:
    """Scans a block of B that has up to `most` elements, if the tile needs that."""
    if not tile.can_overflow:
        return ()
    builder, size, steps = depth.builder, tile.step * tile.width, depth / tile.step
    flags = builder.scratch(byte_pairs.FLAG, most // size).named("flags")
    with (
        builder.only_if(rows > tile.few_rows),
        builder.loop("panel", 0, panels.panel_count) as panel,
        builder.loop("step", 0, steps) as step,
    ):
        b = builder.advance(panels.b, panel.index * panels.panel_stride)
        flag = byte_pairs.flag_of(builder.advance(b, step.index * size), tile.width // 2)
        builder.store(flag, builder.advance(flags, panel.index * steps), step.index)
    return Flags(flags, steps)


def tile_product(
    tile: Tile,
    a_rows: Sequence[Value],
    depth: Strip | Value,
    panels: Panels,
    sums: Sums,
    flags: Flags | None = None,
) -> None:
    """Emits `sums (+)= a_rows @ panels`, where `depth` is a row's length or has its pieces."""
    builder, lanes, height = sums.c.builder, tile.target.lanes(tile.sums), len(a_rows)
    across, zero = tile.panels(height), builder.constant(0)
    with builder.loop("panel", 0, panels.panel_count, across) as panel:
        # A wide tile that runs out of panels takes the last one again.
        others = [(panel.index + i).at_most(panels.panel_count - 1) for i in range(1, across)]
        columns = range(0, across * tile.width, lanes)
        parts = [builder.constant(0, tile.sums, lanes)] * (height * len(columns))
        down = partial(_down_panels, tile, a_rows, panels, [panel.index, *others])
        if flags is not None:
            down = partial(_down_flagged_panel, tile, a_rows, panels, panel.index, flags)
        if isinstance(depth, Value):
            parts = down(zero, depth, zero, parts)
        else:
            with builder.loop("piece", 0, depth.piece_count, 1, [zero, *parts]) as piece:
                done, *parts = piece.carried
                start, length = (builder.load(depth.pieces, piece.index * 2 + i) for i in range(2))
                parts = down(start, length, done, parts)
                piece.carried = [done + length, *parts]
            parts = piece.carried[1:]

        corner = builder.advance(sums.c, panel.index * tile.width)
        c_rows = [builder.advance(corner, sums.row_stride * row) for row in range(height)]
        places = [(c_row, column) for c_row in c_rows for column in columns]
        with builder.only_if(sums.accumulates.differs(0)):
            for place, part in zip(places, parts, strict=True):
                builder.store(builder.load(*place, lanes) + part, *place)
        with builder.only_if(sums.accumulates.equals(0)):
            for place, part in zip(places, parts, strict=True):
                builder.store(part, *place)


def _down_panels(
    tile: Tile,
    a_rows: Sequence[Value],
    panels: Panels,
    numbers: Sequence[Value],
    start: Value,
    length: Value,
    done: Value,
    parts: list[Value],
) -> list[Value]:
    """Adds one piece of the rows to the tile. `done` is the depth of the pieces before it."""
    builder, group = start.builder, tile.format.group
    vector, prefetches = parts[0].lanes * group, panels.pace.constant != 0
    stride = panels.depth_stride if len(a_rows) <= tile.few_rows else builder.constant(tile.width)
    firsts = [builder.advance(panels.b, number * panels.panel_stride) for number in numbers]
    aheads = [builder.advance(panels.ahead, number * panels.ahead_stride) for number in numbers]

    def advance(k: Value, steps: int, parts: list[Value]) -> list[Value]:
        depth = k + (done - start)
        a_columns = [builder.advance(row, k) for row in a_rows]
        b_rows = [builder.advance(first, depth * stride) for first in firsts]
        for step in range(steps):
            if prefetches and step % _STEPS_PER_PREFETCH == 0:
                for ahead in aheads:
                    builder.prefetch(ahead, (depth + step) * panels.pace)
            b = [
                builder.load(b_row, step * tile.width + offset, vector)
                for b_row in b_rows
                for offset in (0, vector)
            ]
            b = b if tile.multiplies_bytes else [x.cast(tile.operands) for x in b]
            before, parts = iter(parts), []
            for a_column in a_columns:
                a = builder.load(a_column, step, group)
                if group > 1:
                    a = builder.shuffle(a, a, [lane % group for lane in range(vector)])
                parts += [_multiply_add(a, b_vector, next(before)) for b_vector in b]
        return parts

    rest = start
    # Only whole strips are worth unrolling. LLVM would regroup integer sums, and spill them.
    if len(a_rows) == tile.rows and tile.sums.is_float:
        rest = start + (length & -_UNROLL)
        with builder.loop("k", start, rest, _UNROLL, parts) as k:
            k.carried = advance(k.index, _UNROLL, k.carried)
        parts = k.carried
    with builder.loop("k", rest, start + length, group, parts) as k:
        k.carried = advance(k.index, 1, k.carried)
    return k.carried


def _down_flagged_panel(
    tile: Tile,
    a_rows: Sequence[Value],
    panels: Panels,
    panel: Value,
    flags: Flags,
    start: Value,
    length: Value,
    done: Value,
    parts: list[Value],
) -> list[Value]:
    """Adds one piece of the rows to a tile that can overflow. Few rows would not repay a scan."""
    builder, first = start.builder, panel * panels.panel_stride
    rows, b = [builder.advance(row, start) for row in a_rows], builder.advance(panels.b, first)
    b = builder.advance(b, done * tile.width)
    ahead = builder.advance(panels.ahead, panel * panels.ahead_stride)
    own = builder.advance(flags.flags, panel * flags.steps + done / tile.step)
    ahead = builder.advance(ahead, done * panels.pace)
    with builder.loop("step", 0, length / tile.step, 1, parts) as step:
        k = step.index * tile.step
        builder.prefetch(ahead, k * panels.pace)
        here = [builder.advance(row, k) for row in rows], builder.advance(b, k * tile.width)
        flag = builder.load(own, step.index) if len(rows) > tile.few_rows else None
        step.carried = byte_pairs.add_step(flag, *here, step.carried)
    return step.carried


def _multiply_add(a: Value, b: Value, total: Value) -> Value:
    builder = a.builder
    if total.dtype.is_float:
        return builder.apply("fma", a, b, total)
    if b.lanes == byte_pairs.QUAD * total.lanes:
        return builder.dot(total, a, b)
    terms = builder.splat(a, b.lanes).cast(total.dtype) * b.cast(total.dtype)
    group = b.lanes // total.lanes
    if group == 1:
        return total + terms
    # LLVM knows pairs for pmaddwd, and with the addition for VNNI's vpdpwssd.
    members = [builder.shuffle(terms, terms, range(i, b.lanes, group)) for i in range(group)]
    return total + sum(members[1:], members[0])
