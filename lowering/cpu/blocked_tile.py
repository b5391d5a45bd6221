"""The tile product for quantised weights, which are widened in registers.

for each panel:
  for each step of up to 32 along the depth:
    sum the products of the strip's rows with the step's codes, in integers if the rows are bytes
    add those sums, times the step's scales, to the tile of C
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from xdsl.dialects.builtin import i64

from anyshape.dialects import kernel, te
from anyshape.dialects.dim import Dim
from anyshape.dialects.dtypes import DType
from anyshape.lowering.cpu.blocked_format import BlockedProduct, Codes
from anyshape.lowering.kernel_builder import KernelBuilder, Value
from anyshape.lowering.target import CACHE_LINE, Target

_EVERY_BYTE = 0x01010101
_BYTES_AHEAD = 2560
"""A single row waits for memory unless it asks for its weights this far ahead."""


@dataclass(frozen=True)
class BlockedTile:
    target: Target
    codes: Codes
    step: int
    block: int
    activations: DType
    zero: int | DType
    """The one zero point, or the type of a matrix of them."""
    scales: DType

    @staticmethod
    def of(target: Target, found: BlockedProduct) -> BlockedTile:
        weights, zeros = found.weights, found.weights.zeros
        zero = int(zeros.value) if isinstance(zeros, te.Const) else zeros.dtype
        activations = found.left[0].dtype
        return BlockedTile(
            target,
            weights.codes,
            found.step,
            weights.block,
            activations,
            zero,
            weights.scales.dtype,
        )

    @property
    def width(self) -> int:
        return self.target.panel_width(DType.f32)

    @property
    def rows(self) -> int:
        """Unpacking the codes takes the registers of a row or two of a plain tile."""
        if self.target.vector_registers > 16:
            return 6
        return 5 if self.activations is DType.i16 else 4


class BlockedStrip(NamedTuple):
    """Up to a tile's rows of A, and a block of B and of C."""

    a: Value
    a_scales: Value
    a_sums: Value
    starts: Value
    """Where in `a` each row starts. Its scales and its sums start at that over the step."""
    rows: Value
    words: Value
    zeros: Value
    scales: Value
    panel_count: Value
    steps: Value
    scale_stride: Value
    """From one panel's scales and zero points to the next's."""
    c: Value
    row_stride: Value


def blocked_strip_function(name: str, tile: BlockedTile) -> kernel.FuncOp:
    """Builds `C = A @ B` for a strip of any height. What the tile lacks is passed as a 0."""
    read = {
        "a": tile.activations,
        "starts": DType.i64,
        "words": tile.codes.word,
        "scales": tile.scales,
    }
    if not tile.activations.is_float:
        read |= {"a_scales": DType.f32, "a_sums": DType.i32}
    if isinstance(tile.zero, DType):
        read["zeros"] = tile.zero
    types = {key: kernel.BufferType((dtype, True)) for key, dtype in read.items()}
    types["c"] = kernel.BufferType((DType.f32, False))
    builder = KernelBuilder(name, [(key, types.get(key, i64)) for key in BlockedStrip._fields])
    strip = BlockedStrip(*builder.parameters)
    for height in range(tile.rows, 0, -1):
        with builder.only_if(strip.rows.equals(height)):
            _Product(tile, strip, [builder.load(strip.starts, i) for i in range(height)]).emit()
    return builder.finish()


class _Product:
    """Its lists of vectors run along the tile's rows, and then down."""

    def __init__(self, tile: BlockedTile, strip: BlockedStrip, starts: Sequence[Value]) -> None:
        self.tile, self.strip, self.starts, self.builder = tile, strip, starts, strip.a.builder
        self.lanes = tile.target.lanes(DType.f32)
        self.columns = range(0, tile.width, self.lanes)
        self.words_in_a_step = tile.step // tile.codes.per_word

    def emit(self) -> None:
        builder, tile, strip = self.builder, self.tile, self.strip
        step_size = self.words_in_a_step * tile.width
        with builder.loop("panel", 0, strip.panel_count) as panel:
            with builder.loop("step", 0, strip.steps, 1, self._zeros(DType.f32)) as step:
                words = builder.advance(
                    strip.words, (panel.index * strip.steps + step.index) * step_size
                )
                block = step.index / (tile.block // tile.step) if tile.block else 0
                place = panel.index * strip.scale_stride + block * tile.width
                self._prefetch(words, step_size, place)
                add = self._add_floats if tile.activations.is_float else self._add_integers
                step.carried = add(step.carried, step.index, words, place)
            corner, totals = builder.advance(strip.c, panel.index * tile.width), iter(step.carried)
            for row in range(len(self.starts)):
                for column in self.columns:
                    builder.store(next(totals), corner, strip.row_stride * row + column)

    def _prefetch(self, words: Value, count: int, place: Value) -> None:
        builder, size = self.builder, self.tile.codes.word.size
        for offset in range(0, count * size, CACHE_LINE):
            builder.prefetch(words, builder.constant((_BYTES_AHEAD + offset) // size))
        builder.prefetch(
            self.strip.scales, place + _BYTES_AHEAD // (count * size) * self.tile.width
        )

    def _zeros(self, dtype: DType) -> list[Value]:
        zero = self.builder.constant(0, dtype, self.lanes * DType.f32.size // dtype.size)
        return [zero] * (len(self.starts) * len(self.columns))

    def _row_of(self, matrix: Value, place: Value | int, dtype: DType) -> list[Value]:
        return [
            self.builder.load(matrix, place + column, self.lanes).cast(dtype)
            for column in self.columns
        ]

    def _zero_points(self, place: Value) -> list[Value]:
        if isinstance(zero := self.tile.zero, DType):
            return self._row_of(self.strip.zeros, place, DType.i32)
        return [self.builder.constant(zero, DType.i32)] * len(self.columns)

    def _add_floats(
        self, totals: list[Value], step: Value, words: Value, place: Value
    ) -> list[Value]:
        builder, codes, zeros = self.builder, self.tile.codes, self._zero_points(place)
        with builder.loop("word", 0, self.words_in_a_step, 1, self._zeros(DType.f32)) as word:
            loaded = self._row_of(words, word.index * self.tile.width, codes.word)
            k = step * self.tile.step + word.index * codes.per_word
            rows = [
                builder.advance(builder.advance(self.strip.a, start), k) for start in self.starts
            ]
            for member in range(codes.per_word):
                shift, mask = codes.shift(Dim.of(member)).offset, 2**codes.bits - 1
                fields = (builder.bitcast((x >> shift) & mask, DType.i32) for x in loaded)
                b = [
                    (field - zero).cast(DType.f32)
                    for field, zero in zip(fields, zeros, strict=True)
                ]
                before, word.carried = iter(word.carried), []
                for row in rows:
                    a = builder.load(row, member)
                    word.carried += [builder.apply("fma", a, x, next(before)) for x in b]
        scales = self._row_of(self.strip.scales, place, DType.f32) * len(self.starts)
        return [
            builder.apply("fma", *terms) for terms in zip(word.carried, scales, totals, strict=True)
        ]

    def _add_integers(
        self, totals: list[Value], step: Value, words: Value, place: Value
    ) -> list[Value]:
        builder, strip, tile = self.builder, self.strip, self.tile
        in_pairs = tile.activations is DType.i8 and tile.target.byte_dot is None
        in_16_bits = in_pairs and tile.codes.bits == 4
        ones = builder.constant(1, DType.i16, 2 * self.lanes)

        def dot(part: Value, b: Value, a: Value) -> Value:
            if in_pairs and not in_16_bits:
                return builder.dot(part, builder.dot(self._zeros(DType.i16)[0], b, a), ones)
            return builder.dot(part, b, a)

        parts, k = self._zeros(DType.i16 if in_16_bits else DType.i32), step * tile.step
        rows = [builder.advance(builder.advance(strip.a, start), k) for start in self.starts]
        group = DType.i32.size // tile.activations.size
        for number, b in enumerate(self._groups(words)):
            before, parts = iter(parts), list[Value]()
            for row in rows:
                word = builder.bitcast(builder.load(row, number * group, group), DType.i32)
                a = builder.bitcast(builder.splat(word, self.lanes), tile.activations)
                parts += [dot(next(before), x, a) for x in b]

        zeros, scales = self._zero_points(place), self._row_of(strip.scales, place, DType.f32)
        if self._flips_signs:
            zeros = [zero - 128 for zero in zeros]
        remaining, results = iter(zip(parts, totals, strict=True)), list[Value]()
        for start in self.starts:
            a_scale, a_sum = (
                builder.load(builder.advance(x, start / tile.step), step)
                for x in (strip.a_scales, strip.a_sums)
            )
            for zero, scale in zip(zeros, scales, strict=True):
                (part, total), offset = next(remaining), builder.splat(a_sum, self.lanes) * zero
                whole = builder.dot(self._zeros(DType.i32)[0], part, ones) if in_16_bits else part
                results.append(
                    builder.apply("fma", (whole - offset).cast(DType.f32), scale * a_scale, total)
                )
        return results

    @property
    def _flips_signs(self) -> bool:
        """Whether the target multiplies signed bytes, which a code of 8 bits has to become."""
        return self.tile.codes.bits == 8 and self.tile.target.byte_dot is DType.i8

    def _groups(self, words: Value) -> Iterator[list[Value]]:
        """Yields a row of the panel for each group of steps that one instruction multiplies."""
        builder, codes = self.builder, self.tile.codes
        for number in range(self.words_in_a_step):
            loaded = self._row_of(words, number * self.tile.width, codes.word)
            if self.tile.activations is DType.i16:
                yield [builder.bitcast(x, DType.ui8).cast(DType.i16) for x in loaded]
                continue
            unit = self.tile.target.byte_dot or DType.ui8
            for shift in range(0, 8 // codes.bits * codes.bits, codes.bits):
                plane = ((x >> shift) & (2**codes.bits - 1) * _EVERY_BYTE for x in loaded)
                signs = 0x80 * _EVERY_BYTE if self._flips_signs else 0
                yield [builder.bitcast(x ^ signs, unit) for x in plane]
