"""Reads ONNX files, and finds where in one its weights lie."""

from __future__ import annotations

from collections.abc import Collection, Mapping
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
from anyshape.frontend.onnx_raw_data import without_raw_data
from anyshape.frontend.text import decode, format_of, name_of, read_file
from anyshape.runtime.artifact import FileSlice
from anyshape.runtime.errors import CompileError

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
    """`path` is where `data` came from. If that is a file, the weights are references to it."""
    if format == "onnx" and path is not None and path.is_file():
        return import_file(path, format, given, dims, ranks)
    return import_model(parse_model(data, format, path), path, None, given, dims, ranks)


def import_file(
    path: Path,
    format: str,
    given: Collection[str] = (),
    dims: Mapping[str, int] | None = None,
    ranks: Mapping[str, int] | None = None,
) -> ModuleOp:
    data, places = _read_without_weights(path, format)
    model = parse_model(data, format, path)
    slices = {
        tensor.name: FileSlice(str(path.absolute()), place.start, len(place))
        for tensor, place in zip(model.graph.initializer, places, strict=False)
        if place is not None
    }
    return import_model(model, path, slices, given, dims, ranks)


def _read_without_weights(path: Path, format: str) -> tuple[bytes, list[range | None]]:
    """A pipe is read whole, since it cannot be read again."""
    if format == "onnx":
        # `read_file` says what is wrong with a file that cannot be read.
        with suppress(OSError, ValueError):
            if path.is_file():
                with path.open("rb") as file:
                    return without_raw_data(file)
    return read_file(path), []


def external_files(path: Path) -> set[str]:
    """The other files that a model's tensors lie in.

    The importer's module does not show them all: it reads the small tensors at once.
    """
    data, _ = _read_without_weights(path, format_of(path))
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
