"""From a path to a file's format, bytes and text."""

import re
from io import BytesIO, TextIOWrapper
from pathlib import Path
from typing import TypeGuard

from anyshape.runtime.errors import CompileError, reason

FORMATS = ("mlir", "onnx", "onnxtxt", "pt2")


def is_mlir_text(source: object) -> TypeGuard[str]:
    """Whether it is a string that holds a program. A mistyped path must not pass for one."""
    if not isinstance(source, str):
        return False
    if "\n" in source.strip():
        return True
    has_suffix = re.search(r"\.\w+\s*$", source) is not None
    return "{" in source and " " in source and not has_suffix


def format_of(path: Path) -> str:
    format = path.suffix.lower().removeprefix(".")
    if format not in FORMATS:
        name = str(path) if len(str(path)) < 200 and "\n" not in str(path) else "the source"
        raise CompileError(f"{name} is not the path of a .mlir, .onnx, .onnxtxt or .pt2 file")
    return format


def read_file(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except (OSError, ValueError) as error:
        raise CompileError(f"cannot read {path}: {reason(error)}") from None


def name_of(path: Path | None) -> str:
    return "<stdin>" if path is None else str(path).encode(errors="replace").decode()


def decode(data: bytes, path: Path | None) -> str:
    try:
        # UTF-16 without its mark would pass for UTF-8 that is full of NULs.
        if (position := data.find(b"\0")) < 0:
            return TextIOWrapper(BytesIO(data), "utf-8-sig").read()
    except UnicodeDecodeError as error:
        position = error.start
    line = data.count(b"\n", 0, position) + 1
    raise CompileError(
        f"{name_of(path)}:{line}: this is not UTF-8 text; if it is UTF-16 or a legacy encoding,"
        " save it as UTF-8"
    )
