"""Between Python values and DLTensors."""

from __future__ import annotations

import ctypes
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray

from anyshape.runtime.abi import BLOCK_HEADER, DLPACK_CODES, DLPACK_CPU, DLTensor
from anyshape.runtime.artifact import Port
from anyshape.runtime.dlpack import REFUSALS, from_dlpack
from anyshape.runtime.errors import InputError
from anyshape.runtime.system import SYSTEM

Array: TypeAlias = NDArray[Any]

_PYTHON_SCALARS: dict[type, str] = {bool: "b", int: "iufV", float: "fV"}
"""The kinds of dtype that each may stand for."""


class Allocation:
    """A native block that Python frees once no array lies in it."""

    def __init__(self, address: int, free: Callable[[int], None] = SYSTEM.free_aligned) -> None:
        self._address, self._free = address, free

    def __del__(self) -> None:
        self._free(self._address)


class Window:
    """The base of an array over native memory. It keeps `owner` alive as long as the array is."""

    def __init__(
        self, address: int, shape: tuple[int, ...], dtype: Any, owner: object, writable: bool = True
    ) -> None:
        self.owner, self._dtype = owner, dtype
        self.__array_interface__ = {
            "version": 3,
            "data": (address, not writable),
            "typestr": dtype.str,
            "shape": shape,
        }

    def array(self) -> Array:
        """Gives the array. The interface cannot say bfloat16, so that comes as plain bytes."""
        array = np.asarray(self)
        return array.view(self._dtype) if array.dtype.kind == "V" else array


def integers(address: int, count: int) -> tuple[int, ...]:
    """Reads a DLTensor's sizes or strides, which may be null if there are none."""
    return tuple((ctypes.c_int64 * count).from_address(address)) if count else ()


def aligned_bytes(size: int) -> Array:
    """Allocates uninitialized bytes that are aligned like a native block."""
    padded = np.empty(size + BLOCK_HEADER, np.uint8)
    return padded[-padded.ctypes.data % BLOCK_HEADER :][:size]


def describe(array: Array, tensor: DLTensor) -> object:
    """Fills `tensor` in from a dense array. Keep the result for as long as `tensor` is in use."""
    shape = (ctypes.c_int64 * array.ndim)(*array.shape)
    tensor.data, tensor.shape, tensor.ndim = array.ctypes.data, ctypes.addressof(shape), array.ndim
    set_dtype(tensor, array.dtype)
    return array, shape


def dlpack_code(dtype: np.dtype[Any]) -> int:
    return DLPACK_CODES[dtype.kind]


def set_dtype(tensor: DLTensor, dtype: np.dtype[Any]) -> None:
    tensor.code, tensor.bits, tensor.lanes = dlpack_code(dtype), 8 * dtype.itemsize, 1
    tensor.device_type = DLPACK_CPU


def with_ports(value: Any, port: Port) -> Iterator[tuple[Any, Port]]:
    """Yields the value with its port, or each leaf of a tuple with its own."""
    if port.kind != "tuple":
        yield value, port
        return
    fields: Sequence[Any] = value
    if not isinstance(value, tuple | list) or len(fields) != len(port.fields):
        raise InputError(f"{port.name} takes a tuple of {len(port.fields)} values")
    for item, field in zip(fields, port.fields, strict=True):
        yield from with_ports(item, field)


def flatten(value: Any, port: Port) -> Iterator[Array]:
    """Yields the dense array that a value stands for, or one for each leaf of a tuple."""
    for item, leaf in with_ports(value, port):
        yield _dense(item, leaf) if leaf.kind == "tensor" else _sizes(item, leaf)


def _sizes(value: Any, port: Port) -> Array:
    try:
        return np.array([operator.index(size) for size in value], np.int64)
    except (TypeError, OverflowError):
        raise InputError(f"{port.name} is a shape, so it takes a sequence of integers") from None


def unflatten(arrays: Iterator[Array], port: Port) -> Any:
    if port.kind == "tuple":
        return tuple(unflatten(arrays, field) for field in port.fields)
    return next(arrays) if port.kind == "tensor" else tuple(next(arrays).tolist())


def _dense(value: Any, port: Port) -> Array:
    array = _as_array(value, port)
    if array.dtype == port.dtype:
        if array.flags.c_contiguous and array.flags.aligned:
            return array
    elif array.dtype.isnative or array.dtype.newbyteorder("=") != port.dtype:
        raise InputError(f"{port.name} has dtype {array.dtype}, expected {port.dtype}")
    try:
        return array.astype(port.dtype, order="C")
    except MemoryError:
        raise InputError(
            f"cannot allocate {array.nbytes} bytes for a dense copy of {port.name}"
        ) from None


def has_masked_elements(value: Any) -> bool:
    """Tells whether `np.asarray` would expose hidden values. Only a mask imports `np.ma`."""
    return hasattr(value, "mask") and np.ma.is_masked(value)


def _as_array(value: Any, port: Port) -> Array:
    if isinstance(value, np.ndarray | np.generic):
        if has_masked_elements(value):
            raise InputError(f"{port.name} has masked elements; give them values with .filled()")
        return np.asarray(cast(Array, value))
    kind: type = type(value)  # pyright: ignore[reportUnknownVariableType]
    try:
        if port.dtype is not None and port.dtype.kind in _PYTHON_SCALARS.get(kind, ""):
            with np.errstate(over="raise"):
                return np.array(value, port.dtype)
        if hasattr(value, "__dlpack__"):
            return from_dlpack(value)
    except (ArithmeticError, *REFUSALS) as error:
        raise InputError(f"{port.name} cannot be read as {port.dtype}: {error}") from None
    raise InputError(f"{port.name} is of type {kind.__name__}, expected an array of {port.dtype}")
