"""The context of one call on a GPU, with its stream, its cuBLAS handle and its record of faults."""

from __future__ import annotations

import ctypes
from contextlib import suppress

from anyshape.runtime.abi import Context
from anyshape.runtime.artifact import DeviceCode
from anyshape.runtime.cuda.abi import BLAS_FUNCTIONS, DRIVER_FUNCTIONS, Claim, Report
from anyshape.runtime.cuda.driver import Device, Stream
from anyshape.runtime.errors import Error, error_of

_DEVICE_MAPPED = 2  # CU_MEMHOSTALLOC_DEVICEMAP
_TF32 = 3  # CUBLAS_TF32_TENSOR_OP_MATH
_SUMS_IN_FULL_PRECISION = 16  # CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION


class Call:
    """What one running call has to itself, and later calls reuse."""

    def __init__(self, device: Device, code: DeviceCode, context: Context) -> None:
        self.device, self.context, driver = device, context, device.driver
        self.own_stream = self.stream = device.stream()
        """Its own is for calls on NumPy arrays, so that those of several threads overlap."""
        context.stream = self.stream.handle
        context.memory_pool, context.memory_size = device.pool, device.memory_size
        for name in DRIVER_FUNCTIONS:
            setattr(context, name, driver.address(name))
        try:
            context.report = driver.make("cuMemHostAlloc", ctypes.sizeof(Report), _DEVICE_MAPPED)
            context.claim = driver.make("cuMemAlloc_v2", ctypes.sizeof(Claim))
            context.checked = device.event()
            self._reset()
            if code.uses_blas:
                self._start_blas(code.tf32)
        except Error:
            with suppress(Error):
                self.close()
            raise

    def _start_blas(self, tf32: bool) -> None:
        context, blas = self.context, self.device.blas
        for name in BLAS_FUNCTIONS:
            setattr(context, name, blas.address(name))
        context.blas = blas.make("cublasCreate_v2")
        blas("cublasSetMathMode", context.blas, _SUMS_IN_FULL_PRECISION | (_TF32 if tf32 else 0))
        blas("cublasSetStream_v2", context.blas, context.stream)

    def move_to(self, stream: Stream) -> None:
        """Its memory is reused in the order of one stream, so the last one's work must be over."""
        if stream.handle != self.stream.handle:
            self.device.order(self.stream, stream)
            self.stream, self.context.stream = stream, stream.handle
            if self.context.blas:
                self.device.blas("cublasSetStream_v2", self.context.blas, stream.handle)

    def failure(self, status: int) -> Error:
        """Explains why the entry gave `status`, and readies the context for another call."""
        context = self.context
        if context.driver_status:
            what = context.message.decode(errors="replace") or "a call on the GPU"
            error = self.device.driver.error(context.driver_status, what)
        elif context.blas_status:
            error = self.device.blas.error(context.blas_status, "a matrix product")
        else:
            error = error_of(status, context.message)
        with suppress(Error):
            self._reset()
        return error

    def _reset(self) -> None:
        context, device = self.context, self.device
        context.message = b""
        context.driver_status = context.blas_status = context.unchecked = 0
        claim = Claim(0, context.report)
        device.copy(context.claim, ctypes.addressof(claim), ctypes.sizeof(claim), self.stream)
        device.wait(self.stream)
        Report.from_address(context.report).message = 0

    def close(self) -> None:
        """Waits for its work, and frees what it has made."""
        context, driver = self.context, self.device.driver
        self.device.wait(self.stream)
        if context.blas:
            self.device.blas("cublasDestroy_v2", context.blas)
        for destroy, handle in (
            ("cuMemFreeHost", context.report),
            ("cuMemFree_v2", context.claim),
            ("cuEventDestroy_v2", context.checked),
        ):
            if handle:
                driver(destroy, handle)
