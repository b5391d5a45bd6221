"""Links object code into this process."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Collection, Iterable
from functools import cache
from typing import Any

import llvmlite.binding as llvm

from anyshape.runtime.abi import ENTRY, INITIALIZER, TRIM
from anyshape.runtime.artifact import Artifact, Processor
from anyshape.runtime.errors import CompileError
from anyshape.runtime.forks import hold_during_forks
from anyshape.runtime.platforms import TRIPLES, Platform, unsupported
from anyshape.runtime.system import SYSTEM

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


def link(code: bytes, exports: Collection[str], more_code: Iterable[bytes] = ()) -> Any:
    """Links code into a library, whose `[name]` is an export's address and which owns the code."""
    try:
        if sys.platform == "win32":
            from anyshape.runtime.windows_linker import Library

            return Library([code, *more_code], exports)
        builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
        for part in more_code:
            builder.add_object_img(part)
        for name in exports:
            builder.export_symbol(name)
        return builder.link(_jit(), f"anyshape{next(_library_numbers)}")
    except RuntimeError as error:
        raise CompileError(f"cannot load the compiled code: {error}") from None


def link_model(artifact: Artifact) -> Any:
    require_runnable(artifact.processor)
    exports = [ENTRY, TRIM, *([INITIALIZER] if artifact.initializer else [])]
    return link(artifact.code, exports, artifact.kernel_code)


@cache
def this_processor() -> Processor:
    """Describes this machine, or refuses it if it is of a platform that is not supported."""
    triple = llvm.get_process_triple()
    if (platform := Platform.of(triple)) not in TRIPLES:
        raise CompileError(unsupported(f"this machine, {triple}"))
    features = {name for name, present in llvm.get_host_cpu_features().items() if present}
    if platform.architecture == "aarch64":
        features |= SYSTEM.arm_features()
    return Processor(TRIPLES[platform], llvm.get_host_cpu_name(), tuple(sorted(features)))


def obstacle(needed: Processor) -> str | None:
    """Says why this machine cannot run code that was made for `needed`, if it cannot."""
    here = this_processor()
    if (theirs := Platform.of(needed.triple)) != (ours := Platform.of(here.triple)):
        return f"the code is for {theirs}, but this machine is {ours}"
    if missing := sorted(set(needed.features) - set(here.features)):
        return (
            f"the code is for {needed.cpu} and needs {', '.join(missing)}, which this processor"
            " lacks; compile the model here, or for an older baseline with --cpu or cpu="
        )
    return None


def require_runnable(needed: Processor) -> None:
    if reason := obstacle(needed):
        raise CompileError(reason)
