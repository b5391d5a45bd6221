"""Walks the protobuf messages of an ONNX model, and makes text of its strings."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from functools import cache
from typing import Any

import onnx
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message


def messages_in(model: onnx.ModelProto) -> Iterator[Any]:
    """The model and every message in it. Unlike `ListFields`, this copies no tensor's data."""
    pending: list[Any] = [model]
    while pending:
        yield (message := pending.pop())
        for name in _field_names(message.DESCRIPTOR, FieldDescriptor.TYPE_MESSAGE):
            if not isinstance(value := getattr(message, name), Message):
                pending += value
            elif message.HasField(name):
                pending.append(value)


def with_valid_strings(model: onnx.ModelProto) -> onnx.ModelProto:
    """The model, or a copy in which each byte of a string that is not UTF-8 is an escape.

    Protobuf gives such a string as `bytes`, and refuses to store it again. It may be damage, or
    only a name in a legacy encoding, which ONNX Runtime accepts.
    """
    if not any(_invalid_strings(model)):
        return model
    model = copy.deepcopy(model)
    for message, name in _invalid_strings(model):
        if isinstance(value := getattr(message, name), bytes):
            setattr(message, name, _escaped(value))
        else:
            value[:] = list(map(_escaped, value))
    return model


def _invalid_strings(model: onnx.ModelProto) -> Iterator[tuple[Any, str]]:
    for message in messages_in(model):
        for name in _field_names(message.DESCRIPTOR, FieldDescriptor.TYPE_STRING):
            value = getattr(message, name)
            if bytes in map(type, [value] if isinstance(value, str | bytes) else value):
                yield message, name


def _escaped(text: str | bytes) -> str:
    return text if isinstance(text, str) else text.decode(errors="backslashreplace")


@cache
def _field_names(descriptor: Any, type: int) -> list[str]:
    return [field.name for field in descriptor.fields if field.type == type]
