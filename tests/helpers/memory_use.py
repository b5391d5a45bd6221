"""How much memory this process holds, for tests that look for leaks."""

import ctypes
import gc

import pytest

MEGABYTE = 1 << 20
_LIBC = ctypes.CDLL(None)
_FIELDS = "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost"

needs_mallinfo = pytest.mark.skipif(not hasattr(_LIBC, "mallinfo2"), reason="needs glibc 2.33")


class _Mallinfo(ctypes.Structure):
    _fields_ = [(name, ctypes.c_size_t) for name in _FIELDS.split()]


def allocated():
    """The bytes that malloc has handed out and not got back."""
    _LIBC.mallinfo2.restype = _Mallinfo
    info = _LIBC.mallinfo2()
    return info.uordblks + info.hblkhd


def growth(action, times=20):
    """The bytes that `times` runs of `action` leave behind, once it is warm."""
    action()
    action()
    gc.collect()
    before = allocated()
    for _ in range(times):
        action()
    gc.collect()
    return allocated() - before
