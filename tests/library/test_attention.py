"""The library's attention, in the types and sizes that no ONNX op passes to it."""

import numpy as np
import pytest
from tests.helpers.differential import assert_agrees
from tests.helpers.onnx_models import feeds_for, onnx_model

import anyshape
from anyshape.dialects.dtypes import DType
from anyshape.frontend.onnx.node import CONVERTERS
from anyshape.library.attention import attention, rotary_embedding
from anyshape.library.builder import build


def layer(query, key, value, cos, sin):
    positions = build.iota(query.shape[2]) + (key.shape[2] - query.shape[2])
    return attention(rotary_embedding(query, cos, sin), key, value, positions=positions)


def expected(q, k, v, cos, sin):
    pairs, queries, keys = cos.shape[-1], q.shape[2], k.shape[2]
    a, b, rest = np.split(q, [pairs, 2 * pairs], axis=-1)
    q = np.concatenate([a * cos - b * sin, b * cos + a * sin, rest], axis=-1)
    weights = np.exp(q @ k.swapaxes(2, 3) / np.sqrt(q.shape[3]))
    weights *= np.tri(queries, keys, keys - queries)
    return weights / weights.sum(axis=-1, keepdims=True) @ v


@pytest.mark.parametrize(
    ("dtype", "tolerance"),
    [("double", 1e-12), pytest.param("float16", 5e-3, marks=pytest.mark.slow)],
)
def test_every_size_may_be_symbolic(monkeypatch, dtype, tolerance):
    def in_own_type(node):
        """A converter gets f32 in place of 16-bit floats."""
        return layer(*(build.cast(x, DType.f16) if dtype == "float16" else x for x in node.inputs))

    monkeypatch.setitem(CONVERTERS, ("custom", "Layer"), (1, in_own_type))
    inputs = "T[b, h, s, d] q, T[b, h, t, d] k, T[b, h, t, e] v, T[s, p] cos, T[s, p] sin"
    model = onnx_model(inputs.replace("T", dtype), "y = custom.Layer(q, k, v, cos, sin)")
    compiled = anyshape.compile(model)
    for row in [
        (2, 3, 5, 7, 8, 3, 4),
        (1, 1, 1, 1, 5, 1, 1),
        (1, 2, 0, 3, 2, 2, 1),
        (2, 0, 4, 4, 3, 2, 0),
    ]:
        feeds = feeds_for(model, dict(zip("bhstdep", row, strict=True)))
        want = expected(*(x.astype(np.float64) for x in feeds.values()))
        assert_agrees(compiled(**feeds), want.astype(feeds["q"].dtype), tolerance)
