"""Convolutions against ONNX Runtime: each path of the schedule, at the edges of its tiles."""

import numpy as np
import pytest
from tests.helpers.onnx_models import check_onnx, feeds_for, network, noise, reference
from tests.helpers.support import kernel_calls

from anyshape.dialects.dtypes import DType
from anyshape.lowering.cpu.register_tile import NARROW_FORMATS
from anyshape.lowering.target import Target


def check(model, runs, values=noise, tolerance=2e-5, cpu=None, dims=None):
    if cpu and not Target.host().is_x86:
        pytest.skip("SSE2 is x86's baseline")
    return check_onnx(model, runs, values, tolerance, cpu=cpu, dims=dims)


IMAGES = [
    {"n": n, "h": h, "w": w}
    for n, h, w in [(1, 1, 1), (0, 3, 3), (1, 1, 2), (3, 1, 1), (2, 7, 5), (1, 4, 8), (2, 23, 30)]
]


def test_a_small_resnet():
    model = network(
        "float[n, 3, h, w] x",
        """
        stem = Conv<strides = [2, 2], pads = [3, 3, 3, 3]>(x, w0, b0)
        active = Relu(stem)
        pooled = MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(active)
        narrow = Conv(pooled, w1)
        deep = Conv<strides = [2, 2], pads = [1, 1, 1, 1]>(narrow, w2)
        skip = Conv<strides = [2, 2]>(pooled, w3)
        y_sum = Add(deep, skip)
        both = Concat<axis = 1>(y_sum, skip)
        y_mean = GlobalAveragePool(both)
        """,
        w0=(20, 3, 7, 7),
        b0=(20,),
        w1=(70, 20, 1, 1),
        w2=(67, 70, 3, 3),
        w3=(67, 20, 1, 1),
    )
    check(model, [sizes for sizes in IMAGES if sizes["n"]])


@pytest.mark.parametrize("cpu", [None, "x86-64"])
def test_groups_and_dilations(cpu):
    model = network(
        "float[n, 18, h, w] x",
        """
        y_depthwise = Conv<group = 18, pads = [1, 1, 1, 1]>(x, w0, b0)
        y_large = Conv<group = 18, strides = [2, 1], auto_pad = "SAME_LOWER">(y_depthwise, w1)
        y_grouped = Conv<group = 3, dilations = [2, 1], pads = [3, 0, 1, 1]>(x, w2)
        y_doubled = Conv<group = 18>(x, w3)
        y_single = Conv<pads = [0, 1, 0, 1]>(y_depthwise, w4)
        """,
        w0=(18, 1, 3, 3),
        b0=(18,),
        w1=(18, 1, 7, 7),
        w2=(57, 6, 3, 2),
        w3=(36, 1, 1, 1),
        w4=(1, 18, 1, 3),
    )
    check(model, IMAGES, cpu=cpu)


def test_one_and_three_dimensions_and_weights_that_are_inputs():
    model = network(
        "float[n, 600, w] line, float[n, 2, h, 3, w] cube, float[5, 2, 2, 3, 3] given",
        """
        y_line = Conv<dilations = [3], pads = [3, 3]>(line, w0)
        y_cube = Conv<pads = [1, 0, 1, 0, 1, 1], strides = [1, 2, 1]>(cube, given)
        y_rows = Softmax(y_line)
        """,
        w0=(17, 600, 3),
    )
    check(model, IMAGES)


def test_transposed():
    model = network(
        "float[n, 6, w] line, float[n, 4, h, w] x",
        """
        y_even = ConvTranspose<strides = [4], pads = [2, 2]>(line, w0, b0)
        y_gaps = ConvTranspose<strides = [6], dilations = [4], output_padding = [3]>(line, w1)
        y_short = ConvTranspose<strides = [5], dilations = [2], group = 2>(line, w1)
        y_image = ConvTranspose<strides = [2, 1], auto_pad = "SAME_UPPER", group = 2>(x, w2)
        """,
        w0=(6, 5, 8),
        b0=(5,),
        w1=(6, 2, 4),
        w2=(4, 3, 3, 2),
    )
    check(model, [sizes for sizes in IMAGES if sizes["n"]])


def test_a_mobile_block_at_fixed_sizes():
    model = network(
        "float[n, 32, h, w] x, float[n, 16, w] line, uint8[n, 4, h, w] bytes",
        """
        padded = Pad(x, [0, 0, 0, 0, 0, 0, 1, 1])
        wide = Conv(padded, w0)
        active = HardSwish(wide)
        each = Conv<group = 32, strides = [2, 2]>(active, w1)
        mean = GlobalAveragePool(each)
        gate = Conv(mean, w0)
        gated = Mul(each, gate)
        y_image = Conv<pads = [1, 1, 1, 1]>(gated, w2)
        y_line = Conv<pads = [2, 0]>(line, w3)
        y_bytes = QLinearConv<pads = [1, 1, 1, 1]>(bytes, one, zero, w4, scales, zero, step, zero)
        """,
        w0=(32, 32, 1, 1),
        w1=(32, 1, 3, 3),
        w2=(32, 32, 3, 3),
        w3=(20, 16, 3),
        w4=noise(np.random.default_rng(0), (3, 4, 3, 3), np.uint8),
        one=np.float32(1),
        zero=np.uint8(120),
        scales=np.float32([1, 2, 0.5]),
        step=np.float32(256),
    )
    for sizes in ({"n": 1, "h": 17, "w": 20}, {"n": 1, "h": 2, "w": 2}):
        check(model, [sizes], tolerance=1e-4, dims=sizes)


def spiked(random, shape, dtype):
    values = noise(random, shape, dtype)
    values.flat[random.integers(values.size, size=3)] = np.nan, np.inf, -np.inf
    return values


@pytest.mark.parametrize(
    ("channels", "filters", "pads", "cpu"),
    [(32, 48, [1, 1, 1, 1], None), (300, 221, [2, 1, 0, 2], None), (32, 32, [1] * 4, "x86-64")],
)
def test_winograd_spreads_no_infinity_or_nan(channels, filters, pads, cpu):
    model = network(
        f"float[n, {channels}, h, w] x",
        f"y = Conv<pads = {pads}>(x, w, b)",
        w=(filters, channels, 3, 3),
        b=(filters,),
    )
    compiled = check(model, IMAGES, cpu=cpu)
    assert any("winograd" in kernel.symbol for kernel in kernel_calls(model))
    feeds = feeds_for(model, {"n": 2, "h": 13, "w": 10}, spiked)
    (want,) = reference(model).run(None, feeds)
    assert 0 < np.isinf(want).sum() < np.isfinite(want).sum()
    np.testing.assert_allclose(compiled(**feeds), want, 2e-5, 2e-5)


def test_weights_that_arrive_at_run_time():
    model = network(
        "float[n, 32, h, w] x, float[48, 32, 3, 3] wide, float[40, 48, 1, 1] narrow",
        """
        hidden = Conv<pads = [1, 1, 1, 1]>(x, wide)
        large = Conv(hidden, narrow)
        scale = Constant<value_float = 0.01>()
        y = Mul(large, scale)
        """,
    )
    check(model, IMAGES)
    assert any("winograd" in kernel.symbol for kernel in kernel_calls(model))


@pytest.mark.parametrize(("cpu", "in_pairs"), [(None, True), ("x86-64", True), (None, False)])
def test_bytes_are_multiplied_exactly(cpu, in_pairs, monkeypatch):
    if not in_pairs:
        monkeypatch.setitem(NARROW_FORMATS, (DType.i16, DType.i32), (DType.i16, 1))
    random = np.random.default_rng(0)
    model = network(
        "uint8[n, 6, h, w] x, uint8 zero, uint8[w, 531] a, uint8[w, h] left, uint8[h, n] right",
        """
        y_even = ConvInteger<pads = [1, 1, 1, 1]>(x, w0, zero, w_zero)
        y_odd = ConvInteger<group = 2>(x, w1)
        y_packed = MatMulInteger(a, w2, zero, zeros)
        y_given = MatMulInteger(left, right, zero, w_zero)
        """,
        w0=noise(random, (19, 6, 3, 3), np.uint8),
        w1=noise(random, (8, 3, 1, 1), np.uint8),
        w2=noise(random, (531, 70), np.uint8),
        zeros=noise(random, (70,), np.uint8),
        w_zero=np.array(255, np.uint8),
    )
    check(model, IMAGES, tolerance=0, cpu=cpu)
