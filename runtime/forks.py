"""Makes a fork wait for the loads and compiles of other threads.

The child has only the thread that forked. Another thread's locks would stay held there for good,
and a compile takes many that are not ours: LLVM's, and Python's for each module that it imports.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Generator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from importlib import import_module

_changed = threading.Condition()
_busy_threads: set[int] = set()
_forking_threads: set[int] = set()
_locks: list[AbstractContextManager[object]] = []
_fork = threading.local()


@contextmanager
def delaying_forks() -> Generator[None]:
    """Keeps other threads from forking during the block. Many threads may be in one at once."""
    thread = threading.get_ident()
    if thread in _busy_threads or thread in _forking_threads:
        yield
        return
    try:
        with _changed:
            # A fork that waits goes first, or else threads that overlap could delay it for ever.
            _changed.wait_for(lambda: not _forking_threads)
            _busy_threads.add(thread)
        yield
    finally:
        with _changed:
            _busy_threads.discard(thread)
            _changed.notify_all()


def hold_during_forks(lock: AbstractContextManager[object]) -> None:
    """Makes a fork also wait for a lock that is taken outside of `delaying_forks`."""
    _locks.append(lock)


def _before_fork() -> None:
    _fork.held = held = ExitStack()
    held.enter_context(_changed)
    held.callback(_changed.notify_all)
    held.callback(_forking_threads.discard, threading.get_ident())
    _forking_threads.add(threading.get_ident())
    # A busy thread that forks, as an extension's pass may, cannot be waited for.
    _changed.wait_for(lambda: _busy_threads <= _forking_threads)
    for lock in _locks:
        held.enter_context(lock)


def _after_fork() -> None:
    """Releases what the fork held, which is nothing if it began before this import."""
    vars(_fork).pop("held", ExitStack()).close()


def _after_fork_in_child() -> None:
    _busy_threads.intersection_update({threading.get_ident()})
    _forking_threads.clear()
    _after_fork()


def at_fork(**hooks: Callable[[], object]) -> None:
    """Calls `os.register_at_fork`, which a system that cannot fork lacks."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**hooks)


# The last hook runs first, so a fork does not yet hold logging's lock while it waits here.
import_module("logging")
at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork_in_child)
