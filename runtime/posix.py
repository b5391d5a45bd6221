"""Linux and macOS, for `runtime/system.py`. `Windows` has the same members."""

from __future__ import annotations

import ctypes
import mmap
import os
import stat
from collections.abc import Callable
from contextlib import suppress
from ctypes import byref, c_int64, c_size_t, c_ulong, c_void_p
from io import BufferedReader
from pathlib import Path

AT_HWCAP = 16
ARM_CAPABILITIES = {"neon": 1 << 1, "lse": 1 << 8, "dotprod": 1 << 20}
"""The features that our code for Arm may use, each with its bit in Linux's `AT_HWCAP`."""


class Posix:
    def __init__(self) -> None:
        self._libc = libc = ctypes.CDLL(None)
        libc.calloc.restype, libc.calloc.argtypes = c_void_p, [c_size_t, c_size_t]
        libc.free.restype, libc.free.argtypes = None, [c_void_p]
        self.calloc: Callable[[int, int], int] = libc.calloc
        self.free_aligned: Callable[[int], None] = libc.free
        """Frees a block that generated code has allocated."""
        libc.pthread_getspecific.restype = libc.pthread_self.restype = c_void_p
        self.thread_local: Callable[[int], int | None] = libc.pthread_getspecific

    # Memory

    def map_private(self, size: int) -> mmap.mmap:
        """Gives pages that take no memory until they are written."""
        pages = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
        # One byte in a huge page would make all the room after it resident.
        with suppress(AttributeError, OSError):
            pages.madvise(mmap.MADV_NOHUGEPAGE)
        return pages

    def trim_heap(self) -> None:
        if hasattr(self._libc, "malloc_trim"):
            self._libc.malloc_trim(0)

    # Threads and processors

    def new_key(self) -> int | None:
        """Makes a thread-local variable for memory from `calloc`, which goes with its thread."""
        key = c_ulong()
        return None if self._libc.pthread_key_create(byref(key), self._libc.free) else key.value

    def set_thread_local(self, key: int, address: int) -> None:
        self._libc.pthread_setspecific(key, c_void_p(address))

    def stack(self) -> tuple[int, int]:
        """Gives the lowest address of this thread's stack, and its size."""
        libc, thread = self._libc, c_void_p(self._libc.pthread_self())
        if not hasattr(libc, "pthread_getattr_np"):  # macOS
            top, length = libc.pthread_get_stackaddr_np, libc.pthread_get_stacksize_np
            top.restype = length.restype = c_size_t
            return top(thread) - length(thread), length(thread)
        attributes, end, size = (c_int64 * 16)(), c_size_t(), c_size_t()
        if libc.pthread_getattr_np(thread, attributes) == 0:
            libc.pthread_attr_getstack(attributes, byref(end), byref(size))
            libc.pthread_attr_destroy(attributes)
        return end.value, size.value

    def allowed_cores(self) -> int | None:
        return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()

    def arm_features(self) -> set[str]:
        """Finds those of `ARM_CAPABILITIES`. LLVM misses the dot product, and on macOS all."""
        if not hasattr(self._libc, "getauxval"):  # Every Mac with an Arm processor has them all.
            return set(ARM_CAPABILITIES)
        self._libc.getauxval.restype = c_ulong
        present = self._libc.getauxval(c_ulong(AT_HWCAP))
        return {name for name, bit in ARM_CAPABILITIES.items() if present & bit}

    # Files

    def open_replaceable(self, path: Path) -> BufferedReader:
        """Opens a file to read, which others may meanwhile replace or remove."""
        return path.open("rb")

    def replace(self, draft: Path, target: Path) -> None:
        """Renames `draft`. A file of this user's that was there hands on its permissions."""
        with suppress(OSError):
            if (earlier := target.stat()).st_uid == os.geteuid():
                draft.chmod(stat.S_IMODE(earlier.st_mode))
        draft.replace(target)

    def is_trusted(self, path: Path) -> bool:
        """Tells whether a file belongs to this user or to the system's administrator."""
        return path.stat().st_uid in (0, os.geteuid())

    def change_times(self, path: str | os.PathLike[str]) -> list[int]:
        """Gives the nanosecond of a file's last change of status, which a copy cannot set back.

        If `path` is a link, the link's own comes first.
        """
        own = os.lstat(path)
        statuses = [own, Path(path).stat()] if stat.S_ISLNK(own.st_mode) else [own]
        return [status.st_ctime_ns for status in statuses]
