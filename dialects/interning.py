"""Immutable objects of which equal ones are the same, so that they hash and compare by address."""

from __future__ import annotations

import threading
from abc import ABCMeta
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import _remove_dead_weakref, ref  # pyright: ignore

from anyshape.runtime.forks import at_fork

_T = TypeVar("_T")


class _Entry(ref[Any]):
    __slots__ = ("key",)
    key: Hashable


# A `WeakValueDictionary` does the same, but raises an exception inside for each new key.
_ENTRIES: dict[Hashable, _Entry] = {}
_lock = threading.RLock()


def find(key: Hashable) -> Any:
    """Gives the living object that was interned under `key`, or None."""
    entry = _ENTRIES.get(key)
    return None if entry is None else entry()


def intern(key: Hashable, new: _T) -> _T:
    """Gives `new`, unless another thread came first. `key` must not keep `new` alive."""
    entry = _Entry(new, _forget)
    entry.key = key
    with _lock:
        if (first := _ENTRIES.setdefault(key, entry)()) is not None:
            return first
        _ENTRIES[key] = entry
    return new


def _forget(entry: _Entry, entries: Any = _ENTRIES, remove: Any = _remove_dead_weakref) -> None:
    """Leaves a newer entry of that key, in one step. The defaults outlive the module at exit."""
    remove(entries, entry.key)


def _renew_lock() -> None:
    """A forked child lacks the thread that may hold the lock."""
    global _lock
    _lock = threading.RLock()


at_fork(after_in_child=_renew_lock)


class _Interned(type):
    if not TYPE_CHECKING:

        def __call__(cls, *args: Any) -> Any:
            key = (cls, *args)
            found = find(key)
            if found is None:
                found = super().__call__(*args)
                vars(found)["_arguments"] = args
                found = intern(key, found)
            return found


class Unique(metaclass=_Interned):
    """Calling a subclass with equal arguments gives the same object, and so does copying one."""

    _arguments: tuple[Any, ...]

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._arguments


class Nominal(ABCMeta):
    """For classes that nothing is registered with, for which `isinstance` can be much quicker."""

    __instancecheck__ = type.__instancecheck__


if TYPE_CHECKING:
    from functools import cached_property as cached_property
else:

    class cached_property:
        """As that of `functools`, but without the lock that makes it slow in Python 3.11."""

        def __init__(self, compute: Callable[[Any], Any]) -> None:
            self._compute, self._name, self.__doc__ = compute, compute.__name__, compute.__doc__

        def __get__(self, instance: object, owner: type | None = None) -> Any:
            if instance is None:
                return self
            # Of threads that race, all get the first value, which may compare by its address.
            return instance.__dict__.setdefault(self._name, self._compute(instance))
