"""A dynamic-shape tensor compiler: compile once, run native code at any shape."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from anyshape import driver as driver  # It notes the time of this import, for the cache.
from anyshape.runtime.errors import CompileError, Error, InputError
from anyshape.runtime.forks import delaying_forks

if TYPE_CHECKING:
    from anyshape import ir, ops, te
    from anyshape.checkpoint import Checkpoint
    from anyshape.compiler import assembly, available_targets, compile, llvm_ir, lower
    from anyshape.driver.deferred import Deferred
    from anyshape.extension import Extension
    from anyshape.runtime.cancellation import Cancellation
    from anyshape.runtime.model import Model, load
    from anyshape.runtime.state import State
    from anyshape.tracing import Function, function

__all__ = [
    "Cancellation",
    "Checkpoint",
    "CompileError",
    "Deferred",
    "Error",
    "Extension",
    "Function",
    "InputError",
    "Model",
    "State",
    "assembly",
    "available_targets",
    "compile",
    "function",
    "ir",
    "llvm_ir",
    "load",
    "lower",
    "ops",
    "te",
]

# Imported on first use, so that running a model never loads the compiler.
_HOMES = {
    "available_targets": "anyshape.compiler",
    "Cancellation": "anyshape.runtime.cancellation",
    "Checkpoint": "anyshape.checkpoint",
    "Deferred": "anyshape.driver.deferred",
    "compile": "anyshape.compiler",
    "lower": "anyshape.compiler",
    "llvm_ir": "anyshape.compiler",
    "assembly": "anyshape.compiler",
    "Extension": "anyshape.extension",
    "function": "anyshape.tracing",
    "Function": "anyshape.tracing",
    "load": "anyshape.runtime.model",
    "Model": "anyshape.runtime.model",
    "State": "anyshape.runtime.state",
}
_MODULES = ("ir", "llm", "onnx_backend", "onnxruntime", "ops", "profiling", "te")


def __getattr__(name: str) -> Any:
    if name not in _HOMES and name not in _MODULES:
        raise AttributeError(f"module 'anyshape' has no attribute {name!r}")
    with delaying_forks():
        if name in _MODULES:
            return import_module(f"anyshape.{name}")
        return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
