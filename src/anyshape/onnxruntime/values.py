"""`OrtValue` and `IOBinding`, for tensors in the host's memory."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike, NDArray

from anyshape.onnxruntime.description import tensor_type_name
from anyshape.onnxruntime.errors import InvalidArgument
from anyshape.onnxruntime.options import refuse


class OrtValue:
    """A tensor that shares the memory of a NumPy array."""

    def __init__(self, array: NDArray[Any]) -> None:
        self._array = array

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: NDArray[Any], device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        _require_host(device_type)
        return cls(np.asarray(numpy_obj, order="C"))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: DTypeLike | int,
        device_type: str = "cpu",
        device_id: int = 0,
    ) -> OrtValue:
        return cls.ortvalue_from_numpy(np.zeros(shape, _dtype(element_type)), device_type)

    def numpy(self) -> NDArray[Any]:
        return self._array

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def data_type(self) -> str:
        return tensor_type_name(self._array.dtype)

    def data_ptr(self) -> int:
        return self._array.ctypes.data

    def device_name(self) -> str:
        return "cpu"

    def is_tensor(self) -> bool:
        return True

    def update_inplace(self, array: NDArray[Any]) -> None:
        if (array.dtype, array.shape) != (self._array.dtype, self._array.shape):
            raise InvalidArgument(
                f"a value of {array.dtype}{list(array.shape)} does not fit into a tensor of"
                f" {self._array.dtype}{self.shape()}"
            )
        self._array[...] = array


class IOBinding:
    """The inputs of a run, and where its outputs go."""

    def __init__(self, session: object = None) -> None:
        self.inputs: dict[str, Any] = {}
        self.destinations: dict[str, OrtValue | None] = {}
        """An output that has none gets memory of its own."""
        self._outputs: list[OrtValue] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: NDArray[Any]) -> None:
        self.inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.inputs[name] = ortvalue

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: DTypeLike | int,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        _require_host(device_type)
        self.inputs[name] = _at_address(buffer_ptr, element_type, shape)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self.destinations[name] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: DTypeLike | int | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        _require_host(device_type)
        if buffer_ptr is None:
            self.destinations[name] = None
        elif element_type is None or shape is None:
            raise InvalidArgument(f"the buffer of {name} needs an element_type and a shape")
        else:
            self.destinations[name] = _at_address(buffer_ptr, element_type, shape)

    def deliver(self, results: Mapping[str, NDArray[Any]]) -> None:
        """Takes the results of a run."""
        for name, destination in self.destinations.items():
            if destination is not None:
                destination.update_inplace(results[name])
        self._outputs = [
            value or OrtValue(results[name]) for name, value in self.destinations.items()
        ]

    def get_outputs(self) -> list[OrtValue]:
        return list(self._outputs)

    def copy_outputs_to_cpu(self) -> list[NDArray[Any]]:
        return [value.numpy().copy() for value in self._outputs]

    def clear_binding_inputs(self) -> None:
        self.inputs.clear()

    def clear_binding_outputs(self) -> None:
        self.destinations, self._outputs = {}, []

    def synchronize_inputs(self) -> None:
        """Does nothing, since a run is over when it returns."""

    synchronize_outputs = synchronize_inputs


def _require_host(device_type: str) -> None:
    if device_type != "cpu":
        refuse(f"a tensor on {device_type!r}", "a model of anyshape.compile takes a GPU's tensors")


def _dtype(element_type: DTypeLike | int) -> np.dtype[Any]:
    if isinstance(element_type, int):
        return onnx.helper.tensor_dtype_to_np_dtype(element_type)
    return np.dtype(element_type)


def _at_address(address: int, element_type: DTypeLike | int, shape: Sequence[int]) -> OrtValue:
    dtype = _dtype(element_type)
    if (size := math.prod(shape) * dtype.itemsize) and not address:
        raise InvalidArgument(f"the buffer_ptr of a tensor of {dtype}{list(shape)} is null")
    memory = (ctypes.c_byte * size).from_address(address)
    return OrtValue(np.frombuffer(memoryview(memory), dtype).reshape(shape))
