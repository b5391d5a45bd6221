"""`anyshape compile`."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import anyshape
from anyshape.lowering.export import library
from anyshape.runtime.errors import CompileError, InputError
from anyshape.runtime.model import artifact_of
from anyshape.runtime.model_file import SUFFIX
from anyshape.tools.arguments import add_target_options, given_dims
from anyshape.tools.outputs import check_writable

SUMMARY = "compile a model to a file that anyshape.load opens, or to a C library"
DETAILS = ""
EXAMPLE = "model.onnx --cpu x86-64-v3 -o model.anyshape"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a .onnx, .onnxtxt, .mlir or .anyshape file")
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        required=True,
        metavar="OUT",
        help="a .anyshape file; or a .so or .o file, which gets a .h file beside it",
    )
    parser.add_argument("--cpu", help="a baseline such as x86-64-v3; by default, this processor")
    add_target_options(parser)
    parser.add_argument(
        "--dim", action="append", default=[], metavar="NAME=SIZE", help="fix the size of a symbol"
    )
    parser.add_argument("--name", help="the prefix of the C functions; by default m for libm.so")
    parser.add_argument("--no-cache", action="store_true", help="do without the compile cache")


class _LaterExterns(dict[str, Callable[..., Any]]):
    """Stands for any packed function. Whoever loads the file supplies the real ones."""

    def __missing__(self, name: str) -> Callable[..., Any]:
        def absent(*_: object) -> NoReturn:
            raise CompileError(f"a constant needs {name!r}; compile from Python, with externs")

        return absent

    def get(self, name: str, default: Any = None, /) -> Any:
        return self[name]


def _check_header(path: Path) -> None:
    """Refuses to replace a header of the user's own, since they did not name this file."""
    check_writable(path)
    if path.exists() and b"compiled by anyshape" not in path.read_bytes().partition(b"\n")[0]:
        raise InputError(f"cannot write {path}: it is a header that anyshape did not make")


def run(args: argparse.Namespace) -> None:
    output: Path = args.output
    if output.suffix not in (SUFFIX, *library.SUFFIXES):
        raise InputError(f"cannot tell what to write to {output}: end it in .anyshape, .so or .o")
    check_writable(output)
    prefix = library.default_prefix(output) if args.name is None else args.name
    if output.suffix != SUFFIX:
        library.check_export(output, prefix)
        _check_header(output.with_suffix(".h"))
    model = anyshape.compile(
        args.model,
        args.target,
        dims=given_dims(args),
        externs=_LaterExterns(),
        cache=not args.no_cache,
        cpu=args.cpu,
        tf32=args.tf32,
        quantize=args.quantize,
    )
    if output.suffix == SUFFIX:
        model.save(output)
        print(f"wrote {output}")
    else:
        print(f"wrote {output} and {library.export_library(artifact_of(model), output, prefix)}")
