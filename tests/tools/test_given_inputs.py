"""The commands take what `Model.run` takes: optional inputs, inputs of any rank, and state."""

import json
from dataclasses import replace

import numpy as np
import pytest
from tests.helpers.explorer import explore, onnx_file
from tests.helpers.support import expand_types

import anyshape
from anyshape.frontend.onnx.node import CONVERTERS
from anyshape.tools.calls import Call
from anyshape.tools.cli import main

OPTIONAL = "g (float[n, 3] x, float[3] w) => (float[n, 3] y) <float[3] w = {1, 2, 3}> { BODY }"
ANY_RANK = "g (float[] x, float[] w) => (float[] y) { BODY }"
STATEFUL = """relax.func @main(%x: f32[2, n], %past: f32[2, p], %total: f32[2])
    -> (f32[2, ?], f32[2, ?], f32[2]) attributes {state = {past = 1, total = 2}} {
  %all = relax.concat %past, %x axis 1 : (f32[2, p], f32[2, n]) -> f32[2, ?]
  %y = relax.neg %all : (f32[2, ?]) -> f32[2, ?]
  %twice = relax.add %total, %total : (f32[2], f32[2]) -> f32[2]
  relax.return %y, %all, %twice : f32[2, ?], f32[2, ?], f32[2]
}"""


@pytest.fixture(params=[OPTIONAL, ANY_RANK], ids=["optional", "any rank"])
def given(request, tmp_path):
    """Gives a model's path, and the options that give it inputs."""
    np.save(tmp_path / "x.npy", np.ones((2, 3), np.float32))
    np.save(tmp_path / "w.npy", np.float32([4, 5, 6]))
    path = onnx_file(tmp_path, request.param.replace("BODY", "e = Exp(w) y = Mul(x, e)"))
    return str(path), *(f"-i{name}={tmp_path / name}.npy" for name in "xw"), "--threads=1"


def test_the_explorer_times_the_model_that_the_inputs_ask_for(given, tmp_path):
    _, report = explore(given[0], tmp_path, *given[1:])
    sources = (source for kernel in report["timing"]["kernels"] for source in kernel["sources"])
    assert {source["type"] for source in sources} == {"Exp", "Mul"}


def test_the_profile_is_of_the_model_that_the_inputs_ask_for(given, capsys):
    assert main(["bench", *given, "--profile", "--rounds=1", "--json"]) == 0
    kernels = json.loads(capsys.readouterr().out)["kernels"]
    assert {source["type"] for k in kernels for source in k["sources"]} == {"Exp", "Mul"}


def test_verify_finds_the_node_that_differs(given, monkeypatch, capsys):
    assert main(["verify", *given]) == 0
    since, convert = CONVERTERS["", "Neg"]
    wrong = since, lambda node: convert(replace(node, op_type="Neg"))
    monkeypatch.setitem(CONVERTERS, ("", "Exp"), wrong)
    assert main(["verify", *given]) == 1
    assert "the first node that differs is Exp at e" in capsys.readouterr().err


def test_the_explorer_times_a_model_with_an_input_of_optional_type(tmp_path):
    text = """g (optional(float[n]) x) => (float[n] y) { v = OptionalGetElement(x) y = Exp(v) }"""
    _, report = explore(onnx_file(tmp_path, text), tmp_path, "--threads=1")
    assert report["inputs"] == ["x: float32[n]"] and report["timing"]["kernels"]


@pytest.fixture
def stateful(tmp_path):
    (path := tmp_path / "stateful.mlir").write_text(expand_types(STATEFUL))
    return str(path)


def test_run_gives_the_state_after_the_call(stateful, tmp_path):
    np.save(tmp_path / "total.npy", np.float32([1, 2]))
    options = "--dim=n=1", "--dim=p=3", f"-itotal={tmp_path}/total.npy", f"-o{tmp_path}/out.npz"
    assert main(["run", stateful, *options]) == 0
    with np.load(tmp_path / "out.npz") as saved:
        assert saved["past"].shape == (2, 4) and np.array_equal(saved["output0"], -saved["past"])
        assert saved["total"].tolist() == [2, 4]


def test_each_timed_call_starts_from_the_same_state(stateful, capsys):
    call = Call(anyshape.compile(stateful), {"total": np.float32([1, 2])}, {"n": 1, "p": 3})
    run = call.repeatable()
    assert np.array_equal(run(), run())
    assert call.states["past"].length == 4 and np.asarray(call.states["total"]).tolist() == [2, 4]
    assert main(["bench", stateful, "--rounds=1", "--threads=1"]) == 0
    assert main(["bench", stateful, "--profile"]) == 1
    assert "a model with state" in capsys.readouterr().err


def test_the_profiler_refuses_an_unknown_format_of_weights(stateful):
    with pytest.raises(anyshape.CompileError, match="quantize is"):
        anyshape.profiling.Profiler(stateful, quantize="int3")
