"""The native thread pools, and the stacks of the threads that call models."""

from __future__ import annotations

import ctypes
import threading

from anyshape.runtime.abi import POOL_START
from anyshape.runtime.artifact import Support
from anyshape.runtime.forks import at_fork
from anyshape.runtime.jit import LIBC, link
from anyshape.runtime.python_abi import StackBounds

STACK_RESERVE = 512 * 1024
"""What recursion leaves for the deepest frame, its kernels and its packed functions."""

LIBC.pthread_getspecific.restype = LIBC.pthread_self.restype = ctypes.c_void_p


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
                    self._start(address := LIBC.calloc(1, self._size), self._threads)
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
    key = ctypes.c_ulong()
    if LIBC.pthread_key_create(ctypes.byref(key), LIBC.free):
        raise MemoryError("the process has no thread-local key left")
    return key.value


STACK_KEY = _new_key()
"""The pthread key under which native code finds what `stack_bounds` gave for its thread."""


def stack_bounds() -> StackBounds:
    """Tells where recursion stops on this thread, and where its stack ends."""
    if address := LIBC.pthread_getspecific(STACK_KEY):
        return StackBounds.from_address(address)
    end, size = _stack()
    bounds = StackBounds.from_address(LIBC.calloc(1, ctypes.sizeof(StackBounds)))
    bounds.stack_limit, bounds.stack_end = end + min(STACK_RESERVE, size // 2), end
    LIBC.pthread_setspecific(STACK_KEY, ctypes.byref(bounds))
    return bounds


def _stack() -> tuple[int, int]:
    """Gives the lowest address of this thread's stack, and its size."""
    thread = ctypes.c_void_p(LIBC.pthread_self())
    if not hasattr(LIBC, "pthread_getattr_np"):  # macOS
        top, length = LIBC.pthread_get_stackaddr_np, LIBC.pthread_get_stacksize_np
        top.restype = length.restype = ctypes.c_size_t
        return top(thread) - length(thread), length(thread)
    attributes, end, size = (ctypes.c_int64 * 16)(), ctypes.c_size_t(), ctypes.c_size_t()
    if LIBC.pthread_getattr_np(thread, attributes) == 0:
        LIBC.pthread_attr_getstack(attributes, ctypes.byref(end), ctypes.byref(size))
        LIBC.pthread_attr_destroy(attributes)
    return end.value, size.value
