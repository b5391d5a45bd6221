"""An imported model's 16-bit floats stay in f32 from op to op, and its weights stay 16 bits."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from tests.helpers.differential import assert_agrees
from tests.helpers.gpu_support import assert_close
from tests.helpers.node_cases import MODES, PASS, plain_cases, run_case
from tests.helpers.onnx_models import compare_onnx, network, onnx_model
from tests.helpers.support import kernel_calls

import anyshape
from anyshape.frontend.onnx.node import CONVERTERS

LARGE = np.array([[300, 1, -2, 3], [0.5, -1000, 7, 20]], np.float16)
"""The squares of some are above 65,504."""
ONE = "one = Constant<value = float16 {15360}>()"
TRUE = "true = Constant<value = bool {1}>()"

# Each takes the squares `p` to `q`, with the same values in the same places.
ROUTES = {
    "arithmetic": f"{ONE} q = Mul(p, one)",
    "movements": "t = Transpose(p) u = Unsqueeze(t, [0]) v = Squeeze(u, [0]) q = Transpose(v)",
    "squeeze of any rank": "u = Unsqueeze(p, [0]) v = Squeeze(u) q = Reshape(v, [-1, 4])",
    "concat with an input": "c = Concat<axis = 1>(x, p) q = Slice(c, [4], [8], [1])",
    "gather": "q = Gather<axis = 1>(p, [0, 1, 2, 3])",
    "where": "m = Equal(x, x) q = Where(m, p, x)",
    "product": "r = Constant<value = float16[4, 4] {15360,0,0,0, 0,15360,0,0, 0,0,15360,0,"
    " 0,0,0,15360}>() q = MatMul(p, r)",
    "activation": "q = Relu(p)",
    "pool": "u = Unsqueeze(p, [0]) v = MaxPool<kernel_shape = [1]>(u) q = Squeeze(v, [0])",
    "cast to the same type": "r = Cast<to = 10>(p) q = CastLike(r, x)",
    "dropout": "q = Dropout(p)",
    "if": """m = ReduceMax<keepdims = 0>(x) n = ReduceMin<keepdims = 0>(x) c = Less(n, m)
        q = If<then_branch = a () => (t) { t = Abs(p) }, else_branch = b () => (e) { e = Neg(x) }
        >(c)""",
    "loop": f"""{TRUE} q = Loop<body = b (i, c, s) => (d, t) {{ d = Identity(c) t = Abs(s) }}
        >(#3, true, p)""",
    "scan": "q = Scan<num_scan_inputs = 1, body = b (r) => (t) { t = Abs(r) }>(p)",
}


@pytest.mark.parametrize("route", ROUTES)
def test_no_overflow_between_ops(route):
    model = onnx_model("float16[n, 4] x", f"p = Mul(x, x) {ROUTES[route]} y = Sqrt(q)")
    assert_agrees(anyshape.compile(model)(LARGE), abs(LARGE))


def test_an_op_that_is_inlined_from_its_schema():
    """The scores are 360,000, and the function has casts of its own."""
    model = onnx_model("float16[1, 1, n, 4] x", "y = Attention<scale = 1.0>(x, x, x)", opset=23)
    x = np.array([[[[300] * 4, [-300] * 4]]], np.float16)
    assert_agrees(anyshape.compile(model)(x), x)


def test_an_output_is_rounded_and_its_readers_are_not():
    model = onnx_model("float16[n, 4] x", "ysquare = Mul(x, x) y = Sqrt(ysquare)")
    compare_onnx(model, [{"x": LARGE}])


@pytest.mark.parametrize("to", [onnx.TensorProto.FLOAT, onnx.TensorProto.INT64])
def test_a_cast_from_16_bits_does_not_round(to):
    compare_onnx(
        onnx_model("float16[n, 4] x", f"p = Mul(x, x) y = Cast<to = {to}>(p)"), [{"x": LARGE}]
    )


@pytest.mark.parametrize("cast", ["Cast<to = 10>(w)", "CastLike(w, x)"])
def test_a_cast_to_16_bits_rounds(cast):
    body = f"p = Mul(x, x) w = Cast<to = 1>(p) q = {cast} y = Sqrt(q)"
    model = onnx_model("float16[n, 4] x", body)
    with np.errstate(over="ignore"):
        assert_agrees(anyshape.compile(model)(LARGE), np.sqrt(LARGE * LARGE))


def test_bfloat16_keeps_its_digits_too():
    model = onnx_model("bfloat16[n] x, bfloat16[n] z", "s = Add(x, z) y = Sub(s, x)")
    x, z = np.array([[1024, 512], [1, 0.5]], ml_dtypes.bfloat16)
    assert anyshape.compile(model)(x, z).tolist() == z.tolist()


def test_a_result_that_has_a_type_of_its_own():
    model = onnx_model("float16[n, 4] x, float16[4] w", "y, ymean = LayerNormalization(x, w)")
    compare_onnx(model, [{"x": LARGE, "w": np.ones(4, np.float16)}], 1e-3)


def weights(*shape, dtype=np.float16):
    return (np.random.default_rng(shape).standard_normal(shape) / 8).astype(dtype)


SIDE = 200
LAYERS = {
    "product": ("y = MatMul(x, w)", lambda x, w: x @ w),
    "transposed": ("y = Gemm<transB = 1>(x, w)", lambda x, w: x @ w.T),
    "on the left": ("t = Transpose(x) y = MatMul(w, t)", lambda x, w: w @ x.T),
    "siblings": (
        "v = Transpose(w) a = MatMul(x, w) b = MatMul(x, v) y = Sub(a, b)",
        lambda x, w: x @ w - x @ w.T,
    ),
    "convolution": (
        "i = Unsqueeze(x, [2]) f = Unsqueeze(w, [2]) c = Conv(i, f) y = Squeeze(c, [2])",
        lambda x, w: x @ w.T,
    ),
    "table": (
        "i = ArgMax<axis = 1, keepdims = 0>(x) y = Gather(w, i)",
        lambda x, w: w[x.argmax(1)],
    ),
}


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("layer", LAYERS)
def test_weights_stay_16_bits(layer, dtype):
    (body, expected), w = LAYERS[layer], weights(SIDE, SIDE, dtype=dtype)
    model = network(f"{np.dtype(dtype).name}[n, {SIDE}] x", body, w=w)
    compiled = anyshape.compile(model)
    for rows in (1, 2, 5, 40):
        x = weights(rows, SIDE, dtype=dtype)
        want = expected(x.astype(np.float64), w.astype(np.float64))
        step = float(ml_dtypes.finfo(dtype).eps)
        np.testing.assert_allclose(compiled(x).astype(np.float64), want, step, 1e-5)
    read = [x.type for kernel in kernel_calls(model) for x in kernel.block.args]
    assert {type.dtype.size for type in read if (type.count.constant or 0) >= w.size} == {2}


def test_a_gpu_rounds_only_the_operands_of_a_product(gpu):
    body = "p = Relu(x) h = MatMul(p, w) s = Mul(h, h) y = Sqrt(s)"
    model = network(f"float16[n, {SIDE}] x", body, w=weights(SIDE, SIDE))
    x = weights(7, SIDE) * 8000
    want = abs(np.maximum(x, 0).astype(np.float32) @ weights(SIDE, SIDE).astype(np.float32))
    assert want.max() > 256
    assert_close(anyshape.compile(model, "cuda")(x), want.astype(np.float16))


def test_a_converter_of_another_domain(monkeypatch):
    monkeypatch.setitem(CONVERTERS, ("custom", "Square"), (1, lambda n: n.given[0] * n.given[0]))
    model = onnx_model("float16[n, 4] x", "p = custom.Square(x) y = Sqrt(p)")
    assert_agrees(anyshape.compile(model)(LARGE), abs(LARGE))


@pytest.mark.parametrize("mode", MODES)
def test_a_result_with_the_type_of_an_absent_input(mode):
    assert run_case(plain_cases()["test_linear_attention_fp16"], mode) == (PASS, "")
