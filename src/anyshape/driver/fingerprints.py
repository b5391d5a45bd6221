"""Hashes of a program and of the compiler, for the cache. For a path, they need no compiler."""

from __future__ import annotations

import dataclasses
import functools
import gc
import importlib.util
import os
import re
import sys
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import FunctionType, MethodType
from typing import Any, cast

import llvmlite.binding as llvm
import xxhash

from anyshape.driver import IMPORTED_AT_NS
from anyshape.driver.options import Options
from anyshape.runtime.jit import this_processor
from anyshape.runtime.model_file import digest

_SUBPACKAGES = (
    "analysis",
    "dialects",
    "driver",
    "frontend",
    "lowering",
    "runtime",
    "tools",
    "transforms",
)
_LIBRARIES = "xdsl", "onnx", "llvmlite"
_SWITCH = re.compile("ANYSHAPE_(?!CACHE)")
"""The environment variables that may change the code."""
_TRUSTED = {
    *sys.stdlib_module_names,
    *_LIBRARIES,
    *("anyshape", "google", "immutabledict", "ml_dtypes", "numpy", "typing_extensions", "xxhash"),
}
"""The packages whose functions and classes our own modules refer to."""


def compile_key(source: object, options: Options) -> str | None:
    """None if the result may depend on something that cannot be hashed."""
    if options.extensions or _is_extended():
        return None
    if not (compiler := _compiler()) or not (program := _program(source)):
        return None
    switches = sorted(item for item in os.environ.items() if _SWITCH.match(item[0]))
    parts = compiler, llvm.llvm_version_info, this_processor(), switches, options, program
    return xxhash.xxh3_128_hexdigest(ascii(parts).encode())


def file_digest(path: str | os.PathLike[str]) -> str:
    with Path(path).open("rb", buffering=0) as file:
        return digest(file).hex()


def has_changed(path: str | os.PathLike[str], since_ns: int) -> bool:
    """By the time of the last change of status, which a copy or an installer cannot set back.

    A link counts as well as its file. A time in the future is some other clock's, and does not.
    """
    times = Path(path).stat().st_ctime_ns, Path(path).lstat().st_ctime_ns
    return any(since_ns < changed <= time.time_ns() for changed in times)


def _program(source: Any) -> object:
    if isinstance(source, Path):
        # Messages name the file, and its weights are found beside it. A pipe can be read only once.
        return source.is_file() and (str(source), str(source.absolute()), file_digest(source))
    if type(source).__name__ == "ModelProto":  # pyright: ignore[reportUnknownArgumentType]
        try:
            return xxhash.xxh3_128_hexdigest(source.SerializeToString(deterministic=True))
        except Exception:  # Protobuf has several errors for a message above 2 GiB.
            return None
    if type(source).__name__ == "ModuleOp":  # pyright: ignore[reportUnknownArgumentType]
        from anyshape.dialects.digest import module_digest

        if not _any_foreign({op.__class__ for op in source.walk()}):
            return module_digest(source), str(Path.cwd())
    return None


def _compiler() -> str | None:
    """Our source, and the installed files of our libraries.

    None once the source is edited, since this process then runs something else.
    """
    checksum = xxhash.xxh3_128()
    for name, path in _source_files():
        checksum.update(b"%s\0%s\0" % (name.encode(), path.read_bytes()))
        if has_changed(path, IMPORTED_AT_NS):
            return None
    for library in _LIBRARIES:
        # `importlib.metadata` takes longer to import than the rest of a hit takes.
        status = (_home(library) / "__init__.py").stat()
        versions = sorted(path.name for path in _home(library).parent.glob(f"{library}-*-info"))
        checksum.update(ascii((versions, status.st_size, status.st_mtime_ns)).encode())
    return checksum.hexdigest()


def _source_files() -> Iterator[tuple[str, Path]]:
    yield from ((path.name, path) for path in sorted(_home("anyshape").glob("*.py")))
    for package in _SUBPACKAGES:
        for folder, folders, names in os.walk(home := _home(f"anyshape.{package}")):
            folders[:] = sorted(set(folders) - {"__pycache__"})
            for name in sorted(name for name in names if name.endswith(".py")):
                yield f"{package}{folder.removeprefix(str(home))}/{name}", Path(folder, name)


@functools.cache
def _home(package: str) -> Path:
    spec = importlib.util.find_spec(package)
    if spec is None or spec.origin is None:
        raise FileNotFoundError(package)
    return Path(spec.origin).parent


def _is_extended() -> bool:
    """Whether someone has changed the pipeline, or put code of their own in one of our tables."""
    if not any(name.startswith("anyshape.dialects") for name in list(sys.modules)):
        return False
    if (pipeline := sys.modules.get("anyshape.pipeline")) and (spec := pipeline.__spec__):
        fresh = importlib.util.module_from_spec(spec)
        cast(Any, spec.loader).exec_module(fresh)
        if any(getattr(pipeline, n, None) != v for n, v in vars(fresh).items() if n.isupper()):
            return True
    ours = (module for name, module in list(sys.modules.items()) if _package(name) == "anyshape")
    return _any_foreign(value for module in ours for value in list(vars(module).values()))


def _any_foreign(values: Iterable[object]) -> bool:
    """Whether a function or a class from outside can be reached through our own."""
    pending, seen = list(values), set[int]()
    while pending:
        value: Any = pending.pop()
        if isinstance(value, str | int | None) or id(value) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, type | FunctionType):
            package = _package(value.__module__)
            if package not in _TRUSTED and not package.startswith("namedtuple_"):
                return True
            if package in _LIBRARIES:
                continue
        pending += _parts(value)
    return False


def _parts(value: Any) -> Iterable[object]:
    """Where a value may keep code."""
    match value:
        case type():
            return list(vars(value).values())
        case FunctionType(__closure__=tuple() as cells):
            return gc.get_referents(*cells)
        case staticmethod() | classmethod() | MethodType():
            return [cast(Any, value).__func__]
        case functools.partial():
            return [cast(Any, value).func, *value.args]
        case dict():
            return list(cast(dict[object, object], value).values())
        case list() | tuple():
            return cast(list[object], value)
        case _:
            is_record = dataclasses.is_dataclass(value)
            return list(getattr(value, "__dict__", {}).values()) if is_record else ()


def _package(module: object) -> str:
    return str(module).partition(".")[0]
