"""Runs tests on a GPU, real or emulated, and finds ptxas."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from dataclasses import replace
from importlib.metadata import PackageNotFoundError, files
from pathlib import Path

import numpy as np
import pytest
from tests.helpers.gpu_emulator import emulated

import anyshape
from anyshape import compiler, pipeline
from anyshape.frontend.sources import read_source
from anyshape.lowering.cuda.backend import CUDA
from anyshape.runtime.cuda.driver import current_device
from anyshape.runtime.fast_call import decline

ARCHITECTURES = ("sm_80", "sm_90")


def require_gpu():
    try:
        return current_device()
    except anyshape.CompileError as error:
        pytest.skip(str(error))


@contextmanager
def gpu_of(kind):
    """Gives the emulator, or None for the real device."""
    if kind == "emulator":
        with emulated() as emulator:
            yield emulator
    else:
        require_gpu()
        yield None


def ptx_for(source):
    module = read_source(getattr(source, "module", source))
    CUDA.mark(module)
    pipeline.lower(module)
    return CUDA.assembly(module)


def find_ptxas():
    try:
        packaged = [path.locate() for path in files("nvidia-cuda-nvcc") if path.name == "ptxas"]
    except PackageNotFoundError:
        packaged = []
    return next(iter(packaged), None) or shutil.which("ptxas")


def assemble(ptx, architecture):
    """What ptxas reports of each kernel. It raises if ptxas refuses one."""
    with tempfile.TemporaryDirectory() as folder:
        (source := Path(folder, "model.ptx")).write_text(ptx)
        command = [find_ptxas(), "--verbose", f"-arch={architecture}", source, "-o", os.devnull]
        result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stderr


def assert_close(got, want, what=""):
    """Sums come out in another order, so floats may differ by a part of the largest of them."""
    if isinstance(want, tuple | list):
        assert len(got) == len(want), what
        for pair in zip(got, want, strict=True):
            assert_close(*pair, what)
        return
    got, want = np.asarray(got), np.asarray(want)
    assert (got.dtype, got.shape) == (want.dtype, want.shape), what
    if got.dtype.kind not in "fV":
        np.testing.assert_array_equal(got, want, err_msg=what)
        return
    tolerance = {2: 2e-2, 4: 1e-4, 8: 1e-10}[got.itemsize]
    got, want = got.astype(np.float64), want.astype(np.float64)
    largest = np.abs(want[np.isfinite(want)]).max(initial=1e-2)
    np.testing.assert_allclose(got, want, tolerance, tolerance * largest, err_msg=what)


class _Both:
    """Gives the GPU's results or its error, once it has seen the CPU give the same."""

    fast = staticmethod(decline)

    def __init__(self, on_gpu, on_cpu):
        self._on_gpu, self._on_cpu = on_gpu, on_cpu

    artifact = property(lambda self: self._on_gpu.artifact)

    def run(self, values, cancellation):
        try:
            expected = self._on_cpu.run(values, cancellation)
        except anyshape.InputError:
            self._on_gpu.run(values, cancellation)
            pytest.fail("only the CPU refuses this call")
        assert_close(results := self._on_gpu.run(values, cancellation), expected)
        return results


def compile_for_both(patch):
    """Makes every compile for the CPU one for the GPU too."""
    plain = compiler._Compile.model

    def model(self):
        if self.options.target != "cpu":
            return plain(self)
        self = replace(self, seed=int.from_bytes(os.urandom(8)) if self.seed is None else self.seed)
        on_gpu = plain(replace(self, options=replace(self.options, target="cuda")))
        # A function that is called from the model may count its calls, and a model with open
        # ranks has no code yet.
        if not self.externs and hasattr(on_gpu, "_function"):
            on_gpu._function = _Both(on_gpu._function, plain(self)._function)
        return on_gpu

    patch.setattr(compiler._Compile, "model", model)
