"""`anyshape.State`: a tensor that calls update, and that the caller owns."""

from __future__ import annotations

import math
import operator
from collections import deque
from collections.abc import Callable, Sequence
from itertools import repeat
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from anyshape.runtime.arrays import Array, aligned_bytes, has_masked_elements
from anyshape.runtime.errors import InputError, checked_integer
from anyshape.runtime.system import SYSTEM

_T = TypeVar("_T")
_LEAST_MAPPED = 64 << 10
"""From this many bytes on, a buffer is mapped, so that its spare room takes no memory."""
_at_once = deque[None](maxlen=0).extend
"""Exhausts a `map` of a builtin from a loop in C, in which no signal handler runs."""


class Contents(NamedTuple):
    """The first `length` rows of `buffer`. The length is a vector of one, as a call takes it."""

    buffer: Array
    length: Array
    axis: int

    @staticmethod
    def of(array: Array, axis: int) -> Contents:
        return Contents(array, np.array(array.shape[axis : axis + 1] or [0], np.int64), axis)

    @property
    def capacity(self) -> int:
        return self.buffer.shape[self.axis] if self.buffer.ndim else 0

    def rows(self) -> Array:
        if not self.buffer.ndim:
            return self.buffer
        return self.buffer[*[slice(None)] * self.axis, : self.length[0]]

    def with_capacity(self, capacity: int) -> Contents:
        """Copies the rows to a new buffer."""
        shape = list(self.buffer.shape)
        shape[self.axis : self.axis + 1] = [capacity] if shape else []
        moved = self._replace(buffer=_allocate(shape, self.buffer.dtype))
        moved.rows()[...] = self.rows()
        return moved


class State:
    """A tensor that a model's calls update, such as the keys that a decoder has seen so far.

    A call that only adds rows writes them in place, and the buffer grows as needed. A call that
    fails or is cancelled leaves it as it was. One call may use it at a time. `np.asarray` gives a
    copy of its rows.

    Args:
        array: what it starts as, which is copied. By default it is empty, and its first call gives
            it an element type, an axis and its other sizes.
        axis: the axis of `array` along which it has its length.
    """

    __module__ = "anyshape"
    __slots__ = ("__weakref__", "_contents", "_users")

    def __init__(self, array: ArrayLike | None = None, axis: int = 0) -> None:
        self._contents: Contents | None = None
        self._users: set[object] = set()
        if array is None:
            return
        if has_masked_elements(array):
            raise InputError("a State takes no masked elements; give them values with .filled()")
        try:
            given = np.asarray(array)
        except (TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"a State starts as an array: {error}") from None
        if given.dtype.kind not in "biufV" or given.dtype.names:
            raise InputError(f"a State holds numbers, not {given.dtype}")
        rank = max(given.ndim, 1)
        axis = checked_integer("the axis", axis, -rank, rank - 1, InputError) % rank
        contents = Contents.of(given.astype(given.dtype.newbyteorder("="), copy=False), axis)
        self._contents = contents.with_capacity(contents.capacity)

    @property
    def length(self) -> int:
        """The number of rows that it holds."""
        return int(contents.length[0]) if (contents := self._contents) else 0

    @property
    def capacity(self) -> int:
        """The number of rows that it can hold before it next moves to a larger buffer."""
        return contents.capacity if (contents := self._contents) else 0

    def truncate(self, length: int) -> None:
        """Keeps only the first `length` rows. It takes constant time, and keeps the capacity."""

        def cut() -> None:
            rows = checked_integer("the length", length, 0, self.length, InputError)
            kept = np.array([rows], np.int64)
            self._contents = self._contents and self._contents._replace(length=kept)

        exclusively([self], ["the State"], cut)

    def copy(self) -> State:
        """Gives a state with the same rows, which goes its own way from here."""
        return State(*self._arguments())

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise InputError("a State is read by a copy, since later calls may change its rows")
        array, _ = self._arguments()
        if array is None:
            raise InputError("the State is empty, and has no shape until its first call")
        return array if dtype is None else array.astype(dtype, copy=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return State, self._arguments()

    def _arguments(self) -> tuple[Array | None, int]:
        def read() -> tuple[Array | None, int]:
            contents = self._contents
            return (contents.rows().copy(), contents.axis) if contents else (None, 0)

        return exclusively([self], ["the State"], read)

    def __repr__(self) -> str:
        if (contents := self._contents) is None:
            return "<anyshape.State, empty>"
        rows = contents.rows()
        return f"<anyshape.State {rows.dtype}{list(rows.shape)} along axis {contents.axis}>"


contents_of: Callable[[State], Contents | None] = operator.attrgetter("_contents")
_users_of: Callable[[State], set[object]] = operator.attrgetter("_users")


def exclusively(states: Sequence[State], names: Sequence[str], work: Callable[[], _T]) -> _T:
    """Runs `work` as the only user of `states`, or raises if one of them has another."""
    users, token = list(map(_users_of, states)), object()
    releases = map(set[object].discard, users, repeat(token))
    try:
        _at_once(map(set[object].add, users, repeat(token)))
        if sum(map(len, users)) != len(users):
            busy = (name for name, others in zip(names, users, strict=True) if len(others) > 1)
            raise InputError(f"{next(busy, names[0])} is in use by another call")
        return work()
    finally:
        _at_once(releases)


def commit(states: Sequence[State], contents: Sequence[Contents]) -> None:
    """Gives the states their contents: all of them, even if Ctrl-C is pressed meanwhile."""
    _at_once(map(setattr, states, repeat("_contents"), contents))


def _allocate(shape: Sequence[int], dtype: np.dtype[Any]) -> Array:
    size = math.prod(shape) * dtype.itemsize
    try:
        is_mapped = size >= _LEAST_MAPPED
        memory = np.frombuffer(SYSTEM.map_private(size), "B") if is_mapped else aligned_bytes(size)
        return memory.view(dtype).reshape(shape)
    except (OSError, OverflowError, MemoryError, ValueError):
        raise InputError(f"cannot allocate {size} bytes for a State") from None
