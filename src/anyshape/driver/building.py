"""From a program to object code. A compile that hits the cache never imports this."""

from __future__ import annotations

import gc
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp, StringAttr, SymbolRefAttr

from anyshape import pipeline
from anyshape.dialects import relax
from anyshape.dialects.diagnostics import verify
from anyshape.dialects.dim import Dim, Symbol, symbols_in
from anyshape.dialects.function import functions
from anyshape.dialects.names import NameTable
from anyshape.dialects.registry import foreign_ops
from anyshape.driver.deferred import Deferred
from anyshape.driver.options import Options
from anyshape.frontend.sources import read_source
from anyshape.frontend.text import format_of
from anyshape.lowering.cpu.quantize_weights import QUANTIZE
from anyshape.lowering.llvm.module import emit_module
from anyshape.lowering.llvm.worker import Worker
from anyshape.lowering.scheduling import KernelWatcher
from anyshape.lowering.signature import declared_symbols, entry_function
from anyshape.lowering.split_initializer import split_initializer
from anyshape.lowering.state_signature import declare_state, state_slots
from anyshape.lowering.target import CPU, SYSTEM, Target
from anyshape.runtime.artifact import Artifact
from anyshape.runtime.errors import CompileError
from anyshape.runtime.jit import obstacle
from anyshape.runtime.weights import file_stamp
from anyshape.transforms.substitute_dims import substitute_dims

_LARGE_WEIGHTS = 16 << 20


class Built(NamedTuple):
    artifact: Artifact
    stamps: dict[Path, str]
    """The files that its constants lie in, each with its stamp when the program had been read."""
    is_repeatable: bool
    """False if the program has its own initializer, which may call externs or random ops, or has
    another package's op, whose source may be edited."""
    has_large_weights: bool
    initializer: Artifact | None
    """If this machine cannot run `artifact`, the code that computes its constants here."""


def build(source: object, options: Options, progress: Callable[[str], None]) -> Built:
    worker = Worker()
    try:
        with pipeline.limited_nesting():
            finish = _start(source, options, progress, worker)
            if worker.is_running:
                # The module is garbage by now, and Python would otherwise only wait for LLVM.
                gc.collect(0)
            return finish()
    finally:
        worker.abandon()


def _start(
    source: object, options: Options, progress: Callable[[str], None], worker: Worker
) -> Callable[[], Built]:
    """Does all that needs the module. What it gives waits for LLVM."""
    module = read_module(source, options)
    stamps = {path: file_stamp(path) for path in constant_files(module)}
    has_initializer = any(op.initializer for op in functions(module, relax.FuncOp).values())
    is_repeatable = not (has_initializer or foreign_ops(module))
    constants = (op for op in module.walk() if type(op) is relax.ConstantOp)
    weights = sum(op.result.type.nbytes.offset for op in constants)
    backend, initializer = pipeline.backend_of(module), None

    def lower(on_kernel: KernelWatcher | None) -> None:
        pipeline.lower(module, extensions=options.extensions, before=progress, on_kernel=on_kernel)
        progress("generating code")

    if (reason := obstacle(Target.of(module).processor)) is None:
        artifact = backend.build(module, lower, worker, tf32=options.tf32)
    elif options.target == "cpu":
        lower(None)
        if (split := split_initializer(module)) is not None:
            initializer = emit_module(split).artifact()
        artifact = backend.build(module, lambda _: None, worker, tf32=False)
    else:
        raise CompileError(f"a model for a GPU must be able to run where it is compiled: {reason}")
    return lambda: Built(artifact(), stamps, is_repeatable, weights >= _LARGE_WEIGHTS, initializer)


def read_module(source: object, options: Options) -> ModuleOp:
    """Reads and verifies the program, and adds the options that travel in a module."""
    ops = [op for extension in options.extensions for op in extension.ops]
    module = read_source(source, options.given, dict(options.dims), ops, dict(options.ranks))
    verify(module)
    _fix_dims(module, dict(options.dims))
    declare_state(entry := entry_function(module), options.state)
    if state_slots(entry) and options.target != "cpu":
        raise CompileError("state is for the target 'cpu'; on a GPU, pass each next value back in")
    if options.cpu is not None:
        module.attributes[CPU] = StringAttr(options.cpu)
    if options.system is not None:
        module.attributes[SYSTEM] = StringAttr(options.system)
    if options.quantize is not None:
        module.attributes[QUANTIZE] = StringAttr(options.quantize)
    pipeline.BACKENDS[options.target].mark(module)
    if (bound := pipeline.backend_of(module).name) != options.target:
        raise CompileError(f"this module is for a GPU; compile it with the target {bound!r}")
    return module


def constant_files(module: ModuleOp) -> set[Path]:
    values = (op.value for op in module.walk() if type(op) is relax.ConstantOp)
    return {Path(value.data.path) for value in values if isinstance(value, relax.FileAttr)}


def weight_files(source: object, constants: set[Path]) -> set[Path]:
    """Finds the other files that a program is read from, given its `constant_files`."""
    if isinstance(source, Deferred):
        return constants | set(source.present_files())
    if not isinstance(source, Path):
        return constants
    if format_of(source) in ("onnx", "onnxtxt"):
        from anyshape.frontend.onnx import external_files

        constants = constants | set(map(Path, external_files(source)))
    return constants - {source.absolute()}


def _fix_dims(module: ModuleOp, dims: Mapping[str, int]) -> None:
    entry = entry_function(module)
    if not dims:
        return
    if entry.lowered:
        raise CompileError("dims cannot be fixed in a module whose shapes are already lowered")
    types = [*entry.block.arg_types, *(type for op in entry.walk() for type in op.result_types)]
    types += [entry.where] if entry.where else []
    known = [symbol.name for symbol in symbols_in(*types)]
    if unknown := [name for name in dims if name not in known]:
        shown = [symbol.name for symbol in declared_symbols(entry)] if entry.declared else known
        raise CompileError(
            f"there is no symbol {unknown[0]}; the model has {', '.join(shown) or 'none'}"
        )
    _redirect_recursion(module, entry)
    substitute_dims(entry, {Symbol(name): Dim.of(size) for name, size in dims.items()})


def _redirect_recursion(module: ModuleOp, entry: relax.FuncOp) -> None:
    """Sends the program's own calls of the entry to a private copy, which takes any size."""
    calls = (op for op in module.walk() if isinstance(op, relax.CallOp))
    if recursive := [op for op in calls if op.callee.string_value() == entry.symbol]:
        name = NameTable(module).symbol(entry.symbol)
        for call in recursive:
            call.callee = SymbolRefAttr(name)
        copy = entry.clone()
        copy.sym_name, copy.sym_visibility = StringAttr(name), relax.PRIVATE
        module.body.block.add_op(copy)
