"""Updates, scans, serial kernels and sizes from values, against NumPy and plain Python."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from tests.helpers.differential import fenced, floats, softmax, whole_numbers

import anyshape
from anyshape import CompileError, InputError, ops, te
from anyshape.dialects.registry import new_context
from anyshape.frontend.mlir import parse_mlir

UFUNCS = {"add": np.add, "subtract": np.subtract, "multiply": np.multiply}
UFUNCS |= {"min": np.minimum, "max": np.maximum}


def updated(x, key, how, values):
    if not isinstance(x, np.ndarray):
        return getattr(x.at[key], how)(values)
    y = x.copy()
    if how == "set":
        y[key] = values
    else:
        UFUNCS[how].at(y, key, values)
    return y


def agree(fn, *calls, tolerance=0):
    """`fn` works on arrays and on tensors, and gives a list."""
    traced = anyshape.function(fn)
    text = str(traced.specialize(*calls[0]).module)
    assert str(parse_mlir(new_context(), text, None)) == text
    for args in calls:
        given = [fenced(x) if isinstance(x, np.ndarray) and x.size else x for x in args]
        for number, (got, want) in enumerate(zip(traced(*given), fn(*args), strict=True)):
            assert (number, got.shape) == (number, np.shape(want))
            assert_allclose(got, want, tolerance, tolerance, err_msg=f"result {number} of {args}")


def test_updates():
    def fn(x, ids, a):
        s = np.s_
        return [
            updated(x, ids, "add", x[ids] + 1),
            updated(x, s[:, ids], "max", ids),
            updated(x, s[ids, ids[:, None]], "add", 1),
            updated(x, s[-1, None, ::-2], "set", 7),
            updated(x, s[a : a + 2, ...], "multiply", x[:1]),
            updated(x, s[ids[0:1].sum(), :a], "subtract", x[0, :a]),
            updated(x, x > 0, "min", 1),
            updated(x, x > 0, "set", x[x > 0] * 2),
            updated(x, s[x[:, 0] > 0, 1], "set", 9),
            updated(x[None], s[0, :, ids], "set", x[:, 0]),
            updated(x > 0, ids, "add", True),
            updated(x[0, 0, ...], ..., "add", 2),
        ]

    x = whole_numbers(4, 19)
    ids = [np.array(listed, np.int64) for listed in ([1, -1, 1, 3], [], [0])]
    agree(fn, *((x, i, np.array(a)) for i, a in zip(ids, (1, -3, 7), strict=True)))


def test_an_update_out_of_range_is_an_input_error():
    fn = anyshape.function(lambda x, i: x.at[i].add(1))
    for index in (4, -5, 2**62):
        with pytest.raises(InputError, match=f"programs.py:.*index {index} is out of range"):
            fn(fenced(floats(4)), np.array([0, index]))


def in_place_updates(fn, *args):
    return str(anyshape.lower(fn.specialize(*args), stop_at="shape_heap")).count(" into(")


def test_an_update_is_in_place_only_where_the_old_tensor_is_dead():
    @anyshape.function
    def fn(x, i):
        dead, alive = x + 1, x + 2
        swapped = dead.at[i].set(dead[i + 1]).at[i + 1].set(dead[i])
        return swapped, alive.at[i].set(0), alive, x.at[i].set(0)

    x = np.float32([10, 20, 30])
    results = [y.tolist() for y in fn(x, np.array(1))]
    assert results == [[11, 31, 21], [12, 0, 32], [12, 22, 32], [10, 0, 30]]
    assert x.tolist() == [10, 20, 30] and in_place_updates(fn, x, np.array(1)) == 2


def test_updates_in_a_scan_and_a_loop_are_in_place():
    @anyshape.function
    def fn(ids, table):
        def step(seen, i):
            before = seen[i]
            return seen.at[i].add(table[i]), {"before": before * 2, "row": seen[i] + 1}

        seen, rows = ops.scan(step, ops.zeros_like(table), ids)
        prefix = ops.fori_loop(1, ids.shape[0], lambda i, y: y.at[i].add(y[i - 1]), ids)
        return seen, rows, prefix

    ids, table = np.array([2, 0, 2, 2]), whole_numbers(3, 2)
    seen, rows, prefix = fn(ids, table)
    assert_array_equal(seen, table * [[1], [0], [3]])
    assert_array_equal(rows["before"], table[ids] * [[0], [0], [2], [4]])
    assert_array_equal(rows["row"], rows["before"] / 2 + 1)
    assert prefix.tolist() == [2, 2, 4, 6] and in_place_updates(fn, ids, table) == 4
    assert fn(ids[:0], table)[1]["row"].shape == (0, 2)


def test_scans():
    @anyshape.function
    def fn(x, rate):
        def smooth(mean, value):
            mean = mean + rate * (value - mean)
            return mean, mean

        def swap(pair, _):
            return (pair[1], pair[0] + pair[1]), pair[0]

        def window(count, i):
            return count + 1, x[i : i + 2, 0]

        return (
            *ops.scan(smooth, 0, x[:, 0], reverse=True),
            *ops.scan(smooth, 0, x),
            ops.scan(swap, (0, 1), length=x.shape[0])[1],
            ops.scan(window, 0, ops.arange(x.shape[0] - 1))[1],
            ops.scan(lambda total, row: (total + row @ row, None), 0.0, x)[0],
        )

    def smoothed(rows, start):
        return list(itertools.accumulate(rows, lambda m, v: m + 0.1 * (v - m), initial=start))

    for x in (floats(7, 3).astype(np.float64), np.ones((2, 1))):
        back, forth = smoothed(x[::-1, 0], 0.0), smoothed(x, np.zeros(x.shape[1]))
        windows = np.stack([x[:-1, 0], x[1:, 0]], axis=1)
        fibonacci = [0, 1, 1, 2, 3, 5, 8][: len(x)]
        wanted = back[-1], back[:0:-1], forth[-1], forth[1:], fibonacci, windows, (x * x).sum()
        for got, want in zip(fn(x, 0.1), wanted, strict=True):
            assert_allclose(got, want, 1e-12, strict=True)
    assert [y.shape for y in fn(np.ones((0, 3)), 0.1)] == [(), (0,), (3,), (0, 3), (0,), (0, 0), ()]
    assert str(fn.specialize(x, 0.1).module).count("relax.loop") == 2


def test_a_scan_draws_anew_at_each_step_and_keeps_its_shapes():
    walk = anyshape.function(
        lambda n: ops.scan(lambda c, _: (c, ops.random_uniform()), 0, length=n)
    )
    assert len(set(walk(20)[1].tolist())) == 20
    ragged = anyshape.function(lambda x: ops.scan(lambda c, row: (c, row[row > 0]), 0, x))
    with pytest.raises(InputError, match="the result of a scan must keep its shape"):
        ragged(np.array([[1, 0], [1, 1]]))


def test_slices_and_sizes_from_values():
    def fn(x, a, b):
        xp = x.__array_namespace__()
        count = abs(a)
        return [
            *(x[a:b], x[a:], x[:b], x[a:b:-2], x[:a:-1], x[a:b] * x[a:b]),
            *(xp.arange(a, b), xp.zeros((count, 2)), xp.repeat(x, count), xp.roll(x, b)),
        ]

    bounds = [np.array(bound) for bound in (-9, -2, 0, 3, 9)]
    agree(fn, *itertools.product([np.arange(5), np.arange(0)], bounds, bounds))


def test_a_sort_that_is_sliced_becomes_a_selection():
    def fn(x, k):
        order = lambda: np.argsort(x, axis=1, kind="stable")  # noqa: E731
        return [order()[:, :k], order()[1:, -3:], order()[:, ::-1][:, 1:k], np.sort(x[0])[::-1][:2]]

    x = whole_numbers(3, 300)
    x[0, 5] = np.nan
    agree(fn, *((x[:, :n].copy(), k) for n in (0, 1, 2, 300) for k in (0, 2, 100, 400)))
    text = str(anyshape.lower(anyshape.function(fn).specialize(x, 2), stop_at="relax"))
    assert text.count("relax.argsort") == text.count(" first [") == 4


def test_parts_inside_compute():
    def of_row(xp, x, w, offsets, i):
        row = x[offsets[i] : offsets[i + 1]]
        window = x[i : i + 2]
        return [
            xp.sum(row * w[offsets[i] : offsets[i + 1], 0]),
            row.shape[0] + 0 * i,
            window.mean() + window.var() + window[-1] + xp.argmax(window),
            xp.sum(row @ w[offsets[i] : offsets[i + 1]]) + (w[i] @ w.T).max(),
            xp.sum(w[offsets[: i + 1] % 3, ::-1][:, 0]),
            xp.any(row[::-2] > 1),
        ]

    @anyshape.function
    def fn(x, w, offsets):
        count = offsets.shape[0] - 1
        return [
            te.compute(count, lambda i, n=n: of_row(ops, x, w, offsets, i)[n]) for n in range(6)
        ]

    x, w, offsets = whole_numbers(50), whole_numbers(50, 3), np.array([0, 3, 3, 45, 2, -4, 99])
    rows = [of_row(np, x, w, offsets, i) for i in range(6)]
    assert_allclose(fn(fenced(x), fenced(w), offsets), np.transpose(rows), 1e-6)
    with pytest.raises(InputError, match="slices of lengths 17 and 42 must be equally long"):
        fn(x, w[:20], offsets)


def test_a_softmax_over_a_ragged_row():
    @anyshape.function
    def pooled(scores, values, offsets):
        def element(i, j):
            own = slice(offsets[i], offsets[i + 1])
            return ops.softmax(scores[own]) @ values[own, j]

        return te.compute((offsets.shape[0] - 1, values.shape[1]), element)

    scores, values = floats(30), floats(30, 9)
    wanted = [softmax(scores[a:b]) @ values[a:b] for a, b in ((0, 1), (1, 30))]
    assert_allclose(pooled(scores, values, np.array([0, 1, 30])), wanted, 1e-5, 1e-6)


def test_a_serial_kernel():
    @te.serial
    def runs(x):
        starts, count = te.variable(ops.zeros(x.shape, ops.int64)), te.variable(0)
        with te.loop(x.shape[0]) as i, te.when((i == 0) | (x[i] != x[i - 1])):
            starts[count.value] = i
            count.value += 1
        return starts, count

    @te.serial
    def reversed_rows(x, ends):
        y, signs = te.variable(x), te.variable(ops.zeros_like(x))
        with te.loop(x.shape[0], parallel=True) as row, te.loop(ends[row] // 2) as i:
            j = ends[row] - 1 - i
            y[row, i], y[row, j] = y[row, j], y[row, i]
            with te.when(y[row, i] > 0):
                signs[row, i] = 1
            with te.otherwise():
                signs[row, i] = te.select(row > 0, x[row - 1, -1], -1)
        return {"y": y, "signs": signs}

    @anyshape.function
    def fn(x, ends):
        starts, count = runs(ends)
        return starts[:count], reversed_rows(x, ends)

    x = np.array([[1, 2, -3, 4], [5, 6, -7, -8], [9, 9, 9, 9]])
    starts, rows = fn(x, np.array([3, 4, 4]))
    assert starts.tolist() == [0, 1]
    assert rows["y"].tolist() == [[-3, 2, 1, 4], [-8, -7, 6, 5], [9, 9, 9, 9]]
    assert rows["signs"].tolist() == [[-1, 0, 0, 0], [4, 4, 0, 0], [1, 1, 0, 0]]
    assert fn(x[:0], np.array([], int))[0].tolist() == []
    text = str(fn.specialize(x, starts).module)
    assert str(parse_mlir(new_context(), text, None)) == text
    with pytest.raises(InputError, match=r"programs.py:.*index 4 is out of range"):
        fn(x, np.array([3, 5, 4]))


def keeps_a_total_in_python(x):
    total = 0
    with te.loop(x.shape[0]) as i:
        total += x[i]
    return total


def shares_a_scalar(x):
    total = te.variable(0.0)
    with te.loop(x.shape[0], parallel=True) as i:
        total.value += x[i]
    return total


def stores_a_float(x):
    total = te.variable(0)
    total.value += x[0]
    return total


@pytest.mark.parametrize(
    ("fn", "message"),
    [
        (keeps_a_total_in_python, "was computed in a te.loop"),
        (shares_a_scalar, "a parallel loop can change only"),
        (stores_a_float, "cannot hold a float"),
        (lambda x: te.variable(0.0) + 1, "read as .value"),
        (lambda x: te.otherwise().__enter__(), "comes directly after"),
        (lambda x: x.at[te.variable(0).value].set(1), "store to a te.variable"),
    ],
)
def test_a_wrong_serial_kernel_is_refused(fn, message):
    with pytest.raises(CompileError, match=f"programs.py:.*{message}"):
        anyshape.function("f32[n]")(te.serial(fn))


def test_errors_use_the_users_names():
    def branches(x):
        is_low = x < 0
        return x if is_low else -x

    def reads(x):
        doubled = x * 2
        return te.compute(x.shape, lambda i: doubled[i + x.shape[0] % 2]), (x + 1)[3]

    with pytest.raises(CompileError, match="the value of the tensor is_low is not known"):
        anyshape.function("f32[]")(branches)
    with pytest.raises(CompileError, match=r"not `x\[x > 0\] < 1`: i1"):
        anyshape.function("f32[n]")(lambda x: ops.cond(x[x > 0] < 1, lambda: x, lambda: x))
    traced = anyshape.function("f32[n]")(reads)
    with pytest.raises(InputError, match=r"doubled\[.* is outside"):
        traced(floats(5))
    with pytest.raises(InputError, match=r"axis 0 of `x \+ 1`"):
        traced(floats(2))


def test_on_a_gpu(gpu):
    @anyshape.function
    def fn(x, offsets, k):
        rows = te.compute(offsets.shape[0] - 1, lambda i: x[offsets[i] : offsets[i + 1]].sum())
        totals = ops.scan(lambda total, value: (total + value, total), 0.0, x)[1]
        counted = (x + 1).at[offsets[:-1]].add(rows)[offsets[1] :]
        return rows, totals, counted, ops.argsort(x)[-k:], ops.searchsorted(offsets, offsets + 1)

    args = whole_numbers(70), np.array([0, 3, 3, 70]), 4
    model = anyshape.compile(fn.specialize(*args), target="cuda")
    for got, want in zip(model(*args), fn(*args), strict=True):
        assert_array_equal(got, want, strict=True)


def test_sums_by_segment_do_not_overflow_or_stall():
    @anyshape.function
    def fn(ids, small, halves):
        return np.bincount(ids, small), ops.segment_sum(small, ids), ops.segment_sum(halves, ids)

    got = fn(np.zeros(3000, np.uint8), np.ones(3000, np.int8), np.ones(3000, np.float16))
    for sums, dtype in zip(got, (np.float64, np.int64, np.float16), strict=True):
        assert_array_equal(sums, np.array([3000], dtype), strict=True)


def test_searches_and_extreme_updates_compare_by_value():
    def fn(small, large):
        found = np.searchsorted(small, 300), np.searchsorted(large, 2**24 + 0.5), np.isin(small, -1)
        return [*found, updated(small, slice(None), "min", large)]

    agree(fn, (np.uint8([1, 255]), np.array([2**24, 2**24 + 1])))


def test_products_of_booleans_and_norms_of_integers():
    fn = anyshape.function(lambda edges, x: (edges @ edges, np.linalg.norm(x, 1)))
    edges = np.eye(3, k=1, dtype=bool)
    reached, norm = fn(edges, np.int8([-128]))
    assert_array_equal(reached, edges @ edges, strict=True)
    assert norm == 128


def test_a_refusal_names_a_size_from_values_in_the_users_terms():
    def by_variable(x):
        kept = x[x > 0]
        return range(kept.shape[0])

    with pytest.raises(CompileError, match=r"the size kept\.shape\[0\] is not known"):
        anyshape.function(by_variable)(np.ones(3))
    with pytest.raises(CompileError, match=r"the size <size of `x\[x > 0\]`> is not known"):
        anyshape.function(lambda x: range(x[x > 0].shape[0]))(np.ones(3))


def test_a_failed_check_gives_the_value_of_a_size_from_values():
    wanted = r"cannot broadcast \[3\] with \[y_dim0\]\n.*\n  3 is from axis 0 of the list"
    with pytest.raises(InputError, match=wanted):
        anyshape.function(lambda x, y: x[x > 0] + y)(np.ones(3), np.ones(2))
