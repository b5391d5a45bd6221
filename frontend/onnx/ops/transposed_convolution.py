"""ConvTranspose, as a few ordinary convolutions whose results are interleaved."""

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
from anyshape.frontend.onnx.arguments import integer, integers
from anyshape.frontend.onnx.node import Node, converts
from anyshape.frontend.onnx.ops.convolution import kernel_shape, with_bias
from anyshape.frontend.onnx.windows import auto_pad, spatial_sizes, split_padding
from anyshape.library.builder import build
from anyshape.library.value import Value

_MOST_UNEVEN_AXES = 5
"""Each doubles the number of convolutions that make a transposed one."""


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


@converts("ConvTranspose")
def _conv_transpose(node: Node) -> Value:
    (x, w), groups = node.inputs[:2], integer(node, "group", least=1)
    rank, kernel = len(spatial_sizes(x.shape)), kernel_shape(node, x, w)
    strides, dilations = (integers(node, name, rank, least=1) for name in ("strides", "dilations"))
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
        """An output is in the part for which no margin is negative. If there is none, it is 0."""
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
    y = build.compute("interleave", interleaved)
    return with_bias(node, y, node.optional(2))


def _cropping(
    node: Node,
    sizes: Sequence[Dim],
    kernel: Sequence[Dim],
    strides: list[int],
    dilations: list[int],
) -> tuple[list[Dim], list[Dim]]:
    """How much of the full result is cut from the start of each axis, and how much is kept."""
    rank, mode = len(sizes), auto_pad(node)
    pads, extra = integers(node, "pads", 2 * rank, 0), integers(node, "output_padding", rank, 0)
    asked: list[int] = node.attributes.get("output_shape", [])[-rank:]
    if 0 < len(asked) < rank:
        raise VerifyException(f"output_shape has {len(asked)} entries, expected {rank}")
    befores: list[Dim] = []
    kept: list[Dim] = []
    for axis, (size, taps, stride) in enumerate(zip(sizes, kernel, strides, strict=True)):
        full = (size - 1) * stride + (taps - 1) * dilations[axis] + 1 + extra[axis]
        if asked or mode.startswith("SAME"):
            length = Dim.of(asked[axis]) if asked else size * stride
            before = split_padding(maximum(full - length, 0), mode)[0]
        elif mode == "VALID":
            before, length = Dim.of(0), full
        else:
            before, length = Dim.of(pads[axis]), full - pads[axis] - pads[rank + axis]
        build.require(at_most(0, length), f"the output has a negative size on axis {axis + 2}")
        befores.append(before)
        kept.append(length)
    return befores, kept


def _phase_convolution(node: Node, x: Value, w: Value, kind: Sequence[_Phases]) -> Value:
    """Its channels are the groups, in them the phases, and in those the filters."""
    groups, weights = integer(node, "group", least=1), build.tensor(w)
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
        build.compute("phases", phased),
        strides=[1] * len(kind),
        dilations=[axis.spacing for axis in kind],
        pads=DimsAttr.of([(axis.taps - 1) * axis.spacing for axis in kind] * 2),
        groups=groups,
    )
