"""The GPU's schedules against NumPy: on the emulator, and on the device where there is one."""

import re
from itertools import product

import ml_dtypes
import numpy as np
import pytest
from encoder import Encoder, layer_norm
from numpy.lib.stride_tricks import sliding_window_view
from tests.helpers.differential import softmax, whole_numbers
from tests.helpers.gpu_support import assert_close
from tests.helpers.support import parse

import anyshape
from anyshape import ops, te

_DTYPES = {"f16": np.float16, "f32": np.float32, "f64": np.float64, "i32": np.int32, "i8": np.int8}
_DTYPES["bf16"] = ml_dtypes.bfloat16


def check(gpu, specs, function, reference, sizes, variants=()):
    """Each of `sizes` has one for each symbol, in order. All `variants` must be launched."""
    source = anyshape.function(*specs)(function) if callable(function) else parse(function)
    model, random = anyshape.compile(source, "cuda"), np.random.default_rng(0)
    parts = [re.fullmatch(r"(\w+)\[(.*)\]", spec).groups() for spec in specs]
    symbols = dict.fromkeys(re.findall(r"[a-z]\w*", " ".join(dims for _, dims in parts)))
    first = len(gpu.launches) if gpu else 0
    for values in sizes:
        known = dict(zip(symbols, values, strict=True))
        shapes = [
            [known.get(d) if d in known else int(d) for d in dims.split(", ")] for _, dims in parts
        ]
        arrays = [
            (random.standard_normal(shape) * (9 if dtype[0] == "i" else 1)).astype(_DTYPES[dtype])
            for (dtype, _), shape in zip(parts, shapes, strict=True)
        ]
        with np.errstate(all="ignore"):
            assert_close(model(*arrays), reference(*arrays), f"at {known}")
    launched = " ".join(name for name, _ in gpu.launches[first:]) if gpu else " ".join(variants)
    assert [variant for variant in variants if variant not in launched] == []


@pytest.mark.parametrize("dtype", ["f32", "f16", "i8"])
def test_elementwise_with_any_tail(gpu, dtype):
    def both(x, y):
        return x * y + x, x > y

    sizes = [(n,) for n in (0, 1, 3, 4, 7, 8, 9, 1023, 2048, 2053)]
    check(gpu, [f"{dtype}[n]"] * 2, both, both, sizes, ["wide", "narrow"])


def test_broadcasts_and_moves(gpu):
    def moves(xp):
        return lambda x, y: (
            x + y,
            x.T * 2,
            x[:, 1:] - x[:, :-1],
            xp.concat([x, x * y], axis=1),
            xp.tile(x, (1, 2)),
            xp.tril(x),
        )

    sizes = [(0, 4), (3, 1), (1, 5), (4, 8), (33, 36), (8, 13)]
    check(gpu, ["f32[n, m]", "f32[m]"], moves(ops), moves(np), sizes, ["wide", "narrow"])


@pytest.mark.parametrize("dtype", ["f32", "i8"])
def test_transposes_in_tiles(gpu, dtype):
    def crossed(x, y):
        return x.mT + y

    sizes = [(0, 20, 20), (2, 15, 40), (1, 16, 16), (3, 72, 33), (2, 35, 70)]
    variants = ["crossing_wide", "crossing_narrow"]
    check(gpu, [f"{dtype}[b, n, m]", f"{dtype}[n]"], crossed, crossed, sizes, variants)


def test_functions_of_f64_and_exact_remainders(gpu):
    def functions(xp):
        return lambda x: (xp.exp(x) + xp.sin(x) * xp.log(x * x), (x * 1e15) % 0.75)

    check(gpu, ["f64[n]"], functions(ops), functions(np), [(0,), (1,), (301,)])


def test_softmax_at_any_length(gpu):
    lengths = (0, 1, 2, 4, 16, 17, 20, 127, 128, 260, 516, 1001, 8191, 8193, 16384, 16388)
    sizes = [(0, 8), (131, 3), *((3 if m < 2000 else 1, m) for m in lengths)]
    variants = ["held_wide", "held_narrow", "swept_wide", "swept_narrow"]
    check(gpu, ["f32[n, m]"], lambda x: ops.softmax(x), softmax, sizes, variants)


@pytest.mark.parametrize(
    ("dtype", "length"), [("f32", 384), ("f32", 1028), ("f64", 5), ("f16", 72)]
)
def test_layer_norm_of_a_fixed_length(gpu, dtype, length):
    def reference(x, scale, shift):
        wide = x.astype(np.float64)
        centred = wide - wide.mean(-1, keepdims=True)
        return (centred / wide.std(-1, keepdims=True) * scale + shift).astype(x.dtype)

    specs = [f"{dtype}[n, {length}]", *[f"{dtype}[{length}]"] * 2]
    check(gpu, specs, layer_norm, reference, [(0,), (1,), (5,)], ["held"])


def test_reductions_over_any_axes(gpu):
    def sums(xp):
        return lambda x: tuple(xp.sum(x, axis=axes) for axes in (2, 0, (1, 2), (0, 2), None))

    sizes = [(0, 2, 3), (2, 0, 3), (2, 3, 0), (1, 1, 1), (3, 5, 7), (70, 2, 3), (2, 3, 2052)]
    check(gpu, ["f32[a, b, c]"], sums(ops), sums(np), sizes, ["swept_wide", "swept_narrow"])


def test_reductions_down_many_columns(gpu):
    def columns(xp):
        return lambda x: (xp.var(x, axis=1), xp.argmax(x, axis=1))

    sizes = [(1, 128, 512), (3, 300, 171)]
    check(gpu, ["f32[b, n, m]"], columns(ops), columns(np), sizes, ["columns"])


def test_a_statistic_inside_a_reduction_is_computed_once(gpu):
    def reference(x):
        return np.square(x - x.sum(1, keepdims=True) / x.shape[1]).sum(1) / x.shape[1]

    check(gpu, ["f32[n, m]"], lambda x: ops.var(x, 1), reference, [(2, 0), (3, 17), (1, 300_001)])


def test_reductions_of_other_types(gpu):
    def extremes(xp):
        return lambda x: (xp.max(x, axis=1), xp.any(x > 20, axis=1), xp.argmin(x, axis=1))

    check(gpu, ["i8[n, m]"], extremes(ops), extremes(np), [(0, 3), (1, 1), (5, 33), (2, 600)])


@pytest.mark.parametrize("dtype", ["f32", "f16", "f64"])
def test_products_small_and_through_cublas(gpu, dtype):
    def dense(xp):
        return lambda a, b, bias: xp.maximum(a @ b + bias, 0)

    sizes = [(0, 8, 4), (3, 0, 4), (1, 1, 1), (1, 8, 4), (17, 132, 36), (5, 7, 3), (3, 4100, 4)]
    before = len(gpu.products) if gpu else 0
    specs = [f"{dtype}[m, k]", f"{dtype}[k, n]", f"{dtype}[n]"]
    check(gpu, specs, dense(ops), dense(np), sizes, ["split"])
    assert not gpu or gpu.products[before:] == [(1, 1, 1, 1), (1, 3, 5, 7), (1, 4, 3, 4100)]


def test_strided_operands_are_multiplied_in_place(gpu):
    def views(a, b):
        return a.mT[:, 1:] @ b[0].T, a[:, :, :2].mT @ b.mT

    before = len(gpu.products) if gpu else 0
    check(gpu, ["f32[b, k, 6]", "f32[b, n, k]"], views, views, [(3, 9, 5), (2, 8, 4), (1, 9, 1)])
    assert not gpu or {(3, 5, 5, 9), (3, 5, 2, 9)} <= set(gpu.products[before:])


def test_products_of_integers_in_tiles(gpu):
    sizes = [(1, 0, 3, 2), (2, 3, 0, 2), (1, 1, 1, 1), (2, 17, 131, 33), (51, 129, 17, 3)]
    multiply = lambda a, b: a @ b  # noqa: E731
    check(gpu, ["i32[b, m, k]", "i32[b, k, n]"], multiply, multiply, sizes, ["split", "tiled"])


def test_a_sum_of_a_product_that_does_not_depend_on_it(gpu):
    def thrice(a, b):
        again, k = te.reduce_axis(3), te.reduce_axis(a.shape[1])
        shape = a.shape[0], b.shape[1]
        return te.compute(shape, lambda i, j: te.sum(te.sum(a[i, k] * b[k, j], k), again))

    check(gpu, ["f32[m, 9]", "f32[9, n]"], thrice, lambda a, b: 3 * (a @ b), [(5, 6)])


def test_convolution_and_pooling(gpu):
    text = """
    relax.func @main(%x: f32[n, 3, h, w], %f: f32[5, 3, 3, 3]) -> f32[n, 5, ?, ?] {
      %y = relax.conv %x, %f strides [1, 2] dilations [1, 1] pads [1, 1, 1, 1] groups 1
        : (f32[n, 3, h, w], f32[5, 3, 3, 3]) -> f32[n, 5, ?, ?]
      relax.return %y : f32[n, 5, ?, ?]
    }"""

    def convolve(x, f):
        windows = sliding_window_view(np.pad(x, [(0, 0)] * 2 + [(1, 1)] * 2), (3, 3), (2, 3))
        return np.einsum("nchwij,fcij->nfhw", windows[:, :, :, ::2], f)

    sizes = [(0, 2, 2), (1, 1, 1), (2, 5, 8), (3, 67, 129)]
    specs = ["f32[n, 3, h, w]", "f32[5, 3, 3, 3]"]
    check(gpu, specs, text, convolve, sizes, ["split", "tiled"])

    def pool(x):
        k = te.reduce_axis(3)
        return te.compute((x.shape[0], x.shape[1] - 2), lambda i, j: te.max(x[i, j + k], k))

    reference = lambda x: sliding_window_view(x, 3, 1).max(-1)  # noqa: E731
    check(gpu, ["f32[n, m]"], pool, reference, [(0, 3), (1, 3), (5, 77)])


def in_f64(function):
    return lambda *arrays: function(*(x.astype(float) for x in arrays)).astype(arrays[0].dtype)


@pytest.mark.parametrize(("dtype", "filters"), [("f16", 5), ("bf16", 70)])
def test_convolution_on_the_tensor_cores(gpu, dtype, filters):
    def convolve(x, f):
        windows = sliding_window_view(np.pad(x, [(0, 0)] * 2 + [(1, 1)] * 2), (3, 3), (2, 3))
        return np.einsum("nchwij,fcij->nfhw", windows, f)

    specs = [f"{dtype}[n, 5, h, w]", f"{dtype}[{filters}, 5, 3, 3]"]
    ours, sizes = lambda x, f: ops.conv(x, f, padding=1), [(1, 2, 3), (3, 67, 65)]
    check(gpu, specs, ours, in_f64(convolve), sizes, ["split", "squares"])


@pytest.mark.parametrize(
    ("dtype", "depth", "width", "keys_last"),
    [("f16", 24, 40, False), ("bf16", 16, 136, False), ("f16", 8, 3, True)],
)
def test_attention_on_the_tensor_cores(gpu, dtype, depth, width, keys_last):
    def ours(q, k, v, bias):
        return ops.attention(q, k.mT if keys_last else k, v, mask=bias, causal=True)

    def reference(q, k, v, bias):
        scores = q @ (k if keys_last else k.mT) / np.sqrt(depth) + bias
        is_seen = np.tri(*bias.shape, bias.shape[1] - bias.shape[0], bool)
        return softmax(np.where(is_seen, scores, -np.inf)) @ v

    keys = f"{depth}, k" if keys_last else f"k, {depth}"
    shapes = [f"b, 2, q, {depth}", f"b, 2, {keys}", f"b, 2, k, {width}", "q, k"]
    sizes = [(0, 2, 2), (1, 1, 1), (1, 1, 64), (2, 70, 136), (1, 3, 131)]
    check(gpu, [f"{dtype}[{x}]" for x in shapes], ours, in_f64(reference), sizes, ["squares"])


@pytest.mark.parametrize("width", ["32", "e"])
def test_attention(gpu, width):
    def attend(xp, normalise):
        def attention(q, k, v, bias):
            # A whole chunk of keys is masked out, where there are others.
            is_hidden = xp.arange(k.shape[1]) < k.shape[1] - 65
            return normalise(q @ k.mT * 0.3 + xp.where(is_hidden, -np.inf, bias)) @ v

        return attention

    widths = [(4,), (67,)] if width == "e" else [()]
    shapes = [
        (0, 2, 4, 2),
        (1, 2, 4, 0),
        (1, 2, 0, 3),
        (1, 1, 1, 1),
        (2, 33, 36, 65),
        (1, 3, 7, 130),
    ]
    specs = ["f32[b, q, d]", "f32[b, k, d]", f"f32[b, k, {width}]", "f32[q, k]"]
    sizes = [(*shape, *more) for shape, more in product(shapes, widths)]
    check(gpu, specs, attend(ops, ops.softmax), attend(np, softmax), sizes, ["wide", "narrow"])


def test_scans_sorts_and_sizes_that_depend_on_values(gpu):
    def routines(xp):
        return lambda x: (
            xp.cumulative_sum(x, axis=1),
            xp.argsort(x, axis=0, stable=True),
            xp.nonzero(x[0] > 0)[0],
            xp.take_along_axis(x, xp.argsort(x, axis=1, stable=True), axis=1),
        )

    check(gpu, ["f32[n, m]"], routines(ops), routines(np), [(1, 0), (1, 1), (3, 5), (70, 67)])


def test_an_encoder_gives_the_results_of_the_cpu(gpu):
    encoder = Encoder(layers=1, hidden=32, heads=2, inner=40, vocabulary=50, positions=80)
    on_cpu, on_gpu = (anyshape.compile(encoder.traced(), target) for target in ("cpu", "cuda"))
    for shape in [(0, 3), (2, 0), (1, 1), (2, 7), (1, 70)]:
        assert_close(on_gpu(*encoder.feeds(*shape)), on_cpu(*encoder.feeds(*shape)))


def test_scatter_keeps_the_order_of_updates_to_one_row(gpu):
    text = """
    relax.func @main(%x: f32[n, m], %at: i64[k, 1], %new: f32[k, m]) -> f32[n, m] {
      %y = relax.scatter %x, %at, %new : (f32[n, m], i64[k, 1], f32[k, m]) -> f32[n, m]
      relax.return %y : f32[n, m]
    }"""
    model, rows = anyshape.compile(parse(text), "cuda"), np.array([[2], [0], [-1], [0]])
    for width in (0, 1, 67):
        x, new = np.split(np.random.default_rng(0).random((7, width), np.float32), [3])
        assert_close(model(x, rows, new), np.stack([new[3], x[1], new[2]]))
        with pytest.raises(anyshape.InputError, match="index 3 is out of range"):
            model(x, rows + 1, new)
    assert not gpu or "parallel" in gpu.launches[-1][0]


def test_a_loop_updates_its_carried_tensor_without_a_copy(gpu):
    text = """
    relax.func @main(%go: i1[], %x: f32[n, m], %at: i64[1], %row: f32[m]) -> f32[n, m] {
      %stop = relax.not %go : (i1[]) -> i1[]
      %y = relax.loop %go (%rows: f32[n, m] = %x) -> f32[n, m] {
        %next = relax.scatter %rows, %at, %row : (f32[n, m], i64[1], f32[m]) -> f32[n, m]
        relax.yield %stop, %next : i1[], f32[n, m]
      }
      relax.return %y : f32[n, m]
    }"""
    x, row = np.zeros((3, 8), np.float32), np.arange(8, dtype=np.float32)
    result = anyshape.compile(parse(text), "cuda")(True, x, np.array([1]), row)
    assert_close(result, np.stack([x[0], row, x[2]]))
    assert not gpu or sum("scatter_in_place" in name for name, _ in gpu.launches) == 1


def test_shared_and_local_results_never_reach_device_memory(gpu):
    def staged(a, b):
        te.bind_new_buffer(tile := te.compute(a.shape, lambda i, k: te.exp(a[i, k])), "shared")
        k = te.reduce_axis(a.shape[1])
        sums = te.compute((a.shape[0], b.shape[1]), lambda i, j: te.sum(tile[i, k] * b[k, j], k))
        te.bind_new_buffer(sums, "local")
        return te.compute(sums.shape, lambda i, j: sums[i, j] + 1)

    first = len(gpu.launches) if gpu else 0
    check(gpu, ["f32[m, k]", "f32[k, n]"], staged, lambda a, b: np.exp(a) @ b + 1, [(19, 9, 35)])
    assert not gpu or len(gpu.launches[first:]) == 1


def one_kernel(parameters, result, stages):
    listed = ", ".join(f"%{name}: {type}" for name, type in parameters.items())
    call = f"@f(%{', %'.join(parameters)}) : ({', '.join(parameters.values())}) -> {result}"
    text = f"""
        te.func @f({listed}) -> {result} {{ {stages}  te.return %y : {result} }}
        relax.func @main({listed}) -> {result} {{
          %y = relax.call_dps {call}
          relax.return %y : {result}
        }}"""
    return anyshape.compile(parse(text), "cuda")


def test_attention_with_a_negative_depth_or_no_keys_reads_no_query(gpu):
    stages = """
        %s = te.compute (i, j) -> sum(r in d - 40, %q[i, r] * %k[j, r]) : f32[n, m]
        %top = te.compute (i) -> max(r in m, %s[i, r]) : f32[n]
        %e = te.compute (i, j) -> exp(%s[i, j] - %top[i]) : f32[n, m]
        %total = te.compute (i) -> sum(r in m, %e[i, r]) : f32[n]
        %w = te.compute (i, j) -> %e[i, j] / %total[i] : f32[n, m]
        %y = te.compute (i, j) -> sum(r in m, %w[i, r] * %v[r, j]) : f32[n, e]"""
    model = one_kernel({"q": "f32[n, c]", "k": "f32[m, d]", "v": "f32[m, e]"}, "f32[n, e]", stages)
    for keys, depth in [(20, 2), (0, 100_000)]:
        first, v = len(gpu.launches) if gpu else 0, whole_numbers(keys, 5)
        got = model(whole_numbers(9, 1), whole_numbers(keys, depth), v)
        assert_close(got, np.tile(v.sum(0) / max(keys, 1), (9, 1)))
        assert not gpu or len(gpu.launches) == first + 1


def test_a_lookup_in_an_operand_may_have_the_name_of_the_depth(gpu):
    element = "sum(q in k, (%a[i, q] + lookup(r = %ids[i] in m, %ids[r])) * %b[q, j])"
    parameters = {"a": "i64[m, k]", "b": "i64[k, n]", "ids": "i64[m]"}
    model = one_kernel(parameters, "i64[m, n]", f"%y = te.compute (i, j) -> {element} : i64[m, n]")
    random = np.random.default_rng(0)
    a, b, ids = (random.integers(0, 40, shape) for shape in [(40, 70), (70, 5), 40])
    assert_close(model(a, b, ids), (a + ids[ids, None]) @ b)
