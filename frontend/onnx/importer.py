"""From an ONNX model to a relax module."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from pathlib import Path

import onnx
import onnx.defs
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block
from xdsl.rewriter import InsertPoint, Rewriter
from xdsl.utils.exceptions import VerifyException

from anyshape.dialects import relax
from anyshape.dialects.diagnostics import named_location
from anyshape.dialects.dim import Dim, Facts, Symbol, map_dims, symbols_in
from anyshape.dialects.function import strings
from anyshape.dialects.names import NameTable, stem_of, survives_parsing
from anyshape.frontend.node_log import active_log
from anyshape.frontend.onnx.dim_names import DimNames
from anyshape.frontend.onnx.functions import opset_of
from anyshape.frontend.onnx.graphs import Import, Scope
from anyshape.frontend.onnx.inputs import input_types, is_optional, unknown_rank_error, with_ranks
from anyshape.frontend.onnx.limits import check_limits
from anyshape.frontend.onnx.node import as_tensor
from anyshape.frontend.onnx.support import ADVICE, local_functions, unsupported
from anyshape.frontend.onnx.tensors import UnsupportedError
from anyshape.library.builder import Builder
from anyshape.library.containers.optionals import Item, OptionalValue, wrapped
from anyshape.library.containers.sequences import TensorSequence
from anyshape.library.control import MisfitError
from anyshape.library.value import Value
from anyshape.runtime.artifact import FileSlice, presence_flag
from anyshape.runtime.errors import CompileError
from anyshape.transforms.kernel_library import KernelLibrary
from anyshape.transforms.substitute_dims import substitute_dims


def import_model(
    model: onnx.ModelProto,
    path: Path | None = None,
    stored: Mapping[str, FileSlice] | None = None,
    given: Collection[str] = (),
    dims: Mapping[str, int] | None = None,
    ranks: Mapping[str, int] | None = None,
) -> ModuleOp:
    """`stored` says where in the file at `path` the initializers' data is.

    An input that has an initializer is a constant, unless it is `given`. The sizes in `dims` decide
    branches and ranks here, but the parameters keep their symbols. `ranks` are for the inputs that
    declare no shape.
    """
    if not model.graph.output:
        raise CompileError(f"{path or 'the model'} is not an ONNX model with a graph and outputs")
    opset = opset_of(model.opset_import)
    if model.graph.node and opset > onnx.defs.onnx_opset_version():
        raise CompileError(f"opset {opset} is newer than the installed onnx package knows")
    check_limits(model)
    try:
        return _module(model, path, stored, given, dims or {}, ranks or {})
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
    ranks: Mapping[str, int],
) -> ModuleOp:
    graph, module = model.graph, ModuleOp([])
    defaults = {tensor.name for tensor in graph.initializer}
    defaults.update(tensor.values.name for tensor in graph.sparse_initializer)
    optional = [str(x.name) for x in graph.input if x.name in defaults or is_optional(x)]
    parameters = [item for item in graph.input if item.name not in defaults]
    parameters += [item for item in graph.input if item.name in defaults and item.name in given]
    types, names = input_types(with_ranks(parameters, graph, ranks), dims)
    if any(type.dims is None for type in types.values()):
        if lines := unsupported(model, in_subgraphs=False):
            raise UnsupportedError(lines[0])
        raise unknown_rank_error(types, names, graph.output, optional)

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
        items: dict[str, Item] = {item.name: inputs[item.name] for item in parameters}
        for name in (item.name for item in parameters if is_optional(item)):
            items[name] = wrapped(inputs[name], inputs[presence_flag(name)])
        scope = Scope(shared, opset_of(model.opset_import))
        outputs = scope.graph(graph, items, stored, lambda x: list(map(_output, x, graph.output)))
        results = [as_tensor(output, "an output") for output in outputs]
    build.block.add_op(returned := relax.ReturnOp([build.ssa(result) for result in results]))
    function = relax.FuncOp.of("main", build.block, returned.operand_types)
    function.input_names = strings(types)
    function.output_names = strings(str(output.name) for output in graph.output)
    if optional:
        function.attributes["optional"] = strings(optional)
    Rewriter.insert_op(function, InsertPoint.at_start(module.body.block))
    build.drop_unused()
    _settle_sizes(function, names, build.facts)
    return module


def _output(item: Item, declared: onnx.ValueInfoProto) -> Item:
    """A model gives only tensors, and an optional that is sure to hold one."""
    name = declared.name
    if isinstance(item, TensorSequence) or (
        isinstance(item, OptionalValue) and item.holds_sequence
    ):
        raise UnsupportedError(f"the type sequence at output {name}: {ADVICE['sequence output']}")
    if isinstance(item, OptionalValue) and is_optional(declared) and item.is_present.array != 1:
        raise UnsupportedError(
            f"an optional that may be empty at output {name}: give the result of"
            " OptionalHasElement, and a tensor that an If makes of either case"
        )
    try:
        return as_tensor(item, name)
    except VerifyException as error:
        raise MisfitError(f"output {name}: {error}") from None


def _settle_sizes(function: relax.FuncOp, names: DimNames, facts: Facts) -> None:
    """Sizes of one name that every call needs to be equal become one, which the entry checks."""
    declared = tuple(map_dims(type, names.as_declared) for type in function.block.arg_types)
    substitute_dims(function, settled := names.settled(facts))
    if log := active_log():
        log.sizes = settled
    if declared != function.block.arg_types:
        function.declared = relax.TupleType(declared)
    for op in list(function.walk()):
        if isinstance(op, relax.AssertOp) and all(c.lhs == c.rhs for c in op.conditions.data):
            Rewriter.erase_op(op)
