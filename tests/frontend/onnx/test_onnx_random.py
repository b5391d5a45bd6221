"""The random ops: their shapes, types and distributions, and when they repeat."""

import math

import numpy as np
import pytest
from tests.helpers.onnx_models import onnx_model
from tests.helpers.support import compile_text

import anyshape

COUNT = 200_000
NOISE = 5 / math.sqrt(COUNT)
"""Five standard errors of the mean of numbers whose deviation is 1."""


def compiled(inputs, body, seed=0, threads=1):
    return anyshape.compile(onnx_model(inputs, body), seed=seed, threads=threads)


def assert_distributed(samples, cumulative):
    """By the Kolmogorov-Smirnov distance, and by the correlation of neighbours."""
    flat = samples.ravel().astype(np.float64)
    levels = cumulative(np.sort(flat))
    assert np.abs(levels - np.linspace(0, 1, flat.size)).max() < NOISE / 2
    assert abs(np.corrcoef(flat[1:], flat[:-1])[0, 1]) < NOISE


def normal(x):
    return (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2


def test_uniform_and_normal():
    model = compiled(
        "double[n, 4] x",
        f"""y0 = RandomUniform<shape = [{COUNT}], low = -1.0, high = 3.0>()
        y1 = RandomUniformLike(x) y2 = RandomUniformLike<dtype = 10>(x)
        y3 = RandomNormal<shape = [2, {COUNT // 2}], mean = 5.0, scale = 2.0>()
        y4 = RandomNormalLike(x) y5 = RandomNormal<shape: ints = []>()""",
    )
    results = model(np.zeros((COUNT // 4, 4)))
    assert [y.dtype.char for y in results] == list("fdefdf")
    like = (COUNT // 4, 4)
    assert [y.shape for y in results] == [(COUNT,), like, like, (2, COUNT // 2), like, ()]
    laws = [lambda x: (x + 1) / 4, lambda x: x, lambda x: x, lambda x: normal((x - 5) / 2), normal]
    for samples, law in zip(results, laws, strict=False):
        assert_distributed(samples, law)
    assert 0 <= results[2].min() <= results[2].max() < 1
    assert model(np.zeros((0, 4)))[1].shape == (0, 4)


def test_bernoulli_and_multinomial():
    model = compiled(
        "float[n, 4] p, float[2, k] logits",
        f"""y0 = Bernoulli(p) y1 = Bernoulli<dtype = 9>(p)
        y2 = Multinomial<sample_size = {COUNT}>(logits) y3 = Multinomial<dtype = 7>(logits)""",
    )
    chances = np.array([[0, 0.2, 0.7, 1], [0.1, 0, 0.6, 0.3]], np.float32)
    with np.errstate(divide="ignore"):
        floats, flags, classes, one = model(np.tile(chances[0], (COUNT, 1)), np.log(chances) + 90)
    assert [y.dtype for y in (floats, flags, classes, one)] == ["f", bool, np.int32, np.int64]
    assert (classes.shape, one.shape) == ((2, COUNT), (2, 1))
    shares = [np.bincount(row, minlength=4) / COUNT for row in classes]
    wanted = [chances[0], chances[0], *(chances / chances.sum(1, keepdims=True))]
    for got, want in zip([floats.mean(0, np.float64), flags.mean(0), *shares], wanted, strict=True):
        np.testing.assert_allclose(got, want, atol=NOISE / 2)
        assert (got[want % 1 == 0] == want[want % 1 == 0]).all()


def test_dropout():
    model = compiled(
        "float[n] x, float ratio, bool training",
        """y0, y1 = Dropout(x, ratio, training)
        never = Constant<value = bool {0}>() y2, y3 = Dropout(x, ratio, never)""",
    )
    x = np.arange(COUNT, dtype=np.float32)
    y, mask, same, everything = model(x, 0.75, True)
    assert abs(mask.mean() - 0.25) < NOISE / 2
    assert (y == x * mask * 4).all()
    assert (same == x).all()
    assert everything.all()
    y, mask, *_ = model(x, 0.75, False)
    assert (y == x).all()
    assert mask.all()
    with pytest.raises(anyshape.InputError, match="the ratio must be in"):
        model(x, 1.0, True)


def test_no_two_draws_are_alike():
    """Not those of equal nodes, of two calls, or of two turns of a loop."""
    model = compiled(
        "int64 trips",
        """y0 = RandomUniform<shape = [8], dtype = 11>()
        y1 = RandomUniform<shape = [8], dtype = 11>()
        y2 = RandomUniform<shape = [8], dtype = 11, seed = 1.0>()
        y3 = Loop(trips, "") <body = turn (int64 i, bool go) => (bool on, double row) {
          on = Identity(go) like = Cast<to = 11>(i) row = RandomUniformLike(like)
        }>""",
    )
    numbers = np.concatenate([*model(8), *model(8)])
    assert np.unique(numbers).size == numbers.size == 64


def test_seeds_repeat_a_sequence(tmp_path):
    inputs, body = "float[n] x", "y0 = RandomNormalLike(x) y1 = RandomNormalLike<seed = 7.0>(x)"

    def two_calls(model):
        return np.stack([model(np.zeros(COUNT, np.float32)) for _ in range(2)], axis=1)

    first = two_calls(model := compiled(inputs, body, seed=1))
    model.save(tmp_path / "noise.anyshape")
    assert (two_calls(anyshape.load(tmp_path / "noise.anyshape", seed=1, threads=2)) == first).all()
    others = [
        two_calls(anyshape.load(tmp_path / "noise.anyshape", seed=s)) for s in (2, None, None)
    ]
    assert len({run[0].tobytes() for run in (first, *others)}) == 4
    assert all((run[1] == first[1]).all() for run in others)


def test_the_state_goes_only_into_its_own_type():
    with pytest.raises(anyshape.CompileError, match="is for a call_dps that gives"):
        compile_text("""
            relax.func @main() -> ui8[2] {
              %state = relax.call_dps "vm.builtin.random_state"() : () -> ui8[2]
              relax.return %state : ui8[2]
            }""")
