"""Calls of extensions' ops, of other traced functions, and of packed functions."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from xdsl.dialects.builtin import StringAttr, SymbolRefAttr
from xdsl.ir import Attribute, SSAValue

from anyshape.dialects import relax
from anyshape.dialects.dim import UNKNOWN, equal, map_dims
from anyshape.dialects.function import FunctionOp, functions
from anyshape.dialects.relax.rules import bind_callee
from anyshape.dialects.types import TensorType
from anyshape.frontend.python.arguments import checked_name, fields_of, one_or_many
from anyshape.frontend.python.creation import asarray
from anyshape.frontend.python.errors import at_users_line, error
from anyshape.frontend.python.matching import matched
from anyshape.frontend.python.operands import (
    Operand,
    as_tensor,
    as_value,
    common_dtype,
    is_weak,
    settled_dtype,
)
from anyshape.frontend.python.program import Program
from anyshape.frontend.python.sizes import (
    allocatable_dims,
    borrow,
    foreign_size,
    known_dim,
    size_of,
)
from anyshape.frontend.python.specs import parse_type
from anyshape.frontend.python.structures import nesting_of, packed, unpacked
from anyshape.frontend.python.symbolic import Symbolic, operation
from anyshape.frontend.python.tensor import Tensor
from anyshape.frontend.python.trace import current
from anyshape.library.properties import properties_for, tensor_op


@operation
def apply(op: type[relax.TensorOp] | str, /, *args: Operand, **properties: Any) -> Tensor:
    """Applies a `TensorOp`, such as an extension's, as in `apply(DistancesOp, a, b, squared=True)`.

    A property is an attribute or a plain value: a flag, a number, a string, a size or a list.
    """
    kind = tensor_op(op)
    plain = {name: _without_sizes(value) for name, value in properties.items()}
    # A number or a size takes the element type of the tensors beside it.
    values = [as_value(x, settled_dtype(*args) if is_weak(x) else None) for x in args]
    return Tensor.of(current().apply(kind, *values, **properties_for(kind, plain)))


def _without_sizes(value: Any) -> Any:
    if (fields := fields_of(value)) is not None:
        return list(map(_without_sizes, fields))
    return known_dim(value) if isinstance(value, Symbolic) else value


@operation
def call_packed(name: str, /, *args: Any, out: str | Sequence[str] = ()) -> Any:
    """Calls `externs[name]`, which returns its results. They are checked against `out`.

    `out` is a type such as "f32[n, k]", or a tuple of types for a tuple of results. A size that is
    new in it is bound. An argument is a tensor, or a tuple of sizes.
    """
    trace, types = current(), _types(out)
    arguments = [_argument(arg) for arg in args]
    # Only `match_shape` binds a name, so the call leaves those sizes open.
    loose = [map_dims(type, lambda dim: dim if trace.is_bound(dim) else UNKNOWN) for type in types]
    numbered = [trace.numbered(type) for type in loose]
    op = trace.append(relax.CallPackedOp(checked_name(name), arguments, numbered))
    results = [Tensor.of(value) for value in op.outputs]
    triples = zip(results, types, loose, strict=True)
    return _like(out, [x if type == known else matched(x, type) for x, type, known in triples])


@operation
def call_dps(name: str, /, *args: Any, out: str | Sequence[str]) -> Any:
    """Allocates tensors of the types `out`, and passes them after `args` to `externs[name]`.

    `out` is a type such as "f32[n, 2 * m]", or a tuple of types for a tuple of results. An argument
    is a tensor, or a tuple of sizes.
    """
    types = _types(out)
    if not types:
        raise error("call_dps needs an output to fill; without one, use ops.call_packed")
    for type in types:
        if type.dims is None:
            raise error("call_dps allocates its outputs, so their ranks must be known")
        allocatable_dims([size_of(dim) for dim in type.dims])
    callee, arguments = StringAttr(checked_name(name)), [_argument(arg) for arg in args]
    op = current().append(relax.CallDpsOp(callee, arguments, types))
    return _like(out, [Tensor.of(value) for value in op.outputs])


def _types(out: Any) -> list[TensorType]:
    return [parse_type(spec) for spec in one_or_many(out)]


def _like(out: Any, results: Sequence[Tensor]) -> Any:
    return results[0] if fields_of(out) is None else tuple(results)


def _argument(arg: Any) -> SSAValue:
    if fields_of(arg) is None:
        return packed(arg)
    type = relax.ShapeType.of(allocatable_dims(arg))
    return current().append(relax.ShapeOp.create(result_types=[type])).result


@at_users_line()
def call_program(program: Program, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """A `relax.call` of a private copy of `program`."""
    trace, callee = current(), _copied_in(program)
    names, symbol = program.trace.parameter_names, program.trace.function.symbol
    if len(args) > len(names) or set(kwargs) != set(names[len(args) :]):
        raise error(f"{symbol} takes each of ({', '.join(names)}) once")
    args, kwargs = program.with_tuples(args, kwargs)
    given = [*args, *(kwargs[name] for name in names[len(args) :])]
    pairs = zip(given, callee.block.arg_types, strict=True)
    values = [packed(_adapted(arg, type)) for arg, type in pairs]
    call = trace.new_call(callee, values)
    _require_borrowed_sizes(program, callee, values)
    results = tuple(map(unpacked, trace.append(call, symbol).outputs))
    if program.result is not None:
        return program.result.filled(iter(results))
    return results if program.trace.returns_tuple else results[0]


def inline_call(
    fn: Callable[..., Any], externs: Mapping[str, Any], args: Any, kwargs: Mapping[str, Any]
) -> Any:
    """Traces a function without types as part of its caller. Arrays become constants."""
    add_externs(externs)
    nesting = nesting_of((args, kwargs), keeps_lists=True)
    leaves = nesting.leaves((args, kwargs))
    tensors = (asarray(np.asanyarray(x)) if type(x) in (np.ndarray, list) else x for x in leaves)
    args, kwargs = nesting.filled(tensors)
    return fn(*args, **kwargs)


def _require_borrowed_sizes(
    program: Program, callee: relax.FuncOp, values: Sequence[SSAValue]
) -> None:
    for symbol, maker in program.trace.borrowed:
        borrow(maker, [symbol.dim])  # The caller may be an inner function too.
        passed = bind_callee(callee.block.arg_types, [x.type for x in values], "argument")
        if symbol not in passed or not current().facts.proves(equal(passed[symbol], symbol.dim)):
            raise foreign_size(symbol, maker)


def _adapted(arg: Any, type: Attribute) -> Any:
    """A number or a size takes the parameter's element type, if that can hold it."""
    if isinstance(type, relax.TupleType) and len(fields_of(arg) or ()) == len(type.data):
        return tuple(map(_adapted, arg, type.data))
    if not (isinstance(type, TensorType) and is_weak(arg)):
        return arg
    fits = common_dtype([arg, type.dtype.numpy.type(0)]) is type.dtype
    return as_tensor(arg, type.dtype) if fits else arg


def _copied_in(program: Program) -> relax.FuncOp:
    trace = current()
    if program.trace not in trace.callees:
        copies = functions(program.module.clone(), FunctionOp)
        entry = copies[program.trace.function.symbol]
        assert isinstance(entry, relax.FuncOp)
        entry.sym_visibility = relax.PRIVATE
        renamed = {name: trace.names.symbol(name) for name in copies}
        for name, function in copies.items():
            function.sym_name = StringAttr(renamed[name])
            for op in function.walk():
                if isinstance(callee := op.properties.get("callee"), SymbolRefAttr):
                    op.properties["callee"] = SymbolRefAttr(renamed[callee.string_value()])
            function.detach()
            trace.module.body.block.add_op(function)
        trace.callees[program.trace] = entry
        trace.files |= program.trace.files
        add_externs(program.trace.externs)
    return trace.callees[program.trace]


def add_externs(externs: Mapping[str, Any]) -> None:
    for name, extern in externs.items():
        if current().externs.setdefault(name, extern) != extern:
            raise error(f"two different externs are called {name!r}; rename one")
