"""ONNX files as the commands look at them: the graph itself, without its weights' files."""

from __future__ import annotations

from copy import deepcopy
from pathlib import Path

import onnx

from anyshape.frontend.onnx import read_model
from anyshape.frontend.text import format_of
from anyshape.runtime.errors import CompileError


def load_graph(path: Path) -> onnx.ModelProto:
    if format_of(path) not in ("onnx", "onnxtxt"):
        raise CompileError(f"{path} is not an ONNX model")
    model = read_model(path)
    if not model.graph.output:
        raise CompileError(f"{path} has no graph with outputs")
    return model


def with_every_value_returned(model: onnx.ModelProto) -> onnx.ModelProto:
    """Makes a copy whose outputs are those of all its nodes, in their order."""
    copy = deepcopy(model)
    nodes = (node for node in copy.graph.node if node.op_type != "Constant")
    del copy.graph.output[:]
    copy.graph.output.extend(
        onnx.ValueInfoProto(name=n) for node in nodes for n in node.output if n
    )
    return copy


def describe_maker(model: onnx.ModelProto, value: str) -> str:
    for node in model.graph.node:
        if value in node.output:
            return f"{node.op_type} at {node.name or node.output[0]}"
    return f"the input or initializer {value}"


def describe_port(item: onnx.ValueInfoProto) -> str:
    if not item.type.HasField("tensor_type"):
        return f"{item.name}: {(item.type.WhichOneof('value') or 'unknown').removesuffix('_type')}"
    tensor = item.type.tensor_type
    names = {code: name for name, code in onnx.TensorProto.DataType.items()}
    dims = (
        d.dim_value if d.HasField("dim_value") else d.dim_param or "?" for d in tensor.shape.dim
    )
    sizes = ", ".join(map(str, dims)) if tensor.HasField("shape") else "..."
    return f"{item.name}: {names.get(tensor.elem_type, 'unknown').lower()}[{sizes}]"
