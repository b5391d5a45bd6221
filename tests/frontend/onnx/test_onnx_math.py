"""Elementwise ops, reductions, normalisation, products and quantisation, with symbolic sizes."""

from fractions import Fraction
from pathlib import Path

import numpy as np
import onnx.reference
import pytest
from tests.helpers.differential import assert_agrees, grid, ordinary, small
from tests.helpers.onnx_models import check_onnx, each, feeds_for, network, onnx_model, reference
from tests.helpers.support import kernel_calls

import anyshape
from anyshape.dialects.registry import new_context
from anyshape.frontend.mlir import parse_mlir
from anyshape.frontend.onnx.importer import import_model
from anyshape.pipeline import lower

RUNS = grid(n=(0, 1, 3), m=(0, 1, 19), k=(1, 5))
FILLED = grid(n=(1, 3), m=(1, 19), k=(1, 5))
BOX = "float[n, m, k] x"
NAN, INF = np.nan, np.inf


def positive(random, shape, dtype):
    if dtype.kind == "f":
        return random.uniform(0.5, 2, shape).astype(dtype)
    return random.integers(0, 4, shape).astype(dtype)


def quantised(random, shape, dtype):
    """Scales that are powers of two make many ties, and leave nothing to the order of rounding."""
    if dtype.kind == "f":
        return (2.0 ** random.integers(-4, 0, shape)).astype(dtype)
    return ordinary(random, shape, dtype) >> (dtype.itemsize == 1)


def run(inputs, body, *arrays, opset=18):
    return anyshape.compile(onnx_model(inputs, body, opset), threads=1)(*arrays)


COMPOUND = "ReduceL1 ReduceL2 ReduceSumSquare ReduceLogSum ReduceLogSumExp"
ARG = """y0 = ArgMax(x) y1 = ArgMin<axis = -1, keepdims = 0>(x)
    y2 = ArgMax<axis = 1, select_last_index = 1>(x)
    y3 = ArgMin<axis = 2, select_last_index = 1>(x)"""

# The model, the sizes to run it at, and optionally how its inputs are filled.
MODELS = {
    "functions": (
        onnx_model("float[n, m] x", each("Round Sign Tan Asin Acos Atan Sinh Cosh Asinh", "x")),
        RUNS,
    ),
    "activations": (
        onnx_model(
            "float[n, m] x, float[m] slope",
            each("LeakyRelu ThresholdedRelu Elu Celu Selu HardSigmoid HardSwish", "x")
            + each("Softplus Softsign Mish Gelu Shrink Acosh Atanh", "x")
            + """ y0 = Gelu<approximate = "tanh">(x) y1 = Selu<alpha = 2.0, gamma = 0.5>(x)
            y2 = Shrink<lambd = 0.2, bias = 1.0>(x) y3 = PRelu(x, slope)
            y4 = Celu<alpha = 2.0>(x)""",
            20,
        ),
        RUNS,
    ),
    "bits": (
        onnx_model(
            "uint8[n, m] a, uint8[m] b, int32[m] c",
            each("BitwiseAnd BitwiseOr BitwiseXor", "a, b")
            + """ y0 = BitwiseNot(c) y1 = BitShift<direction = "LEFT">(a, b) y2 = Sign(c)
            y3 = BitShift<direction = "RIGHT">(a, b) y4 = Sign(a) y5 = CastLike(c, a)""",
        ),
        RUNS,
        small,
    ),
    "clip_by_attribute": (
        onnx_model(BOX, "y0 = Clip<min = -0.5>(x) y1 = Clip<min = 0.0, max = 1.0>(x)", 9),
        RUNS,
    ),
    "clip_by_input": (
        onnx_model(
            "float[m] x, float low, float high, int8[m] i, int8 top",
            'y0 = Clip(x, low, high) y1 = Clip(x, "", high) y2 = Clip(x) y3 = Clip(i, "", top)'
            " y4 = Mean(x, low, high)",
        ),
        RUNS,
    ),
    "mixed_powers": (
        onnx_model(
            "int32[m] i, int64[n, 1] j, float[m] x, double[m] d",
            "y0 = Pow(i, j) y1 = Pow(j, x) y2 = Pow(x, d) y3 = Pow(d, i) y4 = Pow(i, #3)",
        ),
        RUNS,
        positive,
    ),
    "compound_reductions": (onnx_model(BOX, each(COMPOUND, "x, [0, -1]")), FILLED, positive),
    "compound_reductions_by_attribute": (
        onnx_model(BOX, each("ReduceL2 ReduceLogSumExp", "x", "<axes = [1], keepdims = 0>"), 11),
        FILLED,
        positive,
    ),
    "positions": (onnx_model(BOX, ARG), FILLED, small),
    "positions_of_integers": (onnx_model("int32[n, m] x", "y = ArgMin(x)"), FILLED, small),
    "rows": (onnx_model(BOX, each("LogSoftmax Hardmax", "x", "<axis = 1>")), RUNS, small),
    "flattened_rows": (onnx_model(BOX, each("LogSoftmax Hardmax", "x"), 11), RUNS, small),
    "layer_norm": (
        onnx_model(
            f"{BOX}, float[m, k] scale, float[m, k] bias, float[k] gain",
            """y0, y1, y2 = LayerNormalization<axis = 1, epsilon = 0.01>(x, scale, bias)
            y3 = LayerNormalization(x, gain) y4 = RMSNormalization(x, gain)""",
            23,
        ),
        grid(n=(0, 1, 3), m=(1, 19), k=(5, 37)),
    ),
    "channel_norms": (
        onnx_model(
            "float[n, 6, m, k] x, float[6] a, float[6] b, float[6] c, float[6] d",
            """y0 = BatchNormalization(x, a, b, c, d)
            y1 = InstanceNormalization<epsilon = 0.1>(x, a, b) y2 = LRN<size = 3, alpha = 0.5>(x)
            y3 = GroupNormalization<num_groups = 2, epsilon = 0.1>(x, a, b)
            y4 = LpNormalization<axis = 1>(x) y5 = LpNormalization<p = 1>(x)""",
            21,
        ),
        FILLED,
        positive,
    ),
    "quantize": (
        onnx_model(
            f"{BOX}, float s, uint8 z, float[m] t, int8[m] w, int16 v, int32[n, m] sums",
            """big = Constant<value_float = 37.0>() wide = Mul(x, big)
            y0 = QuantizeLinear(wide, s, z) y1 = QuantizeLinear(wide, t, w)
            y2 = QuantizeLinear(wide, s, v) y3 = QuantizeLinear(wide, s)
            y4 = DequantizeLinear(y0, s) y5 = DequantizeLinear<axis = -2>(y1, t, w)
            y6 = DequantizeLinear(sums, t)""",
            21,
        ),
        FILLED,
        quantised,
    ),
    "quantize_blocks": (
        onnx_model(
            "float[n, 7] x, float[n, 3] s, int8[n, 3] z",
            """y0 = QuantizeLinear<block_size = 3>(x, s, z)
            y1 = DequantizeLinear<block_size = 3>(y0, s, z)""",
            21,
        ),
        FILLED,
        quantised,
    ),
    "quantize_dynamically": (onnx_model(BOX, "y0, y1, y2 = DynamicQuantizeLinear(x)"), FILLED),
    "integer_products": (
        onnx_model(
            "uint8[2, n, k] a, int8[k, m] b, uint8 za, int8[m] zb, float s, float[m] t",
            """y0 = MatMulInteger(a, b) y1 = MatMulInteger(a, b, za, zb)
            step = Constant<value_float = 16.0>()
            y2 = QLinearMatMul(a, s, za, b, t, zb, step, za)""",
        ),
        FILLED,
        quantised,
    ),
    "determinants": (
        onnx_model("float[n, k, k] x, float[3, 3] one", "y0 = Det(x) y1 = Det(one)"),
        FILLED,
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_agrees_with_onnx_runtime(name):
    check_onnx(*MODELS[name])


BEYOND_ONNX_RUNTIME = {
    "newest": (
        onnx_model(
            "float[n, m] a, float[n, m] b, int16[m] i, int16[m] count",
            each("Expm1 Log1p Swish", "a")
            + each("GeGLU SwiGLU Mod", "a, b")
            + """ y0 = BitCast<to = 6>(a) y1 = BitCast<to = 4>(i) y2 = Gemm<transB = 1>(a, b)
            y3 = BitShift<direction = "RIGHT">(i, count) y4 = Relu(i) y5 = Shrink(i)""",
            29,
        ),
        RUNS,
        small,
    ),
    "training_statistics": (
        onnx_model(
            "float[n, 2, m, k] x, float[2] a, float[2] b, float[2] c, float[2] d",
            """y0, y1, y2 = BatchNormalization<training_mode = 1, epsilon = 0.1>(x, a, b, c, d)
            y3 = MeanVarianceNormalization<epsilon = 0.1>(x)""",
            29,
        ),
        FILLED,
        ordinary,
    ),
}


@pytest.mark.parametrize("name", BEYOND_ONNX_RUNTIME)
def test_agrees_with_the_reference(name):
    model, runs, values = BEYOND_ONNX_RUNTIME[name]
    compiled, oracle = anyshape.compile(model, threads=1), onnx.reference.ReferenceEvaluator(model)
    for sizes in runs:
        feeds = feeds_for(model, sizes, values)
        with np.errstate(all="ignore"):
            wanted = oracle.run(None, feeds)
        for output, got, want in zip(model.graph.output, compiled(**feeds), wanted, strict=True):
            assert_agrees(got, want, 1e-5, f"{output.name} at {sizes}")


EINSUMS = [
    "mnk,jnk->mjn",
    "nmk,mkj->jn",
    "nm,mk,kj,j->n",
    "nn->n",
    "knn",
    "nm,k->kmn",
    "nm,kj->",
    "mK,Kj",
]


def test_einsum():
    operands = [equation.split("->")[0].split(",") for equation in EINSUMS]
    terms = dict.fromkeys(term for terms in operands for term in terms)
    model = onnx_model(
        ", ".join(f"float[{', '.join(term)}] {term}" for term in terms),
        " ".join(
            f'y{i} = Einsum<equation = "{equation.replace(">", "@")}">({", ".join(names)})'
            for i, (equation, names) in enumerate(zip(EINSUMS, operands, strict=True))
        ),
    )
    for node in model.graph.node:
        node.attribute[0].s = node.attribute[0].s.replace(b"@", b">")
    compiled = anyshape.compile(model, threads=1)
    for sizes in grid(n=(0, 1, 3), m=(1, 19), k=(0, 1, 5), j=(1, 18), K=(2,)):
        feeds = feeds_for(model, sizes, small)
        for got, equation, names in zip(compiled(**feeds), EINSUMS, operands, strict=True):
            assert_agrees(got, np.einsum(equation, *map(feeds.get, names)), what=equation)


def test_an_ellipsis_broadcasts():
    body = 'y = Einsum<equation = "...ij, ...jk">(a, b)'
    model = anyshape.compile(onnx_model("int64[p, q, 2, k] a, int64[r, k, 3] b", body))
    for q, r in [(1, 4), (4, 1), (4, 4), (0, 1)]:
        a, b = np.arange(q * 20).reshape(2, q, 2, 5), np.arange(r * 15).reshape(r, 5, 3)
        assert_agrees(model(a, b), a @ b)
    with pytest.raises(anyshape.InputError, match=r"the axes called \.\.\. differ in size"):
        model(np.ones((1, 2, 2, 5), np.int64), np.ones((3, 5, 3), np.int64))


def test_a_letter_that_is_one_at_run_time_broadcasts():
    body = """y0 = Einsum<equation = "...ik, ...kj">(a, b) y1 = Einsum<equation = "hik, hkj">(a, b)
    y2 = Einsum<equation = "hik, k">(a, c)"""
    model = onnx_model("float[h, 3, k] a, float[g, l, 18] b, float[5] c", body)
    sizes = [(2, 2, 5, 5), (1, 2, 5, 1), (2, 1, 1, 5), (1, 1, 1, 1), (1, 2, 1, 0)]
    compiled = check_onnx(model, [dict(zip("hgkl", row, strict=True)) for row in sizes], small)
    with pytest.raises(anyshape.InputError, match="the axes called k differ in size"):
        compiled.run(None, feeds_for(model, {"h": 2, "g": 2, "k": 5, "l": 4}))


def test_a_letter_that_may_broadcast_leaves_a_product_its_packed_weights():
    model = network("float[n, k] x", 'y = Einsum<equation = "ik, kj">(x, w)', w=(32, 48))
    lower(module := import_model(model), stop_at="fused")
    assert "@pack" in str(module)
    check_onnx(model, grid(n=(1, 9), k=(1, 32)))


def test_group_normalization_of_opset_18_has_a_scale_for_each_group():
    body = "y = GroupNormalization<num_groups = 2, epsilon = 0.1>(x, a, b)"
    model = onnx_model("float[n, c, m] x, float[2] a, float[2] b", body, opset=18)
    check_onnx(model, grid(n=(1, 3), c=(2, 6), m=(1, 19)), tolerance=1e-4)


def test_nan_and_infinity():
    x = np.array([[1, NAN, 3, NAN], [-INF] * 4, [INF, 0, -INF, INF], [0, -40, -50, -INF]], "f")
    body = """y0 = ArgMax<axis = 1, keepdims = 0>(x)
        y1 = ArgMin<axis = 1, keepdims = 0, select_last_index = 1>(x)
        y2 = ReduceLogSumExp<keepdims = 0>(x, [1]) y3 = LogSoftmax(x) y4 = IsNaN(x)
        y5 = IsInf<detect_negative = 0>(x) zero = Constant<value_float = 0.0>()
        y6 = Clip(x, zero)"""
    through = "Sign LeakyRelu Elu Celu Selu HardSigmoid Softplus"
    first, last, lse, log_softmax, is_nan, is_inf, *rest = run(
        "float[n, m] x", body + each(through, "x"), x
    )
    assert (first.tolist(), last.tolist()) == ([1, 0, 0, 0], [3, 3, 2, 3])
    assert_agrees(lse, np.array([NAN, -INF, INF, 0], "f"))
    np.testing.assert_allclose(log_softmax[3], [-np.exp(-40) - np.exp(-50), -40, -50, -INF], 1e-6)
    assert np.isnan(log_softmax[:3]).all()
    assert_agrees(is_inf, x == INF)
    for found in (is_nan, *map(np.isnan, rest)):
        assert_agrees(found, np.isnan(x))


def test_empty_axes():
    model = anyshape.compile(onnx_model("float[n, m] x", each(COMPOUND, "x, [1]")))
    assert [y.item() for y in model(np.zeros((1, 0), "f"))] == [0, 0, 0, -INF, -INF]
    model = anyshape.compile(onnx_model("float[n, m] x", "y = ArgMax<axis = 1>(x)"))
    assert model(np.zeros((0, 3), "f")).shape == (0, 1)
    with pytest.raises(anyshape.InputError, match="axis 1 is empty"):
        model(np.zeros((2, 0), "f"))


def test_integer_powers_are_exact():
    model = anyshape.compile(onnx_model("int64[n] x, int32[n] e", "y = Pow(x, e)"))
    cases = [(3, 39, 3**39), (-2, 63, -(2**63)), (-1, 1001, -1), (-1, -4, 1), (2, -1, 0), (0, 0, 1)]
    x, e, want = np.array(cases).T
    assert_agrees(model(x, e.astype(np.int32)), want)
    with pytest.raises(anyshape.InputError, match="division by zero"):
        model(np.array([0]), np.array([-1], np.int32))


def test_singular_and_empty_determinants():
    model = anyshape.compile(onnx_model("double[n, k, k] x", "y = Det(x)"))
    x = np.array([[[0, 1], [0, 2]], [[0, 1], [1, 0]], [[1, 2], [2, 4]], [[NAN, 1], [1, 1]]])
    assert_agrees(model(x), np.array([0, -1, 0, NAN]))
    assert_agrees(model(np.zeros((2, 0, 0))), np.ones(2))


@pytest.mark.parametrize("type", ["float16", "bfloat16", "double"])
def test_other_floats_are_rounded_once(type):
    body = each("Gelu LogSoftmax ReduceL2", "x")
    body += " y0 = LayerNormalization(x, w) y1 = Sum(x, w, w)"
    model, wide = (onnx_model(f"{t}[n, 96] x, {t}[96] w", body, 22) for t in (type, "float"))
    feeds = feeds_for(wide, {"n": 3}, small)
    dtype = onnx.helper.tensor_dtype_to_np_dtype(getattr(onnx.TensorProto, type.upper()))
    results = anyshape.compile(model)(*(x.astype(dtype) for x in feeds.values()))
    tolerance = {"float16": 2**-11, "bfloat16": 2**-8, "double": 1e-5}[type]
    for got, want in zip(results, reference(wide).run(None, feeds), strict=True):
        assert got.dtype == dtype
        np.testing.assert_allclose(got.astype(np.float32), want, tolerance, 1e-6)


@pytest.mark.parametrize(
    ("inputs", "axis"),
    [("float[n, m, k] x, float[j] w", -1), ("float[n, m, 8] x, float[m, 8] w", 1)],
)
def test_layer_norm_is_one_kernel(inputs, axis):
    module = import_model(onnx_model(inputs, f"y = LayerNormalization<axis = {axis}>(x, w, w)"))
    lower(module)
    assert str(module).count("kernel.call") == 1


def test_layer_norm_of_16_bits_is_one_kernel():
    body, w = "y = LayerNormalization<axis = 1>(x, w, w)", np.ones((4, 8), np.float16)
    assert len(kernel_calls(network("float16[n, 4, 8] x", body, w=w))) == 1


def test_imported_definitions_print_and_parse():
    model = onnx_model(
        "bfloat16[n, m] x, int32[m] i",
        each("Mish LogSoftmax ArgMax RandomNormalLike", "x")
        + " y0 = BitCast<to = 5>(x) y1 = Pow(i, i) y2 = IsInf(x)",
        26,
    )
    text = str(import_model(model))
    assert str(parse_mlir(new_context(), text, Path("model.mlir"))) == text


def test_parameters_are_checked_against_the_input():
    inputs = "float[n, m] x, float[k] w"
    x, w = np.ones((2, 3), "f"), np.ones(2, "f")
    for body in ("LayerNormalization(x, w)", "PRelu(x, w)", "QuantizeLinear(x, w)"):
        with pytest.raises(anyshape.InputError, match="does not broadcast"):
            run(inputs, f"y = {body}", x, w)
    with pytest.raises(anyshape.InputError, match="the scale has shape"):
        run(inputs, "y = BatchNormalization(x, w, w, w, w)", x, w)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ('Gelu<approximate = "fast">(x)', "none or tanh, not fast"),
        ('BitShift<direction = "UP">([1], [1])', "not one of LEFT, RIGHT"),
        ("BitCast<to = 7>(x)", "the bits of f32 do not make i64"),
        ('Einsum<equation = "i?">(x)', "cannot read 'i\\?'"),
        ('Einsum<equation = "ijk">(x)', "does not fit an operand of rank 2"),
        ('Einsum<equation = "ij,jk">(x)', "does not have 1 operands"),
        ("Det(x)", "not a square matrix"),
        ("LpNormalization<p = 3>(x)", "p is 1 or 2"),
        ("LRN<size = 0>(x)", "size must be at least 1"),
        ("GroupNormalization<num_groups = 2>(x, x, x)", "do not make 2 groups"),
        ("MatMulInteger([1, 2], [1, 2, 3])", "cannot multiply"),
        ("DequantizeLinear([1], x)", "i64 is not a quantised type"),
    ],
)
def test_refusals(body, message):
    with pytest.raises(anyshape.CompileError, match=message):
        anyshape.compile(onnx_model("float[2, 3] x", f"y = {body}", 26))


@pytest.mark.parametrize("bits", [32, 64])
def test_integer_powers_wrap_around(bits):
    body = "y0 = Pow(x, e) y1 = Pow(x, #1000003) y2 = Pow(x, #0)"
    model = anyshape.compile(onnx_model(f"int{bits}[n] x, uint64[n] e", body), threads=1)
    bases, exponents = [3, -7, 2, 6, 5, -1, 0], [65, 1001, 64, 2**40, 2**64 - 1, 2**63, 2**63]
    got = model(np.array(bases, f"int{bits}"), np.uint64(exponents))
    for result, powers in zip(got, (exponents, [1000003] * 7, [0] * 7), strict=True):
        want = [pow(base, power, 2**bits) for base, power in zip(bases, powers, strict=True)]
        assert result.view(f"uint{bits}").tolist() == want


@pytest.mark.parametrize("dtype", ["int64", "uint64", "int8"])
def test_shrink_keeps_every_bit_of_an_integer(dtype):
    settings = [(0.5, 0.0), (1.5, 1.5), (2.0, -0.25), (-1.0, 3.0), (2.0**60, 1.0), (1e30, 0.0)]
    body = "".join(
        f" y{number} = Shrink<lambd = {lambd:.1f}, bias = {bias}>(x)"
        for number, (lambd, bias) in enumerate(settings)
    )
    model, held = anyshape.compile(onnx_model(f"{dtype}[n] x", body), threads=1), np.iinfo(dtype)
    sizes = [0, 1, 2, 3, 100, 2**53 + 1, 2**60, 2**60 + 1, 2**64 - 9]
    xs = [x for size in sizes for x in (size, -size) if held.min <= x <= held.max]
    for got, (lambd, bias) in zip(model(np.array(xs, dtype)), settings, strict=True):
        step = Fraction(bias)
        want = [int(x + step if x < -lambd else x - step if x > lambd else 0) for x in xs]
        assert got.tolist() == [(y - held.min) % 2**held.bits + held.min for y in want]
