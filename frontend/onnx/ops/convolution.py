"""Convolutions: plain, transposed and quantised. Each comes down to `relax.conv`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product as combinations

from xdsl.utils.exceptions import VerifyException

from anyshape.dialects import relax, te
from anyshape.dialects.dim import (
    Dim,
    DimsAttr,
    at_most,
    equal,
    format_dims,
    maximum,
    minimum,
    product,
)
from anyshape.dialects.dtypes import DType
from anyshape.frontend.onnx.node import Node, converts
from anyshape.frontend.onnx.values import Value, scalar
from anyshape.frontend.onnx.windows import auto_pad, per_axis, spatial_sizes, split_padding, windows

_MOST_UNEVEN_AXES = 5
"""Each doubles the number of convolutions that make a transposed one."""


@converts("Conv", in_f32=True)
def _conv(node: Node) -> Value:
    return _with_bias(node, _convolved(node, *node.inputs[:2]), node.optional(2))


@converts("ConvInteger")
def _conv_integer(node: Node) -> Value:
    x, w = node.inputs[:2]
    return _convolved(
        node, _centred(node, x, node.optional(2), 1), _centred(node, w, node.optional(3), 0)
    )


@converts("QLinearConv")
def _qlinear_conv(node: Node) -> Value:
    x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero = node.inputs[:8]
    build = node.build
    sums = _convolved(node, _centred(node, x, x_zero, 1), _centred(node, w, w_zero, 0))
    y = build.cast(_with_bias(node, sums, node.optional(8)), DType.f32)
    x_scale, w_scale, y_scale, zero = (
        build.cast(_along(node, value, y, 1), DType.f32)
        for value in (x_scale, w_scale, y_scale, y_zero)
    )
    scale = build.elementwise("div", build.elementwise("mul", x_scale, w_scale), y_scale)
    y = build.elementwise("round", build.elementwise("mul", y, scale))
    # The cast saturates.
    return build.cast(build.elementwise("add", y, zero), y_zero.dtype)


def _convolved(node: Node, x: Value, w: Value) -> Value:
    found = windows(node, spatial_sizes(x.shape), _kernel_shape(node, x, w))
    return node.build.apply(
        relax.ConvOp,
        x,
        w,
        strides=[window.stride for window in found],
        dilations=[window.dilation for window in found],
        pads=DimsAttr.of([*(item.before for item in found), *(item.after for item in found)]),
        groups=_groups(node),
    )


def _groups(node: Node) -> int:
    if (groups := node.attributes.get("group", 1)) < 1:
        raise VerifyException(f"group must be at least 1, but is {groups}")
    return groups


def _kernel_shape(node: Node, x: Value, w: Value) -> Sequence[Dim]:
    if len(w.shape) != len(x.shape):
        raise VerifyException(f"cannot convolve {format_dims(x.shape)} with {format_dims(w.shape)}")
    if node.attributes.get("kernel_shape"):
        stated = per_axis(node, "kernel_shape", len(w.shape) - 2, least=1)
        for size, real in zip(stated, w.shape[2:], strict=True):
            node.build.require(equal(real, size), f"the weights do not have kernel_shape {stated}")
    return w.shape[2:]


def _along(node: Node, value: Value, x: Value, axis: int) -> Value:
    """One number, or one for each index of `axis`, shaped to broadcast against `x`."""
    if len(value.shape) > 1:
        raise VerifyException(f"expected a scalar or a vector, not {format_dims(value.shape)}")
    if value.type.count == 1:
        return value
    return node.build.reshape(value, [value.type.count] + [1] * (len(x.shape) - axis - 1))


def _centred(node: Node, x: Value, zero: Value | None, axis: int) -> Value:
    """The difference of two bytes fits 16 bits."""
    if x.dtype.is_float or x.dtype.size != 1:
        raise VerifyException(f"expected 8-bit integers, not {x.dtype}")
    zero = _along(node, zero or scalar(0, x.dtype), x, axis)
    return node.build.elementwise("sub", *(node.build.cast(v, DType.i16) for v in (x, zero)))


def _with_bias(node: Node, y: Value, bias: Value | None) -> Value:
    if bias is None:
        return y
    if len(bias.shape) != 1 or bias.dtype is not y.dtype:
        raise VerifyException(f"the bias must be a vector of {y.dtype}, not {bias.type}")
    node.build.require(equal(bias.shape[0], y.shape[1]), "each filter needs one bias")
    sums, offsets = node.build.tensor(y), node.build.tensor(bias)
    biased = te.compute(sums.shape, lambda *at: sums[at] + offsets[at[1]])
    return node.build.compute(biased, "bias", in_bounds=True)


@dataclass(frozen=True)
class _Phases:
    """Some phases of one axis of a transposed convolution, all with the same number of taps.

    Input `i` and tap `k` meet at output `i * stride + k * dilation`. The taps that meet at one
    output are `period` apart. So each phase, `k mod period`, is an ordinary convolution with only
    those taps, and the output interleaves the phases. Nothing is multiplied by an inserted zero.
    """

    stride: int
    dilation: int
    first: Dim
    count: Dim
    taps: Dim

    @staticmethod
    def of(kernel: Dim, stride: int, dilation: int) -> list[_Phases]:
        period = stride // math.gcd(stride, dilation)
        longer, taps = kernel % period, kernel // period
        kinds = [(Dim.of(0), longer, taps + 1), (longer, period - longer, taps)]
        return [_Phases(stride, dilation, *kind) for kind in kinds if 0 not in kind[1:]]

    @property
    def common(self) -> int:
        return math.gcd(self.stride, self.dilation)

    @property
    def period(self) -> int:
        return self.stride // self.common

    @property
    def spacing(self) -> int:
        """The dilation of each phase's convolution."""
        return self.dilation // self.common

    def tap(self, phase: Dim, tap: Dim) -> Dim:
        """Which of the kernel's taps that is. They come in reverse."""
        return self.first + phase + (self.taps - 1 - tap) * self.period

    def source(self, output: Dim) -> tuple[Dim, Dim]:
        """The phase, counted from the first, and the place in it from which `output` comes."""
        step = output // self.common
        phase = step * pow(self.spacing, -1, self.period) % self.period
        place = step if self.spacing == 1 else step - phase * self.spacing
        return phase - self.first, place // self.period


@converts("ConvTranspose", in_f32=True)
def _conv_transpose(node: Node) -> Value:
    (x, w), build, groups = node.inputs[:2], node.build, _groups(node)
    rank, kernel = len(spatial_sizes(x.shape)), _kernel_shape(node, x, w)
    strides, dilations = (per_axis(node, name, rank, least=1) for name in ("strides", "dilations"))
    reason = f"cannot convolve {format_dims(x.shape)} with {format_dims(w.shape)}"
    build.require(equal(x.shape[1], w.shape[0]), reason)
    build.require(equal(w.shape[0] % groups, 0), reason)
    befores, sizes = _cropping(node, x.shape[2:], kernel, strides, dilations)
    phases = list(map(_Phases.of, kernel, strides, dilations))
    if sum(len(kinds) > 1 for kinds in phases) > _MOST_UNEVEN_AXES:
        raise VerifyException(f"over {_MOST_UNEVEN_AXES} strides do not divide the kernel's size")
    kinds = list(combinations(*phases))
    parts = [build.tensor(_phase_convolution(node, x, w, kind)) for kind in kinds]
    filters = w.shape[1]

    def element(image: Dim, out: Dim, *at: Dim) -> te.Expr:
        value: te.Expr = te.const(0, x.dtype)
        for kind, part in zip(kinds, parts, strict=True):
            channel = out // filters if groups > 1 else Dim.of(0)
            places, margins = list[Dim](), list[Dim]()
            for axis, index, before, size in zip(kind, at, befores, part.shape[2:], strict=True):
                phase, place = axis.source(index + before)
                channel, places = channel * axis.count + phase, [*places, place]
                margins += [phase, axis.count - 1 - phase, place, size - 1 - place]
                margins.append(-((index + before) % axis.common))
            found = part[image, channel * filters + (out % filters if groups > 1 else out), *places]
            doubtful = [margin for margin in margins if margin.interval()[0] < 0]
            value = te.When(at_most(0, minimum(*doubtful)), found, value) if doubtful else found
        return value

    interleaved = te.compute([x.shape[0], filters * groups, *sizes], element)
    y = build.compute(interleaved, "interleave", in_bounds=True)
    return _with_bias(node, y, node.optional(2))


def _cropping(
    node: Node,
    sizes: Sequence[Dim],
    kernel: Sequence[Dim],
    strides: list[int],
    dilations: list[int],
) -> tuple[list[Dim], list[Dim]]:
    """How much of the full result is cut from the start of each axis, and how much is kept."""
    rank, mode = len(sizes), auto_pad(node)
    pads, extra = per_axis(node, "pads", 2 * rank, 0), per_axis(node, "output_padding", rank, 0)
    asked: list[int] = node.attributes.get("output_shape", [])[-rank:]
    if 0 < len(asked) < rank:
        raise VerifyException(f"output_shape has {len(asked)} entries, expected {rank}")
    befores, kept = list[Dim](), list[Dim]()
    for axis, (size, taps, stride) in enumerate(zip(sizes, kernel, strides, strict=True)):
        full = (size - 1) * stride + (taps - 1) * dilations[axis] + 1 + extra[axis]
        if asked or mode.startswith("SAME"):
            length = Dim.of(asked[axis]) if asked else size * stride
            before = split_padding(maximum(full - length, 0), mode)[0]
        elif mode == "VALID":
            before, length = Dim.of(0), full
        else:
            before, length = Dim.of(pads[axis]), full - pads[axis] - pads[rank + axis]
        node.build.require(at_most(0, length), f"the output has a negative size on axis {axis + 2}")
        befores.append(before)
        kept.append(length)
    return befores, kept


def _phase_convolution(node: Node, x: Value, w: Value, kind: Sequence[_Phases]) -> Value:
    """Its channels are the groups, in them the phases, and in those the filters."""
    build, groups, weights = node.build, _groups(node), node.build.tensor(w)
    channels, filters = weights.shape[0] // groups, weights.shape[1]

    def element(out: Dim, channel: Dim, *taps: Dim) -> te.Expr:
        rest, at = out // filters, list[Dim]()
        for axis, tap in zip(reversed(kind), reversed(taps), strict=True):
            rest, at = rest // axis.count, [axis.tap(rest % axis.count, tap), *at]
        return weights[(rest * channels if groups > 1 else 0) + channel, out % filters, *at]

    outputs = product([groups, *(axis.count for axis in kind), filters])
    phased = te.compute([outputs, channels, *(axis.taps for axis in kind)], element)
    return build.apply(
        relax.ConvOp,
        x,
        build.compute(phased, "phases", in_bounds=True),
        strides=[1] * len(kind),
        dilations=[axis.spacing for axis in kind],
        pads=DimsAttr.of([(axis.taps - 1) * axis.spacing for axis in kind] * 2),
        groups=groups,
    )
