"""Sorting and selecting by integer keys, as statements for a routine.

All of them are stable: of equal keys, the one at the earlier position comes first.
"""

from __future__ import annotations

from collections.abc import Callable, Generator
from contextlib import contextmanager

import numpy as np

from anyshape.dialects.dim import Axis, Dim, ceil_div, minimum
from anyshape.dialects.dtypes import DType
from anyshape.dialects.te.builder import reduce
from anyshape.dialects.te.expr import Expr, Index, Lookup, call, cast, const, widened
from anyshape.dialects.te.lookups import as_value
from anyshape.dialects.te.routine import Line, Routine
from anyshape.dialects.types import TensorType

_LONGEST_RANKED = 96
"""Up to this length, comparing all pairs in vectors beats clearing and summing the buckets."""
_NARROW_DIGIT, _WIDE_DIGIT = 8, 11
_SHORTEST_WITH_WIDE_DIGITS = 1 << 12
_BLOCK = 256


def key_type(dtype: DType) -> DType:
    return DType.i64 if dtype.size > 4 else DType.i32


def sort_key(value: Expr, descending: bool = False) -> Expr:
    """Maps a number to a signed integer of the same order. NaNs are one key, above all others."""
    dtype = key_type(value.dtype)
    lowest, highest = dtype.limits
    if value.dtype.is_float:
        bits = call("bitcast", widened(value), const(0, dtype))
        infinity = np.array(np.inf, value.dtype.computed.numpy).view(dtype.numpy).item()
        size = call("and", bits, highest)
        signed = call("select", call("lt", bits, 0), -size, size)
        key = call("select", call("lt", infinity, size), infinity + 1, signed)
    elif value.dtype.kind == "u" and value.dtype.size == dtype.size:
        key = call("xor", call("bitcast", value, const(0, dtype)), lowest)
    else:
        key = cast(value, dtype)
    return call("not", key) if descending else key


def over_first(reducer: str, length: Dim | Expr, most: Dim, term: Callable[[Dim], Expr]) -> Expr:
    """Reduces `length` terms, where that may be a value of at `most`."""
    if isinstance(length, Dim):
        return reduce(reducer, [length], term)
    axis = Axis("length")
    return Lookup(axis, most + 1, False, length, reduce(reducer, [axis.dim], term))


def sort_positions(keys: Line, length: Dim | Expr, most: Dim, order: Line, count: Dim) -> None:
    """Puts in `order` the first `count` of the positions that sort `length` keys, in O(n).

    `keys` is a row of its array, and the length is at `most` that size.
    """
    routine = keys.array.routine
    is_wide = minimum(most // _SHORTEST_WITH_WIDE_DIGITS, 1)
    extra = is_wide * (2**_WIDE_DIGIT - 2**_NARROW_DIGIT)
    # A short row needs one tally for each rank, and a longer one has enough for the digits.
    tallies = minimum(most * ceil_div(2**_NARROW_DIGIT, _LONGEST_RANKED), 2**_NARROW_DIGIT) + extra
    counts = _beside(keys, "counts", DType.i64, tallies)
    is_long = call("lt", _LONGEST_RANKED, as_value(length))
    if not isinstance(length, Dim) or length.interval()[0] <= _LONGEST_RANKED:
        with routine.only_if(call("not", is_long)), _each(routine, length) as i:
            key = routine.scalar("key", keys[i]).value
            below = over_first(
                "sum", length, most, lambda k: cast(call("lt", keys[k], key), DType.i32)
            )
            rank = routine.scalar("rank", cast(below, DType.i64)).value
            place = routine.scalar("place", rank + counts[rank]).value
            counts[rank] += 1
            with routine.only_if(call("lt", place, Index(count))):
                order[place] = as_value(i)
    if most.interval()[1] > _LONGEST_RANKED:
        with routine.only_if(is_long):
            bits = _NARROW_DIGIT + is_wide * (_WIDE_DIGIT - _NARROW_DIGIT)
            _radix_sort(keys, length, most, counts, bits, order, count)


def _radix_sort(
    keys: Line, length: Dim | Expr, most: Dim, counts: Line, bits: Dim, order: Line, count: Dim
) -> None:
    """Sorts by one digit after another, from the lowest, of each key's distance from the least."""
    routine, dtype = keys.array.routine, keys.array.variable.dtype
    buckets = counts.array.variable.type.shape[-1]
    # Each pass moves the items from one side of these to the other.
    room = most * minimum(most // (_LONGEST_RANKED + 1), 1)
    items, places = (
        _beside(keys, "items", dtype, 2, room),
        _beside(keys, "places", DType.i64, 2, room),
    )

    def on(line: Line, side: Expr | int) -> Line:
        return Line(line.array, (*line.before, side))

    least = routine.scalar("least", over_first("min", length, most, keys.__getitem__)).value
    span = routine.scalar("span", over_first("max", length, most, keys.__getitem__) - least).value
    with routine.parallel(room) as (i,):
        on(items, 0)[i], on(places, 0)[i] = keys[i] - least, Index(i)
    side, shift = routine.scalar("side"), routine.scalar("shift", 0, dtype)
    is_inside = call("lt", shift.value, 8 * dtype.size)

    def digit(item: Expr) -> Expr:
        return call("and", cast(call("shr", item, shift.value), DType.i64), Index(buckets - 1))

    # The distances are unsigned, and a shift that extends their top bit keeps their order.
    with routine.as_long_as(call("and", is_inside, call("ne", call("shr", span, shift.value), 0))):
        with routine.parallel(buckets) as (bucket,):
            counts[bucket] = 0
        with _each(routine, length) as i:
            counts[routine.scalar("digit", digit(on(items, side.value)[i])).value] += 1
        start = routine.scalar("start")
        with routine.loop(buckets) as (bucket,):
            size = routine.scalar("size", counts[bucket]).value
            counts[bucket] = start.value
            start.value += size
        with _each(routine, length) as i:
            item = routine.scalar("item", on(items, side.value)[i]).value
            own = routine.scalar("digit", digit(item)).value
            to = routine.scalar("to", counts[own]).value
            counts[own] = to + 1
            on(items, 1 - side.value)[to] = item
            on(places, 1 - side.value)[to] = on(places, side.value)[i]
        side.value = 1 - side.value
        shift.value += cast(Index(bits), dtype)
    with routine.loop(count) as (i,):
        order[i] = on(places, side.value)[i]


def select_positions(keys: Line, original: Callable[[Dim], Expr], order: Line, count: Dim) -> None:
    """Puts in `order` the positions of the `count` least keys, which is a row of its array.

    Each block knows its least key, so each pick scans one block and the list of blocks, in vectors.
    A key that is picked is overwritten with the greatest there is. `original` gives what it was.
    """
    routine, type = keys.array.routine, keys.array.variable.type
    size, spent = type.shape[-1], type.dtype.limits[1]
    blocks = ceil_div(size, _BLOCK)
    leasts = _beside(keys, "leasts", type.dtype, blocks)
    taken, block_axis = routine.scalar("taken"), Axis("block")
    wants_more = call("lt", taken.value, Index(count))

    def least_in(block: Dim) -> Expr:
        def key(k: Dim) -> Expr:
            return keys[block * _BLOCK + k]

        return reduce("min", [minimum(size - block * _BLOCK, _BLOCK)], key)

    with routine.loop(blocks) as (i,):
        leasts[i] = least_in(i)
    with routine.as_long_as(wants_more):
        least = routine.scalar("least", reduce("min", [blocks], leasts.__getitem__)).value

        def first(line: Line, start: Dim, length: Dim) -> Expr:
            def if_least(k: Dim) -> Expr:
                is_least = call("eq", line[start + k], least)
                return call("select", is_least, cast(Index(k), DType.i32), DType.i32.limits[1])

            return Index(start) + cast(reduce("min", [length], if_least), DType.i64)

        with routine.only_if(call("lt", least, spent)):
            block = routine.scalar("block", first(leasts, Dim.of(0), blocks)).value
            start = block_axis.dim * _BLOCK
            found = first(keys, start, minimum(size - start, _BLOCK))
            place = routine.scalar("place", Lookup(block_axis, blocks, False, block, found)).value
            order[taken.value], keys[place] = place, spent
            leasts[block] = Lookup(block_axis, blocks, False, block, least_in(block_axis.dim))
            taken.value += 1
        # All that are left had the greatest key from the start.
        with (
            routine.only_if(call("eq", least, spent)),
            routine.loop(size) as (i,),
            routine.only_if(call("and", wants_more, call("eq", original(i), spent))),
        ):
            order[taken.value] = Index(i)
            taken.value += 1


def _beside(keys: Line, name: str, dtype: DType, *shape: Dim | int) -> Line:
    """Makes working space for each row of keys, and gives this row's."""
    rows = keys.array.variable.type.shape[:-1]
    return Line(keys.array.routine.array(name, TensorType.of([*rows, *shape], dtype)), keys.before)


@contextmanager
def _each(routine: Routine, length: Dim | Expr) -> Generator[Dim | Expr]:
    if isinstance(length, Dim):
        with routine.loop(length) as (i,):
            yield i
    else:
        with routine.count_to(length) as position:
            yield position
