"""Every tensor op of relax, compiled once and compared with NumPy at many sizes."""

import math
from functools import partial

import numpy as np
import pytest
from tests.helpers.differential import LENGTHS, Program, erf, grid, ordinary, small, softmax

from anyshape import InputError
from anyshape.dialects import relax
from anyshape.dialects.dtypes import DType

THREADED = 150_001
TESTED_ELSEWHERE = {
    "test_value_dependent.py": ["nonzero", "unique"],
    "test_routines.py": ["argsort", "cumulative", "gather_along", "scatter", "scatter_along"],
}
TESTED = {f"relax.{name}" for names in TESTED_ELSEWHERE.values() for name in names}
"""`executes` adds the others."""


def executes(*names):
    """Declares which ops a test runs."""
    TESTED.update(f"relax.{name}" for name in names)
    return lambda test: test


def extreme(random, shape, dtype):
    """Half of the elements are special, so that long runs have every pair of those."""
    if dtype.kind == "f":
        info = np.finfo(dtype)
        special = [0, -0.0, 1, -1, 2.5, np.inf, -np.inf, np.nan, info.max, info.smallest_subnormal]
    else:
        low, high = DType(dtype.name).limits
        special = [0, 1, low, high, low + 1, high - 1, *[-1] * (dtype.kind == "i")]
    chosen = random.choice(np.array(special, dtype), shape)
    return np.where(random.random(shape) < 0.5, chosen, ordinary(random, shape, dtype))


def divisors(random, shape, dtype):
    values = extreme(random, shape, dtype)
    return values if dtype.kind == "f" else np.where(values == 0, np.array(7, dtype), values)


def divide(a, b):
    """Toward zero on integers. The lowest one over -1 wraps around."""
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


FLOATS, NUMBERS, BITS, ALL = "f", "fiu", "biu", "bfiu"
EXACT = {
    "add": (NUMBERS, np.add),
    "sub": (NUMBERS, np.subtract),
    "mul": (NUMBERS, np.multiply),
    "div": (NUMBERS, divide),
    "rem": (NUMBERS, np.fmod),
    "maximum": (ALL, np.maximum),
    "minimum": (ALL, np.minimum),
    "neg": (NUMBERS, np.negative),
    "abs": (NUMBERS, np.abs),
    "relu": (NUMBERS, lambda x: np.maximum(x, 0)),
    "floor": (FLOATS, np.floor),
    "ceil": (FLOATS, np.ceil),
    "round": (FLOATS, np.rint),
    "sqrt": (FLOATS, np.sqrt),
    "and": (BITS, np.bitwise_and),
    "or": (BITS, np.bitwise_or),
    "xor": (BITS, np.bitwise_xor),
    "not": (BITS, np.invert),
    "eq": (ALL, np.equal),
    "ne": (ALL, np.not_equal),
    "lt": (ALL, np.less),
    "le": (ALL, np.less_equal),
    "gt": (ALL, np.greater),
    "ge": (ALL, np.greater_equal),
    "select": (ALL, np.where),
}
ROUNDED = {
    "exp": np.exp,
    "log": np.log,
    "erf": erf,
    "tanh": np.tanh,
    "sin": np.sin,
    "cos": np.cos,
    **{name: getattr(np, name) for name in ["expm1", "log1p", "tan", "asin", "acos", "atan"]},
    **{name: getattr(np, name) for name in ["sinh", "cosh", "asinh", "acosh", "atanh"]},
    "pow": np.power,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
}
KINDS_AND_WIDTHS = ("f32", "f64", "i1", "i8", "ui16", "i32", "i64", "ui64")
NOT_HALVES = [dtype for dtype in DType if not dtype.is_half]
VECTORS = grid(n=(*LENGTHS, 1009, THREADED))


@executes(*EXACT)
@pytest.mark.parametrize("dtype", [DType[name] for name in KINDS_AND_WIDTHS], ids=str)
def test_exact_elementwise_ops(dtype):
    p = Program()
    mask, a, b = p.input("i1[n]"), *(p.input(f"{dtype}[n]", extreme) for _ in range(2))
    divisor = p.input(f"{dtype}[n]", divisors) if dtype.kind != "b" else None
    outputs = []
    for name, (kinds, oracle) in EXACT.items():
        if dtype.kind in kinds:
            operands = {1: [a], 2: [a, b], 3: [mask, a, b]}[relax.ELEMENTWISE[name].ARITY]
            outputs.append(
                p.op(name, oracle, *([a, divisor] if name in ("div", "rem") else operands))
            )
    p.check(outputs, VECTORS if dtype.size == 4 else VECTORS[:-1])


@executes(*ROUNDED)
@pytest.mark.parametrize(("dtype", "tolerance"), [("f32", 5e-7), ("f64", 1e-15)])
def test_transcendental_ops(dtype, tolerance):
    p = Program()
    operands = [p.input(f"{dtype}[n]", extreme) for _ in range(2)]
    outputs = [
        p.op(name, oracle, *operands[: relax.ELEMENTWISE[name].ARITY])
        for name, oracle in ROUNDED.items()
    ]
    p.check(outputs, grid(n=(*LENGTHS, 10_007)), tolerance)


def test_powers_by_constants():
    p = Program()
    x = p.input("f32[n]", extreme)
    exponents = [p.constant(np.array(n, np.float32)) for n in (0, 1, 2, 3, 4, 0.5, -1)]

    def oracle(x, y):
        # For a scalar 0.5, NumPy would take a square root, which differs at -inf.
        return np.power(x, np.full_like(x, y))

    p.check([p.op("pow", oracle, x, y) for y in exponents], grid(n=(0, 1, 9, 1009)), 5e-7)


def converted(x, dtype):
    """Floats saturate when they become integers, and NaN is 0."""
    if x.dtype.kind != "f" or dtype.kind not in "iu":
        return x.astype(dtype.numpy)
    low, high = dtype.limits
    numbers = (0 if math.isnan(v) else int(min(max(v, low), high)) for v in x.tolist())
    return np.fromiter(numbers, dtype.numpy)


def of_any_magnitude(random, shape, dtype):
    values = extreme(random, shape, dtype)
    scales = 2.0 ** random.choice([0, 0, 7, 8, 15, 16, 31, 32, 63, 64], shape)
    return values * scales.astype(dtype) if dtype.kind == "f" else values


@executes("cast")
@pytest.mark.parametrize("source", NOT_HALVES, ids=str)
def test_cast(source):
    p = Program()
    x = p.input(f"{source}[n]", of_any_magnitude)
    p.check([p.op("cast", partial(converted, dtype=to), x) for to in NOT_HALVES], VECTORS[:-1])


@pytest.mark.parametrize("name", ["div", "rem"])
@pytest.mark.parametrize("dtype", ["i32", "ui8"])
def test_integer_division_by_zero_is_an_input_error(name, dtype):
    p = Program()
    y = p.op(name, EXACT[name][1], p.input(f"{dtype}[n]"), p.input(f"{dtype}[n]", divisors))
    model = p.check([y], grid(n=[3]))
    for length, position in [(1, 0), (19, 18), (64, 5), (THREADED, THREADED - 2)]:
        ones = np.ones(length, DType[dtype].numpy)
        with pytest.raises(InputError, match=r"test\.mlir:2:3: integer division by zero"):
            model(ones, np.where(np.arange(length) == position, 0 * ones, ones))
        assert (model(ones, ones) == (name == "div")).all()


def test_broadcasting_is_decided_at_run_time():
    p = Program()
    x, y, mask = p.input("i32[a, b]"), p.input("i32[c, d]", divisors), p.input("i1[e]")
    outputs = [p.op("div", divide, x, y), p.op("select", np.where, mask, x, y)]
    runs = [
        sizes
        for n, m in [(3, 21), (0, 5), (4, 0), (300, 257)]
        for sizes in grid(a=(1, n), b=(1, m), c=(1, n), d=(1, m), e=(1, m))
    ]
    model = p.check(outputs, runs)
    for rows in (0, 3):
        with pytest.raises(InputError, match="cannot broadcast"):
            model(np.ones((2, 1), np.int32), np.ones((rows, 1), np.int32), np.ones(1, bool))


def test_scalars_and_fixed_sizes():
    p = Program()
    scalar, outputs = p.input("f32[]"), []
    for shape in ["", "0", "1", "3", "8", "16, 1", "2, 0", "5, 7", "n, 3", "n, 1, 32", "2, 4097"]:
        x = p.input(f"f32[{shape}]")
        outputs.append(p.op("sub", np.subtract, x, scalar))
    p.check(outputs, grid(n=(0, 1, 5)))


def extremum(function, side):
    def oracle(x, **options):
        return function(x, initial=DType(x.dtype.name).limits[side], **options)

    return oracle


def mean(x, axis, keepdims):
    total, count = x.sum(axis, x.dtype, keepdims=keepdims), math.prod(x.shape[i] for i in axis)
    return divide(total, np.array(count, x.dtype))


REDUCTIONS = {
    "sum": (NUMBERS, lambda x, **options: x.sum(dtype=x.dtype, **options)),
    "prod": (NUMBERS, lambda x, **options: x.prod(dtype=x.dtype, **options)),
    "max": (ALL, extremum(np.max, 0)),
    "min": (ALL, extremum(np.min, 1)),
    "all": (BITS, np.bitwise_and.reduce),
    "any": (BITS, np.bitwise_or.reduce),
    "mean": (FLOATS, mean),
}
MATRICES = [*grid(n=(0, 1, 3), m=LENGTHS), *grid(n=(17, 701), m=(0, 1, 263))]


def reduction(p, name, x, axes, keep=False):
    oracle = partial(REDUCTIONS[name][1], axis=tuple(axes), keepdims=keep)
    return p.op(f"{name} axes {list(axes)}" + " keepdims" * keep, oracle, x)


def mostly(usual, *rare):
    def values(random, shape, dtype):
        chance = 1 / max([*shape, 1])
        others = random.choice(np.array(rare).astype(dtype), shape)
        return np.where(random.random(shape) < chance, others, np.array(usual).astype(dtype))

    return values


@executes(*REDUCTIONS)
@pytest.mark.parametrize("dtype", [DType.f32, DType.f64, DType.i64, DType.ui8, DType.i1], ids=str)
def test_reductions(dtype):
    p, outputs = Program(), []
    values = {"prod": mostly(1, -1, 2), "all": mostly(-1, 0, 5), "any": mostly(0, 1, 6)}
    for name, (kinds, _) in REDUCTIONS.items():
        if dtype.kind in kinds:
            fallback = small if name in ("sum", "mean") and dtype.is_float else ordinary
            x = p.input(f"{dtype}[n, m]", values.get(name, fallback))
            outputs += [reduction(p, name, x, [0]), reduction(p, name, x, [-1], keep=True)]
    p.check(outputs, MATRICES)


def test_reductions_over_any_axes():
    p = Program()
    x = p.input("f32[n, m, k]", small)
    choices = [(), (0,), (1,), (2,), (0, 1), (2, 0), (-1, -2), (0, 1, 2)]
    outputs = [reduction(p, "sum", x, axes, keep=len(axes) == 2) for axes in choices]
    outputs += [reduction(p, name, x, (0, 2)) for name in ("max", "mean")]
    sizes = (0, 1, 2, 37)
    p.check(outputs, [*grid(n=sizes, m=sizes, k=sizes), {"n": 1, "m": 2, "k": THREADED}])


def test_reductions_keep_nan_and_infinity():
    p = Program()
    x = p.input("f32[n, m]", mostly(1, np.nan, np.inf, -np.inf))
    names = ("sum", "prod", "max", "min")
    p.check([reduction(p, name, x, [axis]) for name in names for axis in (0, 1)], MATRICES)


@pytest.mark.parametrize("dtype", ["i8", "ui8", "i32"])
def test_mean_of_integers_rounds_toward_zero(dtype):
    p = Program()
    x = p.input(f"{dtype}[n, m]")
    y = p.op("mean axes [1]", lambda x: np.trunc(x.mean(1)).astype(x.dtype), x)
    model = p.check([y], grid(n=(0, 5), m=(1, 3, 300)))
    with pytest.raises(InputError, match="division by zero"):
        model(np.zeros((2, 0), DType[dtype].numpy))


def test_long_sums_of_floats_stay_accurate():
    p = Program()
    x = p.input("f32[n, m]", lambda random, shape, dtype: random.random(shape, dtype))
    exact = [lambda x, a=axis: x.sum(a, np.float64).astype(x.dtype) for axis in (0, 1)]
    outputs = [p.op(f"sum axes [{axis}]", exact[axis], x) for axis in (0, 1)]
    p.check(outputs, [{"n": 2, "m": 2_000_003}, {"n": 100_003, "m": 9}], 2e-5)


@executes("softmax")
@pytest.mark.parametrize(("dtype", "tolerance"), [("f32", 1e-5), ("f64", 1e-13)])
def test_softmax(dtype, tolerance):
    def scores(random, shape, dtype):
        odd = mostly(0, -np.inf, -np.inf, -1e30, 1e4, np.inf, np.nan)(random, shape, dtype)
        return 5 * ordinary(random, shape, dtype) + odd

    p = Program()
    x = p.input(f"{dtype}[n, k, m]", scores)
    outputs = [p.op(f"softmax axis {axis}", partial(softmax, axis=axis), x) for axis in (0, 1, -1)]
    p.check(outputs, [sizes | {"k": k} for sizes in MATRICES for k in (0, 1, 2)], tolerance)


@executes("matmul")
@pytest.mark.parametrize("dtype", ["f32", "f64", "i32", "ui8"])
def test_matmul_of_vectors_matrices_and_batches(dtype):
    p = Program()
    lefts = [p.input(f"{dtype}[{shape}]", small) for shape in ("k", "n, k", "b, n, k")]
    rights = [p.input(f"{dtype}[{shape}]", small) for shape in ("k", "k, m", "b, k, m")]
    outputs = [p.op("matmul", np.matmul, a, b) for a in lefts for b in rights]
    runs = grid(b=(0, 1, 3), n=(0, 1, 7), m=(0, 1, 17), k=(0, 1, 13))
    p.check(outputs, [*runs, {"b": 2, "n": 67, "m": 131, "k": 97}])


def test_matmul_broadcasts_batches_at_run_time():
    p = Program()
    x, y = p.input("f32[a, b, n, k]", small), p.input("f32[c, l, m]", small)
    runs = [
        sizes | {"l": 9}
        for batch in (0, 3)
        for sizes in grid(a=(1, 2), b=(1, batch), c=(1, batch), n=(1, 7), k=[9], m=(1, 19))
    ]
    model = p.check([p.op("matmul", np.matmul, x, y)], runs)
    with pytest.raises(InputError, match="cannot multiply"):
        model(np.ones((1, 1, 2, 3), np.float32), np.ones((1, 1, 2), np.float32))
    with pytest.raises(InputError, match="cannot broadcast"):
        model(np.ones((1, 2, 2, 3), np.float32), np.ones((3, 3, 2), np.float32))


MOVED = pytest.mark.parametrize("dtype", ["f32", "i64", "i1"])
BOXES = [*grid(n=(0, 1, 3), m=(0, 1, 9), k=(0, 1, 7, 8, 17, 33)), {"n": 31, "m": 67, "k": 101}]


@MOVED
@executes("transpose", "reshape", "expand")
def test_rearranging(dtype):
    def box():
        return [p.size(name) for name in "nmk"]

    p = Program()
    x, column = p.input(f"{dtype}[n, m, k]"), p.input(f"{dtype}[m, 1]")
    orders = [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [-1, 0, 1], [2, 1, 0]]
    outputs = [p.op(f"transpose axes {o}", partial(np.transpose, axes=o), x) for o in orders]
    outputs += [
        p.op("reshape to [-1]", np.ravel, x),
        p.op("reshape to [k, 1, -1]", lambda x: x.reshape(len(x.T), 1, p.size("n * m")), x),
        p.op(
            "reshape to [n * k, m]", lambda x: x.reshape(p.size("n * k"), p.size("m")), outputs[1]
        ),
        p.op("expand to [n, 1, k]", lambda x: np.broadcast_to(x, box()), column),
        p.op("expand to [1]", np.copy, x),
    ]
    p.check(outputs, BOXES)


def test_reshape_and_expand_check_their_sizes():
    p = Program()
    x, y = p.input("f32[n]"), p.input("f32[m]")
    outputs = [
        p.op("reshape to [-1, 3]", lambda x: x.reshape(-1, 3), x),
        p.op("expand to [n]", lambda y: y * np.ones(p.size("n"), y.dtype), y),
    ]
    model = p.check(outputs, [{"n": 6, "m": 1}, {"n": 0, "m": 1}, {"n": 33, "m": 33}])
    with pytest.raises(InputError, match="cannot reshape"):
        model(np.ones(7, np.float32), np.ones(1, np.float32))
    with pytest.raises(InputError, match="cannot broadcast"):
        model(np.ones(6, np.float32), np.ones(2, np.float32))


@executes("slice")
def test_slice():
    p = Program()
    x = p.input("f32[n, m, k]")

    def sliced(*ranges):
        def oracle(x):
            for axis, start, stop, step in ranges:
                size = x.shape[axis]
                first = max(p.size(start), 0) if step > 0 else min(p.size(start), size - 1)
                wanted = range(first, p.size(stop), step)
                x = x.take(np.array([i for i in wanted if 0 <= i < size], int), axis)
            return x

        lists = (f"[{', '.join(map(str, column))}]" for column in zip(*ranges, strict=True))
        return p.op("slice axes {} from {} to {} by {}".format(*lists), oracle, x)

    outputs = [
        sliced((2, 1, "k - 1", 1)),
        sliced((2, -5, 1000, 3)),
        sliced((-1, "k", -1, -1)),
        sliced((2, "k - 2", "m", -2)),
        sliced((2, "n", "m", 1)),
        sliced((2, 5, 2, 1)),
        sliced((0, "m - 2", 2, 1), (1, 5, -9, -4), (2, "k floordiv 2", "k", 1)),
    ]
    p.check(outputs, BOXES)


@MOVED
@executes("concat")
def test_concat(dtype):
    p = Program()

    def joined(axis, *shapes):
        pieces = [p.input(f"{dtype}[{shape}]") for shape in shapes]
        return p.op(f"concat axis {axis}", lambda *xs: np.concatenate(xs, axis), *pieces)

    outputs = [
        joined(0, "n"),
        joined(0, "n, k", "m, k"),
        joined(-1, "n, m", "n, k"),
        joined(0, "k", "0", "1", "m", "3", "n"),
        joined(1, "n, m, k", "n, 1, k", "n, k, k"),
    ]
    p.check(outputs, BOXES)


@executes("gather")
@pytest.mark.parametrize(("dtype", "index"), [("f32", "i64"), ("i1", "i32"), ("f64", "ui8")])
def test_gather(dtype, index):
    def valid(random, shape, dtype):
        return random.integers(-p.size("k") * (dtype.kind == "i"), p.size("k"), shape, dtype)

    def gathered(axis, table, ids):
        operands = p.input(f"{dtype}[{table}]"), p.input(f"{index}[{ids}]", valid)
        return p.op(f"gather axis {axis}", partial(np.take, axis=axis), *operands)

    p = Program()
    outputs = [
        gathered(0, "k", "n, m"),
        gathered(0, "k, m", "n"),
        gathered(-1, "n, k", "m"),
        gathered(1, "n, k, m", ""),
    ]
    p.check(outputs, [*grid(n=(0, 1, 3), m=LENGTHS, k=(1, 5)), {"n": 301, "m": 257, "k": 250}])


@pytest.mark.parametrize(("table", "axis"), [("k", 0), ("k, 19", 0), ("3, k", 1)])
def test_gather_refuses_an_index_out_of_range(table, axis):
    p = Program()
    x, ids = p.input(f"f32[{table}]"), p.input("i64[n]", small)
    y = p.op(f"gather axis {axis}", partial(np.take, axis=axis), x, ids)
    model = p.check([y], grid(k=[5], n=[9]))
    for size, wrong in [(5, 5), (5, -6), (5, 2**63 - 1), (5, -(2**63)), (0, 0)]:
        values = p.evaluate({"k": size, "n": 0})[x]
        for length in (1, 21, THREADED):
            message = f"test.mlir:2:3: index {wrong} is out of range for an axis of size {size}"
            with pytest.raises(InputError, match=message):
                model(values, np.append(np.zeros(length - 1, np.int64), wrong))


def test_gather_does_not_take_a_large_unsigned_index_for_a_negative_one():
    p = Program()
    y = p.op("gather axis 0", lambda x, i: x[i], p.input("f32[4]"), p.input("ui64[n]", small))
    with pytest.raises(InputError, match="out of range"):
        p.check([y], grid(n=[9]))(np.ones(4, np.float32), np.array([2**64 - 1], np.uint64))


@executes("conv")
def test_conv():
    def convolve(x, w):
        padded = np.pad(x, [(0, 0), (0, 0), (3, 2)])
        taps = np.lib.stride_tricks.sliding_window_view(padded, 5, axis=2)[:, :, ::2, ::2]
        groups = zip(np.split(taps, 2, axis=1), np.split(w, 2), strict=True)
        return np.concatenate([np.einsum("ncik,fck->nfi", *group) for group in groups], axis=1)

    p = Program()
    x, w = p.input("f32[n, 4, m]", small), p.input("f32[6, 2, 3]", small)
    y = p.op("conv strides [2] dilations [2] pads [3, 2] groups 2", convolve, x, w)
    p.check([y], grid(n=(2, 0), m=LENGTHS))


@executes("sizes", "iota")
def test_tensors_made_from_sizes():
    p = Program()
    p.input("i8[n, m]")

    def many():
        n, m = p.size("n"), p.size("m")
        return np.array([n, m - 7, 3, n * m, (m - 7) // 2, (m - 7) % 3, min(n, m), -1, max(n, 2)])

    text = "n, m - 7, 3, n * m, (m - 7) floordiv 2, (m - 7) mod 3, min(n, m), -1, max(n, 2)"
    outputs = [
        p.op(f"sizes [{text}]", many),
        p.op("sizes [n]", lambda: p.size("n")),
        p.op("iota [n * m]", lambda: np.arange(p.size("n * m"))),
        p.op("iota [5]", lambda: np.arange(5)),
    ]
    p.check(outputs, MATRICES)


def test_every_tensor_op_has_an_execution_test():
    registered = {op.name for op in relax.RELAX.operations if issubclass(op, relax.TensorOp)}
    assert registered - TESTED == set()


def test_elementwise_ops_on_sse2(sse2):
    test_exact_elementwise_ops(DType.f32)
    test_cast(DType.f32)


def test_gather_on_sse2(sse2):
    test_gather("f32", "i64")
