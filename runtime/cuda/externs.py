"""Python functions that a GPU model calls. They get NumPy arrays, so their tensors are copied."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from anyshape.runtime.abi import DLTensor
from anyshape.runtime.arrays import Array, integers
from anyshape.runtime.artifact import ExternCall, Port
from anyshape.runtime.cuda.arrays import download
from anyshape.runtime.cuda.call import Call
from anyshape.runtime.errors import CompileError
from anyshape.runtime.externs import CFunction, Externs, Sites


def require_python(sites: Sites) -> Sites:
    for call, function in sites:
        if isinstance(function, CFunction):
            raise CompileError(f"{call.name} is a C function; a GPU model calls only Python ones")
    return sites


class CopyingExterns(Externs):
    def __init__(self, sites: Sites, call: Call) -> None:
        super().__init__(sites, call.context, None)
        self._device, self._stream = call.device, call.stream

    def _invoke(self, call: ExternCall, function: Callable[..., Any], tensors: Any) -> None:
        count = len(call.arguments)
        first_written = count - call.destinations
        arguments = [
            self._fetch(tensor, port, position >= first_written)
            for position, (tensor, port) in enumerate(zip(tensors, call.arguments, strict=False))
        ]
        # Results stay on the host, from where the native code copies them.
        self._call(call, function, arguments, tensors)
        for position in range(first_written, count):
            array: Array = arguments[position]
            self._device.copy(tensors[position].data, array.ctypes.data, array.nbytes, self._stream)

    def _fetch(self, tensor: DLTensor, port: Port, writable: bool) -> Any:
        assert port.dtype is not None
        shape = integers(tensor.shape, tensor.ndim)
        if port.kind != "tensor":
            return integers(tensor.data, *shape)
        array = download(self._device, tensor.data, shape, port.dtype, self._stream)
        array.flags.writeable = writable
        return array
