"""Reads a program from wherever it is."""

from __future__ import annotations

import os
import sys
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.utils.exceptions import ParseError

from anyshape.dialects.registry import new_context
from anyshape.frontend.installed import load_installed
from anyshape.frontend.mlir import parse_mlir
from anyshape.frontend.text import decode, format_of, is_mlir_text, name_of, read_file
from anyshape.frontend.upstream.conversion import convert_upstream
from anyshape.runtime.errors import CompileError

_IN_A_STRING = Path("<string>")
"""What messages call such a program. Its constants' files are in the working directory."""


def read_source(
    source: Any,
    given: Collection[str] = (),
    dims: Mapping[str, int] | None = None,
    ops: Collection[type[Operation]] = (),
    ranks: Mapping[str, int] | None = None,
) -> ModuleOp:
    """A module of our own, which passes may change.

    `given`, `dims` and `ranks` are for ONNX's importer. Text may use `ops` besides our own.
    """
    if isinstance(source, ModuleOp):
        return convert_upstream(source.clone())
    if is_mlir_text(source):
        text = decode(source.encode(errors="surrogatepass"), _IN_A_STRING)
        return convert_upstream(_parsed(text, _IN_A_STRING, ops))
    if isinstance(source, str | os.PathLike):
        path = Path(source)  # pyright: ignore[reportUnknownArgumentType]
        if (format := format_of(path)) == "pt2":
            return read_bytes(read_file(path), format, path)
        if format != "mlir":
            from anyshape.frontend.onnx import import_file

            return import_file(path, format, given, dims, ranks)
        # The bytes are freed before the weights are parsed, and the text before they are used.
        return convert_upstream(_parsed(decode(read_file(path), path), path, ops))
    if isinstance(source, bytes):
        return read_bytes(source, "onnx", None, given, dims, ops, ranks)
    kind = type(source).__name__  # pyright: ignore[reportUnknownArgumentType]
    if kind == "ModelProto":
        # onnx takes a second to import, so only ONNX models pay for it.
        from anyshape.frontend.onnx import import_model
        from anyshape.frontend.onnx.messages import with_valid_strings

        return import_model(with_valid_strings(source), None, None, given, dims, ranks)
    if kind == "ExportedProgram":
        from anyshape.frontend.torch.programs import import_program

        return import_program(source)
    if (torch := sys.modules.get("torch")) and isinstance(source, torch.nn.Module):
        raise CompileError(
            f"cannot compile a {kind}; pass torch.export.export(module, example_inputs), or use"
            ' torch.compile(module, backend="anyshape")'
        )
    raise CompileError(
        f"cannot compile a {kind}; pass a path, MLIR text, an ONNX model or its bytes, a ModuleOp,"
        " an ExportedProgram or an @anyshape.function"
    )


def read_bytes(
    data: bytes,
    format: str,
    path: Path | None,
    given: Collection[str] = (),
    dims: Mapping[str, int] | None = None,
    ops: Collection[type[Operation]] = (),
    ranks: Mapping[str, int] | None = None,
) -> ModuleOp:
    """`path` is where `data` came from, unless that was a pipe."""
    if format == "mlir":
        return _parsed(decode(data, path), path, ops)
    if format == "pt2":
        from anyshape.frontend.torch.archives import read_archive
        from anyshape.frontend.torch.programs import import_program

        return import_program(read_archive(data, name_of(path)))
    from anyshape.frontend.onnx import import_bytes

    return import_bytes(data, format, path, given, dims, ranks)


def _parsed(text: str, path: Path | None, ops: Collection[type[Operation]]) -> ModuleOp:
    try:
        return parse_mlir(load_installed(new_context(ops)), text, path)
    except ParseError as error:
        raise CompileError(str(error).rstrip()) from None
