"""The functions of `anyshape.ops` that the array API standard lacks, against NumPy and SciPy."""

import numpy as np
import pytest
import scipy.signal
import scipy.special
import scipy.stats
from tests.helpers.differential import floats, softmax

import anyshape
from anyshape import InputError, ops


def assert_all_close(got, wanted):
    assert got.keys() == wanted.keys()
    for name, want in wanted.items():
        assert np.shape(got[name]) == np.shape(want), name
        np.testing.assert_allclose(got[name], want, 1e-4, 1e-4, err_msg=name)


def standardised(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


def test_layers_of_images():
    @anyshape.function("f32[n, 4, h, w]", "f32[2, 4, 3, 3]", "f32[4]")
    def fn(x, w, c):
        return {
            "conv": ops.conv(x, w, c[:2], stride=2, padding=1),
            "transposed": ops.conv_transpose(x[:, :2], w),
            "max": ops.max_pool(x, 2),
            "mean": ops.avg_pool(x, (2, 2), stride=1),
            "group": ops.group_norm(x, 2, c),
            "batch": ops.batch_norm(x, c, c * c, None, c),
        }

    for x in (floats(2, 4, 5, 7), floats(1, 4, 2, 2)):
        w, c = floats(2, 4, 3, 3), floats(4)
        view, each = np.lib.stride_tricks.sliding_window_view, c[:, None, None]
        windows = view(np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 3), (2, 3))
        spread = [
            [sum(scipy.signal.convolve2d(item[i], w[i, f]) for i in range(2)) for f in range(4)]
            for item in x
        ]
        wanted = {
            "conv": np.einsum("nchwij,fcij->nfhw", windows[:, :, ::2, ::2], w) + each[:2],
            "transposed": spread,
            "max": view(x, (2, 2), (2, 3))[:, :, ::2, ::2].max((4, 5)),
            "mean": view(x, (2, 2), (2, 3)).mean((4, 5)),
            "group": standardised(x.reshape(len(x), 2, -1), 2).reshape(x.shape) * each,
            "batch": (x - each) / np.sqrt(each * each + 1e-5) + each,
        }
        assert_all_close(fn(x, w, c), wanted)


def test_functions_of_rows():
    @anyshape.function("f32[n, d]", "i32[n]")
    def fn(x, ids):
        return {
            "gelu": ops.gelu(x),
            "softplus": ops.softplus(x),
            "log_softmax": ops.log_softmax(x),
            "logsumexp": ops.logsumexp(x, 1),
            "layer_norm": ops.layer_norm(x, None, 2.0),
            "attention": ops.attention(x, x, x, mask=ids[:, None] == ids),
            "one_hot": ops.one_hot(ids, 2),
            "top_k": ops.top_k(x, 1, largest=False).indices,
            "sums": ops.segment_sum(x, ids),
            "highs": ops.segment_max(x, ids, 3),
            "lows": ops.segment_min(x, ids, 3),
        }

    for n, d in [(6, 19), (1, 1), (0, 2)]:
        x, ids = floats(n, d), np.arange(n, dtype=np.int32) % 2 * 2
        scores = np.where(ids[:, None] == ids, x @ x.T / d**0.5, -np.inf)
        segments = [x[ids == s] for s in range(3)]
        wanted = {
            "gelu": x * scipy.special.ndtr(x),
            "softplus": np.logaddexp(x, 0),
            "log_softmax": np.log(softmax(x)),
            "logsumexp": np.log(np.exp(x).sum(1)),
            "layer_norm": standardised(x, 1) + 2,
            "attention": softmax(scores) @ x if n else x,
            "one_hot": ids[:, None] == [0, 1],
            "top_k": x.argmin(1)[:, None],
            "sums": np.array([s.sum(0) for s in segments])[: ids.max(initial=-1) + 1],
            "highs": [s.max(0, initial=-np.inf) for s in segments],
            "lows": [s.min(0, initial=np.inf) for s in segments],
        }
        assert_all_close(fn(x, ids), wanted)
    with pytest.raises(InputError, match="index 3 is out of range"):
        fn(floats(1, 1), np.int32([3]))


def test_real_fourier_transforms():
    @anyshape.function("f32[n, 12]")
    def fn(x):
        spectrum = ops.rfft(x, 15)
        return {**spectrum._asdict(), "back": ops.irfft(spectrum, 15)}

    for x in (floats(3, 12), floats(0, 12)):
        bins = np.fft.rfft(x, 15)
        assert_all_close(
            fn(x), {"real": bins.real, "imag": bins.imag, "back": np.fft.irfft(bins, 15)}
        )


def test_random_numbers_follow_their_seeds_and_distributions():
    @anyshape.function
    def draw(seed, count):
        logits = ops.broadcast_to(np.log(np.float32([0.1, 0.9])), (count, 2))
        return (
            ops.random_uniform(count, 2, 5, seed=seed),
            ops.random_normal(count, seed=(seed, 1)),
            ops.random_integers(count, -1, 2, seed=seed),
            ops.random_categorical(logits, seed=seed),
        )

    uniform, normal, integers, classes = first = draw(7, 4000)
    for same, other, earlier in zip(draw(7, 4000), draw(8, 4000), first, strict=True):
        assert (same == earlier).all() and (other != earlier).any()
    assert scipy.stats.kstest(uniform, scipy.stats.uniform(2, 3).cdf).pvalue > 0.001
    assert scipy.stats.kstest(normal, scipy.stats.norm.cdf).pvalue > 0.001
    assert np.bincount(integers + 1) / 4000 == pytest.approx([1 / 3] * 3, abs=0.03)
    assert classes.mean() == pytest.approx(0.9, abs=0.02)
    assert abs(np.corrcoef(uniform, integers)[0, 1]) < 0.06
