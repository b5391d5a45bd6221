"""Other ways to run an ONNX model, and how far their results are from ours."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.external_data_helper

from anyshape.dialects.dim import format_dims
from anyshape.runtime.arrays import Array
from anyshape.runtime.errors import Error, InputError
from anyshape.tools.onnx_files import load_graph


@dataclass(frozen=True)
class Oracle:
    name: str
    _run: Callable[[None, Mapping[str, Array]], Any]

    @staticmethod
    def of(model: onnx.ModelProto, folder: Path) -> Oracle:
        """Prefers ONNX Runtime, if it is there and takes the model. Weights are in `folder`."""
        try:
            return _onnx_runtime(model, folder)
        except ImportError:
            why = "ONNX Runtime is not installed"
        except Exception as error:  # Its errors have no common base.
            why = f"ONNX Runtime refuses the model: {_gist(error)}"
        try:
            return Oracle(f"onnx.reference ({why})", _reference(model, folder).run)
        except Exception as error:
            raise Error(f"{why}, and onnx.reference fails: {_gist(error)}") from None

    def run(self, feeds: Mapping[str, Array]) -> list[Array]:
        try:
            with np.errstate(all="ignore"):
                return [np.asarray(result) for result in self._run(None, feeds)]
        except Exception as error:
            raise InputError(_gist(error)) from None


def _onnx_runtime(model: onnx.ModelProto, folder: Path) -> Oracle:
    runtime, options = _runtime_and_options()
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_session_config_entry(
        "session.model_external_initializers_file_folder_path", str(folder)
    )
    session = runtime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    return Oracle(f"ONNX Runtime {runtime.__version__}", session.run)


def onnx_runtime_session(path: Path, threads: int) -> Any:
    """Opens a model for timing, at ONNX Runtime's default optimisation level."""
    try:
        runtime, options = _runtime_and_options()
    except ImportError:
        raise Error("--against onnxruntime needs `pip install onnxruntime`") from None
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    is_binary = path.suffix.lower() == ".onnx"
    source = str(path) if is_binary else load_graph(path).SerializeToString()
    try:
        return runtime.InferenceSession(source, options, ["CPUExecutionProvider"])
    except Exception as error:  # Its errors have no common base.
        raise Error(f"ONNX Runtime refuses the model: {error}") from None


def _runtime_and_options() -> tuple[Any, Any]:
    runtime = import_module("onnxruntime")
    options = runtime.SessionOptions()
    options.log_severity_level = 4
    return runtime, options


def _reference(model: onnx.ModelProto, folder: Path) -> Any:
    whole = deepcopy(model)
    onnx.external_data_helper.load_external_data_for_model(whole, str(folder))
    return import_module("onnx.reference").ReferenceEvaluator(whole)


def _gist(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


def error_of(got: Array, want: Array) -> float:
    """Gives the largest difference, relative to the largest finite value. Integers must match."""
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return np.inf
    if want.dtype.kind in "biu":
        return 0 if np.array_equal(got, want) else np.inf
    got, want = got.astype(np.float64), want.astype(np.float64)
    finite = np.isfinite(got) & np.isfinite(want)
    if not np.array_equal(got[~finite], want[~finite], equal_nan=True):
        return np.inf
    difference = np.abs(got[finite] - want[finite]).max(initial=0)
    largest = np.abs(want[finite]).max(initial=0)
    return float(difference / largest if largest else difference)


def describe_difference(got: Array, want: Array) -> str:
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        ours, theirs = (f"{array.dtype}{format_dims(array.shape)}" for array in (got, want))
        return f"is {ours}, expected {theirs}"
    differs = (got != want) & ((got == got) | (want == want))
    with np.errstate(all="ignore"):
        gaps = np.abs(got.astype(np.float64) - want.astype(np.float64))
    worst = np.unravel_index(np.argmax(np.where(differs, gaps, -1)), got.shape)
    return f"has {got[worst]!s} at {format_dims(map(int, worst))}, expected {want[worst]!s}"
