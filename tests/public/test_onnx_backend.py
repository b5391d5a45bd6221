"""`anyshape.onnx_backend`, directly and under ONNX's own test runner."""

import unittest

import ml_dtypes
import numpy as np
import onnx
import onnx.backend.base
import onnx.backend.test
import onnx.backend.test.runner
import pytest
from numpy.testing import assert_array_equal
from onnx.backend.test.case.test_case import TestCase as OnnxCase
from tests.helpers.onnx_models import onnx_model

import anyshape
from anyshape import onnx_backend

A, B = np.arange(6, dtype=np.float32).reshape(2, 3), np.ones((2, 3), np.float32)
MODEL = onnx_model("float[n, m] a, float[n, m] b", "y0 = Add(a, b)\ny1 = Sub(a, b)")


def test_one_prepared_model_takes_lists_and_mappings_at_any_shape():
    prepared = onnx_backend.prepare(MODEL, threads=1)
    assert isinstance(prepared, onnx.backend.base.BackendRep)
    assert_array_equal(prepared.run([A, B]), [A + B, A - B])
    assert_array_equal(prepared.run({"b": B[:1], "a": A[:1]})["y1"], A[:1] - B[:1])
    with pytest.raises(anyshape.InputError, match="got 1 inputs, expected 2: a, b"):
        prepared.run(A)


def test_an_input_with_an_initializer_may_be_left_out():
    model = onnx_model("float[2, 3] b, float[2, 3] a", "y = Sub(a, b)")
    model.graph.initializer.append(onnx.numpy_helper.from_array(B, "b"))
    prepared = onnx_backend.prepare(model)
    assert_array_equal(prepared.run([A])[0], A - B)
    assert_array_equal(prepared.run([2 * B, A])[0], A - 2 * B)


def test_run_node_follows_the_opset():
    node, x = onnx.helper.make_node("Softmax", ["x"], ["y"]), np.zeros((1, 2, 4), np.float32)
    assert_array_equal(onnx_backend.run_node(node, [x])[0], x + 1 / 4)
    assert_array_equal(onnx_backend.run_node(node, [x], opset_version=11)[0], x + 1 / 8)


def test_run_node_with_a_repeated_input():
    node = onnx.helper.make_node("Mul", ["x", "x"], ["y"])
    assert_array_equal(onnx_backend.Backend.run_node(node, [A, A])[0], A * A)


def test_devices():
    assert [onnx_backend.supports_device(d) for d in ("CPU", "CPU:0", "CUDA")] == [1, 1, 0]
    with pytest.raises(anyshape.CompileError, match="no device 'CUDA'"):
        onnx_backend.prepare(MODEL, "CUDA")


def test_is_compatible_only_with_what_prepare_takes():
    assert onnx_backend.is_compatible(MODEL)
    assert not onnx_backend.is_compatible(MODEL, "CUDA")
    assert not onnx_backend.is_compatible(onnx_model("float[n] x", "y = custom.Op(x)"))
    assert not onnx_backend.is_compatible(onnx_model("string[n] x", "y = Identity(x)"))
    assert not onnx_backend.is_compatible(onnx_model("float[2] a, float[3] b", "y = Add(a, b)"))


def test_run_node_with_bfloat16():
    x = A.astype(ml_dtypes.bfloat16)
    (y,) = onnx_backend.run_node(onnx.helper.make_node("Neg", ["x"], ["y"]), [x])
    assert_array_equal(y, -x, strict=True)


def test_a_path_is_no_model():
    with pytest.raises(anyshape.CompileError, match="ModelProto, not str"):
        onnx_backend.prepare("model.onnx")


def test_under_the_runner_of_onnx(monkeypatch):
    def case(name, expected):
        return OnnxCase(name, name, None, None, MODEL, [([A, B], expected)], "node", 1e-3, 1e-7)

    cases = [case("test_right", [A + B, A - B]), case("test_wrong", [A + B, A + B])]
    monkeypatch.setattr(
        onnx.backend.test.runner, "load_model_tests", lambda kind: cases * (kind == "node")
    )
    result = onnx.backend.test.BackendTest(onnx_backend).test_suite.run(unittest.TestResult())
    assert (result.testsRun, len(result.skipped), result.errors) == (4, 2, [])
    assert [test.id().rpartition(".")[2] for test, _ in result.failures] == ["test_wrong_cpu"]
