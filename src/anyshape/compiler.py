"""`anyshape.compile`."""

from __future__ import annotations

import operator
import os
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from xdsl.dialects.builtin import ModuleOp

from anyshape import pipeline
from anyshape.dialects.diagnostics import verify
from anyshape.dialects.dim import Dim, Symbol, symbols_in
from anyshape.frontend.python.program import Program
from anyshape.frontend.sources import read_source
from anyshape.lowering.cpu.target import Target
from anyshape.lowering.llvm.module import build_artifact
from anyshape.lowering.signature import entry_function
from anyshape.runtime.errors import CompileError
from anyshape.runtime.model import Model
from anyshape.transforms.substitute_dims import substitute_dims

if TYPE_CHECKING:
    import onnx

MAX_THREADS = 1024


def compile(
    source: str | os.PathLike[str] | onnx.ModelProto | ModuleOp | Program,
    target: str = "cpu",
    threads: int | None = None,
    dims: Mapping[str, int] | None = None,
    externs: Mapping[str, Callable[..., Any]] | None = None,
    cache: bool = True,
) -> Model:
    """Compiles a program once, for every size of its symbols.

    Args:
        source: a `.mlir`, `.onnx` or `.onnxtxt` file, an ONNX model, an xDSL module, which is
            left as it is, or a traced function, whose own `threads` and `externs` are the defaults.
        target: "cpu", this machine's processor.
        threads: how many threads a call may use; by default, the cores that this process may use.
        dims: sizes to fix for some of the entry's symbols, as in `{"batch_size": 1}`.
        externs: a Python callable or a C function for each packed function that the program calls.
        cache: whether a compile cache may be used. There is none so far, so it changes nothing.

    Raises:
        CompileError: the program or its file is wrong, or is not supported.
    """
    if target != "cpu":
        raise CompileError(f"there is no target {target!r}; the only one is 'cpu'")
    if isinstance(source, Program):
        threads = source.threads if threads is None else threads
        externs = {**source.trace.externs, **(externs or {})}
        source = source.module
    if threads is not None:
        threads = _integer("threads", threads, 1, MAX_THREADS)
    with pipeline.limited_nesting():
        module = read_source(source)
        verify(module)
        _fix_dims(module, dims or {})
        pipeline.lower(module)
        artifact = build_artifact(module, Target.host())
    return Model(artifact, threads, externs or {})


def _fix_dims(module: ModuleOp, dims: Mapping[str, int]) -> None:
    entry = entry_function(module)
    types = [*entry.block.arg_types, *(type for op in entry.walk() for type in op.result_types)]
    types += [entry.where] if entry.where else []
    known = [symbol.name for symbol in symbols_in(*types)] if dims else []
    if dims and entry.lowered:
        raise CompileError("dims cannot be fixed in a module whose shapes are already lowered")
    if unknown := [name for name in dims if name not in known]:
        raise CompileError(
            f"there is no symbol {unknown[0]}; the model has {', '.join(known) or 'none'}"
        )
    sizes = {
        Symbol(name): Dim.of(_integer(name, size, 0, 2**63 - 1)) for name, size in dims.items()
    }
    substitute_dims(entry, sizes)


def _integer(name: str, value: Any, least: int, most: int) -> int:
    if not hasattr(value, "__index__") or not least <= operator.index(value) <= most:
        raise CompileError(f"{name} must be an integer from {least} to {most}, not {value!r}")
    return operator.index(value)
