"""Every function of the array API standard, against array-api-strict on seeded random input."""

import contextlib
import inspect
import random
import warnings

import array_api_strict as strict
import numpy as np
import pytest

import anyshape
from anyshape import CompileError, InputError, ops
from anyshape.dialects.dtypes import DType

LEFT_OUT = dict.fromkeys(["complex64", "complex128"], "no element type is complex") | {
    "fft": "an optional extension, all of complex numbers; there are ops.rfft and ops.irfft"
}
FLOATS = ["float32", "float64"]
SIGNED = ["int8", "int16", "int32", "int64"]
INTEGERS = [*SIGNED, "uint8", "uint16", "uint32", "uint64"]
NUMBERS, BITS = FLOATS + INTEGERS, [*INTEGERS, "bool"]
ALL = [*NUMBERS, "bool"]
SPECIAL = [0.0, -0.0, 1.0, -1.0, np.inf, -np.inf, np.nan, 1e-40, 3e38]


def each(names, arity):
    def case(name):
        return lambda xp, *args: getattr(xp, name)(*args[:arity])

    return {name: case(name) for name in names.split()}


def along(names, **keywords):
    def case(name):
        return lambda xp, x, y: getattr(xp, name)(x, **keywords)

    return {f"{name}{keywords}": case(name) for name in names.split()}


def nonzero_like(xp, y):
    return xp.where(y == 0, xp.ones_like(y), y)


def padded(xp, x):
    """It has a row and a column at any size."""
    x = xp.concat([x, xp.ones((1, x.shape[1]), dtype=x.dtype)])
    return xp.concat([xp.zeros((x.shape[0], 1), dtype=x.dtype), x], axis=1)


def small(xp, x):
    return xp.astype(xp.astype(x, xp.bool), xp.int64) * 2


# Each case is given two matrices of one shape and type. `True` adds infinities, NaN and both zeros.
TABLES = [
    (
        FLOATS,
        True,
        each("acos acosh asin asinh atan atanh cos cosh exp expm1 log log1p log2 log10", 1)
        | each("reciprocal signbit sin sinh sqrt tan tanh isnan isinf isfinite", 1)
        | each("atan2 copysign divide hypot logaddexp nextafter pow", 2),
    ),
    (
        NUMBERS,
        True,
        each("abs ceil floor round trunc sign square positive negative real conj", 1)
        | each("add subtract multiply maximum minimum less less_equal greater greater_equal", 2)
        | along("sort argsort", axis=0)
        | along("argsort", descending=True)
        | {
            "floor_divide": lambda xp, x, y: xp.floor_divide(x, nonzero_like(xp, y)),
            "remainder": lambda xp, x, y: xp.remainder(x, nonzero_like(xp, y)),
            "clip": lambda xp, x, y: (xp.clip(x, 1, 3), xp.clip(x, max=y)),
            "max min": lambda xp, x, y: (xp.max(padded(xp, x), axis=0), xp.min(padded(xp, y))),
            "argmax argmin": lambda xp, x, y: (
                xp.argmax(padded(xp, x), axis=1, keepdims=True),
                xp.argmin(padded(xp, y)),
            ),
            "searchsorted": lambda xp, x, y: [
                xp.searchsorted(xp.sort(xp.reshape(x, (-1,))), y, side=side)
                for side in ("left", "right")
            ],
        },
    ),
    (
        NUMBERS,
        False,
        along("sum prod", axis=1)
        | along("cumulative_sum cumulative_prod", axis=0, include_initial=True)
        | along("diff", n=2)
        | each("vecdot", 2)
        | {
            "diff": lambda xp, x, y: xp.diff(x, axis=0, prepend=y, append=y[::2, :]),
            "matmul": lambda xp, x, y: xp.matmul(x, xp.matrix_transpose(y)),
            "tensordot": lambda xp, x, y: (xp.tensordot(x, y), xp.tensordot(x, y, axes=([0], [0]))),
            "linalg diagonal trace": lambda xp, x, y: (
                xp.linalg.diagonal(x, offset=1),
                xp.linalg.trace(y, offset=-1),
            ),
            "linalg outer cross": lambda xp, x, y: (
                xp.linalg.outer(padded(xp, x)[0, :], padded(xp, y)[:, -1]),
                xp.linalg.cross(xp.stack([x, y, x]), xp.stack([y, y, x]), axis=-3),
            ),
            "unique_values unique_counts": lambda xp, x, y: (
                xp.sort(xp.unique_values(x)),
                *xp.unique_counts(y),
            ),
            "unique_all unique_inverse": lambda xp, x, y: (
                *xp.unique_all(x),
                *xp.unique_inverse(x),
            ),
            "meshgrid": lambda xp, x, y: xp.meshgrid(xp.reshape(x, (-1,)), padded(xp, y)[0, :]),
        },
    ),
    (
        FLOATS,
        False,
        along("mean var", axis=0, keepdims=True)
        | along("std", correction=1)
        | {
            "linalg vector_norm": lambda xp, x, y: [
                xp.linalg.vector_norm(padded(xp, x), axis=1, ord=order)
                for order in (2, 1, 0, 3, xp.inf, -xp.inf)
            ],
            "linalg det": lambda xp, x, y: xp.linalg.det(
                x @ x.T / 64 + xp.eye(x.shape[0], dtype=x.dtype)
            ),
            "linspace": lambda xp, x, y: [
                xp.linspace(-1, xp.pi, x.shape[0], dtype=x.dtype, endpoint=endpoint)
                for endpoint in (True, False)
            ],
            "arange": lambda xp, x, y: (
                xp.arange(0.5, x.shape[1], 0.75, dtype=x.dtype),
                xp.arange(1, -1, -0.3, dtype=x.dtype),
                xp.arange(x.shape[1], 0, -2),
            ),
        },
    ),
    (
        INTEGERS,
        False,
        {
            "bitwise_left_shift": lambda xp, x, y: xp.bitwise_left_shift(x, y & 7),
            "bitwise_right_shift": lambda xp, x, y: xp.bitwise_right_shift(x, y & 7),
            "isin": lambda xp, x, y: (xp.isin(x, y[::2, :]), xp.isin(x, 1)),
            "pow of integers": lambda xp, x, y: xp.pow(x, y & 15),
        },
    ),
    (BITS, False, each("bitwise_and bitwise_or bitwise_xor", 2) | each("bitwise_invert", 1)),
    (["bool"], False, each("logical_and logical_or logical_xor", 2) | each("logical_not", 1)),
    (
        ALL,
        False,
        each("equal not_equal", 2)
        | each("nonzero zeros_like ones_like tril triu flip asarray", 1)
        | along("all any count_nonzero flip expand_dims", axis=1)
        | {
            "where astype": lambda xp, x, y: xp.where(xp.astype(x, xp.bool), x, y),
            "broadcast_arrays": lambda xp, x, y: xp.broadcast_arrays(x[:, None, :], y),
            "broadcast_to broadcast_shapes": lambda xp, x, y: xp.broadcast_to(
                x, xp.broadcast_shapes((2, 1, 1), y.shape)
            ),
            "concat stack unstack": lambda xp, x, y: (
                xp.concat([x, y], axis=None),
                *xp.unstack(xp.stack([x, y], axis=1), axis=1),
            ),
            "moveaxis permute_dims squeeze": lambda xp, x, y: xp.squeeze(
                xp.permute_dims(xp.moveaxis(x[xp.newaxis, ...], 0, 2), (1, 2, 0)), axis=1
            ),
            "roll tile": lambda xp, x, y: xp.tile(xp.roll(x, -3, axis=1), (2, 1)),
            "repeat": lambda xp, x, y: (
                xp.repeat(x, 2, axis=0),
                xp.repeat(x, xp.reshape(small(xp, y), (-1,))),
            ),
            "take take_along_axis": lambda xp, x, y: (
                xp.take(padded(xp, x), xp.asarray([-1, 0]), axis=1),
                xp.take_along_axis(x, -small(xp, y) // 2, axis=1),
            ),
            "zeros ones full full_like eye": lambda xp, x, y: (
                xp.full(x.shape, True, dtype=xp.bool, device=x.device),
                xp.full_like(x, False, dtype=xp.bool),
                xp.eye(*x.shape, k=-1, dtype=x.dtype),
            ),
            "empty empty_like": lambda xp, x, y: [
                xp.zeros_like(z) for z in (xp.empty(x.shape, dtype=x.dtype), xp.empty_like(x))
            ],
            "from_dlpack": lambda xp, x, y: xp.from_dlpack(np.arange(3)),
        },
    ),
]
ASKED_OF_TYPES = "can_cast finfo iinfo isdtype result_type imag reshape matrix_transpose"


def sample(rng, shape, dtype, has_specials):
    if dtype not in FLOATS:
        limit = 1 if dtype == "bool" else 5
        return rng.integers(-limit * (dtype in SIGNED), limit + 1, shape).astype(dtype)
    values = np.round(rng.standard_normal(shape) * 8) / 4
    is_special = rng.random(shape) < 0.3 * has_specials
    return np.where(is_special, rng.choice(SPECIAL, shape), values).astype(dtype)


def results_of(xp, cases, x, y):
    found = {name: case(xp, x, y) for name, case in cases.items()}
    return {name: r if isinstance(r, tuple | list) else (r,) for name, r in found.items()}


def compare(cases, dtype, has_specials, seed, decorator):
    traced = decorator(lambda x, y: results_of(x.__array_namespace__(), cases, x, y))
    rng = np.random.default_rng(seed)
    for shape in [(0, 3), (2, 0), (1, 1), *rng.integers(1, [6, 40], (2, 2))]:
        x, y = (sample(rng, shape, dtype, has_specials) for _ in range(2))
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            expected = results_of(strict, cases, strict.asarray(x), strict.asarray(y))
        for name, results in traced(x, y).items():
            for got, want in zip(results, map(np.from_dlpack, expected[name]), strict=True):
                what = f"{name} of {dtype}{list(shape)}"
                assert (got.dtype, got.shape) == (want.dtype, want.shape), what
                if want.dtype.kind != "f" or name in ("nextafter", "copysign"):
                    np.testing.assert_array_equal(got, want, what)
                else:
                    tolerance = 200 * np.finfo(want.dtype).eps
                    np.testing.assert_allclose(got, want, tolerance, tolerance, err_msg=what)


@pytest.mark.parametrize("table", range(len(TABLES)))
def test_every_function_on_one_type(table):
    dtypes, has_specials, cases = TABLES[table]
    dtype = random.Random(table).choice(dtypes)
    spec = f"{DType.of(np.dtype(dtype))}[n, m]"
    compare(cases, dtype, has_specials, table, anyshape.function(spec, spec))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("table", "dtype"), [(i, dtype) for i, (dtypes, _, _) in enumerate(TABLES) for dtype in dtypes]
)
def test_every_function_on_every_type_without_declared_types(table, dtype):
    _, has_specials, cases = TABLES[table]
    compare(cases, dtype, has_specials, ALL.index(dtype), anyshape.function)


def test_the_namespace_has_every_name_of_the_standard_and_each_is_compared():
    own = ("Device", "ArrayAPIStrictFlags", "__version__")
    names = {name for name in strict.__all__ if name not in own and "strict" not in name}
    assert {name for name in names if not hasattr(ops, name)} == LEFT_OUT.keys()
    assert ops.__array_api_version__ == strict.__array_api_version__
    functions = {name for name in names if type(getattr(strict, name)).__name__ == "function"}
    compared = " ".join([ASKED_OF_TYPES, *(name for *_, cases in TABLES for name in cases)])
    assert functions - set(compared.replace("{", " ").split()) == {"__array_namespace_info__"}


def test_every_function_takes_the_standards_keywords():
    for name in set(strict.__all__) & set(ops.__all__):
        if inspect.isfunction(theirs := getattr(strict, name)):
            ours = inspect.signature(getattr(ops, name)).parameters
            for parameter in inspect.signature(theirs).parameters.values():
                is_named = parameter.kind in (
                    parameter.KEYWORD_ONLY,
                    parameter.POSITIONAL_OR_KEYWORD,
                )
                assert not is_named or parameter.name in ours, (name, parameter.name)


def test_questions_about_types():
    kinds = ["bool", "signed integer", "unsigned integer", "integral", "real floating", "numeric"]
    for a in ALL:
        ours, theirs = getattr(ops, a), getattr(strict, a)
        assert [ops.isdtype(ours, k) for k in kinds] == [strict.isdtype(theirs, k) for k in kinds]
        for b in ALL:
            assert ops.can_cast(ours, getattr(ops, b)) == strict.can_cast(
                theirs, getattr(strict, b)
            )
            with contextlib.suppress(TypeError):  # The standard leaves this pair open.
                promoted = strict.result_type(theirs, getattr(strict, b))
                assert getattr(strict, ops.result_type(ours, getattr(ops, b)).name) == promoted
        if a != "bool":
            name = "finfo" if a in FLOATS else "iinfo"
            got, want = getattr(ops, name)(ours), getattr(strict, name)(theirs)
            assert got[:-1] == tuple(getattr(want, field) for field in got._fields[:-1])
    info = ops.__array_namespace_info__()
    assert sorted(info.dtypes()) == sorted(ALL) and list(info.dtypes(kind="bool")) == ["bool"]
    assert info.default_dtypes()["real floating"] == ops.float32
    assert info.capabilities()["data-dependent shapes"] and info.default_device() in info.devices()


@pytest.mark.slow
def test_numpys_functions_and_methods_trace():
    def fn(x, ids):
        return [
            *(np.sum(x), np.mean(x, 0), np.var(x, 1, ddof=1), np.amax(x, axis=1), x.prod(0)),
            *(np.cumsum(x), x.cumsum(1), np.maximum.accumulate(x), np.add.reduce(x), np.imag(x)),
            *(np.sort(x, 0), x.argsort(kind="stable"), np.diff(x, 1, 0), np.arctan2(x, 2)),
            *(np.concatenate([x, x], 1), np.hstack([[7], ids]), np.vstack([x, x[0]]), x.ravel()),
            *(np.where(x > 0, x, 0), *np.where(x > 0), np.clip(x, 0, 1), np.round(x, 1)),
            *(np.dot(x, x.T), np.outer(ids, ids), np.trace(x), np.einsum("ij,kj->ik", x, x)),
            *(np.linalg.norm(x, axis=1), x.transpose(1, 0), x.swapaxes(0, 1), np.roll(x, 1, 0)),
            *(np.bincount(ids), *np.unique(ids, return_counts=True), np.isin(x, x[0], invert=True)),
            *(np.pad(x, ((1, 0), (2, 1)), mode="edge"), np.pad(ids, 2, constant_values=9)),
            *((x > 0) + (x < -1), (x > 0) * (x < 1), np.searchsorted([1, 3], ids)),
        ]

    x, ids = sample(np.random.default_rng(0), (3, 5), "float64", False) * 1.01, np.array([4, 1, 1])
    traced = anyshape.function("f64[n, m]", "i64[k]")(fn)
    for number, (got, want) in enumerate(zip(traced(x, ids), fn(x, ids), strict=True)):
        np.testing.assert_allclose(got, want, 1e-12, 1e-12, err_msg=str(number), strict=True)


@pytest.mark.parametrize(
    ("fn", "message"),
    [
        (lambda x: ops.repeat(x, x), "repeats is negative"),
        (lambda x: 2**x, "exponent .* is not negative"),
        (lambda x: ops.zeros(x[0]), "negative size -1"),
        (lambda x: ops.bincount(x), "index -1 is out of range"),
        (lambda x: ops.top_k(x, x[1]), "cannot take the first"),
    ],
)
def test_a_wrong_value_is_an_input_error(fn, message):
    with pytest.raises(InputError, match=f"test_array_api.py:.*{message}"):
        anyshape.function(fn)(np.array([-1, 3]))


def test_numpys_functions_take_an_empty_list():
    def fn(x):
        return np.take(x, [], axis=0), np.searchsorted(x[0], [])

    x = np.ones((2, 3), np.float32)
    for got, want in zip(anyshape.function(fn)(x), fn(x), strict=True):
        np.testing.assert_array_equal(got, want, strict=True)


@pytest.mark.parametrize(
    ("fn", "message"),
    [
        (lambda x: np.swapaxes(x, (0, 1), 0), "an axis must be a constant integer"),
        (lambda x: np.round(x, 400), "no float has 400 decimals"),
        (lambda x: np.where(x > 0, x), "either two choices or none"),
    ],
)
def test_a_wrong_argument_of_numpys_function_is_named(fn, message):
    with pytest.raises(CompileError, match=message):
        anyshape.function("f32[n, 4]")(fn)


def test_there_is_one_device():
    with pytest.raises(CompileError, match="the only device is 'cpu'"):
        anyshape.function("f32[n]")(lambda x: ops.zeros(2, device="gpu"))


def test_questions_about_types_take_a_tensors_dtype():
    @anyshape.function
    def fn(x, ids):
        assert ops.result_type(x.dtype, ids.dtype) == x.dtype
        assert ops.can_cast(ids.dtype, ops.int64)
        return x + ops.finfo(x.dtype).eps, ids + ops.iinfo(ids.dtype).max

    assert fn(np.array(0.0), np.array(0, np.int8)) == (2.0**-52, 127)
