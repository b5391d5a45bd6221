"""From a Python slice to bounds on an axis. They may be sizes, or values that a run computes."""

from __future__ import annotations

from numbers import Integral
from typing import Any

from anyshape.dialects import te
from anyshape.dialects.dim import Dim, at_most, ceil_div
from anyshape.dialects.dtypes import DType
from anyshape.dialects.relax.movement import clamped_range
from anyshape.dialects.te import call
from anyshape.frontend.python.arguments import integer
from anyshape.frontend.python.computed_indices import computed_index
from anyshape.frontend.python.elements import is_one_index
from anyshape.frontend.python.errors import error
from anyshape.frontend.python.operands import as_expr, as_value, dtype_of, is_per_element
from anyshape.frontend.python.scalars import Scalar
from anyshape.frontend.python.sizes import as_dim, is_size, require_bound
from anyshape.frontend.python.symbolic import Symbolic
from anyshape.frontend.python.trace import current
from anyshape.library.scalars import clamp
from anyshape.library.slicing import from_start
from anyshape.library.subtensors import Range

_FAR = 2**61
"""Longer than any axis in memory, and short enough for sums of bounds not to overflow."""


def bounds_of(item: Any, size: Dim) -> tuple[Dim, Dim, int]:
    """The start, the stop and the step of `relax.slice`, for a slice of an axis of `size`."""
    start, stop, step = _parts(item)
    if _is_computed(start) or _is_computed(stop):
        low, span = _computed_span(start, stop, step, size)
        return (low, low + span, step) if step > 0 else (low + span - 1, low - 1, step)
    first, last = (Dim.of(0), size) if step > 0 else (size - 1, Dim.of(-1))
    return _bound(start, first, size, step), _bound(stop, last, size, step), step


def range_of(item: Any, size: Dim) -> Range:
    """The indices that a slice takes from an axis of `size`."""
    start, stop, step = _parts(item)
    if _is_computed(start) or _is_computed(stop):
        low, span = _computed_span(start, stop, step, size)
        return Range(low if step > 0 else low + span - 1, ceil_div(span, abs(step)), Dim.of(step))
    first, step, count = clamped_range(*bounds_of(item, size), size)
    return Range(first, current().facts_at(count).simplify(count), Dim.of(step))


def _parts(item: Any) -> tuple[Any, Any, int]:
    start, stop, step = map(_within_reach, (item.start, item.stop, item.step))
    if (step := 1 if step is None else integer(step, "the step of a slice")) == 0:
        raise error("the step of a slice cannot be 0")
    for bound in (start, stop):
        if bound is not None and not (is_one_index(bound) and dtype_of(bound).kind in "iu"):
            raise error(f"a slice's bounds are single integers, not {bound!r}")
    return start, stop, step


def _within_reach(given: Any) -> Any:
    """`x[:sys.maxsize]` is `x[:_FAR]`."""
    return max(-_FAR, min(int(given), _FAR)) if isinstance(given, Integral) else given


def _is_computed(bound: Any) -> bool:
    follows_from_shapes = is_size(bound) or (isinstance(bound, Symbolic) and bound.sizes(0))
    return bound is not None and not follows_from_shapes


def _bound(given: Any, default: Dim, size: Dim, step: int) -> Dim:
    if given is None:
        return default
    require_bound([at := as_dim(given)])
    # In `x[: n - 1]`, a negative bound is clamped to the same place whether it wraps or not.
    if_negative = current().facts_at(at).assuming(at_most(at, -1))
    is_clamped = at.constant is None and if_negative.proves(at_most(at + size, -(step < 0)))
    return at if is_clamped else from_start(at, size)


def _computed_span(start: Any, stop: Any, step: int, size: Dim) -> tuple[Dim, Dim]:
    """The lowest index and the length of the run that a slice covers, which lies in the axis."""
    size = current().facts.resolve(size)
    below, above = (start, stop) if step > 0 else (stop, start)
    end = te.Index(size)

    def clamped(bound: Any) -> te.Expr:
        at = as_expr(bound)
        at = te.cast(call("minimum", at, _FAR) if at.dtype is DType.ui64 else at, DType.i64)
        at = call("select", call("lt", at, 0), at + end, at)
        return clamp(at, 0, end) if step > 0 else clamp(at, -1, end - 1) + 1

    def as_index(value: te.Expr, most: Dim) -> Dim:
        if any(map(is_per_element, (start, stop))) or size.axes:
            return computed_index(value, most + 1)
        (dim,) = as_value(Scalar(value)).dims("a slice's bound", signed=False)
        # It always holds. Saying so lets a slice of this length go unclamped.
        current().require(at_most(dim, most), "the slice leaves its axis")
        return dim

    high = end if above is None else clamped(above)
    if below is None:
        return Dim.of(0), as_index(high, size)
    first = as_index(low := clamped(below), size)
    if above is None:
        return first, size - first
    return first, as_index(call("maximum", high - low, 0), size - first)
