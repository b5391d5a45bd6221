"""Reads Resize's scales, sizes and roi: by how much each axis is stretched."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np
from xdsl.utils.exceptions import VerifyException

from anyshape.dialects import te
from anyshape.dialects.dim import Dim, at_most, ceil_div, equal, maximum, minimum
from anyshape.dialects.dtypes import DType
from anyshape.dialects.primitives import REDUCERS, identity
from anyshape.dialects.relax.rules import normalized_axes
from anyshape.dialects.te import Expr, call
from anyshape.frontend.onnx.arguments import choice
from anyshape.frontend.onnx.node import Node
from anyshape.library.builder import build
from anyshape.library.checks import shaped, size_list
from anyshape.library.scalars import real
from anyshape.library.value import Value, scalar, vector

_POLICIES = {"stretch": None, "not_larger": "min", "not_smaller": "max"}
"""The reduction that picks one scale for all axes."""
_FINEST_EXACT_SCALE = 64
"""A scale that is a multiple of one over this gives a size that stays an expression."""


@dataclass(frozen=True)
class Stretch:
    axis: int
    old: Dim
    new: Dim
    scale: Expr
    """Not always `new / old`, because `new` is rounded. Coordinates are computed in its type."""
    roi: tuple[Expr, ...] = ()
    """The start and the end of the part that is read, from 0 to 1."""

    @property
    def repeats(self) -> int:
        """The scale if it is known to be whole, and otherwise 0."""
        known = self.scale.value if isinstance(self.scale, te.Const) else 0
        return 0 if known % 1 else int(known)

    @property
    def shrinks(self) -> bool:
        """Whether it is known to."""
        is_small = isinstance(self.scale, te.Const) and self.scale.value < 1
        return is_small or (self.old - self.new).interval()[0] > 0

    def in_the_input(self, length: Dim) -> Dim:
        """At least `length / scale`. The scale is no less than `(new - 1/2) / old`."""
        if self.repeats:
            return length
        return ceil_div(2 * length * self.old, maximum(2 * self.new - 1, 1))


def stretches(node: Node, with_roi: bool) -> list[Stretch]:
    """One for each axis that may change."""
    x = node.inputs[0]
    shape = build.tensor(x).shape
    axes = normalized_axes(node.attributes.get("axes") or range(len(shape)), len(shape))
    # ONNX Runtime's coordinates are f32, and the nearest mode shows how they were rounded.
    dtype = DType.f64 if x.dtype is DType.f64 else DType.f32
    scales, sizes = _scales_and_sizes(node)
    old = [shape[axis] for axis in axes]
    if sizes is not None:
        pairs = _by_sizes(node, old, sizes, dtype)
    elif scales is not None:
        pairs = _by_scales(node, old, scales, dtype)
    else:
        raise VerifyException("neither scales nor sizes are given")
    found = [Stretch(axis, shape[axis], *pair) for axis, pair in zip(axes, pairs, strict=True)]
    if with_roi:
        if (given := node.optional(1)) is None:
            raise VerifyException("tf_crop_and_resize needs a roi")
        roi = [te.cast(number, dtype) for number in _numbers(node, "roi", given, 2 * len(axes))]
        found = [replace(s, roi=(roi[i], roi[len(axes) + i])) for i, s in enumerate(found)]
    return [stretch for stretch in found if stretch.repeats != 1 or stretch.roi]


def _scales_and_sizes(node: Node) -> Sequence[Value | None]:
    if "scales" in node.attributes:
        return Value.of(np.array(node.attributes["scales"], np.float32)), None
    if node.opset < 11 or node.op_type == "Upsample":
        return node.optional(1), None
    # Before opset 13, the one that is not meant is there but empty.
    scales, sizes = (v if v and v.type.count != 0 else None for v in map(node.optional, (2, 3)))
    if scales and sizes and scales.type.count.constant:
        raise VerifyException("only one of scales and sizes may be given")
    return scales, sizes


def _numbers(node: Node, what: str, value: Value, count: int) -> list[Expr]:
    tensor = shaped(what, value, [count])
    if (known := value.array) is not None:
        return [te.const(number, value.dtype) for number in known.tolist()]
    return [tensor[position] for position in range(count)]


def _by_scales(node: Node, old: list[Dim], given: Value, dtype: DType) -> list[tuple[Dim, Expr]]:
    reason = "a scale must be a positive number"
    if given.dtype is not DType.f32:
        raise VerifyException(f"scales holds {given.dtype}, not f32")
    scales = _numbers(node, "scales", given, len(old))
    known = [scale.value for scale in scales if isinstance(scale, te.Const)]
    if not known:
        build.require_true(build.elementwise("lt", scalar(0, given.dtype), given), reason)
        new = _computed_sizes(node, old, lambda i, size: size * build.tensor(given)[i])
        return [(size, te.cast(scale, dtype)) for size, scale in zip(new, scales, strict=True)]
    if not all(0 < scale < 2**31 for scale in known):
        raise VerifyException(f"{reason} below 2**31, but scales is {known}")
    return [
        (_scaled(node, size, scale), te.const(scale, dtype))
        for size, scale in zip(old, known, strict=True)
    ]


def _scaled(node: Node, size: Dim, scale: float) -> Dim:
    """`floor(size * scale)`, with the product in f32: 0.7 of 10 is 7, not 6."""
    numerator, denominator = scale.as_integer_ratio()
    if denominator <= _FINEST_EXACT_SCALE:
        return size * numerator // denominator
    if size.constant is not None:
        return Dim.of(int(np.float32(size.constant) * np.float32(scale)))
    return _computed_sizes(node, [size], lambda _, old: old * scale)[0]


def _by_sizes(node: Node, old: list[Dim], given: Value, dtype: DType) -> list[tuple[Dim, Expr]]:
    new = size_list("sizes", given, len(old))
    scales: list[Expr] = []
    for before, after in zip(old, new, strict=True):
        ratio = Dim.of(1) if after == before else after.divided_exactly(before)
        if ratio is None:
            build.require(at_most(minimum(after, 1), before), "an empty axis cannot grow")
        whole = None if ratio is None else ratio.constant
        scales.append(real(whole, dtype) if whole else real(after, dtype) / real(before, dtype))
    if pick := _POLICIES[choice(node, "keep_aspect_ratio_policy", _POLICIES, "stretch")]:
        # An empty axis stays so at any scale, so it has no say.
        neutral = te.const(identity(pick, dtype), dtype)
        asked = (te.When(equal(n, 0), neutral, s) for n, s in zip(old, scales, strict=True))
        common = reduce(partial(call, REDUCERS[pick]), asked)
        new = _computed_sizes(node, old, lambda _, size: size * te.cast(common, DType.f32) + 0.5)
        scales = [common] * len(old)
    return list(zip(new, scales, strict=True))


def _computed_sizes(node: Node, old: list[Dim], new: Callable[[Dim, Expr], Expr]) -> list[Dim]:
    """Symbols for `new` of each position and size, rounded down at run time."""
    sizes = build.tensor(vector(old))

    def size(position: Dim) -> Expr:
        return te.cast(new(position, te.cast(sizes[position], DType.f32)), DType.i64)

    found = te.compute([len(old)], size)
    return build.compute("sizes", found).dims("a new size", signed=False)
