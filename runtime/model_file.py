"""The file that holds a compiled model. docs/deploy.md gives the format."""

from __future__ import annotations

import dataclasses
import errno
import io
import json
import mmap
import os
import struct
from collections.abc import Callable, Generator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, cast

import numpy as np
import xxhash

from anyshape.runtime import artifact as classes
from anyshape.runtime.arrays import Array, aligned_bytes
from anyshape.runtime.artifact import Artifact, numpy_dtype
from anyshape.runtime.errors import CompileError, reason
from anyshape.runtime.system import SYSTEM

SUFFIX = ".anyshape"
FORMAT = 1

_MAGIC = b"\x89anyshape\r\n\x1a"
_PREFIX = struct.Struct("<12sIQQ16s")
"""The magic, the format, the length of the file, the length of its description and the checksum."""
_CHECKED = _PREFIX.size - 16
_ALIGNMENT = 64
_CHUNK = 256 << 10


def write(artifact: Artifact, file: IO[bytes]) -> None:
    """Writes a loaded artifact, whose weights are arrays."""
    body = _body(artifact)
    fields = _MAGIC, FORMAT, _PREFIX.size + sum(map(len, body)), len(body[0])
    checksum = xxhash.xxh3_128(_PREFIX.pack(*fields, b"")[:_CHECKED])
    for part in body:
        checksum.update(part)
    file.write(_PREFIX.pack(*fields, checksum.digest()))
    for part in body:
        file.write(part)


def size_of(artifact: Artifact) -> int:
    """Gives the length of the file that `write` would make."""
    return _PREFIX.size + sum(map(len, _body(artifact)))


def _body(artifact: Artifact) -> list[bytes | memoryview]:
    """Gives the description, and then the parts that follow it."""
    encoder = _Encoder()
    description = json.dumps(encoder.encode(artifact), separators=(",", ":")).encode()
    return [description, bytes(-(_PREFIX.size + len(description)) % _ALIGNMENT), *encoder.parts]


def save(artifact: Artifact, path: str | os.PathLike[str], durable: bool = True) -> None:
    with replacing(Path(path)) as draft, draft.open("wb") as file:
        write(artifact, file)
        file.flush()
        if durable:
            os.fsync(file.fileno())


@contextmanager
def replacing(path: Path) -> Generator[Path]:
    """Gives an empty file to write to, which becomes `path` in one step if all goes well.

    A link at `path` is followed.
    """
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        what = "a folder" if target.is_dir() else "not a regular file"
        raise OSError(errno.EINVAL, f"it is {what}", str(path))
    draft = target.parent / f".anyshape-{os.urandom(8).hex()}.draft"
    try:
        # What is to replace a private file is private while it is written.
        readers = target.stat().st_mode & 0o666 if target.exists() else 0o666
        draft.touch(readers | 0o600, exist_ok=False)
        yield draft
        SYSTEM.replace(draft, target)
    except OSError as error:
        if str(draft) in map(str, (error.filename, error.filename2)):
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise
    finally:
        with suppress(OSError):
            draft.unlink()


def read(path: str | os.PathLike[str], mapped: bool = False) -> Artifact:
    """Reads an artifact, whose weights are a copy that no later change of the file can reach.

    If they are `mapped`, they are the file's own pages, and only those in use take memory.
    """
    try:
        with SYSTEM.open_replaceable(Path(path)) as file:
            size = os.fstat(file.fileno()).st_size
            return _read(str(path), file, size, _map if mapped else _copy)
    except (OSError, TypeError, ValueError) as error:
        raise CompileError(f"cannot read {path}: {reason(error)}") from None


def from_bytes(data: bytes) -> Artifact:
    return _read("the pickled model", io.BytesIO(data), len(data), _copy)


def _read(
    name: str, file: Any, size: int, take: Callable[[Any, int], tuple[Array, bytes]]
) -> Artifact:
    """Checks and decodes a file. `take` gives its content and the checksum of that."""
    expected = _check_prefix(name, file.read(_PREFIX.size), size)
    file.seek(0)
    content, checksum = take(file, size)
    if checksum != expected:
        raise CompileError(f"{name} is damaged: its checksum does not match")
    return _decode(name, content)


def _copy(file: Any, size: int) -> tuple[Array, bytes]:
    """Hashes the very bytes that it keeps, each chunk while that is in the processor's cache."""
    content = aligned_bytes(size)
    file.readinto(content[: _PREFIX.size])
    checksum = xxhash.xxh3_128(content[:_CHECKED].data)
    for start in range(_PREFIX.size, size, _CHUNK):
        chunk = content[start : start + _CHUNK].data
        checksum.update(chunk[: file.readinto(chunk)])
    content.flags.writeable = False
    return content, checksum.digest()


def _map(file: Any, size: int) -> tuple[Array, bytes]:
    """Hashes the file by reading it, so that no mapped page takes memory before it is used."""
    checksum = digest(file, file.read(_PREFIX.size)[:_CHECKED])
    pages = mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ)
    return np.frombuffer(pages, np.uint8), checksum


def digest(file: Any, start: bytes = b"") -> bytes:
    """Hashes `start` and the rest of the file, in chunks that stay in the processor's cache."""
    checksum, chunk = xxhash.xxh3_128(start), memoryview(bytearray(_CHUNK))
    while length := file.readinto(chunk):
        checksum.update(chunk[:length])
    return checksum.digest()


def _check_prefix(name: str, prefix: bytes, size: int) -> bytes:
    """Gives the checksum that the file should have."""
    if not prefix or not _MAGIC.startswith(prefix[: len(_MAGIC)]):
        raise CompileError(f"{name} is not a saved model; `anyshape compile` makes one")
    if len(prefix) < _PREFIX.size:
        raise CompileError(f"{name} is cut short: it has only {size} bytes")
    _, format, length, _, expected = _PREFIX.unpack(prefix)
    if format > FORMAT:
        raise CompileError(
            f"{name} has format {format}, and this anyshape reads up to {FORMAT}; upgrade anyshape"
        )
    if size < length:
        raise CompileError(f"{name} is cut short: it has {size} of {length} bytes")
    return expected


class _Encoder:
    """Makes JSON in which each object has one key that says what it is. Bytes go in `parts`."""

    def __init__(self) -> None:
        self.parts: list[bytes | memoryview] = []
        self._size = 0

    def encode(self, value: Any) -> Any:
        match value:
            case None | bool() | int() | float() | str():
                return value
            case bytes():
                return {"bytes": self._place(value)}
            case np.ndarray():
                return {"mapped": self._place(cast(Array, value).reshape(-1).view(np.uint8).data)}
            case np.dtype():
                return {"dtype": value.name}
            case tuple():
                return [self.encode(item) for item in cast(tuple[Any, ...], value)]
            case Mapping():
                return {"map": self.encode(tuple(cast(Mapping[Any, Any], value).items()))}
            case _:
                names = [field.name for field in dataclasses.fields(value)]
                return {type(value).__name__: {n: self.encode(getattr(value, n)) for n in names}}

    def _place(self, data: bytes | memoryview) -> list[int]:
        start, padding = self._size, bytes(-len(data) % _ALIGNMENT)
        self.parts += data, padding
        self._size += len(data) + len(padding)
        return [start, len(data)]


def _decode(name: str, content: Array) -> Artifact:
    end = _PREFIX.size + _PREFIX.unpack_from(content.data)[3]
    data = content[end + -end % _ALIGNMENT :]
    try:
        return _decoded(json.loads(content[_PREFIX.size : end].tobytes()), data)
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise CompileError(f"{name} needs a newer anyshape: {error}") from None


def _decoded(value: Any, data: Array) -> Any:
    if isinstance(value, list):
        return tuple(_decoded(item, data) for item in cast(list[Any], value))
    if not isinstance(value, dict):
        return value
    ((kind, body),) = cast(dict[str, Any], value).items()
    match kind:
        case "bytes" | "mapped":
            part = data[body[0] : body[0] + body[1]]
            return part.tobytes() if kind == "bytes" else part
        case "dtype":
            return numpy_dtype(body)
        case "map":
            return dict(_decoded(body, data))
        case _:
            return getattr(classes, kind)(**{key: _decoded(v, data) for key, v in body.items()})
