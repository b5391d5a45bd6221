"""Lets native code call the Python functions that `externs` names."""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any, TypeAlias, cast

import numpy as np

from anyshape.runtime.abi import Block, Context, DLTensor
from anyshape.runtime.arrays import Allocation, Array, Window, describe, flatten, integers
from anyshape.runtime.artifact import ExternCall, Port
from anyshape.runtime.errors import CompileError, InputError

Sites: TypeAlias = Sequence[tuple[ExternCall, Callable[..., Any]]]
"""Each place where the code calls a packed function, and that function."""

CFunction: type = ctypes._CFuncPtr  # pyright: ignore
_Callback = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p)
"""An `abi.Extern` that looks only at its first argument."""


def resolve(calls: Sequence[ExternCall], functions: Mapping[str, Any]) -> Sites:
    if not isinstance(functions, Mapping):  # pyright: ignore[reportUnnecessaryIsInstance]
        raise CompileError("externs is a mapping from names to functions")
    if missing := sorted({call.name for call in calls if not callable(functions.get(call.name))}):
        names = ", ".join(map(repr, missing))
        raise CompileError(f"the program calls {names}; pass a function for each in externs")
    return [(call, functions[call.name]) for call in calls]


class Externs:
    """The packed functions of one native call, which is made inside a `with` of this.

    An exception cannot pass through native frames, so it is raised once they have returned.
    """

    def __init__(self, sites: Sites, context: Context, borrowed: object) -> None:
        """`borrowed` keeps the call's inputs and the weights alive."""
        self._sites, self._context, self._borrowed = sites, context, borrowed
        self._error: BaseException | None = None
        self._results: list[object] = []
        self._adopted: dict[int, Allocation] = {}
        self._table: object = None

    def __enter__(self) -> None:
        functions = [self._native(call, function) for call, function in self._sites]
        addresses = (ctypes.c_void_p.from_buffer(function) for function in functions)
        array = (ctypes.c_void_p * len(functions))(*addresses)
        self._context.externs = ctypes.addressof(array)
        self._table = (array, functions)

    def __exit__(self, *_: object) -> None:
        # The traceback holds this object, so it must hold neither the exception nor memory.
        self._table, self._borrowed, self._results, self._adopted = None, None, [], {}
        try:
            if self._error is not None:
                raise self._error
        finally:
            self._error = None

    def _native(self, call: ExternCall, function: Callable[..., Any]) -> Any:
        if isinstance(function, CFunction):
            return function
        server = self._serve(call, function)
        next(server)
        return _Callback(server.send)

    def _serve(self, call: ExternCall, function: Callable[..., Any]) -> Generator[int, int]:
        """Takes the address of the tensors, and answers with a status.

        A Ctrl-C during native code is raised as soon as Python runs again. A generator resumes
        inside its `try`; a function would get it before that, and ctypes would swallow it.
        """
        tensors = DLTensor * (len(call.arguments) + len(call.results))
        try:
            while True:
                self._invoke(call, function, tensors.from_address((yield 0)))
        except BaseException as error:
            if self._table is None:  # The call is over, and this generator is being closed.
                raise
            self._error = error
        yield 1

    def _invoke(self, call: ExternCall, function: Callable[..., Any], tensors: Any) -> None:
        count = len(call.arguments)
        blocks = (ctypes.c_void_p * count).from_address(self._context.borrowed)
        windows: list[tuple[weakref.ref[Window], int]] = []

        def argument(position: int, port: Port) -> Any:
            tensor, writable = tensors[position], position >= count - call.destinations
            shape = integers(tensor.shape, tensor.ndim)
            window = Window(tensor.data, shape, port.dtype, self._borrowed, writable)
            if blocks[position]:
                windows.append((weakref.ref(window), blocks[position]))
            array = window.array()
            return array if port.kind == "tensor" else tuple(array.tolist())

        try:
            self._call(call, function, list(map(argument, range(count), call.arguments)), tensors)
        finally:
            # A view that the function kept, or that a traceback holds, outlives the native tensor.
            for reference, block in windows:
                if (window := reference()) is not None:
                    window.owner = self._adopt(block)

    def _adopt(self, block: int) -> Allocation:
        """Has Python free the block, once both its views and the native code are done with it."""
        if block not in self._adopted:
            self._adopted = {
                address: allocation
                for address, allocation in self._adopted.items()
                if Block.from_address(address).references
            }
            Block.from_address(block).adopted = 1
            self._adopted[block] = Allocation(block)
        return self._adopted[block]

    def _call(
        self, call: ExternCall, function: Callable[..., Any], arguments: list[Any], tensors: Any
    ) -> None:
        returned = function(*arguments)
        if call.destinations:
            _require_filled(call.name, arguments[-call.destinations :], returned)
        if call.results:
            several = Port(f"the result of {call.name}", None, None, "tuple", call.results)
            arrays = flatten(returned, call.results[0] if len(call.results) == 1 else several)
            # Native code copies them before it calls anything else. A view of an argument is
            # copied now, so that it does not count as kept.
            self._results = [
                describe(array if array.base is None else array.copy(), tensors[position])
                for position, array in enumerate(arrays, start=len(call.arguments))
            ]


def _require_filled(name: str, destinations: Sequence[Array], returned: Any) -> None:
    """Refuses a function that returns its result, and so leaves garbage in the destination."""
    values: Sequence[Any] = returned if len(destinations) > 1 else [returned]
    if not isinstance(values, tuple | list):
        return
    for value, destination in zip(values, destinations, strict=False):
        if value is destination or not isinstance(value, np.ndarray | np.generic):
            continue
        array = np.asarray(cast(Array, value))
        if array.shape == destination.shape and not np.array_equal(
            array.astype(destination.dtype), destination, equal_nan=True
        ):
            raise InputError(
                f"{name} returned its result, but must write it into the array that it is given,"
                " as in out[...] = result"
            )
