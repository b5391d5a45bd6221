"""A model's code and weights, loaded on a GPU."""

from __future__ import annotations

import ctypes
import itertools
import math
import weakref
from collections.abc import Generator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

import numpy as np

from anyshape.runtime import abi
from anyshape.runtime.arrays import integers
from anyshape.runtime.artifact import Artifact, Entry, leaves
from anyshape.runtime.cuda.abi import COMPACT
from anyshape.runtime.cuda.arrays import Borrowed, DeviceArray, upload
from anyshape.runtime.cuda.call import Call
from anyshape.runtime.cuda.driver import DEFAULT_STREAM, Device, Memory, Stream
from anyshape.runtime.cuda.externs import CopyingExterns
from anyshape.runtime.errors import CompileError, Error
from anyshape.runtime.externs import Sites
from anyshape.runtime.fast_call import call_library, callable_entry
from anyshape.runtime.jit import link_model
from anyshape.runtime.threads import stack_bounds
from anyshape.runtime.weights import load_weight, weight_table

_COMPACT_THREADS = 256


class Program:
    """It is made and used inside a `with` of its device. Making it runs the initializer."""

    def __init__(self, device: Device, artifact: Artifact, sites: Sites, seed: int) -> None:
        assert artifact.device is not None
        self.device, self._code, self._sites, self._seed = device, artifact.device, sites, seed
        self._library, self._python = link_model(artifact), call_library(artifact.support)
        self.weights: dict[int, DeviceArray] = {}
        self._idle: list[Call] = []
        self._call_numbers = itertools.count()

        try:
            module = device.driver.make("cuModuleLoadData", self._code.ptx.encode())
        except Error as error:
            raise CompileError(f"{device.name} cannot load the kernels: {error}") from None
        held = device, module, self._library, self._idle, self.weights
        weakref.finalize(self, _unload, *held).atexit = False
        self._compact, *kernels = (
            device.driver.make("cuModuleGetFunction", module, name.encode())
            for name in (COMPACT, *self._code.kernels)
        )
        self._kernels = (ctypes.c_void_p * len(kernels))(*kernels)

        initialized: list[DeviceArray] = []
        with self.call(DEFAULT_STREAM) as call:
            if artifact.initializer is not None:
                self._prepare(abi.INITIALIZER, artifact.initializer, ())
                initialized = self.invoke(call, (abi.DLTensor * 0)())
            self._prepare(abi.ENTRY, artifact.main, initialized)
        # From here on, any stream may read the weights.
        device.wait(DEFAULT_STREAM)

    def _prepare(self, symbol: str, entry: Entry, initialized: Sequence[DeviceArray]) -> None:
        """Makes `symbol` the function that `invoke` calls, and drops the weights of the last."""
        self._enter = callable_entry(self._library[symbol], self._python)
        self._outputs = leaves(entry.outputs)
        self.weights.clear()
        for slot, weight in entry.weights.items():
            if isinstance(weight, int) and weight < len(initialized):
                self.weights[slot] = initialized[weight]
            else:
                array = load_weight(weight, ())
                memory = upload(self.device, array, DEFAULT_STREAM)
                self.weights[slot] = DeviceArray(memory, array.shape, array.dtype)
        self._table = weight_table({slot: x.memory.address for slot, x in self.weights.items()})

    @contextmanager
    def call(self, stream: Stream | None) -> Generator[Call]:
        """Yields a context that queues its work on `stream`, or for None on one of its own."""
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

    def _new_call(self) -> Call:
        context = abi.Context(kernels=ctypes.addressof(self._kernels))
        context.seed, context.draws = self._seed, next(self._call_numbers) * abi.DRAWS_OF_A_CONTEXT
        context.poll = self._python and self._python.poll
        return Call(self.device, self._code, context)

    def invoke(self, call: Call, inputs: ctypes.Array[abi.DLTensor]) -> list[DeviceArray]:
        count = len(self._outputs)
        outputs, shapes = (abi.DLTensor * count)(), (ctypes.c_int64 * abi.MAX_RANK * count)()
        for tensor, shape in zip(outputs, shapes, strict=True):
            tensor.shape = ctypes.addressof(shape)
        call.context.weights = ctypes.addressof(self._table)
        status = abi.Status.CANCELLED  # It stays so if a signal handler raises.
        try:
            with CopyingExterns(self._sites, call) if self._sites else nullcontext():
                status = self._enter(ctypes.addressof(call.context), inputs, outputs)
        finally:
            # A kernel's fault comes to light only after the results have been handed over.
            memories = [Memory(self.device, t.data, call.stream) for t in outputs if t.data]
            failure = call.failure(status) if status else None
        if failure is not None:
            try:
                raise failure
            finally:
                del failure, memories  # or the traceback would hold on to them
        return [
            DeviceArray(memory, integers(tensor.shape, tensor.ndim), np.dtype(port.dtype))
            for memory, tensor, port in zip(memories, outputs, self._outputs, strict=True)
        ]

    def compact(self, tensor: Borrowed, width: int, stream: Stream) -> Memory:
        """Makes a dense copy of a strided tensor, whose elements have `width` bytes."""
        device, count = self.device, math.prod(tensor.shape)
        target = device.allocate(count * width, stream)
        axes = [(n, stride * width) for n, stride in zip(tensor.shape, tensor.strides, strict=True)]
        layout = upload(device, np.array(axes[::-1], np.int64), stream)
        arguments = target.address, tensor.address, layout.address, len(axes), count, width
        blocks = math.ceil(count / _COMPACT_THREADS)
        device.launch(self._compact, blocks, _COMPACT_THREADS, arguments, stream)
        return target


def _unload(
    device: Device, module: int, library: Any, calls: list[Call], weights: dict[int, DeviceArray]
) -> None:
    with suppress(Error), device:
        for call in calls:
            abi.Trim(library[abi.TRIM])(ctypes.addressof(call.context))
            call.close()
        weights.clear()
        device.driver("cuModuleUnload", module)
        # The pool gives back only what the host has seen to be free.
        device.wait(DEFAULT_STREAM)
        device.driver("cuMemPoolTrimTo", device.pool, 0)
