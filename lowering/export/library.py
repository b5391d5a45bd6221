"""Writes an artifact as one object file, or as a shared library with a linker, and its header."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from anyshape.lowering.export.header import header
from anyshape.lowering.export.whole_object import whole_object
from anyshape.lowering.target import Target
from anyshape.runtime.artifact import Artifact
from anyshape.runtime.errors import CompileError, reason
from anyshape.runtime.model_file import replacing
from anyshape.runtime.platforms import Platform

_OBJECTS = ".o", ".obj"
_LIBRARIES = {"linux": ".so", "windows": ".dll", "macos": ".dylib"}
SUFFIXES = *_OBJECTS, *_LIBRARIES.values()


def default_prefix(path: Path) -> str:
    """Derives the functions' prefix from the file's name: `libm.so` gives `m`."""
    stem = re.sub(r"\W", "_", path.stem.removeprefix("lib") or path.stem, flags=re.ASCII)
    return stem if stem[0].isalpha() and stem != "anyshape" else f"model_{stem}"


def check_export(path: Path, prefix: str, platform: Platform | None, linker: str | None) -> None:
    """Refuses what can be refused before the model is compiled, when `platform` may be unknown."""
    if not re.fullmatch(r"[A-Za-z]\w*", prefix, flags=re.ASCII):
        raise CompileError(f"{prefix!r} cannot start the names of C functions")
    if path.suffix in _OBJECTS or platform is None:
        return
    if path.suffix != (suffix := _LIBRARIES[platform.system]):
        raise CompileError(
            f"the code is for {platform}, where a library ends in {suffix}, not {path.suffix};"
            " for another system, compile the model's source with --system"
        )
    _linker_command(platform, linker)


def export_library(artifact: Artifact, path: Path, prefix: str, linker: str | None = None) -> Path:
    """Writes the object or the library, and its header beside it, whose path it gives."""
    platform = Platform.of(artifact.processor.triple)
    if artifact.device is not None:
        raise CompileError("a model for a GPU cannot be a C library; use a .anyshape file")
    if artifact.main.states:
        raise CompileError("a model with state cannot be a C library; use a .anyshape file")
    if artifact.extern_calls:
        raise CompileError(
            f"the program calls {artifact.extern_calls[0].name!r}, and a C library has no externs;"
            " use a .anyshape file"
        )
    check_export(path, prefix, platform, linker)
    is_library = path.suffix not in _OBJECTS
    content = whole_object(artifact, prefix, is_library)
    with replacing(path.with_suffix(".h")) as header_draft, replacing(path) as draft:
        header_draft.write_text(header(artifact, prefix), encoding="ascii")
        if not is_library:
            _write(draft, content)
            return path.with_suffix(".h")
        with TemporaryDirectory() as scratch:
            # A DLL and a dylib record the name that they were linked under.
            code, library = Path(scratch, "model.o"), Path(scratch, path.name)
            _write(code, content)
            _link(_linker_command(platform, linker), code, library, _flags(platform, path.name))
            shutil.move(library, draft)
    return path.with_suffix(".h")


def _write(path: Path, chunks: Sequence[bytes | memoryview]) -> None:
    with path.open("wb") as file:
        file.writelines(chunks)


def _flags(platform: Platform, name: str) -> list[str]:
    return {
        "linux": ["-Wl,--no-undefined", "-lm", "-pthread"],
        "windows": list[str](),
        "macos": ["-install_name", f"@rpath/{name}"],
    }[platform.system]


def _linker_command(platform: Platform, linker: str | None) -> list[str]:
    """Finds a C compiler that takes GCC's options. Only this machine's has a default name."""
    source, command = ("--linker", linker) if linker else ("$CC", os.environ.get("CC", ""))
    if not command.strip() and platform != Target.host().platform:
        raise CompileError(
            f"a library for {platform} needs a C compiler for that, to link it; name one with"
            " --linker, or make a .o file, which needs none"
        )
    try:
        # On Windows, a backslash is part of a path.
        name, *flags = shlex.split(command.replace(os.sep, "/")) or ["cc"]
    except ValueError as error:
        raise CompileError(f"{source} is not a command: {error}") from None
    if (found := shutil.which(name)) is None:
        raise CompileError(
            f"linking a C library needs {name}, which is not on the PATH; install it, name another"
            " with --linker or $CC, or make a .o file, which needs none"
        )
    return [str(Path(found).absolute()), *flags]


def _link(tool: list[str], code: Path, library: Path, flags: Sequence[str]) -> None:
    """Runs in the user's folder, since the options in `tool` may have paths that start there."""
    command = [*tool, "-shared", code, *flags, "-o", library]
    try:
        done = subprocess.run(command, capture_output=True, check=False)
    except OSError as error:
        raise CompileError(f"cannot run {tool[0]}: {reason(error)}") from None
    if done.returncode:
        output = (done.stdout + done.stderr).decode(errors="replace").rstrip()
        raise CompileError(f"{tool[0]} failed:\n{output}")
    if not library.exists():
        raise CompileError(f"{tool[0]} made no library; name a C compiler that takes GCC's options")
