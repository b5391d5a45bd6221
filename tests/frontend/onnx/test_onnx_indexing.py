"""Indexing, padding, ordering and selecting ops, beyond what ONNX's node tests ask."""

import itertools

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator
from tests.helpers.onnx_models import compare_onnx, onnx_model

import anyshape

SIZES = [(0, 3), (3, 0), (1, 1), (2, 37), (19, 4)]


def numbers(*shape, dtype=np.float32, most=9):
    return np.random.default_rng(shape).integers(-most, most + 1, shape).astype(dtype)


def indices(size, *shape):
    return np.random.default_rng(shape).integers(-size, size, shape)


@pytest.mark.parametrize(
    ("inputs", "node", "shape"),
    [
        ("int64[a, b] i", "GatherElements<axis = 1>(x, i)", (3, 2)),
        ("int64[a, 2] i", "GatherND(x, i)", (5, 2)),
        ("int64[n, 1] i", "GatherND<batch_dims = 1>(x, i)", (3, 1)),
        ("int64[a, b] i, float[a, b] u", 'ScatterElements<reduction = "mul">(x, i, u)', (5, 2)),
        ("int64[a, 2] i, float[a] u", 'ScatterND<reduction = "min">(x, i, u)', (5, 2)),
    ],
)
def test_indices_count_from_the_end_and_are_checked(inputs, node, shape):
    feeds = {"x": numbers(3, 3), "i": indices(3, *shape)}
    if "u" in inputs.split():
        feeds["u"] = numbers(*shape[: 1 if "ND" in node else 2])
    compiled = compare_onnx(onnx_model(f"float[n, m] x, {inputs}", f"yy = {node}"), [feeds])
    for bad in (3, -4, 2**63 - 1, -(2**63)):
        feeds["i"][-1, -1] = bad
        with pytest.raises(anyshape.InputError, match=f"yy.*index {bad} is out of range"):
            compiled.run(None, feeds)


def test_old_opsets():
    model = onnx_model(
        "float[n, m] x, int64[n, 1] i, float[n, 1] u",
        """y0 = Scatter<axis = 1>(x, i, u)
           y1, y2 = TopK<k = 2>(x)
           y3 = Pad<pads = [1, 0, 0, 2], value = 1.5>(x)
           three = Constant<value = float {3.5}>()
           values = Constant<value = float[2] {5, 7}>()
           y4 = OneHot(i, three, values)""",
        opset=9,
    )
    compare_onnx(model, [{"x": numbers(4, 5), "i": indices(5, 4, 1) % 5, "u": numbers(4, 1)}])


@pytest.mark.parametrize(("name", "dtype"), [("int64", np.int64), ("uint8", np.uint8)])
def test_an_integer_mean_is_exact_at_the_limits(name, dtype):
    model = onnx_model(
        f"{name}[n] x, int64[k] i, {name}[k] u",
        'y = ScatterElements<reduction = "mean">(x, i, u)',
        opset=29,
    )
    limits, random = np.iinfo(dtype), np.random.default_rng(0)
    x, u = (random.integers(limits.min, limits.max, n, dtype, endpoint=True) for n in (9, 30))
    compare_onnx(model, [{"x": x, "i": indices(9, 30), "u": u}], oracle=ReferenceEvaluator)


def test_tensor_scatter():
    model = onnx_model(
        "float[b, t, 3] x, float[b, k, 3] u, int64[b] at, int64[b] anywhere",
        """ya = TensorScatter(x, u, at)
           yb = TensorScatter<mode = "circular">(x, u, anywhere)
           yc = TensorScatter(x, u)""",
        opset=24,
    )
    starts = {"at": np.array([0, 2]), "anywhere": np.array([4, 23])}
    runs = [{"x": numbers(2, 5, 3), "u": numbers(2, k, 3), **starts} for k in (0, 1, 3)]
    compiled = compare_onnx(model, runs, oracle=ReferenceEvaluator)
    with pytest.raises(anyshape.InputError, match=r"ya.*index 3 is out of range"):
        compiled.run(None, runs[-1] | {"at": np.array([0, 3])})


def test_reverse_sequence():
    model = onnx_model("float[t, b] x, int64[b] n", "y = ReverseSequence(x, n)")
    runs = [{"x": numbers(t, b), "n": np.arange(b) % (t + 1)} for t, b in SIZES]
    with pytest.raises(anyshape.InputError, match="index 20 is out of range"):
        compare_onnx(model, runs)(numbers(19, 1), np.array([20]))


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
def test_pads_that_are_fixed_or_arrive_at_run_time(mode):
    model = onnx_model(
        "float[n, m] x, int64[4] pads",
        f"""y0 = Pad<mode = "{mode}">(x, pads)
            y1 = Pad<mode = "{mode}">(x, [3, 1], , [-1])""",
        opset=19,
    )
    compiled = anyshape.compile(model, threads=1)
    far = 5 if mode == "reflect" else 20
    for shape, pads in itertools.product(
        [(3, 6), (4, 37)], [(0, 0, 0, 0), (1, 2, 2, far), (-1, 2, 1, -1), (-1, -3, -1, 2)]
    ):
        x = numbers(*shape)
        for got, used in zip(compiled(x, np.array(pads)), (pads, (0, 3, 0, 1)), strict=True):
            sides = np.reshape(used, (2, 2)).T
            cropped = x[tuple(slice(max(-a, 0), b if b < 0 else None) for a, b in sides)]
            np.testing.assert_array_equal(got, np.pad(cropped, np.maximum(sides, 0), mode))
    with pytest.raises(anyshape.InputError, match="the pads crop more than"):
        compiled(numbers(2, 3), np.array([-2, 0, -1, 0]))
    if mode == "constant":
        assert compiled(numbers(1, 0), np.array([0, 1, 0, 0]))[0].tolist() == [[0]]
    else:
        with pytest.raises(anyshape.InputError, match=r"too little .* to pad with"):
            compiled(numbers(1, 0), np.array([0, 1, 0, 0]))


def test_triangles_one_hots_and_running_totals():
    model = onnx_model(
        "float[n, m] x, int64[n, m] i",
        """y0 = Trilu(x)
           y1 = Trilu<upper = 0>(i, #-1)
           y2 = Trilu(x, #9223372036854775807)
           y3 = OneHot<axis = 1>(i, [3], [5, 7])
           y4 = CumSum<exclusive = 1, reverse = 1>(x, #0)
           y5 = CumSum(i, #-1)""",
    )
    compiled = anyshape.compile(model, threads=1)
    for shape in SIZES:
        x, i = numbers(*shape), numbers(*shape, dtype=np.int64, most=4)
        classes = np.arange(3)[:, None]
        hot = np.where((i[:, None] == classes) | (i[:, None] == classes - 3), 7, 5)
        suffixes = x[::-1].cumsum(0)[::-1] - x
        want = np.triu(x), np.tril(i, -1), np.zeros_like(x), hot, suffixes, i.cumsum(1)
        for got, expected in zip(compiled(x, i), want, strict=True):
            np.testing.assert_array_equal(got, expected, strict=True)


def test_a_half_precision_running_total_is_rounded_once():
    model = onnx_model("float16[n] x", "y = CumSum(x, #0)")
    assert anyshape.compile(model, threads=1)(np.ones(4000, np.float16))[-1] == 4000


def test_top_k_breaks_ties_by_position():
    model = onnx_model(
        "float[n, m] x, int64[1] k",
        "y0, y1 = TopK(x, k) y2, y3 = TopK<largest = 0, axis = 0>(x, [1])",
    )
    runs = [
        {"x": numbers(3, m), "k": np.array([k])} for m, k in [(1, 1), (40, 7), (40, 40), (4, 0)]
    ]
    compiled = compare_onnx(model, runs)
    for k in (-1, 5):
        with pytest.raises(anyshape.InputError, match="y0"):
            compiled(numbers(3, 4), np.array([k]))


def test_sizes_that_depend_on_values():
    model = onnx_model(
        "float[n, m] x, bool[k] keep",
        """y0 = NonZero(x)
           y1 = Compress<axis = -1>(x, keep)
           y2, y3, y4, y5 = Unique(x)
           y6, y7, y8, y9 = Unique<sorted = 0, axis = 0>(x)
           ya, yb, yc, yd = Unique<axis = 1>(x)""",
    )
    shapes = [(1, 1), (2, 37), (40, 2)]
    runs = [{"x": numbers(n, m, most=1), "keep": numbers(m - 1) > 0} for n, m in shapes]
    compiled = compare_onnx(model, runs)
    empty = compiled(numbers(0, 2), np.array([True]))
    assert [empty[i].shape for i in (0, 1, 2, 6, 10)] == [(2, 0), (0, 1), (0,), (0, 2), (0, 1)]
    values, _, _, counts = compiled(np.float32([[np.nan, 1, np.nan]]), np.array([True]))[2:6]
    np.testing.assert_array_equal([values, counts], [[1, np.nan], [1, 2]])
    with pytest.raises(anyshape.InputError, match=r"y1.*index 2 is out of range"):
        compiled(numbers(1, 2), np.array([False, False, True]))


def test_a_scalar_has_no_indices_but_has_a_count():
    compiled = anyshape.compile(onnx_model("float x", "y = NonZero(x)"), threads=1)
    assert [compiled(np.array(x, np.float32)).shape for x in (0, 2)] == [(0, 0), (0, 1)]


def test_non_max_suppression():
    model = onnx_model(
        "float[b, n, 4] boxes, float[b, c, n] scores, int64[1] most, float[1] iou, float[1] least",
        """y0 = NonMaxSuppression(boxes, scores, most, iou, least)
           y1 = NonMaxSuppression<center_point_box = 1>(boxes, scores, most, iou)
           y2 = NonMaxSuppression(boxes, scores)""",
    )
    settings = {"iou": np.float32([0.3]), "least": np.float32([-3])}
    runs = [
        {"boxes": abs(numbers(b, n, 4)), "scores": numbers(b, c, n), "most": np.array([most])}
        for b, c, n, most in [(1, 1, 0, 3), (1, 1, 1, 3), (2, 3, 200, 2**62), (2, 3, 50, 4)]
    ]
    compare_onnx(model, [feeds | settings for feeds in runs])


@pytest.mark.parametrize("mode", ["IDF", "TFIDF"])
def test_ngrams(mode):
    model = onnx_model(
        "int32[n, m] x",
        f"""y = TfIdfVectorizer<mode = "{mode}", min_gram_length = 1, max_gram_length = 3,
                max_skip_count = 2, ngram_counts = [0, 2, 8], ngram_indexes = [4, 0, 7, 1, 5, 2],
                pool_int64s = [1, -1, 1, 0, -1, 1, 1, -1, 0, 0, 1],
                weights = [0.5, 1.0, 1.5, 2.0, 2.5, 3.0]>(x)""",
    )
    compare_onnx(model, [{"x": numbers(2, m, dtype=np.int32, most=1)} for m in (0, 1, 3, 60)])


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ('Pad<mode = "mirror">(x, [1, 1, 1, 1])', "mode is 'mirror'"),
        ("Pad(x, [1, 1])", "each axis needs two pads"),
        ('ScatterND<reduction = "or">(x, [0], x)', "reduction is 'or'"),
        ("GatherND(x, [0, 0, 0])", "cannot index"),
        ("ReverseSequence<time_axis = 1>(x, [1])", "the batch and time axes"),
        ("NonMaxSuppression(x, x)", "scores has shape"),
    ],
)
def test_bad_nodes(node, message):
    with pytest.raises(anyshape.CompileError, match=message):
        anyshape.compile(onnx_model("float[n, m] x", f"y = {node}"))
