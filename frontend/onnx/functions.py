"""The bodies of ops that are defined by other ops: a model's own functions, and ONNX's."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, TypeAlias

import onnx
import onnx.defs
import onnx.helper
from xdsl.utils.exceptions import VerifyException

from anyshape.frontend.onnx.contrib import SCHEMAS
from anyshape.frontend.onnx.ordering import subgraphs
from anyshape.frontend.onnx.tensors import numpy_type_code
from anyshape.library.value import Value

DEFAULT_DOMAINS = ("", "ai.onnx")

_Schema: TypeAlias = Any
"""An `OpSchema`, whose type stubs leave out all that concerns functions."""


def opset_of(imports: Iterable[onnx.OperatorSetIdProto], default: int = 0) -> int:
    return max(
        (item.version for item in imports if item.domain in DEFAULT_DOMAINS), default=default
    )


def schema_of(node: onnx.NodeProto, opset: int) -> onnx.defs.OpSchema | None:
    if node.domain not in DEFAULT_DOMAINS:
        return SCHEMAS.get((node.domain, node.op_type))
    return default_schema(node.op_type, opset) or SCHEMAS.get(("", node.op_type))


@lru_cache(1024)
def default_schema(op_type: str, opset: int) -> onnx.defs.OpSchema | None:
    try:
        return onnx.defs.get_schema(op_type, opset)
    except (onnx.defs.SchemaError, TypeError):
        return None


def has_body(schema: _Schema | None) -> bool:
    return schema is not None and (schema.has_function or schema.has_context_dependent_function)


def schema_function(
    node: onnx.NodeProto, schema: _Schema, opset: int, inputs: Sequence[Value | None]
) -> onnx.FunctionProto:
    """ONNX's own definition of `node`, which may depend on its attributes and its inputs' types."""
    versions = schema.context_dependent_function_opset_versions or schema.function_opset_versions
    version = max((v for v in versions if v <= opset), default=min(versions))
    try:
        if schema.has_context_dependent_function:
            types = [_type_of(value).SerializeToString() for value in inputs]
            data = schema.get_context_dependent_function_with_opset_version(
                version, node.SerializeToString(), types
            )
        else:
            data = schema.get_function_with_opset_version(version)
    except (ValueError, RuntimeError, IndexError, onnx.shape_inference.InferenceError) as error:
        raise VerifyException(str(error).splitlines()[0]) from None
    function = onnx.FunctionProto.FromString(data)
    if not function.node:
        raise VerifyException("ONNX does not define it for these attributes and inputs")
    defaults = (item.default_value for item in schema.attributes.values())
    function.attribute_proto.extend(default for default in defaults if default.name)
    if node.op_type == "Attention":
        _mask_after_product(function)
    return function


def _type_of(value: Value | None) -> onnx.TypeProto:
    if value is None:
        return onnx.TypeProto()
    dims = value.type.dims
    shape = None if dims is None else [str(d) if d.constant is None else d.constant for d in dims]
    return onnx.helper.make_tensor_type_proto(numpy_type_code(value.dtype.numpy), shape)


def _mask_after_product(function: onnx.FunctionProto) -> None:
    """`Where(masked, 0, p) @ v` becomes `Where(masked, 0, p @ v)`, since whole rows are masked.

    The softmax then feeds the product directly, which is the form that fuses.
    """
    producers = {name: node for node in function.node for name in node.output}
    for product in [node for node in function.node if node.op_type == "MatMul"]:
        choice = producers.get(product.input[0])
        if choice is None or choice.op_type != "Where" or choice.input[0] != "RowAllMasked":
            continue
        masked, zero, product.input[0] = choice.input
        result, product.output[0] = product.output[0], f"{product.output[0]}Unmasked"
        function.node.append(
            onnx.helper.make_node("Where", [masked, zero, product.output[0]], [result])
        )


def bound_nodes(function: onnx.FunctionProto, call: onnx.NodeProto) -> list[onnx.NodeProto]:
    """The function's nodes, with the call's attributes or the defaults in place of references."""
    given = {item.name: item for item in (*function.attribute_proto, *call.attribute)}
    copy = onnx.GraphProto(node=function.node)
    _substitute(copy, given)
    return list(copy.node)


def _substitute(graph: onnx.GraphProto, given: Mapping[str, onnx.AttributeProto]) -> None:
    for node in graph.node:
        for inner in subgraphs(node):
            _substitute(inner, given)
        for attribute in [item for item in node.attribute if item.ref_attr_name]:
            name = attribute.name
            if attribute.ref_attr_name in given:
                attribute.CopyFrom(given[attribute.ref_attr_name])
                attribute.name = name
            else:
                node.attribute.remove(attribute)
