"""Convolution over any number of spatial axes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

from xdsl.dialects.builtin import I64, IntegerAttr
from xdsl.irdl import irdl_op_definition, prop_def
from xdsl.utils.exceptions import VerifyException

from anyshape.dialects import te
from anyshape.dialects.dim import Dim, DimsAttr, IntsAttr, at_most, equal, format_dims, minimum
from anyshape.dialects.dtypes import DType
from anyshape.dialects.primitives import PRIMITIVES
from anyshape.dialects.relax.rules import Requirements
from anyshape.dialects.relax.tensor_op import TensorOp, same_dtype, syntax
from anyshape.dialects.types import Dims, TensorType


@dataclass(frozen=True)
class _Slide:
    """How the kernel moves along one axis."""

    size: Dim
    taps: Dim
    stride: int
    dilation: int
    before: Dim
    after: Dim

    @property
    def count(self) -> Dim:
        span = (self.taps - 1) * self.dilation + 1
        return (self.size + self.before + self.after - span) // self.stride + 1


@irdl_op_definition
class ConvOp(TensorOp):
    """`%y = relax.conv %x, %w strides [2] dilations [1] pads [1, 1] groups 1 : (X, W) -> Y`

    X is `[batch, channels, ...]` and W `[filters, channels / groups, ...]`. `pads` counts the zeros
    before each spatial axis, then those after each. Integers of under 32 bits give i32.
    """

    name = "relax.conv"
    ARITY: ClassVar[int | None] = 2

    strides = prop_def(IntsAttr)
    dilations = prop_def(IntsAttr)
    pads = prop_def(DimsAttr)
    groups = prop_def(IntegerAttr[I64])

    assembly_format = syntax(
        "`strides` $strides `dilations` $dilations `pads` $pads `groups` $groups"
    )

    def _slides(self, x: Dims, w: Dims) -> list[_Slide]:
        rank, pads = len(x) - 2, self.pads.data
        strides, dilations = self.strides.data, self.dilations.data
        if rank < 1 or len(w) != len(x):
            raise VerifyException(f"cannot convolve {format_dims(x)} with {format_dims(w)}")
        if not len(strides) == len(dilations) == rank == len(pads) / 2:
            raise VerifyException("each spatial axis needs a stride, a dilation and two pads")
        if min(*strides, *dilations, self.groups.value.data) < 1:
            raise VerifyException("strides, dilations and groups must be positive")
        return list(map(_Slide, x[2:], w[2:], strides, dilations, pads[:rank], pads[rank:]))

    def shape_rule(self, rules: Requirements, *inputs: TensorType) -> TensorType:
        x, w = (item.shape for item in inputs)
        slides, groups = self._slides(x, w), self.groups.value.data
        dtype = PRIMITIVES["mul"].result([same_dtype(*inputs)] * 2)
        reason = f"cannot convolve {format_dims(x)} with {format_dims(w)}"
        reason += f" in {groups} groups" * (groups > 1)
        rules.same(x[1], w[1] * groups, reason)
        rules.require(equal(w[0] % groups, 0), reason)
        for slide in slides:
            rules.require(at_most(0, slide.count), reason)
        return TensorType.of(
            [x[0], w[0], *(slide.count for slide in slides)],
            DType.i32 if not dtype.is_float and dtype.size < 4 else dtype,
        )

    def define(self, result: TensorType, *inputs: te.Tensor) -> te.Tensor:
        (x, w), groups, dtype = inputs, self.groups.value.data, result.dtype.computed
        slides = self._slides(x.shape, w.shape)

        def element(image: Dim, out: Dim, *at: Dim) -> te.Expr:
            first = out // (w.shape[0] // groups) * w.shape[1] if groups > 1 else 0

            def term(channel: Dim, *taps: Dim) -> te.Expr:
                places, margins = list[Dim](), list[Dim]()
                for slide, index, tap in zip(slides, at, taps, strict=True):
                    place = index * slide.stride + tap * slide.dilation - slide.before
                    places.append(place)
                    margins += [place] * (slide.before != 0)
                    margins += [slide.size - 1 - place] * (slide.after != 0)
                value = te.cast(x[image, first + channel, *places], dtype)
                if margins:
                    value = te.When(at_most(0, minimum(*margins)), value, te.const(0, dtype))
                return value * te.cast(w[out, channel, *taps], dtype)

            return te.cast(te.reduce("sum", w.shape[1:], term), result.dtype)

        return te.compute(result.shape, element)
