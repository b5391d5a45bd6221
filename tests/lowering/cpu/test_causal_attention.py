"""Attention with grouped heads and masks: what is shared or skipped changes no result."""

import sys

import numpy as np
import pytest
from onnx import helper
from tests.helpers.gpu_support import assert_close
from tests.helpers.onnx_models import check_onnx, network, noise, onnx_model
from tests.helpers.support import fused_attentions, kernel_calls, run_python

import anyshape
from anyshape import ops, te
from anyshape.analysis.attention import find_attention
from anyshape.analysis.attention_structure import find_softmax, may_hide_keys, with_grouped_heads
from anyshape.dialects.dtypes import DType

LOWEST = np.finfo(np.float32).min


def softmax(scores):
    with np.errstate(invalid="ignore"):
        powers = np.exp(scores - scores.max(-1, keepdims=True, initial=-np.inf))
        return powers / powers.sum(-1, keepdims=True)


def normal(*shapes, dtype=np.float32):
    random = np.random.default_rng(0)
    return [random.standard_normal(shape).astype(dtype) for shape in shapes]


def only_attention(source):
    outputs = (kernel.tensors()[1][0] for kernel in kernel_calls(source))
    (found,) = filter(None, map(find_attention, outputs))
    return found


def windowed(cache):
    """Six heads share two, and read the first rows of a cache that has room for more."""

    @anyshape.function("f32[6, n, d]", f"{cache}[2, c, d]", f"{cache}[2, c, e]", "f32[m, w]")
    def attend(q, k, v, sizes):
        n, (m, window) = q.shape[1], sizes.shape

        def repeated(x):
            rows = te.compute([6, m, x.shape[2]], lambda h, j, i: x[h // 3, j, i])
            return ops.astype(rows, "f32")

        s = q @ repeated(k).mT

        def masked(h, i, j):
            near = te.select(i + m - n < j + window, s[h, i, j], -np.inf)
            return te.select(j <= i + m - n, near, -np.inf)

        return ops.softmax(te.compute(s.shape, masked)) @ repeated(v)

    return attend


def windowed_cases(dtype):
    for n, m, d, e, window in [
        *[(0, 5, 4, 4, 9), (1, 0, 4, 4, 9), (9, 0, 4, 4, 9), (1, 1, 1, 1, 1), (5, 5, 1, 1, 9)],
        *[(1, 70, 0, 3, 99), (7, 70, 0, 3, 99), (1, 9, 3, 0, 9), (1, 64, 64, 64, 99)],
        *[(1, 1031, 19, 45, 2000), (3, 131, 8, 32, 20), (4, 17, 16, 16, 99)],
        *[(150, 150, 19, 21, 999), (41, 200, 8, 5, 30), (60, 40, 8, 5, 99)],
    ]:
        (q,), (k, v) = normal((6, n, d)), normal((2, m + n % 2, d), (2, m + n % 2, e), dtype=dtype)
        behind = np.arange(n)[:, None] + m - n - np.arange(m)
        keys, values = (np.repeat(x[:, :m], 3, 0).astype(np.float64) for x in (k, v))
        scores = np.where((behind >= 0) & (behind < window), q @ keys.mT, -np.inf)
        k[:, m:] = v[:, m:] = np.nan
        yield (q, k, v, np.zeros((m, window), np.float32)), softmax(scores) @ values


@pytest.mark.parametrize(
    ("cache", "dtype", "guard", "cpu"),
    [("f32", np.float32, "end", None), ("f16", np.float16, "start", "x86-64")],
)
def test_grouped_heads_with_a_window_over_part_of_a_cache(monkeypatch, cache, dtype, guard, cpu):
    monkeypatch.setenv("ANYSHAPE_GUARD", guard)
    model = anyshape.compile(windowed(cache), cpu=cpu)
    for arguments, want in windowed_cases(dtype):
        np.testing.assert_allclose(model(*arguments), want, rtol=1e-4, atol=1e-5)


def test_the_groups_and_the_mask_are_recognised():
    found = with_grouped_heads(only_attention(windowed("f32").module))
    (head, heads), (member, members), *_ = found.axes
    assert (heads, members) == (2, 3)
    assert head in found.key.axes and member not in found.key.axes | found.value.axes
    assert find_softmax(found) is not None and may_hide_keys(found)


def test_the_number_of_threads_changes_no_bit():
    @anyshape.function("f32[8, 1, 32]", "f32[m, 32]", "f32[m, 32]")
    def attend(q, k, v):
        return ops.softmax(q @ k.mT) @ v

    q, k, v = normal((8, 1, 32), (5000, 32), (5000, 32))
    alone, shared = (anyshape.compile(attend, threads=n)(q, k, v) for n in (1, 3))
    np.testing.assert_array_equal(alone, shared)
    np.testing.assert_allclose(alone, softmax(q @ k.T) @ v, rtol=1e-3, atol=1e-5)


def test_skipping_what_an_added_mask_hides_changes_no_result():
    @anyshape.function("f32[2, n, 8]", "f32[m, 8]", "f32[m, 8]", "f32[2, n, m]")
    def attend(q, k, v, mask):
        return ops.softmax(q @ k.mT + mask) @ v

    model = anyshape.compile(attend)

    def check(q, k, v, mask):
        with np.errstate(invalid="ignore", over="ignore"):
            want = np.einsum("hij,je->hie", softmax(np.einsum("hid,jd->hij", q, k) + mask), v)
        np.testing.assert_allclose(model(q, k, v, mask), want, rtol=1e-2, atol=1e-2)

    for hidden in (-np.inf, LOWEST, -1e4, -5.0):
        q, k, v = normal((2, 70, 8), (70, 8), (70, 8))
        mask = np.where(np.tri(70, dtype=bool), 0, np.full((2, 70, 70), hidden, np.float32))
        check(q, k, v, mask)
        # One row is wholly masked, one nearly so, and one of one head sees the last key.
        mask[:, 3], mask[:, 20, :21], mask[1, 40, -1] = hidden, max(hidden, -1e4) + 1, 0
        check(q, k, v, mask)
        for odd in (np.nan, np.inf, 3e4):
            for position in (1, 2):
                arguments = [q, k.copy(), v.copy(), mask]
                arguments[position][-2, 0] = odd
                check(*arguments)


def test_layers_that_share_a_mask_of_positions_and_padding():
    model = onnx_model(
        "float[b, n, 8] q, float[b, 8, n] k, float[b, n, 8] v, float[b, 1, n] padding",
        """shape = Shape(q)  square = Gather(shape, [1, 1])  low = Constant<value_float = -3e38>()
        full = Expand(low, square)  future = Trilu(full, #1)  mask = Add(future, padding)
        first = Slice(mask, [0, 0], square, [1, 2])
        p = MatMul(q, k)  s = Add(p, first)  w = Softmax(s)  o = MatMul(w, v)
        p2 = MatMul(o, k)  s2 = Add(p2, mask)  w2 = Softmax(s2)  y = MatMul(w2, v)""",
    )
    assert len(kernel_calls(model)) == fused_attentions(model) == 2
    check_onnx(model, [{"b": 2, "n": 50}, {"b": 1, "n": 1}], noise)


def test_a_mask_that_is_sliced_from_a_constant():
    model = network(
        "float[b, n, 8] q, float[b, 8, n] k, float[b, n, 8] v",
        """shape = Shape(q)  square = Gather(shape, [1, 1])  low = Constant<value_float = -3e38>()
        seen = Slice(triangle, [0, 0], square)  p = MatMul(q, k)  s = Where(seen, p, low)
        w = Softmax(s)  y = MatMul(w, v)""",
        triangle=np.tri(64, dtype=bool),
    )
    assert len(kernel_calls(model)) == 1 and may_hide_keys(only_attention(model))
    check_onnx(model, [{"b": 2, "n": 50}, {"b": 1, "n": 2}], noise)


def test_a_bf16_cache_that_is_widened_and_repeated_for_groups_of_any_size():
    @anyshape.function("f32[h, g, n, 24]", "bf16[h, m, 24]", "bf16[h, m, 24]")
    def attend(q, k, v):
        (h, g, n, d), m = q.shape, k.shape[1]
        k, v = (ops.broadcast_to(ops.astype(x, "f32")[:, None], (h, g, m, d)) for x in (k, v))
        s = ops.reshape(q, (h * g, n, d)) @ ops.reshape(k, (h * g, m, d)).mT
        s = ops.where(ops.arange(n)[:, None] + (m - n) >= ops.arange(m), s, -np.inf)
        return ops.softmax(s) @ ops.reshape(v, (h * g, m, d))

    assert len(kernel_calls(attend.module)) == 1
    model = anyshape.compile(attend)
    for h, g, n, m in [(2, 0, 1, 3), (2, 1, 1, 1), (2, 5, 2, 70), (1, 40, 1, 33), (2, 7, 35, 40)]:
        (q,), cache = normal((h, g, n, 24)), normal((h, m, 24), (h, m, 24), dtype=DType.bf16.numpy)
        k, v = (x.astype(np.float64)[:, None] for x in cache)
        want = softmax(np.where(np.tri(n, m, m - n, dtype=bool), q @ k.mT, -np.inf)) @ v
        np.testing.assert_allclose(model(q, *cache), want.reshape(h * g, n, 24), atol=1e-5)


def onnx_attention():
    shapes = {"q": [1, 2, "n", 8], "k": [1, 1, "n", 8], "v": [1, 1, "n", 8]}
    inputs = [helper.make_tensor_value_info(name, 1, shape) for name, shape in shapes.items()]
    node = helper.make_node("Attention", [*shapes], ["y"], is_causal=1)
    graph = helper.make_graph([node], "g", inputs, [helper.make_tensor_value_info("y", 1, None)])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 23)])


def test_a_recomputed_mask_on_a_gpu(gpu):
    q, k, v = normal((1, 2, 70, 8), (1, 1, 70, 8), (1, 1, 70, 8))
    want = softmax(np.where(np.tri(70, dtype=bool), q @ k.mT / 8**0.5, -np.inf)) @ v
    assert_close(anyshape.compile(onnx_attention(), "cuda")(q, k, v), want.astype(np.float32))


_PEAK_GROWTH = """
import re, sys, numpy as np, anyshape
def peak():
    return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
model = anyshape.load(sys.argv[1])
q, k = np.zeros((1, 2, 8192, 8), "f"), np.zeros((1, 1, 8192, 8), "f")
v = k + np.arange(8192, dtype="f")[:, None]
before = peak()
y = model(q, k, v)
print(peak() - before)
np.testing.assert_allclose(y[0, 1], v[0, 0] / 2, rtol=1e-3)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_is_linear_at_8192_keys(tmp_path):
    anyshape.compile(onnx_attention(), threads=2).save(tmp_path / "model")
    kilobytes = int(run_python(_PEAK_GROWTH, tmp_path / "model"))
    # Even a byte for each score would be 65,536.
    assert kilobytes < 32_000
