"""A model's code, loaded on a GPU, and the contexts in which its calls run."""

from __future__ import annotations

import ctypes
import itertools
import math
import weakref
from collections.abc import Generator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from anyshape.runtime import abi
from anyshape.runtime.artifact import Artifact, DeviceCode
from anyshape.runtime.cuda.abi import (
    BLAS_FUNCTIONS,
    COMPACT,
    DRIVER_FUNCTIONS,
    Claim,
    DeviceContext,
    Report,
)
from anyshape.runtime.cuda.arrays import Borrowed, upload
from anyshape.runtime.cuda.driver import Device, Memory, Stream
from anyshape.runtime.errors import CompileError, Error, InputError
from anyshape.runtime.jit import link
from anyshape.runtime.threads import stack_bounds

_NON_BLOCKING, _DEVICE_MAPPED = 1, 2
_TF32, _SUMS_IN_FULL_PRECISION = 3, 16
_COMPACT_THREADS = 256
_DRAW_BITS = 40
"""Each context has a run of random numbers to itself, as on the CPU."""


class Call:
    """What one running call has to itself, and later calls reuse."""

    def __init__(self, device: Device, code: DeviceCode, context: DeviceContext) -> None:
        self.device, self.context, driver = device, context, device.driver
        for name in DRIVER_FUNCTIONS:
            setattr(context, name, driver.address(name))
        context.memory_pool, context.memory_size = device.pool, device.memory_size
        context.report = driver.make("cuMemHostAlloc", ctypes.sizeof(Report), _DEVICE_MAPPED)
        context.checked = device.event()
        context.stream = driver.make("cuStreamCreate", _NON_BLOCKING)
        self.own_stream = self.stream = Stream(context.stream)
        """Its own is for calls on NumPy arrays, so that those of several threads overlap."""
        context.claim = driver.make("cuMemAlloc_v2", ctypes.sizeof(Claim))
        self.reset()
        if code.uses_blas:
            for name in BLAS_FUNCTIONS:
                setattr(context, name, device.blas.address(name))
            context.blas = device.blas.make("cublasCreate_v2")
            mode = _SUMS_IN_FULL_PRECISION | (_TF32 if code.tf32 else 0)
            device.blas("cublasSetMathMode", context.blas, mode)
            device.blas("cublasSetStream_v2", context.blas, context.stream)

    def move_to(self, stream: Stream) -> None:
        """Its memory is reused in the order of one stream, so the last one's work must be over."""
        if stream.handle != self.stream.handle:
            self.device.order(self.stream, stream)
            self.stream, self.context.stream = stream, stream.handle
            if self.context.blas:
                self.device.blas("cublasSetStream_v2", self.context.blas, stream.handle)

    def reset(self) -> None:
        """Forgets what went wrong."""
        context, device = self.context, self.device
        context.driver_status = context.blas_status = context.unchecked = 0
        claim = Claim(0, context.report)
        device.copy(context.claim, ctypes.addressof(claim), ctypes.sizeof(claim), self.stream)
        device.wait(self.stream)
        Report.from_address(context.report).message = 0

    def failure(self, status: int) -> Error:
        context, message = self.context, self.context.message.decode(errors="replace")
        if context.driver_status:
            error = self.device.driver.error(context.driver_status, message or "a call on the GPU")
        elif context.blas_status:
            error = self.device.blas.error(context.blas_status, "a matrix product")
        else:
            error = (InputError if status == abi.Status.BAD_INPUT else Error)(message)
        context.message = b""
        with suppress(Error):
            self.reset()
        return error

    def close(self, trim: Any) -> None:
        context, driver = self.context, self.device.driver
        trim(ctypes.addressof(context))
        self.device.wait(self.stream)
        if context.blas:
            self.device.blas("cublasDestroy_v2", context.blas)
        driver("cuMemFree_v2", context.claim)
        driver("cuMemFreeHost", context.report)
        driver("cuEventDestroy_v2", context.checked)
        driver("cuStreamDestroy_v2", self.own_stream.handle)


class Program:
    """It is made and used inside a `with` of its device."""

    def __init__(self, device: Device, artifact: Artifact, code: DeviceCode, seed: int) -> None:
        self.device, self._code, self._seed = device, code, seed
        entries = [abi.ENTRY, *([abi.INITIALIZER] if artifact.initializer else [])]
        self.library = link(artifact.code, [*entries, abi.TRIM])
        try:
            module = device.driver.make("cuModuleLoadData", code.ptx.encode())
        except Error as error:
            raise CompileError(f"{device.name} cannot load the kernels: {error}") from None
        self._compact, *kernels = (
            device.driver.make("cuModuleGetFunction", module, name.encode())
            for name in (COMPACT, *code.kernels)
        )
        self._kernels = (ctypes.c_void_p * len(kernels))(*kernels)
        self._numbers = itertools.count()
        self._idle = [self._new_call()]
        weakref.finalize(self, _unload, device, module, self.library, self._idle).atexit = False

    @contextmanager
    def call(self, stream: Stream | None) -> Generator[Call]:
        try:
            call = self._idle.pop()
        except IndexError:
            call = self._new_call()
        try:
            call.move_to(stream or call.own_stream)
            bounds = stack_bounds()
            call.context.stack_limit, call.context.stack_end = bounds.stack_limit, bounds.stack_end
            yield call
        finally:
            self._idle.append(call)

    def compact(self, tensor: Borrowed, width: int, stream: Stream) -> Memory:
        """A dense copy of a strided tensor."""
        device, count = self.device, math.prod(tensor.shape)
        target = device.allocate(count * width, stream)
        axes = [(n, stride * width) for n, stride in zip(tensor.shape, tensor.strides, strict=True)]
        layout = upload(device, np.array(axes[::-1], np.int64), stream)
        values = (ctypes.c_int64 * 6)(
            target.address, tensor.address, layout.address, len(axes), count, width
        )
        places = (ctypes.c_void_p * 6)(*(ctypes.addressof(values) + 8 * i for i in range(6)))
        grid = (-(-count // _COMPACT_THREADS), 1, 1, _COMPACT_THREADS, 1, 1)
        device.driver("cuLaunchKernel", self._compact, *grid, 0, stream.handle, places, None)
        return target

    def _new_call(self) -> Call:
        context = DeviceContext(kernels=ctypes.addressof(self._kernels))
        context.seed, context.draws = self._seed, next(self._numbers) << _DRAW_BITS
        return Call(self.device, self._code, context)


def _unload(device: Device, module: int, library: Any, calls: list[Call]) -> None:
    with suppress(Error), device:
        for call in calls:
            call.close(ctypes.CFUNCTYPE(None, ctypes.c_void_p)(library[abi.TRIM]))
        device.driver("cuModuleUnload", module)
        device.driver("cuMemPoolTrimTo", device.pool, 0)
