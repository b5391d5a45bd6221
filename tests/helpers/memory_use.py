"""How much memory this process holds, for tests that look for leaks and peaks."""

import ctypes
import gc
import re
import sys
from pathlib import Path

import pytest

MEGABYTE = 1 << 20
_LIBC = ctypes.CDLL(None) if sys.platform == "linux" else None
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


def peak_growth(action):
    """Runs `action`, and gives its result and how far it raised the resident memory at its peak."""
    gc.collect()
    _LIBC.malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = _resident("VmRSS")
    return action(), _resident("VmHWM") - before


def _resident(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) << 10
