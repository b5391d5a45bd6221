"""A GPU: its primary context, which other libraries share, and its memory."""

from __future__ import annotations

import ctypes
import os
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint64, c_void_p
from functools import cache, cached_property
from typing import Any

from anyshape.runtime.cuda import libraries
from anyshape.runtime.cuda.abi import OUT_OF_MEMORY
from anyshape.runtime.errors import CompileError, Error, InputError

LEGACY_STREAM = 1
"""The default stream, as both the driver and DLPack call it."""

_OLDEST_GPU, _OLDEST_DRIVER = 8, 12000
_MAJOR_VERSION = 75
_RELEASE_THRESHOLD = 4
_WITHOUT_TIMING = 2
_PINNED, _ON_DEVICE = 1, 1


class Library:
    """Functions that return a status. Python's integers are passed as 64 bits."""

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
        return Error(f"{what} failed with cuBLAS status {status}")


class Driver(Library):
    def error(self, status: int, what: str) -> Error:
        if status == OUT_OF_MEMORY:
            return InputError(f"the GPU is out of memory: {what}")
        return Error(f"{what} failed: {self.explain(status)}")

    def explain(self, status: int) -> str:
        text = c_char_p()
        self.attempt("cuGetErrorString", status, byref(text))
        return f"{(text.value or b'unknown error').decode()} (CUDA status {status})"


@cache
def _driver() -> Driver:
    driver = Driver(libraries.load_driver())
    if status := driver.attempt("cuInit", 0):
        raise CompileError(f"the target 'cuda' finds no GPU: {driver.explain(status)}")
    if driver.make("cuDriverGetVersion") < _OLDEST_DRIVER:
        raise CompileError("the target 'cuda' needs a driver for CUDA 12 or later")
    return driver


def current_device() -> Device:
    """The GPU that this thread is using, as after `torch.cuda.set_device`, or else the first."""
    number = c_int()
    has_one = _driver().attempt("cuCtxGetDevice", byref(number)) == 0
    return _device(number.value if has_one else 0)


class Device:
    """All but `with` itself must be inside a `with` of it."""

    def __init__(self, number: int) -> None:
        self.number, self.driver, self._process = number, _driver(), os.getpid()
        name = ctypes.create_string_buffer(256)
        self.driver("cuDeviceGetName", name, len(name), number)
        self.name = name.value.decode()
        if self.driver.make("cuDeviceGetAttribute", _MAJOR_VERSION, number) < _OLDEST_GPU:
            raise CompileError(f"{self.name} is too old; the target 'cuda' needs sm_80 or later")
        self.memory_size = self.driver.make("cuDeviceTotalMem_v2", number)
        self._context = self.driver.make("cuDevicePrimaryCtxRetain", number)
        with self:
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
    def blas(self) -> Library:
        return Library(libraries.load_blas())

    def allocate(self, size: int, stream: Stream) -> Memory:
        address, status = c_void_p(), OUT_OF_MEMORY
        if size <= self.memory_size:
            arguments = (byref(address), c_size_t(size or 1), self.pool, stream.handle)
            status = self.driver.attempt("cuMemAllocFromPoolAsync", *arguments)
        if status:
            raise self.driver.error(status, f"an allocation of {size} bytes")
        return Memory(self, address.value or 0, stream)

    def copy(self, target: int, source: int, size: int, stream: Stream) -> None:
        """Either may be on the host. A source there can be changed as soon as this returns."""
        if size:
            self.driver("cuMemcpyAsync", target, source, size, stream.handle)

    def event(self) -> int:
        return self.driver.make("cuEventCreate", _WITHOUT_TIMING)

    def order(self, first: Stream, then: Stream) -> None:
        """What is queued on `then` from now on waits for what `first` has by now."""
        event = self.event()
        self.driver("cuEventRecord", event, first.handle)
        self.driver("cuStreamWaitEvent", then.handle, event, 0)
        self.driver("cuEventDestroy_v2", event)

    def wait(self, stream: Stream | None = None) -> None:
        """For the work on `stream`, or on all streams."""
        if stream is None:
            self.driver("cuCtxSynchronize")
        else:
            self.driver("cuStreamSynchronize", stream.handle)


_device = cache(Device)


class Stream:
    """`owner` is another library's object for it, which keeps it from being destroyed."""

    def __init__(self, handle: int, owner: object = None) -> None:
        self.handle, self.owner = handle or LEGACY_STREAM, owner


class Memory:
    """Device memory, which is freed in the order of its stream once nothing refers to it."""

    def __init__(self, device: Device, address: int, stream: Stream) -> None:
        self.device, self.address, self.stream = device, address, stream
        self.is_lent = False
        """Whether work on some other stream may be using it."""

    def __del__(self) -> None:
        # Nothing can be done about a failure here, as when the process is ending.
        try:
            with self.device:
                if self.is_lent:
                    self.device.wait()
                self.device.driver("cuMemFreeAsync", self.address, self.stream.handle)
        except (Error, AttributeError, TypeError):
            pass
