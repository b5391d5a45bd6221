"""Immutable objects of which equal ones are the same, so that they hash and compare by address."""

from __future__ import annotations

import threading
from abc import ABCMeta
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakValueDictionary

_T = TypeVar("_T")

_OBJECTS: WeakValueDictionary[Hashable, Any] = WeakValueDictionary()
_LOCK = threading.RLock()

find: Callable[[Hashable], Any] = _OBJECTS.get
"""Gives the living object that was interned under a key, or None."""


def intern(key: Hashable, new: _T) -> _T:
    """Gives `new`, unless another thread came first. `key` must not keep `new` alive."""
    with _LOCK:
        return _OBJECTS.setdefault(key, new)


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
            value = instance.__dict__[self._name] = self._compute(instance)
            return value
