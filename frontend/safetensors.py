"""Finds where the tensors of a safetensors checkpoint lie, without reading any of them.

A file is the length of its header in 8 bytes, the header in JSON, and then the data. The
safetensors package gives a tensor's elements but not its place, so the header is read here.
"""

from __future__ import annotations

import json
import math
import os
from collections.abc import Generator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from anyshape.runtime.artifact import FileSlice
from anyshape.runtime.errors import CompileError, reason

_LENGTH_BYTES = 8
_LONGEST_HEADER = 100_000_000
"""The format's own limit."""
_INDEX = ".safetensors.index.json"

DTYPES: dict[str, tuple[str, int]] = {
    "BOOL": ("bool", 1),
    "BF16": ("bfloat16", 2),
    **{f"F{bits}": (f"float{bits}", bits // 8) for bits in (16, 32, 64)},
    **{f"I{bits}": (f"int{bits}", bits // 8) for bits in (8, 16, 32, 64)},
    **{f"U{bits}": (f"uint{bits}", bits // 8) for bits in (8, 16, 32, 64)},
}
"""Each type's name in NumPy, and its size."""


class Stored(NamedTuple):
    dtype: str
    """As the file spells it. It need not be in `DTYPES`."""
    shape: tuple[int, ...]
    data: FileSlice


def checkpoint_files(path: Path) -> tuple[Path, dict[str, Path] | None]:
    """Gives a checkpoint's main file and, if that is an index, the shard of each tensor."""
    with _reading(path):
        if path.is_dir():
            path = _main_file(path)
    if path.suffix != ".json":
        return path, None
    with _reading(path, "the index of a safetensors checkpoint"):
        shards = json.loads(path.read_bytes())["weight_map"]
        if outside := [name for name in shards.values() if Path(name).name != name]:
            raise CompileError(f"{path} names {outside[0]}, which is not a file beside it")
    return path, {tensor: path.parent / name for tensor, name in shards.items()}


def _main_file(folder: Path) -> Path:
    names = sorted(path.name for path in folder.iterdir() if not path.name.startswith("."))
    indexes = [name for name in names if name.endswith(_INDEX)]
    singles = [name for name in names if name.endswith(".safetensors")]
    usual = [name for name in ("model.safetensors", f"model{_INDEX}") if name in names]
    found = usual[:1] or indexes or singles
    if not found:
        raise CompileError(f"{folder} has no .safetensors file")
    if len(found) > 1:
        raise CompileError(f"{folder} has several checkpoints; name one of {', '.join(found)}")
    return folder / found[0]


def stored_tensors(path: Path) -> dict[str, Stored]:
    with _reading(path), path.open("rb") as file:
        size, prefix = os.fstat(file.fileno()).st_size, file.read(_LENGTH_BYTES)
        if prefix == b"version ":
            raise CompileError(f"{path} is a Git LFS pointer; fetch the model with git lfs pull")
        length = int.from_bytes(prefix, "little")
        if length > min(size, _LONGEST_HEADER):
            raise ValueError("the header does not fit")
        header = json.loads(file.read(length))
        header.pop("__metadata__", None)
        start = _LENGTH_BYTES + length
        tensors = {name: _stored(path, start, entry) for name, entry in header.items()}
    for name, (dtype, shape, data) in tensors.items():
        if data.offset + data.length > size:
            raise CompileError(f"{path} is cut short: it ends before the tensor {name} does")
        if dtype in DTYPES and data.length != math.prod(shape) * DTYPES[dtype][1]:
            raise CompileError(
                f"{path}: {name} has {data.length} bytes, which do not fit {dtype}{list(shape)}"
            )
    return tensors


def _stored(path: Path, start: int, entry: Any) -> Stored:
    begin, end = entry["data_offsets"]
    if not all(type(number) is int and number >= 0 for number in (begin, end, *entry["shape"])):
        raise ValueError("a size or an offset is not a natural number")
    data = FileSlice(str(path), start + begin, end - begin)
    return Stored(str(entry["dtype"]), tuple(entry["shape"]), data)


@contextmanager
def _reading(path: Path, kind: str = "a safetensors file") -> Generator[None]:
    try:
        yield
    except CompileError:
        raise
    except OSError as error:
        raise CompileError(f"cannot read {path}: {reason(error)}") from None
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError):
        raise CompileError(f"{path} is not {kind}, or is cut short") from None
