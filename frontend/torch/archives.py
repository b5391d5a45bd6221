"""Reads the .pt2 file of an ExportedProgram."""

from __future__ import annotations

import json
import logging
import posixpath
import warnings
from io import BytesIO
from typing import Any
from zipfile import BadZipFile, ZipFile

import torch

from anyshape.runtime.errors import CompileError

_CHUNK_BYTES = 1 << 20
_TENSOR_LISTS = "_weights_config.json", "_constants_config.json"


def read_archive(data: bytes, name: str) -> Any:
    """Gives the ExportedProgram in a `.pt2` file."""
    # torch logs a traceback for a file that it cannot read, and then raises a vaguer error.
    log = logging.getLogger("torch.export")
    was_disabled, log.disabled = log.disabled, True
    try:
        with ZipFile(BytesIO(data)) as archive:
            _check_sums(archive, name)
            _check_weights(archive, name)
        with warnings.catch_warnings(action="ignore"):
            return torch.export.load(BytesIO(data))
    except CompileError:
        raise
    except Exception:  # torch raises many kinds, by the part of the file that is wrong.
        raise CompileError(
            f"{name} is not a file of torch.export.save that torch {torch.__version__} can load"
        ) from None
    finally:
        log.disabled = was_disabled


def _check_sums(archive: ZipFile, name: str) -> None:
    """torch does not read the checksums. It writes 0 for them if it is told to skip them."""
    for member in (member for member in archive.infolist() if member.CRC):
        try:
            with archive.open(member) as file:
                while file.read(_CHUNK_BYTES):
                    pass
        except BadZipFile:
            raise CompileError(f"{name} is damaged in its part {member.filename}") from None


def _check_weights(archive: ZipFile, name: str) -> None:
    """torch saves a fake tensor as an empty part, and loads that as zeros."""
    for member in archive.infolist():
        if not member.CRC or not member.filename.endswith(_TENSOR_LISTS):
            continue
        for weight, entry in json.loads(archive.read(member))["config"].items():
            path = posixpath.join(posixpath.dirname(member.filename), entry["path_name"])
            meta = entry.get("tensor_meta")
            if meta and {"as_int": 0} not in meta["sizes"] and not archive.getinfo(path).file_size:
                raise CompileError(f"{name} has no values for the weight {weight}")
