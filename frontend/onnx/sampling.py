"""Reading a tensor between its elements: what Resize, GridSample and their kin share."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import reduce

from xdsl.utils.exceptions import VerifyException

from anyshape.dialects import te
from anyshape.dialects.dim import Axis, Dim, DimLike, at_most, equal, format_dims
from anyshape.dialects.dtypes import DType
from anyshape.dialects.te import Expr, call
from anyshape.dialects.te.expr import ExprLike
from anyshape.frontend.onnx.node import Node
from anyshape.frontend.onnx.values import Value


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


def cubic(a: float = -0.75) -> Filter:
    """Keys' cubic convolution, whose slope at a distance of 1 is `a`."""

    def weight(distance: Expr) -> Expr:
        d = call("minimum", distance, 2)
        near, far = (d - 1) * (((a + 2) * d - 1) * d - 1), a * (d - 1) * (d - 2) * (d - 2)
        return call("select", call("le", d, 1), near, far)

    return Filter(2, weight)


def real(size: DimLike, dtype: DType) -> Expr:
    dim = Dim.of(size)
    return te.cast(te.Index(dim), dtype) if dim.constant is None else te.const(dim.offset, dtype)


def clamp(value: Expr, low: ExprLike, high: ExprLike) -> Expr:
    return call("minimum", call("maximum", value, low), high)


def between(value: Expr, low: ExprLike, high: ExprLike) -> Expr:
    return call("and", call("le", low, value), call("le", value, high))


def nearest_inside(place: Expr, size: Dim) -> Expr:
    """A whole float as an index. Beyond an edge it is that edge, and for NaN it is 0."""
    return clamp(te.cast(place, DType.i64), 0, real(size - 1, DType.i64))


def zero_outside(weight: Expr, place: Expr, size: Dim) -> Expr:
    return call("select", between(place, 0, real(size - 1, place.dtype)), weight, 0)


def gathered(name: str, index: Expr, size: Dim, element: Callable[[Dim], Expr]) -> Expr:
    """`element` at a computed index, for which `name` stands in the IR."""
    return te.Lookup(axis := Axis(name), size, False, index, element(axis.dim))


def weighted(weight: Expr, value: Expr) -> Expr:
    """An element without weight adds nothing, even if it is infinite."""
    return call("select", call("eq", weight, 0), 0, weight * te.cast(value, weight.dtype))


def blend(count: Dim, term: Callable[[Dim], Expr]) -> Expr:
    """The sum of `count` terms. A few are written out, so that their indices leave inner loops."""
    if count.constant in range(1, 5):
        return reduce(Expr.__add__, (term(Dim.of(number)) for number in range(count.offset)))
    return te.reduce("sum", [count], term)


def blending_type(dtype: DType) -> DType:
    """A float that holds each value of `dtype`, as far as there is one."""
    if dtype is DType.i1:
        raise VerifyException("booleans cannot be interpolated")
    return dtype if dtype.is_float else DType.f32 if dtype.size < 4 else DType.f64


def rounded_to(value: Expr, dtype: DType) -> Expr:
    return te.cast(value if dtype.is_float else call("round", value), dtype)


def choice(node: Node, name: str, options: Collection[str], default: str) -> str:
    """A string attribute, which has to be one of `options`."""
    given = node.attributes.get(name, b"").decode(errors="replace") or default
    if given not in options:
        raise VerifyException(f"{name} is {given!r}, not one of {', '.join(options)}")
    return given


def shaped(node: Node, what: str, value: Value, shape: Sequence[DimLike | None]) -> te.Tensor:
    """`value` for `te` to read, once it is sure to have `shape`, in which None is any size."""
    wanted = ", ".join("?" if size is None else str(size) for size in shape)
    reason = f"{what} has shape {format_dims(value.shape)}, expected [{wanted}]"
    if len(value.shape) != len(shape):
        raise VerifyException(reason)
    for actual, size in zip(value.shape, shape, strict=True):
        if size is not None:
            node.build.require(equal(actual, size), reason)
    return node.build.tensor(value)


def size_list(node: Node, what: str, value: Value, count: int | None = None) -> list[Dim]:
    """A vector of sizes, which may arrive at run time."""
    shaped(node, what, value, [count])
    if count is not None and value.shape[0] != count:
        value = node.build.match(value, [count])
    sizes = [node.build.rules.facts.resolve(size) for size in value.dims(what, signed=False)]
    for size in sizes:
        node.build.require(at_most(0, size), f"{what} has a negative entry")
    return sizes
