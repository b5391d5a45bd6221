"""Windows, for `runtime/system.py`. `Posix` has the same members, and says what each does."""

from __future__ import annotations

import ctypes
import mmap
import os
import time
from collections.abc import Callable
from contextlib import suppress
from ctypes import byref, c_int, c_int64, c_size_t, c_uint32, c_void_p
from importlib import import_module
from io import BufferedReader
from pathlib import Path
from typing import Any

STACK_GUARD = 32 << 10
"""The lowest pages of a stack, which the system keeps for reporting its overflow."""

_NO_KEY = 2**32 - 1
_INVALID_HANDLE = 2**64 - 1
_GENERIC_READ, _READ_ATTRIBUTES, _DELETE = 0x8000_0000, 0x80, 0x1_0000
_SHARE_ALL, _OPEN_EXISTING = 7, 3
_FOLDERS_TOO, _THE_LINK_ITSELF, _DELETE_ON_CLOSE = 0x0200_0000, 0x0020_0000, 0x0400_0000
_FILE_BASIC_INFO, _SE_FILE_OBJECT, _OWNER, _ACCESS_LIST = 0, 1, 1, 4
_PROCESS_TOKEN, _TOKEN_USER = -4, 1
_IS_A_LINK = 0x400
_LARGEST_DESCRIPTOR = 2**17
_TICKS_BEFORE_1970 = 116_444_736 * 10**9
_RETRY_SECONDS = 0.01, 0.05, 0.2, 0.5

_ctypes: Any = ctypes
"""With the functions that it has only on Windows."""


class Windows:
    def __init__(self) -> None:
        self._crt = crt = ctypes.CDLL("ucrtbase")
        self._kernel = kernel = ctypes.CDLL("kernel32", use_last_error=True)
        self._security = ctypes.CDLL("advapi32")
        crt.calloc.restype, crt.calloc.argtypes = c_void_p, [c_size_t, c_size_t]
        free = crt["_aligned_free"]
        free.restype, free.argtypes = None, [c_void_p]
        self.calloc: Callable[[int, int], int] = crt.calloc
        self.free_aligned: Callable[[int], None] = free
        kernel.FlsGetValue.restype = kernel.CreateFileW.restype = c_void_p
        kernel.GetCurrentProcess.restype, kernel.FlsAlloc.restype = c_void_p, c_uint32
        self.thread_local: Callable[[int], int | None] = kernel.FlsGetValue

    # Memory

    def map_private(self, size: int) -> mmap.mmap:
        return mmap.mmap(-1, size)

    def trim_heap(self) -> None:
        self._crt["_heapmin"]()

    # Threads and processors

    def new_key(self) -> int | None:
        key = self._kernel.FlsAlloc(self._crt.free)
        return None if key == _NO_KEY else key

    def set_thread_local(self, key: int, address: int) -> None:
        self._kernel.FlsSetValue(key, c_void_p(address))

    def stack(self) -> tuple[int, int]:
        low, high = c_size_t(), c_size_t()
        self._kernel.GetCurrentThreadStackLimits(byref(low), byref(high))
        return low.value + STACK_GUARD, high.value - low.value - STACK_GUARD

    def allowed_cores(self) -> int | None:
        process, own, every = c_void_p(self._kernel.GetCurrentProcess()), c_size_t(), c_size_t()
        self._kernel.GetProcessAffinityMask(process, byref(own), byref(every))
        # A mask has room for only one group of 64 cores, so it counts only if it has been narrowed.
        return os.cpu_count() if own.value == every.value else own.value.bit_count()

    def arm_features(self) -> set[str]:
        return set()

    # Files

    def _open(self, path: str | os.PathLike[str], access: int, flags: int = 0) -> c_void_p:
        if "\0" in (name := os.fspath(path)):
            raise ValueError("embedded null character")
        options = c_uint32(access), _SHARE_ALL, None, _OPEN_EXISTING, flags, None
        if (handle := self._kernel.CreateFileW(name, *options)) == _INVALID_HANDLE:
            error = _ctypes.WinError(_ctypes.get_last_error())
            error.filename = name
            raise error
        return c_void_p(handle)

    def open_replaceable(self, path: Path) -> BufferedReader:
        handle = self._open(path, _GENERIC_READ).value
        flags = os.O_RDONLY | vars(os)["O_NOINHERIT"]
        return os.fdopen(import_module("msvcrt").open_osfhandle(handle, flags), "rb")

    def replace(self, draft: Path, target: Path) -> None:
        """Waits a little for a program that has either file open, such as a virus scanner."""
        with suppress(OSError):
            if target.exists() and self.is_trusted(target):
                self._copy_permissions(target, draft)
        for seconds in _RETRY_SECONDS:
            with suppress(PermissionError):
                return self._replace_open(draft, target)
            time.sleep(seconds)
        return self._replace_open(draft, target)

    def _replace_open(self, draft: Path, target: Path) -> None:
        """A file that is open or mapped cannot be overwritten, but can be moved out of the way."""
        with suppress(PermissionError):
            draft.replace(target)
            return
        aside = draft.with_name(f".anyshape-{os.urandom(8).hex()}.draft")
        try:
            target.rename(aside)
            draft.replace(target)
        finally:
            if aside.exists() and not target.exists():
                aside.rename(target)
        with suppress(OSError):
            self._kernel.CloseHandle(self._open(aside, _DELETE, _DELETE_ON_CLOSE))

    def _copy_permissions(self, source: Path, target: Path) -> None:
        descriptor, needed = ctypes.create_string_buffer(_LARGEST_DESCRIPTOR), c_uint32()
        room = descriptor, len(descriptor), byref(needed)
        if self._security.GetFileSecurityW(str(source), _ACCESS_LIST, *room):
            self._security.SetFileSecurityW(str(target), _ACCESS_LIST, descriptor)

    def is_trusted(self, path: Path) -> bool:
        """Here a file may also belong to a group, as an administrator's do."""
        security, owner, descriptor = self._security, c_void_p(), c_void_p()
        wanted = _SE_FILE_OBJECT, _OWNER, byref(owner), None, None, None
        if status := security.GetNamedSecurityInfoW(str(path), *wanted, byref(descriptor)):
            raise _ctypes.WinError(status)
        # The first word of `user` points to the user's id, which follows it.
        user, is_member = (c_void_p * 16)(), c_int()
        room = user, ctypes.sizeof(user), byref(c_uint32())
        is_known = security.GetTokenInformation(c_void_p(_PROCESS_TOKEN), _TOKEN_USER, *room)
        # Some file systems have no owners.
        is_trusted = not owner or (is_known and security.EqualSid(owner, c_void_p(user[0])))
        if not is_trusted:
            security.CheckTokenMembership(None, owner, byref(is_member))
        self._kernel.LocalFree(descriptor)
        return bool(is_trusted or is_member)

    def change_times(self, path: str | os.PathLike[str]) -> list[int]:
        """Here `st_ctime` is when the file was made, and so the system itself is asked."""
        times: list[int] = []
        for flags in (_THE_LINK_ITSELF, 0):
            handle = self._open(path, _READ_ATTRIBUTES, _FOLDERS_TOO | flags)
            fields = (c_int64 * 5)()
            size = ctypes.sizeof(fields)
            self._kernel.GetFileInformationByHandleEx(handle, _FILE_BASIC_INFO, fields, size)
            self._kernel.CloseHandle(handle)
            made, _, written, changed, attributes = fields
            # FAT has no time of change.
            times.append(((changed or max(made, written)) - _TICKS_BEFORE_1970) * 100)
            if not attributes & _IS_A_LINK:
                break
        return times
