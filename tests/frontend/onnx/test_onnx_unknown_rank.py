"""Inputs that declare no shape."""

import pickle

import numpy as np
import pytest
from tests.helpers.differential import assert_agrees, floats
from tests.helpers.onnx_models import compare_onnx, network, onnx_model

import anyshape
from anyshape import CompileError, InputError
from anyshape.tools.survey import Survey


@pytest.mark.parametrize(
    ("body", "rank"),
    [
        ("a = Sub(x, mean) b = Relu(a) y = Conv(b, w)", 4),
        ("y = MaxPool<kernel_shape = [2]>(x)", 3),
        ("y = Transpose<perm = [1, 0]>(x)", 2),
        ("y = Concat<axis = 0>(mean, x)", 3),
        ('y = Einsum<equation = "abcd, b -> a">(w, x)', 1),
    ],
)
def test_the_graph_implies_a_rank(body, rank):
    model = network("float[] x", body, mean=(3, 1, 1), w=(2, 3, 1, 1))
    assert len(Survey.of(model).inputs[0].shape) == rank


@pytest.mark.parametrize("body", ["a = Add(x, w) y = Conv(a, w)", "y = MatMul(x, w)"])
def test_only_a_call_can_tell_the_rank(body):
    with pytest.raises(CompileError, match=r"the input x declares no shape, .* declare its shape"):
        anyshape.lower(network("float[] x", body, w=(3, 3, 1, 1)))


def test_each_rank_is_compiled_at_its_first_call(tmp_path):
    source = network("float[] x, float[n] scale", "a = MatMul(x, w) y = Mul(a, scale)", w=(3, 2))
    shapes = [(4, 3), (3,), (2, 0, 3), (1, 3)]
    model = compare_onnx(source, ({"x": floats(*s), "scale": floats(2)} for s in shapes), 1e-5)
    assert [port.shape for port in model.inputs] == [None, ("n",)]
    with pytest.raises(InputError, match="cannot take x at rank 0: MatMul at a"):
        model(np.float32(1), floats(2))
    with pytest.raises(InputError, match="missing x"):
        model(scale=floats(2))
    with pytest.raises(CompileError, match="has run at 3 ranks; declare"):
        model.save(tmp_path / "model.anyshape")

    copy = pickle.loads(pickle.dumps(model))
    expected = copy(floats(5, 3), floats(2))
    copy.save(tmp_path / "model.anyshape")
    assert_agrees(anyshape.load(tmp_path / "model.anyshape")(floats(5, 3), floats(2)), expected)


def test_optional_inputs_of_unknown_rank():
    body = "y0 = Add(x, bias) y1 = OptionalHasElement(extra)"
    source = network("float[] x, float[] bias, optional(float[]) extra", body, bias=(3,))
    x = floats(2, 3)
    compare_onnx(source, [{"x": x}, {"x": x, "bias": floats(2, 1), "extra": x}])


def test_what_is_unsupported_is_refused_ahead_of_a_call():
    with pytest.raises(CompileError, match=r"custom\.Thing at y"):
        anyshape.compile(onnx_model("float[] x", "y = custom.Thing(x)"))
