"""Hashes of a program and of the compiler, for the cache. For a path, they need no compiler."""

from __future__ import annotations

import importlib.util
import os
import re
import time
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm
import xxhash

from anyshape.driver import IMPORTED_AT_NS
from anyshape.driver.deferred import Deferred
from anyshape.driver.options import Options
from anyshape.runtime.jit import this_processor
from anyshape.runtime.model_file import digest
from anyshape.runtime.system import SYSTEM
from anyshape.runtime.weights import file_stamp

_PACKAGE = Path(__file__).parents[1]
_LIBRARIES = "xdsl", "onnx", "llvmlite"
_SWITCH = re.compile("ANYSHAPE_(?!CACHE)")
"""The environment variables that may change the code."""
_COARSEST_CLOCK_NS = 2 * 10**9


def compile_key(source: object, options: Options) -> str | None:
    """Names a compile's result, or gives None if that may depend on what cannot be hashed."""
    if options.extensions:
        return None
    if not (compiler := _compiler()) or not (program := _program(source)):
        return None
    switches = sorted(item for item in os.environ.items() if _SWITCH.match(item[0]))
    parts = compiler, llvm.llvm_version_info, this_processor(), switches, options, program
    return xxhash.xxh3_128_hexdigest(ascii(parts).encode())


def file_digest(path: str | os.PathLike[str]) -> str:
    with Path(path).open("rb", buffering=0) as file:
        return digest(file).hex()


def file_fingerprint(path: Path) -> str:
    """Gives a file's hash, and its stamp too if any later change is sure to alter that."""
    is_settled = SYSTEM.change_times(path)[-1] < time.time_ns() - _COARSEST_CLOCK_NS
    return f"{file_digest(path)} {file_stamp(path) if is_settled else 'recent'}"


def is_unchanged(path: str, fingerprint: str) -> bool:
    """Reads the file only if its stamp cannot tell, as when it was copied."""
    hashed, _, stamp = fingerprint.partition(" ")
    return file_stamp(path) == stamp or file_digest(path) == hashed


def has_changed(path: str | os.PathLike[str], since_ns: int) -> bool:
    """Tells whether a file, or the link to it, has changed since that time.

    It goes by the time of the last change of status, which a copy or an installer cannot set back.
    A time in the future is some other clock's, and does not count.
    """
    return any(since_ns < changed <= time.time_ns() for changed in SYSTEM.change_times(path))


def _program(source: Any) -> object:
    """Identifies a program, or gives something false if it cannot be hashed."""
    if isinstance(source, Path):
        # Messages name the file, and its weights are found beside it. A pipe can be read only once.
        return source.is_file() and (str(source), str(source.absolute()), file_digest(source))
    if isinstance(source, Deferred):
        return source.key, list(map(str, source.files)), list(map(str, source.present_files()))
    if isinstance(source, str):
        return xxhash.xxh3_128_hexdigest(source.encode(errors="surrogatepass")), str(Path.cwd())
    if isinstance(source, bytes):
        return xxhash.xxh3_128_hexdigest(source)
    if type(source).__name__ == "ModelProto":  # pyright: ignore[reportUnknownArgumentType]
        try:
            return xxhash.xxh3_128_hexdigest(source.SerializeToString(deterministic=True))
        except Exception:  # Protobuf has several errors for a message above 2 GiB.
            return None
    if type(source).__name__ == "ExportedProgram":  # pyright: ignore[reportUnknownArgumentType]
        from anyshape.frontend.torch.digest import program_digest

        return program_digest(source)
    if type(source).__name__ == "ModuleOp":  # pyright: ignore[reportUnknownArgumentType]
        from anyshape.dialects.digest import module_digest
        from anyshape.dialects.registry import foreign_ops

        # What another package's op computes is in that package's source, which may be edited.
        if not foreign_ops(source):
            return module_digest(source), str(Path.cwd())
    return None


def _compiler() -> str | None:
    """Hashes our source and the installed versions of our libraries.

    It gives None once the source is edited, since this process then runs something else.
    """
    checksum = xxhash.xxh3_128()
    for path in _source_files():
        checksum.update(b"%s\0%s\0" % (path.name.encode(), path.read_bytes()))
        if has_changed(path, IMPORTED_AT_NS):
            return None
    checksum.update(ascii(list(map(_installed_version, _LIBRARIES))).encode())
    return checksum.hexdigest()


def _source_files() -> list[Path]:
    # In a checkout, most subpackages are links.
    files: list[Path] = []
    for folder, _, names in sorted(os.walk(_PACKAGE, followlinks=True)):
        files += [Path(folder, name) for name in sorted(names) if name.endswith(".py")]
    return files


def _installed_version(library: str) -> object:
    """Does without `importlib.metadata`, whose import takes longer than the rest of a hit."""
    spec = importlib.util.find_spec(library)
    if spec is None or spec.origin is None:
        raise FileNotFoundError(library)
    init = Path(spec.origin)
    versions = sorted(path.name for path in init.parents[1].glob(f"{library}-*-info"))
    return versions, init.stat().st_size, init.stat().st_mtime_ns
