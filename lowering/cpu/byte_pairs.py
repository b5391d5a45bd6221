"""Exact sums of byte products on x86 without VNNI.

`pmaddubsw` multiplies unsigned by signed bytes and adds them in pairs, in 16 bits. Two such results
can be added there too, before one `pmaddwd` widens them. That cannot overflow if the positive ones
of the four weights sum to at most 128, and so do the negative ones.

A block of B is scanned once, and each step along the depth gets a flag: whether its products may be
summed in fours, only in pairs, or must be widened first.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce

from anyshape.dialects.dtypes import DType
from anyshape.lowering.kernel_builder import Value

QUAD = 4
"""The bytes in a lane of sums."""
STEP = 2 * QUAD
"""The depth that has one flag."""
FLAG = DType.i8
_IN_FOURS, _IN_PAIRS, _WIDENED = range(3)
_MOST_WEIGHT = int(DType.i16.limits[1]) // int(DType.ui8.limits[1])


def flag_of(b: Value, lanes: int) -> Value:
    """Scans the step of a panel that starts at `b`."""
    builder, (early, late) = b.builder, (_quads(b, number, lanes) for number in range(2))
    ones = builder.constant(1, DType.ui8, QUAD * lanes)
    zero = builder.constant(0, DType.i16, 2 * lanes)

    def is_too_large(*groups: Sequence[Value]) -> Value:
        parts: list[Value] = []
        for group in groups:
            both = builder.bitcast(reduce(Value.__add__, (x.at_least(0) for x in group)), DType.ui8)
            positive = builder.dot(zero, both, builder.bitcast(ones, DType.i8))
            net = reduce(lambda total, x: builder.dot(total, ones, x), group, zero)
            parts += [positive, positive - net]
        return builder.fold("or", reduce(Value.at_least, parts) > _MOST_WEIGHT)

    def short_of_fours() -> Value:
        pairs = is_too_large(*([x] for x in (*early, *late)))
        return pairs.select(builder.constant(_WIDENED, FLAG), _IN_PAIRS)

    fours = is_too_large(*zip(early, late, strict=True))
    return builder.choose(fours, short_of_fours, partial(builder.constant, _IN_FOURS, FLAG))


def add_step(
    flag: Value | None, a_rows: Sequence[Value], b: Value, totals: Sequence[Value]
) -> list[Value]:
    """Adds one step to a tile, whose vectors run along its rows and then down."""
    adders = _add_in_fours, _add_in_pairs, _add_widened
    in_fours, in_pairs, widened = (partial(add, a_rows, b, totals) for add in adders)
    if flag is None:
        return widened()
    choose = b.builder.choose_all
    return choose(
        flag.equals(_IN_FOURS), in_fours, lambda: choose(flag.equals(_IN_PAIRS), in_pairs, widened)
    )


def _add_in_fours(a_rows: Sequence[Value], b: Value, totals: Sequence[Value]) -> list[Value]:
    builder, lanes = b.builder, totals[0].lanes
    zero, ones = (builder.constant(number, DType.i16, 2 * lanes) for number in (0, 1))
    first, (third, _) = _quads(b, 0, lanes), _quads(b, 1, lanes)
    before, after = iter(totals), list[Value]()
    for row in a_rows:
        early, late = _quad_of(row, 0, lanes), _quad_of(row, 1, lanes)
        left, right = (builder.dot(zero, early, x) for x in first)
        # Sixteen registers leave none for the last vector of B, so each row loads it again.
        fours = builder.dot(left, late, third), builder.dot(right, late, _quads(b, 1, lanes)[1])
        wide = [builder.dot(builder.constant(0, DType.i32, lanes), x, ones) for x in fours]
        after += [next(before) + x for x in wide]
    return after


def _add_in_pairs(a_rows: Sequence[Value], b: Value, totals: Sequence[Value]) -> list[Value]:
    builder, lanes, totals = b.builder, totals[0].lanes, list(totals)
    zero, ones = (builder.constant(number, DType.i16, 2 * lanes) for number in (0, 1))
    for number in range(2):
        columns = _quads(b, number, lanes)
        for i, row in enumerate(a_rows):
            a = _quad_of(row, number, lanes)
            for place, pairs in enumerate([builder.dot(zero, a, x) for x in columns], 2 * i):
                totals[place] = builder.dot(totals[place], pairs, ones)
    return totals


def _add_widened(a_rows: Sequence[Value], b: Value, totals: Sequence[Value]) -> list[Value]:
    builder, lanes, totals = b.builder, totals[0].lanes, list(totals)
    for number in range(2):
        columns = [_even_and_odd(x) for x in _quads(b, number, lanes)]
        for i, row in enumerate(a_rows):
            for parity, a in enumerate(_even_and_odd(_quad_of(row, number, lanes))):
                for place, column in enumerate(columns, 2 * i):
                    totals[place] = builder.dot(totals[place], a, column[parity])
    return totals


def _quad_of(row: Value, number: int, lanes: int) -> Value:
    """Loads four bytes of A into each of `lanes` lanes."""
    builder = row.builder
    word = builder.bitcast(builder.load(row, number * QUAD, QUAD), DType.i32)
    return builder.bitcast(builder.splat(word, lanes), row.dtype)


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
