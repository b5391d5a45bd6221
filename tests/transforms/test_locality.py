"""A result depends only on the inputs that define it, however its op has been rewritten."""

import numpy as np
import pytest
from tests.helpers.onnx_models import compare_onnx, feeds_for, network, noise, reference

import anyshape

IMAGE = "float[n, 32, h, w] x"
SIZES = {"n": 2, "h": 13, "w": 11}

MODELS = {
    "convolutions": network(
        IMAGE,
        """y_winograd = Conv<pads = [1, 1, 1, 1]>(x, w0)
        y_dilated = Conv<dilations = [2, 2]>(x, w0)
        y_grouped = Conv<group = 4, pads = [1, 1, 1, 1]>(x, w1)
        y_transposed = ConvTranspose<strides = [2, 3]>(x, w0)
        y_winograd_phases = ConvTranspose<strides = [2, 2]>(x, w2)""",
        w0=(32, 32, 3, 3),
        w1=(32, 8, 3, 3),
        w2=(32, 32, 6, 6),
    ),
    "windows and scans": network(
        IMAGE,
        """y_mean = AveragePool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(x)
        y_lrn = LRN<size = 3>(x)
        y_linear = Resize<mode = "linear">(x, , scales)
        y_cubic = Resize<mode = "cubic">(x, , scales)
        y_before = CumSum<exclusive = 1>(x, #2)
        y_upper = Trilu(x)""",
        scales=np.float32([1, 1, 1.7, 0.6]),
    ),
    "attention": network(
        IMAGE,
        """keys = Transpose<perm = [0, 1, 3, 2]>(x) products = MatMul(x, keys)
        scores = Mul(products, scale) weights = Softmax(scores) y = MatMul(weights, x)""",
        scale=np.float32(0.1),
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_an_outlier_changes_only_what_it_changes_in_onnx_runtime(name):
    model, random = MODELS[name], np.random.default_rng(0)
    sides = anyshape.compile(model), reference(model)
    x = feeds_for(model, SIZES, noise)["x"]
    before = [side.run(None, {"x": x}) for side in sides]
    for outlier in [1e8, np.nan, np.inf] * 8:
        changed = x.copy()
        changed.flat[random.integers(x.size)] = outlier
        after = [side.run(None, {"x": changed}) for side in sides]
        for output, old, old_oracle, new, new_oracle in zip(
            model.graph.output, *before, *after, strict=True
        ):
            untouched = new_oracle == old_oracle
            assert untouched.any()
            np.testing.assert_array_equal(new[untouched], old[untouched], output.name)


def test_a_window_of_zeros_gives_zero():
    model = network(
        IMAGE,
        """mask = Sign(x) counts = Conv<pads = [1, 1, 1, 1]>(mask, ones)
        y_covered = Greater(counts, zero)
        squares = Mul(x, x) sizes = Abs(w) energy = Conv<pads = [1, 1, 1, 1]>(squares, sizes)
        y_norm = Sqrt(energy)""",
        ones=np.ones((32, 32, 3, 3), np.float32),
        zero=np.float32(0),
        w=(32, 32, 3, 3),
    )
    random = np.random.default_rng(0)
    x = random.random((1, 32, 48, 48), np.float32) * (random.random((48, 48)) < 0.03)
    covered, norm = anyshape.compile(model)(x)
    want_covered, want_norm = reference(model).run(None, {"x": x})
    np.testing.assert_array_equal(covered, want_covered)
    np.testing.assert_allclose(norm, want_norm, rtol=1e-5)


@pytest.mark.parametrize("sign", [1, -1])
def test_pruned_weights_of_one_sign_give_that_sign_and_exact_zeros(sign):
    random = np.random.default_rng(0)
    w = (sign * random.random((32, 32, 3, 3)) * random.integers(0, 2, (32, 32, 3, 3))).astype("f")
    model = network("float[1, 32, h, v] x", "c = Conv<pads = [1, 1, 1, 1]>(x, w) y = Sign(c)", w=w)
    x = np.zeros((1, 32, 12, 12), np.float32)
    x[0, 3, 5, 6] = 2.89
    compare_onnx(model, [{"x": x}])
