"""`anyshape.function` and `te.program`: programs that are traced once and compiled when called."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Generator, Mapping
from contextlib import contextmanager
from typing import Any

from anyshape.compiler import compile
from anyshape.driver.options import state_pairs

# These define what a tensor's operators and methods call.
from anyshape.frontend.python import elementwise, indexing, manipulation, reductions  # noqa: F401  # pyright: ignore[reportUnusedImport]
from anyshape.frontend.python.arguments import checked_name
from anyshape.frontend.python.calls import call_program
from anyshape.frontend.python.errors import error
from anyshape.frontend.python.program import Program, trace_function, tracing
from anyshape.frontend.python.specs import Spec
from anyshape.frontend.python.trace import active_trace
from anyshape.lowering.state_signature import declare_state
from anyshape.runtime.forks import delaying_forks
from anyshape.runtime.model import Model


class Function(Program):
    """A traced function. `.module` is its IR, and `anyshape.compile` accepts it."""

    _model: Model | None = None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Runs it on arrays. While another function is being traced, that one calls it instead."""
        if active_trace() is not None:
            return call_program(self, args, kwargs)
        results = (model := self._compiled())(*args, **kwargs)
        is_tuple_of_one = self.trace.returns_tuple and len(self.trace.function.outputs) == 1
        return (results,) if is_tuple_of_one and model.outputs else results

    def _compiled(self) -> Model:
        if self._model is None:
            with delaying_forks(), _FIRST_CALL:
                self._model = self._model or compile(self)
        return self._model

    def __repr__(self) -> str:
        parameters = ", ".join(self.trace.parameter_names)
        return f"<anyshape.function {self.trace.function.symbol}({parameters})>"


_FIRST_CALL = threading.RLock()


def function(
    *specs: Spec,
    where: str | None = None,
    threads: int | None = None,
    externs: Mapping[str, Callable[..., Any]] | None = None,
    state: Mapping[str, int] | None = None,
) -> Callable[[Callable[..., Any]], Function]:
    """Traces the decorated function at once. It is compiled at its first call, for every size.

    Args:
        specs: a type for each parameter, such as "f32[n, 2 * m]", or a tuple of types. "?" is a
            size without a name, "f32[]" a scalar and "f32[*]" a tensor of any rank.
        where: what the sizes must satisfy, as in "n <= 512 and m % 8 == 0". Each call checks it.
        threads: as for `anyshape.compile`.
        externs: a function for each name given to `ops.call_packed` and `ops.call_dps`.
        state: the parameters that take an `anyshape.State`, each with the position of the result
            that is its next value, as in `{"keys": 1}`. A call gives only the other results.

    Raises:
        CompileError: the function is wrong. The message names the line.
    """
    if any(map(callable, specs)):
        raise error('give the types of the parameters, as in @anyshape.function("f32[n, 4]")')

    def decorate(fn: Callable[..., Any]) -> Function:
        name: str = getattr(fn, "__name__", "")
        traced = Function(name if name.isidentifier() else "main", where, threads, externs)
        with delaying_forks():
            trace_function(traced, fn, specs)
            declare_state(traced.trace.function, state_pairs(state))
        functools.update_wrapper(traced, fn, updated=())
        return traced

    return decorate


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
