"""An artifact loaded into this process: its code, its weights and the contexts of its calls."""

from __future__ import annotations

import ctypes
import threading
import weakref
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from anyshape.runtime import abi
from anyshape.runtime.arrays import Allocation, Array, Window, describe
from anyshape.runtime.artifact import Artifact, Entry, FileSlice, Port, Weight
from anyshape.runtime.errors import CompileError, Error, InputError
from anyshape.runtime.externs import Externs, Sites, resolve
from anyshape.runtime.jit import LIBC, POOLS, link

_STACK_RESERVE = 512 * 1024
"""What recursion leaves for the deepest frame, its kernels and its packed functions."""
_thread = threading.local()


class NativeFunction:
    """One exported function. Each running call has its own context, which later calls reuse."""

    def __init__(
        self,
        library: Any,
        symbol: str,
        entry: Entry,
        initialized: Sequence[Array],
        sites: Sites,
        pool: tuple[bytes, int],
    ) -> None:
        self._function = abi.Entry(library[symbol])
        self._outputs: list[Port] = [leaf for port in entry.outputs for leaf in port.leaves()]
        self._sites, self._pool = sites, pool
        self._weights = {slot: _load(weight, initialized) for slot, weight in entry.weights.items()}
        self._table = (ctypes.c_void_p * (max(self._weights, default=0) + 1))()
        for slot, array in self._weights.items():
            self._table[slot] = array.ctypes.data
        self._idle: list[abi.Context] = []
        weakref.finalize(self, _trim, library, self._idle).atexit = False

    def __call__(self, arrays: Sequence[Array]) -> list[Array]:
        inputs = (abi.DLTensor * len(arrays))()
        borrowed = [describe(array, inputs[position]) for position, array in enumerate(arrays)]
        outputs = (abi.DLTensor * len(self._outputs))()
        shapes = (ctypes.c_int64 * abi.MAX_RANK * len(self._outputs))()
        for tensor, shape in zip(outputs, shapes, strict=True):
            tensor.shape = ctypes.addressof(shape)

        context = self._take_context()
        try:
            with self._externs(context, borrowed):
                status = self._function(ctypes.addressof(context), inputs, outputs)
            message = context.message if status else b""
        finally:
            self._idle.append(context)
            blocks = [
                tensor.data and Allocation(tensor.data - abi.BLOCK_HEADER) for tensor in outputs
            ]
        if status:
            raise (InputError if status == abi.Status.BAD_INPUT else Error)(
                message.decode(errors="replace")
            )
        parts = zip(outputs, self._outputs, blocks, strict=True)
        return [
            _as_result(Window(tensor, port, block, writable=True)) for tensor, port, block in parts
        ]

    def _externs(self, context: abi.Context, inputs: object) -> AbstractContextManager[None]:
        if not self._sites:
            return nullcontext()
        return Externs(self._sites, context, (inputs, self._weights))

    def _take_context(self) -> abi.Context:
        try:
            context = self._idle.pop()
        except IndexError:
            context = abi.Context(weights=ctypes.addressof(self._table))
        context.pool = POOLS.address(*self._pool)
        context.stack_limit, context.stack_end = _stack_bounds()
        return context


def load(artifact: Artifact, threads: int, externs: Mapping[str, Any]) -> NativeFunction:
    """Links the code, and runs the initializer. The weights that only it needs are then dropped."""
    sites, pool = resolve(artifact.extern_calls, externs), (artifact.pool_code, threads)
    symbols = [abi.ENTRY, abi.TRIM, *([abi.INITIALIZER] if artifact.initializer else [])]
    library = link(artifact.code, symbols)
    initialized: list[Array] = []
    if artifact.initializer is not None:
        try:
            initialized = NativeFunction(
                library, abi.INITIALIZER, artifact.initializer, (), sites, pool
            )(())
        except InputError as error:
            raise CompileError(f"cannot compute the constants: {error}") from None
    return NativeFunction(library, abi.ENTRY, artifact.main, initialized, sites, pool)


def _as_result(window: Window) -> Array:
    try:
        return np.asarray(window)
    except ValueError as error:
        raise InputError(f"NumPy cannot hold a result: {error}") from None


def _load(weight: Weight, initialized: Sequence[Array]) -> Array:
    if isinstance(weight, int):
        if weight >= len(initialized):
            raise CompileError(f"the initializer has no result {weight}")
        return initialized[weight]
    if not isinstance(weight, FileSlice):
        return np.frombuffer(weight, np.uint8).copy()
    # Read and not mapped, so that the model does not change or crash when its file does.
    try:
        if Path(weight.path).stat().st_size < weight.offset + weight.length:
            raise CompileError(f"{weight.path} ends before byte {weight.offset + weight.length}")
        return np.fromfile(weight.path, np.uint8, weight.length, offset=weight.offset)
    except (OSError, ValueError) as error:
        raise CompileError(f"cannot read a constant from {weight.path}: {error}") from None


def _trim(library: Any, contexts: list[abi.Context]) -> None:
    for context in contexts:
        ctypes.CFUNCTYPE(None, ctypes.c_void_p)(library[abi.TRIM])(ctypes.addressof(context))


def _stack_bounds() -> tuple[int, int]:
    """Where recursion stops on this thread, and where its stack ends."""
    if not hasattr(_thread, "bounds"):
        end, size = _stack()
        _thread.bounds = end + min(_STACK_RESERVE, size // 2), end
    return _thread.bounds


def _stack() -> tuple[int, int]:
    """The lowest address of this thread's stack, and its size."""
    LIBC.pthread_self.restype = ctypes.c_void_p
    thread = ctypes.c_void_p(LIBC.pthread_self())
    if not hasattr(LIBC, "pthread_getattr_np"):  # macOS
        LIBC.pthread_get_stackaddr_np.restype = LIBC.pthread_get_stacksize_np.restype = (
            ctypes.c_size_t
        )
        length = LIBC.pthread_get_stacksize_np(thread)
        return LIBC.pthread_get_stackaddr_np(thread) - length, length
    attributes, end, size = (ctypes.c_int64 * 16)(), ctypes.c_size_t(), ctypes.c_size_t()
    if LIBC.pthread_getattr_np(thread, attributes) == 0:
        LIBC.pthread_attr_getstack(attributes, ctypes.byref(end), ctypes.byref(size))
        LIBC.pthread_attr_destroy(attributes)
    return end.value, size.value
