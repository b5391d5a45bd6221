"""A function's parameters and results as its callers see them."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
from xdsl.dialects.builtin import ArrayAttr, ModuleOp, StringAttr
from xdsl.ir import Attribute
from xdsl.utils.hints import isa

from anyshape.dialects import relax
from anyshape.dialects.diagnostics import error_at
from anyshape.dialects.dim import Dim, DimsAttr, Symbol, dims_in, symbols_in
from anyshape.dialects.function import functions
from anyshape.dialects.types import Shaped
from anyshape.runtime.artifact import Port, leaves
from anyshape.runtime.errors import CompileError


def entry_function(module: ModuleOp) -> relax.FuncOp:
    """The only public function, or else the one called `main`."""
    everything = functions(module, relax.FuncOp)
    public = [op for op in everything.values() if op.sym_visibility != relax.PRIVATE]
    entry = public[0] if len(public) == 1 else everything.get("main")
    if entry is None:
        names = ", ".join(f"@{op.symbol}" for op in public) or "none"
        raise CompileError(
            "no entry: a module needs exactly one public function, or one called @main"
            f" (public: {names})"
        )
    if any(isinstance(type, relax.RefType) for type in entry.block.arg_types):
        raise error_at(entry, "the entry cannot take a reference")
    return entry


def port(name: str, type: Attribute, sizes: Mapping[Symbol, Dim] | None = None) -> Port:
    """`sizes` are shown in place of their symbols."""
    if isinstance(type, relax.RefType):
        return port(name, type.content, sizes)
    if isinstance(type, relax.TupleType):
        fields = tuple(port(f"{name}[{i}]", field, sizes) for i, field in enumerate(type.data))
        return Port(name, None, None, "tuple", fields)
    assert isinstance(type, Shaped)
    shape = None
    if type.dims is not None:
        shape = tuple(
            d.offset if d.constant is not None else d.symbol.name if d.symbol else str(d)
            for d in (dim.substitute(sizes or {}) for dim in type.dims)
        )
    if isinstance(type, relax.TensorType):
        return Port(name, type.dtype.numpy, shape)
    return Port(name, np.dtype(np.int64), shape, "shape")


def declared_sizes(function: relax.FuncOp) -> dict[Symbol, Dim]:
    """What the source calls each symbol of the parameters."""
    if function.declared is None:
        return {}
    types = (function.signature or function.function_type).inputs
    pairs = zip(dims_in(*types), dims_in(function.declared), strict=True)
    return {dim.symbol: declared for dim, declared in reversed(list(pairs)) if dim.symbol}


def declared_symbols(function: relax.FuncOp) -> list[Symbol]:
    """Lists the symbols that the input ports show."""
    sizes = declared_sizes(function)
    dims = (dim.substitute(sizes) for dim in dims_in(*_declared_inputs(function)))
    return symbols_in(DimsAttr.of(dims))


def _declared_inputs(function: relax.FuncOp) -> Sequence[Attribute]:
    return (function.declared or (function.signature or function.function_type).inputs).data


def input_ports(function: relax.FuncOp) -> tuple[Port, ...]:
    as_port = partial(port, sizes=declared_sizes(function))
    return tuple(map(as_port, function.parameter_names, _declared_inputs(function)))


def output_ports(function: relax.FuncOp) -> tuple[Port, ...]:
    types = (function.signature or function.function_type).outputs
    names = [name.data for name in function.output_names or ()]
    as_port = partial(port, sizes=declared_sizes(function))
    return tuple(map(as_port, names or (f"output{i}" for i in range(len(types))), types))


def optional_inputs(function: relax.FuncOp) -> tuple[str, ...]:
    names = function.attributes.get("optional")
    return tuple(name.data for name in names) if isa(names, ArrayAttr[StringAttr]) else ()


def leaf_names(ports: Sequence[Port]) -> list[str]:
    return [leaf.name for leaf in leaves(ports)]
