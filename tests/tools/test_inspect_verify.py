"""`anyshape inspect` and `anyshape verify`."""

import re
import sys
from dataclasses import replace

import numpy as np
import onnx
import pytest
from tests.helpers.onnx_models import onnx_model
from tests.helpers.support import EXAMPLES, parse

from anyshape.frontend.onnx.node import CONVERTERS
from anyshape.tools import cli
from anyshape.tools.survey import Survey

TABLE = "table = Constant<value = float[5] {1, 2, 3, 4, 5}>()"
AT_MOST_FIVE = f"{TABLE}\nn = Shape<start = 1>(x)\nhead = Slice(table, [0], n)\ny = Add(x, head)"
CHAIN = "a = Neg(x)\nb = Sin(a)\nc = Exp(b)\ny = Add(c, x)"


@pytest.fixture
def command(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)

    def run(name, model, *options):
        if isinstance(model, onnx.ModelProto):
            onnx.save(model, "model.onnx")
            model = "model.onnx"
        return cli.main([name, str(model), *options]), *capsys.readouterr()

    return run


@pytest.mark.parametrize("name", ["inspect", "verify"])
def test_help_has_an_example(name, capsys):
    with pytest.raises(SystemExit, match="0"):
        cli.main([name, "--help"])
    assert f"example: anyshape {name} " in capsys.readouterr().out


@pytest.mark.parametrize("name", ["inspect", "verify"])
def test_bad_files(name, command, tmp_path):
    (tmp_path / "cut.onnx").write_bytes(onnx_model("float[n] x", CHAIN).SerializeToString()[:30])
    for path, reason in (("cut.onnx", "cut short"), ("missing.onnx", "cannot read")):
        status, out, err = command(name, path)
        assert (status, out) == (1, "")
        assert reason in err


def test_inspect(command):
    status, out, _ = command("inspect", onnx_model("float[batch, length] x", AT_MOST_FIVE))
    assert status == 0
    assert [line for line in out.splitlines() if not line.startswith("    ")] == [
        "inputs:",
        "  x: float32[batch, length]",
        "outputs:",
        "  y: float32[batch, length]",
        "constraints:",
        "  length <= 5",
        "unsupported: none",
    ]


def test_inspect_minilm(command, minilm_path):
    out = command("inspect", minilm_path)[1]
    assert "last_hidden_state: float32[batch_size, sequence_length, 384]" in out
    assert "\n  sequence_length <= 512\n" in out


def test_inspect_mlir(command):
    assert "float32[n, m * 2]" in command("inspect", EXAMPLES / "tile.mlir")[1]


def test_inspect_lists_all_that_is_unsupported(command):
    model = onnx_model("float[n] x", "a = custom.Warp(x)\ny = custom.Weft(a)")
    status, out, err = command("inspect", model)
    assert status == 1
    assert "x: float[n]" in out
    assert out.endswith("unsupported:\n  custom.Warp at a\n  custom.Weft at y\n")
    assert "not supported" in err


@pytest.mark.parametrize(
    ("asserted", "plain"),
    [
        (["n == min(n, 8, m)"], {"n <= 8", "n <= m"}),
        (["max(n, 3) == n"], {"3 <= n"}),
        (["1 <= (n - 7) floordiv 4"], {"11 <= n"}),
        (["n floordiv 4 <= 2"], {"n <= 11"}),
        (["n <= 9", "n <= 4"], {"n <= 4"}),
        (["n mod 8 == 0"], {"n mod 8 == 0"}),
    ],
)
def test_constraints_are_put_plainly(asserted, plain):
    checks = "\n".join(f'relax.assert {condition}, "why"' for condition in asserted)
    body = f"{checks}\nrelax.return %x : f32[n, m]"
    survey = Survey.of(parse(f"relax.func @f(%x: f32[n, m]) -> f32[n, m] {{\n{body}\n}}"))
    assert set(map(str, survey.constraints)) == plain


def test_verify_keeps_to_the_constraints(command):
    body = f"{AT_MOST_FIVE}\ny1 = Reshape(z, [-1, 7])\ny2 = MatMul(x, w)"
    model = onnx_model("float[batch, length] x, float[flat] z, float[depth, 2] w", body)
    status, out, err = command("verify", model, "--shapes", "4", "--dim", "batch=2")
    assert (status, err) == (0, "")
    shapes = re.findall(r"batch=2, length=([1-5]), flat=(\d+), depth=\1: largest error", out)
    assert len(set(shapes)) == 4
    assert all(int(flat) % 7 == 0 for _, flat in shapes)
    assert "comparing with ONNX Runtime" in out


@pytest.mark.parametrize("oracle", ["ONNX Runtime 1", "onnx.reference"])
def test_verify_names_the_first_node_that_differs(oracle, command, monkeypatch):
    if oracle == "onnx.reference":
        monkeypatch.setitem(sys.modules, "onnxruntime", None)
    model = onnx_model("float[n, m] x", CHAIN)
    assert command("verify", model)[0] == 0
    since, convert = CONVERTERS["", "Cos"]
    monkeypatch.setitem(
        CONVERTERS, ("", "Sin"), (since, lambda n: convert(replace(n, op_type="Cos")))
    )
    status, out, err = command("verify", model)
    assert status == 1
    assert f"comparing with {oracle}" in out
    assert "the first node that differs is Sin at b: b has " in err


@pytest.mark.parametrize("has_onnxruntime", [True, False])
def test_verify_with_external_weights(has_onnxruntime, command, tmp_path, monkeypatch):
    if not has_onnxruntime:
        monkeypatch.setitem(sys.modules, "onnxruntime", None)
    model = onnx_model("float[n, 32] x", "y = MatMul(x, w)")
    weights = np.random.default_rng(0).standard_normal((32, 32), np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    (tmp_path / "folder").mkdir()
    onnx.save(model, tmp_path / "folder/m.onnx", save_as_external_data=True, location="w.bin")
    status, out, _ = command("verify", "folder/m.onnx")
    assert (status, out.splitlines()[-1]) == (0, "agrees at 3 of 3 shapes, within 0.001")
    assert ("comparing with ONNX Runtime" in out) == has_onnxruntime


def test_verify_with_a_big_endian_input_and_sizes_that_are_named_like_formulas(command):
    model = onnx_model("float[n] x, float[n] z", "y = Add(x, z)")
    for item in model.graph.input:
        item.type.tensor_type.shape.dim[0].dim_param = "2*k"
    np.save("x.npy", np.arange(3, dtype=">f4"))
    for options in (["-i", "x=x.npy"], ["--dim", "2*k=3"]):
        status, out, err = command("verify", model, *options)
        assert (status, err) == (0, "")
        assert "2*k=3: largest error 0.0e+00" in out


def test_verify_text_with_a_byte_order_mark(command, tmp_path):
    text = (EXAMPLES / "positions.onnxtxt").read_text()
    (tmp_path / "marked.onnxtxt").write_text(text, encoding="utf-8-sig")
    assert "agrees at 3 of 3" in command("verify", "marked.onnxtxt")[1]


def test_verify_does_not_pass_without_comparing(command):
    np.save("i.npy", np.array([9]))
    model = onnx_model("float[3] x, int64[k] i", "y = Gather(x, i)")
    status, out, err = command("verify", model, "-i", "i=i.npy")
    assert status == 1
    assert "k=1: skipped" in out
    assert "the oracle ran at none of these sizes" in err


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        (["--dim", "length=6"], "found no sizes at which length <= 5"),
        (["--dim", "width=6"], "there is no symbol width"),
        (["--shapes", "0"], "--shapes must be at least 1"),
        (["--tolerance", "nan"], "--tolerance must be"),
    ],
)
def test_verify_refuses(options, reason, command):
    status, _, err = command("verify", onnx_model("float[batch, length] x", AT_MOST_FIVE), *options)
    assert status == 1
    assert reason in err
