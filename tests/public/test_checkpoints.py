"""`anyshape.Checkpoint`, on files that the safetensors package writes, and `anyshape.Deferred`."""

import json
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

import anyshape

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


_HIT = """
import sys, anyshape
anyshape.compile(anyshape.Deferred(sys.exit, "product", anyshape.Checkpoint(sys.argv[1]).files))
print("xdsl" in sys.modules)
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
