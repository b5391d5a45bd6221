"""A large model's code is several object files, which LLVM makes on a thread of its own."""

import shutil
import subprocess
import sys
import threading

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from tests.helpers.deploy_support import check_dense, write_dense
from tests.helpers.differential import whole_numbers
from tests.helpers.onnx_models import onnx_model

import anyshape
from anyshape.dialects import kernel
from anyshape.dialects.function import functions
from anyshape.lowering.export.library import export_library
from anyshape.lowering.llvm import generator, worker
from anyshape.runtime.model import artifact_of


@pytest.fixture(autouse=True)
def one_part_for_each_kernel(monkeypatch):
    monkeypatch.setattr(generator, "_PART_INSTRUCTIONS", 1)
    monkeypatch.setattr(worker, "usable_cores", lambda: 2)
    before = threading.active_count(), sys.getswitchinterval()
    yield
    assert (threading.active_count(), sys.getswitchinterval()) == before


def test_parts_link_in_the_process_and_from_a_file(tmp_path):
    model = anyshape.compile(write_dense(tmp_path))
    assert len(artifact_of(model).kernel_code) > 2
    check_dense(model)
    model.save(tmp_path / "m.anyshape")
    check_dense(anyshape.load(tmp_path / "m.anyshape"))


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("cc"), reason="needs Linux and cc")
def test_two_models_in_parts_link_into_one_program(tmp_path):
    artifact = artifact_of(anyshape.compile(write_dense(tmp_path)))
    for name in "ab":
        export_library(artifact, tmp_path / f"{name}.o", name)
    (tmp_path / "main.c").write_text("int main(void) { return 0; }")
    subprocess.run(["cc", "main.c", "a.o", "b.o", "-lm", "-pthread"], cwd=tmp_path, check=True)


def test_one_core_makes_the_same_code_with_no_thread(tmp_path, monkeypatch):
    threaded = artifact_of(anyshape.compile(write_dense(tmp_path)))
    monkeypatch.setattr(worker, "usable_cores", lambda: 1)
    monkeypatch.setattr(threading.Thread, "start", lambda _: pytest.fail("a thread was started"))
    alone = artifact_of(anyshape.compile(write_dense(tmp_path)))
    assert (alone.code, alone.kernel_code) == (threaded.code, threaded.kernel_code)


def test_a_compile_goes_on_if_no_thread_can_start(tmp_path, monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    check_dense(anyshape.compile(write_dense(tmp_path)))


@pytest.mark.parametrize(
    ("step", "error"), [("object_code", RuntimeError), ("emit_module", KeyboardInterrupt)]
)
def test_a_failure_on_either_thread_ends_both(tmp_path, monkeypatch, step, error):
    def fail(*_):
        raise error("at this step")

    monkeypatch.setattr(generator, step, fail)
    with pytest.raises(error, match="at this step"):
        anyshape.compile(write_dense(tmp_path))


def test_a_long_initializer_is_not_optimised():
    layers = 40
    body = "\n".join(f"x{i + 1} = MatMul(x{i}, w{i})" for i in range(layers))
    source = onnx_model("float[n, 24] x0", f"{body}\ny = Identity(x{layers})")
    expected = x = whole_numbers(3, 24)
    for i in range(layers):
        weights = np.roll(np.eye(24, dtype=np.float32), i + 1, 0)
        source.graph.initializer.add(name=f"w{i}", dims=[24, 24], data_type=1)
        source.graph.initializer[-1].float_data.extend(weights.ravel())
        expected = expected @ weights
    assert anyshape.llvm_ir(source).count("optnone") == 1
    assert_array_equal(anyshape.compile(source)(x), expected)


@pytest.mark.parametrize(("rows", "is_plain"), [(24, True), (1 << 15, False)])
def test_only_a_small_weight_is_packed_by_plain_loops(rows, is_plain):
    source = onnx_model(f"float[n, {rows}] x", "y = MatMul(x, w)")
    x, weights = whole_numbers(3, rows), whole_numbers(rows, 41)
    source.graph.initializer.add(name="w", dims=[rows, 41], data_type=1, raw_data=weights.tobytes())
    kernels = functions(anyshape.lower(source), kernel.FuncOp)
    has_threads = any(isinstance(op, kernel.ParallelOp) for op in kernels["pack0"].walk())
    assert has_threads != is_plain
    assert_array_equal(anyshape.compile(source)(x), x @ weights)
