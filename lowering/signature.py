"""A function's parameters and results as its callers see them."""

from collections.abc import Sequence

import numpy as np
from xdsl.dialects.builtin import ArrayAttr, ModuleOp, StringAttr
from xdsl.ir import Attribute
from xdsl.utils.hints import isa

from anyshape.dialects import relax
from anyshape.dialects.diagnostics import error_at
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
            "no entry: a module needs exactly one public relax.func, or one called @main"
            f" (public: {names})"
        )
    if any(isinstance(type, relax.RefType) for type in entry.block.arg_types):
        raise error_at(entry, "the entry cannot take a reference")
    return entry


def port(name: str, type: Attribute) -> Port:
    if isinstance(type, relax.RefType):
        return port(name, type.content)
    if isinstance(type, relax.TupleType):
        fields = tuple(port(f"{name}[{i}]", field) for i, field in enumerate(type.data))
        return Port(name, None, None, "tuple", fields)
    assert isinstance(type, Shaped)
    shape = None
    if type.dims is not None:
        shape = tuple(
            d.offset if d.constant is not None else d.symbol.name if d.symbol else str(d)
            for d in type.dims
        )
    if isinstance(type, relax.TensorType):
        return Port(name, type.dtype.numpy, shape)
    return Port(name, np.dtype(np.int64), shape, "shape")


def input_ports(function: relax.FuncOp) -> tuple[Port, ...]:
    types = (function.signature or function.function_type).inputs
    return tuple(map(port, function.parameter_names, types))


def output_ports(function: relax.FuncOp) -> tuple[Port, ...]:
    types = (function.signature or function.function_type).outputs
    names = [name.data for name in function.output_names or ()]
    return tuple(map(port, names or (f"output{i}" for i in range(len(types))), types))


def optional_inputs(function: relax.FuncOp) -> tuple[str, ...]:
    names = function.attributes.get("optional")
    return tuple(name.data for name in names) if isa(names, ArrayAttr[StringAttr]) else ()


def leaf_names(ports: Sequence[Port]) -> list[str]:
    return [leaf.name for leaf in leaves(ports)]
