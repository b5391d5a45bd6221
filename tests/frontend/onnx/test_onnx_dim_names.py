"""The names of an ONNX file's dimensions are labels, which tie sizes only where an op does."""

import pickle

import numpy as np
import onnx
import pytest
from tests.helpers.differential import floats
from tests.helpers.onnx_models import compare_onnx, onnx_model, reference
from tests.helpers.support import refused

import anyshape
from anyshape.tools import cli

STEP = onnx_model(
    "float[batch, length] x, float[batch, length] mask", "n = ReduceSum(mask, [1]) y = Mul(x, n)"
)


def feeds(**shapes):
    return {name: floats(*shape) for name, shape in shapes.items()}


def test_only_the_sizes_that_meet_are_tied():
    model = compare_onnx(STEP, [feeds(x=(2, 1), mask=(2, 4)), feeds(x=(3, 5), mask=(3, 0))], 1e-6)
    assert [port.shape for port in model.inputs] == [("batch", "length")] * 2
    assert model.outputs[0].shape == ("batch", "length")
    saying = "mask has shape [3, 4], expected [batch, length_2]"
    refused(model, floats(2, 1), floats(3, 4), saying=saying)


def test_saved_models_and_pickles(tmp_path):
    anyshape.compile(STEP).save(path := tmp_path / "step.anyshape")
    given = feeds(x=(2, 1), mask=(2, 4))
    for model in (loaded := anyshape.load(path), pickle.loads(pickle.dumps(loaded))):
        np.testing.assert_allclose(model.run(None, given), reference(STEP).run(None, given), 1e-6)


def test_an_input_that_only_one_branch_reads():
    """As in a merged decoder, whose first step gets an empty cache."""
    body = """y = If<
        then_branch = a () => (t) { t = Add(x, past) },
        else_branch = b () => (e) { e = Neg(x) }>(cached)"""
    model = onnx_model("float[n] x, float[n] past, bool cached", body)
    first, later = feeds(x=(3,), past=(0,)), feeds(x=(3,), past=(3,))
    compare_onnx(model, [first | {"cached": np.array(False)}, later | {"cached": np.array(True)}])


@pytest.mark.parametrize("name", ["None", "-1", "unk", "dynamic", "*", "n + 1", "2*n", "0"])
def test_a_placeholder_or_a_formula_ties_nothing(name):
    model = onnx_model(f'float["{name}", "{name}"] x, float["{name}", n] z', "y = Add(x, z)")
    compare_onnx(model, [feeds(x=(2, 3), z=(1, 3)), feeds(x=(1, 1), z=(4, 2))])


def test_a_size_that_the_user_gives_holds_wherever_its_name_is():
    model = anyshape.compile(STEP, dims={"length": 3})
    assert [port.shape for port in model.inputs] == [("batch", 3)] * 2
    refused(model, floats(2, 3), floats(2, 4), saying="expected [batch, 3]")


def test_the_commands_make_inputs_by_the_names(tmp_path, capsys):
    onnx.save(STEP, path := tmp_path / "step.onnx")
    assert cli.main(["inspect", str(path)]) == 0
    assert "mask: float32[batch, length]" in capsys.readouterr().out
    assert cli.main(["verify", str(path), "--dim", "length=5"]) == 0
    page = tmp_path / "page.html"
    assert cli.main(["explore", str(path), "--dim", "length=5", "-o", str(page)]) == 0


def test_unnamed_sizes_keep_their_numbers_whatever_is_fixed():
    inputs = 'float[b, ?] x, float[b, ?] z, float[b, "-1"] w'
    model = onnx_model(inputs, "y = Concat<axis = 1>(x, z, w)")
    shapes = [port.shape for port in anyshape.compile(model).inputs]
    assert shapes == [("b", "?2"), ("b", "?3"), ("b", "-1")]
    fixed = anyshape.compile(model, dims={"b": 1, "?3": 7, "-1": 2})
    assert [port.shape for port in fixed.inputs] == [(1, "?2"), (1, 7), (1, 2)]
    with pytest.raises(anyshape.CompileError, match=r"the model has b, \?2, \?3, -1$"):
        anyshape.compile(model, dims={"c": 1})


def test_many_squeezes_of_one_name():
    inputs = ", ".join(f"float[b, 1] x{i}" for i in range(7))
    model = onnx_model(inputs, " ".join(f"y{i} = Squeeze(x{i})" for i in range(7)))
    batches = [1] * 7, [3] * 7, [2] * 6 + [1]
    compare_onnx(model, [{f"x{i}": floats(n, 1) for i, n in enumerate(run)} for run in batches])


def test_squeezes_of_several_axes_of_the_same_names():
    inputs = ", ".join(f"float[b, 1, h, w] {name}" for name in "xuv")
    model = onnx_model(inputs, "p = Squeeze(x) q = Squeeze(u) r = Squeeze(v) y = Sum(p, q, r)")
    shapes = (1, 1, 8, 8), (2, 1, 8, 8), (1, 1, 1, 8), (1, 1, 1, 1)
    compare_onnx(model, [dict.fromkeys("xuv", floats(*shape)) for shape in shapes], 1e-6)
