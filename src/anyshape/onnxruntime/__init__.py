"""ONNX Runtime's Python interface, on anyshape: `import anyshape.onnxruntime as ort`."""

from typing import Any

from anyshape.onnxruntime.capi import onnxruntime_pybind11_state as _state  # noqa: F401  # pyright: ignore[reportUnusedImport]
from anyshape.onnxruntime.description import ModelMetadata, NodeArg
from anyshape.onnxruntime.options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from anyshape.onnxruntime.providers import get_all_providers, get_available_providers, get_device
from anyshape.onnxruntime.session import InferenceSession, set_seed
from anyshape.onnxruntime.values import IOBinding, OrtValue

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "get_version_string",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_seed",
]

__version__ = "1.32.0"
"""The release of ONNX Runtime that this follows, since clients choose what to call by it."""


def get_version_string() -> str:
    return __version__


def _accept(*_: Any, **__: Any) -> None:
    """Does nothing: there is no log, no telemetry, and no library to load ahead."""


disable_telemetry_events = enable_telemetry_events = preload_dlls = _accept
set_default_logger_severity = set_default_logger_verbosity = _accept
