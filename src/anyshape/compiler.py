"""`anyshape.compile`, and the functions that stop short of it to show a module or its code."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Generator, Iterable, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeGuard

from anyshape.driver.cache import CacheEntry
from anyshape.driver.deferred import Deferred
from anyshape.driver.options import Options, checked_options
from anyshape.driver.variants import Given, Variants, describe
from anyshape.frontend.text import is_mlir_text
from anyshape.runtime.artifact import Artifact
from anyshape.runtime.collector import collector_paused, return_memory
from anyshape.runtime.cores import usable_cores
from anyshape.runtime.errors import CompileError, InputError, UnknownRankError, reporting_no_memory
from anyshape.runtime.forks import delaying_forks
from anyshape.runtime.jit import obstacle
from anyshape.runtime.model import (
    Model,
    artifact_of,
    checked_seed,
    checked_threads,
    load,
    seed_or_random,
)
from anyshape.runtime.model_by_rank import ModelByRank, Ranks
from anyshape.runtime.model_file import SUFFIX
from anyshape.runtime.native import compute_constants, with_weights
from anyshape.runtime.weights import file_stamp

if TYPE_CHECKING:
    import onnx
    from xdsl.dialects.builtin import ModuleOp

    from anyshape.driver.building import Built
    from anyshape.extension import Extension
    from anyshape.frontend.python.program import Program


@delaying_forks()
@reporting_no_memory("compile the program")
def compile(
    source: str | os.PathLike[str] | bytes | onnx.ModelProto | ModuleOp | Program | Deferred,
    target: str = "cpu",
    threads: int | None = None,
    dims: Mapping[str, int] | None = None,
    externs: Mapping[str, Callable[..., Any]] | None = None,
    cache: bool = True,
    *,
    cpu: str | None = None,
    system: str | None = None,
    seed: int | None = None,
    tf32: bool = False,
    quantize: str | None = None,
    state: Mapping[str, str | int] | None = None,
    extensions: Iterable[Extension] = (),
) -> Model:
    """Compiles a program once, for every size of its symbols.

    Args:
        source: a `.mlir`, `.onnx` or `.onnxtxt` file, MLIR text, an ONNX model or its bytes, a
            `torch.export.ExportedProgram` or its `.pt2` file, an xDSL module, which is left as it
            is, or a traced function, whose own `threads` and `externs` are the defaults. A
            `.anyshape` file is loaded. A `Deferred` is traced only if the cache does not have its
            model.
        target: "cpu", this machine's processor, or "cuda", an NVIDIA GPU.
        threads: how many threads a call may use; by default, the cores that this process may use.
        dims: sizes to fix for some of the entry's symbols, as in `{"batch_size": 1}`.
        externs: a Python callable or a C function for each packed function that the program calls.
        cache: whether to look in the compile cache on disk, and to keep the result there.
        cpu: a baseline such as "x86-64-v3" or "armv8-a", for a model that is saved and run on other
            machines. If this machine cannot run it, the model can be saved but not called.
        system: "linux", "windows" or "macos", likewise; by default, this machine's.
        seed: of the random ops; by default, a different one for each model.
        tf32: whether cuBLAS may round the f32 operands of a product to 10 bits of fraction.
        quantize: "int8" or "int4", to round the constant matrices of products to that, and their
            other operands to 8 bits. By default no weight is changed.
        state: the inputs that take an `anyshape.State`, each with the name or the position of the
            output that is its next value, as in `{"past_key_values.*": "present.*"}`.
        extensions: ops and passes of other packages. A compile with any does without the cache.
            An installed one is added by itself if the program has one of its ops.

    Raises:
        CompileError: the program or its file is wrong or is not supported, or memory ran out.
    """
    options = checked_options(
        target,
        dims=dims,
        cpu=cpu,
        system=system,
        tf32=tf32,
        quantize=quantize,
        state=state,
        extensions=extensions,
    )
    threads, seed = checked_threads(threads), checked_seed(seed)
    externs = {} if externs is None else externs
    if not isinstance(externs, Mapping):  # pyright: ignore[reportUnnecessaryIsInstance]
        raise CompileError("externs is a mapping from names to functions")
    if _is_traced(source):
        threads = threads or checked_threads(source.threads)
        externs = {**source.trace.externs, **externs}
    program = _program_of(source)
    if isinstance(program, Path) and program.suffix.lower() == SUFFIX:
        if options != Options(target):
            raise CompileError(
                f"{program} is already compiled, so it takes no extensions, dims, cpu, system,"
                " tf32, quantize or state"
            )
        model = load(program, threads, externs, seed=seed)
        if target == "cuda" and artifact_of(model).device is None:
            raise CompileError(f"{program} is already compiled, for the CPU")
        return model
    if target == "cuda":
        from anyshape.runtime.cuda.driver import current_device

        # If there is no GPU, that is said before the compile and not after it.
        current_device()
    return _Compile(
        source if _is_traced(source) else program, options, cache, threads, externs, seed
    ).model()


@delaying_forks()
def lower(
    source: str | os.PathLike[str] | bytes | onnx.ModelProto | ModuleOp | Program,
    target: str = "cpu",
    *,
    stop_at: str = "kernel",
    after_pass: Callable[[str, ModuleOp, float], object] | None = None,
    dims: Mapping[str, int] | None = None,
    cpu: str | None = None,
    system: str | None = None,
    quantize: str | None = None,
    state: Mapping[str, str | int] | None = None,
    extensions: Iterable[Extension] = (),
) -> ModuleOp:
    """Runs the passes of a compile, and gives the module, which `compile` can take from there.

    It needs no GPU for the target "cuda". The arguments that are not listed are as for `compile`.

    Args:
        stop_at: "relax", "te", "fused", "shape_heap", "memory" or "kernel".
        after_pass: is given each pass's name, the module as that left it, and the seconds it took.
    """
    from anyshape.extension import checked_level

    options = checked_options(
        target,
        dims=dims,
        cpu=cpu,
        system=system,
        quantize=quantize,
        state=state,
        extensions=extensions,
    )
    level = checked_level(stop_at)
    if after_pass is not None and not callable(after_pass):
        raise CompileError(f"after_pass is a function, not {after_pass!r}")
    with _lowered(source, options, level, after_pass) as module:
        return module


@delaying_forks()
def available_targets() -> tuple[str, ...]:
    """Gives the targets whose models can run here: "cpu", and "cuda" if there is a usable GPU."""
    from anyshape.runtime.cuda.driver import current_device

    try:
        current_device()
    except CompileError:
        return ("cpu",)
    return "cpu", "cuda"


@delaying_forks()
def llvm_ir(
    source: str | os.PathLike[str] | bytes | onnx.ModelProto | ModuleOp | Program,
    target: str = "cpu",
    *,
    dims: Mapping[str, int] | None = None,
    cpu: str | None = None,
    system: str | None = None,
    quantize: str | None = None,
    state: Mapping[str, str | int] | None = None,
    extensions: Iterable[Extension] = (),
) -> str:
    """Gives the LLVM IR of a compile, as one module. For "cuda", it is that of the host code.

    The arguments are as for `lower`.
    """
    from anyshape import pipeline

    options = checked_options(
        target,
        dims=dims,
        cpu=cpu,
        system=system,
        quantize=quantize,
        state=state,
        extensions=extensions,
    )
    with _lowered(source, options) as module:
        return pipeline.backend_of(module).llvm_ir(module)


@delaying_forks()
def assembly(
    source: str | os.PathLike[str] | bytes | onnx.ModelProto | ModuleOp | Program,
    target: str = "cpu",
    *,
    dims: Mapping[str, int] | None = None,
    cpu: str | None = None,
    system: str | None = None,
    quantize: str | None = None,
    state: Mapping[str, str | int] | None = None,
    extensions: Iterable[Extension] = (),
) -> str:
    """Gives the assembly of the code that a compile makes. For "cuda", it is the kernels' PTX.

    The arguments are as for `lower`.
    """
    from anyshape import pipeline

    options = checked_options(
        target,
        dims=dims,
        cpu=cpu,
        system=system,
        quantize=quantize,
        state=state,
        extensions=extensions,
    )
    with _lowered(source, options) as module:
        return pipeline.backend_of(module).assembly(module)


@contextmanager
def _lowered(
    source: object,
    options: Options,
    level: str = "kernel",
    after_pass: Callable[[str, ModuleOp, float], object] | None = None,
) -> Generator[ModuleOp]:
    """Gives the module at `level`. What the caller then does with it fails in the same terms."""
    from anyshape import pipeline
    from anyshape.driver.building import read_module

    with reporting_no_memory("lower the program"), pipeline.limited_nesting():
        module = read_module(_program_of(_made(source)), options)
        pipeline.lower(module, stop_at=level, extensions=options.extensions, after=after_pass)
        yield module


def _program_of(source: Any) -> object:
    """Gives a `Path` for every kind of path, and the module of a traced function."""
    if not is_mlir_text(source) and isinstance(source, str | os.PathLike):
        return Path(os.fsdecode(source))  # pyright: ignore[reportUnknownArgumentType]
    if isinstance(source, bytearray | memoryview):
        return bytes(source)  # pyright: ignore[reportUnknownArgumentType]
    return source.module if _is_traced(source) else source


def _made(source: object) -> object:
    """Gives what a `Deferred` makes, and any other source as it is."""
    if not isinstance(source, Deferred):
        return source
    made = source.make()
    if not _is_traced(made) and (kind := type(made).__name__) != "ModuleOp":
        raise CompileError(f"a Deferred makes a traced function or a module, not a {kind}")
    return made


def _stamps_when_opened(source: object) -> dict[Path, str]:
    """Gives the stamps of the files whose headers say where the weights of `source` lie."""
    if _is_traced(source):
        return {Path(path): stamp for path, stamp in source.trace.files}
    return {source.absolute(): file_stamp(source)} if isinstance(source, Path) else {}


def _require_unchanged(stamps: Mapping[Path, str], earlier: Mapping[Path, str]) -> None:
    """Refuses weights that may have been read from another file than their places were."""
    for path, stamp in stamps.items():
        if file_stamp(path) != earlier.get(path, stamp):
            raise CompileError(f"{path} has changed during the compile")


def _is_traced(source: object) -> TypeGuard[Program]:
    """Tells without importing the tracer: if nothing has, there are no traced functions."""
    tracer = sys.modules.get("anyshape.frontend.python.program")
    return tracer is not None and isinstance(source, tracer.Program)


@dataclass(frozen=True)
class _Compile:
    """The checked arguments of one compile."""

    source: Any
    options: Options
    uses_cache: bool
    threads: int | None
    externs: Mapping[str, Any]
    seed: int | None

    def model(self) -> Model:
        """Compiles now, or at each call's ranks if the program leaves some open."""
        try:
            return self._compiled()
        except UnknownRankError as error:
            if self.options.state:
                raise CompileError(f"a model with state needs all its ranks: {error}") from None
            from anyshape.lowering.target import Target

            if obstacle(Target.named(self.options.cpu, self.options.system).processor):
                raise CompileError(
                    f"a model for another machine needs all its ranks: {error}"
                ) from None
            versions = Variants.of(self.source, replace(self, source=None).at_ranks)
            return ModelByRank(error.signature, versions)

    def _compiled(self) -> Model:
        entry = CacheEntry(_program_of(self.source), self.options) if self.uses_cache else None
        if entry is not None and (artifact := entry.read()) is not None:
            return self._loaded(artifact)
        from anyshape.driver.progress import Progress

        with collector_paused(), Progress() as progress:
            progress("reading the program")
            from anyshape.driver.building import build, weight_files

            opened = _stamps_when_opened(source := _made(self.source))
            built = build(_program_of(source), self.options, progress)
            progress("computing the constants")
            # The weights can then take the room of the compiler's garbage.
            if built.has_large_weights:
                return_memory()
            model = self._loaded(self._with_weights(built))
            _require_unchanged(built.stamps, opened)
            if built.has_large_weights:
                return_memory()
            if entry is not None and entry.is_usable and built.is_repeatable:
                progress("writing to the cache")
                # The source may have been removed or rewritten since it was read.
                with suppress(OSError, ValueError, CompileError, MemoryError):
                    entry.write(artifact_of(model), weight_files(self.source, set(built.stamps)))
        return model

    def _with_weights(self, built: Built) -> Artifact:
        """Gives code for another machine its weights. Code for this one gets them as it loads."""
        if obstacle(built.artifact.processor) is None:
            return built.artifact
        constants = []
        if built.initializer:
            threads, seed = self.threads or usable_cores(), seed_or_random(self.seed)
            constants = compute_constants(built.initializer, threads, self.externs, seed)
        return with_weights(built.artifact, constants)

    def _loaded(self, artifact: Artifact) -> Model:
        variants = None
        if artifact.main.optional and not self.options.given and _is_onnx(self.source):
            variants = Variants.of(self.source, replace(self, source=None).variant)
        return Model(artifact, self.threads, self.externs, self.seed, variants)

    @reporting_no_memory("compile the program")
    def variant(self, source: Any, given: Given) -> Model:
        options = replace(self.options, given=tuple(sorted(given)))
        return replace(self, source=source, options=options).model()

    @reporting_no_memory("compile the program")
    def at_ranks(self, source: Any, ranks: Ranks) -> Model:
        from anyshape.library.control import MisfitError

        options = replace(self.options, ranks=(*self.options.ranks, *ranks))
        try:
            return replace(self, source=source, options=options).model()
        except MisfitError as error:
            raise InputError(f"the model cannot take {describe(ranks)}: {error}") from None


def _is_onnx(source: object) -> bool:
    """Tells ONNX from a module made of it, whose optional inputs are constants for good."""
    if isinstance(source, Path):
        return source.suffix.lower() not in (".mlir", ".pt2")
    return isinstance(source, bytes) or type(source).__name__ == "ModelProto"
