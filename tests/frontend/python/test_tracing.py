"""`anyshape.function` and `anyshape.ops`, against NumPy."""

import inspect
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from tests.helpers.differential import floats

import anyshape
from anyshape import CompileError, InputError, ops, te
from anyshape.dialects.registry import new_context
from anyshape.frontend.mlir import parse_mlir


def agree(specs, fn, *calls):
    """`fn(xp, ...)` gives a list of results, with `ops` or NumPy as `xp`."""
    traced = anyshape.function(*specs)(lambda *args: fn(ops, *args))
    text = str(traced.module)
    assert str(parse_mlir(new_context(), text, None)) == text
    for args in calls:
        with np.errstate(all="ignore"):
            expected = fn(np, *args)
        for number, (got, want) in enumerate(zip(traced(*args), expected, strict=True)):
            want = np.asarray(want)
            assert (number, got.shape, got.dtype) == (number, want.shape, want.dtype)
            np.testing.assert_allclose(got, want, rtol=2e-5, atol=2e-6, err_msg=f"result {number}")


def test_running_totals_and_sorts():
    def fn(xp, x):
        return [
            xp.cumulative_sum(x, axis=0),
            xp.cumulative_prod(x[0]),
            xp.cumulative_sum(x > 0, axis=-1),
            xp.sort(x, axis=0),
            xp.argsort(xp.floor(x), stable=True),
        ]

    agree(["f32[n, m]"], fn, [floats(5, 19)], [floats(1, 0)])


def test_float_arithmetic_broadcasts():
    def fn(xp, x, y):
        return [
            (2 - x) * y / (1 + abs(y)) + -(x**2) + 2**y + abs(x) ** 0.5,
            xp.exp(x) + xp.tanh(y) + xp.log(abs(x) + 1) + xp.sin(x) * xp.cos(y),
            xp.where(x > y, xp.sign(x), xp.clip(y, -0.5, 0.5)) + xp.floor(x) + xp.ceil(y),
            x // 0.25 + x % 0.25,
            xp.isnan(xp.sqrt(x)) | (xp.isinf(y / 0) & ~xp.isfinite(x)) ^ xp.logical_not(x <= y),
            np.float32([1, 2, 3])[:, None, None] * x + x.shape[0] / 2,
        ]

    calls = [(floats(3, 5), floats(5)), (floats(0, 2), floats(2)), (floats(2, 19), floats(1))]
    agree(["f32[n, m]", "f32[k]"], fn, *calls)


def test_integer_arithmetic_rounds_as_python_does():
    def fn(xp, a, b):
        return [
            a // b,
            a % b,
            a**3 - a // 2,
            (a & 6 | b) ^ ~a,
            xp.sum(a),
            a + xp.arange(a.size),
            a < 2**40,
        ]

    a, b = np.int32([7, -7, 7, -7, 0, 6]), np.int32([2, 2, -2, -2, 3, -3])
    agree(["i32[n]", "i32[n]"], fn, (a, b))


def test_the_default_float_is_f32():
    @anyshape.function("i64[n]", "f32[n]", "ui8[n]")
    def mixed(i, x, small):
        n = x.shape[0]
        return i * x, i / 2, x * (x > 0), ops.mean(i), 1 / n, x + np.ones(1), small < n * 100

    results = mixed(np.arange(4), np.ones(4, np.float32), np.full(4, 200, np.uint8))
    assert [r.dtype.name for r in results] == ["float32"] * 5 + ["float64", "bool"]
    assert (results[1].tolist(), results[4], results[6].all()) == ([0, 0.5, 1, 1.5], 0.25, True)


def test_reductions_and_products():
    def fn(xp, x):
        return [
            xp.sum(x, axis=0) + xp.prod(x, axis=0),
            xp.max(x, axis=-1, keepdims=True) - xp.min(x) + xp.mean(x, axis=(0, 1)),
            xp.var(x, axis=1) + xp.std(x, axis=1, correction=1),
            xp.all(x > -1, axis=1) ^ xp.any(x > 1, axis=1),
            xp.sum(x > 0),
            x @ x.T @ x[:, 0],
        ]

    agree(["f32[n, m]"], fn, (floats(3, 5),), (floats(1, 18),))


def test_rearranging():
    def fn(xp, x):
        n, m = x.shape
        return [
            xp.permute_dims(x.reshape(n, 1, m), (2, 0, 1)).mT,
            xp.squeeze(xp.expand_dims(x, axis=(0, -1)), axis=0).reshape(-1),
            xp.concat([x, xp.flip(x, axis=0), xp.ones((2, m), dtype=np.float32)]),
            xp.stack([xp.tril(x), xp.triu(x, k=1), xp.full_like(x, 3)], axis=-1),
            xp.tile(x, (2, 1, 3)),
            xp.broadcast_to(x, (2, n, m)).astype(np.int16),
            xp.arange(n + m, 1, -2),
            xp.asarray([n, m * 2, 7]),
        ]

    agree(["f32[n, m]"], fn, (floats(3, 5),), (floats(1, 1),), (floats(2, 0),))


def test_slices_clamp_and_wrap_at_every_size():
    def fn(xp, x):
        n, m = x.shape
        return [
            x[1:] - x[: n - 1],
            x[-2:, ::-1],
            x[None, ..., 1::2],
            x[: n - 3, 3:0:-2],
            x[-m:],
            x[n // 2 :: -1, m - 2 :: -1],
        ]

    agree(["f32[n, m]"], fn, *((floats(n, m),) for n in range(5) for m in (0, 1, 4)))


def test_integer_and_array_indices():
    def fn(xp, x, ids):
        n = x.shape[0]
        return [
            x[-1, 0] + x[n - 1, 1],
            x[:, ids],
            x[0, :, ids],
            x[ids[:, None], :, [0, -1]],
            xp.take(x, ids),
            x[x[:, :, 0] > 0],
            *xp.nonzero(x > 1),
        ]

    agree(["f32[n, m, 4]", "i64[k]"], fn, (floats(3, 5, 4), np.array([2, -1, 0])))


def test_sizes_found_at_run_time():
    @anyshape.function("i64[*]")
    def distinct(x):
        values = ops.unique_values(ops.match_shape(x, ("n", "2 * m")))
        return values, values.shape[0] * 10

    values, count = distinct(np.array([[3, 1], [3, 2]]))
    assert (values.tolist(), count) == ([1, 2, 3], 30)
    with pytest.raises(InputError):
        distinct(np.array([[3, 1, 2]]))


def test_a_shape_in_a_tensor_stays_symbolic():
    @anyshape.function("f32[n, m]")
    def fn(x):
        n, m = x.shape
        doubled = ops.asarray([n, m]) * 2
        assert te.kind(doubled) == "compute" and doubled.array is None
        assert ops.zeros(doubled).shape == (2 * n, 2 * m)
        return x.reshape(ops.flip(doubled) // 2), x[: doubled[0] % 3], doubled

    x = floats(4, 3)
    reshaped, head, doubled = fn(x)
    assert (reshaped.tolist(), head.tolist()) == (x.reshape(3, 4).tolist(), x[:2].tolist())
    assert doubled.tolist() == [8, 6]


def test_one_mask_gives_one_size():
    @anyshape.function("f32[n]", "f32[n]")
    def fn(x, y):
        mask = x > 0
        assert te.same_shape(x[mask], y[mask])
        return x[mask] * y[mask]

    assert fn(np.float32([1, -1, 2]), np.float32([3, 4, 5])).tolist() == [3, 10]


def test_shapes_are_sizes_and_plain_integers():
    @anyshape.function("f32[n, 4]", "f32[?]", where="n % 2 == 0 and n <= 8")
    def fn(x, y):
        n, four = x.shape
        assert type(four) is int and (x.ndim, x.dtype, x.name) == (2, np.float32, "x")
        assert ops.concat([x, x]).shape == (2 * n, 4) and n <= 8 and not n > 9
        assert str(ops.minimum(n * four + 1, 9)) == "min(n * 4 + 1, 9)"
        with pytest.raises(AttributeError):
            x.name = "other"
        return x.reshape(n // 2, 8), ops.zeros((y.shape[0] + 1,), "int8")

    assert [r.shape for r in fn(floats(4, 4), y=floats(2))] == [(2, 8), (3,)]
    with pytest.raises(InputError, match="n <= 8"):
        fn(floats(10, 4), floats(2))


def test_branches_and_loops():
    @anyshape.function("f32[n]", "i64[]")
    def fn(x, count):
        picked = ops.cond(count > 2, lambda v: (v, 1), lambda v: (v[1:] * 2, 0), x)
        total = ops.fori_loop(0, x.shape[0], lambda i, acc: acc + x[i] * i, 0.0)
        _, grown = ops.while_loop(
            lambda state: state[0] < count,
            lambda state: (state[0] + 1, ops.concat([state[1], state[1] + 1])),
            (0, x),
        )
        return picked, total, grown

    x = np.float32([1, 2, 4])
    for count in (0, 3):
        (chosen, flag), total, grown = fn(x, np.array(count))
        expected = x
        for _ in range(count):
            expected = np.concatenate([expected, expected + 1])
        assert (chosen.tolist(), flag) == (([1, 2, 4], 1) if count else ([4, 8], 0))
        assert (total, grown.tolist()) == (10, expected.tolist())


def test_calls_of_traced_functions_with_tuples_and_externs():
    @anyshape.function("f32[k]", externs={"positives": lambda x: x[x > 0]})
    def positives(x):
        found = ops.call_packed("positives", x, out="f32[count]")
        return te.compute(found.shape, lambda i: found[i] * 2, name="y")

    @anyshape.function(("f32[a]", "f32[]"))
    def shifted(pair):
        return (positives(pair[0] + pair[1]),)

    @anyshape.function("f32[n]")
    def outer(x):
        return ops.concat([shifted((x, 1.0))[0], positives(x=x)])

    assert outer(np.float32([-2, -0.5, 3])).tolist() == [1, 8, 6]
    assert shifted((np.float32([1]), np.array(1, np.float32)))[0].tolist() == [4]
    assert str(outer.module).count("relax.func private") == 3


def test_packed_functions_get_shapes_and_compile_can_replace_them():
    seen = []

    @anyshape.function("f32[n]", externs={"note": seen.append, "fill": lambda x, y: y.fill(1)})
    def fn(x):
        ops.call_packed("note", (x.shape[0] + 1, 2))
        return ops.call_dps("fill", x, out=f"f32[{2 * x.shape[0]}]")

    before = str(fn.module)
    model = anyshape.compile(fn, dims={"n": 2}, externs={"fill": lambda x, y: y.fill(5)})
    assert (model(floats(2)).tolist(), fn(floats(1)).tolist()) == ([5] * 4, [1] * 2)
    assert seen == [(3, 2), (2, 2)] and str(fn.module) == before


def test_parameters_keep_names_that_mlir_cannot_spell():
    fn = anyshape.function("f32[n]", "f32[n]")(lambda x_1, größe: x_1 - größe)
    assert fn(größe=np.float32([1]), x_1=np.float32([3])).tolist() == [2]


def test_a_constant_is_copied_when_it_is_traced():
    table = np.arange(4, dtype=">i4")[::-1]
    fn = anyshape.function("i64[n]")(lambda ids: ops.asarray(table)[ids])
    table[:] = 0
    assert fn(np.array([0, 3])).tolist() == [3, 0]


def test_each_thread_has_its_own_trace():
    barrier = threading.Barrier(2, timeout=60)

    def trace(op):
        def fn(x):
            barrier.wait()
            y = op(x)
            barrier.wait()
            return y

        return str(anyshape.function("f32[n]")(fn).module)

    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(trace, [ops.exp, ops.tanh])
    assert ("relax.exp" in first, "relax.tanh" in first, "relax.exp" in second) == (1, 0, 0)


def test_the_tracer_is_imported_on_first_use():
    script = "import sys, anyshape; assert 'xdsl' not in sys.modules; anyshape.te.compute"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_run_time_errors_name_the_line():
    line = inspect.currentframe().f_lineno + 1
    fn = anyshape.function("f32[n]", "f32[m]")(lambda x, y: x @ y + x[2])
    with pytest.raises(InputError, match=rf"test_tracing.py:{line}:.*cannot multiply"):
        fn(floats(3), floats(4))
    with pytest.raises(InputError, match=rf"test_tracing.py:{line}:.*index 2 is out of bounds"):
        fn(floats(2), floats(2))


def leaks_from_a_branch(x):
    made = []
    ops.cond(ops.any(x > 0), lambda: made.append(x + 1) or x, lambda: x)
    return made[0]


MISTAKES = {
    r"cannot broadcast \[n, 4\] with \[3\]": lambda x: x + np.ones(3, np.float32),
    r"cannot multiply \[n, 4\] by \[3\]": lambda x: x @ x[0, :3],
    "value of the tensor .* ops.cond": lambda x: x if ops.sum(x) > 0 else -x,
    "value of 3 <= n is not known.* ops.where": lambda x: x if x.shape[0] > 2 else -x,
    "the size n .*`range`.* ops.fori_loop": lambda x: range(x.shape[0]),
    "the size n .*`int`": lambda x: int(x.shape[0]),
    "the size n .*`len` or `for`": lambda x: list(x),
    "ops.minimum": lambda x: min(x.shape[0], 8),
    "ops.sqrt": lambda x: float(x.shape[0]),
    "in np.kron; write it with anyshape.ops": lambda x: np.kron(x, x),
    "cannot be changed; write x = x.at": lambda x: x.__setitem__(0, 1),
    "axis 2 is out of range": lambda x: ops.sum(x, axis=2),
    "must be a constant integer, not n": lambda x: ops.sum(x, axis=x.shape[0]),
    "index 4 is out of bounds for axis 1": lambda x: x[:, 4],
    "too many indices": lambda x: x[0, 0, 0],
    "1.5 cannot be an index": lambda x: x[1.5],
    "and is not defined on f32": lambda x: x & x,
    "300 is not a value of ui8": lambda x: x.astype("ui8") + 300,
    "complex64 is not supported": lambda x: x.astype("complex64"),
    "not a list; convert it with ops.asarray": lambda x: ops.add(x, [1, 2]),
    "the size k has no value here": lambda x: ops.zeros(("k",)),
    "too large for f32": lambda x: x * 10**400,
    "an axis must be a constant integer": lambda x: ops.permute_dims(x, None),
    "is negative": lambda x: ops.zeros((-1,)),
    r"does not have the shape \[k, 5\]": lambda x: ops.match_shape(x, ("k", 5)),
    "a condition is one boolean": lambda x: ops.cond(x > 0, lambda: x, lambda: x),
    "one branch gives a tensor": lambda x: ops.cond(ops.any(x > 0), lambda: x, lambda: (x, x)),
    "rank must stay the same": lambda x: ops.fori_loop(0, 2, lambda i, v: v[0], x),
    "is not a tensor type": lambda x: ops.call_dps("f", x, out="f32"),
    "belongs directly under": lambda x: te.placeholder((1,)),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_reported_at_its_line(message):
    fn = MISTAKES[message]
    line = fn.__code__.co_firstlineno
    with pytest.raises(CompileError, match=rf"test_tracing.py:{line}:\d+: .*{message}"):
        anyshape.function("f32[n, 4]")(fn)


@pytest.mark.parametrize(
    ("specs", "options", "fn", "message"),
    [
        (["f32[n"], {}, abs, "is not a tensor type"),
        (["f32[n +]"], {}, abs, "cannot read"),
        (["f32[n * m]"], {}, abs, "cannot solve"),
        (["f32[n]"], {"where": "k < 3"}, abs, "where speaks of k"),
        (["f32[n]"], {}, lambda x, y: x, "1 types are given"),
        (["f32[n]"], {}, lambda x: None, "returns None"),
        (["f32[*]"], {}, abs, "ops.match_shape"),
        (["f32[n]"], {}, leaks_from_a_branch, "made in a branch"),
        ([], {"where": "n < 3"}, abs, "speak of the parameters' types"),
    ],
)
def test_a_wrong_definition_is_refused(specs, options, fn, message):
    with pytest.raises(CompileError, match=message):
        anyshape.function(*specs, **options)(fn)


def test_a_tensor_stays_in_its_function():
    kept = []
    anyshape.function("f32[n]")(lambda x: kept.append(x) or x)
    with pytest.raises(CompileError, match="no function is being traced"):
        kept[0] + 1
    with pytest.raises(CompileError, match="x belongs to the function main"):
        anyshape.function("f32[n]")(lambda y: y + kept[0])


def exactly_as_numpy(specs, fn, *args):
    """Also in the sign of each zero."""
    traced = anyshape.function(*specs)(lambda *args: fn(ops, *args))
    with np.errstate(all="ignore"):
        expected = fn(np, *args)
    for got, want in zip(traced(*args), expected, strict=True):
        np.testing.assert_array_equal(got, want, strict=True)
        np.testing.assert_array_equal(np.signbit(got[got == 0]), np.signbit(want[got == 0]))


@pytest.mark.parametrize(("name", "dtype"), [("f32", np.float32), ("f64", np.float64)])
def test_float_division_and_rounding_are_exact(name, dtype):
    def fn(xp, a, b):
        rounded = [xp.round(a), xp.trunc(a)]
        return [*divmod(a[:, None], b), a % 0.1, a // 0.1, *divmod(5.0, b), *rounded]

    sizes = [0, 0.1, 0.49999997, 0.5, 1, 1.5, 2.5, 3, 5, 8388609, 1e8, 1e30, 1e-30, np.inf, np.nan]
    values = np.concatenate([dtype(sizes), -dtype(sizes), floats(40).astype(dtype) * 9])
    exactly_as_numpy([f"{name}[n]", f"{name}[m]"], fn, values, values)


@pytest.mark.parametrize(("name", "dtype"), [("i8", np.int8), ("ui32", np.uint32)])
def test_shifts(name, dtype):
    def fn(xp, a, b):
        return [a << b, a >> b, 1 << b, a >> 2, dtype(3) << b, *divmod(a, 7)]

    values = np.array([0, 1, 5, 7, 8, 31, 32, 127, -1, -128]).astype(dtype)
    exactly_as_numpy([f"{name}[n, 1]", f"{name}[m]"], fn, values[:, None], values)


def test_logarithms_are_exact_at_powers():
    logs = anyshape.function("f64[n]", "f32[n]")(lambda a, b: (ops.log10(a), ops.log2(b)))
    powers = np.arange(23)
    for got in logs(np.float64([float(10 ** int(p)) for p in powers]), np.float32(2**powers)):
        assert got.tolist() == powers.tolist()
    tiny = logs(np.float64([1e-323]), np.float32([1e-45]))
    np.testing.assert_allclose(np.concatenate(tiny), [np.log10(1e-323), -149], rtol=1e-6)


def test_searching_and_moving():
    def fn(xp, x, ids):
        holed = xp.where(x > 1.5, np.nan, xp.round(x))
        return [
            *(xp.tan(x), xp.log2(x), xp.log10(x)),
            *(xp.argmax(holed, axis=1), xp.argmin(holed, axis=0, keepdims=True), xp.argmax(x)),
            xp.argmin(ids, keepdims=True),
            xp.moveaxis(x[None], (0, 1), (-1, 1)),
            *(xp.roll(x, 4), xp.roll(x, (-1, x.shape[0]), axis=(0, 1))),
            xp.eye(*x.shape, k=1, dtype=xp.int8),
            *(xp.take_along_axis(x, ids, axis=1), xp.take_along_axis(x, ids[:1], axis=-1)),
            *(x.sum(), x.mean(0), x.max(axis=1, keepdims=True), x.min()),
            *(ids.sum(dtype=xp.int8), xp.prod(ids, axis=1, dtype=xp.float64)),
        ]

    calls = [(floats(n, m), np.arange(n * 3).reshape(n, 3) % m - 1) for n, m in [(1, 1), (5, 19)]]
    agree(["f32[n, m]", "i64[n, 3]"], fn, *calls)


def test_nothing_rolls_but_has_no_largest_element():
    empty = np.zeros((2, 0), np.float32)
    assert anyshape.function("f32[n, m]")(lambda x: ops.roll(x, 1, axis=1))(empty).shape == (2, 0)
    with pytest.raises(InputError, match="is empty, so it has no index"):
        anyshape.function("f32[n, m]")(lambda x: ops.argmax(x, axis=1))(empty)


def test_a_decided_condition_traces_one_branch():
    def third(x):
        return ops.cond(x.shape[0] > 2, lambda: x[2], lambda: x[0])

    assert anyshape.function("f32[2]")(third)(np.float32([4, 5])) == 4
    assert anyshape.function("f32[n + 3]")(third)(np.float32([4, 5, 6])) == 6


@pytest.mark.parametrize(("spec", "dtype", "zero"), [("f64[n]", "f8", 0.0), ("f32[n]", "f4", 0)])
def test_python_numbers_are_weak_in_control_flow(spec, dtype, zero):
    def fn(xp, x):
        if xp is np:
            return [x.sum(), x[0] if x.sum() > 0 else x.dtype.type(0.1)]
        total = ops.fori_loop(0, x.shape[0], lambda i, s: s + x[i], zero)
        return [total, ops.cond(total > 0, lambda: x[0], lambda: 0.1)]

    for sign in (1, -1):
        exactly_as_numpy([spec], fn, sign * np.array([0.1, 0.2, 0.7], dtype))


def test_a_loop_that_is_traced_again_keeps_the_checks_before_it():
    @anyshape.function("f64[n]")
    def climb(x):
        return ops.while_loop(lambda s: s < x[3], lambda s: s + x[0], 0)

    assert climb(np.float64([0.75, 0, 0, 2])) == 2.25
    with pytest.raises(InputError, match="index 3 is out of bounds"):
        climb(np.ones(2))


@pytest.mark.parametrize(
    ("fn", "message"),
    [
        (lambda x: x.astype("i8"), 'np.int8 or "int8", or else "int64"'),
        (lambda x: ops.zeros(2, "i1"), 'np.bool or "bool", or else "int8"'),
        (lambda x: ops.match_shape(x, "f32[k]"), "is a type, but a shape is expected"),
        (lambda x: x << 1, "only integers can be shifted"),
    ],
)
def test_near_misses_say_what_to_write(fn, message):
    with pytest.raises(CompileError, match=message):
        anyshape.function("f32[n]")(fn)


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("kron", "write it with te.compute"),
        ("arcsin", "standard calls it asin"),
        ("concatenate", "np.concatenate takes tensors"),
        ("outer", "use ops.linalg.outer"),
        ("topk", "it has top_k"),
        ("fft", "use ops.rfft"),
    ],
)
def test_a_missing_function_says_what_to_write(name, advice):
    with pytest.raises(AttributeError, match=f"no '{name}'; .*{advice}"):
        getattr(ops, name)


def test_a_function_is_only_called():
    double = anyshape.function("f32[n]")(lambda x: x + x)
    assert isinstance(double, anyshape.Function)
    assert not {"run", "tracing", "returns_tuple"} & set(dir(double))
