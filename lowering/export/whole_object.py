"""Makes one object file of an artifact, for any platform and with no linker."""

from __future__ import annotations

import numpy as np

from anyshape.lowering.export import coff, elf, macho
from anyshape.lowering.export.interface import FUNCTIONS, WEIGHTS, interface_module
from anyshape.lowering.export.x86_routines import x86_routines
from anyshape.lowering.llvm.module import object_code
from anyshape.lowering.target import Target
from anyshape.runtime import coff as coff_reader
from anyshape.runtime.abi import BLOCK_HEADER
from anyshape.runtime.artifact import Artifact
from anyshape.runtime.errors import CompileError
from anyshape.runtime.objects import Kind, ObjectFile, Relocation, Section, Symbol, merged

_MOST_BYTES = 2**31 - 2**26
"""Of weights, on the systems whose programs and libraries are smaller than 2 GiB."""


def whole_object(artifact: Artifact, prefix: str, for_library: bool) -> list[bytes | memoryview]:
    """Only the interface stays global in it, so that two models link into one program."""
    target = Target(artifact.processor.triple, "", "").baseline
    system, architecture = target.platform
    read, pointer, mark = {
        "linux": (elf.read, elf.POINTER_RELOCATIONS[architecture], ""),
        "windows": (coff_reader.read, coff_reader.ADDR64, ""),
        "macos": (macho.read, macho.POINTER_RELOCATION, "_"),
    }[system]
    weights = _weights(artifact, mark + WEIGHTS, pointer)
    if system != "linux" and (size := weights.sections[0].size) > _MOST_BYTES:
        raise CompileError(
            f"the weights have {size >> 20} MB, and a C library for {target.platform} holds at most"
            f" {_MOST_BYTES >> 20}; quantize the model, or use a .anyshape file"
        )
    interface = object_code(str(interface_module(artifact, prefix)), target)
    codes = artifact.code, *artifact.kernel_code, artifact.support.pool_code, interface
    parts = [*map(read, codes), weights, *([x86_routines()] if target.is_x86 else [])]
    exports = [f"{mark}{prefix}_{name}" for name in FUNCTIONS]
    image = merged(parts, exports)
    if system == "windows":
        return coff.write(image, exports if for_library else ())
    return elf.write(image, architecture) if system == "linux" else macho.write(image)


def _weights(artifact: Artifact, name: str, pointer: int) -> ObjectFile:
    """Gives the weights, and a table called `name` of their addresses."""
    weights, data = artifact.main.weights, Section(Kind.WEIGHTS)
    table = Section.of(Kind.DATA, bytes(8 * (max(weights, default=0) + 1)), 8)
    symbols = [Symbol(name, table)]
    for slot, array in weights.items():
        content = np.asarray(array).reshape(-1).view(np.uint8).data
        start = data.append([content, bytes(-len(content) % BLOCK_HEADER)], BLOCK_HEADER)
        symbols.append(Symbol(f"weight.{slot}", data, start, is_global=False))
        table.relocations.append(Relocation(8 * slot, pointer, symbols[-1]))
    return ObjectFile([data, table], symbols)
