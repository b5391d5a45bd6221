"""Resizing, one axis at a time.

For each axis, two small tables say which elements make each output, and with what weights.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import TypeVar

import numpy as np
from xdsl.utils.exceptions import VerifyException

from anyshape.dialects import te
from anyshape.dialects.dim import Dim, DimLike, at_most, ceil_div, equal, maximum, minimum
from anyshape.dialects.dtypes import DType
from anyshape.dialects.primitives import REDUCERS, identity
from anyshape.dialects.relax.reductions import reduced
from anyshape.dialects.relax.rules import normalized_axes
from anyshape.dialects.te import Expr, call
from anyshape.dialects.te.inline import definition
from anyshape.dialects.te.lookups import take
from anyshape.library import sampling
from anyshape.library.builder import build
from anyshape.library.checks import one_of, shaped
from anyshape.library.scalars import between, real, sum_of
from anyshape.library.value import Value, vector

_T = TypeVar("_T")
_FITS = {"not_larger": "min", "not_smaller": "max"}
"""The reduction that picks one scale for all axes."""
_FINEST_EXACT_SCALE = 64
"""A scale that is a multiple of one over this gives a size that stays an expression."""


@dataclass(frozen=True)
class _Scaling:
    axis: int
    old: Dim
    new: Dim
    scale: Expr
    """Not always `new / old`, because `new` is rounded. Coordinates are computed in its type."""
    coordinates: str
    roi: Sequence[Expr]
    """The start and the end of the part that is read, from 0 to 1. It is empty for all."""
    step: Expr | None = None
    """If there is one, coordinates are multiplied by it, which rounds otherwise than a division."""

    def unscaled(self, coordinate: Expr) -> Expr:
        return coordinate / self.scale if self.step is None else coordinate * self.step

    @property
    def repeats(self) -> int:
        """The scale if it is known to be whole, and otherwise 0."""
        known = self.scale.value if isinstance(self.scale, te.Const) else 0
        return 0 if known % 1 or self.new != self.old * int(known) else int(known)

    @property
    def shrinks(self) -> bool:
        """Whether the axis is likely to get shorter. Photos are what is brought to a fixed size."""
        is_small = isinstance(self.scale, te.Const) and self.scale.value < 1
        is_fitted = self.new.constant is not None and self.old.constant is None
        return is_small or is_fitted or (self.old - self.new).interval()[0] > 0

    def resized(self, x: te.Tensor, element: Callable[..., Expr]) -> te.Tensor:
        return te.compute(self.replaced(x.shape, self.new), element, "resize")

    def replaced(self, dims: Sequence[Dim], item: _T) -> list[Dim | _T]:
        return [*dims[: self.axis], item, *dims[self.axis + 1 :]]


def _half_pixel(s: _Scaling, i: Expr) -> Expr:
    return s.unscaled(i + 0.5) - 0.5


def _symmetric(s: _Scaling, i: Expr) -> Expr:
    old, new = real(s.old, i.dtype), real(s.new, i.dtype)
    return old / 2 * (1 - new / (s.scale * old)) + _half_pixel(s, i)


def _corner_to_corner(s: _Scaling, i: Expr) -> Expr:
    return i * real(s.old - 1, i.dtype) / real(maximum(s.new - 1, 1), i.dtype)


def _cropped(s: _Scaling, i: Expr) -> Expr:
    (start, end), last = s.roi, real(s.old - 1, i.dtype)
    spread = start * last + i * (end - start) * last / real(s.new - 1, i.dtype)
    return te.When(equal(s.new, 1), 0.5 * (start + end) * last, spread)


COORDINATES: dict[str, Callable[[_Scaling, Expr], Expr]] = {
    "half_pixel": _half_pixel,
    "half_pixel_symmetric": _symmetric,
    "pytorch_half_pixel": lambda s, i: te.When(
        equal(s.new, 1), te.const(0, i.dtype), _half_pixel(s, i)
    ),
    "align_corners": _corner_to_corner,
    "asymmetric": lambda s, i: s.unscaled(i),
    "tf_half_pixel_for_nn": lambda s, i: s.unscaled(i + 0.5),
}
"""Where in the input an index of the output falls."""

ROUNDINGS: dict[str, Callable[[Expr], Expr]] = {
    "round_prefer_floor": lambda x: call("ceil", x - 0.5),
    "round_prefer_ceil": lambda x: call("floor", x + 0.5),
    "floor": lambda x: call("floor", x),
    "ceil": lambda x: call("ceil", x),
}

_REPEATING = {
    "asymmetric": (None, "floor"),
    "tf_half_pixel_for_nn": ("floor",),
    "half_pixel": ("round_prefer_floor", "round_prefer_ceil"),
    "half_pixel_symmetric": ("round_prefer_floor", "round_prefer_ceil"),
    "pytorch_half_pixel": ("round_prefer_floor", "round_prefer_ceil"),
}
"""With these roundings, the nearest mode at a whole scale only repeats each element."""


def resize(
    x: Value,
    *,
    sizes: Sequence[DimLike] | None = None,
    scales: Value | None = None,
    ratios: Sequence[float | None] | None = None,
    axes: Sequence[int] | None = None,
    keep_aspect: str | None = None,
    mode: str = "nearest",
    coordinates: str = "half_pixel",
    rounding: str | None = "round_prefer_floor",
    cubic_a: float = -0.75,
    antialias: bool = False,
    exclude_outside: bool = False,
    roi: Value | None = None,
    fill: float = 0,
) -> Value:
    """Interpolates `axes`, or all axes, to new `sizes` or by a vector of f32 `scales`.

    With `ratios`, coordinates are multiples of a step, as in PyTorch. That is one over the ratio
    from which an axis's new size was rounded, or for None the old size over the new.
    `keep_aspect` picks one scale, for a result that is "not_larger" or "not_smaller" than `sizes`.
    Without a `rounding`, the nearest mode rounds down if it enlarges, and up if it shrinks.
    `roi` lists the starts and then the ends of a crop, from 0 to 1. It takes the place of
    `coordinates`, and reads `fill` outside the input.
    """
    filter, y = sampling.filter_of(mode, cubic_a), build.tensor(x)
    one_of("coordinates", coordinates, COORDINATES)
    rounding = rounding and one_of("rounding", rounding, ROUNDINGS)
    axes = normalized_axes(axes or range(len(y.shape)), len(y.shape))
    old = [y.shape[axis] for axis in axes]
    # Other runtimes' coordinates are f32, and the nearest mode shows how they were rounded.
    dtype = DType.f64 if x.dtype is DType.f64 else DType.f32
    if sizes is not None:
        new = _by_sizes(old, list(map(Dim.of, sizes)), dtype, keep_aspect)
    elif scales is not None:
        new = _by_scales(old, scales, dtype)
    else:
        raise VerifyException("neither scales nor sizes are given")
    edges = [te.cast(edge, dtype) for edge in _numbers("roi", roi, 2 * len(axes))] if roi else []
    rois = [edges[i :: len(axes)] for i in range(len(axes))]
    found = [_Scaling(axis, old[i], *new[i], coordinates, rois[i]) for i, axis in enumerate(axes)]
    if ratios is not None:
        keeps_equal = filter is sampling.LINEAR and not antialias
        found = [_stepped(s, ratio, keeps_equal) for s, ratio in zip(found, ratios, strict=True)]
    found = [s for s in found if s.repeats != 1 or roi]
    # The last axis needs a gather for each element, so it goes where the tensor is smallest. Those
    # ahead of an image's own seldom change at run time, and wait until it has shrunk.
    rows = len(y.shape) - 2
    found.sort(key=lambda s: (0, s.axis < rows, s.axis) if s.shrinks else (1, False, -s.axis))
    # To shrink an image, reading each output's four corners is less work than a pass over its rows.
    is_direct = filter is sampling.LINEAR and not antialias
    is_direct = is_direct and sum(s.shrinks and s.axis >= rows for s in found) == 2
    for s in found:
        if filter:
            y = _blended(y, s, filter, antialias, exclude_outside, is_direct and s.axis > rows)
        else:
            y = _picked(y, s, rounding)
    if roi:
        y = _filled(y, found, fill)
    result = build.compute("resize", y)
    # Integers are blended as floats, and come back rounded.
    return result if y.dtype is x.dtype else build.cast(build.elementwise("round", result), x.dtype)


def _stepped(s: _Scaling, ratio: float | None, keeps_equal: bool) -> _Scaling:
    """If it `keeps_equal`, an axis whose size the ratio does not change stays as it is."""
    dtype = s.scale.dtype
    if not ratio:
        return replace(s, step=real(s.old, dtype) / real(s.new, dtype))
    step: Expr = te.const(1 / ratio, dtype)
    if keeps_equal and 1 < ratio < 2:
        step = te.When(equal(s.old, s.new), te.const(1, dtype), step)
    return replace(s, scale=te.const(ratio, dtype), step=step)


def _numbers(what: str, value: Value, count: int) -> list[Expr]:
    """Gives the elements of a vector, as literals if it is a constant."""
    tensor = shaped(what, value, [count])
    if (known := value.array) is not None:
        return [te.const(number, value.dtype) for number in known.tolist()]
    return [tensor[position] for position in range(count)]


def _by_scales(old: list[Dim], given: Value, dtype: DType) -> list[tuple[Dim, Expr]]:
    """Gives each axis's new size, and its scale as a `dtype`."""
    reason = "a scale must be a positive number"
    if given.dtype is not DType.f32:
        raise VerifyException(f"scales holds {given.dtype}, not f32")
    scales = _numbers("scales", given, len(old))
    known = [scale.value for scale in scales if isinstance(scale, te.Const)]
    if not known:
        build.require_true(build.elementwise("lt", 0, given), reason)
        new = _computed_sizes(old, lambda i, size: size * build.tensor(given)[i])
        return [(size, te.cast(scale, dtype)) for size, scale in zip(new, scales, strict=True)]
    if not all(0 < scale < 2**31 for scale in known):
        raise VerifyException(f"{reason} below 2**31, but scales is {known}")
    return [(_scaled(n, s), te.const(s, dtype)) for n, s in zip(old, known, strict=True)]


def _scaled(size: Dim, scale: float) -> Dim:
    """Gives `floor(size * scale)`, with the product in f32: 0.7 of 10 is 7, not 6."""
    numerator, denominator = scale.as_integer_ratio()
    if denominator <= _FINEST_EXACT_SCALE:
        return size * numerator // denominator
    if size.constant is not None:
        return Dim.of(int(np.float32(size.constant) * np.float32(scale)))
    return _computed_sizes([size], lambda _, old: old * scale)[0]


def _by_sizes(
    old: list[Dim], new: list[Dim], dtype: DType, keep_aspect: str | None
) -> list[tuple[Dim, Expr]]:
    """Gives each axis's new size, which `keep_aspect` may change, and its scale as a `dtype`."""
    if len(new) != len(old):
        raise VerifyException(f"{len(new)} sizes are given for {len(old)} axes")
    scales: list[Expr] = []
    for before, after in zip(old, new, strict=True):
        ratio = Dim.of(1) if after == before else after.divided_exactly(before)
        if ratio is None:
            build.require(at_most(minimum(after, 1), before), "an empty axis cannot grow")
        whole = None if ratio is None else ratio.constant
        scales.append(real(whole, dtype) if whole else real(after, dtype) / real(before, dtype))
    if keep_aspect:
        pick = _FITS[one_of("keep_aspect", keep_aspect, _FITS)]
        # An empty axis stays so at any scale, so it has no say.
        neutral = te.const(identity(pick, dtype), dtype)
        asked = (te.When(equal(n, 0), neutral, s) for n, s in zip(old, scales, strict=True))
        common = reduce(partial(call, REDUCERS[pick]), asked)
        new = _computed_sizes(old, lambda _, size: size * te.cast(common, DType.f32) + 0.5)
        scales = [common] * len(old)
    return list(zip(new, scales, strict=True))


def _computed_sizes(old: list[Dim], new: Callable[[Dim, Expr], Expr]) -> list[Dim]:
    """Binds a symbol to `new` of each position and size, rounded down at run time."""
    sizes = build.tensor(vector(old))

    def size(position: Dim) -> Expr:
        return te.cast(new(position, te.cast(sizes[position], DType.f32)), DType.i64)

    return build.compute("sizes", te.compute([len(old)], size)).dims("a new size", signed=False)


def _position(s: _Scaling, output: Dim) -> Expr:
    index = real(output, s.scale.dtype)
    position = _cropped(s, index) if s.roi else COORDINATES[s.coordinates](s, index)
    if not s.roi and s.coordinates not in ("tf_half_pixel_for_nn", "align_corners"):
        return position
    # These formulas would move an axis that is not resized: by half a step, or by a rounding error.
    is_unchanged = call("eq", s.scale, 1)
    for edge, whole in zip(s.roi, (0, 1), strict=False):
        is_unchanged = call("and", is_unchanged, call("eq", edge, whole))
    return call("select", is_unchanged, index, position)


def _picked(x: te.Tensor, s: _Scaling, rounding: str | None) -> te.Tensor:
    if s.repeats and not s.roi and rounding in _REPEATING.get(s.coordinates, ()):
        return s.resized(x, lambda *at: x[s.replaced(at, at[s.axis] // s.repeats)])

    def nearest(output: Dim) -> Expr:
        exact = _position(s, output)
        by_scale = call("select", call("lt", s.scale, 1), call("ceil", exact), call("floor", exact))
        return sampling.nearest_inside(ROUNDINGS[rounding](exact) if rounding else by_scale, s.old)

    places = te.compute([s.new], nearest, "places")
    return s.resized(x, lambda *at: take(x, s.replaced(at, places[at[s.axis]])))


def _blended(
    x: te.Tensor,
    s: _Scaling,
    filter: sampling.Filter,
    antialias: bool,
    exclude_outside: bool,
    inlines: bool,
) -> te.Tensor:
    """Makes each output a weighted sum of `taps` elements, half on each side of its position.

    If it `inlines`, the elements of `x` are computed where they are read.
    """
    reach = Dim.of(filter.radius)
    if antialias and not s.repeats:
        # The filter widens by as much as the axis shrinks. The scale is at least (new - 1/2) / old.
        reach = maximum(ceil_div(2 * reach * s.old, maximum(2 * s.new - 1, 1)), reach)
    taps = 2 * reach

    def place(tap: Dim, output: Dim) -> Expr:
        return call("floor", _position(s, output)) + real(tap + 1 - reach, s.scale.dtype)

    def weight(tap: Dim, output: Dim) -> Expr:
        distance = call("abs", place(tap, output) - _position(s, output))
        found = filter.weight(distance * call("minimum", s.scale, 1) if antialias else distance)
        if exclude_outside:
            found = sampling.zero_outside(found, place(tap, output), s.old)
        return te.cast(found, sampling.blending_type(x.dtype))

    table = [taps, s.new]
    places = te.compute(table, lambda *at: sampling.nearest_inside(place(*at), s.old), "places")
    weights = raw = te.compute(table, weight, "weights")
    if antialias or exclude_outside:
        sums = reduced("sum", raw, [0], keep=False)
        weights = te.compute(table, lambda *at: raw[at] / sums[at[1]], "weights")

    def term(at: Sequence[Dim], tap: Dim) -> Expr:
        value = take(x, s.replaced(at, places[tap, at[s.axis]]))
        if inlines:
            value = value.rewrite(
                on_load=lambda read: definition(read) if te.source_of(read) is x else read
            )
        return sampling.weighted(weights[tap, at[s.axis]], value)

    return s.resized(x, lambda *at: sum_of(taps, partial(term, at)))


def _filled(x: te.Tensor, axes: Sequence[_Scaling], fill: float) -> te.Tensor:
    """Replaces each element that a crop has taken from outside the input."""

    def element(*at: Dim) -> Expr:
        value, outside = x[at], te.cast(te.const(fill, DType.f32), x.dtype)
        for s in axes:
            is_inside = between(_position(s, at[s.axis]), 0, real(s.old - 1, s.scale.dtype))
            value = call("select", is_inside, value, outside)
        return value

    return te.compute(x.shape, element, "extrapolate")
