"""Tensors in device memory, and their exchange with other libraries through DLPack."""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from anyshape.runtime import dlpack
from anyshape.runtime.abi import MAX_RANK
from anyshape.runtime.arrays import Array, Window, dlpack_code, integers
from anyshape.runtime.artifact import Port
from anyshape.runtime.cuda.abi import DLPACK_CUDA
from anyshape.runtime.cuda.driver import PER_THREAD_STREAM, Device, Memory, Stream
from anyshape.runtime.errors import InputError

_NO_STREAM = -1
"""In DLPack, the consumer's word that nothing need be ordered."""
_DLPACK_MANAGED = 13
_TYPE_NAMES = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex", 6: "bool"}


class DeviceArray:
    """A result that stays on the GPU. `torch.from_dlpack` and `cupy.from_dlpack` borrow it."""

    def __init__(self, memory: Memory, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self.shape, self.dtype, self.memory = shape, dtype, memory

    def numpy(self) -> Array:
        """Copies the elements to the host."""
        memory = self.memory
        with memory.device:
            return download(memory.device, memory.address, self.shape, self.dtype, memory.stream)

    def __array__(self, *_: object, **__: object) -> Array:
        raise TypeError("a DeviceArray is on the GPU; its numpy() gives a copy on the host")

    def __dlpack_device__(self) -> tuple[int, int]:
        return DLPACK_CUDA, self.memory.device.number

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        """Exports the array. Work queued on `stream` from now on sees the finished elements."""
        if copy or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError("a DeviceArray can only be borrowed, on its own GPU")
        memory, consumer = self.memory, Stream(stream or 0)
        if consumer.handle != memory.stream.handle:
            memory.borrowers.add(consumer.handle)
            if consumer.handle != _NO_STREAM:
                with memory.device:
                    memory.device.order(memory.stream, consumer)
        # NumPy makes the capsule and its deleter, for an array whose elements it never looks at.
        unsigned = np.dtype(f"u{self.dtype.itemsize}")
        capsule = Window(memory.address, self.shape, unsigned, memory).array().__dlpack__()
        tensor = dlpack.tensor_in(capsule)
        tensor.device_type, tensor.device_id = self.__dlpack_device__()
        tensor.code = dlpack_code(self.dtype)
        return capsule

    def __repr__(self) -> str:
        return f"<anyshape.DeviceArray {self.dtype}{list(self.shape)} on {self.memory.device.name}>"


def upload(device: Device, array: Array, stream: Stream) -> Memory:
    memory = device.allocate(array.nbytes, stream)
    device.copy(memory.address, array.ctypes.data, array.nbytes, stream)
    return memory


def download(
    device: Device, address: int, shape: Sequence[int], dtype: np.dtype[Any], stream: Stream
) -> Array:
    try:
        array = np.empty(shape, dtype)
    except (MemoryError, ValueError) as error:
        raise InputError(f"NumPy cannot hold a result: {error}") from None
    device.copy(array.ctypes.data, address, array.nbytes, stream)
    device.wait(stream)
    return array


def is_on_gpu(value: Any, port: Port, device: Device) -> bool:
    """Tells whether `value` is on our GPU. It refuses another's, before streams can be mixed."""
    if port.kind != "tensor" or type(value) is np.ndarray:
        return False
    try:
        kind, number = value.__dlpack_device__()
    except (AttributeError, *dlpack.REFUSALS):
        return False
    if kind not in (DLPACK_CUDA, _DLPACK_MANAGED):
        return False
    if number != device.number:
        raise InputError(f"{port.name} is on GPU {number}, but the model is on GPU {device.number}")
    return True


def stream_of(value: Any, device: Device) -> Stream | None:
    """Gives the stream on which a device tensor's library queues its work, if that is known."""
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        stream = Stream(torch.cuda.current_stream(device.number).cuda_stream)
    elif (cupy := sys.modules.get("cupy")) and isinstance(value, cupy.ndarray):
        current = cupy.cuda.get_current_stream(device.number)
        stream = Stream(current.ptr, current)
    else:
        return None
    # That handle means another stream on each thread, and contexts and results pass among threads.
    return None if stream.handle == PER_THREAD_STREAM else stream


class Borrowed:
    """Another library's device tensor, for as long as this is kept."""

    def __init__(self, value: Any, port: Port, consumer: Stream | None) -> None:
        """Borrows the tensor, whose library has `consumer` wait for it."""
        assert port.dtype is not None
        try:
            self._capsule = dlpack.export(value, consumer.handle if consumer else _NO_STREAM)
            tensor = dlpack.tensor_in(self._capsule)
        except dlpack.REFUSALS as error:
            raise InputError(f"{port.name} cannot be read as {port.dtype}: {error}") from None
        width, rank = port.dtype.itemsize, tensor.ndim
        if (tensor.code, tensor.bits, tensor.lanes) != (dlpack_code(port.dtype), 8 * width, 1):
            name = _TYPE_NAMES.get(tensor.code, f"code {tensor.code} of ") + str(tensor.bits)
            raise InputError(f"{port.name} has dtype {name}, expected {port.dtype}")
        if not 0 <= rank <= MAX_RANK:
            raise InputError(f"{port.name} has {rank} dimensions, above the limit of {MAX_RANK}")
        self.address: int = (tensor.data or 0) + tensor.byte_offset
        self.shape = integers(tensor.shape, rank)
        dense = [math.prod(self.shape[axis + 1 :]) for axis in range(rank)]
        self.strides = integers(tensor.strides, rank) if tensor.strides else dense
        axes = zip(self.shape, self.strides, dense, strict=True)
        self.is_dense = 0 in self.shape or (
            self.address % width == 0 and all(size == 1 or a == b for size, a, b in axes)
        )
