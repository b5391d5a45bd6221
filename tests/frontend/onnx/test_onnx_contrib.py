"""How ONNX Runtime's own ops are declared and checked."""

import numpy as np
import onnx
import pytest
from tests.helpers.onnx_models import check_onnx, onnx_model

import anyshape

SIZES = [{"n": 0}, {"n": 1}, {"n": 19}]


def test_a_contrib_op_needs_no_opset_of_the_default_domain():
    model = onnx_model("float[n] x", "y = ms.Gelu(x)")
    del model.opset_import[:2]
    check_onnx(model, SIZES)


def test_a_contrib_op_gives_the_16_bits_that_it_takes():
    model = onnx_model("float16[n] x", "y = ms.Gelu(x)")
    check_onnx(model, SIZES, tolerance=float(np.finfo(np.float16).eps))


def test_schemas_stay_out_of_onnxs_registry():
    anyshape.compile(onnx_model("float[n] x", "y = ms.Gelu(x)"))
    assert not onnx.defs.has("Gelu", "com.microsoft")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = ms.Gelu<fast = 1>(x)", "Gelu at y: the attribute fast is not supported"),
        ("y = ms.Gelu(x, i)", "the input i is not supported"),
        ("y, y2 = ms.Gelu(x)", "the output y2 is not supported"),
        ("y = ms.Gelu()", "the input X is missing"),
        ("y = ms.Gelu(i)", "for X, it takes floats, not i32"),
        ("y = ms.BeamSearch(x)", r"com\.microsoft\.BeamSearch at y"),
    ],
)
def test_what_a_schema_rules_out_is_refused_by_name(body, message):
    with pytest.raises(anyshape.CompileError, match=message):
        anyshape.compile(onnx_model("float[n] x, int32[n] i", body))
