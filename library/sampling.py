"""Reading a tensor between its elements: what `resize`, `grid_sample` and their kin share."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from xdsl.utils.exceptions import VerifyException

from anyshape.dialects import te
from anyshape.dialects.dim import Dim
from anyshape.dialects.dtypes import DType
from anyshape.dialects.te import Expr, call
from anyshape.dialects.te.expr import ExprLike
from anyshape.library.checks import one_of
from anyshape.library.scalars import between, clamp, real


@dataclass(frozen=True)
class Filter:
    radius: int
    """From this distance on, an element has no weight."""
    weight: Callable[[Expr], Expr]
    """By an element's distance from the position, which is not negative."""

    def tap(self, position: Expr, number: ExprLike) -> tuple[Expr, Expr]:
        """The place and the weight of one of the `2 * radius` elements around `position`."""
        below = call("floor", position)
        step = number - te.const(self.radius - 1, position.dtype)
        return below + step, self.weight(call("abs", step - (position - below)))


LINEAR = Filter(1, lambda distance: call("maximum", 1 - distance, 0))


def _cubic(a: float) -> Filter:
    """Keys' cubic convolution, whose slope at a distance of 1 is `a`."""

    def weight(distance: Expr) -> Expr:
        d = call("minimum", distance, 2)
        near, far = (d - 1) * (((a + 2) * d - 1) * d - 1), a * (d - 1) * (d - 2) * (d - 2)
        return call("select", call("le", d, 1), near, far)

    return Filter(2, weight)


def filter_of(mode: str, cubic_a: float = -0.75) -> Filter | None:
    """Gives the filter of a mode of interpolation. The nearest element needs none."""
    filters = {"nearest": None, "linear": LINEAR, "cubic": _cubic(cubic_a)}
    return filters[one_of("mode", mode, filters)]


def nearest_inside(place: Expr, size: Dim) -> Expr:
    """A whole float as an index. Beyond an edge it is that edge, and for NaN it is 0."""
    return clamp(te.cast(place, DType.i64), 0, real(size - 1, DType.i64))


def zero_outside(weight: Expr, place: Expr, size: Dim) -> Expr:
    return call("select", between(place, 0, real(size - 1, place.dtype)), weight, 0)


def weighted(weight: Expr, value: Expr) -> Expr:
    """An element without weight adds nothing, even if it is infinite."""
    return call("select", call("eq", weight, 0), 0, weight * te.cast(value, weight.dtype))


def blending_type(dtype: DType) -> DType:
    """A float that holds each value of `dtype`, as far as there is one."""
    if dtype is DType.i1:
        raise VerifyException("booleans cannot be interpolated")
    return dtype if dtype.is_float else DType.f32 if dtype.size < 4 else DType.f64
