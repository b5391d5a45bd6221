"""A layer that is called with other weights each time is compiled once, with packed weights."""

import ml_dtypes
import numpy as np
import pytest

import anyshape
from anyshape import ops
from anyshape.dialects import kernel, memory, relax
from anyshape.runtime.model import artifact_of

WIDTH = 96
MATRIX, ROWS = f"bf16[{WIDTH}, {WIDTH}]", f"f32[n, {WIDTH}]"
X = np.random.default_rng(0).standard_normal((5, WIDTH), np.float32)


def weights(depth):
    drawn = np.random.default_rng(1).standard_normal((depth, 2, WIDTH, WIDTH)) / WIDTH**0.5
    return drawn.astype(ml_dtypes.bfloat16)


def network(depth):
    @anyshape.function(ROWS, MATRIX)
    def linear(x, w):
        return x @ (w.T * np.full(WIDTH, 0.5, ml_dtypes.bfloat16)).astype("bf16")

    @anyshape.function(ROWS, (MATRIX, MATRIX))
    def layer(x, pair):
        return x + linear(ops.tanh(x @ pair[0].T), pair[1])

    @anyshape.function(ROWS)
    def main(x):
        for pair in weights(depth):
            x = layer(x, tuple(pair))
        return x

    return main


def expected(depth):
    x = X
    for up, down in weights(depth).astype(np.float32):
        x = x + np.tanh(x @ up.T) @ down.T / 2
    return x


@pytest.mark.parametrize(("quantize", "bits", "error"), [(None, 16, 1e-5), ("int4", 4.6, 0.15)])
def test_only_the_packed_weights_are_kept(quantize, bits, error):
    model = anyshape.compile(network(3), quantize=quantize)
    assert np.linalg.norm(model(X) - expected(3)) < error * np.linalg.norm(expected(3))
    held = sum(array.nbytes for array in artifact_of(model).main.weights.values())
    assert held <= weights(3).size * bits / 8


def test_on_a_gpu(gpu):
    np.testing.assert_allclose(anyshape.compile(network(3), "cuda")(X), expected(3), atol=1e-4)


def test_a_further_layer_adds_no_kernel_call_and_allocates_only_reusable_storage():
    shallow, deep = (anyshape.lower(network(depth), stop_at="memory") for depth in (1, 4))
    counts = [sum(isinstance(op, kernel.CallOp) for op in m.walk()) for m in (shallow, deep)]
    assert counts[0] == counts[1]
    (layer,) = (op for op in deep.ops if isinstance(op, relax.FuncOp) and op.symbol == "layer0")
    storage = [op for op in layer.walk() if isinstance(op, memory.AllocStorageOp)]
    assert storage
    assert not any(op.escapes for op in storage)


def test_a_parameter_that_is_once_an_input_and_one_that_is_returned():
    @anyshape.function("f32[4]", "f32[4]")
    def step(a, w):
        return ops.exp(a) * ops.exp(w), w, ops.exp(w)

    first, second = np.arange(8, dtype=np.float32).reshape(2, 4) / 8

    @anyshape.function("f32[4]")
    def main(x):
        looped = ops.fori_loop(0, 2, lambda _, y: step(y, second)[0] / 4, x)
        return *step(first, first), looped

    x = np.ones(4, np.float32)
    looped = np.exp(np.exp(x + second) / 4 + second) / 4
    wanted = np.exp(2 * first), first, np.exp(first), looped
    np.testing.assert_allclose(main(x), wanted, rtol=1e-5)
