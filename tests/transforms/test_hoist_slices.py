"""Slices of products, which give the same results whether or not they move."""

import numpy as np

import anyshape
from anyshape import ops

random = np.random.default_rng(0)
W = random.standard_normal((5, 7), "f")


def sliced_products(x, y, xp):
    """Each has a product of its own, since one with two readers is left whole."""
    return (
        xp.tanh(x @ W + W[0])[:, -1],
        (x @ (2 * W) + x[..., :1])[:, 1:],
        (x @ y.T)[..., 1:-1],
        (x @ (3 * W))[..., 2:4],
        (y @ y.T)[-2:],
        ((2 * x) @ y.T + xp.arange(x.shape[1])[:, None].astype(xp.float32))[:, -1:],
        (x @ (4 * W))[:, ::2],
    )


def test_results_stay_the_same():
    traced = anyshape.function("f32[b, n, 5]", "f32[m, 5]")(lambda x, y: sliced_products(x, y, ops))
    for b, n, m in [(2, 6, 4), (1, 1, 1), (0, 3, 2), (1, 2, 0)]:
        x, y = random.standard_normal((b, n, 5), "f"), random.standard_normal((m, 5), "f")
        for actual, expected in zip(traced(x, y), sliced_products(x, y, np), strict=True):
            np.testing.assert_allclose(actual, expected, atol=1e-4, strict=True)


def test_only_the_last_row_is_computed():
    traced = anyshape.function("f32[b, n, 5]")(lambda x: ops.tanh(x @ W + W[0])[:, -1])
    assert "<[b, 7], f32>" in (text := str(anyshape.lower(traced, stop_at="fused")))
    assert "<[b, n, 7], f32>" not in text
