"""`anyshape.function` and `te.program`: programs that are traced once and compiled when called."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Generator, Hashable, Mapping
from contextlib import contextmanager
from typing import Any, overload

import numpy as np

from anyshape.compiler import compile
from anyshape.driver.options import state_pairs

# This defines what a tensor's operators and methods call.
from anyshape.frontend.python import numpy_api  # noqa: F401  # pyright: ignore[reportUnusedImport]
from anyshape.frontend.python.arguments import checked_name, signature_of
from anyshape.frontend.python.calls import call_program, inline_call
from anyshape.frontend.python.errors import error
from anyshape.frontend.python.program import Program, trace_function, tracing
from anyshape.frontend.python.specs import Spec
from anyshape.frontend.python.trace import Trace, active_trace
from anyshape.frontend.python.untyped import Call, plain_kind, trace_call
from anyshape.lowering.state_signature import declare_state
from anyshape.runtime.errors import CompileError
from anyshape.runtime.forks import delaying_forks
from anyshape.runtime.model import Model


class Function(Program):
    """A traced function. `.module` is its IR, and `anyshape.compile` accepts it."""

    _model: Model | None = None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Runs it on arrays. While another function is being traced, that one calls it instead."""
        if active_trace() is not None:
            return call_program(self, args, kwargs)
        if self.containers:
            args, kwargs = self.with_tuples(args, kwargs)  # pyright: ignore[reportAssignmentType]
        results = (model := self._compiled())(*args, **kwargs)
        is_one = len(self.trace.function.outputs) == 1
        if self.result is not None:
            return self.result.filled(iter([results] if is_one else results))
        return (results,) if is_one and self.trace.returns_tuple and model.outputs else results

    def specialize(self, /, *args: Any, **kwargs: Any) -> Function:
        """The typed function that such a call runs, which is this one if it has types."""
        return self

    def _compiled(self) -> Model:
        if self._model is None:
            with delaying_forks(), _FIRST_CALL:
                self._model = self._model or compile(self)
        return self._model

    def __repr__(self) -> str:
        parameters = ", ".join(self.trace.parameter_names)
        return f"<anyshape.function {self.trace.function.symbol}({parameters})>"


class UntypedFunction(Function):
    """A function that is traced and compiled for each combination of dtypes and ranks it meets."""

    def __init__(
        self,
        fn: Callable[..., Any],
        threads: int | None,
        externs: Mapping[str, Callable[..., Any]] | None,
    ) -> None:
        self._fn, self.threads, self._externs = fn, threads, dict(externs or {})
        self._signature = signature_of(fn)
        self._constants: dict[Hashable, list[int]] = {}
        """For each kind of call, the positions of the numbers whose values its traces need."""
        self._versions: dict[Hashable, tuple[Function, list[int]]] = {}
        self._by_plain_kinds: dict[Hashable, tuple[Function, list[int]]] = {}
        """A quicker way to the versions, for calls with only arrays and open numbers."""

    @property
    def trace(self) -> Trace:  # pyright: ignore[reportIncompatibleVariableOverride]
        """That of a call without arguments, if it can be called so."""
        try:
            self._signature.bind()
        except TypeError:
            name = _name_of(self._fn)
            raise CompileError(
                f"{name} has no types; give them, or use {name}.specialize(example arguments)"
            ) from None
        return self.specialize().trace

    def specialize(self, /, *args: Any, **kwargs: Any) -> Function:
        """The typed function that such a call runs, for `anyshape.compile` and `.module`.

        It takes the arrays and the numbers that were left open, in order, without their containers.
        """
        return self._version(Call(self._signature, args, kwargs))[0]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Runs it on arrays. While another function is being traced, it becomes part of that."""
        if active_trace() is not None:
            return inline_call(self._fn, self._externs, args, kwargs)
        given = (*args, *kwargs.values())
        key = (len(args), *map(plain_kind, given), *kwargs)
        if (known := self._by_plain_kinds.get(key)) is not None:
            return known[0](*[np.asarray(given[i]) for i in known[1]])
        version, inputs = self._version(call := Call(self._signature, args, kwargs))
        if None not in key and len(inputs) == len(given):
            places = dict(zip(kwargs, range(len(args), len(given)), strict=True))
            order = Call(self._signature, tuple(range(len(args))), places).leaves
            self._by_plain_kinds[key] = version, order
        return version(*[np.asanyarray(call.leaves[i]) for i in inputs])

    def _version(self, call: Call) -> tuple[Function, list[int]]:
        kind = call.nesting, call.kinds
        if found := self._versions.get((kind, call.values_of(self._constants.get(kind, ())))):
            return found
        with delaying_forks(), _FIRST_CALL:
            constants = self._constants.get(kind, [])
            if (kind, call.values_of(constants)) not in self._versions:
                new = functools.partial(
                    Function, _name_of(self._fn), None, self.threads, self._externs
                )
                traced, constants = trace_call(new, self._fn, call, constants)
                assert isinstance(traced, Function)
                self._versions[kind, call.values_of(constants)] = traced, call.inputs(constants)
                self._constants[kind] = constants
            return self._versions[kind, call.values_of(constants)]

    def __repr__(self) -> str:
        return f"<anyshape.function {_name_of(self._fn)}({', '.join(self._signature.parameters)})>"


_FIRST_CALL = threading.RLock()


@overload
def function(fn: Callable[..., Any], /) -> Function: ...
@overload
def function(
    *specs: Spec,
    where: str | None = None,
    threads: int | None = None,
    externs: Mapping[str, Callable[..., Any]] | None = None,
    state: Mapping[str, int] | None = None,
) -> Callable[[Callable[..., Any]], Function]: ...
def function(
    *specs: Any,
    where: str | None = None,
    threads: int | None = None,
    externs: Mapping[str, Callable[..., Any]] | None = None,
    state: Mapping[str, int] | None = None,
) -> Any:
    """Compiles the decorated function at its first call, for every size.

    With types it is traced at once. Without, each argument has the dtype and the rank that a call
    gives it, and each such combination is traced and compiled once.

    Args:
        specs: a type for each parameter, such as "f32[n, 2 * m]", or a tuple or a dict of types.
            "?" is a size without a name, "f32[]" a scalar and "f32[*]" a tensor of any rank.
        where: what the sizes must satisfy, as in "n <= 512 and m % 8 == 0". Each call checks it.
        threads: as for `anyshape.compile`.
        externs: a function for each name given to `ops.call_packed` and `ops.call_dps`.
        state: the parameters that take an `anyshape.State`, each with the position of the result
            that is its next value, as in `{"keys": 1}`. A call gives only the other results.

    Raises:
        CompileError: the function is wrong. The message names the line.
    """
    if len(specs) == 1 and callable(specs[0]):
        return function(where=where, threads=threads, externs=externs, state=state)(specs[0])

    def decorate(fn: Callable[..., Any]) -> Function:
        if not specs and signature_of(fn).parameters:
            if where is not None or state:
                raise error("where and state speak of the parameters' types, so give those")
            traced = UntypedFunction(fn, threads, externs)
        else:
            traced = Function(_name_of(fn), where, threads, externs)
            with delaying_forks():
                trace_function(traced, fn, specs)
                if state and traced.result is not None:
                    raise error("a function with state returns a tuple of tensors")
                declare_state(traced.trace.function, state_pairs(state))
        functools.update_wrapper(traced, fn, updated=())
        return traced

    return decorate


def _name_of(fn: object) -> str:
    name: str = getattr(fn, "__name__", "")
    return name if name.isidentifier() else "main"


@contextmanager
def program(
    name: str = "main",
    *,
    where: str | None = None,
    threads: int | None = None,
    externs: Mapping[str, Callable[..., Any]] | None = None,
) -> Generator[Function]:
    """Builds a function without the decorator. The keywords are those of `anyshape.function`.

    with te.program("double") as double:
        A = te.placeholder(("n", 4), "f32", name="A")
        double.returns(te.compute(A.shape, lambda i, j: 2 * A[i, j], name="B"))
    """
    traced = Function(checked_name(name) or "main", where, threads, externs)
    traced.trace.takes_placeholders = True
    with delaying_forks(), tracing(traced):
        yield traced
