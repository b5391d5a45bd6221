"""Reads ONNX files, and finds where in one its weights lie."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import onnx
import onnx.parser
from google.protobuf.message import DecodeError
from xdsl.dialects.builtin import ModuleOp
from xdsl.utils.exceptions import VerifyException

from anyshape.frontend.onnx.importer import import_model
from anyshape.frontend.onnx.messages import messages_in, with_valid_strings
from anyshape.frontend.onnx.tensors import embed, external_path
from anyshape.frontend.text import decode, format_of, name_of, read_file
from anyshape.runtime.artifact import FileSlice
from anyshape.runtime.errors import CompileError

_VARINT, _LENGTH_DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}
_TOO_DEEP = "it nests deeper than protobuf reads"


def read_model(path: Path) -> onnx.ModelProto:
    """What a `.onnx` or `.onnxtxt` file holds, without its external data."""
    return parse_model(read_file(path), format_of(path), path)


def read_whole_model(path: Path) -> onnx.ModelProto:
    """The model with its external data, so that it needs no file."""
    model = read_model(path)
    for tensor in _external_tensors(model):
        # What is wrong with a tensor is for the importer to say, if it comes to use it.
        with suppress(VerifyException, CompileError):
            embed(tensor, path)
    return model


def parse_model(data: bytes, format: str, path: Path | None) -> onnx.ModelProto:
    name = name_of(path) if path else "the data"
    if data.startswith(b"version https://git-lfs"):
        raise CompileError(f"{name} is a Git LFS pointer; fetch the model with git lfs pull")
    if format == "onnxtxt":
        return _parse_text(decode(data, path), path)
    try:
        return with_valid_strings(onnx.ModelProto.FromString(data))
    # Protobuf's parser in pure Python raises the second, for a string that is not UTF-8.
    except (DecodeError, UnicodeDecodeError):
        raise CompileError(
            f"{name} is not an ONNX model, or is cut short, or {_TOO_DEEP}"
        ) from None


def _parse_text(text: str, path: Path | None) -> onnx.ModelProto:
    try:
        return onnx.parser.parse_model(text)
    except DecodeError:
        raise CompileError(f"{name_of(path)}: {_TOO_DEEP}") from None
    except (onnx.parser.ParseError, ValueError, IndexError, RuntimeError) as error:
        reason = error.args[0]
        reason = reason.decode(errors="replace") if isinstance(reason, bytes) else error
        raise CompileError(f"{name_of(path)}: {reason}") from None


def import_bytes(
    data: bytes,
    format: str,
    path: Path | None,
    given: Collection[str] = (),
    dims: Mapping[str, int] | None = None,
    ranks: Mapping[str, int] | None = None,
) -> ModuleOp:
    model = parse_model(data, format, path)
    slices: dict[str, FileSlice] = {}
    if format == "onnx" and path is not None and path.is_file():
        pairs = zip(model.graph.initializer, _initializer_slices(data, path), strict=False)
        slices = {tensor.name: raw for tensor, raw in pairs if raw}
    return import_model(model, path, slices, given, dims, ranks)


def external_files(path: Path) -> set[str]:
    """The other files that a model's tensors lie in.

    The importer's module does not show them all: it reads the small tensors at once.
    """
    data = read_file(path)
    if b"location" not in data:
        return set()
    tensors = _external_tensors(parse_model(data, format_of(path), path))
    entries = (entry for tensor in tensors for entry in tensor.external_data)
    locations = {entry.value for entry in entries if entry.key == "location"}
    # A tensor in a branch that is never taken has not been checked, and may name anything.
    files = (external_path(path, location) for location in locations)
    return {str(file) for file in files if file is not None}


def _external_tensors(model: onnx.ModelProto) -> list[onnx.TensorProto]:
    tensors = (message for message in messages_in(model) if isinstance(message, onnx.TensorProto))
    return [tensor for tensor in tensors if tensor.data_location == onnx.TensorProto.EXTERNAL]


def _initializer_slices(data: bytes, path: Path) -> Iterator[FileSlice | None]:
    """Where each initializer's raw data is. Protobuf's own reader does not say."""
    for graph in _fields(data, range(len(data)), onnx.ModelProto.GRAPH_FIELD_NUMBER):
        for tensor in _fields(data, graph, onnx.GraphProto.INITIALIZER_FIELD_NUMBER):
            raw = list(_fields(data, tensor, onnx.TensorProto.RAW_DATA_FIELD_NUMBER))
            yield FileSlice(str(path.absolute()), raw[-1].start, len(raw[-1])) if raw else None


def _fields(data: bytes, message: range, number: int) -> Iterator[range]:
    """Where the fields of that number are, in a message that protobuf has already accepted."""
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
