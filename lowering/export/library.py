"""Links a loaded artifact into a shared library or one object file, with the system's tools."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from anyshape.lowering.export.header import header
from anyshape.lowering.export.interface import FUNCTIONS, WEIGHTS, interface_module
from anyshape.lowering.llvm.module import object_code
from anyshape.lowering.target import Target
from anyshape.runtime.abi import BLOCK_HEADER
from anyshape.runtime.artifact import Artifact
from anyshape.runtime.errors import CompileError
from anyshape.runtime.model_file import replacing

SUFFIXES = ".so", ".o"


def default_prefix(path: Path) -> str:
    """Derives the functions' prefix from the file's name: `libm.so` gives `m`."""
    stem = re.sub(r"\W", "_", path.stem.removeprefix("lib") or path.stem, flags=re.ASCII)
    return stem if stem[0].isalpha() and stem != "anyshape" else f"model_{stem}"


def check_export(path: Path, prefix: str) -> None:
    """Refuses what can be refused before the model is compiled."""
    if not re.fullmatch(r"[A-Za-z]\w*", prefix, flags=re.ASCII):
        raise CompileError(f"{prefix!r} cannot start the names of C functions")
    if "linux" not in Target.host().triple:
        raise CompileError("a C library can be made only on Linux; use a .anyshape file")
    _tool("CC", "cc")
    if path.suffix == ".o":
        _tool("OBJCOPY", "objcopy")


def export_library(artifact: Artifact, path: Path, prefix: str) -> Path:
    """Writes the library, and its header beside it, whose path it gives."""
    check_export(path, prefix)
    if artifact.device is not None:
        raise CompileError("a model for a GPU cannot be a C library; use a .anyshape file")
    if artifact.main.states:
        raise CompileError("a model with state cannot be a C library; use a .anyshape file")
    if artifact.extern_calls:
        raise CompileError(
            f"the program calls {artifact.extern_calls[0].name!r}, and a C library has no externs;"
            " use a .anyshape file"
        )
    with TemporaryDirectory() as scratch:
        folder, exports = Path(scratch), [f"{prefix}_{name}" for name in FUNCTIONS]
        parts = _write_parts(artifact, prefix, folder)
        if path.suffix == ".o":
            # Only the interface stays global, so that two models link into one program.
            _run(folder, _tool("CC", "cc"), "-r", "-nostdlib", *parts, "-o", "linked")
            kept = (f"--keep-global-symbol={name}" for name in exports)
            _run(folder, _tool("OBJCOPY", "objcopy"), *kept, "linked")
        else:
            (folder / "exports").write_text(f"{{ global: {'; '.join(exports)}; local: *; }};")
            flags = "-shared", "-Wl,--version-script=exports", "-Wl,--no-undefined"
            _run(folder, _tool("CC", "cc"), *flags, *parts, "-lm", "-pthread", "-o", "linked")
        with replacing(path.with_suffix(".h")) as header_draft, replacing(path) as draft:
            header_draft.write_text(header(artifact, prefix), encoding="ascii")
            shutil.move(folder / "linked", draft)
    return path.with_suffix(".h")


def _write_parts(artifact: Artifact, prefix: str, folder: Path) -> list[str]:
    interface = object_code(str(interface_module(artifact, prefix)), Target.host().baseline)
    parts = {
        "model.o": artifact.code,
        **{f"kernels{number}.o": code for number, code in enumerate(artifact.kernel_code)},
        "pool.o": artifact.support.pool_code,
        "interface.o": interface,
        "weights.s": _write_weights(artifact, folder / "weights").encode(),
    }
    for name, content in parts.items():
        (folder / name).write_bytes(content)
    return list(parts)


def _write_weights(artifact: Artifact, path: Path) -> str:
    """Gives the assembly that includes the file. Its section lies last, so it may pass 2 GiB."""
    weights, offsets = artifact.main.weights, dict[int, int]()
    with path.open("wb") as file:
        for slot, array in weights.items():
            offsets[slot] = file.tell()
            file.write(np.asarray(array).reshape(-1).view(np.uint8).data)
            file.write(bytes(-file.tell() % BLOCK_HEADER))
    lines = [
        '.section .lrodata, "a"',
        f".balign {BLOCK_HEADER}",
        "data:",
        *([f'.incbin "{path.name}"'] if path.stat().st_size else []),
        '.section .data.rel.ro, "aw"',
        ".balign 8",
        f".globl {WEIGHTS}",
        f"{WEIGHTS}:",
        *(f".quad data + {offsets.get(slot, 0)}" for slot in range(max(weights, default=0) + 1)),
        '.section .note.GNU-stack, "", %progbits',
    ]
    return "\n".join(lines) + "\n"


def _tool(variable: str, default: str) -> list[str]:
    try:
        name, *flags = shlex.split(os.environ.get(variable, "")) or [default]
    except ValueError as error:
        raise CompileError(f"${variable} is not a command: {error}") from None
    if (found := shutil.which(name)) is None:
        raise CompileError(
            f"linking a C library needs {name}, which is not on the PATH; install it, or name"
            f" another in ${variable}"
        )
    return [str(Path(found).absolute()), *flags]


def _run(folder: Path, tool: list[str], *arguments: str) -> None:
    done = subprocess.run([*tool, *arguments], cwd=folder, capture_output=True, check=False)
    if done.returncode:
        raise CompileError(f"{tool[0]} failed:\n{done.stderr.decode(errors='replace').rstrip()}")
