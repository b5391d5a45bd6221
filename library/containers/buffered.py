"""A sequence in one buffer, with a table of where each element lies and what shape it has.

    elements    a: [2, 3], b: [4]
    data        a a a a a a b b b b . . . . . .
    table       start  rank  sizes
                0      2     2 3
                6      1     4
                10

Both have room to spare, which doubles when it runs out. So a loop appends in linear time.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

from xdsl.dialects.builtin import StringAttr
from xdsl.utils.exceptions import VerifyException

from anyshape.dialects import relax, te
from anyshape.dialects.dim import UNKNOWN, Dim, DimLike, Symbol, equal, product
from anyshape.dialects.dim import total as sum_of
from anyshape.dialects.dtypes import DType
from anyshape.dialects.relax.rules import normalized_axis
from anyshape.dialects.types import Dims
from anyshape.library.builder import build
from anyshape.library.control import OpenRankError, choose, lengthened
from anyshape.library.creation import full
from anyshape.library.evaluation.elements import is_less
from anyshape.library.manipulation import concat, moveaxis
from anyshape.library.reductions import reduce
from anyshape.library.scans import cumulative
from anyshape.library.value import Value, dims_array
from anyshape.runtime.abi import MAX_RANK

_START, _RANK, _SIZES = range(3)
_COLUMNS = _SIZES + MAX_RANK
_ZERO, _ONE = Dim.of(0), Dim.of(1)


@dataclass(frozen=True)
class Elements:
    """What is known of the elements of a sequence before the call."""

    dtype: DType
    shapes: tuple[Dims, ...] = ()
    """One for each rank that an element may have, with `?` where elements may differ."""

    @staticmethod
    def of(x: Value) -> Elements:
        return Elements(x.dtype, (x.shape,))

    def joined(self, other: Elements) -> Elements:
        """Covers the elements of both. One that has none takes the other's element type."""
        if not (self.shapes and other.shapes):
            return other if other.shapes else self
        if self.dtype is not other.dtype:
            raise VerifyException(f"a sequence of {self.dtype} cannot hold {other.dtype}")
        by_rank = {len(shape): shape for shape in self.shapes}
        for shape in other.shapes:
            by_rank[len(shape)] = tuple(map(_common, by_rank.get(len(shape), shape), shape))
        return Elements(self.dtype, tuple(by_rank.values()))

    def within(self, bound: Collection[Symbol]) -> Elements:
        """Forgets the sizes that mean nothing where only the `bound` symbols have values."""

        def kept(size: Dim) -> Dim:
            forms = size, build.facts.resolve(size)
            return next((dim for dim in forms if all(s in bound for s in dim.symbols)), UNKNOWN)

        return Elements(self.dtype, tuple(tuple(map(kept, shape)) for shape in self.shapes))


def _common(a: Dim, b: Dim) -> Dim:
    return a if UNKNOWN not in (a, b) and build.facts.proves(equal(a, b)) else UNKNOWN


@dataclass(frozen=True, eq=False)
class Buffered:
    """Its methods take positions that count from the start, and are known to be in range."""

    elements: Elements
    length: Dim
    used: Dim
    """How much of `data` the elements take."""
    data: Value
    table: Value

    @staticmethod
    def of(tensors: Sequence[Value], elements: Elements) -> Buffered:
        flat = [_flat(x) for x in tensors] or [full([0], 0, elements.dtype)]
        table = _table_of(tensors, _ZERO)
        data = concat(flat)
        return Buffered(elements, Dim.of(len(tensors)), data.shape[0], data, table)

    def buffered(self) -> Buffered:
        return self

    def tensors(self) -> list[Value]:
        """What a branch or a loop carries. The counts are the sizes of an empty tensor, so that
        they stay symbolic where they do not change."""
        return [full([self.length, self.used, 0], 0, DType.i1), self.data, self.table]

    @staticmethod
    def from_tensors(tensors: Iterator[Value], elements: Elements) -> Buffered:
        length, used, _ = next(tensors).shape
        return Buffered(elements, length, used, next(tensors), next(tensors))

    def covering(self, more: Elements) -> Buffered:
        """The same sequence, ready to hold `more` too."""
        elements = self.elements.joined(more)
        if elements.dtype is not self.data.dtype:
            return Buffered.of([], elements)
        return replace(self, elements=elements)

    def at(self, position: Dim) -> Value:
        def element(known: Dims) -> Value:
            shape = self._shape_at(position, known)
            return build.reshape(self._data(self._start(position), product(shape)), shape)

        return self._by_rank(position, element)

    def appended(self, x: Value) -> Buffered:
        grown = self.covering(Elements.of(x))
        length, used = self.length + 1, self.used + x.type.count
        data = _overwritten(_with_room(grown.data, used), self.used, _flat(x))
        table = _overwritten(
            _with_room(grown.table, length + 1), self.length, _rows_of([x], self.used)
        )
        return Buffered(grown.elements, length, used, data, table)

    def without_last(self) -> Buffered:
        return replace(self, length=self.length - 1, used=self._start(self.length - 1))

    def spliced(self, first: Dim, stop: Dim, new: Sequence[Value]) -> Buffered:
        """Puts `new` in place of the elements from `first` up to `stop`."""
        old = self
        for x in new:
            old = old.covering(Elements.of(x))
        begin = old._start(first)
        end = begin if stop == first else old._start(stop)
        data = concat([old._data(_ZERO, begin), *map(_flat, new), old._data(end, old.used - end)])

        moved_by = sum_of(x.type.count for x in new) - (end - begin)
        is_start = build.cast(build.elementwise("eq", build.iota(_COLUMNS), _START), DType.i64)
        earlier = build.window(old.table, 0, _ZERO, first)
        added = build.slice(_table_of(new, begin), 0, 0, len(new))
        later = build.window(old.table, 0, stop, old.length + 1 - stop) + is_start * moved_by
        length = old.length + len(new) - (stop - first)
        table = concat([earlier, added, later])
        return Buffered(old.elements, length, old.used + moved_by, data, table)

    def concatenated(self, axis: int, new_axis: bool) -> Value:
        """There must be at least one element."""
        return self._by_rank(_ZERO, lambda known: self._concatenated(known, axis, new_axis))

    def _concatenated(self, known: Dims, axis: int, new_axis: bool) -> Value:
        axis = normalized_axis(axis, len(known) + new_axis)
        if len(self.elements.shapes) > 1:
            self._require_all(_RANK, len(known), "the elements differ in rank")
        shape = self._shape_at(_ZERO, known)
        for other in range(len(known)):
            if known[other] == UNKNOWN and (new_axis or other != axis):
                reason = f"the elements differ in size on axis {other}"
                self._require_all(_SIZES + other, shape[other], reason)
        if new_axis or known[axis] != UNKNOWN:
            data = self._data(_ZERO, self.length * product(shape))
            return merged(build.reshape(data, [self.length, *shape]), axis, new_axis)
        lengths = self._column(_SIZES + axis)
        (total,) = reduce("sum", lengths, [0]).dims("the result's size", signed=False)
        outer, inner = product(shape[:axis]), product(shape[axis + 1 :])
        rows = build.reshape(self._data(_ZERO, outer * total * inner), [outer * total, inner])
        if outer != 1:
            rows = _take(rows, _interleaving(outer, lengths, total))
        return build.reshape(rows, [*shape[:axis], total, *shape[axis + 1 :]])

    def _by_rank(self, position: Dim, use: Callable[[Dims], Value]) -> Value:
        """Calls `use` with what is known of that element's shape, in a fork if its rank is open."""
        shapes = {len(shape): shape for shape in self.elements.shapes}
        if not shapes:
            raise VerifyException("the sequence is empty")
        if len(shapes) == 1:
            return use(*shapes.values())
        (rank,) = self._read(position, _RANK, 1)
        raise OpenRankError(rank, list(shapes), lambda found: [use(shapes[found])])

    def _shape_at(self, position: Dim, known: Dims) -> list[Dim]:
        if UNKNOWN not in known:
            return list(known)
        pairs = zip(known, self._read(position, _SIZES, len(known)), strict=True)
        return [found if size == UNKNOWN else size for size, found in pairs]

    def _start(self, position: Dim) -> Dim:
        match self.elements.shapes:
            case ():
                return _ZERO
            case (shape,) if UNKNOWN not in shape:
                return position * product(shape)
            case _:
                return self._read(position, _START, 1)[0]

    def _data(self, start: Dim, count: Dim) -> Value:
        return build.window(self.data, 0, start, count)

    def _read(self, position: Dim, column: int, count: int) -> list[Dim]:
        row = build.window(self.table, 0, position, _ONE)
        return build.slice(row, 1, column, column + count).dims("a size", signed=False)

    def _column(self, column: int) -> Value:
        rows = build.window(self.table, 0, _ZERO, self.length)
        return build.reshape(build.slice(rows, 1, column, column + 1), [self.length])

    def _require_all(self, column: int, wanted: DimLike, reason: str) -> None:
        build.require_true(build.elementwise("eq", self._column(column), Dim.of(wanted)), reason)


def merged(stacked: Value, axis: int, new_axis: bool) -> Value:
    """Joins the rows of `stacked` along an axis of theirs, or along a new one."""
    count, *shape = stacked.shape
    axis = normalized_axis(axis, len(shape) + new_axis)
    moved = moveaxis(stacked, [0], [axis])
    if new_axis:
        return moved
    return build.reshape(moved, [*shape[:axis], count * shape[axis], *shape[axis + 1 :]])


def _flat(x: Value) -> Value:
    return build.reshape(x, [x.type.count])


def _take(x: Value, indices: Value) -> Value:
    return build.apply(relax.GatherOp, x, indices, axis=0)


def _rows_of(tensors: Sequence[Value], start: Dim) -> Value:
    """The table's rows for `tensors`, and the one that ends them, with only the columns in use."""
    starts = accumulate((x.type.count for x in tensors), initial=start)
    shapes = [*(x.shape for x in tensors), ()]
    rank = max(map(len, shapes))
    entries: list[DimLike] = []
    for first, shape in zip(starts, shapes, strict=True):
        entries += [first, len(shape), *shape, *[0] * (rank - len(shape))]
    return Value.of_sizes(dims_array(entries).reshape(len(shapes), _SIZES + rank))


def _table_of(tensors: Sequence[Value], start: Dim) -> Value:
    blank = full([len(tensors) + 1, _COLUMNS], 0, DType.i64)
    return _overwritten(blank, _ZERO, _rows_of(tensors, start)) if tensors else blank


def _with_room(buffer: Value, rows: Dim) -> Value:
    is_full = Value.of_sizes(is_less(build.facts, buffer.shape[0], rows), DType.i1)
    return choose(is_full, lambda: [lengthened(buffer, rows * 2)], lambda: [buffer])[0]


def _overwritten(buffer: Value, start: Dim, rows: Value) -> Value:
    """Writes `rows` from the row `start` on. This is the form that a loop updates in place."""
    routine, source = te.Routine("append"), build.tensor(rows)
    result = routine.copy("y", build.tensor(buffer))
    with routine.parallel(*source.shape) as (row, *rest):
        result[start + row, *rest] = source[row, *rest]
    return build.run(routine)[0]


def _interleaving(outer: Dim, lengths: Value, total: Dim) -> Value:
    """Finds each row of a concatenation `[outer, total]` among parts `[outer, lengths[i]]`."""
    count, ends = lengths.shape[0], cumulative("sum", lengths, 0)
    marks = build.apply(
        relax.ScatterOp,
        full([total + 1], 0, DType.i64),
        build.reshape(ends, [count, 1]),
        full([count], 1, DType.i64),
        reducer=StringAttr("sum"),
    )
    # The number of parts that have ended by a position is the part that it lies in.
    parts = cumulative("sum", build.window(marks, 0, _ZERO, total), 0)
    length = _take(lengths, parts)
    start = _take(ends, parts) - length
    line = build.reshape(build.iota(outer), [outer, 1])
    return start * outer + line * length + (build.iota(total) - start)
