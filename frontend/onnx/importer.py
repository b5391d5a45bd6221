"""From an ONNX model to a relax module."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from pathlib import Path

import onnx
import onnx.defs
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block
from xdsl.rewriter import InsertPoint, Rewriter

from anyshape.dialects import relax
from anyshape.dialects.diagnostics import named_location
from anyshape.dialects.dim import Dim, Facts, Symbol, map_dims, symbols_in
from anyshape.dialects.function import strings
from anyshape.dialects.names import NameTable, stem_of, survives_parsing
from anyshape.frontend.onnx.dim_names import DimNames
from anyshape.frontend.onnx.functions import opset_of
from anyshape.frontend.onnx.graphs import Import, Scope
from anyshape.frontend.onnx.inputs import input_types
from anyshape.frontend.onnx.limits import check_limits
from anyshape.frontend.onnx.support import local_functions, unsupported
from anyshape.frontend.onnx.tensors import UnsupportedError
from anyshape.library.builder import Builder
from anyshape.library.value import Value
from anyshape.runtime.artifact import FileSlice
from anyshape.runtime.errors import CompileError
from anyshape.transforms.kernel_library import KernelLibrary
from anyshape.transforms.substitute_dims import substitute_dims


def import_model(
    model: onnx.ModelProto,
    path: Path | None = None,
    stored: Mapping[str, FileSlice] | None = None,
    given: Collection[str] = (),
    dims: Mapping[str, int] | None = None,
) -> ModuleOp:
    """`stored` says where in the file at `path` the initializers' data is.

    An input that has an initializer is a constant, unless it is `given`. The sizes in `dims` decide
    branches and ranks here, but the parameters keep their symbols.
    """
    if not model.graph.output:
        raise CompileError(f"{path or 'the model'} is not an ONNX model with a graph and outputs")
    opset = opset_of(model.opset_import)
    if model.graph.node and opset > onnx.defs.onnx_opset_version():
        raise CompileError(f"opset {opset} is newer than the installed onnx package knows")
    check_limits(model)
    try:
        return _module(model, path, stored, given, dims or {})
    except UnsupportedError as first:
        # Only now, since what lies in a branch that is never taken does no harm.
        lines = "".join(f"\n  {line}" for line in unsupported(model) or [first])
        raise CompileError(f"the model has ops or types that are not supported:{lines}") from None


def _module(
    model: onnx.ModelProto,
    path: Path | None,
    stored: Mapping[str, FileSlice] | None,
    given: Collection[str],
    dims: Mapping[str, int],
) -> ModuleOp:
    graph, module = model.graph, ModuleOp([])
    defaults = {tensor.name for tensor in graph.initializer}
    defaults.update(tensor.values.name for tensor in graph.sparse_initializer)
    optional = [item for item in graph.input if item.name in defaults]
    required = [item for item in graph.input if item.name not in defaults]
    types, names = input_types([*required, *(x for x in optional if x.name in given)], dims)

    at = InsertPoint.at_end(Block(arg_types=types.values()))
    build = Builder(at, KernelLibrary(module, NameTable(module)), names.by_name)
    sizes = {Symbol(name): Dim.of(size) for name, size in dims.items()}
    inputs: dict[str, Value] = {}
    for argument, (name, type) in zip(build.block.args, types.items(), strict=True):
        argument.name_hint = name if survives_parsing(name) else stem_of(name) or None
        argument.location = build.location = named_location(name)
        inputs[name] = build.value(argument)
        if sizes.keys() & symbols_in(type):
            inputs[name] = build.match(inputs[name], (dim.substitute(sizes) for dim in type.shape))

    shared = Import(path, model.ir_version, local_functions(model))
    with build.active():
        results = Scope(shared, opset_of(model.opset_import)).graph(graph, inputs, stored)
    build.block.add_op(returned := relax.ReturnOp([build.ssa(result) for result in results]))
    function = relax.FuncOp.of("main", build.block, returned.operand_types)
    function.input_names = strings(types)
    function.output_names = strings(str(output.name) for output in graph.output)
    if optional:
        function.attributes["optional"] = strings(str(item.name) for item in optional)
    Rewriter.insert_op(function, InsertPoint.at_start(module.body.block))
    build.drop_unused()
    _settle_sizes(function, names, build.facts)
    return module


def _settle_sizes(function: relax.FuncOp, names: DimNames, facts: Facts) -> None:
    """Sizes of one name that every call needs to be equal become one, which the entry checks."""
    declared = tuple(map_dims(type, names.as_declared) for type in function.block.arg_types)
    substitute_dims(function, names.settled(facts))
    if declared != function.block.arg_types:
        function.declared = relax.TupleType(declared)
    for op in list(function.walk()):
        if isinstance(op, relax.AssertOp) and all(c.lhs == c.rhs for c in op.conditions.data):
            Rewriter.erase_op(op)
