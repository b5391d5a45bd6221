"""A model's entry on a GPU: from Python values to device tensors, and back."""

from __future__ import annotations

import ctypes
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from anyshape.runtime import abi
from anyshape.runtime.arrays import dlpack_code, flatten, unflatten, with_ports
from anyshape.runtime.artifact import Artifact, Entry, Port, leaves
from anyshape.runtime.cuda.abi import DLPACK_CUDA
from anyshape.runtime.cuda.arrays import (
    Borrowed,
    DeviceArray,
    is_on_gpu,
    stream_of,
    upload,
)
from anyshape.runtime.cuda.driver import LEGACY_STREAM, Memory, Stream, current_device
from anyshape.runtime.cuda.externs import CopyingExterns, require_python
from anyshape.runtime.cuda.program import Call, Program
from anyshape.runtime.errors import CompileError, InputError
from anyshape.runtime.externs import Sites, resolve
from anyshape.runtime.fast_call import FastCall, call_library, decline
from anyshape.runtime.jit import require
from anyshape.runtime.native import load_weight

_Sizes = ctypes.c_int64 * abi.MAX_RANK


class DeviceFunction:
    """An exported function, with its weights in device memory.

    Given only host arrays, it waits and gives NumPy arrays. Given any device tensor, it queues its
    work on the stream of that tensor's library and gives `DeviceArray`s.
    """

    def __init__(
        self,
        program: Program,
        symbol: str,
        artifact: Artifact,
        sites: Sites,
        initialized: Sequence[DeviceArray] = (),
    ) -> None:
        self.fast: FastCall = decline
        self._program, self._device, self._sites = program, program.device, sites
        entry, python = program.library[symbol], call_library(artifact.support)
        # Entered through Python's own library, a loop stops at a Ctrl-C.
        self._function = partial(python.enter, entry) if python else abi.Entry(entry)
        self._poll = python and python.poll
        self._weights = {
            slot: self._on_device(weight, initialized)
            for slot, weight in artifact.main.weights.items()
        }
        self._device.wait(Stream(LEGACY_STREAM))
        self._artifact = replace(
            artifact, main=replace(artifact.main, weights={}), initializer=None
        )
        self._outputs = leaves(artifact.main.outputs)
        self._table = (ctypes.c_void_p * (max(self._weights, default=0) + 1))()
        for slot, array in self._weights.items():
            self._table[slot] = array.memory.address
            array.memory.is_lent = True

    def _on_device(self, weight: Any, initialized: Sequence[DeviceArray]) -> DeviceArray:
        if isinstance(weight, int) and weight < len(initialized):
            return initialized[weight]
        array = load_weight(weight, ())
        return DeviceArray(
            upload(self._device, array, Stream(LEGACY_STREAM)), array.shape, array.dtype
        )

    @property
    def artifact(self) -> Artifact:
        weights = {slot: array.numpy() for slot, array in self._weights.items()}
        return replace(self._artifact, main=replace(self._artifact.main, weights=weights))

    def run(self, values: Sequence[Any]) -> list[Any]:
        entry, device = self._artifact.main, self._device
        pairs = zip(values, entry.inputs, strict=True)
        given = [leaf for value, port in pairs for leaf in with_ports(value, port)]
        on_gpu = [port.kind == "tensor" and is_on_gpu(value) for value, port in given]
        # The stream of each library, which is asked once.
        streams: dict[object, Stream | None] = {}
        for (value, _), is_there in zip(given, on_gpu, strict=True):
            if is_there and _library(value) not in streams:
                streams[_library(value)] = stream_of(value, device)
        stream = next(iter(streams.values())) or Stream(LEGACY_STREAM) if streams else None

        with device, self._program.call(stream) as call:
            inputs = (abi.DLTensor * len(given))()
            own = {key for key, s in streams.items() if s and s.handle == call.stream.handle}
            held = [
                self._lend(value, port, tensor, call.stream, is_there, _library(value) in own)
                for (value, port), is_there, tensor in zip(given, on_gpu, inputs, strict=True)
            ]
            results: list[Any] = self.invoke(call, inputs)
            if len(own) < len(streams):
                # Such an input could be changed or freed under the kernels that read it.
                device.wait(call.stream)
            del held
            for position, port in enumerate(self._outputs):
                if not streams or port.kind != "tensor":
                    results[position] = results[position].numpy()
        made = iter(results)
        return [unflatten(made, port) for port in entry.outputs]

    def _lend(
        self,
        value: Any,
        port: Port,
        tensor: abi.DLTensor,
        stream: Stream,
        on_gpu: bool,
        is_own: bool,
    ) -> object:
        """Fills `tensor` in. Keep the result until the work on it is queued."""
        assert port.dtype is not None
        source: Borrowed | Memory
        if on_gpu:
            source = kept = Borrowed(value, port, self._device, stream, is_own)
            shape = source.shape
            if not source.is_dense:
                source = self._program.compact(source, port.dtype.itemsize, stream)
            tensor.data = source.address
        else:
            (kept,) = flatten(value, port)
            shape = kept.shape
            source = upload(self._device, kept, stream)
            # The host reads a shape, and the device a tensor.
            tensor.data = source.address if port.kind == "tensor" else kept.ctypes.data
        sizes = (ctypes.c_int64 * len(shape))(*shape)
        tensor.shape, tensor.ndim, tensor.device_type = (
            ctypes.addressof(sizes),
            len(shape),
            DLPACK_CUDA,
        )
        tensor.code, tensor.bits, tensor.lanes = dlpack_code(port.dtype), 8 * port.dtype.itemsize, 1
        return kept, source, sizes

    def invoke(self, call: Call, inputs: ctypes.Array[abi.DLTensor]) -> list[DeviceArray]:
        outputs, shapes = (abi.DLTensor * len(self._outputs))(), (_Sizes * len(self._outputs))()
        for tensor, shape in zip(outputs, shapes, strict=True):
            tensor.shape = ctypes.addressof(shape)
        call.context.weights, call.context.poll = ctypes.addressof(self._table), self._poll
        status = abi.Status.CANCELLED
        try:
            with CopyingExterns(self._sites, call) if self._sites else nullcontext():
                status = self._function(ctypes.addressof(call.context), inputs, outputs)
        finally:
            memories = [Memory(self._device, t.data, call.stream) for t in outputs if t.data]
            failure = call.failure(status) if status else None
        if failure is not None:
            try:
                raise failure
            finally:
                del failure, memories
        parts = zip(memories, outputs, shapes, self._outputs, strict=True)
        return [
            DeviceArray(memory, tuple(shape[: tensor.ndim]), np.dtype(port.dtype))
            for memory, tensor, shape, port in parts
        ]


def _library(value: Any) -> object:
    """The same for tensors that are sure to be on the same stream."""
    return value.memory.stream if isinstance(value, DeviceArray) else value.__class__


def load(artifact: Artifact, externs: Mapping[str, Any], seed: int) -> DeviceFunction:
    """Loads the code on this thread's GPU, and runs the initializer there."""
    assert artifact.device is not None
    require(artifact.processor)
    sites, device = require_python(resolve(artifact.extern_calls, externs)), current_device()
    try:
        with device:
            program = Program(device, artifact, artifact.device, seed)
            initializer = artifact.initializer
            initialized = _initialize(program, artifact, initializer, sites) if initializer else []
            return DeviceFunction(program, abi.ENTRY, artifact, sites, initialized)
    except InputError as error:
        raise CompileError(f"cannot compute the constants: {error}") from None


def _initialize(
    program: Program, artifact: Artifact, entry: Entry, sites: Sites
) -> list[DeviceArray]:
    function = DeviceFunction(program, abi.INITIALIZER, replace(artifact, main=entry), sites)
    with program.call(Stream(LEGACY_STREAM)) as call:
        return function.invoke(call, (abi.DLTensor * 0)())
