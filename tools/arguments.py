"""The options with which several commands are given inputs, sizes, threads and a target."""

from __future__ import annotations

import argparse
import io
import os
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

import numpy as np

from anyshape.runtime.arrays import Array
from anyshape.runtime.errors import InputError, reason


def add_input_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-i", "--input", action="append", default=[], metavar="NAME=FILE.npy", help="an input"
    )
    parser.add_argument(
        "--dim", action="append", default=[], metavar="NAME=SIZE", help="the size of a symbol"
    )
    add_threads_option(parser)


def add_threads_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--threads", type=int, help="by default, the cores that it may use")


def add_target_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--target", default="cpu", help="cpu, which is the default, or cuda")
    parser.add_argument("--tf32", action="store_true", help="let cuBLAS use TF32 for f32")
    add_quantize_option(parser)


def add_quantize_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--quantize", choices=["int8", "int4"], help="round the weights of matrix products"
    )


def given_files(args: argparse.Namespace) -> dict[str, Path]:
    pairs = _pairs("-i", list(map(_name_and_file, args.input)))
    return {name: Path(path) for name, path in pairs.items()}


def _name_and_file(item: str) -> tuple[str, str, str]:
    """Splits at the first equals sign that a file follows, since either part may have one."""
    splits = ((item[:at], "=", item[at + 1 :]) for at, sign in enumerate(item) if sign == "=")
    return next((parts for parts in splits if os.access(parts[2], os.F_OK)), item.partition("="))


def given_arrays(args: argparse.Namespace) -> dict[str, Array]:
    return {name: _read_array(path) for name, path in given_files(args).items()}


def given_dims(args: argparse.Namespace) -> dict[str, int]:
    pairs = _pairs("--dim", [item.rpartition("=") for item in args.dim])
    return {name: _size(name, text) for name, text in pairs.items()}


def _pairs(flag: str, items: Sequence[tuple[str, str, str]]) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for name, equals, value in items:
        if not (name and equals):
            raise InputError(f"{flag} takes NAME=VALUE, not {name}{equals}{value}")
        if name in pairs:
            raise InputError(f"{flag} {name} is given twice")
        pairs[name] = value
    return pairs


def _size(name: str, text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 19):
        raise InputError(f"--dim {name} takes a size of 0 or more, not {text}")
    return int(text)


def _read_array(path: Path) -> Array:
    try:
        with path.open("rb") as file:
            stream = file if file.seekable() else io.BytesIO(file.read())
            array = np.lib.format.read_array(stream, allow_pickle=False)
    except OSError as error:
        raise InputError(f"cannot read {path}: {reason(error)}") from None
    except Exception as error:  # NumPy's header parser raises many kinds.
        raise InputError(f"{path} is not a .npy array: {error}") from None
    if array.dtype == np.dtype("V2"):
        # The format has no bfloat16, and this is what `np.save` makes of it.
        return array.view(import_module("ml_dtypes").bfloat16)
    # ONNX Runtime takes the other byte order for its own.
    return array.astype(array.dtype.newbyteorder("="), copy=False)
