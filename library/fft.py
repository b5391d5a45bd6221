"""Fourier transforms, as matrix products in f64 against a table of the roots of unity.

A signal is first laid out as rows, with each number's parts side by side. Then each part of each
bin is one real sum over its row, which is the form that the GEMM schedule takes.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from xdsl.utils.exceptions import VerifyException

from anyshape.dialects import te
from anyshape.dialects.dim import Dim, at_most, ceil_div, equal, maximum, minimum, product, total
from anyshape.dialects.dtypes import DType
from anyshape.dialects.te import Expr, call
from anyshape.library.builder import build
from anyshape.library.checks import shaped
from anyshape.library.scalars import real
from anyshape.library.value import Value

_F64 = DType.f64
_LONGEST_UNSPLIT = 512
"""A longer transform of a known length `a * b` is two shorter ones, of `a` and of `b`."""
_LARGEST_FACTOR = 1 << 16


@dataclass(frozen=True)
class _Transform:
    """Complex numbers lie along an axis as pairs. `parts` is 2 for those, and 1 for real ones."""

    length: Dim
    sign: int

    @cached_property
    def _cosines(self) -> te.Tensor:
        """Tabulates cosines in steps of a quarter of the first root, so a sine is a later one."""

        def cosine(step: Dim) -> Expr:
            return call("cos", real(step, _F64) * (math.pi / 2) / real(self.length, _F64))

        return te.compute([4 * self.length], cosine, "cosines")

    def _sum(
        self,
        count: Dim,
        parts: Dim,
        term: Callable[[Dim], Expr],
        power: Callable[[Dim], Dim],
        part: Dim,
    ) -> Expr:
        """Sums one `part` of `count` numbers, each times that `power` of the first root."""

        def rotated(k: Dim) -> Expr:
            # An imaginary part is a right angle ahead, and `length` steps make a right angle.
            steps = 4 * self.sign * power(k // parts) + (k % parts - part) * self.length
            return term(k) * self._cosines[steps % (4 * self.length)]

        return te.reduce("sum", [count * parts], rotated)

    def of(self, rows: te.Tensor, count: Dim, parts: Dim, bins: Dim, gives: int) -> te.Tensor:
        """Takes rows of `count` numbers in `parts` to rows of `bins` numbers in `gives` parts."""
        known = self.length.constant or 0
        largest = min(math.isqrt(known), _LARGEST_FACTOR)
        factor = next((a for a in range(largest, 1, -1) if known % a == 0), None)
        if factor and known > _LONGEST_UNSPLIT:
            return self._in_two_steps(rows, count, parts, bins, gives, factor)

        def element(row: Dim, i: Dim) -> Expr:
            bin, part = i // gives, i % gives
            return self._sum(count, parts, lambda k: rows[row, k], lambda j: j * bin, part)

        return te.compute([rows.shape[0], bins * gives], element, "fourier")

    def _in_two_steps(
        self, rows: te.Tensor, count: Dim, parts: Dim, bins: Dim, gives: int, a: int
    ) -> te.Tensor:
        """Splits as Cooley and Tukey do, by sample `b * j + r`, and bin `k + a * q`."""
        b, two = self.length // a, Dim.of(2)

        def first(row: Dim, r: Dim, i: Dim) -> Expr:
            def sample(k: Dim) -> Expr:
                at = (k // parts * b + r) * parts + k % parts
                return te.When(at_most(at + 1, count * parts), rows[row, at], te.const(0, _F64))

            return self._sum(Dim.of(a), parts, sample, lambda j: j * b * (i // 2), i % 2)

        short = te.compute([rows.shape[0], b, 2 * a], first, "fourier")

        def second(k: Dim, row: Dim, i: Dim) -> Expr:
            def sample(r: Dim) -> Expr:
                return short[row, r // 2, 2 * k + r % 2]

            return self._sum(b, two, sample, lambda r: r * (k + a * (i // gives)), i % gives)

        long = te.compute([a, rows.shape[0], ceil_div(bins, a) * gives], second, "fourier")

        def in_order(row: Dim, i: Dim) -> Expr:
            return long[i // gives % a, row, i // gives // a * gives + i % gives]

        return te.compute([rows.shape[0], bins * gives], in_order)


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

    def sample(row: Dim, k: Dim) -> Expr:
        value = te.cast(signal[row // inner, k // parts, row % inner, k % parts], _F64)
        if to_real:
            # Each bin stands for its mirror image too, unless it is its own.
            value = te.When(equal(2 * (k // parts) % length, 0), value, 2 * value)
        return value / real(length, _F64) if inverse else value

    rows = te.compute([outer * inner, count * parts], sample, "signal")
    found = _Transform(length, 1 if inverse else -1).of(rows, count, parts, bins, gives)

    def element(o: Dim, bin: Dim, i: Dim, part: Dim) -> Expr:
        return te.cast(found[o * inner + i, bin * gives + part], x.dtype)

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

    def sample(row: Dim, k: Dim) -> Expr:
        value = te.cast(signal[row // frames, row % frames * step + k // parts, k % parts], _F64)
        return value * te.cast(window[k // parts], _F64) if window else value

    rows = te.compute([batch * frames, length * parts], sample, "frames")
    found = _Transform(length, -1).of(rows, length, parts, bins, 2)
    y = te.compute(found.shape, lambda *at: te.cast(found[at], x.dtype))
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
