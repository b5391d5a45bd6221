"""Sorting and selecting by integer keys, as statements for a routine.

All of them are stable: of equal keys, the one at the earlier position comes first.
"""

from __future__ import annotations

from collections.abc import Callable, Generator
from contextlib import contextmanager
from functools import partial

import numpy as np

from anyshape.dialects.dim import Axis, Dim, ceil_div, minimum
from anyshape.dialects.dtypes import DType
from anyshape.dialects.te.builder import reduce
from anyshape.dialects.te.expr import Expr, Index, Lookup, call, cast, const, widened
from anyshape.dialects.te.routine import Line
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


def sort_positions(keys: Line, length: Dim, order: Line, count: Dim) -> None:
    """Puts in `order` the first `count` of the positions that sort `length` keys, in O(n).

    `keys` is a row of its array.
    """
    routine = keys.array.routine
    is_wide = minimum(length // _SHORTEST_WITH_WIDE_DIGITS, 1)
    # A short row needs one tally for each rank, and a longer one has enough for the digits.
    tallies = minimum(length * ceil_div(2**_NARROW_DIGIT, _LONGEST_RANKED), 2**_NARROW_DIGIT)
    tallies += is_wide * (2**_WIDE_DIGIT - 2**_NARROW_DIGIT)
    counts = _beside(keys, "counts", DType.i64, tallies)
    is_long = call("lt", _LONGEST_RANKED, Index(length))
    shortest, longest = length.interval()
    if shortest <= _LONGEST_RANKED:
        with routine.only_if(call("not", is_long)), routine.loop(length) as (i,):

            def one_if_below(k: Dim) -> Expr:
                return cast(call("lt", keys[k], keys[i]), DType.i32)

            below = reduce("sum", [length], one_if_below)
            rank = routine.scalar("rank", cast(below, DType.i64)).value
            place = routine.scalar("place", rank + counts[rank]).value
            counts[rank] += 1
            with routine.only_if(call("lt", place, Index(count))):
                order[place] = Index(i)
    if longest > _LONGEST_RANKED:
        with routine.only_if(is_long):
            bits = _NARROW_DIGIT + is_wide * (_WIDE_DIGIT - _NARROW_DIGIT)
            _radix_sort(keys, length, counts, bits, order, count)


def _radix_sort(keys: Line, length: Dim, counts: Line, bits: Dim, order: Line, count: Dim) -> None:
    """Sorts by one digit after another, from the lowest, of each key's distance from the least."""
    routine, dtype = keys.array.routine, keys.array.variable.dtype
    buckets = counts.array.variable.type.shape[-1]
    # Each pass moves the items from one side of these to the other.
    room = length * minimum(length // (_LONGEST_RANKED + 1), 1)
    items = _beside(keys, "items", dtype, 2, room)
    places = _beside(keys, "places", DType.i64, 2, room)

    def on(line: Line, side: Expr | Dim | int) -> Line:
        return Line(line.array, (*line.before, side))

    least = routine.scalar("least", reduce("min", [length], keys.__getitem__)).value
    span = routine.scalar("span", reduce("max", [length], keys.__getitem__) - least).value
    with routine.parallel(room) as (i,):
        on(items, 0)[i], on(places, 0)[i] = keys[i] - least, Index(i)
    latest, shift = routine.scalar("latest"), routine.scalar("shift", 0, dtype)
    # The distances are unsigned, and a shift that extends their top bit keeps their order.
    has_digits = call("ne", call("shr", span, shift.value), 0)
    goes_on = call("and", call("lt", shift.value, 8 * dtype.size), has_digits)

    def digit(item: Expr) -> Expr:
        return call("and", cast(call("shr", item, shift.value), DType.i64), Index(buckets - 1))

    # As a loop's axis, the side needs no check where it is an index.
    with routine.as_long_as(goes_on), routine.loop(2) as (side,), routine.only_if(goes_on):
        with routine.parallel(buckets) as (bucket,):
            counts[bucket] = 0
        with routine.loop(length) as (i,):
            counts[routine.scalar("digit", digit(on(items, side)[i])).value] += 1
        start = routine.scalar("start")
        with routine.loop(buckets) as (bucket,):
            size = routine.scalar("size", counts[bucket]).value
            counts[bucket] = start.value
            start.value += size
        with routine.loop(length) as (i,):
            item = routine.scalar("item", on(items, side)[i]).value
            own = routine.scalar("digit", digit(item)).value
            to = routine.scalar("to", counts[own]).value
            counts[own] = to + 1
            on(items, 1 - side)[to], on(places, 1 - side)[to] = item, on(places, side)[i]
        latest.value = Index(1 - side)
        shift.value += cast(Index(bits), dtype)
    with routine.parallel(count) as (i,):
        order[i] = on(places, latest.value)[i]


class Tournament:
    """Picks the least of a row of keys, again and again. Each block of the row knows its own least.

    A pick scans the list of blocks and then one block, in vectors. It overwrites its key with
    `spent`, the greatest there is, and a key that is `spent` is never picked.
    """

    def __init__(self, keys: Line) -> None:
        self._routine, self._keys, type = keys.array.routine, keys, keys.array.variable.type
        self._size, self.spent = type.shape[-1], type.dtype.limits[1]
        self._blocks = ceil_div(self._size, _BLOCK)
        self._leasts = _beside(keys, "leasts", type.dtype, self._blocks)
        with self._routine.loop(self._blocks) as (block,):
            self._leasts[block] = self._least_in(block)

    @contextmanager
    def picks(self, wants_more: Expr) -> Generator[Expr]:
        """Loops over the positions in order, until `wants_more` is false or all are spent."""
        routine, axis = self._routine, Axis("block")
        least = routine.scalar("least", 0, self._keys.array.variable.dtype)
        has_more = call("lt", least.value, self.spent)
        with routine.as_long_as(call("and", wants_more, has_more)):
            least.value = reduce("min", [self._blocks], self._leasts.__getitem__)
            with routine.only_if(has_more):
                block = _first(least.value, self._leasts, Dim.of(0), self._blocks)
                block = routine.scalar("block", block).value
                in_block = partial(Lookup, axis, self._blocks, False, block)
                found = _first(least.value, self._keys, *self._span(axis.dim))
                place = routine.scalar("place", in_block(found)).value
                self._keys[place] = self.spent
                self._leasts[block] = in_block(self._least_in(axis.dim))
                yield place

    def _span(self, block: Dim) -> tuple[Dim, Dim]:
        return block * _BLOCK, minimum(self._size - block * _BLOCK, _BLOCK)

    def _least_in(self, block: Dim) -> Expr:
        start, length = self._span(block)

        def key(k: Dim) -> Expr:
            return self._keys[start + k]

        return reduce("min", [length], key)


def select_positions(keys: Line, original: Callable[[Dim], Expr], order: Line, count: Dim) -> None:
    """Puts in `order` the positions of the `count` least keys, which it overwrites.

    `keys` is a row of its array, and `original` gives what each was.
    """
    routine, tournament = keys.array.routine, Tournament(keys)
    taken = routine.scalar("taken")
    wants_more = call("lt", taken.value, Index(count))
    with tournament.picks(wants_more) as place:
        order[taken.value] = place
        taken.value += 1
    # Any that are still wanted had the greatest key from the start.
    with (
        routine.only_if(wants_more),
        routine.loop(keys.array.variable.type.shape[-1]) as (i,),
        routine.only_if(call("and", wants_more, call("eq", original(i), tournament.spent))),
    ):
        order[taken.value] = Index(i)
        taken.value += 1


def _first(key: Expr, keys: Line, start: Dim, length: Dim) -> Expr:
    """Finds the first position of `key` in a range that has it."""

    def if_equal(k: Dim) -> Expr:
        is_equal = call("eq", keys[start + k], key)
        return call("select", is_equal, cast(Index(k), DType.i32), DType.i32.limits[1])

    return Index(start) + cast(reduce("min", [length], if_equal), DType.i64)


def _beside(keys: Line, name: str, dtype: DType, *shape: Dim | int) -> Line:
    """Makes working space for each row of keys, and gives this row's."""
    rows = keys.array.variable.type.shape[:-1]
    return Line(keys.array.routine.array(name, TensorType.of([*rows, *shape], dtype)), keys.before)
