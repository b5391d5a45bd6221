"""The other runtimes, each as a function from a model's file to something that runs it."""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
from models import Feeds

Runner = Callable[[Feeds], list[np.ndarray]]
PACKAGES = {
    "onnxruntime": "onnxruntime",
    "openvino": "openvino",
    "tvm": "apache-tvm",
    "iree": "iree-base-compiler",
}
_IREE_SECONDS = 600


def versions() -> dict[str, str]:
    """Gives the versions of the peers that are installed."""
    installed = {item.name.replace("_", "-"): item.version for item in metadata.distributions()}
    return {peer: installed[name] for peer, name in PACKAGES.items() if name in installed}


def load_openvino(path: Path, threads: int) -> Runner:
    """`pip install --no-deps openvino` leaves its telemetry out."""
    import openvino

    options = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads}
    request = openvino.Core().compile_model(path, "CPU", options).create_infer_request()

    def run(feeds: Feeds) -> list[np.ndarray]:
        return list(request.infer(feeds, share_inputs=True).values())

    return run


def load_tvm(path: Path, threads: int) -> Runner:
    import tvm

    machine, names = _tvm_machine(path)
    tvm.get_global_func("runtime.config_threadpool")(1, threads)

    def run(feeds: Feeds) -> list[np.ndarray]:
        results = machine["main"](*(tvm.runtime.tensor(feeds[name]) for name in names))
        return [item.numpy() for item in ([results] if hasattr(results, "numpy") else results)]

    return run


@cache
def _tvm_machine(path: Path) -> tuple[Any, list[str]]:
    import llvmlite.binding as llvm
    import onnx
    import tvm
    from tvm.relax.frontend.onnx import from_onnx

    target = tvm.target.Target({"kind": "llvm", "mcpu": llvm.get_host_cpu_name()})
    model = onnx.load(path)
    executable = tvm.compile(from_onnx(model), target)
    return tvm.relax.VirtualMachine(executable, tvm.cpu()), [i.name for i in model.graph.input]


def load_iree(path: Path, threads: int) -> Runner:
    import onnx

    function = iree_function(path, threads)
    names = [item.name for item in onnx.load(path, load_external_data=False).graph.input]

    def run(feeds: Feeds) -> list[np.ndarray]:
        return list(function(*(feeds[name] for name in names)))

    return run


def iree_function(path: Path, threads: int) -> Callable[..., tuple[np.ndarray, ...]]:
    """Loads an ONNX or MLIR file in IREE, which takes all the cores if given more than one."""
    from iree import runtime

    driver = "local-sync" if threads == 1 else "local-task"
    module = runtime.load_vm_flatbuffer(compile_with_iree(path), driver=driver)
    entry = next(
        name for name in module.vm_module.function_names if name[0] != "_" and "$" not in name
    )
    function = module[entry]

    def call(*arrays: np.ndarray) -> tuple[np.ndarray, ...]:
        results = function(*arrays)
        return tuple(x.to_host() for x in (results if isinstance(results, tuple) else [results]))

    return call


@cache
def compile_with_iree(path: Path) -> bytes:
    target = [
        "--iree-hal-target-device=local",
        "--iree-hal-local-target-device-backends=llvm-cpu",
        "--iree-llvmcpu-target-cpu=host",
    ]
    with tempfile.TemporaryDirectory() as folder:
        source = path if path.suffix == ".mlir" else _imported(path, Path(folder))
        _run_iree_tool(
            "iree-compile", source, *target, "-o", compiled := Path(folder, "model.vmfb")
        )
        return compiled.read_bytes()


def lower_to_linalg(path: Path, output: Path) -> None:
    """Takes an ONNX model through torch-mlir's pipelines, which come with IREE."""
    pipelines = (
        "torch-onnx-to-torch-backend-pipeline,torch-backend-to-linalg-on-tensors-backend-pipeline"
    )
    with tempfile.TemporaryDirectory() as folder:
        source = _imported(path, Path(folder))
        _run_iree_tool(
            "iree-opt", source, f"--pass-pipeline=builtin.module({pipelines})", "-o", output
        )


def _imported(path: Path, folder: Path) -> Path:
    imported = folder / "model.mlir"
    _run_iree_tool("iree-import-onnx", path, "--opset-version", _opset(path), "-o", imported)
    return imported


def _run_iree_tool(name: str, *arguments: str | Path) -> None:
    command = [Path(sys.executable).parent / name, *arguments]
    subprocess.run(command, check=True, capture_output=True, timeout=_IREE_SECONDS)


def _opset(path: Path) -> str:
    """Gives the model's opset, raised to 17, the oldest that IREE takes."""
    import onnx

    imports = onnx.load(path, load_external_data=False).opset_import
    return str(max(17, *(item.version for item in imports if not item.domain)))


LOADERS = {"openvino": load_openvino, "tvm": load_tvm, "iree": load_iree}
