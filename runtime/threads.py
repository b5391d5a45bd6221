"""The native thread pools, and the stacks of the threads that call models."""

from __future__ import annotations

import ctypes
import threading

from anyshape.runtime.abi import POOL_START
from anyshape.runtime.artifact import Support
from anyshape.runtime.forks import at_fork
from anyshape.runtime.jit import link
from anyshape.runtime.python_abi import StackBounds
from anyshape.runtime.system import SYSTEM

STACK_RESERVE = 512 * 1024
"""What recursion leaves for the deepest frame, its kernels and its packed functions."""


class ThreadPool:
    """Started at its first use and kept for good, since unloading a worker's code would crash it.

    A forked child has no workers, so it starts over.
    """

    def __init__(self, support: Support, threads: int) -> None:
        library = link(support.pool_code, [POOL_START])
        self._start = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(library[POOL_START])
        library.detach()
        self._size, self._threads = support.pool_size, threads
        self.running = ctypes.c_void_p()
        self._forget()
        at_fork(after_in_child=self._forget)

    def _forget(self) -> None:
        self._lock, self.running.value = threading.Lock(), None

    def address(self) -> int | None:
        if not self.running:
            with self._lock:
                if not self.running:
                    self._start(address := SYSTEM.calloc(1, self._size), self._threads)
                    self.running.value = address
        return self.running.value


_pools: dict[tuple[bytes, int], ThreadPool] = {}


def shared_pool(support: Support, threads: int) -> ThreadPool | None:
    """Models share a pool, unless they were made by releases whose pools differ."""
    key = support.pool_code, threads
    if threads > 1 and key not in _pools:
        _pools.setdefault(key, ThreadPool(support, threads))
    return _pools.get(key)


def _new_key() -> int:
    if (key := SYSTEM.new_key()) is None:
        raise MemoryError("the process has no thread-local key left")
    return key


STACK_KEY = _new_key()
"""The thread-local key under which native code finds what `stack_bounds` gave for its thread."""


def stack_bounds() -> StackBounds:
    """Tells where recursion stops on this thread, and where its stack ends."""
    if address := SYSTEM.thread_local(STACK_KEY):
        return StackBounds.from_address(address)
    end, size = SYSTEM.stack()
    bounds = StackBounds.from_address(SYSTEM.calloc(1, ctypes.sizeof(StackBounds)))
    bounds.stack_limit, bounds.stack_end = end + min(STACK_RESERVE, size // 2), end
    SYSTEM.set_thread_local(STACK_KEY, ctypes.addressof(bounds))
    return bounds
