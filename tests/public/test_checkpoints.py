"""`anyshape.Checkpoint`, on files that the safetensors package writes, and `anyshape.Deferred`."""

import json
import subprocess
import sys
import time

import ml_dtypes
import numpy as np
import pytest
from tests.helpers.weight_peaks import onnx_file

import anyshape
from anyshape import pipeline

save_file = pytest.importorskip("safetensors.numpy").save_file

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((3, 80), np.float32)


def matrix(dtype=np.float32):
    return RANDOM.standard_normal((64, 80)).astype(dtype)


def product_with(checkpoint):
    return anyshape.function("f32[n, 80]")(lambda x: x @ checkpoint["w"].T)


def test_a_sharded_checkpoint_of_several_types(tmp_path):
    shards = {
        "a.safetensors": {"b": matrix(ml_dtypes.bfloat16), "odd": np.arange(3, dtype=np.int8)},
        "b.safetensors": {"h": matrix(np.float16), "f": matrix(), "one": np.array(2, np.float32)},
        "c.safetensors": {"empty": np.zeros((0, 2), np.float32)},
    }
    for name, tensors in shards.items():
        save_file(tensors, tmp_path / name, {"format": "pt"})
    index = {"weight_map": {name: file for file in shards for name in shards[file]}}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps(index))
    arrays = {name: array for tensors in shards.values() for name, array in tensors.items()}

    checkpoint = anyshape.Checkpoint(tmp_path)
    assert set(checkpoint) == set(arrays)
    assert len(checkpoint.files) == 4
    assert (checkpoint.spec("b"), checkpoint.shape("one")) == ("bf16[64, 80]", ())

    @anyshape.function("f32[n, 80]")
    def main(x):
        products = [x @ checkpoint[name].T * checkpoint["one"] for name in "bhf"]
        return *products, checkpoint["odd"], checkpoint["empty"]

    assert len(str(main.module)) < 8000
    *products, odd, empty = main(X)
    wanted = [2 * X @ arrays[name].astype(np.float32).T for name in "bhf"]
    np.testing.assert_allclose(products, wanted, atol=1e-4)
    assert (odd.tolist(), empty.shape) == ([0, 1, 2], (0, 2))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "is not a safetensors file"),
        (lambda data: data[:20], "is not a safetensors file"),
        (lambda data: b"PK" + data, "is not a safetensors file"),
        (lambda data: data[:-1], "ends before the tensor w does"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1", "Git LFS pointer"),
        (lambda data: data.replace(b"[64,80]", b"[64,81]"), "do not fit F32\\[64, 81\\]"),
        (lambda data: data.replace(b"[64,80]", b"[-4,80]"), "is not a safetensors file"),
        (lambda data: data.replace(b'"F32"', b'"C64"'), "w is of type C64"),
        (lambda data: data.replace(b'"w"', b'"v"'), "has no tensor called w"),
    ],
)
def test_a_bad_file(tmp_path, damage, message):
    save_file({"w": matrix()}, path := tmp_path / "model.safetensors")
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(anyshape.CompileError, match=message):
        product_with(anyshape.Checkpoint(path))


def test_a_folder_without_a_checkpoint_and_a_missing_shard(tmp_path):
    with pytest.raises(anyshape.CompileError, match=r"has no \.safetensors file"):
        anyshape.Checkpoint(tmp_path)
    (tmp_path / "model.safetensors.index.json").write_text('{"weight_map": {"w": "gone"}}')
    with pytest.raises(anyshape.CompileError, match=r"cannot read .*gone"):
        anyshape.Checkpoint(tmp_path)


def test_a_file_that_changes_between_the_trace_and_the_compile(tmp_path):
    save_file({"w": matrix()}, path := tmp_path / "model.safetensors")
    traced = product_with(anyshape.Checkpoint(path))
    save_file({"a": matrix(), "w": matrix()}, path)
    with pytest.raises(anyshape.CompileError, match="has changed since it was opened"):
        traced(X)


@pytest.mark.parametrize("kind", ["traced", "deferred", "inline", "external"])
def test_a_file_that_changes_during_the_compile(tmp_path, monkeypatch, kind):
    def write():
        path = tmp_path / "model"
        if kind in ("inline", "external"):
            square = {"w0": np.eye(80, dtype=np.float32)}
            return onnx_file(path.with_suffix(".onnx"), square, kind == "external")
        save_file({"w": matrix()}, path)
        traced = product_with(anyshape.Checkpoint(path))
        return traced if kind == "traced" else anyshape.Deferred(lambda: traced, "product")

    def lower(*arguments, lower=pipeline.lower, **options):
        time.sleep(0.02)  # A file's times are coarser than the clock.
        write()
        lower(*arguments, **options)

    monkeypatch.setattr(pipeline, "lower", lower)
    with pytest.raises(anyshape.CompileError, match=r"model\S* has changed during the compile"):
        anyshape.compile(write(), cache=False)


def test_the_index_chooses_between_two_shards_with_one_tensor(tmp_path):
    save_file({"w": (w := matrix())}, tmp_path / "a.safetensors")
    save_file({"w": matrix(), "v": matrix()}, tmp_path / "b.safetensors")
    index = {"weight_map": {"w": "a.safetensors", "v": "b.safetensors"}}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps(index))
    np.testing.assert_allclose(product_with(anyshape.Checkpoint(tmp_path))(X), X @ w.T, atol=1e-4)


def test_a_saved_model_is_as_small_as_its_checkpoint_and_outlives_it(tmp_path):
    w = RANDOM.standard_normal((8000, 80)).astype(ml_dtypes.bfloat16)
    save_file({"w": w}, path := tmp_path / "model.safetensors")
    anyshape.compile(product_with(anyshape.Checkpoint(path))).save(saved := tmp_path / "saved")
    assert saved.stat().st_size < 1.1 * path.stat().st_size
    path.unlink()
    np.testing.assert_allclose(anyshape.load(saved)(X), X @ w.astype(np.float32).T, atol=1e-4)


def test_what_is_no_path_or_name(tmp_path):
    with pytest.raises(anyshape.CompileError, match="takes a path, not NoneType"):
        anyshape.Checkpoint(None)
    with pytest.raises(anyshape.CompileError, match="a list of paths, not None"):
        anyshape.Deferred(print, "key", None)
    save_file({"w": matrix()}, tmp_path / "model.safetensors")
    with pytest.raises(anyshape.CompileError, match="has no tensor called"):
        anyshape.Checkpoint(tmp_path).shape(["w"])


def test_a_deferred_program_depends_on_a_folder_and_a_missing_file(tmp_path, monkeypatch):
    monkeypatch.setenv("ANYSHAPE_CACHE", str(tmp_path / "cache"))
    (folder := tmp_path / "model").mkdir()
    optional, traces = tmp_path / "optional", []

    def make():
        traces.append(anyshape.function("f32[n]")(lambda x: x))
        return traces[-1]

    source = anyshape.Deferred(make, "identity", [folder, optional])
    for count, path in enumerate([folder / "a", folder / "a", folder / "b", optional], start=1):
        path.write_text("x" * count)
        anyshape.compile(source)
        anyshape.compile(source)
        assert len(traces) == count


_HIT = """
import sys, anyshape
anyshape.compile(anyshape.Deferred(sys.exit, "product", anyshape.Checkpoint(sys.argv[1]).files))
print("xdsl" in sys.modules or "ml_dtypes" in sys.modules)
"""


def test_a_deferred_program_is_traced_only_on_a_miss(tmp_path, monkeypatch):
    monkeypatch.setenv("ANYSHAPE_CACHE", str(tmp_path / "cache"))
    path, traces = tmp_path / "model.safetensors", []

    def make():
        traces.append(product_with(anyshape.Checkpoint(path)))
        return traces[-1]

    for count, w in enumerate([matrix(), matrix()], start=1):
        save_file({"w": w}, path)
        for _ in range(2):
            model = anyshape.compile(anyshape.Deferred(make, "product", [path]))
            np.testing.assert_allclose(model(X), X @ w.T, atol=1e-4)
        assert len(traces) == count
    assert subprocess.check_output([sys.executable, "-c", _HIT, path], text=True) == "False\n"
    anyshape.compile(anyshape.Deferred(make, "another", [path]))
    assert len(traces) == 3
    with pytest.raises(anyshape.CompileError, match="not a NoneType"):
        anyshape.compile(anyshape.Deferred(lambda: None, "nothing"))
