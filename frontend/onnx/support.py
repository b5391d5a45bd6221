"""Which ops and types of a model are not supported, and where it uses them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import TypeAlias

import onnx

from anyshape.frontend.onnx.functions import DEFAULT_DOMAINS, has_body, opset_of, schema_of
from anyshape.frontend.onnx.node import CONVERTERS
from anyshape.frontend.onnx.ops import register_families
from anyshape.frontend.onnx.ordering import name_of, subgraphs
from anyshape.frontend.onnx.tensors import SUB_BYTE_TYPES, unsupported_type

register_families()

FunctionKey: TypeAlias = tuple[str, str, str]
"""A domain, a name and an overload."""

_TYPE_ATTRIBUTES = ("to", "dtype", "output_datatype")


def call_key(node: onnx.NodeProto) -> FunctionKey:
    return node.domain, node.op_type, node.overload


def local_functions(model: onnx.ModelProto) -> dict[FunctionKey, onnx.FunctionProto]:
    return {(item.domain, item.name, item.overload): item for item in model.functions}


def converter_key(node: onnx.NodeProto) -> tuple[str, str]:
    return "" if node.domain in DEFAULT_DOMAINS else node.domain, node.op_type


def has_converter(node: onnx.NodeProto, opset: int) -> bool:
    key = converter_key(node)
    return key in CONVERTERS and CONVERTERS[key][0] <= opset


def why_unsupported(node: onnx.NodeProto, opset: int) -> str | None:
    """The op's name, with its domain or its opset if that is the trouble."""
    if node.domain not in DEFAULT_DOMAINS:
        return None if has_converter(node, opset) else f"{node.domain}.{node.op_type}"
    schema = schema_of(node, opset)
    is_inlined = has_body(schema) and node.op_type != "SequenceMap"
    if schema is not None and (has_converter(node, opset) or is_inlined):
        return None
    return (
        f"{node.op_type} of opset {opset}"
        if converter_key(node) in CONVERTERS
        else str(node.op_type)
    )


def unsupported(model: onnx.ModelProto) -> list[str]:
    """A line for each op and each type that is not supported, with a node that uses it."""
    places: dict[str, list[str]] = {}
    survey = _Survey(local_functions(model))
    for what, place in survey.graph(model.graph, opset_of(model.opset_import), ""):
        places.setdefault(what, []).append(place)
    return [
        f"{what} at {found[0]}" + (f" and {len(found) - 1} more" if len(found) > 1 else "")
        for what, found in places.items()
    ]


class _Survey:
    def __init__(self, functions: Mapping[FunctionKey, onnx.FunctionProto]) -> None:
        self.functions, self.unvisited = functions, dict(functions)

    def graph(self, graph: onnx.GraphProto, opset: int, prefix: str) -> Iterator[tuple[str, str]]:
        types = {f"input {item.name}": _kind_of(item.type) for item in graph.input}
        types |= {f"initializer {t.name}": _weight_type(t.data_type) for t in graph.initializer}
        for place, type in types.items():
            name = place.split(" ", 1)[1]
            if type is not None:
                user = next((node for node in graph.node if name in node.input), None)
                use = "" if user is None else f", read by {user.op_type} at {prefix}{name_of(user)}"
                yield f"the type {type}", place + use
        yield from self.nodes(graph.node, opset, prefix)

    def nodes(
        self, nodes: Iterable[onnx.NodeProto], opset: int, prefix: str
    ) -> Iterator[tuple[str, str]]:
        for node in nodes:
            place = prefix + name_of(node)
            if (function := self.unvisited.pop(call_key(node), None)) is not None:
                inner = opset_of(function.opset_import, opset)
                yield from self.nodes(function.node, inner, f"{place}/")
            elif call_key(node) not in self.functions and (op := why_unsupported(node, opset)):
                yield op, place
            for type in filter(None, map(_made_type, node.attribute)):
                yield f"the type {type} of {node.op_type}", place
            for graph in subgraphs(node):
                yield from self.graph(graph, opset, prefix)


def _kind_of(type: onnx.TypeProto) -> str | None:
    kind = type.WhichOneof("value")
    if kind == "tensor_type":
        return unsupported_type(type.tensor_type.elem_type) if type.tensor_type.elem_type else None
    return kind and kind.removesuffix("_type").replace("_", " ")


def _weight_type(code: int) -> str | None:
    return None if code in SUB_BYTE_TYPES else unsupported_type(code)


def _made_type(attribute: onnx.AttributeProto) -> str | None:
    if attribute.HasField("t"):
        return _weight_type(attribute.t.data_type)
    if attribute.name == "output_dtype":
        return _weight_type(attribute.i)
    if attribute.name in _TYPE_ATTRIBUTES and attribute.i:
        return unsupported_type(attribute.i)
    return "string" if attribute.name in ("value_string", "value_strings") else None
