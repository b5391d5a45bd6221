"""Reads ONNX files, and finds where in one its weights lie."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

import onnx
import onnx.parser
from google.protobuf.message import DecodeError
from xdsl.dialects.builtin import ModuleOp

from anyshape.frontend.onnx.importer import import_model
from anyshape.frontend.text import name_of
from anyshape.runtime.artifact import FileSlice
from anyshape.runtime.errors import CompileError

_VARINT, _LENGTH_DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}
_TOO_DEEP = "it nests deeper than protobuf reads"


def import_text(
    text: str, path: Path | None, given: Collection[str] = (), dims: Mapping[str, int] | None = None
) -> ModuleOp:
    try:
        model = onnx.parser.parse_model(text)
    except DecodeError:
        raise CompileError(f"{name_of(path)}: {_TOO_DEEP}") from None
    except (onnx.parser.ParseError, ValueError, IndexError, RuntimeError) as error:
        reason = (
            error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else error
        )
        raise CompileError(f"{name_of(path)}: {reason}") from None
    return import_model(model, path, None, given, dims)


def import_binary(
    data: bytes,
    path: Path | None,
    given: Collection[str] = (),
    dims: Mapping[str, int] | None = None,
) -> ModuleOp:
    if data.startswith(b"version https://git-lfs"):
        raise CompileError(
            f"{name_of(path)} is a Git LFS pointer; fetch the model with git lfs pull"
        )
    try:
        model = onnx.ModelProto.FromString(data)
    except DecodeError:
        raise CompileError(
            f"{name_of(path)} is not an ONNX model, or is cut short, or {_TOO_DEEP}"
        ) from None
    stored = list(_initializer_slices(data, path)) if path is not None and path.is_file() else []
    names = (tensor.name for tensor in model.graph.initializer)
    slices = {name: raw for name, raw in zip(names, stored, strict=False) if raw}
    return import_model(model, path, slices, given, dims)


def _initializer_slices(data: bytes, path: Path) -> Iterator[FileSlice | None]:
    """Where each initializer's raw data is. Protobuf's own reader does not say."""
    for graph in _fields(data, range(len(data)), onnx.ModelProto.GRAPH_FIELD_NUMBER):
        for tensor in _fields(data, graph, onnx.GraphProto.INITIALIZER_FIELD_NUMBER):
            raw = list(_fields(data, tensor, onnx.TensorProto.RAW_DATA_FIELD_NUMBER))
            yield FileSlice(str(path.absolute()), raw[-1].start, len(raw[-1])) if raw else None


def _fields(data: bytes, message: range, number: int) -> Iterator[range]:
    position = message.start
    while position < message.stop:
        tag, position = _varint(data, position)
        if tag & 7 in (_VARINT, _LENGTH_DELIMITED):
            value, position = _varint(data, position)
            if tag & 7 == _LENGTH_DELIMITED:
                if tag >> 3 == number:
                    yield range(position, position + value)
                position += value
        else:
            position += _FIXED_SIZES.get(tag & 7, 0)


def _varint(data: bytes, position: int) -> tuple[int, int]:
    value, shift = 0, 0
    while data[position] & 0x80:
        value, shift, position = value | (data[position] & 0x7F) << shift, shift + 7, position + 1
    return value | data[position] << shift, position + 1
