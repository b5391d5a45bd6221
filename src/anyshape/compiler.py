"""`anyshape.compile`."""

from __future__ import annotations

import operator
import os
import sys
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeGuard

from anyshape.runtime.errors import CompileError
from anyshape.runtime.model import Model

if TYPE_CHECKING:
    import onnx
    from xdsl.dialects.builtin import ModuleOp

    from anyshape.frontend.python.program import Program

MAX_THREADS = 1024


def compile(
    source: str | os.PathLike[str] | onnx.ModelProto | ModuleOp | Program,
    target: str = "cpu",
    threads: int | None = None,
    dims: Mapping[str, int] | None = None,
    externs: Mapping[str, Callable[..., Any]] | None = None,
    cache: bool = True,
    *,
    cpu: str | None = None,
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
        cpu: a baseline such as "x86-64-v3", for a model that is saved and run on other machines.

    Raises:
        CompileError: the program or its file is wrong, or is not supported.
    """
    if target != "cpu":
        raise CompileError(f"there is no target {target!r}; the only one is 'cpu'")
    if _is_traced(source):
        threads = source.threads if threads is None else threads
        externs = {**source.trace.externs, **(externs or {})}
        source = source.module
    if threads is not None:
        threads = _integer("threads", threads, 1, MAX_THREADS)
    sizes = {name: _integer(name, size, 0, 2**63 - 1) for name, size in (dims or {}).items()}
    from anyshape.building import build

    return Model(build(source, sizes, cpu), threads, externs or {})


def _is_traced(source: object) -> TypeGuard[Program]:
    tracer = sys.modules.get("anyshape.frontend.python.program")
    return tracer is not None and isinstance(source, tracer.Program)


def _integer(name: str, value: Any, least: int, most: int) -> int:
    if not hasattr(value, "__index__") or not least <= operator.index(value) <= most:
        raise CompileError(f"{name} must be an integer from {least} to {most}, not {value!r}")
    return operator.index(value)
