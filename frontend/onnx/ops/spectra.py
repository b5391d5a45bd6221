"""Fourier transforms, as matrix products in f64 against a table of the roots of unity.

A signal is first laid out as rows, with each number's parts side by side. Then each part of each
bin is one real sum over its row, which is the form that the GEMM schedule takes.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from xdsl.utils.exceptions import VerifyException

from anyshape.dialects import te
from anyshape.dialects.dim import Dim, at_most, ceil_div, equal, maximum, minimum, product, total
from anyshape.dialects.dtypes import DType
from anyshape.dialects.te import Expr, call
from anyshape.frontend.onnx.arguments import named_type
from anyshape.frontend.onnx.node import Node, converts
from anyshape.library.builder import build
from anyshape.library.checks import one_number, shaped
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
        """In steps of a quarter of the first root, so that a sine is a later cosine."""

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
        """One `part` of the sum of `count` numbers, each times that `power` of the first root."""

        def rotated(k: Dim) -> Expr:
            # An imaginary part is a quarter turn ahead, and `length` steps make a quarter turn.
            steps = 4 * self.sign * power(k // parts) + (k % parts - part) * self.length
            return term(k) * self._cosines[steps % (4 * self.length)]

        return te.reduce("sum", [count * parts], rotated)

    def of(self, rows: te.Tensor, count: Dim, parts: Dim, bins: Dim, gives: int) -> te.Tensor:
        """From rows of `count` numbers in `parts` to rows of `bins` numbers in `gives` parts."""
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
        """Cooley and Tukey's split: sample `b * j + r`, and bin `k + a * q`."""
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


def _parts(node: Node, signal: Value) -> Dim:
    if len(signal.shape) < 2:
        raise VerifyException("a signal needs an axis of samples and one of parts")
    reason = "the last axis of a signal has size 1 if it is real, and 2 if it is complex"
    build.require(at_most(1, signal.shape[-1]), reason)
    build.require(at_most(signal.shape[-1], 2), reason)
    return signal.shape[-1]


def _dft_axis(node: Node, rank: int) -> Dim:
    given = node.optional(2)
    default = node.attributes.get("axis", 1) if node.opset < 20 else -2
    axis = one_number("axis", given, signed=True) if given else Dim.of(default)
    for condition in (at_most(-rank, axis), at_most(maximum(axis, axis % rank), rank - 2)):
        build.require(condition, f"axis must be from {-rank} to -2, or from 0 to {rank - 2}")
    return axis % rank


@converts("DFT", since=17)
def _dft(node: Node) -> Value:
    x = node.inputs[0]
    parts, shape = _parts(node, x), x.shape[:-1]
    is_inverse, onesided = (bool(node.attributes.get(name)) for name in ("inverse", "onesided"))
    to_real = is_inverse and onesided
    # The axis may be known only at run time, so it chooses among sizes by factors of 0 and 1.
    axis = _dft_axis(node, len(x.shape))
    before = [minimum(maximum(axis - i, 0), 1) for i in range(len(shape))]
    after = [minimum(maximum(i - axis, 0), 1) for i in range(len(shape))]
    chosen = [1 - a - b for a, b in zip(before, after, strict=True)]
    outer, inner = (_product_of(shape, flags) for flags in (before, after))
    samples = total(flag * size for flag, size in zip(chosen, shape, strict=True))
    if axis.constant is None:
        outer, samples, inner = build.named([outer, samples, inner])
    length = 2 * (samples - 1) if to_real else samples
    if given := node.optional(1):
        length = one_number("dft_length", given)
    build.require(at_most(1, length), "a transform needs a length of at least 1")
    if onesided:
        build.require(equal(parts, 1 + is_inverse), "a onesided transform is of a real signal")
        parts = Dim.of(1 + is_inverse)
    half = length // 2 + 1
    count = minimum(samples, half if to_real else length)
    bins = half if onesided and not is_inverse else length
    gives = 1 if to_real else 2
    signal = build.tensor(build.reshape(x, [outer, samples, inner, parts]))

    def sample(row: Dim, k: Dim) -> Expr:
        value = te.cast(signal[row // inner, k // parts, row % inner, k % parts], _F64)
        if to_real:
            # Each bin stands for its mirror image too, unless it is its own.
            value = te.When(equal(2 * (k // parts) % length, 0), value, 2 * value)
        return value / real(length, _F64) if is_inverse else value

    rows = te.compute([outer * inner, count * parts], sample, "signal")
    found = _Transform(length, 1 if is_inverse else -1).of(rows, count, parts, bins, gives)

    def element(o: Dim, bin: Dim, i: Dim, part: Dim) -> Expr:
        return te.cast(found[o * inner + i, bin * gives + part], x.dtype)

    y = te.compute([outer, bins, inner, gives], element)
    sizes = [size + flag * (bins - size) for flag, size in zip(chosen, shape, strict=True)]
    sizes = sizes if axis.constant is not None else build.named(sizes)
    return build.reshape(build.compute("dft", y), [*sizes, gives])


def _product_of(sizes: Sequence[Dim], flags: Sequence[Dim]) -> Dim:
    return product(1 + flag * (size - 1) for flag, size in zip(flags, sizes, strict=True))


@converts("STFT", since=17)
def _stft(node: Node) -> Value:
    x = node.inputs[0]
    if len(x.shape) == 2:  # torch exports a real signal without its axis of parts.
        x = build.reshape(x, [*x.shape, 1])
    signal, parts = shaped("signal", x, [None] * 3), _parts(node, x)
    batch, samples, _ = signal.shape
    step = one_number("frame_step", node.inputs[1])
    weights, given_length = node.optional(2), node.optional(3)
    length = one_number("frame_length", given_length) if given_length else None
    window = shaped("window", weights, [length]) if weights else None
    if window:
        length = window.shape[0]
    elif length is None:
        length = samples
    build.require(at_most(1, step), "frame_step must be at least 1")
    build.require(at_most(1, length), "a frame needs at least one sample")
    build.require(at_most(length, samples), "the signal is shorter than a frame")
    frames = (samples - length) // step + 1
    bins = length // 2 + 1 if node.attributes.get("onesided", 1) else length

    def sample(row: Dim, k: Dim) -> Expr:
        value = te.cast(signal[row // frames, row % frames * step + k // parts, k % parts], _F64)
        return value * te.cast(window[k // parts], _F64) if window else value

    rows = te.compute([batch * frames, length * parts], sample, "frames")
    found = _Transform(length, -1).of(rows, length, parts, bins, 2)
    y = te.compute(found.shape, lambda *at: te.cast(found[at], x.dtype))
    return build.reshape(build.compute("stft", y), [batch, frames, bins, 2])


@converts("MelWeightMatrix", since=17)
def _mel_weight_matrix(node: Node) -> Value:
    bands = one_number("num_mel_bins", node.inputs[0])
    length = one_number("dft_length", node.inputs[1])
    rate = one_number("sample_rate", node.inputs[2])
    build.require(at_most(1, rate), "sample_rate must be at least 1")
    lowest, highest = (te.cast(build.element(x, "an edge"), _F64) for x in node.inputs[3:])
    dtype = named_type(node, "output_datatype", DType.f32)

    def corner(i: Dim) -> Expr:
        """The bin of each corner of the triangles, which are evenly spaced in mels."""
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
