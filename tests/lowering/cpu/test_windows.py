"""Windows and borders on planar images, between guard pages, at the edges of their tiles."""

import numpy as np
import pytest
from tests.helpers.onnx_models import check_onnx, network, noise, onnx_model

import anyshape

SIZES = [(1, 1), (2, 7), (3, 8), (9, 17), (150, 31), (21, 530)]
IMAGES = [{"n": 0, "h": 9, "w": 9}, *({"n": 2, "h": h, "w": w} for h, w in SIZES)]


@pytest.fixture(autouse=True, params=["end", "start"])
def guard_pages(request, monkeypatch):
    monkeypatch.setenv("ANYSHAPE_GUARD", request.param)


def test_pooling():
    body = """
        y_strided = MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>(x)
        y_tall = MaxPool<kernel_shape = [9, 4], strides = [1, 3], pads = [4, 1, 4, 2]>(x)
        y_sparse = MaxPool<kernel_shape = [1, 2], strides = [1, 3], pads = [0, 1, 0, 0]>(x)
        y_mean = AveragePool<kernel_shape = [3, 5], pads = [1, 2, 1, 2]>(x)
        y_norm = LpPool<kernel_shape = [1, 2], strides = [2, 4], pads = [0, 0, 0, 1]>(x)
    """
    check_onnx(onnx_model("float[n, 2, h, w] x", body), IMAGES, noise)


def test_convolutions_with_few_filters():
    model = network(
        "float[n, 6, h, w] x",
        """
        y_depthwise = Conv<group = 6, strides = [2, 2], auto_pad = "SAME_UPPER">(x, w0, b0)
        y_dilated = Conv<group = 2, dilations = [2, 3], pads = [2, 3, 2, 3]>(x, w1)
        negated = Neg(x)
        dense = Conv<pads = [1, 1, 1, 1]>(x, w2)
        y_residual = Add(dense, negated)
        """,
        w0=(6, 1, 5, 5),
        b0=(6,),
        w1=(16, 3, 3, 3),
        w2=(6, 6, 3, 3),
    )
    check_onnx(model, IMAGES, noise)


def test_one_and_three_dimensions():
    model = network(
        "float[1, 2, t] a, uint8[1, 2, d, h, w] b",
        """
        y_line = Conv<group = 2, pads = [3, 3]>(a, w0)
        y_volume = MaxPool<kernel_shape = [3, 2, 3], pads = [1, 0, 1, 1, 1, 1]>(b)
        """,
        w0=(2, 1, 7),
    )
    runs = [{"t": t, "d": d, "h": 3, "w": w} for t, d, w in [(1, 1, 1), (7000, 4, 19)]]
    check_onnx(model, runs, noise)


def test_windows_with_the_channels_last():
    model = network(
        "float[n, 3, h, w] x",
        """
        wide = Conv<pads = [1, 1, 1, 1], strides = [1, 2]>(x, w0)
        y_strided = Conv<group = 21, strides = [2, 2], auto_pad = "SAME_UPPER">(wide, w1)
        y_mean = AveragePool<kernel_shape = [2, 3], pads = [0, 1, 1, 1]>(wide)
        dilated = Conv<group = 21, dilations = [1, 5], pads = [1, 5, 1, 5]>(wide, w1)
        y_residual = Add(dilated, y_mean)
        """,
        w0=(21, 3, 3, 3),
        w1=(21, 1, 3, 3),
    )
    check_onnx(model, IMAGES[1:5], noise)


def test_planes_become_pixels_with_their_padding():
    model = network(
        "float[n, 3, h, w] x, float[n, 2, h, w] a",
        """
        y_same = Conv<strides = [2, 3], auto_pad = "SAME_LOWER">(x, w0)
        y_uneven = Conv<dilations = [1, 2], pads = [3, 0, 0, 8]>(x, w0)
        y_pixels = Transpose<perm = [0, 2, 3, 1]>(a)
        """,
        w0=(9, 3, 4, 5),
    )
    check_onnx(model, IMAGES, noise)


def test_resampling():
    model = network(
        "float[n, 9, h, w] x, float[n, w, h, 2] grid",
        """
        repeated = Resize<nearest_mode = "floor", coordinate_transformation_mode = "asymmetric">(
            x, , scales
        )
        y_repeated = Neg(repeated)
        y_fitted = Resize<mode = "linear", axes = [2, 3]>(x, , , [5, 19])
        y_sampled = GridSample(x, grid)
        """,
        scales=np.float32([1, 1, 2, 3]),
    )
    check_onnx(model, IMAGES[1:5], noise, tolerance=1e-4)


def test_a_nan_reaches_only_its_own_windows():
    body = "y = MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(x)"
    x, expected = np.zeros((2, 1, 1, 6, 20), np.float32)
    x[..., 2, 19], expected[..., 1:4, 18:] = np.nan, np.nan
    np.testing.assert_equal(anyshape.compile(onnx_model("float[1, 1, h, w] x", body))(x), expected)


def test_pads():
    body = """
        y_zeros = Pad(x, [0, 0, 1, 2, 0, 1, 0, 9])
        y_edge = Pad<mode = "edge">(x, [0, 0, 2, 3, 0, 0, 1, 1])
    """
    runs = [*IMAGES[1:], {"n": 1, "h": 1, "w": 4090}]
    check_onnx(onnx_model("float[n, 2, h, w] x", body), runs, noise)
