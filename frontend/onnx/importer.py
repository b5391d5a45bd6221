"""Walks an ONNX graph and builds the relax function for it."""

from __future__ import annotations

import re
from collections.abc import Generator, Mapping
from contextlib import contextmanager
from itertools import zip_longest
from pathlib import Path

import onnx
import onnx.checker
import onnx.defs
import onnx.helper
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block
from xdsl.rewriter import InsertPoint, Rewriter
from xdsl.utils.exceptions import VerifyException

from anyshape.dialects import relax
from anyshape.dialects.diagnostics import named_location
from anyshape.dialects.function import strings
from anyshape.dialects.names import NameTable, stem_of, survives_parsing
from anyshape.frontend.onnx.inputs import input_types
from anyshape.frontend.onnx.node import CONVERTERS, Node, outputs_of
from anyshape.frontend.onnx.ops import register_families
from anyshape.frontend.onnx.tensors import stored_tensor
from anyshape.frontend.onnx.values import Builder, Value
from anyshape.runtime.artifact import FileSlice
from anyshape.runtime.errors import CompileError
from anyshape.transforms.kernel_library import KernelLibrary

register_families()

_DEFAULT_DOMAINS = ("", "ai.onnx")


def import_model(
    model: onnx.ModelProto, path: Path | None = None, stored: Mapping[str, FileSlice] | None = None
) -> ModuleOp:
    """`stored` says where in the file at `path` the initializers' data is."""
    graph = model.graph
    if not graph.output:
        raise CompileError(f"{path or 'the model'} is not an ONNX model with a graph and outputs")
    opset = max((o.version for o in model.opset_import if o.domain in _DEFAULT_DOMAINS), default=0)
    _refuse_unsupported(graph, opset)
    if graph.sparse_initializer:
        name = graph.sparse_initializer[0].values.name
        raise CompileError(f"initializer {name}: sparse tensors are not supported")

    values: dict[str, Value] = {}
    for tensor in graph.initializer:
        with _at(f"initializer {tensor.name}"):
            values[tensor.name] = stored_tensor(tensor, path, (stored or {}).get(tensor.name))
            values[tensor.name].hint = _short_name(tensor.name)
    types = input_types([item for item in graph.input if item.name not in values])
    module = ModuleOp([])
    builder = Builder(Block(arg_types=types.values()), KernelLibrary(module, NameTable(module)))
    for argument, (name, type) in zip(builder.block.args, types.items(), strict=True):
        argument.name_hint = name if survives_parsing(name) else stem_of(name) or None
        argument.location = named_location(name)
        values[name] = Value(type, ssa=argument)

    for node in graph.node:
        builder.location = named_location(_name_of(node))
        with _at(f"{node.op_type} at {_name_of(node)}"):
            _check(node, opset, model.ir_version)
            given = [_lookup(values, name) if name else None for name in node.input]
            attributes = {
                item.name: onnx.helper.get_attribute_value(item) for item in node.attribute
            }
            wanted = tuple(map(bool, node.output))
            converted = CONVERTERS[node.op_type][1](
                Node(node.op_type, opset, given, attributes, builder, path, wanted)
            )
            for name, result in zip_longest(node.output, outputs_of(converted)):
                if not name:
                    continue
                if name in values:
                    raise VerifyException(f"{name} is defined twice")
                if result is None:
                    raise VerifyException(f"the output {name} is not supported")
                values[name] = result
                result.hint = result.hint or _short_name(name)
                if result.ssa is not None and result.ssa.name_hint is None:
                    result.ssa.name_hint = result.hint or None

    with _at("the graph's outputs"):
        results = [builder.ssa(_lookup(values, output.name)) for output in graph.output]
    builder.block.add_op(returned := relax.ReturnOp(results))
    function = relax.FuncOp.of("main", builder.block, returned.operand_types)
    function.input_names = strings(types)
    function.output_names = strings(output.name for output in graph.output)
    Rewriter.insert_op(function, InsertPoint.at_start(module.body.block))
    return module


def _refuse_unsupported(graph: onnx.GraphProto, opset: int) -> None:
    if graph.node and opset > onnx.defs.onnx_opset_version():
        raise CompileError(f"opset {opset} is newer than the installed onnx package knows")
    unsupported: dict[str, list[str]] = {}
    for node in graph.node:
        if node.domain not in _DEFAULT_DOMAINS:
            unsupported.setdefault(f"{node.domain}.{node.op_type}", []).append(_name_of(node))
        elif node.op_type not in CONVERTERS:
            unsupported.setdefault(node.op_type, []).append(_name_of(node))
        elif opset < CONVERTERS[node.op_type][0]:
            unsupported.setdefault(f"{node.op_type} of opset {opset}", []).append(_name_of(node))
    lines = [
        f"\n  {op} at {nodes[0]}" + (f" and {len(nodes) - 1} more" if len(nodes) > 1 else "")
        for op, nodes in unsupported.items()
    ]
    if lines:
        raise CompileError("the model has ops that are not supported:" + "".join(lines))


def _check(node: onnx.NodeProto, opset: int, ir_version: int) -> None:
    """Holds the node's inputs and attributes against its schema."""
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = (
        ir_version or onnx.IR_VERSION,
        dict.fromkeys(_DEFAULT_DOMAINS, opset),
    )
    try:
        onnx.checker.check_node(node, context)
    except (onnx.checker.ValidationError, ValueError) as error:
        raise VerifyException(str(error).splitlines()[0]) from None
    # The checker lets these two through.
    last = onnx.defs.get_schema(node.op_type, opset).inputs[-1:]
    if last and last[0].option == last[0].option.Variadic and "" in node.input:
        raise VerifyException("an input's name is empty")
    for attribute in node.attribute:
        if attribute.ref_attr_name:
            raise VerifyException(f"{attribute.name} refers to a function's attribute")


@contextmanager
def _at(place: str) -> Generator[None]:
    try:
        yield
    except VerifyException as error:
        raise CompileError(f"{place}: {error}") from None


def _lookup(values: Mapping[str, Value], name: str) -> Value:
    if name not in values:
        raise VerifyException(f"no earlier node defines {name}; is the graph cyclic or unsorted?")
    return values[name]


def _name_of(node: onnx.NodeProto) -> str:
    return str(node.name or next(iter(node.output), node.op_type))


def _short_name(name: str) -> str:
    """`add` for `/encoder/layer.0/Add_output_0`, and `bias` for `encoder.dense.bias`."""
    pieces = map(stem_of, re.split(r"[/.:]", re.sub(r"_output_\d+$", "", str(name))))
    return next((piece for piece in reversed(list(pieces)) if piece), "").lower()
