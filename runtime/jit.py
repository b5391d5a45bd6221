"""Links object code into this process."""

from __future__ import annotations

import ctypes
import itertools
import os
import threading
from collections.abc import Iterable
from functools import cache
from typing import Any

import llvmlite.binding as llvm

from anyshape.runtime.abi import POOL_START, Pool
from anyshape.runtime.errors import CompileError

_library_numbers = itertools.count()


@cache
def initialize_llvm() -> None:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()


@cache
def _jit() -> Any:
    initialize_llvm()
    jit = llvm.create_lljit_compiler()
    # Never torn down: at exit, the pool's workers may still be in its code.
    jit._dispose = lambda: None
    return jit


def link(code: bytes, exports: Iterable[str]) -> Any:
    """A library whose `[name]` is an export's address. Its code goes when it does."""
    builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
    for name in exports:
        builder.export_symbol(name)
    try:
        return builder.link(_jit(), f"anyshape{next(_library_numbers)}")
    except RuntimeError as error:
        raise CompileError(f"cannot load the compiled code: {error}") from None


class _Pools:
    """One pool for each number of threads, shared by all models and kept for good.

    Unloading the code under a worker would crash it. A forked child has none, so it starts over.
    """

    def __init__(self) -> None:
        self._forget()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forget)

    def _forget(self) -> None:
        self._lock = threading.Lock()
        self._addresses: dict[int, int] = {}

    def address(self, code: bytes, threads: int) -> int | None:
        if threads > 1 and threads not in self._addresses:
            with self._lock:
                if threads not in self._addresses:
                    self._addresses[threads] = self._start(code, threads)
        return self._addresses.get(threads)

    @staticmethod
    def _start(code: bytes, threads: int) -> int:
        library = link(code, [POOL_START])
        start = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(library[POOL_START])
        library.detach()
        address = LIBC.calloc(1, ctypes.sizeof(Pool))
        start(address, threads)
        return address


LIBC = ctypes.CDLL(None)
LIBC.calloc.restype, LIBC.calloc.argtypes = ctypes.c_void_p, [ctypes.c_size_t, ctypes.c_size_t]
LIBC.free.restype, LIBC.free.argtypes = None, [ctypes.c_void_p]

POOLS = _Pools()
