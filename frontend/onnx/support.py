"""Which ops and types of a model are not supported, and where it uses them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple, TypeAlias

import onnx

from anyshape.frontend.onnx.functions import DEFAULT_DOMAINS, has_body, opset_of, schema_of
from anyshape.frontend.onnx.inputs import without_optional
from anyshape.frontend.onnx.node import CONVERTERS
from anyshape.frontend.onnx.ops import register_families
from anyshape.frontend.onnx.ordering import name_of, subgraphs
from anyshape.frontend.onnx.tensors import SUB_BYTE_TYPES, unsupported_type

register_families()

FunctionKey: TypeAlias = tuple[str, str, str]
"""A domain, a name and an overload."""

_TYPE_ATTRIBUTES = ("to", "dtype", "output_datatype")

_ORIGINAL = "compile the model as it was before ONNX Runtime optimized it"
_STRINGS = "handle text outside the model, and pass it numbers such as token ids"
ADVICE = {
    "string": _STRINGS,
    "sequence": "pass its elements as inputs, or as one tensor that SplitToSequence cuts up",
    "sequence output": "join it with ConcatFromSequence, or give its elements with SequenceAt",
    "map": "pass its values as a tensor",
    "sparse tensor": "pass a dense tensor",
    "ai.onnx.ml.ZipMap": "export without it, as skl2onnx does with the option zipmap=False",
    "ai.onnx.ml": "export the model with tensor ops, or cut the graph ahead of this node",
    "com.microsoft.nchwc": f"these ops are laid out for one processor; {_ORIGINAL}",
    "com.ms.internal.nhwc": f"these ops are laid out for one provider; {_ORIGINAL}",
    **dict.fromkeys(["StringConcat", "StringNormalizer", "StringSplit"], _STRINGS),
    "RegexFullMatch": _STRINGS,
}
"""What a user can do about a type, an op or a domain that is refused."""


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
    if schema is not None and (has_converter(node, opset) or has_body(schema)):
        return None
    if converter_key(node) in CONVERTERS:
        return f"{node.op_type} of opset {opset}"
    return str(node.op_type) or "a node without an op"


def unsupported(model: onnx.ModelProto, in_subgraphs: bool = True) -> list[str]:
    """A line for each op and each type that is not supported, with a place and some advice."""
    survey, graph = _Survey(local_functions(model), in_subgraphs), model.graph
    places: dict[tuple[str, str | None], list[str]] = {}
    for what, place, advice in (
        *survey.graph(graph, opset_of(model.opset_import), "", is_main=True),
        *_outputs(graph),
    ):
        places.setdefault((what, advice), []).append(place)
    lines: list[str] = []
    advised: set[str | None] = {None}
    for (what, advice), (first, *more) in places.items():
        line = f"{what} at {first}" + (f" and {len(more)} more" if more else "")
        lines.append(line if advice in advised else f"{line}: {advice}")
        advised.add(advice)
    return lines


class _Finding(NamedTuple):
    what: str
    place: str
    advice: str | None


def _outputs(graph: onnx.GraphProto) -> Iterator[_Finding]:
    for item in graph.output:
        type = without_optional(item.type)
        # A sequence of maps comes from a ZipMap, which has its own advice.
        if type.sequence_type.elem_type.HasField("tensor_type"):
            yield _Finding("the type sequence", f"output {item.name}", ADVICE["sequence output"])


class _Survey:
    def __init__(
        self, functions: Mapping[FunctionKey, onnx.FunctionProto], in_subgraphs: bool
    ) -> None:
        self.functions, self.unvisited, self.in_subgraphs = functions, dict(functions), in_subgraphs

    def graph(
        self, graph: onnx.GraphProto, opset: int, prefix: str, is_main: bool = False
    ) -> Iterator[_Finding]:
        types = {f"input {item.name}": _kind_of(item.type) for item in graph.input}
        types |= {f"initializer {t.name}": _weight_type(t.data_type) for t in graph.initializer}
        for place, type in types.items():
            name = place.split(" ", 1)[1]
            if type is not None and (is_main or type != "sequence"):
                user = next((node for node in graph.node if name in node.input), None)
                use = "" if user is None else f", read by {user.op_type} at {prefix}{name_of(user)}"
                yield _Finding(f"the type {type}", place + use, ADVICE.get(type))
        yield from self.nodes(graph.node, opset, prefix)

    def nodes(self, nodes: Iterable[onnx.NodeProto], opset: int, prefix: str) -> Iterator[_Finding]:
        for node in nodes:
            place = prefix + name_of(node)
            if (function := self.unvisited.pop(call_key(node), None)) is not None:
                inner = opset_of(function.opset_import, opset)
                yield from self.nodes(function.node, inner, f"{place}/")
            elif call_key(node) not in self.functions and (op := why_unsupported(node, opset)):
                yield _Finding(op, place, ADVICE.get(op) or ADVICE.get(node.domain))
            for type in filter(None, map(_made_type, node.attribute)):
                yield _Finding(f"the type {type} of {node.op_type}", place, ADVICE.get(type))
            for graph in subgraphs(node) if self.in_subgraphs else ():
                yield from self.graph(graph, opset, prefix)


def _kind_of(type: onnx.TypeProto) -> str | None:
    type = without_optional(type)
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
