"""Files that an earlier release saved must open for good. Never make those in saved/ again.

dense and forever are those of `deploy_support`, and externs is the program of that name in
docs/usage.md. The texts are what 0.1.0 printed for two examples, at two levels.
gpu was compiled on the emulator, so it holds LLVM IR in place of PTX. It is

    def lookup(ids: i64[n], a: f64[s, m, k], b: f64[s, k, p], negate: i1[]):
        found = (ops.asarray(np.arange(8, dtype=np.float32)) + 1)[ids]
        return ops.cond(negate, lambda: -found, lambda: found), a @ b
"""

import ctypes
import os
import pickle
import platform
import shutil
import signal
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from tests.helpers.deploy_support import check_dense
from tests.helpers.differential import whole_numbers
from tests.helpers.gpu_emulator import emulated
from tests.helpers.support import ROOT, run_python, signal_soon

import anyshape
from anyshape.runtime import abi, model_file

SAVED = ROOT / "tests" / "saved"

on_their_platform = pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="they hold x86-64 Linux code"
)


@on_their_platform
@pytest.mark.parametrize("threads", [1, 3])
def test_weights_threads_and_errors(threads):
    model = anyshape.load(SAVED / "dense.format1.anyshape", threads=threads)
    check_dense(model, rows=(3, 0, 5000, 5000))
    with pytest.raises(anyshape.InputError, match=r"x has shape \[1, 2\], expected \[n, 24\]"):
        model(whole_numbers(1, 2))


@on_their_platform
def test_a_pickle():
    check_dense(pickle.loads((SAVED / "dense.format1.pickle").read_bytes()))


@pytest.mark.parametrize("level", ["relax", "te"])
def test_text(level):
    assert anyshape.compile(SAVED / f"collatz.{level}.mlir")(5).tolist() == [5, 16, 8, 4, 2, 1]
    q, k, v = np.random.default_rng(0).standard_normal((3, 2, 5, 4), np.float32)
    weights = np.exp(q @ k.mT / 2)
    expected = weights / weights.sum(-1, keepdims=True) @ v
    got = anyshape.compile(SAVED / f"attention.{level}.mlir")(q, k, v)
    np.testing.assert_allclose(got, expected, atol=1e-5)


@on_their_platform
def test_externs_that_keep_their_arguments():
    kept = []
    externs = {
        "cumsum": lambda x, out: np.cumsum(x, out=out),
        "positive": lambda x: kept.append(x) or x[x > 0],
    }
    model = anyshape.load(SAVED / "externs.format1.anyshape", externs=externs)
    assert model(np.float32([1, -3, 5])).tolist() == [1, 3]
    assert model(np.float32([2, 2, 2])).tolist() == [2, 4, 6]
    assert [x.tolist() for x in kept] == [[1, -2, 3], [2, 4, 6]]


@on_their_platform
def test_ctrl_c_stops_a_call():
    model = anyshape.load(SAVED / "forever.format1.anyshape")
    assert not model(False)
    with pytest.raises(KeyboardInterrupt), signal_soon(signal.default_int_handler):
        model(np.array(True))
    assert not model(False)


@on_their_platform
def test_a_gpu_model_launches_multiplies_branches_and_reports():
    with emulated() as gpu:
        model = anyshape.load(SAVED / "gpu.format1.anyshape")
        for batch, negate in (1, False), (2, True):
            a, b = np.float64(whole_numbers(batch, 5, 7)), np.float64(whole_numbers(batch, 7, 3))
            with pytest.raises(anyshape.InputError, match=r"lookup.py:3.*index 8 is out of range"):
                model(np.array([8]), a, b, np.array(negate))
            found, product = model(np.array([7, 0]), a, b, np.array(negate))
            assert found.tolist() == ([-8, -1] if negate else [8, 1])
            np.testing.assert_array_equal(product, a @ b)
        assert set(gpu.products) == {(1, 3, 5, 7), (2, 3, 5, 7)}


@on_their_platform
def test_they_all_run_after_the_context_gains_a_field(tmp_path):
    package = shutil.copytree(Path(anyshape.__file__).parent, tmp_path / "anyshape")
    source, end = package / "runtime" / "abi.py", "# New fields go here, for any target."
    source.write_text(source.read_text().replace(end, '("added", c_int64 * 3),'))
    script = f"""
import ctypes, pytest, anyshape.runtime.abi as abi
assert ctypes.sizeof(abi.Context) == {ctypes.sizeof(abi.Context) + 24}
raise SystemExit(pytest.main([{__file__!r}, "-p", "no:cacheprovider", "-k", "not gains_a_field"]))
"""
    assert "passed" in run_python(script, env=os.environ | {"PYTHONPATH": str(tmp_path)})


@on_their_platform
def test_a_gpu_model_that_needs_a_larger_context_is_refused(tmp_path):
    artifact = model_file.read(SAVED / "gpu.format1.anyshape")
    later = replace(artifact, context_size=ctypes.sizeof(abi.Context) + 8)
    model_file.save(later, tmp_path / "later.anyshape")
    with emulated(), pytest.raises(anyshape.CompileError, match="needs another release"):
        anyshape.load(tmp_path / "later.anyshape")


def test_what_the_runtime_reads_and_writes_stays_where_it_is():
    promised = {
        abi.Context: {
            "weights": 0,
            "externs": 8,
            "pool": 16,
            "stack_limit": 24,
            "stack_end": 32,
            "borrowed": 56,
            "message": 88,
            "allocate_result": 4192,
            "cancel": 4200,
            "poll": 4208,
            "seed": 4224,
            "draws": 4232,
            "cuLaunchKernel": 4240,
            "kernels": 4312,
            "blas_status": 4396,
        },
        abi.Block: {"capacity": 16, "references": 24, "adopted": 40},
    }
    for layout, offsets in promised.items():
        assert {name: getattr(layout, name).offset for name in offsets} == offsets
    assert (abi.BLOCK_HEADER, abi.MAX_RANK, abi.Status.BAD_INPUT) == (64, 32, 1)
