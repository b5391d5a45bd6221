"""`anyshape.te`: computes that a user writes."""

import numpy as np
import pytest
from tests.helpers.differential import floats
from tests.helpers.support import parse

import anyshape
from anyshape import CompileError, InputError, ops, pipeline, te
from anyshape.dialects import kernel
from anyshape.dialects.function import functions


def test_a_program_prints_as_it_was_written():
    with te.program("rows") as rows:
        A = te.placeholder(("n", "m"), "f32", name="A")
        k = te.reduce_axis(A.shape[1])
        B = te.compute(A.shape[:1], lambda row: te.sum(A[row, k] * 2, axis=k), name="b")
        C = te.compute(B.shape, lambda n: B[n] / A.shape[1], name="b")
        rows.returns(C)

    text = str(rows.module)
    assert "te.compute (row) -> sum(k in m, %A[row, k] * 2.0)" in text
    assert "te.compute (n0) -> %b0[n0] / f32(index(m))" in text
    assert str(parse(text)) == text and "in_bounds" not in text
    assert [x.name for x in (A, B, C)] == ["A", "b0", "b1"] and C.shape == A.shape[:1]
    assert te.dependencies(B) == [A]
    x = floats(3, 5)
    np.testing.assert_allclose(anyshape.compile(rows)(A=x), 2 * x.mean(axis=1), rtol=1e-5)


def test_reductions_start_from_their_initial_values():
    @anyshape.function("f32[n, m]")
    def fn(x):
        n, m = x.shape
        r, k = te.reduce_axis(n, name="r"), te.reduce_axis(m)
        return [
            te.compute((n,), lambda i: te.sum(x[i, k], axis=k, init=i)),
            te.compute((n,), lambda i: te.prod(x[i, k], axis=k)),
            te.compute((n,), lambda i: te.max(x[i, k], axis=k, init=0.5)),
            te.compute((), lambda: te.min(x[r, k], axis=[r, k])),
            te.compute((n,), lambda i: te.all(x[i, k] > -1, axis=k)),
            te.compute((n,), lambda i: te.any(x[i, k] > 1, axis=k)),
            te.compute((n,), lambda i: te.sum(x[i, k] == te.max(x[i, k], axis=k), axis=k)),
            te.compute((n, m), lambda i, j: te.sum(x[i, (p := te.reduce_axis(j + 1))], axis=p)),
        ]

    assert str(parse(str(fn.module))) == str(fn.module)
    for x in (floats(3, 21), floats(2, 0)):
        expected = [
            x.sum(1) + np.arange(len(x)),
            x.prod(1),
            x.max(1, initial=0.5),
            x.min(initial=np.inf),
            (x > -1).all(1),
            (x > 1).any(1),
            [min(x.shape[1], 1)] * len(x),
            x.cumsum(1),
        ]
        for got, want in zip(fn(x), expected, strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-5)


def test_a_condition_on_indices_guards_reads():
    @anyshape.function("f32[n]")
    def fn(x):
        (n,) = x.shape
        return (
            te.compute((n + 2,), lambda i: te.select((i >= 1) & (i <= n), x[i - 1], 0)),
            te.compute((n,), lambda i: te.select((i == 0) | (x[i] < 0), 9, x[i - 1])),
            te.compute((n,), lambda i: te.select(i != n - 1, x[i + 1], x[-1] * i)),
        )

    x = floats(37)
    padded, previous, following = fn(x)
    np.testing.assert_array_equal(padded, np.pad(x, 1))
    np.testing.assert_array_equal(previous, [9, *np.where(x[1:] < 0, 9, x[:-1])])
    np.testing.assert_array_equal(following, [*x[1:], x[-1] * 36])


def test_reads_are_checked():
    @anyshape.function("f32[n, n]", "i32[m]", "f32[p]")
    def fn(table, ids, bias):
        return te.compute(ids.shape, lambda i: table[ids[i], ids[ids[i]]] + bias[i])

    table, ids, bias = floats(3, 3), np.int32([2, -1, 0]), floats(3)
    assert str(parse(str(fn.module))) == str(fn.module)
    np.testing.assert_array_equal(fn(table, ids, bias), table[ids, ids[ids]] + bias)
    for wrong in [(table, np.int32([0, 3, 0]), bias), (table, ids, bias[:2])]:
        with pytest.raises(InputError, match=r"test_tensor_expressions\.py"):
            fn(*wrong)


def test_dividing_by_a_size_or_an_index_that_is_zero_is_an_error():
    @anyshape.function("f32[n]", "f32[m]", "f32[p]")
    def fn(x, y, z):
        (n,), (m,), (p,) = x.shape, y.shape, z.shape
        return te.compute((n,), lambda i: i // m), te.compute((n,), lambda i: 7 % (p - i))

    assert [r.tolist() for r in fn(floats(3), floats(2), floats(4))] == [[0, 0, 1], [3, 1, 1]]
    assert [r.size for r in fn(floats(0), floats(0), floats(0))] == [0, 0]
    for m, p in [(0, 4), (2, 2)]:
        with pytest.raises(InputError, match="by zero"):
            fn(floats(3), floats(m), floats(p))


def test_constants_know_their_values():
    @anyshape.function("f32[n]", "f32[]")
    def fn(x, scale):
        taps = te.constant([0.25, 4.0], name="taps")
        assert taps.array.tolist() == [0.25, 4] and taps.dtype == np.float32
        return te.compute(
            x.shape, lambda i: te.cast(x[i] * taps[-1] * scale + taps[i % 2] + i * 0.5, "i32")
        )

    assert "%x[i] * 4.0" in str(fn.module)
    assert fn(np.float32([1, 2, 3]), np.array(2, np.float32)).tolist() == [8, 20, 25]


def test_a_written_contraction_compiles_to_the_kernel_of_the_built_in_one():
    def written(a, b):
        k = te.reduce_axis(a.shape[1])
        return te.compute((a.shape[0], b.shape[1]), lambda i, j: te.sum(a[i, k] * b[k, j], axis=k))

    def layer(matmul):
        specs = ("f32[n, d]", "f32[d, m]", "f32[m]")
        return anyshape.function(*specs)(lambda a, b, bias: ops.relu(matmul(a, b) + bias))

    def kernels(fn):
        pipeline.lower(module := fn.module.clone())
        found = functions(module, kernel.FuncOp).values()
        return [sorted(op.name for op in function.walk()) for function in found]

    # The fused kernel, and the register tile that it calls.
    assert len(kernels(layer(written))) == 2
    assert kernels(layer(written)) == kernels(layer(ops.matmul))
    a, b, bias = floats(13, 40), floats(40, 35), floats(35)
    expected = np.maximum(a @ b + bias, 0)
    np.testing.assert_allclose(layer(written)(a, b, bias), expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("element", "message"),
    [
        (lambda x, i: x[i], "needs one integer index for each axis"),
        (lambda x, i: x * i, r"not a whole tensor; read one: x\[i0, i1\]"),
        (lambda x, i: x[i, 4], "the index 4 is out of bounds"),
        (lambda x, i: x[i / 2, 0], "an index is an integer"),
        (lambda x, i: x[i, te.reduce_axis(4, name="r")], r"te.sum\(..., axis=r\)"),
        (lambda x, i: te.sum(x[i, 0], axis=0), "comes from te.reduce_axis"),
        (lambda x, i: ops.sum(x[i, 0]), r"x\[i, 0\] is one element"),
        (lambda x, i: x[i, 0] if x[i, 0] > 0 else 0, "te.select"),
        (lambda x, i: np.ones(4)[i], "ops.asarray"),
        (lambda x, i: None, "not None"),
        (lambda x, i: sum(x[i, 0] * n for n in range(200)), "nests deeper"),
    ],
)
def test_a_wrong_element_is_refused(element, message):
    with pytest.raises(CompileError, match=rf"test_tensor_expressions.py:\d+:\d+: .*{message}"):
        anyshape.function("f32[n, 4]")(lambda x: te.compute(x.shape[:1], lambda i: element(x, i)))


def test_a_wrong_program_is_refused():
    with pytest.raises(CompileError, match=r"must end with \.returns"), te.program() as unfinished:
        A = te.placeholder(("n",), name="A")
        with pytest.raises(CompileError, match="already a parameter called A"):
            te.placeholder(("n",), name="A")
        with pytest.raises(CompileError, match="has a rank of 1"):
            te.compute(A.shape, lambda i, j: A[i])
    with pytest.raises(CompileError, match="cannot be used before"):
        anyshape.compile(unfinished)


@pytest.mark.parametrize("read", [lambda c, i: te.inline(c)[i], te.body_at])
def test_an_inlined_read_keeps_its_bounds_check(read):
    @anyshape.function("f32[n]")
    def head(x):
        c = x[:2]
        return te.compute(x.shape, lambda i: read(c, i))

    assert head(np.float32([4, 5])).tolist() == [4, 5]
    with pytest.raises(InputError, match="out of"):
        head(floats(3))


def test_an_inlined_read_in_bounds_has_no_check():
    @anyshape.function("f32[n]", "i64[n]")
    def prefix(x, ids):
        c = te.inline(x * 2)
        return te.compute(x.shape, lambda i: te.sum(c[k := te.reduce_axis(i + 1)], k) + c[ids[i]])

    assert "guard" not in str(prefix.module)
    assert prefix(np.float32([1, 2]), np.array([-1, 0])).tolist() == [6, 8]


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32])
def test_small_integers_are_summed_in_64_bits(dtype):
    with te.program() as program:
        x, k = te.placeholder("n", dtype), te.reduce_axis("n")
        program.returns(*(te.compute((), lambda f=f: f(x[k], k)) for f in (te.sum, te.prod)))
    values = np.full(7, 100, dtype)
    for got, want in zip(program(values), (values.sum(), values.prod()), strict=True):
        np.testing.assert_array_equal(got, want, strict=True)
