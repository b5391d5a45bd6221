"""Products and convolutions of bytes, and the quantised networks that become those."""

import numpy as np
import onnx
import pytest
from tests.helpers.onnx_models import check_onnx, network, noise

import anyshape
from anyshape.dialects.dtypes import DType
from anyshape.lowering.target import Target

RANDOM = np.random.default_rng(0)


def weights_at_the_limits(depth, columns):
    """Has quiet steps, and in others four weights that just fit 16 bits or just do not."""
    w = RANDOM.integers(-20, 21, (depth, columns))
    fours = [
        (32,) * 4,
        (33, 32, 32, 32),
        (127, 1, -128, 0),
        (127, -1, 2, 0),
        (127,) * 4,
        (64, 64, 64, 64),
        (0, 0, 65, 64),
        (128,) * 4,
    ]
    for step in range(0, depth // 8, 2):
        four = np.multiply(fours[step // 2 % len(fours)], RANDOM.choice([-1, 1]))
        places = step * 8 + np.array([0, 1, 4, 5]) + RANDOM.choice([0, 2])
        w[places, RANDOM.integers(columns)] = four
    return w.clip(-128, 127).astype(np.int8)


def check_products():
    w = weights_at_the_limits(1099, 83)
    full, zeros = noise(RANDOM, (1099, 20), np.uint8), noise(RANDOM, (20,), np.uint8)
    body = "y0 = MatMulInteger(a, w, zero) y1 = MatMulInteger(signed, full, low, zeros)"
    inputs = "uint8[m, 1099] a, uint8 zero, int8[m, 1099] signed"
    source = network(inputs, body, w=w, full=full, zeros=zeros, low=np.int8(-128))
    model = anyshape.compile(source, threads=2)
    for rows in (0, 1, 2, 3, 4, 5, 9, 200):
        a, signed = (noise(RANDOM, (rows, 1099), dtype) for dtype in (np.uint8, np.int8))
        a[::2] = 255
        y0, y1 = model(a, np.array(7, np.uint8), signed)
        np.testing.assert_array_equal(y0, (a - 7.0) @ w)
        np.testing.assert_array_equal(y1, (signed + 128.0) @ (full - zeros.astype(float)))


def test_sums_of_bytes_never_saturate():
    check_products()


@pytest.mark.parametrize("byte", [DType.ui8, DType.i8])
def test_the_tiles_that_sum_four_bytes(byte, monkeypatch):
    """Here their instruction is spelled out, unless this processor has it."""
    monkeypatch.setattr(Target, "byte_dot", byte)
    check_products()


def layer(name, op, x, shape, axis=0, zero=0):
    """Scales are powers of two, so that the oracle's sums of floats are exact too."""
    count = shape[axis]
    weights = {
        f"w{name}": RANDOM.integers(-50, 51, shape).astype(np.int8),
        f"s{name}": 2 ** -RANDOM.integers(7, 10, count).astype(np.float32),
        f"z{name}": RANDOM.integers(-zero, zero + 1, count).astype(np.int8),
    }
    nodes = f" f{name} = DequantizeLinear<axis = {axis}>({', '.join(weights)})"
    return f"{nodes} {name} = {op}({x}, f{name})", weights


def requantized(name, x):
    nodes = f" q{name} = QuantizeLinear({x}, scale, zero)"
    return f"{nodes} {name} = DequantizeLinear(q{name}, scale, zero)", {}


def quantized_network(inputs, zero, *parts):
    weights = {name: array for _, some in parts for name, array in some.items()}
    body = "".join(nodes for nodes, _ in parts)
    return network(inputs, body, scale=np.float32(1 / 32), zero=zero, **weights)


def residual_block(zero):
    return quantized_network(
        "float[n, 3, h, w] x",
        zero,
        requantized("a", "x"),
        layer("b", "Conv<pads = [2, 2, 2, 2], strides = [2, 2]>", "a", (16, 3, 5, 5)),
        requantized("c", "b"),
        (" d = MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(c)", {}),
        requantized("e", "d"),
        layer("g", "Conv<pads = [1, 1, 1, 1]>", "e", (16, 16, 3, 3), zero=9),
        requantized("h", "g"),
        (" i = Add(h, e) y = QuantizeLinear(i, scale, zero)", {}),
    )


SIZES = [{"n": 2, "h": 13, "w": 22}, {"n": 1, "h": 1, "w": 1}]


@pytest.mark.parametrize("zero", [np.uint8(100), np.int8(-7)])
def test_a_network_keeps_bytes_between_its_layers(zero):
    source = residual_block(zero)
    model = check_onnx(source, SIZES, tolerance=0)
    assert model(np.zeros((0, 3, 5, 5), np.float32)).shape == (0, 16, 3, 3)
    lines = str(anyshape.lower(source, stop_at="fused")).splitlines()
    images = [line for line in lines if "call_dps" in line and "-> !relax.tensor<[n, " in line]
    assert images
    assert [line for line in images if line.endswith("f32>")] == []


def test_layers_with_other_scales_share_a_kernel():
    parts = [requantized("a", "x"), layer("b", "MatMul", "a", (16, 16), axis=1)]
    other = " q = QuantizeLinear(b, half, zero) c = DequantizeLinear(q, half, zero)"
    parts += [(other, {"half": np.float32(0.5)}), layer("d", "MatMul", "c", (16, 16), axis=1)]
    parts.append((" y = QuantizeLinear(d, scale, zero)", {}))
    source = quantized_network("float[h, 16] x", np.uint8(9), *parts)
    assert str(anyshape.lower(source, stop_at="fused")).count("packed<") == 1


def test_a_network_without_byte_instructions(sse2):
    check_onnx(residual_block(np.uint8(100)), SIZES, tolerance=0)


def test_a_network_on_a_gpu(gpu):
    check_onnx(residual_block(np.uint8(100)), SIZES[:1], tolerance=0, target="cuda", threads=None)


def test_every_kind_of_product():
    source = quantized_network(
        "float[n, 12, h, w] x, float[h, 12] rows",
        np.uint8(131),
        requantized("a", "x"),
        layer("y0", "Conv<group = 2, pads = [1, 0, 2, 1]>", "a", (40, 6, 2, 2), zero=5),
        layer("y1", "Conv<group = 12, pads = [1, 1, 1, 1]>", "a", (12, 1, 3, 3), zero=5),
        layer("y2", "Conv<dilations = [2, 2], pads = [2, 2, 2, 2]>", "a", (5, 12, 3, 3)),
        layer("y3", "ConvTranspose<strides = [2, 2]>", "a", (12, 9, 2, 2), axis=1),
        requantized("b", "rows"),
        layer("y4", "Gemm<transB = 1>", "b", (33, 12)),
        # This scale changes along the sum, which therefore stays one of floats.
        layer("y5", "MatMul", "b", (12, 20)),
        (" c = Transpose(b) y6 = MatMul(b, c)", {}),
    )
    check_onnx(source, SIZES, tolerance=0)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_quantizing_rounds_to_even_and_saturates(dtype):
    body = """y0 = QuantizeLinear(x, two, zero) y1 = QuantizeLinear(x, two, none)
        q = QuantizeLinear(x, two, zero) y2 = DequantizeLinear(q, two, other)
        r = QuantizeLinear(x, two, other) y3 = DequantizeLinear(r, two, other)"""
    inputs = f"float[n] x, {np.dtype(dtype)} zero"
    model = anyshape.compile(
        network(inputs, body, two=np.float32(2), none=dtype(0), other=dtype(7))
    )
    x = np.float32([*np.arange(-520, 520, 0.5), np.nan, np.inf, -np.inf, 3e9, -3e9, 2**24, -0.0])
    limits = np.iinfo(dtype)

    def codes(zero):
        return np.nan_to_num(np.round(x / 2) + zero).clip(limits.min, limits.max).astype(dtype)

    for zero in (limits.min, 3, limits.max):
        expected = codes(zero), codes(0), *((codes(z) - np.float32(7)) * 2 for z in (zero, 7))
        for got, want in zip(model(x, np.array(zero, dtype)), expected, strict=True):
            np.testing.assert_array_equal(got, want)
            np.testing.assert_array_equal(np.signbit(got), np.signbit(want))


def test_a_sum_that_would_overflow_stays_in_floats():
    body = "a = DequantizeLinear(x, one) b = DequantizeLinear(w, one) y = MatMul(a, b)"
    w = np.full((40000, 2), 255, np.uint8)
    model = anyshape.compile(network("uint8[m, 40000] x", body, w=w, one=np.float32(1)))
    np.testing.assert_allclose(model(w.T.copy()), np.full((2, 2), 40000 * 255.0**2), rtol=1e-3)


def test_equal_zero_points_in_a_file_are_one_number(tmp_path):
    source = quantized_network(
        "float[n, 8, h, w] x",
        np.uint8(0),
        requantized("a", "x"),
        layer("y", "Conv", "a", (300, 8, 1, 1)),
    )
    onnx.save(source, path := tmp_path / "model.onnx")
    assert str(anyshape.lower(path, stop_at="fused")).count("sum(") == 1
