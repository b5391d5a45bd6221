"""Attention as one kernel, in the forms that exporters and people write it."""

from functools import partial

import numpy as np
import pytest
from tests.helpers.gpu_support import assert_close
from tests.helpers.onnx_models import check_onnx, onnx_model
from tests.helpers.support import kernel_calls

import anyshape
from anyshape import ops
from anyshape.dialects.dtypes import DType

QKV = "float[b, h, n, d] q, float[b, h, m, d] k, float[b, h, m, e] v"
SIZES = [
    dict(zip("bhnmde", sizes, strict=True))
    for sizes in [
        (2, 3, 7, 37, 19, 21),
        (1, 2, 1, 33, 16, 16),
        (1, 1, 3, 1, 1, 1),
        (2, 1, 270, 17, 8, 5),
        (1, 1, 6, 16, 32, 48),
    ]
]

FORMS = {
    "masked, with scaled operands and a guard against NaN": (
        f"{QKV}, float[b, 1, n, m] mask, float[1] scale",
        """kt = Transpose<perm = [0, 1, 3, 2]>(k)  qs = Mul(q, scale)  ks = Mul(kt, scale)
        p = MatMul(qs, ks)  s = Add(p, mask)  w = Softmax(s)  bad = IsNaN(w)
        safe = Where(bad, scale, w)  o = MatMul(safe, v)  y = Transpose<perm = [0, 2, 1, 3]>(o)""",
    ),
    "written out, capped, and with keys stored by columns": (
        "float[b, n, d] q, float[b, d, m] k, float[b, m, e] v, float[e] gate",
        """p = MatMul(q, k)  s = Tanh(p)  top = ReduceMax(s, [-1])  below = Sub(s, top)
        x = Exp(below)  total = ReduceSum(x, [-1])  w = Div(x, total)  o = MatMul(w, v)
        y = Mul(o, gate)""",
    ),
    "with heads that share their keys and values": (
        "float[b, 6, n, 8] q, float[b, 2, 1, m, 8] k, float[b, 2, 1, m, 8] v",
        """ke = Expand(k, [1, 1, 3, 1, 1])  kr = Reshape(ke, [0, 6, -1, 8])
        ve = Expand(v, [1, 1, 3, 1, 1])  vr = Reshape(ve, [0, 6, -1, 8])
        kt = Transpose<perm = [0, 1, 3, 2]>(kr)  s = MatMul(q, kt)  w = Softmax(s)
        y = MatMul(w, vr)""",
    ),
    "of one query, in doubles": (
        "double[h, 1, d] q, double[h, m, d] k, double[h, m, e] v",
        "kt = Transpose<perm = [0, 2, 1]>(k)  s = MatMul(q, kt)  w = Softmax(s)  y = MatMul(w, v)",
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_attention_is_one_kernel_and_agrees_with_onnx_runtime(form):
    model = onnx_model(*FORMS[form])
    assert len(kernel_calls(model)) == 1
    check_onnx(
        model, SIZES, lambda random, shape, dtype: random.uniform(-1, 1, shape).astype(dtype)
    )


@anyshape.function("f32[h, n, d]", "f32[h, m, d]", "f32[h, m, e]", "f32[n, m]")
def attend(q, k, v, mask):
    return ops.softmax(q @ k.mT + mask) @ v


@pytest.mark.parametrize("cpu", [None, "x86-64"])
def test_empty_axes_and_rows_that_are_all_masked(cpu):
    model, random = anyshape.compile(attend, cpu=cpu), np.random.default_rng(0)
    for n in (2, 9):
        for h, m, d, e in [(0, 3, 4, 5), (2, 0, 4, 5), (2, 3, 0, 5), (2, 3, 4, 0), (2, 21, 4, 5)]:
            shapes = (h, n, d), (h, m, d), (h, m, e), (n, m)
            q, k, v, mask = (random.standard_normal(shape, np.float32) for shape in shapes)
            mask[0], mask[1, 1:] = -np.inf, -np.inf
            scores = np.exp(q @ k.mT + mask)
            with np.errstate(invalid="ignore"):
                expected = scores / scores.sum(-1, keepdims=True) @ v
            np.testing.assert_allclose(model(q, k, v, mask), expected, rtol=1e-4, atol=1e-6)


halves = pytest.mark.parametrize("half", [DType.f16, DType.bf16], ids=str)


def attention_of(half):
    @anyshape.function(*(f"{half}[{dims}]" for dims in ("h, n, d", "h, m, d", "h, m, e", "n, m")))
    def attend(q, k, v, mask):
        return ops.softmax(q @ k.mT * 0.25 + mask) @ v

    return attend


def cases_of(half):
    """Yields arguments, and the result when each op computes in f32 and rounds once."""

    def rounded(x):
        return x.astype(half.numpy).astype(np.float32)

    random = np.random.default_rng(0)
    for h, n, m, d, e in [
        (2, 1, 33, 16, 16),
        (2, 7, 37, 19, 21),
        (1, 40, 130, 8, 4),
        (1, 5, 0, 4, 3),
    ]:
        # Eighths, so that the first product is exact in any order.
        q, k = (random.integers(-16, 17, (h, rows, d)) / 8 for rows in (n, m))
        v, mask = (rounded(random.standard_normal(shape)) for shape in [(h, m, e), (n, m)])
        mask[:, 1::3] = -np.inf
        powers = np.exp(rounded(rounded(rounded(q @ k.mT) * 0.25) + mask))
        want = rounded(powers / powers.sum(-1, keepdims=True)) @ v
        yield [x.astype(half.numpy) for x in (q, k, v, mask)], want.astype(half.numpy)


@halves
@pytest.mark.parametrize("cpu", [None, "x86-64"])
def test_16_bit_attention_is_one_kernel_that_rounds_as_its_ops_do(half, cpu):
    source = attention_of(half)
    assert len(kernel_calls(source.module)) == 1
    model = anyshape.compile(source, cpu=cpu)
    for arguments, want in cases_of(half):
        got = model(*arguments)
        assert_close(got, want)
        # The last bit of an exp or a sum decides only a few roundings.
        assert np.mean(got == want) > 0.95


@halves
def test_16_bit_attention_is_one_launch_on_a_gpu(gpu, half):
    model = anyshape.compile(attention_of(half), "cuda")
    for arguments, want in cases_of(half):
        first = len(gpu.launches) if gpu else 0
        assert_close(model(*arguments), want)
        assert not gpu or len(gpu.launches) == first + 1


def test_16_bit_operands_around_a_softmax_in_f32():
    @anyshape.function("f16[n, d]", "f16[m, d]", "f16[m, e]")
    def mixed(q, k, v):
        return ops.astype(ops.softmax(ops.astype(q @ k.mT, "f32") * 0.5), "f16") @ v

    assert len(kernel_calls(mixed.module)) == 1
    q, k, v = np.random.default_rng(0).standard_normal((3, 21, 10)).astype(np.float16)
    powers = np.exp((q @ k.T).astype(np.float32) * 0.5)
    assert_close(mixed(q, k, v), (powers / powers.sum(-1, keepdims=True)).astype(np.float16) @ v)


def test_a_16_bit_softmax_that_is_written_out():
    def attend(xp, q, k, v):
        scores = q @ k.mT
        powers = xp.exp(scores - scores.max(-1, keepdims=True))
        return powers / powers.sum(-1, keepdims=True) @ v

    traced = anyshape.function("f16[n, d]", "f16[m, d]", "f16[m, e]")(partial(attend, ops))
    assert len(kernel_calls(traced.module)) == 1
    q, k, v = np.random.default_rng(0).standard_normal((3, 21, 10)).astype(np.float16)
    for rows in (1, 21):
        assert_close(traced(q[:rows], k, v), attend(np, q[:rows], k, v))


def test_doubles_where_a_strip_is_higher_than_a_panel_is_wide():
    @anyshape.function("f64[n, d]", "f64[m, d]", "f64[m, e]")
    def in_doubles(q, k, v):
        return ops.softmax(q @ k.mT) @ v

    random = np.random.default_rng(0)
    q, k, v = (random.standard_normal(shape) for shape in [(13, 8), (21, 8), (21, 5)])
    scores = np.exp(q @ k.T)
    result = anyshape.compile(in_doubles, cpu="x86-64", threads=1)(q, k, v)
    np.testing.assert_allclose(result, scores / scores.sum(-1, keepdims=True) @ v, rtol=1e-9)


@pytest.mark.parametrize(
    "body",
    [
        "s = MatMul(q, k)  w = Softmax<axis = 1>(s)  y = MatMul(w, v)",
        "s = MatMul(q, k)  yw = Softmax(s)  y = MatMul(yw, v)",
        "s = MatMul(q, k)  w = Softmax(s)  t = Transpose<perm = [0, 2, 1]>(w)  y = MatMul(t, v)",
        "s = MatMul(q, k)  w = Softmax(s)  y = MatMul(v, w)",
    ],
)
def test_what_needs_other_rows_of_the_scores_is_not_attention(body):
    model = onnx_model("float[b, n, n] q, float[b, n, n] k, float[b, n, n] v", body)
    assert sum(call.reduces for call in kernel_calls(model)) >= 3
    check_onnx(model, [{"b": 2, "n": 9}], lambda random, shape, dtype: random.random(shape, dtype))
