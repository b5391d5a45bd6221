"""Holds a node against the schema of its op, so that no converter meets what that rules out."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

import onnx
import onnx.checker
import onnx.defs
from xdsl.utils.exceptions import VerifyException

from anyshape.frontend.onnx.contrib import check_contrib_node, is_contrib
from anyshape.frontend.onnx.functions import default_schema, schema_of
from anyshape.frontend.onnx.ordering import subgraphs
from anyshape.library.containers.optionals import Item
from anyshape.library.value import Value

_KINDS = {"b": "bool", "i": "int", "u": "int", "f": "float"}
_WORDS = {"bool": "booleans", "int": "integers", "float": "floats"}


def check_node(node: onnx.NodeProto, opset: int, ir_version: int) -> None:
    """Checks a node's attributes, and how many inputs and outputs it has."""
    if (schema := schema_of(node, opset)) is None:
        return
    for attribute in node.attribute:
        if attribute.ref_attr_name:
            raise VerifyException(f"{attribute.name} refers to a function's attribute")
    if is_contrib(schema):
        check_contrib_node(node, schema)
        return
    if schema.deprecated:
        # The checker refuses a withdrawn version, so its successor stands in, if there is one.
        opset = onnx.defs.onnx_opset_version()
    if any(item.HasField("g") or item.t.external_data for item in node.attribute):
        # The checker would not know the names around a subgraph, or the folder of a tensor's file.
        node = onnx.NodeProto.FromString(node.SerializeToString())
        for graph in subgraphs(node):
            graph.CopyFrom(onnx.GraphProto(name="subgraph"))
        for attribute in (item for item in node.attribute if item.t.external_data):
            attribute.t.CopyFrom(onnx.TensorProto(data_type=attribute.t.data_type, dims=[0]))
    try:
        onnx.checker.check_node(node, _context(opset, ir_version))
    except (onnx.checker.ValidationError, ValueError) as error:
        raise VerifyException(str(error).splitlines()[0]) from None


@lru_cache(64)
def _context(opset: int, ir_version: int) -> onnx.checker.C.CheckerContext:
    context = onnx.checker.C.CheckerContext()
    context.ir_version = ir_version if 0 < ir_version < onnx.IR_VERSION else onnx.IR_VERSION
    context.opset_imports = {"": opset, "ai.onnx": opset}
    return context


def attributes_of(node: onnx.NodeProto, opset: int) -> list[onnx.AttributeProto]:
    """The schema's float defaults, or all of a contrib op's, and then the node's own attributes."""
    if (schema := schema_of(node, opset)) is None:
        return list(node.attribute)
    defaults, names = _attributes(schema)
    # The checker lets any name pass that starts with two underscores.
    return [*defaults, *(item for item in node.attribute if item.name in names)]


@lru_cache(1024)
def _attributes(schema: onnx.defs.OpSchema) -> tuple[list[onnx.AttributeProto], set[str]]:
    """Gives the defaults that count, and the names of all the attributes."""
    # A default is an f32, as a given one is, which shows in an op on doubles.
    defaults = (item.default_value for item in schema.attributes.values())
    kept = [x for x in defaults if x.type == x.FLOAT or (x.type and is_contrib(schema))]
    return kept, set(schema.attributes)


def check_inputs(node: onnx.NodeProto, opset: int, given: Sequence[Item | None]) -> None:
    """Checks that each input is there, and is of a kind that the op takes, in any width."""
    if (schema := schema_of(node, opset)) is None:
        return
    formals = _formals(schema)
    for position, value in enumerate(given):
        name, is_optional, kinds = formals[min(position, len(formals) - 1)]
        # A contrib op may leave out any of its variadic inputs, and those beyond its schema.
        may_omit = is_contrib(schema) and position >= len(formals)
        if value is None and not (is_optional or may_omit):
            raise VerifyException(f"the input {name} is missing")
        if isinstance(value, Value) and _KINDS[value.dtype.kind] not in kinds:
            taken = " or ".join(_WORDS[kind] for kind in sorted(kinds))
            raise VerifyException(f"for {name}, it takes {taken}, not {value.dtype}")


@lru_cache(1024)
def _formals(schema: onnx.defs.OpSchema) -> list[tuple[str, bool, set[str]]]:
    """Exporters run ahead of their opset, so a kind that the newest one allows is allowed."""
    latest = onnx.defs.onnx_opset_version()
    newest = schema if is_contrib(schema) else default_schema(schema.name, latest)
    assert newest is not None

    def kinds(name: str) -> set[str]:
        formals = (formal for formal in (*schema.inputs, *newest.inputs) if formal.name == name)
        types = " ".join(type for formal in formals for type in formal.types)
        return {kind for kind in _WORDS if kind in types.replace("double", "float")}

    return [(x.name, x.option == x.option.Optional, kinds(x.name)) for x in schema.inputs]
