"""A model's constants in memory, and the table through which its code finds them."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Generator, Mapping, Sequence
from contextlib import contextmanager
from io import BufferedReader
from pathlib import Path

import numpy as np

from anyshape.runtime.abi import WeightPlace
from anyshape.runtime.arrays import Array, aligned_bytes
from anyshape.runtime.artifact import FileSlice, Streamed, Weight
from anyshape.runtime.errors import CompileError, reason
from anyshape.runtime.system import SYSTEM


def load_weight(weight: Weight | Array, initialized: Sequence[Array]) -> Array:
    """Gives a weight as an aligned array. `initialized` are the initializer's results."""
    if isinstance(weight, np.ndarray):
        return weight
    if isinstance(weight, FileSlice):
        return _read(weight)
    if isinstance(weight, Streamed):
        return load_weight(_place(weight.place), ())
    if isinstance(weight, int):
        if weight >= len(initialized):
            raise CompileError(f"the initializer has no result {weight}")
        return initialized[weight]
    array = aligned_bytes(len(weight))
    array[:] = np.frombuffer(weight, np.uint8)
    return array


def _read(weight: FileSlice) -> Array:
    """Copies a weight from its file, so that the model survives a change to that."""
    with _opened(weight) as file:
        array = aligned_bytes(weight.length)
        if file.readinto(array.data) != weight.length:
            raise OSError("it changed while it was read")
    return array


def _place(weight: FileSlice | bytes) -> bytes:
    """Gives a `WeightPlace`. The artifact keeps the bytes alive while the initializer runs."""
    if isinstance(weight, bytes):
        return bytes(WeightPlace(data=np.frombuffer(weight, np.uint8).ctypes.data))
    # The file is opened here too, since native code cannot say why that fails.
    with _opened(weight):
        return bytes(WeightPlace(weight.offset)) + os.fsencode(weight.path) + b"\0"


@contextmanager
def _opened(weight: FileSlice) -> Generator[BufferedReader]:
    try:
        if Path(weight.path).stat().st_size < weight.offset + weight.length:
            raise CompileError(f"{weight.path} ends before byte {weight.offset + weight.length}")
        with Path(weight.path).open("rb") as file:
            file.seek(weight.offset)
            yield file
    except (OSError, ValueError) as error:
        raise CompileError(f"cannot read a constant from {weight.path}: {reason(error)}") from None


def file_stamp(path: str | os.PathLike[str]) -> str:
    """Gives a text that changes whenever the file does. It is empty if there is no file."""
    try:
        status, changed = Path(path).stat(), SYSTEM.change_times(path)[-1]
    except (OSError, ValueError):
        return ""
    return f"{status.st_ino}:{status.st_size}:{status.st_mtime_ns}:{changed}"


def weight_table(addresses: Mapping[int, int]) -> ctypes.Array[ctypes.c_void_p]:
    """Makes `Context.weights` from the address in each slot that an entry reads."""
    slots = range(max(addresses, default=0) + 1)
    return (ctypes.c_void_p * len(slots))(*map(addresses.get, slots))
