"""Where tracing could silently differ from NumPy: mixed types, far bounds and borrowed sizes."""

import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import anyshape
from anyshape import CompileError, InputError, ops, te

FAR = sys.maxsize


def same_as_numpy(specs, fn, *calls):
    traced = anyshape.function(*specs, threads=1)(lambda *args: fn(ops, *args))
    for args in calls:
        for got, want in zip(traced(*args), fn(np, *args), strict=True):
            assert_array_equal(got, want, strict=True)


def test_far_bounds_and_lists_as_indices():
    def fn(xp, x):
        far = [x[FAR:-FAR], x[::FAR], x[:: -FAR - 1], x[-(10**30) : 10**30], x[FAR:-FAR:-2]]
        return [*far, x[[]], x[range(0)], x[(), None]]

    same_as_numpy(["i64[n]"], fn, [np.arange(5)], [np.arange(0)])


def test_a_size_must_fit_the_integer_type_that_it_takes():
    @anyshape.function("ui8[n]")
    def capped(x):
        return ops.minimum(x, x.shape[0]), ops.astype(x.shape[0] + 1, np.uint8)

    least, wrapped = capped(np.full(255, 200, np.uint8))
    assert (least[0], wrapped) == (200, 0)
    with pytest.raises(InputError, match=r"corners.py:\d+:\d+: the size n is not a value of ui8"):
        capped(np.full(256, 200, np.uint8))


def test_a_negative_number_is_below_every_ui64():
    def fn(xp, x):
        size = x.shape[0] - 3
        return [x > size, x <= size, size < x, x == size, x != size, x >= -1, x == 2**64 - 1]

    values = np.uint64([2**64 - 1, 0, 1, 2])
    same_as_numpy(["ui64[n]"], fn, [values], [values[:2]])
    above = anyshape.function("ui64[n]")(lambda x: te.compute(x.shape, lambda i: x[i] > i - 1))
    assert above(values).tolist() == [True, False, False, False]


def test_integers_are_not_rounded_to_meet_a_python_float():
    def fn(xp, x):
        return [x == 2.0**24, x > 0.99999999, x < x.shape[0] / 3 + 2**24]

    same_as_numpy(["i32[n]"], fn, [np.int32([2**24, 2**24 + 1, 1, 0])])


def test_numpys_numbers_keep_their_types():
    def fn(xp, x, small):
        lists = [[np.float64(0.1), 1], [np.float16([1, 2])], [x[0], 0.1], [[x[0]], [0.1]]]
        return [*map(xp.asarray, lists), small ** np.int64(5), small ** np.int8(5)]

    same_as_numpy(["f64[n]", "i8[n]"], fn, [np.float64([1, 2]), np.int8([3, 100])])


def test_f16_is_rounded_once():
    def fn(xp, a, b):
        logs = (xp.log2(a), xp.log10(a))
        return [a[:, None] // b, *logs]

    values = np.random.default_rng(0).uniform(0.3, 3000, 200).astype(np.float16)
    same_as_numpy(["f16[n]", "f16[m]"], fn, [values, np.float16([0.7, 1.3, -2.9])])


@pytest.mark.parametrize(
    "borrow",
    [
        lambda y, x, n, scale: y / n,
        lambda y, x, n, scale: y[: x.shape[0] - 1],
        lambda y, x, n, scale: y * scale,
    ],
)
def test_a_size_is_not_taken_for_another_of_its_name(borrow):
    def outer(x):
        n, scale = x.shape[0], 1 / x.shape[0]
        return anyshape.function("f32[n]")(lambda y: borrow(y, x, n, scale))(x[1:])

    with pytest.raises(CompileError, match="the size n belongs to the function outer"):
        anyshape.function("f32[n]")(outer)


def test_an_inner_function_may_use_an_outer_size_that_it_is_also_given():
    def outer(x, cut):
        n = x.shape[0]
        innermost = anyshape.function("f32[n]")(lambda z: z / n)
        return anyshape.function("f32[n]")(lambda y: innermost(y) + 1)(x[cut:])

    traced = anyshape.function("f32[n]")(lambda x: outer(x, 0))
    assert traced(np.float32([2, 4])).tolist() == [2, 3]
    with pytest.raises(CompileError, match="the size n belongs to"):
        anyshape.function("f32[n]")(lambda x: outer(x, 1))


def test_names_from_another_function_do_not_collide():
    with te.program() as first:
        row = te.reduce_axis("n")
        first.returns(unnamed := te.placeholder("?"))
    with te.program() as second:
        column = te.reduce_axis("n")
        x, a, b = te.placeholder(("n", "n")), te.placeholder(unnamed.shape), te.placeholder("?")
        second.returns(te.compute((), lambda: te.sum(x[row, column], [row, column])), a, b)
    assert second(*(np.ones(shape, np.float32) for shape in [(3, 3), 1, 2]))[0] == 9


def test_a_split_relies_on_nothing_learned_after_its_reduction():
    @anyshape.function("f32[n, m]", "f32[p]")
    def fn(x, y):
        k = te.reduce_axis(x.shape[1])
        total = te.compute(x.shape[:1], lambda i: te.sum(x[i, k], k))
        ops.match_shape(y[y > 0], "a")
        ops.match_shape(x, ("a", 5))
        te.lower_reduction(total)
        te.split_reduction(total, 2)
        return total

    assert fn(np.ones((1, 5), np.float32), np.float32([1, -1])).tolist() == [5]


def test_a_buffer_and_a_tuple_of_numbers_in_a_loop_that_is_traced_again():
    shifted = anyshape.function(("f64[n]", "f64[]"))(lambda pair: pair[0] + pair[1])
    buffer = te.Buffer()

    def body(i, x):
        doubled = te.compute(x.shape, lambda j: x[j] * 2)
        te.bind(doubled, buffer)
        return shifted((doubled[1:], 0.1))

    fn = anyshape.function("f64[n]")(lambda x: ops.fori_loop(0, 2, body, x))
    assert fn(np.float64([1, 2, 3])).tolist() == [6.1 * 2 + 0.1]


def test_numpy_may_ask_for_shapes_and_types():
    def fn(x):
        assert (np.ndim(x), np.shape(x), np.size(x), np.result_type(x)) == (2, (2, 3), 6, x.dtype)
        assert [te.reduction_kind(y) for y in (ops.argsort(x), x.sum())] == [None, "sum"]
        return x

    anyshape.function("f32[2, 3]")(fn)


@pytest.mark.parametrize(
    ("fn", "message"),
    [
        (lambda x: x == [1, 2], "not a list; convert it with ops.asarray"),
        (lambda x: x != 1j, "not a complex"),
        (lambda x: np.sum(x, initial=1), r"np.sum takes only \(a, axis"),
        (lambda x: np.fft.rfft(x), "use ops.rfft"),
        (lambda x: np.zeros(2, like=x), "use ops.zeros"),
        (lambda x: np.add.at(x, 0, 1), "write x = x.at"),
        (lambda x: np.ones(3)[x.astype(int)], "wrap an array in ops.asarray"),
        (lambda x: te.inline(ops.cumulative_sum(x)), "has no body"),
        (lambda x: te.compute((), max), "wrap it in a lambda"),
        (lambda x: x.astype(int) ** 10**400, "fits in an i64"),
    ],
)
def test_what_cannot_be_traced_is_refused_at_its_line(fn, message):
    with pytest.raises(CompileError, match=rf"corners.py:{fn.__code__.co_firstlineno}:.*{message}"):
        anyshape.function("f32[n]")(fn)


def test_booleans_are_finite_and_the_sign_of_either_zero_is_plain():
    def fn(xp, flags, x):
        return xp.abs(flags), xp.isinf(flags), xp.isfinite(flags), xp.sign(x), 1 / xp.sign(x)

    arguments = np.array([True, False]), np.float32([-0.0, 0.0, -2, 3, np.nan])
    with np.errstate(divide="ignore"):
        same_as_numpy(["i1[n]", "f32[m]"], fn, arguments)


def test_a_select_guards_a_division_by_a_size():
    @anyshape.function("f32[n]", "f32[m]", threads=1)
    def guarded(x, y):
        (n,), (m,) = x.shape, y.shape
        return te.compute(n, lambda i: te.select(m > 0, y[i % m] + n // m, 0))

    @anyshape.function("f32[n]", "f32[m]", threads=1)
    def unguarded(x, y):
        return te.compute(x.shape, lambda i: x[i] + x.shape[0] // y.shape[0])

    x = np.arange(5, dtype=np.float32)
    assert guarded(x, x[:2]).tolist() == [2, 3, 2, 3, 2]
    assert guarded(x, x[:0]).tolist() == [0] * 5
    assert unguarded(x[:0], x[:0]).tolist() == []
    with pytest.raises(InputError, match="division by zero: m is 0"):
        unguarded(x, x[:0])


def test_externs_that_are_no_mapping():
    with pytest.raises(CompileError, match="externs is a mapping"):
        anyshape.compile(anyshape.function("f32[n]")(lambda x: x + 1), externs=[print])


@pytest.mark.parametrize("wrap", [lambda array: array, ops.asarray], ids=["operand", "asarray"])
def test_a_constant_with_masked_elements_is_refused(wrap):
    masked = np.ma.masked_equal(np.float32([1, -999]), -999)
    with pytest.raises(anyshape.CompileError, match="has masked elements"):
        anyshape.function("f32[2]")(lambda x: x + wrap(masked))


def test_an_op_that_changes_nothing_is_a_tensor_of_its_own():
    @anyshape.function("f32[n]")
    def kept(x):
        a = te.compute(x.shape, lambda i: x[i] + 1)
        te.bind_new_buffer(copy := ops.tile(a, 1))
        te.bind(b := te.compute(x.shape, lambda i: a[i] * 10), a)
        same = [te.inline(y) for y in (x.T, ops.concat([x]), ops.sum(x, ()))]
        te.bind_new_buffer(eye := ops.eye(x.shape[0]))
        return te.compute(x.shape, lambda i: b[i] + copy[i] + eye[i, i] + sum(y[i] for y in same))

    assert kept(np.float32([1, 2])).tolist() == [26, 40]


def test_a_flip_reads_its_operand_and_the_sign_of_a_number_is_a_number():
    with te.program() as program:
        x = te.placeholder(("n", "m"))
        flipped = ops.flip(x)
        assert te.uses(flipped, x)
        assert ops.sign(-2) == -1
        program.returns(flipped)


def test_a_product_whose_epilogue_uses_a_size():
    scaled = anyshape.function(lambda x, w, k: (x @ w * k) @ np.float32([[1, 1]]) * k)
    assert scaled(np.float32([1, 2, 3]), np.ones((3, 1), np.float32), 2).tolist() == [24, 24]
