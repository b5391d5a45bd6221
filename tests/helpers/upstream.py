"""Takes programs out through `-t linalg`, and runs the text."""

import shutil
import subprocess
from io import StringIO
from pathlib import Path

import numpy as np
import pytest

import anyshape
from anyshape.dialects.registry import new_context
from anyshape.frontend.sources import read_bytes, read_source
from anyshape.tools.universe import Linalg

MLIR_OPT = shutil.which("mlir-opt")
needs_mlir_opt = pytest.mark.skipif(MLIR_OPT is None, reason="mlir-opt is not installed")

_IREE_FLAGS = [
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
    "--iree-input-demote-f64-to-f32=false",
    "--mlir-disable-threading",
]


def linalg_text(source):
    Linalg().emit(new_context(), read_source(source), text := StringIO())
    return text.getvalue()


def verify_upstream(text):
    done = subprocess.run([MLIR_OPT, "-o", "/dev/null"], input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[:2000]


class Iree:
    """A module, given as text or as a path, as IREE compiles it for this CPU."""

    ERROR = RuntimeError

    def __init__(self, source, *flags):
        compiler, runtime = map(pytest.importorskip, ("iree.compiler", "iree.runtime"))
        is_file = isinstance(source, Path)
        compile = compiler.compile_file if is_file else compiler.compile_str
        binary = compile(str(source), extra_args=[*_IREE_FLAGS, *flags])
        config = runtime.Config("local-sync")
        module = runtime.VmModule.copy_buffer(config.vm_instance, binary)
        (entry,) = (name for name in module.function_names if not name.startswith("__"))
        self._entry = runtime.load_vm_module(module, config)[entry]

    def __call__(self, *arrays):
        """Gives a list of the results."""
        results = self._entry(*arrays)
        return [
            np.array(x.to_host()) for x in (results if isinstance(results, tuple) else [results])
        ]


class ReadBack:
    """The same, as we compile it ourselves."""

    ERROR = anyshape.InputError

    def __init__(self, source):
        module = source if isinstance(source, Path) else read_bytes(source.encode(), "mlir", None)
        self._model = anyshape.compile(module, threads=1)

    def __call__(self, *arrays):
        results = self._model(*arrays)
        return list(results) if isinstance(results, tuple) else [results]


RUNNERS = {"iree": Iree, "read_back": ReadBack}
