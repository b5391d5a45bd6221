"""An artifact loaded into this process: its code, its weights and the contexts of its calls."""

from __future__ import annotations

import ctypes
import itertools
import weakref
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, NamedTuple, NoReturn

import numpy as np

from anyshape.runtime import abi
from anyshape.runtime.arrays import (
    Allocation,
    Array,
    Window,
    describe,
    flatten,
    integers,
    set_dtype,
    unflatten,
)
from anyshape.runtime.artifact import Artifact, Port, leaves
from anyshape.runtime.cancellation import Cancellation
from anyshape.runtime.errors import CompileError, InputError, error_of
from anyshape.runtime.externs import Externs, Sites, resolve
from anyshape.runtime.fast_call import FastCall, call_library, callable_entry, decline
from anyshape.runtime.jit import link_model
from anyshape.runtime.python_abi import Frame
from anyshape.runtime.system import SYSTEM
from anyshape.runtime.threads import shared_pool, stack_bounds
from anyshape.runtime.weights import load_weight, weight_table


class _Call(NamedTuple):
    """What one running call has to itself, and later calls reuse."""

    address: int
    frame: Frame
    context: abi.Context
    inputs: ctypes.Array[abi.DLTensor]
    outputs: ctypes.Array[abi.DLTensor]
    shapes: object


class NativeFunction:
    """The exported function `symbol`, which `artifact.main` describes, with its weights loaded."""

    def __init__(
        self, library: Any, symbol: str, artifact: Artifact, sites: Sites, threads: int, seed: int
    ) -> None:
        self.artifact, entry = artifact, artifact.main
        self._sites, self._seed, self._call_numbers = sites, seed, itertools.count()
        self._inputs, self._outputs = leaves(entry.inputs), leaves(entry.outputs)
        self._pool = shared_pool(artifact.support, threads)
        self._table = weight_table(
            {slot: np.asarray(array).ctypes.data for slot, array in entry.weights.items()}
        )
        self._idle: list[_Call] = []
        self._python = call_library(artifact.support)
        self._enter = callable_entry(library[symbol], self._python)
        self._pools_results = symbol == abi.ENTRY
        self.fast: FastCall = decline
        """Like a call of this object, but it gives None unless the arrays are plain and dense."""
        if self._python is not None and not sites:
            dtypes = [port.dtype for port in self._inputs], [port.dtype for port in self._outputs]
            self.fast = self._python.builtin(
                library[symbol], *dtypes, self._idle, self._pool, entry.is_light, _fail
            )
        weakref.finalize(self, _trim, library, self._idle).atexit = False

    def run(self, values: Sequence[Any], cancellation: Cancellation | None) -> list[Any]:
        """Takes a Python value for each input, and gives one for each output."""
        entry = self.artifact.main
        pairs = zip(values, entry.inputs, strict=True)
        arrays = [array for value, port in pairs for array in flatten(value, port)]
        results = iter(self(arrays, cancellation))
        return [unflatten(results, port) for port in entry.outputs]

    def __call__(
        self, arrays: Sequence[Array], cancellation: Cancellation | None = None
    ) -> list[Array]:
        """Takes dense arrays of the right dtypes."""
        if cancellation is None and (results := self.fast(*arrays)) is not None:
            return results
        call = self._take_call()
        try:
            with cancellation.watching(call.context) if cancellation else nullcontext():
                return self._run(call, arrays)
        finally:
            self._idle.append(call)

    def _run(self, call: _Call, arrays: Sequence[Array]) -> list[Array]:
        inputs, context = (abi.DLTensor * len(arrays))(), call.context
        borrowed = list(map(describe, arrays, inputs)), self.artifact.main.weights
        pooling = self._python if self._pools_results else None
        release = pooling.release if pooling else SYSTEM.free_aligned
        for tensor in call.outputs:
            tensor.data = None
        try:
            with Externs(self._sites, context, borrowed) if self._sites else nullcontext():
                status = self._enter(ctypes.addressof(context), inputs, call.outputs)
        finally:
            blocks = [
                t.data and Allocation(t.data - abi.BLOCK_HEADER, release) for t in call.outputs
            ]
        if status:
            _fail(status, context.message)
        return list(map(_as_result, call.outputs, self._outputs, blocks))

    def _take_call(self) -> _Call:
        try:
            call = self._idle.pop()
        except IndexError:
            call = self._new_call()
        context, bounds = call.context, stack_bounds()
        context.pool = self._pool and self._pool.address()
        context.stack_limit, context.stack_end = bounds.stack_limit, bounds.stack_end
        return call

    def _new_call(self) -> _Call:
        size = max(self.artifact.context_size, ctypes.sizeof(abi.Context))
        context = abi.Context.from_buffer(bytearray(size))
        context.weights = ctypes.addressof(self._table)
        context.seed, context.draws = self._seed, next(self._call_numbers) * abi.DRAWS_OF_A_CONTEXT
        if self._python is not None:
            context.poll = self._python.poll
            context.allocate_result = self._python.allocate if self._pools_results else None
        inputs = (abi.DLTensor * len(self._inputs))()
        outputs = (abi.DLTensor * len(self._outputs))()
        shapes = (ctypes.c_int64 * abi.MAX_RANK * (len(inputs) + len(outputs)))()
        ports = *self._inputs, *self._outputs
        for tensor, shape, port in zip([*inputs, *outputs], shapes, ports, strict=True):
            tensor.shape = ctypes.addressof(shape)
            set_dtype(tensor, np.dtype(port.dtype))
        frame = Frame(*map(ctypes.addressof, (context, inputs, outputs)))
        return _Call(ctypes.addressof(frame), frame, context, inputs, outputs, shapes)


def load(artifact: Artifact, threads: int, externs: Mapping[str, Any], seed: int) -> NativeFunction:
    """Links the code, and runs the initializer. The weights that only it needs are then dropped."""
    library, sites = link_model(artifact), resolve(artifact.extern_calls, externs)
    constants = _initialize(library, artifact, sites, threads, seed)
    return NativeFunction(
        library, abi.ENTRY, with_weights(artifact, constants), sites, threads, seed
    )


def compute_constants(
    artifact: Artifact, threads: int, externs: Mapping[str, Any], seed: int
) -> list[Array]:
    """Runs only the initializer, and gives its results."""
    library, sites = link_model(artifact), resolve(artifact.extern_calls, externs)
    return _initialize(library, artifact, sites, threads, seed)


def with_weights(artifact: Artifact, constants: Sequence[Array]) -> Artifact:
    """Gives the artifact as it is saved, from the results of its initializer."""
    entry = artifact.main
    weights = {slot: load_weight(weight, constants) for slot, weight in entry.weights.items()}
    return replace(artifact, main=replace(entry, weights=weights), initializer=None)


def _initialize(
    library: Any, artifact: Artifact, sites: Sites, threads: int, seed: int
) -> list[Array]:
    if artifact.initializer is None:
        return []
    ready = with_weights(replace(artifact, main=artifact.initializer), ())
    try:
        return NativeFunction(library, abi.INITIALIZER, ready, sites, threads, seed)(())
    except InputError as error:
        raise CompileError(f"cannot compute the constants: {error}") from None


def _fail(status: int, message: bytes) -> NoReturn:
    raise error_of(status, message)


def _as_result(tensor: abi.DLTensor, port: Port, block: object) -> Array:
    try:
        return Window(tensor.data, integers(tensor.shape, tensor.ndim), port.dtype, block).array()
    except ValueError as error:
        raise InputError(f"NumPy cannot hold a result: {error}") from None


def _trim(library: Any, calls: list[_Call]) -> None:
    for call in calls:
        abi.Trim(library[abi.TRIM])(ctypes.addressof(call.context))
