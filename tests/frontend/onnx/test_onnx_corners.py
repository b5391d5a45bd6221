"""Corners of ONNX's schemas that its node tests leave out."""

import numpy as np
import onnx
import pytest
from tests.helpers.differential import assert_agrees
from tests.helpers.onnx_models import onnx_model

import anyshape
from anyshape.frontend.onnx.node import CONVERTERS, calls


def compiled(inputs, body, opset=23):
    return anyshape.compile(onnx_model(inputs, body, opset), threads=1)


def test_resize_leaves_a_long_axis_alone_at_scale_one():
    resize = 'Resize<nearest_mode = "floor", coordinate_transformation_mode ='
    body = f"""y0 = {resize} "align_corners">(x, "", "", size)
               y1 = {resize} "tf_crop_and_resize">(x, roi, "", size)"""
    model = compiled("float[n] x, float[2] roi, int64[1] size", body)
    # From 4,098 elements on, `i * (n - 1) / (n - 1)` in f32 is not always `i`.
    x = np.arange(12_346, dtype=np.float32)
    for y in model(x, np.float32([0, 1]), np.array(x.shape)):
        assert_agrees(y, x)


def test_what_a_crop_extrapolates_is_not_blended():
    body = """y = Resize<coordinate_transformation_mode = "tf_crop_and_resize", mode = "cubic",
                         extrapolation_value = inf>(x, roi, "", [3, 3])"""
    model = compiled("float[2, 2] x, float[4] roi", body)
    want = np.full((3, 3), np.inf, np.float32)
    want[1, 1] = 1
    assert_agrees(model(np.ones((2, 2), np.float32), np.float32([-1, -1, 2, 2])), want, 1e-6)


def test_grid_sample_casts_to_integers():
    model = compiled(
        "int8[1, 1, w] x, float[1, q, 1] at", "y = GridSample<align_corners = 1>(x, at)"
    )
    y = model(np.int8([[[-7, 0, 7]]]), np.float32([[[-1], [-0.25], [0.25]]]))
    assert y.tolist() == [[[-7, -1, 1]]]


def test_a_window_of_padding_has_no_place():
    pool = "MaxPool<kernel_shape = [2], dilations = [3], pads = [1, 2], storage_order = 1>"
    model = compiled("float[1, 2, w] x", f"peaks, y = {pool}(x)")
    assert model(np.ones((1, 2, 2), np.float32)).tolist() == [[[-1, 0], [-1, 2]]]


def test_a_zero_point_does_not_add_filters():
    inputs = "uint8[1, 1, w] x, uint8[m, 1, 1] weights, uint8[k] zero"
    model = compiled(inputs, 'y = ConvInteger(x, weights, "", zero)')
    x, zero = np.uint8([[[1, 2]]]), np.uint8([1, 2])
    assert model(x, np.full((2, 1, 1), 4, np.uint8), zero).tolist() == [[[3, 6], [2, 4]]]
    with pytest.raises(anyshape.InputError, match="does not broadcast"):
        model(x, np.full((1, 1, 1), 4, np.uint8), zero)


def test_a_vector_is_quantised_by_one_scale():
    model = compiled("float[n] x, float[k] scale", "y = QuantizeLinear(x, scale)")
    assert model(np.float32([2, 6]), np.float32([2])).tolist() == [1, 3]


def test_integers_meet_float_attributes():
    body = """y0 = Gemm<alpha = 0.5, beta = 0.25>(x, x, x)
              y1 = Pad<pads = [0, 0, 0, 1], value = 1e30>(x)"""
    scaled, padded = compiled("int32[n, n] x", body, opset=9)(np.int32([[3]]))
    assert_agrees(scaled, np.int32([[5]]))
    assert_agrees(padded, np.int32([[3, 2**31 - 1]]))


def test_a_beta_with_nothing_to_scale_leaves_integers_exact():
    model = compiled("int64[n, n] x", "y = Gemm<beta = 0.5>(x, x)")
    assert model(np.array([[2**30 + 1]])).item() == (2**30 + 1) ** 2


def test_lists_whose_length_only_the_call_gives():
    body = """y0, y1 = TopK<axis = 1>(x, count)
              y2 = DFT(x, count)"""
    model, x = compiled("float[1, n, 1] x, int64[k] count", body), np.float32([[[1], [3], [2]]])
    peaks, _, spectrum = model(x, np.array([2]))
    assert peaks.ravel().tolist() == [3, 2]
    assert_agrees(spectrum, np.float32([[[4, 0], [-2, 0]]]), 1e-6)
    with pytest.raises(anyshape.InputError, match="must be one number"):
        model(x, np.array([2, 2]))


def test_pads_whose_number_only_the_call_gives():
    body = 'y0 = Pad(x, pads) y1 = Pad<mode = "edge">(x, some, "", axes)'
    model = compiled("float[n, m] x, int64[k] pads, int64[i] some, int64[j] axes", body)
    x, pads = np.float32([[1, 2], [3, 4]]), np.array([0, 1, -1, 0])
    filled, repeated = model(x, pads, np.array([0, 1]), np.array([-1]))
    assert (filled.tolist(), repeated.tolist()) == ([[0, 1, 2]], [[1, 2, 2], [3, 4, 4]])
    assert model(x, pads, pads, np.array([1, 0]))[1].tolist() == [[1], [1], [3]]
    assert_agrees(model(x, pads, pads[:0], pads[:0])[1], x)
    with pytest.raises(anyshape.InputError, match="each axis needs two pads"):
        model(x, pads[:2], pads[:0], pads[:0])


def test_col2im_takes_its_rank_from_what_is_known():
    body = "y0 = Col2Im(x, image, [1, 2]) y1 = Col2Im(x, image, block)"
    model = onnx_model("float[1, 2, l] x, int64[k] image, int64[j] block", body)
    for _ in range(4):
        model.graph.output[1].type.tensor_type.shape.dim.add()
    x = np.float32([[[1, 2], [10, 20]]])
    for y in anyshape.compile(model)(x, np.array([1, 3]), np.array([1, 2])):
        assert y.tolist() == [[[[1, 12, 20]]]]


def test_affine_grid_takes_its_rank_from_the_declared_result():
    model = onnx_model("float[n, 2, 3] theta, int64[k] size", "y = AffineGrid(theta, size)", 20)
    for _ in range(4):
        model.graph.output[0].type.tensor_type.shape.dim.add()
    grid = anyshape.compile(model)(np.eye(2, 3, dtype=np.float32)[None], np.array([1, 1, 1, 2]))
    assert grid.tolist() == [[[[-0.5, 0], [0.5, 0]]]]


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("DequantizeLinear(wide, scale)", "ui32 is not a quantised type"),
        ("DequantizeLinear<output_dtype = 3>(byte, scale)", "output_dtype must be a float type"),
        ("LayerNormalization<stash_type = 3>(x, x)", "stash_type must be a float type"),
        ("MelWeightMatrix(#4, #16, #0, scale, scale)", "the sample rate must be at least 1"),
        ("ConvInteger(byte, byte)", "no spatial axis"),
    ],
)
def test_refusals(node, message):
    with pytest.raises(anyshape.CompileError, match=message):
        compiled("float[n] x, int8[n] byte, uint32[n] wide, float scale", f"y = {node}")


def test_a_range_with_a_stash_type():
    if onnx.defs.onnx_opset_version() < 27:
        pytest.skip("this onnx is older than the attribute")
    model = onnx_model("float a, float b, float c", "y = Range<stash_type = 1>(a, b, c)", opset=27)
    assert anyshape.compile(model)(0.0, 3.0, 1.0).tolist() == [0, 1, 2]


def test_an_attribute_that_a_function_lacks_is_refused_by_name(monkeypatch):
    monkeypatch.setitem(CONVERTERS, ("", "Elu"), None)
    calls(6, Elu=lambda x: x)
    with pytest.raises(anyshape.CompileError, match="the attribute alpha is not supported"):
        anyshape.compile(onnx_model("float[n] x", "y = Elu(x)"))
