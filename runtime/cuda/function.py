"""A model's entry on a GPU: from Python values to device tensors, and back."""

from __future__ import annotations

import ctypes
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

from anyshape.runtime.abi import Context, DLTensor
from anyshape.runtime.arrays import describe, flatten, set_dtype, unflatten, with_ports
from anyshape.runtime.artifact import Artifact, Port, leaves
from anyshape.runtime.cancellation import Cancellation
from anyshape.runtime.cuda.abi import DLPACK_CUDA
from anyshape.runtime.cuda.arrays import Borrowed, DeviceArray, is_on_gpu, stream_of, upload
from anyshape.runtime.cuda.driver import DEFAULT_STREAM, Memory, Stream, current_device
from anyshape.runtime.cuda.externs import require_python
from anyshape.runtime.cuda.program import Program
from anyshape.runtime.errors import CompileError, Error
from anyshape.runtime.externs import resolve
from anyshape.runtime.fast_call import FastCall, decline


@dataclass(frozen=True)
class _Argument:
    value: Any
    port: Port
    is_on_gpu: bool = False
    stream: Stream | None = None
    """Where the library of a device tensor is queueing its work, if that is known."""

    def shares(self, stream: Stream) -> bool:
        return self.stream is not None and self.stream.handle == stream.handle


class DeviceFunction:
    """Given only host arrays, it waits and gives NumPy arrays.

    Given any device tensor, it queues its work on the stream of the first one's library, and gives
    `DeviceArray`s.
    """

    def __init__(self, program: Program, artifact: Artifact) -> None:
        self.fast: FastCall = decline
        self._program, self._device = program, program.device
        main = replace(artifact.main, weights={})
        self._artifact = replace(artifact, main=main, initializer=None)
        self._outputs = leaves(main.outputs)

    @property
    def artifact(self) -> Artifact:
        weights = {slot: array.numpy() for slot, array in self._program.weights.items()}
        return replace(self._artifact, main=replace(self._artifact.main, weights=weights))

    def run(self, values: Sequence[Any], cancellation: Cancellation | None) -> list[Any]:
        arguments = self._arguments(values)
        on_gpu = [argument for argument in arguments if argument.is_on_gpu]
        stream = (on_gpu[0].stream or DEFAULT_STREAM) if on_gpu else None
        with self._device, self._program.call(stream) as call:
            inputs = (DLTensor * len(arguments))()
            held = [
                self._borrow(argument, tensor, call.stream)
                if argument.is_on_gpu
                else self._upload(argument, tensor, call.stream, waits=not on_gpu)
                for argument, tensor in zip(arguments, inputs, strict=True)
            ]
            with cancellation.watching(call.context) if cancellation else nullcontext():
                arrays = self._program.invoke(call, inputs)
            if not all(argument.shares(call.stream) for argument in on_gpu):
                # Such an input could be changed or freed under the kernels that read it.
                self._device.wait(call.stream)
            del held
            results: list[Any] = [
                array if on_gpu and port.kind == "tensor" else array.numpy()
                for array, port in zip(arrays, self._outputs, strict=True)
            ]
        remaining = iter(results)
        return [unflatten(remaining, port) for port in self._artifact.main.outputs]

    def _arguments(self, values: Sequence[Any]) -> list[_Argument]:
        """Gives an argument for each leaf, and asks each library for its stream only once."""
        pairs = zip(values, self._artifact.main.inputs, strict=True)
        arguments: list[_Argument] = []
        streams: dict[object, Stream | None] = {}
        for value, port in (leaf for pair in pairs for leaf in with_ports(*pair)):
            if not is_on_gpu(value, port, self._device):
                arguments.append(_Argument(value, port))
            elif isinstance(value, DeviceArray):
                arguments.append(_Argument(value, port, True, value.memory.stream))
            else:
                if (library := value.__class__) not in streams:
                    streams[library] = stream_of(value, self._device)
                arguments.append(_Argument(value, port, True, streams[library]))
        return arguments

    def _borrow(self, argument: _Argument, tensor: DLTensor, stream: Stream) -> object:
        """Fills `tensor` in. Keep the result until the work on it is queued."""
        dtype = argument.port.dtype
        assert dtype is not None
        # Ordering a stream after itself is not free in every library. In ours it is, whereas a
        # tensor that is taken with no stream counts as borrowed by all of them.
        is_ordered = argument.shares(stream) and not isinstance(argument.value, DeviceArray)
        borrowed = Borrowed(argument.value, argument.port, None if is_ordered else stream)
        source: Borrowed | Memory = borrowed
        if not borrowed.is_dense:
            source = self._program.compact(borrowed, dtype.itemsize, stream)
        sizes = (ctypes.c_int64 * len(borrowed.shape))(*borrowed.shape)
        set_dtype(tensor, dtype)
        tensor.shape, tensor.ndim = ctypes.addressof(sizes), len(sizes)
        tensor.data, tensor.device_type = source.address, DLPACK_CUDA
        return borrowed, source, sizes

    def _upload(self, argument: _Argument, tensor: DLTensor, stream: Stream, waits: bool) -> object:
        """Fills `tensor` in from the host. With `waits`, the call outlasts its work."""
        (array,) = flatten(argument.value, argument.port)
        described = describe(array, tensor)
        if argument.port.kind != "tensor":
            return described  # It is the host code that reads a shape.
        # The caller's array may be pinned, and then the GPU would read it after the call.
        memory = upload(self._device, array if waits else array.copy(), stream)
        tensor.data, tensor.device_type = memory.address, DLPACK_CUDA
        return described, memory


def load(artifact: Artifact, externs: Mapping[str, Any], seed: int) -> DeviceFunction:
    """Loads the code on this thread's GPU, and runs the initializer there."""
    # A later release's fields may be functions of the driver, which this one would leave null.
    if artifact.context_size > ctypes.sizeof(Context):
        raise CompileError("this GPU model needs another release of anyshape; compile it again")
    sites, device = require_python(resolve(artifact.extern_calls, externs)), current_device()
    try:
        with device:
            return DeviceFunction(Program(device, artifact, sites, seed), artifact)
    except CompileError:
        raise
    except Error as error:
        raise CompileError(f"cannot load the model and compute its constants: {error}") from None
