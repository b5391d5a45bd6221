"""A GPU: its primary context, which other libraries share, and its memory."""

from __future__ import annotations

import ctypes
import os
import weakref
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from ctypes import byref, c_char_p, c_int, c_int64, c_uint64, c_void_p
from functools import cache, cached_property
from typing import Any

from anyshape.runtime.cuda import libraries
from anyshape.runtime.cuda.abi import OUT_OF_MEMORY
from anyshape.runtime.errors import CompileError, Error, InputError

LEGACY_STREAM, PER_THREAD_STREAM = 1, 2
"""The two kinds of default stream, as both the driver and DLPack call them."""

_OLDEST_GPU = 8
_OLDEST_CUDA = 13
"""That of the cuBLAS which the extra installs, and which an older driver cannot run."""
_MAJOR_VERSION = 75  # CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR
_RELEASE_THRESHOLD = 4  # CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
_WITHOUT_TIMING = 2  # CU_EVENT_DISABLE_TIMING
_NON_BLOCKING = 1  # CU_STREAM_NON_BLOCKING
_PINNED = 1  # CU_MEM_ALLOCATION_TYPE_PINNED
_ON_DEVICE = 1  # CU_MEM_LOCATION_TYPE_DEVICE
_BLAS_OUT_OF_MEMORY = 3  # CUBLAS_STATUS_ALLOC_FAILED


class Library(ABC):
    """Functions that return a status. Python's integers are passed as 64 bits."""

    out_of_memory: int

    def __init__(self, functions: Any) -> None:
        self._functions = functions

    def address(self, name: str) -> int | None:
        return ctypes.cast(getattr(self._functions, name), c_void_p).value

    def attempt(self, name: str, *args: Any) -> int:
        return getattr(self._functions, name)(*[c_void_p(a) if type(a) is int else a for a in args])

    def __call__(self, name: str, *args: Any) -> None:
        if status := self.attempt(name, *args):
            raise self.error(status, name)

    def make(self, name: str, *args: Any) -> int:
        """Calls a function whose first parameter takes its result."""
        result = c_void_p()
        self(name, byref(result), *args)
        return result.value or 0

    def error(self, status: int, what: str) -> Error:
        if status == self.out_of_memory:
            return InputError(f"the GPU is out of memory: {what}")
        return Error(f"{what} failed: {self.explain(status)}")

    @abstractmethod
    def explain(self, status: int) -> str: ...


class Blas(Library):
    out_of_memory = _BLAS_OUT_OF_MEMORY

    def explain(self, status: int) -> str:
        return f"cuBLAS status {status}"


class Driver(Library):
    out_of_memory = OUT_OF_MEMORY

    def explain(self, status: int) -> str:
        text = c_char_p()
        self.attempt("cuGetErrorString", status, byref(text))
        return f"{(text.value or b'unknown error').decode()} (CUDA status {status})"


@cache
def _driver() -> Driver:
    driver = Driver(libraries.load_driver())
    if status := driver.attempt("cuInit", 0):
        raise CompileError(f"the target 'cuda' finds no GPU: {driver.explain(status)}")
    major, minor = divmod(driver.make("cuDriverGetVersion") // 10, 100)
    if major < _OLDEST_CUDA:
        raise CompileError(
            f"the target 'cuda' needs a driver for CUDA {_OLDEST_CUDA} or later, and this one is"
            f" for {major}.{minor}"
        )
    return driver


def current_device() -> Device:
    """Gives the GPU that this thread uses, as after `torch.cuda.set_device`, or else the first."""
    number = c_int()
    has_one = _driver().attempt("cuCtxGetDevice", byref(number)) == 0
    try:
        return _device(number.value if has_one else 0)
    except Error as error:
        raise CompileError(f"the target 'cuda' cannot use the GPU: {error}") from None


class Device:
    """All but `with` itself must be inside a `with` of it."""

    def __init__(self, number: int) -> None:
        self.number, self.driver, self._process = number, _driver(), os.getpid()
        name = ctypes.create_string_buffer(256)
        self.driver("cuDeviceGetName", name, len(name), number)
        self.name = name.value.decode()
        if self.driver.make("cuDeviceGetAttribute", _MAJOR_VERSION, number) < _OLDEST_GPU:
            raise CompileError(f"{self.name} is older than sm_80")
        self.memory_size = self.driver.make("cuDeviceTotalMem_v2", number)
        self._context = self.driver.make("cuDevicePrimaryCtxRetain", number)
        with self:
            # A CUmemPoolProps, whose other fields are zero.
            properties = (c_int * 32)(_PINNED, 0, _ON_DEVICE, number)
            self.pool = self.driver.make("cuMemPoolCreate", properties)
            # By default, a pool gives back what is free whenever a stream is waited for.
            self.driver("cuMemPoolSetAttribute", self.pool, _RELEASE_THRESHOLD, byref(c_uint64(-1)))

    def __enter__(self) -> None:
        if os.getpid() != self._process:
            raise Error("a GPU cannot be used after a fork; start processes with 'spawn'")
        self.driver("cuCtxPushCurrent_v2", self._context)

    def __exit__(self, *_: object) -> None:
        self.driver.attempt("cuCtxPopCurrent_v2", byref(c_void_p()))

    @cached_property
    def blas(self) -> Blas:
        return Blas(libraries.load_blas())

    def allocate(self, size: int, stream: Stream) -> Memory:
        address, status = c_void_p(), OUT_OF_MEMORY
        if size <= self.memory_size:
            arguments = (byref(address), size or 1, self.pool, stream.handle)
            status = self.driver.attempt("cuMemAllocFromPoolAsync", *arguments)
        if status:
            raise self.driver.error(status, f"an allocation of {size} bytes")
        return Memory(self, address.value or 0, stream)

    def copy(self, target: int, source: int, size: int, stream: Stream) -> None:
        """Queues a copy. Either end may be on the host, where an unpinned source is read now."""
        if size:
            self.driver("cuMemcpyAsync", target, source, size, stream.handle)

    def launch(
        self, function: int, blocks: int, threads: int, arguments: Sequence[int], stream: Stream
    ) -> None:
        values = [c_int64(argument) for argument in arguments]
        places = (c_void_p * len(values))(*map(ctypes.addressof, values))
        grid, block, shared_bytes = (blocks, 1, 1), (threads, 1, 1), 0
        self.driver(
            "cuLaunchKernel", function, *grid, *block, shared_bytes, stream.handle, places, None
        )

    def stream(self) -> Stream:
        """Makes a stream, which is destroyed once nothing refers to it."""
        stream = Stream(self.driver.make("cuStreamCreate", _NON_BLOCKING))
        weakref.finalize(stream, self._destroy, stream.handle).atexit = False
        return stream

    def _destroy(self, stream: int) -> None:
        with suppress(Error), self:
            self.driver("cuStreamDestroy_v2", stream)

    def event(self) -> int:
        return self.driver.make("cuEventCreate", _WITHOUT_TIMING)

    def order(self, first: Stream, then: Stream) -> None:
        """Makes what is queued on `then` from now on wait for what `first` has by now."""
        event = self.event()
        self.driver("cuEventRecord", event, first.handle)
        self.driver("cuStreamWaitEvent", then.handle, event, 0)
        self.driver("cuEventDestroy_v2", event)

    def wait(self, stream: Stream | None = None) -> None:
        """Waits for the work on `stream`, or on all streams."""
        if stream is None:
            self.driver("cuCtxSynchronize")
        else:
            self.driver("cuStreamSynchronize", stream.handle)


_device = cache(Device)


class Stream:
    """`owner` is another library's object for it, which keeps it from being destroyed."""

    def __init__(self, handle: int, owner: object = None) -> None:
        self.handle, self.owner = handle or LEGACY_STREAM, owner


DEFAULT_STREAM = Stream(LEGACY_STREAM)


class Memory:
    """Device memory, which is freed in the order of its stream once nothing refers to it."""

    def __init__(self, device: Device, address: int, stream: Stream) -> None:
        self.device, self.address, self.stream = device, address, stream
        self.borrowers: set[int] = set()
        """The other streams whose work may be using it."""
        # Not `__del__`: in a cycle, the collector might destroy the stream first.
        weakref.finalize(self, _free, device, address, stream, self.borrowers).atexit = False


def _free(device: Device, address: int, stream: Stream, borrowers: set[int]) -> None:
    with suppress(Error), device:
        if borrowers:
            device.wait()  # For all streams, since a borrower may have been destroyed by now.
        device.driver("cuMemFreeAsync", address, stream.handle)
