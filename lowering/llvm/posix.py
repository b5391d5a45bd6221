"""The platform layer for Linux and macOS."""

from __future__ import annotations

import ctypes
from collections.abc import Generator, Sequence
from contextlib import contextmanager
from ctypes import c_int64, c_void_p
from pathlib import PurePath

from llvmlite import ir

from anyshape.lowering.llvm.code import Code
from anyshape.lowering.llvm.types import I32, I64, PTR, VOID, Operand
from anyshape.lowering.llvm.values import NULL, Bytes, Int, Ints
from anyshape.runtime import cores

_HUGE_PAGE = 2**21
_LARGEST_PAGE = 2**16
_ATTRIBUTES_SIZE = 128
_PROT_READ, _PROT_WRITE, _MAP_PRIVATE, _MAP_FAILED = 1, 2, 2, -1
_MADV_DONTNEED, _MADV_HUGEPAGE = 4, 14
_CPU_SET_WORDS = 16
_TWO_NUMBERS_SIZE = 48


class StackMemo(ctypes.Structure):
    """The thread that last asked for its stack's bounds, and the answer. It starts as zeros."""

    _fields_ = [("thread", c_int64), ("end", c_void_p), ("size", c_int64)]


class _Posix:
    _MAP_ANONYMOUS: int
    _MONOTONIC_CLOCK: int
    _COARSE_CLOCK: int

    def __init__(self, code: Code) -> None:
        self.code = code

    @property
    def page_size(self) -> int:
        """A multiple of the size of a page, which on Arm is the system's choice."""
        return 4096 if self.code.platform.architecture == "x86_64" else _LARGEST_PAGE

    def _call(self, name: str, *args: Operand) -> Int:
        return self.code.call_c(name, I32, *args)

    # Memory

    def allocate_aligned(self, size: Operand, alignment: Operand) -> Bytes:
        """Gives memory for `free_aligned` to free, or null."""
        memory = self.code.variable(NULL, "memory")
        self._call("posix_memalign", memory, alignment, size)
        return memory.value

    def free_aligned(self, memory: ir.Value) -> None:
        self.code.call_c("free", VOID, memory)

    def best_alignment(self, size: Int, least: int) -> Operand:
        """Gives the alignment with which that many bytes can have huge pages."""
        return least

    def advise_huge_pages(self, memory: Bytes, size: Int) -> None:
        """Asks for huge pages, from the first boundary between two of them on."""

    def discard_pages(self, memory: Bytes, size: Int) -> None:
        """Lets the system have the whole pages in this range, whose contents are lost."""

    def reserve_pages(self, size: Int) -> Bytes:
        """Gives pages that cannot be touched yet, or null."""
        private = I32(_MAP_PRIVATE | self._MAP_ANONYMOUS)
        pages = self.code.call_c("mmap", PTR, NULL, size, I32(0), private, I32(-1), 0)
        return (pages.address != _MAP_FAILED).select(pages, NULL)

    def open_pages(self, pages: Bytes, size: Int, writable: bool) -> Int:
        """Lets reserved pages be read, and tells whether the system agreed."""
        access = _PROT_READ | (_PROT_WRITE if writable else 0)
        return self._call("mprotect", pages, size, I32(access)) == 0

    def release_pages(self, pages: Bytes, size: Int) -> None:
        self._call("munmap", pages, size)

    # Files

    def open_file(self, path: Bytes) -> Bytes:
        """Gives a `FILE` to read, or null. The path is as `os.fsencode` gives it."""
        return self.code.call_c("fopen", PTR, path, "rb")

    def seek(self, file: Bytes, offset: Int) -> Int:
        """Moves to an offset from the file's start, and tells whether it could."""
        return self._call("fseek", file, offset, I32(0)) == 0

    # Clocks

    def nanoseconds(self, coarse: bool = False) -> Int:
        """Reads a monotonic clock. A coarse one is cheaper, and may lag by milliseconds."""
        clock = self._COARSE_CLOCK if coarse else self._MONOTONIC_CLOCK
        time = self.code.local(c_int64, "time", 2)
        self._call("clock_gettime", I32(clock), time)
        return time[0] * 10**9 + time[1]

    # Threads

    def start_thread(self, body: ir.Function, argument: ir.Value, stack_size: int) -> Bytes:
        """Runs `void* body(argument)` on a new thread. Gives that, or null if it is refused."""
        attributes = self.code.stack(_ATTRIBUTES_SIZE, "attributes")
        thread = self.code.local(c_void_p, "thread")
        self._call("pthread_attr_init", attributes)
        self._call("pthread_attr_setstacksize", attributes, stack_size)
        error = self._call("pthread_create", thread, attributes, body, argument)
        self._call("pthread_attr_destroy", attributes)
        return (error == 0).select(thread.value, NULL)

    def join_thread(self, thread: Bytes) -> None:
        self._call("pthread_join", thread, NULL)

    def yield_thread(self) -> None:
        self._call("sched_yield")

    def thread_id(self) -> Int:
        """Gives what `threading.get_ident` would. A later thread may get the same."""
        return self.code.call_c("pthread_self", I64)

    def thread_local(self, key: Int) -> Bytes:
        return self.code.call_c("pthread_getspecific", PTR, key)

    # Locks and conditions, which come in pairs

    def create_lock(self, lock: Ints, condition: Ints) -> None:
        self._call("pthread_mutex_init", lock, NULL)
        self._call("pthread_cond_init", condition, NULL)

    def destroy_lock(self, lock: Ints, condition: Ints) -> None:
        self._call("pthread_mutex_destroy", lock)
        self._call("pthread_cond_destroy", condition)

    @contextmanager
    def holding(self, lock: Ints) -> Generator[None]:
        self._call("pthread_mutex_lock", lock)
        yield
        self._call("pthread_mutex_unlock", lock)

    def wait(self, condition: Ints, lock: Ints) -> None:
        self._call("pthread_cond_wait", condition, lock)

    def signal(self, condition: Ints) -> None:
        self._call("pthread_cond_signal", condition)


class Linux(_Posix):
    _MAP_ANONYMOUS, _MONOTONIC_CLOCK, _COARSE_CLOCK = 0x20, 1, 6

    def best_alignment(self, size: Int, least: int) -> Operand:
        return (size >= _HUGE_PAGE).select(_HUGE_PAGE, least)

    def advise_huge_pages(self, memory: Bytes, size: Int) -> None:
        skipped = -memory.address & (_HUGE_PAGE - 1)
        rest = size - skipped
        with self.code.only_if(rest >= _HUGE_PAGE):
            self._call("madvise", memory + skipped, rest, I32(_MADV_HUGEPAGE))

    def discard_pages(self, memory: Bytes, size: Int) -> None:
        skipped = -memory.address & (_LARGEST_PAGE - 1)
        whole = (size - skipped) & -_LARGEST_PAGE
        with self.code.only_if(whole > 0):
            self._call("madvise", memory + skipped, whole, I32(_MADV_DONTNEED))

    def stack_bounds(self, memo: Bytes) -> tuple[Bytes, Int]:
        """Gives the lowest address of this thread's stack and its size, or zeros.

        Asking is slow here, and `memo` is a `StackMemo` that spares a thread from asking twice.
        """
        code, known = self.code, memo.cast(StackMemo)
        # A later thread may get this one's id, but not the number of its clock.
        clock = code.variable(0, "clock")
        self._call("pthread_getcpuclockid", thread := self.thread_id(), clock)
        with code.only_if(known.thread != clock.value):
            attributes = code.stack(_ATTRIBUTES_SIZE, "attributes")
            known.set(thread=clock.value, end=NULL, size=0)
            with code.only_if(self._call("pthread_getattr_np", thread, attributes) == 0):
                self._call("pthread_attr_getstack", attributes, *map(known.field, ("end", "size")))
                self._call("pthread_attr_destroy", attributes)
        return known.end, known.size

    def usable_cores(self) -> Int:
        """Counts as `runtime/cores.py` does, but with only the quotas of the root groups.

        In a container, those are its own.
        """
        code = self.code
        mask, count = code.array([0] * _CPU_SET_WORDS, "mask"), code.variable(0, "cores")
        self._call("sched_getaffinity", I32(0), 8 * _CPU_SET_WORDS, mask)
        with code.count(_CPU_SET_WORDS) as word:
            count.value += code.call_c("llvm.ctpop.i64", I64, mask[word])
        for hierarchy, names in cores.QUOTA_FILES.items():
            quota, period = self._two_numbers([cores.CGROUPS / hierarchy / name for name in names])
            with code.only_if((quota > 0) & (period > 0)):
                count.value = count.value.at_most((quota - 1) // period + 1)
        return count.value

    def _two_numbers(self, paths: Sequence[PurePath]) -> tuple[Int, Int]:
        """Reads the files, one after the other. What is missing or not a number is 0."""
        code, size = self.code, _TWO_NUMBERS_SIZE * len(paths)
        text, rest = code.stack(size + 1, "text"), code.local(c_void_p, "rest")
        code.fill(text, ord(" "), size)
        text[size] = 0
        for position, path in enumerate(paths):
            file = code.call_c("fopen", PTR, path.as_posix(), "re")
            with code.only_if(file):
                part = text + position * _TWO_NUMBERS_SIZE
                code.call_c("fread", I64, part, 1, _TWO_NUMBERS_SIZE, file)
                self._call("fclose", file)
        first = code.call_c("strtoll", I64, text, rest, I32(10))
        return first, code.call_c("strtoll", I64, rest.value, rest, I32(10))


class MacOS(_Posix):
    _MAP_ANONYMOUS, _MONOTONIC_CLOCK, _COARSE_CLOCK = 0x1000, 6, 6
    _ONLINE_PROCESSORS = 58

    def stack_bounds(self, memo: Bytes) -> tuple[Bytes, Int]:
        thread = self.thread_id()
        size = self.code.call_c("pthread_get_stacksize_np", I64, thread)
        return self.code.call_c("pthread_get_stackaddr_np", PTR, thread) + -size, size

    def usable_cores(self) -> Int:
        return self.code.call_c("sysconf", I64, I32(self._ONLINE_PROCESSORS))
