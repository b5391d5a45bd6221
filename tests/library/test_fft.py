"""Fourier transforms of every kind of length, against NumPy."""

import numpy as np
import pytest
from tests.helpers.onnx_models import onnx_model
from tests.helpers.upstream import Iree, ReadBack, linalg_text

import anyshape

RANDOM = np.random.default_rng(0)


def signals(*shape):
    return RANDOM.standard_normal(shape)


def assert_spectrum(got, want, tolerance=1e-14):
    got = got @ [1, 1j][: got.shape[-1]]
    assert got.shape == want.shape
    assert np.abs(got - want).max(initial=0) <= tolerance * np.abs(want).max(initial=0)


def test_any_length_at_run_time():
    body = """y0 = DFT(z, count) y1 = DFT<inverse = 1>(z, count)"""
    model = anyshape.compile(
        onnx_model("double[b, n, p] z, int64 count", body, opset=20), threads=2
    )
    for length in [*range(1, 70), 127, 400, 1001, 4096, 10007, 16000, 6 * 257, 1 << 17]:
        for batch, samples, parts in ((1, length, 2), (5, length + 2, 1), (2, length // 2, 2)):
            z = signals(batch, samples, parts)
            forward, back = model(z, np.array(length))
            z = np.pad(z @ [1, 1j][:parts], [(0, 0), (0, 1)])
            assert_spectrum(forward, np.fft.fft(z, length))
            assert_spectrum(back, np.fft.ifft(z, length))
    for length in (12, 7):
        assert model(signals(0, 3, 2), np.array(length))[0].shape == (0, length, 2)
    with pytest.raises(anyshape.InputError, match="a length of at least 1"):
        model(signals(1, 3, 2), np.array(0))
    # A signal that is not finite spoils no other.
    z = signals(6, 56, 2)
    z[2, 3, 0] = np.nan
    assert np.isnan(model(z, np.array(56))[0]).any(axis=(1, 2)).tolist() == [0, 0, 1, 0, 0, 0]


def test_long_f32_signals_are_rounded_only_once():
    """ONNX Runtime is inexact at these lengths, so the sweep's own check is a loose one."""
    model = anyshape.compile(onnx_model("float[b, n, p] z", "y = DFT(z)", opset=20))
    for length, parts in ((16000, 1), (10007, 2)):
        z = signals(1, length, parts).astype("f4")
        assert_spectrum(model(z), np.fft.fft(z.astype("f8") @ [1, 1j][:parts]), 1e-7)


@pytest.mark.parametrize("length", [20, 67, 400])
def test_frames_of_a_fixed_length(length):
    body = "step = Constant<value_int = 7>() y = STFT(x, step, window)"
    model = anyshape.compile(onnx_model(f"float[b, n, 1] x, float[{length}] window", body))
    x, window = signals(2, length + 40, 1).astype("f4"), signals(length).astype("f4")
    frames = np.lib.stride_tricks.sliding_window_view(x[..., 0], length, 1)[:, ::7]
    assert_spectrum(model(x, window), np.fft.rfft(frames * window.astype("f8")), 1e-7)


@pytest.mark.slow
def test_through_linalg():
    model = ReadBack(linalg_text(onnx_model("double[b, n, 2] z", "y = DFT(z)", opset=20)))
    for length in (1, 120, 14):
        z = signals(3, length, 2)
        assert_spectrum(model(z)[0], np.fft.fft(z @ [1, 1j]))


@pytest.mark.slow
def test_iree_compiles_the_passes():
    text = linalg_text(onnx_model("float[b, 80, 2] z", "y = DFT(z)", opset=20))
    model, z = Iree(text, "--iree-input-demote-f64-to-f32=true"), signals(2, 80, 2).astype("f4")
    assert_spectrum(model(z)[0], np.fft.fft(z @ [1, 1j]), 1e-5)


def test_on_a_gpu(gpu):
    model = anyshape.compile(onnx_model("double[b, n, 2] z", "y = DFT(z)", opset=20), target="cuda")
    for length in (1, 120, 14):
        z = signals(3, length, 2)
        assert_spectrum(model(z), np.fft.fft(z @ [1, 1j]))
