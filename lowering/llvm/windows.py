"""The platform layer for Windows, over the system's kernel32 and its universal C runtime.

`posix.py` says what each method does.
"""

from __future__ import annotations

from collections.abc import Generator
from contextlib import contextmanager
from ctypes import c_int64

from llvmlite import ir

from anyshape.lowering.llvm.code import Code
from anyshape.lowering.llvm.types import I32, I64, PTR, VOID, Operand
from anyshape.lowering.llvm.values import NULL, Bytes, Int, Ints
from anyshape.runtime.windows import STACK_GUARD

_MEM_COMMIT, _MEM_RESERVE, _MEM_RELEASE = 0x1000, 0x2000, 0x8000
_NO_ACCESS, _READ_ONLY, _READ_WRITE = 1, 2, 4
_STACK_SIZE_IS_A_RESERVATION = 0x1_0000
_INFINITE = -1
_ALL_PROCESSOR_GROUPS = -1
_UTF8 = 65001


class Windows:
    page_size = 4096

    def __init__(self, code: Code) -> None:
        self.code = code

    def _call(self, name: str, *args: Operand) -> Int:
        return self.code.call_c(name, I32, *args)

    # Memory

    def allocate_aligned(self, size: Operand, alignment: Operand) -> Bytes:
        return self.code.call_c("_aligned_malloc", PTR, size, alignment)

    def free_aligned(self, memory: ir.Value) -> None:
        self.code.call_c("_aligned_free", VOID, memory)

    def best_alignment(self, size: Int, least: int) -> Operand:
        return least

    def advise_huge_pages(self, memory: Bytes, size: Int) -> None:
        """Does nothing, since only a privileged process may have them."""

    def discard_pages(self, memory: Bytes, size: Int) -> None:
        """Does nothing, since the heap gives large blocks straight back to the system."""

    def reserve_pages(self, size: Int) -> Bytes:
        return self.code.call_c("VirtualAlloc", PTR, NULL, size, I32(_MEM_RESERVE), I32(_NO_ACCESS))

    def open_pages(self, pages: Bytes, size: Int, writable: bool) -> Int:
        access = I32(_READ_WRITE if writable else _READ_ONLY)
        opened = self.code.call_c("VirtualAlloc", PTR, pages, size, I32(_MEM_COMMIT), access)
        return (opened != NULL) | (size == 0)

    def release_pages(self, pages: Bytes, size: Int) -> None:
        self._call("VirtualFree", pages, 0, I32(_MEM_RELEASE))

    # Files

    def open_file(self, path: Bytes) -> Bytes:
        """`fopen` would take the UTF-8 of `path` for the local code page."""
        code = self.code
        length, file = code.call_c("strlen", I64, path) + 1, code.variable(NULL, "file")
        with code.only_if(wide := code.call_c("calloc", PTR, length, 2)):
            count = length.to(I32)
            self._call("MultiByteToWideChar", I32(_UTF8), I32(0), path, count, wide, count)
            mode = code.array([int.from_bytes("rb".encode("utf-16-le"), "little")], "mode")
            file.value = code.call_c("_wfopen", PTR, wide, mode)
            code.call_c("free", VOID, wide)
        return file.value

    def seek(self, file: Bytes, offset: Int) -> Int:
        return self._call("_fseeki64", file, offset, I32(0)) == 0

    # Clocks

    def nanoseconds(self, coarse: bool = False) -> Int:
        if coarse:
            return self.code.call_c("GetTickCount64", I64) * 10**6
        counter, frequency = (self.code.local(c_int64, name) for name in ("counter", "frequency"))
        self._call("QueryPerformanceCounter", counter)
        self._call("QueryPerformanceFrequency", frequency)
        ticks, per_second = counter.value, frequency.value
        return ticks // per_second * 10**9 + ticks % per_second * 10**9 // per_second

    # Threads

    def start_thread(self, body: ir.Function, argument: ir.Value, stack_size: int) -> Bytes:
        flags = I32(_STACK_SIZE_IS_A_RESERVATION)
        return self.code.call_c("CreateThread", PTR, NULL, stack_size, body, argument, flags, NULL)

    def join_thread(self, thread: Bytes) -> None:
        self._call("WaitForSingleObject", thread, I32(_INFINITE))
        self._call("CloseHandle", thread)

    def yield_thread(self) -> None:
        self._call("SwitchToThread")

    def thread_id(self) -> Int:
        return self._call("GetCurrentThreadId").to(I64) & (2**32 - 1)

    def thread_local(self, key: Int) -> Bytes:
        return self.code.call_c("FlsGetValue", PTR, key.to(I32))

    def stack_bounds(self, memo: Bytes) -> tuple[Bytes, Int]:
        low, high = self.code.variable(NULL, "low"), self.code.variable(0, "high")
        self.code.call_c("GetCurrentThreadStackLimits", VOID, low, high)
        end = low.value + STACK_GUARD
        return end, high.value - end.address

    def usable_cores(self) -> Int:
        code = self.code
        own, every = code.variable(0, "own"), code.variable(0, "every")
        self._call("GetProcessAffinityMask", code.call_c("GetCurrentProcess", PTR), own, every)
        everywhere = self._call("GetActiveProcessorCount", ir.IntType(16)(_ALL_PROCESSOR_GROUPS))
        in_mask = code.call_c("llvm.ctpop.i64", I64, own.value)
        return (own.value == every.value).select(everywhere.to(I64), in_mask)

    # Locks and conditions, which come in pairs

    def create_lock(self, lock: Ints, condition: Ints) -> None:
        self.code.call_c("InitializeSRWLock", VOID, lock)
        self.code.call_c("InitializeConditionVariable", VOID, condition)

    def destroy_lock(self, lock: Ints, condition: Ints) -> None:
        """Does nothing, since these hold no resources."""

    @contextmanager
    def holding(self, lock: Ints) -> Generator[None]:
        self.code.call_c("AcquireSRWLockExclusive", VOID, lock)
        yield
        self.code.call_c("ReleaseSRWLockExclusive", VOID, lock)

    def wait(self, condition: Ints, lock: Ints) -> None:
        self._call("SleepConditionVariableSRW", condition, lock, I32(_INFINITE), I32(0))

    def signal(self, condition: Ints) -> None:
        self.code.call_c("WakeConditionVariable", VOID, condition)
