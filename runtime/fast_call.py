"""Makes the generated builtin of `lowering/llvm/python_call.py` for a model."""

from __future__ import annotations

import ctypes
import sys
import threading
from collections.abc import Callable, Sequence
from ctypes import c_void_p, py_object
from functools import cache, partial
from importlib import import_module
from typing import Any, TypeAlias

import numpy as np

from anyshape.runtime import abi, python_abi
from anyshape.runtime.arrays import Array
from anyshape.runtime.artifact import Support
from anyshape.runtime.dlpack import capsule_pointer
from anyshape.runtime.errors import CompileError
from anyshape.runtime.forks import at_fork
from anyshape.runtime.jit import link
from anyshape.runtime.python_abi import ALLOCATE_RESULT, CALL, RELEASE_RESULT, ArrayObject, Plan
from anyshape.runtime.threads import STACK_KEY, ThreadPool

FastCall: TypeAlias = Callable[..., list[Array] | None]

_METH_FASTCALL = 0x80
_NEW_FROM_DESCR, _SET_BASE_OBJECT = 94, 282
"""Places in NumPy's table of C functions."""
_TINY = 64
"""Elements of input, with which a light model is done sooner than the GIL changes hands."""
_ARRAY_OFFSET = object.__basicsize__ - ArrayObject.data.offset
_IS_FREE_THREADED = "t" in getattr(sys, "abiflags", "")


def decline(*_: object) -> None:
    """Stands in for the fast call of a model that has none."""


class CallLibrary:
    """The builtin's code and its pool of results. It is kept for good: results outlive models."""

    def __init__(self, support: Support) -> None:
        library = link(support.call_code, python_abi.EXPORTS)
        lacks_gil = support.call_version == 1 and _IS_FREE_THREADED
        self._has_builtin = not lacks_gil and _arrays_are_as_expected()
        self.poll: int = library[python_abi.POLL]
        # Unlike the other kind of ctypes function, this raises what `poll` has left pending.
        self.enter = ctypes.PYFUNCTYPE(ctypes.c_int32, *[c_void_p] * 4)(library[python_abi.ENTER])
        self.allocate: int = library[ALLOCATE_RESULT]
        self.release = ctypes.CFUNCTYPE(None, c_void_p)(library[RELEASE_RESULT])
        self._method = python_abi.MethodDefinition(b"call", library[CALL], _METH_FASTCALL)
        self._main_thread = ctypes.c_size_t.from_address(library[python_abi.MAIN_THREAD])
        self._main_thread.value = threading.main_thread().ident or 0
        at_fork(after_in_child=self._become_main_thread)
        library.detach()

    def _become_main_thread(self) -> None:
        self._main_thread.value = threading.get_ident()

    def builtin(
        self,
        entry: int,
        inputs: Sequence[object],
        outputs: Sequence[object],
        idle: list[Any],
        pool: ThreadPool | None,
        is_light: bool,
        fail: Callable[[int, bytes], Any],
    ) -> FastCall:
        """Makes a model's builtin. `inputs` and `outputs` are dtypes; `Plan` explains the rest."""
        if not self._has_builtin:
            return decline
        dtypes, numpy, take_idle = (*inputs, *outputs), _numpy_functions(), idle.pop
        plan = Plan(
            entry=entry,
            input_count=len(inputs),
            output_count=len(outputs),
            dtypes=id(dtypes),
            idle=id(idle),
            pool=pool and ctypes.addressof(pool.running),
            stack_key=STACK_KEY,
            tiny=_TINY if is_light else 0,
            fail=id(fail),
            array_type=id(np.ndarray),
            new_array=numpy[_NEW_FROM_DESCR],
            set_base=numpy[_SET_BASE_OBJECT],
            take_idle=id(take_idle),
            array_offset=_ARRAY_OFFSET,
        )
        owner = ctypes.addressof(plan), plan, dtypes, idle, take_idle, pool, fail, self
        signature = ctypes.PYFUNCTYPE(py_object, c_void_p, py_object, c_void_p)
        new = signature(("PyCFunction_NewEx", ctypes.pythonapi))
        return new(ctypes.addressof(self._method), owner, None)


@cache
def call_library(support: Support) -> CallLibrary | None:
    """Links the builtin, or gives None: calls are then slower, and signals wait until they end."""
    if support.call_version not in python_abi.VERSIONS or sys.implementation.name != "cpython":
        return None
    try:
        return CallLibrary(support)
    except CompileError:  # A program that embeds Python may hide its symbols.
        return None


def callable_entry(address: int, python: CallLibrary | None) -> Callable[..., int]:
    """Wraps an entry. With `python`, it raises what a signal handler raises during the call."""
    return partial(python.enter, address) if python else abi.Entry(address)


def _arrays_are_as_expected() -> bool:
    array = np.empty((1, 1, 1))
    seen = ArrayObject.from_address(id(array) + _ARRAY_OFFSET)
    expected = id(np.ndarray), array.ctypes.data, array.ndim, id(array.dtype), array.flags.num
    return (seen.python_type, seen.data, seen.rank, seen.dtype, seen.flags) == expected


@cache
def _numpy_functions() -> Any:
    capsule = import_module("numpy._core._multiarray_umath")._ARRAY_API
    return ctypes.cast(capsule_pointer(capsule, None), ctypes.POINTER(c_void_p))
