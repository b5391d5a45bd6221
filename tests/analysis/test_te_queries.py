"""What can be asked of a traced tensor, and the parts of a reduction."""

import islpy
import numpy as np
import pytest

import anyshape
from anyshape import ops, te


def names(tensors):
    return [tensor.name for tensor in tensors]


def matmul(a, b, name="c"):
    k = te.reduce_axis(a.shape[1], "k")
    return te.compute((a.shape[0], b.shape[1]), lambda i, j: te.sum(a[i, k] * b[k, j], k), name)


@pytest.fixture(scope="module")
def graph():
    @anyshape.function("f32[n, m]")
    def double(x):
        return x + x

    with te.program(externs={"two": lambda x, y, z: None}) as program:
        A = te.placeholder(("n", "p"), name="A")
        B = te.placeholder(("p", "m"), name="B")
        C = matmul(A, B)
        bias = te.constant([1.0], name="bias")
        D = te.compute(C.shape, lambda i, j: C[i, j] + bias[j - j], "d")
        E = ops.softmax(D, axis=-1)
        flat = te.reshape(E, (-1,))
        called = double(D)
        first, second = ops.call_dps("two", called, out=("f32[n]", "f32[m]"))
        program.returns(flat, first, second)
    return dict(locals())


def test_kinds(graph):
    kinds = {name: te.kind(x) for name, x in graph.items() if isinstance(x, te.Tensor)}
    assert kinds == {
        **{"A": "placeholder", "B": "placeholder", "bias": "constant", "flat": "view"},
        **{"C": "compute", "D": "compute", "E": "compute", "called": "call"},
        **{"first": "extern", "second": "extern"},
    }


def test_dependencies(graph):
    assert names(te.dependencies(graph["C"])) == ["A", "B"]
    assert names(te.dependencies(graph["flat"])) == ["softmax0"]
    assert names(te.dependencies(graph["flat"], True)) == ["A", "B", "c0", "d0", "softmax0"]
    assert te.uses(graph["D"], graph["C"])
    assert not te.uses(graph["D"], graph["A"])


def test_dependencies_look_into_branches():
    with te.program() as program:
        a, b, pick = (
            te.placeholder("n", name="a"),
            te.placeholder("n", name="b"),
            te.placeholder((), "bool", "pick"),
        )
        chosen = ops.cond(pick, lambda: a * 2, lambda: -b)
        program.returns(chosen)
    assert names(te.dependencies(chosen)) == ["a", "b", "pick"]


def test_names_cannot_change(graph):
    with pytest.raises(AttributeError):
        graph["C"].name = "other"


def test_same_shape_is_symbolic():
    with te.program() as program:
        a, b = te.placeholder(("n", "m")), te.placeholder(("n", "p"))
        joined = te.reshape(ops.concat([a, a]), (-1,))
        assert te.same_shape(joined, te.reshape(ops.concat([a, a], axis=1), (-1,)))
        assert not te.same_shape(a, b)
        assert not te.same_shape(a, joined)
        program.returns(joined)


def test_bodies(graph):
    C = graph["C"]
    assert str(te.as_store(C)) == "c0[i, j] = sum(k in p, A[i, k] * B[k, j])"
    assert str(te.body_at(C, 1, "m - 1")) == "sum(k in p, A[1, k] * B[k, m - 1])"
    assert list(te.domain(C)) == ["i", "j", "k"]
    assert str(te.domain(C, reduce_axes=False)) == "{'i': n, 'j': m}"
    with pytest.raises(anyshape.CompileError, match="A has no body"):
        te.as_store(graph["A"])


def test_a_body_inlined_in_a_compute_captures_no_axis():
    @anyshape.function("f32[n, n]")
    def cube(x):
        square, k = matmul(x, x), te.reduce_axis(x.shape[0], "k")
        soft = ops.softmax(x, axis=0)
        return (
            te.compute(x.shape, lambda i, j: te.sum(te.body_at(square, i, k) * x[k, j], k)),
            te.compute(x.shape, lambda i, j: te.body_at(soft, j, i)),
        )

    x = np.random.default_rng(0).standard_normal((9, 9)).astype("f")
    cubed, soft = cube(x)
    np.testing.assert_allclose(cubed, x @ x @ x, rtol=1e-4, atol=1e-4)
    np.testing.assert_allclose(soft, (np.exp(x) / np.exp(x).sum(0)).T, rtol=1e-5)


@pytest.mark.parametrize(
    ("reducer", "dtype", "start"),
    [
        ("sum", "f32", 0),
        ("prod", "i32", 1),
        ("max", "f32", -np.inf),
        ("min", "int8", 127),
        ("all", "bool", True),
        ("any", "bool", False),
    ],
)
def test_initial_values_are_what_an_empty_axis_gives(reducer, dtype, start):
    with te.program() as program:
        x, k = te.placeholder("n", dtype), te.reduce_axis("n")
        y = te.compute((), lambda: getattr(te, reducer)(x[k], k))
        program.returns(y)
    assert (te.reduction_kind(y), te.reduction_kind(x)) == (reducer, None)
    assert float(te.initial_value(y)) == program(np.zeros(0, x.dtype)) == start


@pytest.mark.parametrize(
    "extents",
    [
        lambda n, m: ((n, m), lambda i, j: 3),
        lambda n, m: ((2 * n + 1, m // 2), lambda i, j: n - 1),
        lambda n, m: ((n, m % 3), lambda i, j: i + 1),
        lambda n, m: ((n * m, 2), lambda i, j: m - j),
    ],
)
def test_isl_counts_the_points_that_the_loops_run(extents):
    with te.program() as program:
        x = te.placeholder(("n", "m"))
        shape, depth = extents(*x.shape)
        visits = te.compute(shape, lambda i, j: te.sum(1, te.reduce_axis(depth(i, j))), "visits")
        program.returns(visits)
    for n, m in [(0, 4), (1, 1), (3, 5), (7, 2)]:
        ran = program(np.zeros((n, m), "f"))
        for reduce_axes, expected in [(True, ran.sum()), (False, ran.size)]:
            points = islpy.Set(te.isl_domain(visits, reduce_axes))
            for name, position in points.get_var_dict(islpy.dim_type.param).items():
                size = {"n": n, "m": m, "m_n_extent": n * m}[name]
                points = points.fix_val(*position, size)
            assert points.count_val().to_python() == expected


def test_isl_names_are_identifiers():
    with te.program() as program:
        x = te.placeholder(("floor", "?"), name="exists")
        program.returns(x)
    assert islpy.Set(te.isl_domain(x)).dim(islpy.dim_type.param) == 2


def test_a_reduction_lowers_to_an_init_and_an_update():
    with te.program() as program:
        x, k = te.placeholder(("n", "m"), name="x"), te.reduce_axis("m")
        c = te.compute("n", lambda i: te.max(x[i, k], k, init=0.5), "c")
        init, update = te.lower_reduction(c)
        program.returns(c, init)
    assert init.name == "c0__reduce_init"
    assert str(update) == "c0[i] = maximum(c0[i], x[i, k])"
    assert (te.is_reduce_init(init), te.is_split_transform(init), te.is_reduce_init(c)) == (1, 0, 0)
    assert te.original_reduction(init) is te.original_reduction(c) is c
    assert [y.tolist() for y in program(np.float32([[0, -1], [3, 2]]))] == [[0.5, 3], [0.5, 0.5]]


@pytest.mark.parametrize("factor", [8, "n + 1"])
def test_a_split_reduction_has_a_partial_tensor(factor):
    with te.program() as program:
        x, k = te.placeholder(("n", "m"), name="x"), te.reduce_axis("m")
        c = te.compute("n", lambda i: te.sum(x[i, k], k, init=100), "c")
        partial = te.split_reduction(c, factor)
        program.returns(c, partial)
    assert partial.name == "c0_split_transform"
    assert te.is_split_transform(partial)
    assert te.original_reduction(partial) is c
    assert names(te.dependencies(c)) == [partial.name]
    for m in (0, 1, 8, 21):
        values, step = np.arange(3 * m, dtype="f").reshape(3, m), 8 if factor == 8 else 4
        total, parts = program(values)
        assert total.tolist() == (values.sum(1) + 100).tolist()
        assert parts.tolist() == [
            values[:, s : s + step].sum(1).tolist() for s in range(0, m, step)
        ]


def test_isl_has_no_set_for_an_extent_that_is_not_affine_in_an_axis():
    with te.program() as program:
        x = te.placeholder("n")
        program.returns(y := te.compute(x.shape, lambda i: te.sum(1, te.reduce_axis(i * i))))
    with pytest.raises(anyshape.CompileError, match=r"ISL has no set for the extent i \* i"):
        te.isl_domain(y)


def test_membership_while_tracing_emits_nothing():
    with te.program() as program:
        x, y = te.placeholder("n"), te.placeholder("n")
        b = y * y
        assert x not in te.dependencies(b)
        assert te.dependencies(b) != [x]
        assert te.dependencies(x + b).index(b) == 1
        program.returns(b)
    assert "relax.eq" not in str(program.module)


def test_bodies_of_built_in_ops(graph):
    assert "exp(d0[i0, i1] - max(" in str(te.as_store(graph["E"]))
    assert str(te.body_at(graph["C"], 0, -1)) == "sum(k in p, A[0, k] * B[k, m - 1])"


def test_a_domain_has_the_axes_of_a_reduction_inside_arithmetic():
    with te.program() as program:
        x, k = te.placeholder(("n", "m")), te.reduce_axis("m")
        mean = te.compute("n", lambda i: te.sum(x[i, k], k) / x.shape[1], "c")
        spread = te.compute("n", lambda i: te.max(x[i, k], k) - te.min(x[i, k], k))
        program.returns(mean, spread)
    assert te.isl_domain(mean) == "[n, m] -> { c0[i, k] : 0 <= i < n and 0 <= k < m }"
    assert list(te.domain(spread)) == ["i"]


def test_a_split_keeps_the_order_of_a_buffer():
    with te.program() as program:
        x, k = te.placeholder("n", name="x"), te.reduce_axis("n")
        s = te.compute((), lambda: te.sum(x[k], k), "s")
        b = te.compute((), lambda: te.max(x[k], k), "b")
        te.split_reduction(s, 3)
        te.bind(b, s)
        program.returns(y := s * 2 + b)
    assert names(te.dependencies(y, True))[:4] == ["x", "s0_split_transform", "s0", "b0"]
    assert program(np.arange(7, dtype="f")) == 48


def test_a_factor_must_be_known_before_the_reduction():
    with pytest.raises(anyshape.CompileError, match="is not known yet where s0"), te.program():
        x, k = te.placeholder("n"), te.reduce_axis("n")
        s = te.compute((), lambda: te.sum(x[k], k), "s")
        te.split_reduction(s, x[x > 0].shape[0] + 1)


@pytest.mark.parametrize("start", [0, np.float32(0)], ids=["traced twice", "traced once"])
def test_an_init_made_in_a_loop_outlives_it(start):
    with te.program() as program:
        x, k = te.placeholder("n"), te.reduce_axis("n")
        c = te.compute((), lambda: te.sum(x[k], k, init=5), "c")
        looped = ops.fori_loop(0, 3, lambda i, s: s + te.lower_reduction(c)[0], start)
        program.returns(looped, init := te.lower_reduction(c)[0])
    assert (init.name, te.original_reduction(init)) == ("c0__reduce_init", c)
    assert program(np.ones(2, "f")) == (15, 5)
