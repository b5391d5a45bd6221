"""Resize and Upsample, one axis at a time.

For each axis, two small tables say which elements make each output, and with what weights.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from anyshape.dialects import te
from anyshape.dialects.dim import Dim, equal, maximum
from anyshape.dialects.dtypes import DType
from anyshape.dialects.relax.reductions import reduced
from anyshape.dialects.te import Expr, call
from anyshape.frontend.onnx.arguments import choice
from anyshape.frontend.onnx.node import Node, converts
from anyshape.frontend.onnx.stretches import Stretch, stretches
from anyshape.library import sampling
from anyshape.library.builder import build
from anyshape.library.sampling import Filter
from anyshape.library.scalars import between, gathered, real, sum_of
from anyshape.library.value import Value


def _half_pixel(s: Stretch, i: Expr) -> Expr:
    return (i + 0.5) / s.scale - 0.5


def _symmetric(s: Stretch, i: Expr) -> Expr:
    old, new = real(s.old, i.dtype), real(s.new, i.dtype)
    return old / 2 * (1 - new / (s.scale * old)) + _half_pixel(s, i)


def _corner_to_corner(s: Stretch, i: Expr) -> Expr:
    return i * real(s.old - 1, i.dtype) / real(maximum(s.new - 1, 1), i.dtype)


def _cropped(s: Stretch, i: Expr) -> Expr:
    (start, end), last = s.roi, real(s.old - 1, i.dtype)
    spread = start * last + i * (end - start) * last / real(s.new - 1, i.dtype)
    return te.When(equal(s.new, 1), 0.5 * (start + end) * last, spread)


COORDINATES: dict[str, Callable[[Stretch, Expr], Expr]] = {
    "half_pixel": _half_pixel,
    "half_pixel_symmetric": _symmetric,
    "pytorch_half_pixel": lambda s, i: te.When(
        equal(s.new, 1), te.const(0, i.dtype), _half_pixel(s, i)
    ),
    "align_corners": _corner_to_corner,
    "asymmetric": lambda s, i: i / s.scale,
    "tf_half_pixel_for_nn": lambda s, i: (i + 0.5) / s.scale,
    "tf_crop_and_resize": _cropped,
}
"""Where in the input an index of the output falls."""

ROUNDINGS: dict[str, Callable[[Expr], Expr]] = {
    "round_prefer_floor": lambda x: call("ceil", x - 0.5),
    "round_prefer_ceil": lambda x: call("floor", x + 0.5),
    "floor": lambda x: call("floor", x),
    "ceil": lambda x: call("ceil", x),
}

_REPEATING = {
    ("asymmetric", None),
    ("asymmetric", "floor"),
    ("tf_half_pixel_for_nn", "floor"),
    *(
        (coordinates, rounding)
        for coordinates in ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel")
        for rounding in ("round_prefer_floor", "round_prefer_ceil")
    ),
}
"""With these, the nearest mode at a whole scale repeats each element, and needs no table."""
_MOVE_AT_SCALE_ONE = ("tf_half_pixel_for_nn", "align_corners", "tf_crop_and_resize")
"""These formulas would move an axis that is not resized: by half a step, or by a rounding error."""


@dataclass(frozen=True)
class _Resizer:
    coordinates: str
    rounding: str | None
    """None before opset 11, which rounds down if it enlarges, and up if it shrinks."""
    filter: Filter | None
    antialias: bool
    exclude_outside: bool
    extrapolation: float

    @staticmethod
    def of(node: Node) -> _Resizer:
        attributes, is_old = node.attributes, node.opset < 11 or node.op_type == "Upsample"
        filters = {"nearest": None, "linear": sampling.LINEAR}
        if not is_old:
            filters["cubic"] = sampling.cubic(attributes.get("cubic_coeff_a", -0.75))
        default = "asymmetric" if is_old else "half_pixel"
        return _Resizer(
            choice(node, "coordinate_transformation_mode", COORDINATES, default),
            None if is_old else choice(node, "nearest_mode", ROUNDINGS, "round_prefer_floor"),
            filters[choice(node, "mode", filters, "nearest")],
            bool(attributes.get("antialias")),
            bool(attributes.get("exclude_outside")),
            attributes.get("extrapolation_value", 0.0),
        )

    @property
    def crops(self) -> bool:
        return self.coordinates == "tf_crop_and_resize"

    def along(self, x: te.Tensor, s: Stretch) -> te.Tensor:
        return self._blended(x, s, self.filter) if self.filter else self._picked(x, s)

    def extrapolated(self, resized: te.Tensor, axes: Sequence[Stretch]) -> te.Tensor:
        """Replaces each element that a crop has taken from outside the input."""

        def element(*at: Dim) -> Expr:
            value = resized[at]
            outside = te.cast(te.const(self.extrapolation, DType.f32), value.dtype)
            for s in axes:
                position = self._position(s, at[s.axis])
                is_inside = between(position, 0, real(s.old - 1, position.dtype))
                value = call("select", is_inside, value, outside)
            return value

        return te.compute(resized.shape, element, "extrapolate")

    def _position(self, s: Stretch, output: Dim) -> Expr:
        index = real(output, s.scale.dtype)
        position = COORDINATES[self.coordinates](s, index)
        if self.coordinates not in _MOVE_AT_SCALE_ONE:
            return position
        is_unchanged = call("eq", s.scale, 1)
        for edge, whole in zip(s.roi, (0, 1), strict=False):
            is_unchanged = call("and", is_unchanged, call("eq", edge, whole))
        return call("select", is_unchanged, index, position)

    def _picked(self, x: te.Tensor, s: Stretch) -> te.Tensor:
        if s.repeats and (self.coordinates, self.rounding) in _REPEATING:
            return _resized(x, s, lambda at: x[_with(at, s, at[s.axis] // s.repeats)])

        def nearest(output: Dim) -> Expr:
            position = self._position(s, output)
            down, up = call("floor", position), call("ceil", position)
            by_scale = call("select", call("lt", s.scale, 1), up, down)
            place = ROUNDINGS[self.rounding](position) if self.rounding else by_scale
            return sampling.nearest_inside(place, s.old)

        places = te.compute([s.new], nearest, "places")
        return _resized(x, s, lambda at: _read(x, at, s, places[at[s.axis]]))

    def _blended(self, x: te.Tensor, s: Stretch, filter: Filter) -> te.Tensor:
        """Each output is a weighted sum of `taps` elements, half on each side of its position."""
        dtype, radius = s.scale.dtype, Dim.of(filter.radius)
        # Antialiasing widens the filter by as much as the axis shrinks.
        reach = maximum(s.in_the_input(radius), radius) if self.antialias else radius
        taps = 2 * reach

        def place(tap: Dim, output: Dim) -> Expr:
            return call("floor", self._position(s, output)) + real(tap + 1 - reach, dtype)

        def weight(tap: Dim, output: Dim) -> Expr:
            distance = call("abs", place(tap, output) - self._position(s, output))
            if self.antialias:
                distance *= call("minimum", s.scale, 1)
            found = filter.weight(distance)
            if self.exclude_outside:
                found = sampling.zero_outside(found, place(tap, output), s.old)
            return te.cast(found, sampling.blending_type(x.dtype))

        places = te.compute(
            [taps, s.new], lambda *at: sampling.nearest_inside(place(*at), s.old), "places"
        )
        weights = te.compute([taps, s.new], weight, "weights")
        if self.antialias or self.exclude_outside:
            weights = _normalized(weights)

        def element(at: Sequence[Dim]) -> Expr:
            def term(tap: Dim) -> Expr:
                value = _read(x, at, s, places[tap, at[s.axis]])
                return sampling.weighted(weights[tap, at[s.axis]], value)

            return sum_of(taps, term)

        return _resized(x, s, element)


def _normalized(weights: te.Tensor) -> te.Tensor:
    sums = reduced("sum", weights, [0], keep=False)
    return te.compute(weights.shape, lambda *at: weights[at] / sums[at[1]], "weights")


def _resized(x: te.Tensor, s: Stretch, element: Callable[[Sequence[Dim]], Expr]) -> te.Tensor:
    return te.compute(_with(x.shape, s, s.new), lambda *at: element(at), "resize")


def _read(x: te.Tensor, at: Sequence[Dim], s: Stretch, place: Expr) -> Expr:
    return gathered("place", place, s.old, lambda index: x[_with(at, s, index)])


def _with(dims: Sequence[Dim], s: Stretch, dim: Dim) -> list[Dim]:
    return [*dims[: s.axis], dim, *dims[s.axis + 1 :]]


@converts("Resize", "Upsample", since=7)
def _resize(node: Node) -> Value:
    resizer, given = _Resizer.of(node), node.inputs[0]
    axes = stretches(node, resizer.crops)
    x = build.tensor(given)
    # The last axis needs a gather for each element, so it goes where the tensor is smallest.
    for stretch in sorted(axes, key=lambda s: (not s.shrinks, s.axis if s.shrinks else -s.axis)):
        x = resizer.along(x, stretch)
    if resizer.crops:
        x = resizer.extrapolated(x, axes)
    return build.compute("resize", _as(given.dtype, x))


def _as(dtype: DType, x: te.Tensor) -> te.Tensor:
    """Integers are blended as floats, and come back rounded to the nearest."""
    if x.dtype is dtype:
        return x
    return te.compute(x.shape, lambda *at: te.cast(call("round", x[at]), dtype))
