"""Links object code into this process."""

from __future__ import annotations

import ctypes
import itertools
from collections.abc import Iterable
from functools import cache
from typing import Any

import llvmlite.binding as llvm

from anyshape.runtime.abi import ENTRY, INITIALIZER, TRIM
from anyshape.runtime.artifact import Artifact, Processor
from anyshape.runtime.errors import CompileError
from anyshape.runtime.forks import hold_during_forks

LIBC = ctypes.CDLL(None)
LIBC.calloc.restype, LIBC.calloc.argtypes = ctypes.c_void_p, [ctypes.c_size_t, ctypes.c_size_t]
LIBC.free.restype, LIBC.free.argtypes = None, [ctypes.c_void_p]

_library_numbers = itertools.count()

# llvmlite holds this in each call of LLVM, such as the one that unloads a model that is dropped.
hold_during_forks(llvm.ffi.lib._lock)  # pyright: ignore[reportPrivateUsage]


@cache
def initialize_llvm() -> None:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    llvm.initialize_native_asmparser()


@cache
def _jit() -> Any:
    initialize_llvm()
    # The older linker maps each section apart, and aborts if two land more than 2 GiB apart.
    jit = llvm.create_lljit_compiler(use_jit_link=True)
    # Never torn down: at exit, the pool's workers may still be in its code.
    jit._dispose = lambda: None
    return jit


def link(code: bytes, exports: Iterable[str], more_code: Iterable[bytes] = ()) -> Any:
    """Links code into a library, whose `[name]` is an export's address and which owns the code."""
    builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
    for part in more_code:
        builder.add_object_img(part)
    for name in exports:
        builder.export_symbol(name)
    try:
        return builder.link(_jit(), f"anyshape{next(_library_numbers)}")
    except RuntimeError as error:
        raise CompileError(f"cannot load the compiled code: {error}") from None


def link_model(artifact: Artifact) -> Any:
    _require(artifact.processor)
    exports = [ENTRY, TRIM, *([INITIALIZER] if artifact.initializer else [])]
    return link(artifact.code, exports, artifact.kernel_code)


@cache
def this_processor() -> Processor:
    features = sorted(name for name, present in llvm.get_host_cpu_features().items() if present)
    return Processor(llvm.get_process_triple(), llvm.get_host_cpu_name(), tuple(features))


def _require(needed: Processor) -> None:
    """Raises unless this machine can run code that was made for `needed`."""
    here = this_processor()
    if _platform(needed.triple) != _platform(here.triple):
        raise CompileError(f"the code is for {needed.triple}, but this machine is {here.triple}")
    if missing := sorted(set(needed.features) - set(here.features)):
        raise CompileError(
            f"the code is for {needed.cpu} and needs {', '.join(missing)}, which this processor"
            " lacks; compile the model here, or for an older baseline with --cpu or cpu="
        )


def _platform(triple: str) -> list[str]:
    """Splits a triple, without the vendor and the system's version, which do not change the ABI."""
    architecture, _, *system = triple.replace("arm64", "aarch64").split("-")
    return [architecture, *(part.rstrip("0123456789.") for part in system)]
