"""The start and the end of a trace: a function's parameters and its results."""

from __future__ import annotations

from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain, repeat
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute, SSAValue

from anyshape.dialects import relax
from anyshape.dialects.diagnostics import verify
from anyshape.dialects.dim import symbols_in
from anyshape.dialects.dtypes import DTypeSpec
from anyshape.dialects.function import strings
from anyshape.frontend.python.arguments import checked_name, fields_of, leaves_of, parameter_names
from anyshape.frontend.python.errors import at_users_line, error
from anyshape.frontend.python.sizes import ShapeLike, as_dims
from anyshape.frontend.python.specs import Spec, as_dtype, parse_conditions, parse_type
from anyshape.frontend.python.structures import Nesting, nesting_of, packed, unpacked
from anyshape.frontend.python.tensor import Tensor
from anyshape.frontend.python.trace import Trace, current
from anyshape.runtime.errors import InputError
from anyshape.runtime.weights import file_stamp


class Program:
    """A traced function, with what it asks of `anyshape.compile`."""

    def __init__(
        self,
        name: str,
        where: str | None = None,
        threads: int | None = None,
        externs: Mapping[str, Callable[..., Any]] | None = None,
    ) -> None:
        self.trace = Trace(name)
        self.threads = threads
        self.trace.externs.update(externs or {})
        self._has_returned = False
        self.containers: dict[str, Nesting] = {}
        """The parameters that have dicts, which the IR has as tuples."""
        self.result: Nesting | None = None
        """The containers of the result, if the IR has only their tensors."""
        if where is not None:
            self.trace.function.where = parse_conditions(where)
        with at_users_line():
            for condition in self.trace.function.constraints:
                self.trace.rules.require(condition, "no sizes fit")

    @property
    def module(self) -> ModuleOp:
        """Its IR: one public `relax.func`, and the functions that it calls."""
        if not self.trace.is_whole:
            name = self.trace.function.symbol
            raise error(f"{name} cannot be used before its `with` block has run to its end")
        for path, stamp in self.trace.files:
            if file_stamp(path) != stamp:
                raise error(f"{path} has changed since it was opened; open and trace it again")
        return self.trace.module

    def with_tuples(
        self, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[list[Any], dict[str, Any]]:
        """The arguments of a call, as the IR takes them."""

        def plain(name: str, item: Any) -> Any:
            if (nesting := self.containers.get(name)) is None:
                return item
            if not nesting.fits(nesting_of(item)):
                raise InputError(f"{name} takes {nesting}, not {nesting_of(item)}")
            return nesting.as_tuples(item)

        given = list(map(plain, chain(self.trace.parameter_names, repeat("")), args))
        return given, {name: plain(name, item) for name, item in kwargs.items()}

    def returns(self, *results: Any) -> None:
        """Ends the function with one or more tensors, or tuples of them."""
        trace = self.trace
        if trace is not current() or len(trace.scopes) > 1 or self._has_returned:
            raise error("returns is called once, directly in the program's own `with` block")
        if not results:
            raise error("a function returns one or more tensors")
        values = [packed(result) for result in results]
        trace.append(relax.ReturnOp(values))
        trace.function.set_signature([value.type for value in values])
        trace.returns_tuple, self._has_returned = len(results) > 1, True


@contextmanager
def tracing(program: Program) -> Generator[None]:
    trace = program.trace
    try:
        with trace.active():
            yield
    finally:
        trace.is_finished = True
    if not isinstance(trace.function.block.last_op, relax.ReturnOp):
        raise error(f"the block of {trace.function.symbol} must end with .returns(...)")
    if trace.parameter_names != [argument.name_hint for argument in trace.function.args]:
        trace.function.input_names = strings(trace.parameter_names)
    trace.kernels.drop_abandoned()
    # The module reads best with the function after those that it calls.
    trace.module.body.block.add_op(trace.module.body.block.detach_op(trace.function))
    trace.names.commit()
    verify(trace.module)
    trace.is_whole = True


def trace_function(program: Program, fn: Callable[..., Any], specs: Sequence[Spec]) -> None:
    """Traces `fn` on one parameter for each of `specs`."""
    names = _parameter_names(fn, len(specs))
    with tracing(program):
        nestings = list(map(nesting_of, specs))
        types = [_type_of(n.as_tuples(spec)) for n, spec in zip(nestings, specs, strict=True)]
        values = list(map(add_parameter, names, types))
        bind_parameters(program.trace)
        pairs = zip(names, nestings, strict=True)
        program.containers = {name: nesting for name, nesting in pairs if not nesting.is_plain}
        leaves = (iter(leaves_of(unpacked(value))) for value in values)
        give_result(program, fn(*map(Nesting.filled, nestings, leaves)))


def give_result(program: Program, result: Any, flattens: bool = False) -> None:
    """Ends the function. If the result has a dict, or it `flattens`, each tensor is an output."""
    nesting, function = nesting_of(result), program.trace.function
    if result is None:
        raise error(f"{function.symbol} returns None; a function returns one or more tensors")
    if nesting.kind is not None and (flattens or not nesting.is_plain):
        program.returns(*nesting.leaves(result))
        program.result = nesting
        names = nesting.paths("" if nesting.kind is dict else "output")
        if len(set(names)) == len(names) and all(names) and not nesting.is_plain:
            function.output_names = strings(names)
        return
    fields = fields_of(result)
    program.returns(*([result] if fields is None else fields))
    program.trace.returns_tuple = fields is not None


def placeholder(shape: ShapeLike, dtype: DTypeSpec = np.float32, name: str | None = None) -> Tensor:
    """The next parameter of a `te.program`. A string in `shape` is a symbol, as in `("n", 4)`."""
    trace = current()
    if not trace.takes_placeholders or len(trace.scopes) > 1:
        raise error(
            "te.placeholder belongs directly under `with te.program(name):`; a decorated function"
            " gets its inputs as parameters"
        )
    with at_users_line():
        type = relax.TensorType.of(as_dims(shape), as_dtype(dtype))
    value = add_parameter(None if name is None else checked_name(name), type)
    trace.scope.bound.update(symbols_in(value.type))
    return Tensor.of(value)


@at_users_line()
def bind_parameters(trace: Trace) -> None:
    function = trace.function
    trace.bind(function.block.arg_types, function.constraints)
    for symbol in symbols_in(function.where) if function.where else ():
        if symbol not in trace.scope.bound:
            raise error(f"where speaks of {symbol}, which is in no parameter's type")


def add_parameter(name: str | None, type: Attribute) -> SSAValue:
    trace = current()
    if name in trace.parameter_names:
        raise error(f"there is already a parameter called {name}")
    block = trace.function.block
    value = block.insert_arg(trace.numbered(type), len(block.args))
    given = trace.names.name(value, name or "")
    trace.parameter_names.append(name or given)
    trace.given_names[given] = name or given
    return value


def _type_of(spec: Spec) -> Attribute:
    fields = fields_of(spec)
    return parse_type(spec) if fields is None else relax.TupleType(tuple(map(_type_of, fields)))


def _parameter_names(fn: Any, count: int) -> list[str]:
    names = parameter_names(
        fn,
        count,
        lambda signature: (
            f"the function takes {signature}, but {count} types are given; give one for each"
            ' parameter, as in @anyshape.function("f32[n, 4]", "i64[n]")'
        ),
    )
    return [name.removeprefix("*") for name in names]
