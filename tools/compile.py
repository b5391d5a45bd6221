"""`anyshape compile`."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import anyshape
from anyshape.lowering.export import library
from anyshape.lowering.target import Target
from anyshape.runtime import model_file
from anyshape.runtime.artifact import Artifact
from anyshape.runtime.errors import CompileError, InputError
from anyshape.runtime.model import artifact_of, save
from anyshape.runtime.model_file import SUFFIX
from anyshape.tools.arguments import add_target_options, given_dims
from anyshape.tools.outputs import check_writable

SUMMARY = "compile a model to a file that anyshape.load opens, or to a C library"
DETAILS = ""
EXAMPLE = "model.onnx --cpu x86-64-v3 -o model.anyshape"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model", metavar="MODEL", help="a .onnx, .onnxtxt, .mlir, .pt2 or .anyshape file"
    )
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        required=True,
        metavar="OUT",
        help="a .anyshape file; or a .o, .obj, .so, .dll or .dylib file, with a .h file beside it",
    )
    parser.add_argument(
        "--cpu", help="a baseline such as x86-64-v3 or armv8-a; by default, this processor"
    )
    parser.add_argument("--system", help="linux, windows or macos; by default, this machine's")
    parser.add_argument(
        "--linker", metavar="CC", help="the C compiler that links a library; by default, $CC or cc"
    )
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


def _artifact(args: argparse.Namespace) -> Artifact:
    changes = args.target != "cpu", args.dim, args.cpu, args.system, args.tf32, args.quantize
    if Path(args.model).suffix.lower() == SUFFIX and not any(changes):
        # It is not loaded, since it may be for another machine.
        return model_file.read(args.model)
    model = anyshape.compile(
        args.model,
        args.target,
        dims=given_dims(args),
        externs=_LaterExterns(),
        cache=not args.no_cache,
        cpu=args.cpu,
        system=args.system,
        tf32=args.tf32,
        quantize=args.quantize,
    )
    return artifact_of(model)


def run(args: argparse.Namespace) -> None:
    output: Path = args.output
    if output.suffix not in (SUFFIX, *library.SUFFIXES):
        raise InputError(
            f"cannot tell what to write to {output}: end it in {SUFFIX}, or for C in"
            f" {', '.join(library.SUFFIXES)}"
        )
    check_writable(output)
    if output.suffix == SUFFIX:
        save(_artifact(args), output)
        print(f"wrote {output}")
        return
    prefix = library.default_prefix(output) if args.name is None else args.name
    # A saved model and MLIR text may each name a platform of their own.
    may_differ = Path(args.model).suffix.lower() in (SUFFIX, ".mlir")
    platform = None if may_differ else Target.named(args.cpu, args.system).platform
    library.check_export(output, prefix, platform, args.linker)
    _check_header(output.with_suffix(".h"))
    header = library.export_library(_artifact(args), output, prefix, args.linker)
    print(f"wrote {output} and {header}")
