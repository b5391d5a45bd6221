"""Checks, ahead of a long compile, of the place where a command is to write."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from anyshape.runtime.errors import CompileError, InputError
from anyshape.runtime.model_file import SUFFIX

_RESULT_SUFFIXES = ".npz", ".html", ".mlir", ".ll", ".ptx"


def check_writable(path: Path) -> None:
    """Refuses a path that a new file cannot be renamed to."""
    folder = Path(os.path.realpath(path)).parent
    if not folder.is_dir():
        raise InputError(f"cannot write {path}: there is no such folder")
    if path.exists() and not path.is_file():
        raise InputError(f"cannot write {path}: it is {'a folder' if path.is_dir() else 'no file'}")
    if not os.access(folder, os.W_OK | os.X_OK):
        raise InputError(f"cannot write {path}: its folder is read-only")


def check_not_read(path: Path, model: Path, inputs: Iterable[Path] = ()) -> None:
    """Refuses to overwrite a file that the command reads."""

    def refuse_among(files: Iterable[Path], what: str) -> None:
        if any(file.exists() and path.samefile(file) for file in files):
            raise InputError(f"cannot write {path}: it is {what}")

    if not path.is_file():
        return
    refuse_among([model], "the model")
    refuse_among(inputs, "an input")
    # Finding the weights means reading the model, which a second run of a command is spared.
    if path.suffix not in _RESULT_SUFFIXES and model.suffix.lower() != SUFFIX and model.is_file():
        from anyshape.driver.building import constant_files, weight_files
        from anyshape.frontend.sources import read_source
        from anyshape.pipeline import limited_nesting

        # What is wrong with the model is for the command to say.
        with suppress(CompileError), limited_nesting():
            weights = weight_files(model, constant_files(read_source(model)))
            refuse_among(weights, "a file of the model's weights")
