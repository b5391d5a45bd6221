"""The options with which several commands are given inputs, sizes and a place to write."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from anyshape.runtime.arrays import Array
from anyshape.runtime.errors import InputError


def add_input_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-i", "--input", action="append", default=[], metavar="NAME=FILE.npy", help="an input"
    )
    parser.add_argument(
        "--dim", action="append", default=[], metavar="NAME=SIZE", help="the size of a symbol"
    )


def given_arrays(args: argparse.Namespace) -> dict[str, Array]:
    return {name: _read_array(path) for name, path in _pairs("-i", args.input).items()}


def given_dims(args: argparse.Namespace) -> dict[str, int]:
    return {name: _size(name, text) for name, text in _pairs("--dim", args.dim).items()}


def check_output(path: Path, model: Path | None = None) -> None:
    """Refuses, ahead of a long compile, a place that cannot be written or that holds `model`."""
    if not path.absolute().parent.is_dir():
        raise InputError(f"cannot write {path}: there is no such folder")
    if path.exists() and not path.is_file():
        raise InputError(f"cannot write {path}: it is {'a folder' if path.is_dir() else 'no file'}")
    if model is not None and path.exists() and model.exists() and path.samefile(model):
        raise InputError(f"cannot write {path}: it is the model")


def _pairs(flag: str, items: Sequence[str]) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for item in items:
        name, equals, value = item.partition("=")
        if not (name and equals):
            raise InputError(f"{flag} takes NAME=VALUE, not {item}")
        if name in pairs:
            raise InputError(f"{flag} {name} is given twice")
        pairs[name] = value
    return pairs


def _size(name: str, text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 19):
        raise InputError(f"--dim {name} takes a size of 0 or more, not {text}")
    return int(text)


def _read_array(path: str) -> Array:
    try:
        with Path(path).open("rb") as file:
            return np.lib.format.read_array(file, allow_pickle=False)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None
    except Exception as error:  # NumPy's header parser raises many kinds.
        raise InputError(f"{path} is not a .npy array: {error}") from None
