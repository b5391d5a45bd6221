"""The discrete Fourier transform and the short-time one, computed in f64.

A short transform of a known length is a matrix product against a table of the roots of unity. Any
other takes the O(n log n) steps of `fft_passes.py`.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from xdsl.utils.exceptions import VerifyException

from anyshape.dialects import te
from anyshape.dialects.dim import Dim, at_most, equal, maximum, minimum, product, total
from anyshape.dialects.dtypes import DType
from anyshape.dialects.relax import TensorType
from anyshape.dialects.te import Expr, call
from anyshape.library.builder import build
from anyshape.library.checks import shaped
from anyshape.library.fft_passes import transform_columns
from anyshape.library.scalars import real
from anyshape.library.value import Value

_F64 = DType.f64
_LONGEST_PRODUCT = 64

_Numbers: TypeAlias = Callable[[Dim, Dim, Dim, Dim], Expr]
"""From a signal's two indices in its batch, a position and a part, 0 for the real, to an f64."""


@dataclass(frozen=True)
class _Signals:
    """A batch of signals. Each has `count` samples in `parts`, and zeros from there to `length`."""

    batch: tuple[Dim, Dim]
    length: Dim
    count: Dim
    parts: Dim
    sample: _Numbers

    def spectra(self, bins: Dim, gives: int, inverse: bool = False) -> _Numbers:
        """Transforms them, unscaled. Only the first `gives` parts of `bins` bins may be read."""
        if self.length.interval()[1] <= _LONGEST_PRODUCT and self.length.constant:
            return self._by_product(bins, gives, 1 if inverse else -1)
        zero, (outer, inner) = te.const(0, _F64), self.batch
        # Vectors run along the last axis of the batch that is not 1.
        batch = [size for size in self.batch if size != 1]
        routine = te.Routine("signals")
        planes = routine.array("planes", TensorType.of([2, self.length, *batch], _F64))
        with routine.parallel(self.length, *batch) as (i, *signal):
            at = iter(signal)
            a, b = (Dim.of(0) if size == 1 else next(at) for size in self.batch)
            # With the parts swapped before and after it, a transform is the inverse one.
            for part in map(Dim.of, range(2)):
                value = self.sample(a, b, i, part)
                if part == 1 and self.parts != 2:
                    value = zero if self.parts == 1 else te.When(equal(self.parts, 2), value, zero)
                if self.count != self.length:
                    value = te.When(at_most(i + 1, self.count), value, zero)
                planes[1 - part if inverse else part, i, *signal] = value
        columns = build.reshape(build.run(routine)[0], [2, self.length, outer * inner])
        found = build.tensor(transform_columns(columns))
        return lambda a, b, bin, part: found[1 - part if inverse else part, bin, a * inner + b]

    def _by_product(self, bins: Dim, gives: int, sign: int) -> _Numbers:
        """Makes each part of each bin one real sum over a row, as the GEMM schedule wants it."""
        length, parts, inner, batch = self.length, self.parts, self.batch[1], product(self.batch)

        def cosine(step: Dim) -> Expr:
            return call("cos", real(step, _F64) * (math.pi / 2) / real(length, _F64))

        def sample(signal: Dim, k: Dim) -> Expr:
            return self.sample(signal // inner, signal % inner, k // parts, k % parts)

        # In steps of a quarter of the first root, a sine is a later cosine.
        cosines = te.compute([4 * length], cosine, "cosines")
        rows = te.compute([batch, self.count * parts], sample, "signals")

        def element(signal: Dim, i: Dim) -> Expr:
            def rotated(k: Dim) -> Expr:
                # An imaginary part is a right angle ahead, and `length` steps make a right angle.
                steps = 4 * sign * (k // parts) * (i // gives) + (k % parts - i % gives) * length
                return rows[signal, k] * cosines[steps % (4 * length)]

            return te.reduce("sum", [self.count * parts], rotated)

        found = te.compute([batch, bins * gives], element, "fourier")
        return lambda a, b, bin, part: found[a * inner + b, bin * gives + part]


def _parts(signal: Value) -> Dim:
    if len(signal.shape) < 2:
        raise VerifyException("a signal needs an axis of samples and one of parts")
    reason = "the last axis of a signal has size 1 if it is real, and 2 if it is complex"
    build.require(at_most(1, signal.shape[-1]), reason)
    build.require(at_most(signal.shape[-1], 2), reason)
    return signal.shape[-1]


def dft(x: Value, axis: Dim, length: Dim | None, inverse: bool, onesided: bool) -> Value:
    """Transforms along `axis`, cut or padded to `length`. The last axis holds each number's parts.

    A `onesided` transform is from a real signal to half of its spectrum, or back if `inverse`.
    """
    parts, shape, rank = _parts(x), x.shape[:-1], len(x.shape)
    for condition in (at_most(-rank, axis), at_most(maximum(axis, axis % rank), rank - 2)):
        build.require(condition, f"axis must be from {-rank} to -2, or from 0 to {rank - 2}")
    axis, to_real = axis % rank, inverse and onesided
    # The axis may be known only at run time, so it chooses among sizes by factors of 0 and 1.
    before = [minimum(maximum(axis - i, 0), 1) for i in range(len(shape))]
    after = [minimum(maximum(i - axis, 0), 1) for i in range(len(shape))]
    chosen = [1 - a - b for a, b in zip(before, after, strict=True)]
    outer = product(1 + flag * (size - 1) for flag, size in zip(before, shape, strict=True))
    inner = product(1 + flag * (size - 1) for flag, size in zip(after, shape, strict=True))
    samples = total(flag * size for flag, size in zip(chosen, shape, strict=True))
    if axis.constant is None:
        outer, samples, inner = build.named([outer, samples, inner])
    if length is None:
        length = 2 * (samples - 1) if to_real else samples
    build.require(at_most(1, length), "a transform needs a length of at least 1")
    if onesided:
        build.require(equal(parts, 1 + inverse), "a onesided transform is of a real signal")
        parts = Dim.of(1 + inverse)
    half = length // 2 + 1
    count = minimum(samples, half if to_real else length)
    bins = half if onesided and not inverse else length
    gives = 1 if to_real else 2
    signal = build.tensor(build.reshape(x, [outer, samples, inner, parts]))

    def sample(before: Dim, after: Dim, i: Dim, part: Dim) -> Expr:
        value = te.cast(signal[before, i, after, part], _F64)
        if to_real:
            # Each bin stands for its mirror image too, unless it is its own.
            value = te.When(equal(2 * i % length, 0), value, 2 * value)
        return value / real(length, _F64) if inverse else value

    found = _Signals((outer, inner), length, count, parts, sample).spectra(bins, gives, inverse)

    def element(o: Dim, bin: Dim, i: Dim, part: Dim) -> Expr:
        return te.cast(found(o, i, bin, part), x.dtype)

    y = te.compute([outer, bins, inner, gives], element)
    sizes = [size + flag * (bins - size) for flag, size in zip(chosen, shape, strict=True)]
    sizes = sizes if axis.constant is not None else build.named(sizes)
    return build.reshape(build.compute("dft", y), [*sizes, gives])


def stft(x: Value, step: Dim, weights: Value | None, length: Dim | None, onesided: bool) -> Value:
    """Transforms frames of `length` samples, which are `step` apart, each times the `weights`."""
    signal, parts = shaped("signal", x, [None] * 3), _parts(x)
    batch, samples, _ = signal.shape
    window = shaped("window", weights, [length]) if weights else None
    if window:
        length = window.shape[0]
    elif length is None:
        length = samples
    build.require(at_most(1, step), "the step between frames must be at least 1")
    build.require(at_most(1, length), "a frame needs at least one sample")
    build.require(at_most(length, samples), "the signal is shorter than a frame")
    frames = (samples - length) // step + 1
    bins = length // 2 + 1 if onesided else length

    def sample(item: Dim, frame: Dim, i: Dim, part: Dim) -> Expr:
        value = te.cast(signal[item, frame * step + i, part], _F64)
        return value * te.cast(window[i], _F64) if window else value

    found = _Signals((batch, frames), length, length, parts, sample).spectra(bins, 2)

    # The results are one list of frames, so a frame's number may run on into the next item.
    def element(row: Dim, i: Dim) -> Expr:
        return te.cast(found(Dim.of(0), row, i // 2, i % 2), x.dtype)

    y = te.compute([batch * frames, bins * 2], element)
    return build.reshape(build.compute("stft", y), [batch, frames, bins, 2])


def mel_weights(bands: Dim, length: Dim, rate: Dim, low: Value, high: Value, dtype: DType) -> Value:
    """Makes the matrix that takes a onesided spectrum to mel bands from `low` to `high` hertz."""
    build.require(at_most(1, rate), "the sample rate must be at least 1")
    lowest, highest = (te.cast(build.element(x, "an edge"), _F64) for x in (low, high))

    def corner(i: Dim) -> Expr:
        """Gives the bin of a corner of the triangles, which are evenly spaced in mels."""
        low, high = (call("log1p", hertz / 700) for hertz in (lowest, highest))
        hertz = 700 * call("expm1", low + real(i, _F64) * (high - low) / real(bands + 2, _F64))
        return call("floor", real(length + 1, _F64) * hertz / real(rate, _F64))

    corners = te.compute([bands + 2], corner, "corners")

    def weight(row: Dim, band: Dim) -> Expr:
        bin, (left, peak, right) = real(row, _F64), (corners[band + i] for i in range(3))
        foot = call("select", call("lt", bin, peak), left, right)
        slope = call("maximum", 1 - call("abs", bin - peak) / call("abs", foot - peak), 0)
        return te.cast(call("select", call("eq", bin, peak), 1, slope), dtype)

    return build.compute("mel_weights", te.compute([length // 2 + 1, bands], weight), checked=True)
