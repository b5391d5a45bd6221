"""f16 and bf16: computed in f32, and rounded once to nearest even."""

import ctypes
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from tests.helpers.support import compile_text, parse

import anyshape
from anyshape import ops, te
from anyshape.dialects.dtypes import DType
from anyshape.lowering.target import Target
from anyshape.runtime.abi import DLTensor
from anyshape.runtime.dlpack import from_dlpack

halves = pytest.mark.parametrize("half", [DType.f16, DType.bf16], ids=str)
processors = pytest.mark.parametrize("cpu", [None, *["x86-64"] * Target.host().is_x86])


def every(half):
    return np.arange(2**16, dtype=np.uint16).view(half.numpy)


def assert_same(got, want):
    """Bit for bit, but for which NaN it is."""
    assert got.dtype == want.dtype
    got, want = got.astype(np.float64), want.astype(np.float64)
    np.testing.assert_array_equal(got, want)
    assert (np.signbit(got) == np.signbit(want))[~np.isnan(want)].all()


def traced(function, *specs, cpu=None):
    return anyshape.compile(anyshape.function(*specs)(function), threads=1, cpu=cpu)


@pytest.fixture(autouse=True)
def quiet():
    with np.errstate(all="ignore"):
        yield


@halves
@processors
def test_casts_round_once(half, cpu):
    def casts(x, single, double, whole):
        narrowed = (ops.astype(y, half.numpy) for y in (single, double, whole))
        return *narrowed, *(ops.astype(x, to) for to in (np.float32, np.int32, np.bool_))

    model = traced(casts, f"{half}[n]", "f32[m]", "f64[m]", "i64[k]", cpu=cpu)
    # Each tie between neighbours, and the numbers on both sides of it.
    infinity = np.array(np.inf, half.numpy).view(np.uint16)
    low, high = every(half)[:infinity], every(half)[1 : infinity + 1]
    exact = low.astype(np.float64)
    ties = exact + np.append(np.diff(exact), exact[-1] - exact[-2]) / 2
    even = np.where(np.arange(infinity) % 2, high, low)
    special = [np.inf, np.nan, 3.4e38]
    wanted = np.concatenate([low, even, high, np.array(special).astype(half.numpy)])

    def around(x):
        x = np.concatenate([np.nextafter(x, 0), x, np.nextafter(x, np.inf), special], dtype=x.dtype)
        return np.concatenate([x, -x])

    whole = np.array([0, -7, 2049, 2051, 70_000, 2**30 + 2**22 + 1])
    rounded = {
        DType.f16: [0, -7, 2048, 2052, np.inf, np.inf],
        DType.bf16: [0, -7, 2048, 2048, 70_144, 2**30 + 2**23],
    }
    x = every(half)
    got = model(x, around(ties.astype(np.float32)), around(ties), whole)
    assert_same(got[0], np.concatenate([wanted, -wanted]))
    assert_same(got[1], np.concatenate([wanted, -wanted]))
    assert_same(got[2], np.array(rounded[half], half.numpy))
    assert_same(got[3], x.astype(np.float32))
    assert_same(got[4], np.nan_to_num(x.astype(float)).clip(-(2**31), 2**31 - 1).astype(np.int32))
    assert_same(got[5], x.astype(np.float32) != 0)


@halves
@processors
def test_elementwise_ops(half, cpu):
    def exact(module, a, b):
        chosen = module.where(a < b, a, b * 0.5)
        return a + b, a * b, a / b, -a, module.sqrt(a), module.round(a), chosen

    def function(a, b):
        return *exact(ops, a, b), ops.exp(a)

    model = traced(function, f"{half}[n]", f"{half}[n]", cpu=cpu)
    a, b = every(half)[1:], np.random.default_rng(0).permutation(every(half))[1:]
    *got, exponential = model(a, b)
    for result, want in zip(
        got, exact(np, a.astype(np.float32), b.astype(np.float32)), strict=True
    ):
        assert_same(result, want.astype(half.numpy))
    want = np.exp(a.astype(np.float64)).astype(half.numpy)
    assert np.abs(exponential.view(np.int16) - want.view(np.int16))[~np.isnan(want)].max() <= 1


@halves
def test_sums_accumulate_in_f32(half):
    def sums(x, w):
        k = te.reduce_axis(x.shape[1])
        by_hand = te.compute(x.shape[:1], lambda i: te.sum(x[i, k], axis=k))
        return ops.sum(x, 1), by_hand, ops.mean(x, 1), ops.var(x, 1), x @ w, ops.softmax(x)

    model = traced(sums, f"{half}[n, k]", f"{half}[k, m]")
    random = np.random.default_rng(0)
    for n, k, m in [(0, 3, 2), (1, 1, 1), (7, 70_001, 19)]:
        x, w = (random.uniform(0, 1, shape).astype(half.numpy) for shape in [(n, k), (k, m)])
        wide = x.astype(np.float64)
        softmax = np.exp(wide) / np.exp(wide).sum(1, keepdims=True)
        wanted = *[wide.sum(1)] * 2, wide.mean(1), wide.var(1), wide @ w.astype(float), softmax
        info = ml_dtypes.finfo(half.numpy)
        for got, want in zip(model(x, w), wanted, strict=True):
            assert got.dtype == half.numpy
            tolerances = 0.51 * float(info.eps), float(info.smallest_subnormal)
            np.testing.assert_allclose(got.astype(np.float64), want, *tolerances)


@halves
def test_a_written_te_sum_accumulates_in_f32(half):
    model = compile_text(f"""
        te.func @total(%x: {half}[n]) -> {half}[] {{
          %y = te.compute () -> sum(k in n, %x[k] * 2.0) : {half}[]
          te.return %y : {half}[]
        }}
        relax.func @main(%x: {half}[n]) -> {half}[] {{
          %y = relax.call_dps @total(%x) : ({half}[n]) -> {half}[]
          relax.return %y : {half}[]
        }}""")
    assert model(np.full(2**17, 0.125, half.numpy)) == 2**15


@halves
def test_every_literal_reads_back(half):
    for value in every(half)[::7].astype(np.float64).tolist():
        assert np.isnan(value) or half.rounded(float(half.literal(value))) == value
    numbers = "[0.1, -0.0, 1.0, -inf, 1.0e-07]"
    text = f"""relax.func @main() -> {half}[5] {{
      %c = relax.constant {numbers} : {half}[5]
      relax.return %c : {half}[5]
    }}"""
    assert numbers in str(parse(text))
    assert_same(compile_text(text)(), np.array([0.1, -0.0, 1, -np.inf, 1e-7], half.numpy))


def test_different_floats_meet_in_f32():
    model = traced(lambda a, b, i: (a + b, a * i + 0.5), "f16[n]", "bf16[n]", "i32[n]")
    got = model(np.ones(2, np.float16), np.ones(2, ml_dtypes.bfloat16), np.ones(2, np.int32))
    assert_same(got[0], np.full(2, 2, np.float32))
    assert_same(got[1], np.full(2, 1.5, np.float16))


def test_long_integers_are_rounded_once():
    def casts(*integers):
        return [ops.astype(x, dtype) for x in integers for dtype in ("bf16", "f32")]

    def nearest(number, bits):
        unit = 2 ** max(abs(number).bit_length() - bits, 0)
        return round(Fraction(number, unit)) * unit

    tops = (24, 31, 32, 53, 54, 62, 63)
    ties = [2**top + odd * 2 ** (top - bits) for top in tops for bits in (8, 24) for odd in (1, 3)]
    unsigned = [0, 1, 257, 2**64 - 1, *(tie + miss for tie in ties for miss in (-1, 0, 1))]
    signed = [-(2**63), *(x * sign for x in unsigned for sign in (1, -1) if x < 2**63)]
    got = traced(casts, "i64[n]", "ui64[m]")(np.int64(signed), np.uint64(unsigned))
    want = [[nearest(x, bits) for x in xs] for xs in (signed, unsigned) for bits in (8, 24)]
    assert [result.astype(float).tolist() for result in got] == want


class BfloatProducer:
    """Exports 16-bit integers as bf16, in the older kind of capsule or the newer."""

    def __init__(self, array, is_versioned):
        self.bits, self.is_versioned = array.view(np.uint16), is_versioned

    def __dlpack__(self, **options):
        name, offset = (b"dltensor_versioned", 32) if self.is_versioned else (b"dltensor", 0)
        capsule = self.bits.__dlpack__(**options if self.is_versioned else {})
        signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        address = signature(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name)
        self.tensor = DLTensor.from_address(address + offset)
        self.tensor.code = 4
        return capsule


def test_dlpack_tensors_of_bf16():
    model = traced(lambda x: x + 1, "bf16[n]")
    x = np.arange(6).astype(ml_dtypes.bfloat16)[::2]
    for is_versioned in (False, True):
        assert_same(model(BfloatProducer(x, is_versioned)), np.array([1, 3, 5], x.dtype))
        # A producer may hand out one description again, so it must say bf16 afterwards too.
        array = from_dlpack(producer := BfloatProducer(x, is_versioned))
        assert (array.dtype, producer.tensor.code) == (x.dtype, 4)
    with pytest.raises(anyshape.InputError, match="has dtype bfloat16, expected uint16"):
        traced(lambda x: x + 1, "ui16[n]")(BfloatProducer(x, True))
