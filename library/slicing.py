"""Functions that take evenly spaced parts of a tensor."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate

from xdsl.utils.exceptions import VerifyException

from anyshape.dialects import dim, relax, te
from anyshape.dialects.dim import Dim, DimLike, DimSpec, at_most, ceil_div, equal, total
from anyshape.dialects.dtypes import DType
from anyshape.dialects.relax.rules import normalized_axes, normalized_axis
from anyshape.library.axes import Integers, as_vector, spread
from anyshape.library.builder import build
from anyshape.library.creation import full
from anyshape.library.elementwise import maximum, minimum, where
from anyshape.library.evaluation.elements import is_less
from anyshape.library.value import BEYOND_ANY_SIZE, Value, vector

_MALFORMED = "each axis needs a start, an end and a step that is not 0"


def row(x: Value, axis: int, index: DimLike) -> Value:
    """Takes the slice at an index that is known to lie within the axis."""
    part = build.window(x, axis, Dim.of(index), Dim.of(1))
    return build.reshape(part, [*x.shape[:axis], *x.shape[axis + 1 :]])


def split(x: Value, parts: int | Sequence[DimSpec], axis: int = 0) -> list[Value]:
    """Cuts `x` along an axis, into a number of equal parts or into parts of the listed lengths."""
    axis = normalized_axis(axis, len(x.shape))
    if (parts if isinstance(parts, int) else len(parts)) < 1:
        raise VerifyException("a split has at least one part")
    size = x.shape[axis]
    lengths = [size // parts] * parts if isinstance(parts, int) else list(map(Dim.of, parts))
    reason = f"cannot split {size} elements into these {len(lengths)} parts"
    fits = equal(size % parts, 0) if isinstance(parts, int) else equal(total(lengths), size)
    build.require(fits, reason)
    for length in lengths:
        build.require(at_most(0, length), reason)
    starts = accumulate(lengths, initial=Dim.of(0))
    return [build.window(x, axis, *part) for part in zip(starts, lengths, strict=False)]


def chunk(x: Value, count: int, axis: int = 0) -> list[Value]:
    """Cuts `x` along an axis into `count` parts, of which the last may be shorter."""
    size = x.shape[normalized_axis(axis, len(x.shape))]
    part = ceil_div(size, count)
    return split(x, [*[part] * (count - 1), size - part * (count - 1)], axis)


def strided_slice(
    x: Value,
    starts: Integers,
    stops: Integers,
    axes: Integers | None = None,
    steps: Integers | None = None,
) -> Value:
    """Takes `start:stop:step` on each of `axes`, which are the leading ones by default.

    Unlike in Python, a slice that goes backwards from before the axis begins at its first element.
    """
    starts, stops = as_vector(starts), as_vector(stops)
    count = starts.type.count
    axes = build.iota(count) if axes is None else as_vector(axes)
    steps = full([count], 1, DType.i64) if steps is None else as_vector(steps)
    if not (starts.is_known and stops.is_known and axes.is_fixed and steps.is_fixed):
        return _slice_at_run_time(x, starts, stops, axes, steps)
    firsts, ends, strides = starts.dims("starts"), stops.dims("ends"), steps.integers("steps")
    listed = normalized_axes(axes.integers("axes"), len(x.shape))
    if not len(firsts) == len(ends) == len(listed) == len(strides) or 0 in strides:
        raise VerifyException(_MALFORMED)
    sizes = [x.shape[axis] for axis in listed]
    firsts = [dim.maximum(first, 0) for first in map(from_start, firsts, sizes)]
    ends = list(map(from_start, ends, sizes))
    rows = zip(firsts, ends, strides, sizes, strict=True)
    if all(a == 0 and step == 1 and build.facts.proves(at_most(n, b)) for a, b, step, n in rows):
        return x
    strides = [max(min(step, BEYOND_ANY_SIZE), -BEYOND_ANY_SIZE) for step in strides]
    ranges = zip(firsts, ends, strides, strict=True)
    return build.slices(x, dict(zip(listed, ranges, strict=True)))


def from_start(bound: Dim, size: Dim) -> Dim:
    """Counts a negative bound from the end of an axis of `size`."""
    if abs(bound.constant or 0) >= BEYOND_ANY_SIZE:
        return size if bound.offset > 0 else Dim.of(-1)
    return bound + size * is_less(build.facts, bound, Dim.of(0))


def _slice_at_run_time(x: Value, start: Value, stop: Value, axes: Value, step: Value) -> Value:
    """Kernels clamp the bounds, so that the first indices and the lengths are plain symbols."""
    for bound in (start, stop, step):
        build.require(equal(bound.type.count, axes.type.count), _MALFORMED)
        if bound.dtype.kind != "i":
            raise VerifyException(f"bounds and steps are signed integers, not {bound.dtype}")
    rank = len(x.shape)
    listed = normalized_axes(axes.integers("axes"), rank) if axes.is_fixed else list(range(rank))

    def for_each_listed(bound: Value, defaults: Integers) -> Value:
        if axes.is_fixed:
            return build.reshape(build.cast(bound, DType.i64), [len(listed)])
        return spread(axes, bound, as_vector(defaults))

    start, stop, step = map(for_each_listed, (start, stop, step), ([0] * rank, x.shape, [1] * rank))
    size = vector(x.shape[axis] for axis in listed)
    build.require_true(build.elementwise("ne", step, 0), _MALFORMED)
    step = maximum(minimum(step, BEYOND_ANY_SIZE), -BEYOND_ANY_SIZE)
    # Going backwards, a start is clamped to [0, size - 1] and a stop to [-1, size - 1].
    back = build.cast(step < 0, DType.i64)
    last = size - back
    first = maximum(minimum(where(start < 0, start + size, start), last), 0)
    stop, lowest = where(stop < 0, stop + size, stop), -back
    span = maximum(minimum(stop, last), lowest) - first
    span = build.elementwise("relu", where(step < 0, -span, span))
    stride = maximum(build.elementwise("abs", step), 1)
    length = minimum((span + (stride - 1)) / stride, size)
    found = build.apply(relax.ConcatOp, first, length, axis=0).dims("the bounds", signed=False)
    ranges = zip(found, step.dims("steps"), found[len(listed) :], strict=False)
    source, given = build.tensor(x), dict(zip(listed, ranges, strict=True))
    every = [given.get(axis, (0, 1, n)) for axis, n in enumerate(source.shape)]

    def element(*at: Dim) -> te.Expr:
        return source[[first + i * step for (first, step, _), i in zip(every, at, strict=True)]]

    return build.compute("slice", te.compute([n for *_, n in every], element))
