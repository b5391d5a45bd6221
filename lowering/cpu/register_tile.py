"""The inner loops of every matrix product and convolution, written once for each element type.

B comes in panels: `[depth][panel_width]`. For a few rows of A and one panel, the whole tile of C
stays in registers while the loop runs down the panel. A is read where it lies: a table says where
each row starts, and another lists the pieces of a row, such as the taps of a convolution.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields

from xdsl.dialects.builtin import i64

from anyshape.dialects import kernel
from anyshape.dialects.dtypes import DType
from anyshape.lowering.kernel_builder import KernelBuilder, Value
from anyshape.lowering.target import Target

MOST_PANELS_IN_A_TILE = 4
_UNROLL = 4
_STEPS_PER_PREFETCH = 4


@dataclass(frozen=True)
class Tile:
    target: Target
    sums: DType
    is_narrow: bool = False
    """Whether the operands are i16, and are widened as they are multiplied."""
    half: DType | None = None
    """The type of panels that are stored as 16-bit floats, and are widened as they are loaded."""

    @property
    def operands(self) -> DType:
        return DType.i16 if self.is_narrow else self.sums

    @property
    def weights(self) -> DType:
        """The type of the panels."""
        return self.half or self.operands

    @property
    def is_paired(self) -> bool:
        """Whether each lane takes two steps of the depth at a time, as x86's pmaddwd does."""
        return self.is_narrow and self.target.is_x86

    @property
    def step(self) -> int:
        return 2 if self.is_paired else 1

    @property
    def width(self) -> int:
        return self.target.panel_width(self.sums)

    @property
    def rows(self) -> int:
        """A product of pairs needs a register of its own before it is added."""
        return self.target.tile_rows - (self.is_paired and self.target.vector_registers <= 16)

    @property
    def few_rows(self) -> int:
        """Up to this height, one panel has too few sums to hide the latency of each."""
        return self.rows // 2

    def panels(self, height: int) -> int:
        """How many it runs down side by side."""
        most = MOST_PANELS_IN_A_TILE if height == 1 else 2
        fits = (height + 1) * most * 2 < self.target.vector_registers
        return most if height <= self.few_rows and (fits or height == 1) else 1


@dataclass(frozen=True)
class Strip:
    """Up to a tile's rows of A."""

    a: Value
    starts: Value
    """Where in `a` each row starts."""
    pieces: Value
    """The offset from a row's start, then the length, of each run of consecutive elements."""
    piece_count: Value
    rows: Value


@dataclass(frozen=True)
class Panels:
    """A block of B."""

    b: Value
    panel_count: Value
    panel_stride: Value
    depth_stride: Value
    """Only tiles of few rows heed it. For the others it is the width of a panel."""
    ahead: Value
    """Other panels to fetch meanwhile, slowly enough to hide behind the arithmetic."""
    pace: Value
    """How many of their elements for each step along the depth."""


@dataclass(frozen=True)
class Sums:
    c: Value
    row_stride: Value
    accumulates: Value
    """0 to overwrite them."""


def arguments(*parts: Strip | Panels | Sums) -> list[Value]:
    return [getattr(part, field.name) for part in parts for field in fields(part)]


def strip_function(name: str, tile: Tile) -> kernel.FuncOp:
    """`sums (+)= strip @ panels`. C has room for whole tiles."""
    a, b, table = (kernel.BufferType((x, True)) for x in (tile.operands, tile.weights, DType.i64))
    types = {"a": a, "b": b, "ahead": b, "starts": table, "pieces": table}
    types["c"] = kernel.BufferType((tile.sums, False))
    groups = [[field.name for field in fields(part)] for part in (Strip, Panels, Sums)]
    builder = KernelBuilder(name, [(key, types.get(key, i64)) for keys in groups for key in keys])
    given = iter(builder.parameters)
    values = [[next(given) for _ in keys] for keys in groups]
    strip, panels, sums = Strip(*values[0]), Panels(*values[1]), Sums(*values[2])
    for height in range(tile.rows, 0, -1):
        with builder.only_if(strip.rows.equals(height)):
            _tiles(tile, height, strip, panels, sums)
    return builder.finish()


def _tiles(tile: Tile, height: int, strip: Strip, panels: Panels, sums: Sums) -> None:
    builder, lanes, across = strip.a.builder, tile.target.lanes(tile.sums), tile.panels(height)
    a_rows = [builder.advance(strip.a, builder.load(strip.starts, row)) for row in range(height)]
    with builder.loop("panel", 0, panels.panel_count, across) as panel:
        # A wide tile that runs out of panels takes the last one again.
        others = [(panel.index + i).at_most(panels.panel_count - 1) for i in range(1, across)]
        firsts = [index * panels.panel_stride for index in (panel.index, *others)]
        columns = range(0, across * tile.width, lanes)
        zeros = [builder.constant(0, tile.sums, lanes)] * (height * len(columns))
        with builder.loop("piece", 0, strip.piece_count, 1, [builder.constant(0), *zeros]) as piece:
            done, *parts = piece.carried
            start, length = (builder.load(strip.pieces, piece.index * 2 + i) for i in range(2))
            parts = _down_panels(tile, a_rows, panels, firsts, start, length, done, parts)
            piece.carried = [done + length, *parts]

        corner = builder.advance(sums.c, panel.index * tile.width)
        c_rows = [builder.advance(corner, sums.row_stride * row) for row in range(height)]
        places = [(c_row, column) for c_row in c_rows for column in columns]
        with builder.only_if(sums.accumulates.differs(0)):
            for place, part in zip(places, piece.carried[1:], strict=True):
                builder.store(builder.load(*place, lanes) + part, *place)
        with builder.only_if(sums.accumulates.equals(0)):
            for place, part in zip(places, piece.carried[1:], strict=True):
                builder.store(part, *place)


def _down_panels(
    tile: Tile,
    a_rows: Sequence[Value],
    panels: Panels,
    firsts: Sequence[Value],
    start: Value,
    length: Value,
    done: Value,
    parts: list[Value],
) -> list[Value]:
    """Adds one piece of the rows to the tile. `done` is the depth of the pieces before it."""
    builder, vector = start.builder, parts[0].lanes * tile.step
    stride = panels.depth_stride if len(a_rows) <= tile.few_rows else builder.constant(tile.width)

    def advance(k: Value, steps: int, parts: list[Value]) -> list[Value]:
        depth = k + (done - start)
        a_columns = [builder.advance(row, k) for row in a_rows]
        b_rows = [builder.advance(builder.advance(panels.b, at), depth * stride) for at in firsts]
        for step in range(steps):
            for first in firsts if step % _STEPS_PER_PREFETCH == 0 else ():
                builder.prefetch(builder.advance(panels.ahead, first), (depth + step) * panels.pace)
            b = [
                builder.cast(builder.load(b_row, step * tile.width + offset, vector), tile.operands)
                for b_row in b_rows
                for offset in (0, vector)
            ]
            a = (builder.load(a_column, step, tile.step) for a_column in a_columns)
            if tile.is_paired:
                a = (builder.shuffle(pair, pair, [0, 1] * (vector // 2)) for pair in a)
            parts = outer_product(a, b, parts)
        return parts

    rest = start
    # Only whole strips are worth unrolling. LLVM would regroup integer sums, and spill them.
    if len(a_rows) == tile.rows and tile.sums.is_float:
        rest = start + (length & -_UNROLL)
        with builder.loop("k", start, rest, _UNROLL, parts) as k:
            k.carried = advance(k.index, _UNROLL, k.carried)
        parts = k.carried
    with builder.loop("k", rest, start + length, tile.step, parts) as k:
        k.carried = advance(k.index, 1, k.carried)
    return k.carried


def outer_product(column: Iterable[Value], row: Sequence[Value], sums: list[Value]) -> list[Value]:
    """Adds each scalar of `column` times each vector of `row` to `sums`, which go row by row."""
    before = iter(sums)
    return [_multiply_add(a, b, next(before)) for a in column for b in row]


def _multiply_add(a: Value, b: Value, total: Value) -> Value:
    builder = a.builder
    if total.dtype.is_float:
        return builder.apply("fma", a, b, total)
    terms = builder.cast(builder.splat(a, b.lanes), total.dtype) * builder.cast(b, total.dtype)
    if b.lanes == total.lanes:
        return total + terms
    # LLVM knows this for pmaddwd, and with the addition for VNNI's vpdpwssd.
    even, odd = (builder.shuffle(terms, terms, range(i, b.lanes, 2)) for i in range(2))
    return total + (even + odd)
