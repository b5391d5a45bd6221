"""The transformer's layers in `anyshape.ops`, against NumPy."""

import numpy as np
import pytest

import anyshape
from anyshape import ops

random = np.random.default_rng(0)


def attended(q, k, v, seen=True, scale=0.5):
    weights = np.exp(q @ k.repeat(2, 1).mT * scale) * seen
    return weights / weights.sum(-1, keepdims=True) @ v.repeat(2, 1)


def test_attention():
    @anyshape.function("f32[b, 4, n, 4]", "f32[b, 2, m, 4]", "f16[b, 2, m, 3]")
    def three_ways(q, k, v):
        plain, causal = ops.attention(q, k, v, scale=0.3), ops.attention(q, k, v, causal=True)
        return plain, causal, ops.attention(q, k, v, causal=True, window=3)

    for b, n, m in [(2, 5, 9), (1, 1, 1), (1, 0, 2), (1, 7, 7)]:
        q, k = random.standard_normal((b, 4, n, 4), "f"), random.standard_normal((b, 2, m, 4), "f")
        v = random.standard_normal((b, 2, m, 3)).astype("e")
        causal = np.tri(n, m, m - n)
        window = causal - np.tri(n, m, m - n - 3)
        expected = (
            attended(q, k, v, scale=0.3),
            attended(q, k, v, causal),
            attended(q, k, v, window),
        )
        np.testing.assert_allclose(three_ways(q, k, v), expected, atol=1e-5)


def test_silu_rms_norm_and_rotary_embedding():
    @anyshape.function("f32[n, 6]", "f16[6]", "f32[n, 2]")
    def layers(x, scale, angles):
        rotation = ops.cos(angles), ops.sin(angles)
        halves = ops.rotary_embedding(x, *rotation)
        neighbours = ops.rotary_embedding(x, *rotation, interleaved=True)
        return ops.silu(x), ops.rms_norm(x, scale, epsilon=0.1), halves, neighbours

    for n in 0, 1, 5:
        x, angles = random.standard_normal((n, 6), "f"), random.standard_normal((n, 2), "f")
        scale = random.standard_normal(6).astype("e")
        expected = [x / (1 + np.exp(-x)), x / np.sqrt((x * x).mean(1, keepdims=True) + 0.1) * scale]
        for first, second in ([0, 1], [2, 3]), ([0, 2], [1, 3]):
            pairs, y = (x[:, first] + 1j * x[:, second]) * np.exp(1j * angles), x.copy()
            y[:, first], y[:, second] = pairs.real, pairs.imag
            expected.append(y)
        np.testing.assert_allclose(layers(x, scale, angles), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: ops.attention(x[0], x, x, causal=True), "the query"),
        (lambda x: ops.attention(x, x[:, :2], x[:, :2]), "3 heads cannot share the keys of 2"),
        (lambda x: ops.attention(x, x, x, window=2), "needs causal=True"),
        (lambda x: ops.attention(x, x, x, causal=True, window=0), "a window is 1 or more"),
        (lambda x: ops.attention(x, x, x, scale=x), "the scale must be a constant number"),
        (lambda x: ops.rms_norm(x, ops.ones(3)), "the scale"),
        (lambda x: ops.layer_norm(x, axis=()), "a norm needs at least one axis"),
        (lambda x: ops.group_norm(x, -3), "the number of groups must be at least 1"),
        (lambda x: ops.conv(x, x, padding=[(1, 2, 3), 1]), "one pad or a pair"),
        (lambda x: ops.conv(x, x, padding=[1, (1,)]), "one pad or a pair"),
        (lambda x: ops.max_pool(x, 2, stride=[(1, 2), 1]), "a stride must be a constant integer"),
        (lambda x: ops.rotary_embedding(x, x, x), "4 angles are too many"),
    ],
)
def test_mistakes(function, message):
    with pytest.raises(anyshape.CompileError, match=message):
        anyshape.function("f32[1, 3, n, 4]")(function)
