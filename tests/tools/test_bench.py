"""`anyshape bench`, its profile, and the benchmark table. Nothing here judges a time."""

import json
import subprocess
import sys

import numpy as np
import pytest
from tests.helpers.support import ROOT, parse

import anyshape
from anyshape.profiling import Profiler
from anyshape.tools.cli import main

MODEL = """<ir_version: 9, opset_import: ["": 20]>
main (float[m, k] a, float[k, n] b, int64[p] rows) => (float[p, n] y) {
  ["/dense/MatMul"] h = MatMul(a, b)
  ["/dense/Relu"] r = Relu(h)
  [pick] y = Gather(r, rows)
}"""
DIMS = ["--dim", "m=40", "--dim", "k=7", "--dim", "n=9", "--dim", "p=3", "--threads", "1"]


@pytest.fixture
def bench(tmp_path, capsys):
    (path := tmp_path / "model.onnxtxt").write_text(MODEL)

    def run(*arguments, model=path, status=0):
        assert main(["bench", str(model), "--rounds", "1", *arguments]) == status
        return capsys.readouterr()

    return run


def test_json_has_both_sides_and_each_kernels_sources_and_work(bench):
    report = json.loads(bench(*DIMS, "--against", "onnxruntime", "--profile", "--json").out)
    peer, (product, gather) = report["against"], report["kernels"]
    assert peer["error"] < 1e-6
    assert peer["speed"] == pytest.approx(peer["seconds"] / report["seconds"])
    assert product["sources"] == [
        {"name": "/dense/MatMul", "type": "MatMul"},
        {"name": "/dense/Relu", "type": "Relu"},
    ]
    assert (product["shape"], product["calls"]) == ([40, 9], 1)
    assert product["operations"] == 2 * 40 * 7 * 9 + 40 * 9
    assert product["bytes"] == 4 * (40 * 7 + 7 * 9 + 40 * 9)
    assert product["gflops"] == pytest.approx(product["operations"] / product["seconds"] / 1e9)
    assert gather["sources"] == [{"name": "pick", "type": "Gather"}]
    assert gather["bytes"] == 8 * 3 + 2 * 4 * 3 * 9


def test_text(bench):
    text = bench(*DIMS, "--against", "onnxruntime", "--profile").out
    for part in ("GFLOP/s", "[40, 9]  MatMul /dense/MatMul, Relu /dense/Relu", "onnxruntime: "):
        assert part in text


def test_bad_arguments(bench):
    assert "--rounds must be at least 1" in bench("--turns", "0", status=1).err
    assert "there is no symbol q" in bench("--dim", "q=1", status=1).err
    assert "threads must be" in bench("--threads", "0", status=1).err
    assert "needs the source" in bench("--profile", model="m.anyshape", status=1).err
    other = ROOT / "examples" / "tile.mlir"
    assert "not an ONNX model" in bench("--against", "onnxruntime", model=other, status=1).err


def test_a_loop_adds_up_the_work_of_its_turns_at_their_own_sizes():
    profiler = Profiler(parse((ROOT / "examples" / "collatz.mlir").read_text()), threads=1)
    kernels = profiler.measure({"start": np.int64(6)}, repeats=2)
    (concat,) = (k for k in kernels if any(s.type == "relax.concat" for s in k.sources))
    # 6, 3, 10, 5, 16, 8, 4, 2, 1: it reads and writes 2 elements, then 3, and at last 9.
    assert (concat.calls, concat.shape, concat.bytes) == (8, (9,), 2 * 8 * sum(range(2, 10)))


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda path: Profiler(path, threads=-1), "threads must be"),
        (lambda path: anyshape.lower(path, after_pass=3), "after_pass is a function"),
    ],
)
def test_bad_ways_to_watch_a_compile(action, message):
    with pytest.raises(anyshape.CompileError, match=message):
        action(ROOT / "examples" / "tile.mlir")


def test_the_table_runs(tmp_path):
    script, figures = ROOT / "benchmarks" / "table.py", tmp_path / "table.json"
    options = [
        "--only",
        "^softmax",
        "--threads",
        "1",
        "--rounds",
        "1",
        "--peers",
        "--json",
        figures,
    ]
    result = subprocess.run([sys.executable, script, *options], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "| softmax 1024x1024 | 1 |" in result.stdout
    (row,) = json.loads(figures.read_text())["rows"]
    assert row["error"] < 1e-5
    assert row["ratio"] == pytest.approx(row["baseline"] / row["ours"])
