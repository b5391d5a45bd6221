"""Reads a program from wherever it is."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.utils.exceptions import ParseError

from anyshape.dialects.registry import new_context
from anyshape.frontend.mlir import parse_mlir
from anyshape.frontend.text import decode
from anyshape.runtime.errors import CompileError

FORMATS = ("mlir", "onnx", "onnxtxt")


def read_source(
    source: Any,
    given: Collection[str] = (),
    dims: Mapping[str, int] | None = None,
    ops: Collection[type[Operation]] = (),
) -> ModuleOp:
    """A module of our own, which passes may change.

    `given` and `dims` are for ONNX's importer. `ops` are those that text may use besides our own.
    """
    if isinstance(source, ModuleOp):
        return source.clone()
    if isinstance(source, str | os.PathLike):
        path = Path(source)  # pyright: ignore[reportUnknownArgumentType]
        format = format_of(path)
        try:
            return read_bytes(read_file(path), format, path, given, dims, ops)
        except ParseError as error:
            raise CompileError(str(error).rstrip()) from None
    if type(source).__name__ == "ModelProto":  # pyright: ignore[reportUnknownArgumentType]
        # onnx takes a second to import, so only ONNX models pay for it.
        from anyshape.frontend.onnx import import_model

        return import_model(source, None, None, given, dims)
    kind = type(source).__name__  # pyright: ignore[reportUnknownArgumentType]
    raise CompileError(
        f"cannot compile a {kind}; pass a path, an onnx.ModelProto, a ModuleOp or an"
        " @anyshape.function"
    )


def format_of(path: Path) -> str:
    format = path.suffix.lower().removeprefix(".")
    if format not in FORMATS:
        name = str(path) if len(str(path)) < 200 and "\n" not in str(path) else "the source"
        raise CompileError(f"{name} is not the path of a .mlir, .onnx or .onnxtxt file")
    return format


def read_file(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except (OSError, ValueError) as error:
        raise CompileError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None


def read_bytes(
    data: bytes,
    format: str,
    path: Path | None,
    given: Collection[str] = (),
    dims: Mapping[str, int] | None = None,
    ops: Collection[type[Operation]] = (),
) -> ModuleOp:
    """`path` is where `data` came from, unless that was a pipe."""
    if format == "mlir":
        return parse_mlir(new_context(ops), decode(data, path), path)
    from anyshape.frontend.onnx import import_binary, import_text

    if format == "onnx":
        return import_binary(data, path, given, dims)
    return import_text(decode(data, path), path, given, dims)
