"""Convolutions: plain, quantised, causal and transposed."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Unpack

from xdsl.utils.exceptions import VerifyException

from anyshape.dialects import relax, te
from anyshape.dialects.dim import Dim, DimsAttr, at_most, equal, format_dims, minimum, product
from anyshape.dialects.dtypes import DType
from anyshape.dialects.relax.elementwise import sigmoid
from anyshape.library.broadcasting import broadcast_reader
from anyshape.library.builder import build
from anyshape.library.checks import not_below, require_shape, shaped
from anyshape.library.creation import full
from anyshape.library.manipulation import concat
from anyshape.library.quantization import as_one_integer
from anyshape.library.scalars import sum_of
from anyshape.library.value import Value, scalar
from anyshape.library.windows import Sliding, Transposed, Window, spatial_sizes, transposed, windows

_MOST_UNEVEN_AXES = 5
"""Each doubles the number of convolutions that make a transposed one."""


def conv(
    x: Value, w: Value, bias: Value | None = None, groups: int = 1, **sliding: Unpack[Sliding]
) -> Value:
    """Convolves `[batch, channels, ...]` with weights of `[filters, channels / groups, ...]`."""
    found = windows(spatial_sizes(x.shape), w.shape[2:], sliding)
    return with_bias(_convolved(x, w, groups, found), bias)


def _convolved(x: Value, w: Value, groups: int, found: Sequence[Window]) -> Value:
    pads = DimsAttr.of([*(item.before for item in found), *(item.after for item in found)])
    steps, gaps = [item.stride for item in found], [item.dilation for item in found]
    return build.apply(relax.ConvOp, x, w, strides=steps, dilations=gaps, pads=pads, groups=groups)


def with_bias(y: Value, bias: Value | None) -> Value:
    """Adds one number to each channel."""
    if bias is None:
        return y
    offsets, sums = shaped("the bias", bias, [y.shape[1]]), build.tensor(y)
    return build.compute("bias", te.compute(sums.shape, lambda *at: sums[at] + offsets[at[1]]))


def less_zero_point(x: Value, zero_point: Value | None, axis: int) -> Value:
    """Subtracts a zero point from bytes, which gives the i16 that `conv` sums exactly in i32."""
    if x.dtype.is_float or x.dtype.size != 1:
        raise VerifyException(f"expected 8-bit integers, not {x.dtype}")
    zero_point = _along(zero_point or scalar(0, x.dtype), x, axis)
    return build.cast(x, DType.i16) - build.cast(zero_point, DType.i16)


def requantize(sums: Value, x_scale: Value, w_scale: Value, scale: Value, zero: Value) -> Value:
    """Quantises the integer sums of a convolution to the type of `zero`, and saturates."""
    y = build.cast(sums, DType.f32)
    x_scale, w_scale, scale, offset = (
        build.cast(_along(value, y, 1), DType.f32) for value in (x_scale, w_scale, scale, zero)
    )
    rounded = build.elementwise("round", y * (x_scale * w_scale / scale))
    return build.cast(rounded + offset, zero.dtype)


def _along(value: Value, x: Value, axis: int) -> Value:
    """Shapes one number, or one for each index of axis 0 or 1, to broadcast against `x`."""
    trailing = len(spatial_sizes(x.shape)) + 1 - axis
    broadcast_reader("a scale or a zero point", value, [x.shape[axis]])  # For its checks.
    if (value := as_one_integer(value)).type.count == 1:
        return value
    return build.reshape(value, [value.type.count] + [1] * trailing)


def causal_conv(
    x: Value,
    w: Value,
    bias: Value | None = None,
    state: Value | None = None,
    *,
    dilation: int = 1,
    silu: bool = False,
) -> tuple[Value, Value]:
    """Convolves each channel of a chunk after the samples in `state`, and gives the next state."""
    batch, channels, length = shaped("the input", x, [None] * 3).shape
    weights = shaped("the weight", w, [channels, 1, None])
    taps = weights.shape[2]
    build.require(at_most(1, taps), "the kernel is empty")
    kept = (taps - 1) * not_below("dilation", dilation, 1)
    offsets = bias and shaped("the bias", bias, [channels])
    state = state or full([batch, channels, kept], 0, x.dtype)
    require_shape("the past state", state, [batch, channels, kept])
    joined = concat([state, x], axis=2)
    samples = build.tensor(joined)

    def element(n: Dim, c: Dim, t: Dim) -> te.Expr:
        total = sum_of(taps, lambda k: weights[c, 0, k] * samples[n, c, t + k * dilation])
        total = total + offsets[c] if offsets else total
        return total * sigmoid(total) if silu else total

    y = build.compute("causal_conv", te.compute(x.shape, element))
    return y, build.window(joined, 2, length, kept)


@dataclass(frozen=True)
class _Phases:
    """Some phases of one axis of a transposed convolution, all with the same number of taps.

    Input `i` and tap `k` meet at output `i * stride + k * dilation`. The taps that meet at one
    output are `period` apart. So each phase, `k mod period`, is an ordinary convolution with only
    those taps, and the output interleaves the phases. Nothing is multiplied by an inserted zero.
    """

    common: int
    """The greatest common divisor of the stride and the dilation."""
    period: int
    spacing: int
    """The dilation of each phase's convolution."""
    first: Dim
    count: Dim
    taps: Dim

    @staticmethod
    def of(window: Window) -> list[_Phases]:
        common = math.gcd(window.stride, window.dilation)
        period, spacing = window.stride // common, window.dilation // common
        longer, taps = window.kernel % period, window.kernel // period
        kinds = [(Dim.of(0), longer, taps + 1), (longer, period - longer, taps)]
        return [_Phases(common, period, spacing, *kind) for kind in kinds if 0 not in kind[1:]]

    def source(self, output: Dim) -> tuple[Dim, Dim]:
        """The phase, counted from the first, and the place in it from which `output` comes."""
        step = output // self.common
        phase = step * pow(self.spacing, -1, self.period) % self.period
        place = step if self.spacing == 1 else step - phase * self.spacing
        return phase - self.first, place // self.period


def conv_transpose(
    x: Value, w: Value, bias: Value | None = None, groups: int = 1, **sliding: Unpack[Transposed]
) -> Value:
    """Spreads each pixel over a window, with weights of `[channels, filters / groups, ...]`."""
    found = transposed(spatial_sizes(x.shape), w.shape[2:], sliding)
    reason = f"cannot convolve {format_dims(x.shape)} with {format_dims(w.shape)}"
    build.require(equal(x.shape[1], w.shape[0]), reason)
    build.require(equal(w.shape[0] % not_below("groups", groups, 1), 0), reason)
    phases = list(map(_Phases.of, found))
    if sum(len(kinds) > 1 for kinds in phases) > _MOST_UNEVEN_AXES:
        raise VerifyException(f"over {_MOST_UNEVEN_AXES} strides do not divide the kernel's size")
    kinds = list(itertools.product(*phases))
    parts = [build.tensor(_phase_convolution(x, w, groups, kind)) for kind in kinds]
    filters = w.shape[1]

    def element(image: Dim, out: Dim, *at: Dim) -> te.Expr:
        """An output is in the part for which no margin is negative. If there is none, it is 0."""
        value: te.Expr = te.const(0, x.dtype)
        for kind, part in zip(kinds, parts, strict=True):
            channel = out // filters if groups > 1 else Dim.of(0)
            places, margins = list[Dim](), list[Dim]()
            for axis, index, window, size in zip(kind, at, found, part.shape[2:], strict=True):
                phase, place = axis.source(index + window.before)
                channel, places = channel * axis.count + phase, [*places, place]
                margins += [phase, axis.count - 1 - phase, place, size - 1 - place]
                margins.append(-((index + window.before) % axis.common))
            read = part[image, channel * filters + (out % filters if groups > 1 else out), *places]
            doubtful = [margin for margin in margins if margin.interval()[0] < 0]
            value = te.When(at_most(0, minimum(*doubtful)), read, value) if doubtful else read
        return value

    shape = [x.shape[0], filters * groups, *(window.size for window in found)]
    return with_bias(build.compute("interleave", te.compute(shape, element)), bias)


def _phase_convolution(x: Value, w: Value, groups: int, kind: Sequence[_Phases]) -> Value:
    """Computes all phases of one kind. The result's channels are `[groups, phases, filters]`."""
    weights = build.tensor(w)
    channels, filters = weights.shape[0] // groups, weights.shape[1]

    def element(out: Dim, channel: Dim, *taps: Dim) -> te.Expr:
        rest, at = out // filters, list[Dim]()
        for axis, tap in zip(reversed(kind), reversed(taps), strict=True):
            # A phase takes the kernel's taps in reverse.
            at.insert(0, axis.first + rest % axis.count + (axis.taps - 1 - tap) * axis.period)
            rest //= axis.count
        return weights[(rest * channels if groups > 1 else 0) + channel, out % filters, *at]

    outputs = product([groups, *(axis.count for axis in kind), filters])
    phased = te.compute([outputs, channels, *(axis.taps for axis in kind)], element)
    found: list[Window] = []
    for axis, size in zip(kind, x.shape[2:], strict=True):
        pad = (axis.taps - 1) * axis.spacing
        found.append(Window(size, axis.taps, 1, axis.spacing, pad, pad))
    return _convolved(x, build.compute("phases", phased), groups, found)
