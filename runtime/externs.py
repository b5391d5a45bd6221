"""Lets native code call the Python functions that `externs` names."""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from anyshape.runtime.abi import Block, Context, DLTensor, Extern
from anyshape.runtime.arrays import Allocation, Window, describe, flatten
from anyshape.runtime.artifact import ExternCall, Port
from anyshape.runtime.errors import CompileError

_CFunction: type = ctypes._CFuncPtr  # pyright: ignore


@dataclass
class CallState:
    """What one running call of a model shares with its packed functions."""

    borrowed: object
    """Whatever keeps the call's inputs and the weights alive."""
    error: BaseException | None = None
    results: list[object] = field(default_factory=list[object])
    adopted: dict[int, Allocation] = field(default_factory=dict[int, Allocation])


class ExternTable:
    """The array of function pointers that a context points to."""

    def __init__(self, calls: Sequence[ExternCall], functions: Mapping[str, Any]) -> None:
        if missing := sorted(
            {call.name for call in calls if not callable(functions.get(call.name))}
        ):
            names = ", ".join(map(repr, missing))
            raise CompileError(f"the program calls {names}; pass a function for each in externs")
        self.running: dict[int, CallState] = {}
        """By the address of the context."""
        self._functions = [_native(functions[call.name], call, self.running) for call in calls]
        addresses = (ctypes.cast(function, ctypes.c_void_p) for function in self._functions)
        self.array = (ctypes.c_void_p * len(calls))(*addresses)


def _native(function: Callable[..., Any], call: ExternCall, running: dict[int, CallState]) -> Any:
    if isinstance(function, _CFunction):
        return function

    def callback(tensors: int | None, count: int, context: int) -> int:
        state = running[context]
        try:
            _invoke(function, call, (DLTensor * count).from_address(tensors or 0), context, state)
        except BaseException as error:
            # It cannot pass through native frames, so the model raises it once they have returned.
            state.error = error
            return 1
        return 0

    return Extern(callback)


def _invoke(
    function: Callable[..., Any], call: ExternCall, tensors: Any, context: int, state: CallState
) -> None:
    lent = (ctypes.c_void_p * len(call.arguments)).from_address(Context.from_address(context).lent)
    windows: list[tuple[weakref.ref[Window], int]] = []

    def argument(position: int, port: Port) -> Any:
        writable = position >= len(call.arguments) - call.destinations
        window = Window(tensors[position], port, state.borrowed, writable)
        if lent[position]:
            windows.append((weakref.ref(window), lent[position]))
        return np.asarray(window) if port.kind == "tensor" else tuple(np.asarray(window).tolist())

    try:
        _take_results(
            function(*map(argument, range(len(call.arguments)), call.arguments)),
            call,
            tensors,
            state,
        )
    finally:
        # A view that the function kept, or that a traceback holds, must outlive the native tensor.
        for reference, block in windows:
            if (window := reference()) is not None:
                if block not in state.adopted:
                    Block.from_address(block).adopted = 1
                    state.adopted[block] = Allocation(block)
                window.owner = state.adopted[block]


def _take_results(returned: Any, call: ExternCall, tensors: Any, state: CallState) -> None:
    if call.results:
        several = Port(f"the result of {call.name}", None, None, "tuple", call.results)
        arrays = flatten(returned, call.results[0] if len(call.results) == 1 else several)
        # Native code copies them before it calls anything else. A view of an argument is copied
        # now, so that it does not count as kept.
        state.results = [
            describe(array if array.base is None else array.copy(), tensors[position])
            for position, array in enumerate(arrays, start=len(call.arguments))
        ]
