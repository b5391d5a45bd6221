"""Exact sums of byte products on x86 without VNNI.

`pmaddubsw` multiplies unsigned by signed bytes and adds them in pairs, in 16 bits. Two such results
can be added there too, before one `pmaddwd` widens them. Each 16-bit lane then sums four products,
which cannot overflow if the four weights' positive part and negative part are both at most 128.

A block of B is scanned once for the steps where they are not. Those multiply in 16 bits instead.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from anyshape.dialects.dtypes import DType
from anyshape.lowering.kernel_builder import Value

QUAD = 4
"""The bytes in a lane of sums."""
STEP = 2 * QUAD
"""The depth that is summed before it is widened."""
_MOST_WEIGHT = int(DType.i16.limits[1]) // int(DType.ui8.limits[1])


def quad_of(row: Value, offset: int, lanes: int) -> Value:
    """Loads four bytes into each of `lanes` lanes."""
    builder = row.builder
    word = builder.bitcast(builder.load(row, offset, QUAD), DType.i32)
    return builder.bitcast(builder.splat(word, lanes), row.dtype)


def may_overflow(b: Value, lanes: int) -> Value:
    """Whether the step of a panel that starts at `b` rules out `add_in_16_bits`."""
    builder, parts = b.builder, list[Value]()
    ones = builder.constant(1, DType.ui8, QUAD * lanes)
    zero = builder.constant(0, DType.i16, 2 * lanes)
    for first, second in zip(*(_quads(b, number, lanes) for number in range(2)), strict=True):
        both = builder.bitcast(first.at_least(0) + second.at_least(0), DType.ui8)
        positive = builder.dot(zero, both, builder.bitcast(ones, DType.i8))
        parts += [positive, positive - builder.dot(builder.dot(zero, ones, first), ones, second)]
    return builder.fold("or", reduce(Value.at_least, parts) > _MOST_WEIGHT)


def add_in_16_bits(a_rows: Sequence[Value], b: Value, totals: Sequence[Value]) -> list[Value]:
    """Adds one step to a tile, whose vectors run along its rows and then down."""
    builder, lanes = b.builder, totals[0].lanes
    zero, ones = (builder.constant(number, DType.i16, 2 * lanes) for number in (0, 1))
    first, (third, _) = _quads(b, 0, lanes), _quads(b, 1, lanes)
    before, after = iter(totals), list[Value]()
    for row in a_rows:
        early, late = quad_of(row, 0, lanes), quad_of(row, QUAD, lanes)
        pairs = [builder.dot(zero, early, x) for x in first] + [builder.dot(zero, late, third)]
        # Sixteen registers leave none for the last vector of B, so each row loads it again.
        pairs.append(builder.dot(zero, late, _quads(b, 1, lanes)[1]))
        after += [builder.dot(next(before), pairs[i] + pairs[i + 2], ones) for i in range(2)]
    return after


def add_in_32_bits(a_rows: Sequence[Value], b: Value, totals: Sequence[Value]) -> list[Value]:
    """Is `add_in_16_bits` for any weights."""
    builder, lanes, totals = b.builder, totals[0].lanes, list(totals)
    for number in range(2):
        columns = [_even_and_odd(x) for x in _quads(b, number, lanes)]
        for i, row in enumerate(a_rows):
            for parity, a in enumerate(_even_and_odd(quad_of(row, number * QUAD, lanes))):
                for place, column in enumerate(columns, 2 * i):
                    totals[place] = builder.dot(totals[place], a, column[parity])
    return totals


def _quads(b: Value, number: int, lanes: int) -> list[Value]:
    """Loads the two vectors of a panel's row."""
    size = QUAD * lanes
    return [b.builder.load(b, (2 * number + column) * size, size) for column in range(2)]


def _even_and_odd(bytes: Value) -> list[Value]:
    """Widens every other byte to an i16 where it lies."""
    builder = bytes.builder
    words = builder.bitcast(bytes, DType.i16 if bytes.dtype is DType.i8 else DType.ui16)
    even = (words << 8) >> 8 if bytes.dtype is DType.i8 else words & 0xFF
    return [builder.bitcast(x, DType.i16) for x in (even, words >> 8)]
