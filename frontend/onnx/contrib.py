"""Schemas of the ops that ONNX Runtime defines and the onnx package does not: its contrib ops."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import onnx
import onnx.helper
from onnx.defs import OpSchema
from xdsl.utils.exceptions import VerifyException

from anyshape.frontend.onnx.node import Converter, converts
from anyshape.frontend.onnx.tensors import UnsupportedError

MICROSOFT = "com.microsoft"

SCHEMAS: dict[tuple[str, str], OpSchema] = {}
"""By domain and name. They stay out of onnx's registry, which the user's own code shares."""

_ConverterT = TypeVar("_ConverterT", bound=Converter)

_TYPES = {
    "T": ["tensor(float)"],
    "V": ["tensor(float)"],
    "float": ["tensor(float)"],
    "int": ["tensor(int64)"],
    "any": ["tensor(float)", "tensor(int64)", "tensor(bool)"],
}
"""An input is checked for its kind and not its width, so one type stands for each kind."""
_ATTRIBUTE_TYPES: dict[Any, OpSchema.AttrType] = {
    int: OpSchema.AttrType.INT,
    float: OpSchema.AttrType.FLOAT,
    str: OpSchema.AttrType.STRING,
    list[int]: OpSchema.AttrType.INTS,
    list[float]: OpSchema.AttrType.FLOATS,
    list[str]: OpSchema.AttrType.STRINGS,
}
_OPTIONAL_TYPES = {kind | None: type for kind, type in _ATTRIBUTE_TYPES.items()}


def contrib(
    op_type: str, inputs: str, outputs: str = "Y", *, domain: str = MICROSOFT, **attributes: Any
) -> Callable[[_ConverterT], _ConverterT]:
    """Declares an op, and registers its converter.

        @contrib("Op", "X bias? mask?:int", "Y mean?:float", heads=int, scale=float | None, axis=-1)

    An input or output is optional with `?`, and variadic with `*`. Its type follows a colon: `int`,
    `any`, or one of the floats `float`, `V` and by default `T`. An output is narrowed to 16 bits if
    an input of its type is.
    An attribute is given by its default, by its type if it is required, or by `type | None`.
    """
    given, results = _formals(inputs), _formals(outputs)
    used = {formal.type_str for formal in (*given, *results)}
    SCHEMAS[domain, op_type] = OpSchema(
        op_type,
        domain,
        1,
        inputs=given,
        outputs=results,
        type_constraints=[(name, _TYPES[name], "") for name in sorted(used)],
        attributes=[_attribute(name, declared) for name, declared in attributes.items()],
    )
    # These ops have one version, whatever opset of the default domain a model imports.
    return converts(op_type, since=0, domain=domain)


def _formals(text: str) -> list[OpSchema.FormalParameter]:
    option = OpSchema.FormalParameterOption
    options = {"?": option.Optional, "*": option.Variadic}
    formals: list[OpSchema.FormalParameter] = []
    for word in text.split():
        name, _, type = word.partition(":")
        chosen = options.get(name[-1], option.Single)
        formals.append(
            OpSchema.FormalParameter(name.rstrip("?*"), type or "T", param_option=chosen)
        )
    return formals


def _attribute(name: str, declared: Any) -> OpSchema.Attribute:
    if declared in _ATTRIBUTE_TYPES:
        return OpSchema.Attribute(name, _ATTRIBUTE_TYPES[declared], required=True)
    if declared in _OPTIONAL_TYPES:
        return OpSchema.Attribute(name, _OPTIONAL_TYPES[declared], required=False)
    return OpSchema.Attribute(name, onnx.helper.make_attribute(name, declared))


def is_contrib(schema: OpSchema) -> bool:
    return schema is SCHEMAS.get((schema.domain, schema.name))


def check_contrib_node(node: onnx.NodeProto, schema: OpSchema) -> None:
    """Checks what onnx's checker does for its own ops.

    What the schema lacks is unsupported rather than wrong: ONNX Runtime's releases add to its ops.
    """
    for kind, names, most in [
        ("input", node.input, schema.max_input),
        ("output", node.output, schema.max_output),
    ]:
        if extra := next(filter(None, names[most:]), None):
            raise UnsupportedError(f"the {kind} {extra} is not supported: it has at most {most}")
    for position, formal in enumerate(schema.inputs):
        if formal.option != formal.option.Optional and position >= len(node.input):
            raise VerifyException(f"the input {formal.name} is missing")
    given = {item.name: item for item in node.attribute if not item.name.startswith("__")}
    if unknown := given.keys() - schema.attributes.keys():
        raise UnsupportedError(f"the attribute {min(unknown)} is not supported")
    for name, declared in schema.attributes.items():
        if declared.required and name not in given:
            raise VerifyException(f"the attribute {name} is missing")
        expected: Any = declared.type  # The type stubs do not say that it is an enum.
        if name in given and given[name].type != expected.value:
            raise VerifyException(f"the attribute {name} must have the type {expected.name}")
