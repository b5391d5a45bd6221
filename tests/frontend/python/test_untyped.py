"""`@anyshape.function` without types."""

import collections
import numbers

import numpy as np
import pytest
from tests.helpers.differential import whole_numbers

import anyshape
from anyshape import CompileError, InputError, ops, te

Pair = collections.namedtuple("Pair", "first second")


def counted(fn):
    """Gives the function, and the list that gets an entry for each trace that ends well."""
    traces = []

    def noting(*args, **kwargs):
        result = fn(*args, **kwargs)
        traces.append(args)
        return result

    return anyshape.function(noting), traces


def test_one_trace_for_each_combination_of_dtypes_and_ranks():
    add, traces = counted(lambda x, y: x + y)
    for shapes in [(3, 3), (1, 5), (0, 1), (4, 1)]:
        x, y = map(whole_numbers, shapes)
        np.testing.assert_array_equal(add(x, y), x + y, strict=True)
    assert len(traces) == 1
    assert add(np.ones((2, 1), np.int8), [1, 2]).tolist() == [[2, 3], [2, 3]]
    assert len(traces) == 2
    with pytest.raises(InputError, match=r"cannot broadcast \[args0_dim0\] with \[args1_dim0\]"):
        add(whole_numbers(2), whole_numbers(3))


def test_python_numbers_stay_open_unless_their_values_are_needed():
    def fn(x, shift, scale, *, axis=0):
        later = te.compute(x.shape[0], lambda i: te.select(i >= shift, x[i - shift, 0], 0))
        return later, x.sum(axis) * scale

    traced, traces = counted(fn)
    x = np.float64([[1, 2], [3, 4]])
    for shift, scale in [(0, 0.1), (1, 0.3), (2**63 - 1, -1e300)]:
        later, total = traced(x, shift, scale, axis=1)
        assert later.tolist() == [x[i - shift, 0] if i >= shift else 0 for i in range(2)]
        assert total.tolist() == [3 * scale, 7 * scale]
    assert len(traces) == 1
    assert traced(x, 1, 2.0, axis=0)[1].tolist() == [8, 12] and len(traces) == 2


def test_other_arguments_are_constants():
    @anyshape.function
    def fn(x, start, mode, then, flip=False):
        y = then(x[start:]) * {1: 10, 2: 20}[mode]
        return -y if flip else y

    x = np.int32([1, 2, 3])
    assert fn(x, -2, 1, ops.square).tolist() == [40, 90]
    assert fn(x, then=ops.square, mode=2, start=2, flip=True).tolist() == [-180]


def test_keywords_come_in_any_order_and_a_negative_index_counts_back():
    @anyshape.function
    def fn(x, back, w):
        def step(total, row):
            return total + (row * w).sum() + w[w.shape[0] - 2], None

        return te.compute(1, lambda _: x[back, 0])[0], ops.scan(step, 0, x)[0]

    x = np.array([[1, 2], [3, 4]])
    for _ in range(2):
        assert fn(x, w=np.array([10]), back=-1) == fn(x, -1, np.array([10])) == (3, 120)


def test_containers_go_in_and_out_and_functions_call_each_other():
    @anyshape.function
    def layer(weights, x, scale=1):
        return x @ (weights["w"] * scale)

    @anyshape.function({"a": "f32[n]", "b": ("f32[]",)})
    def typed(given):
        return {"sum": given["a"] + given["b"][0]}

    @anyshape.function
    def network(layers, pair):
        x = pair.first
        for weights in [*layers, {"w": np.float32([[1, 1]])}]:
            x = layer(weights, x, scale=pair.second)
        return {"out": [x, Pair(None, {"n": x.shape[0]})], **typed({"b": (1,), "a": x})}

    result = network([{"w": np.ones((3, 1), np.float32)}], Pair(np.float32([1, 2, 3]), 2))
    assert result["out"][0].tolist() == [24, 24] and result["sum"].tolist() == [25, 25]
    assert result["out"][1] == Pair(None, {"n": 2}) and result["out"][1].first is None
    assert typed({"b": (2,), "a": np.float32([1])})["sum"].tolist() == [3]
    with pytest.raises(InputError, match="given takes"):
        typed({"a": np.float32([1])})


def test_a_specialized_function_compiles_like_any():
    scaled = anyshape.function(threads=1)(lambda params, by: {"y": params["w"] * by})
    model = anyshape.compile(scaled.specialize({"w": np.ones(1)}, 1.0))
    assert [port.name for port in (*model.inputs, *model.outputs)] == ["params.w", "by", "y"]
    assert model(np.ones(2), 3.0).tolist() == [3, 3]
    with pytest.raises(CompileError, match=r"has no types.*specialize"):
        anyshape.compile(scaled)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ((object(),), "x is an object; pass arrays"),
        (({"a": np.ones(1, complex)},), "x.a: .*complex128"),
        (([[1], [1, 2]],), "x is no array"),
        ((), "missing a required argument: 'x'"),
    ],
)
def test_a_wrong_argument_is_refused(args, message):
    with pytest.raises(InputError, match=message):
        anyshape.function(lambda x: x)(*args)


@pytest.mark.parametrize(
    "factor",
    [
        lambda k: 2 if k + 1 in {1.5, 4} else 5,
        lambda k: {"by 3": 2, "by 0.5": 3}.get(f"by {k}", 5),
        lambda k: k if isinstance(k, int) else 5,
        lambda k: 2**-k + 1e-27 * 2 ** (30 * k),
        lambda k: k if isinstance(k, numbers.Real) and np.isscalar(k) else 5,
    ],
)
def test_a_number_that_python_inspects_is_a_constant(factor):
    fn = anyshape.function(lambda x, k: x * factor(k))
    for k in (3, 0.5):
        assert fn(np.ones(1), k).tolist() == [factor(k)]


def test_an_object_that_may_change_is_refused_even_if_it_can_be_called():
    class Scale:
        factor = 2

        def __call__(self, x):
            return x * self.factor

    fn = anyshape.function(lambda x, then: then(x))
    for then in (Scale(), Scale().__call__):
        with pytest.raises(InputError, match="values that never change"):
            fn(np.ones(1), then)
    for then in (np.sum, np.exp, abs, fn.specialize(np.ones(1), ops.exp)):
        assert isinstance(fn.specialize(np.ones(1), then), anyshape.Function)


def test_the_name_of_a_keyword_is_not_taken_for_an_argument():
    fn = anyshape.function(lambda x, a=0, b=0, negative=0: x + a + 10 * b + 100 * negative)
    x = np.array(0)
    assert (fn(x, 1, -1), fn(x, negative=1)) == (-9, 100)


def test_a_numpy_scalar_serves_as_a_constant_too():
    fn = anyshape.function(lambda x, axis: x.sum(axis))
    assert [fn(np.ones((1, 2)), axis).tolist() for axis in np.arange(2)] == [[1, 1], [2]]
