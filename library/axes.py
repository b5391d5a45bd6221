"""Axes that may arrive at run time, for functions that are written for constant ones.

An axis's role is then a `Dim` that is 1 if it is listed and 0 if not. A reshape by those roles puts
the listed axes in fixed places.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from anyshape.dialects.dim import Dim, DimSpec, at_most, equal, minimum, total
from anyshape.dialects.dtypes import DType
from anyshape.dialects.relax.rules import normalized_axes, normalized_axis
from anyshape.library.builder import build
from anyshape.library.checks import known_rank
from anyshape.library.elementwise import where
from anyshape.library.reductions import reduce
from anyshape.library.value import Value, fixed, vector

Integers: TypeAlias = Value | Sequence[DimSpec]
"""A list of axes or sizes, which is a tensor if it may arrive at run time."""
_ONE_EACH = "each axis needs one number"


def as_vector(numbers: Integers) -> Value:
    return numbers if isinstance(numbers, Value) else vector(numbers)


def axis_or_flat(x: Value, axis: int | None) -> tuple[Value, int]:
    """Gives `x` and the position of `axis`. Without an axis, `x` is flattened."""
    if axis is None:
        return build.reshape(x, [x.type.count]), 0
    return x, normalized_axis(axis, len(x.shape))


def roles(axes: Value, rank: int) -> list[Dim]:
    """For each axis, 1 if `axes` lists it and 0 if not. Their number need not be fixed."""
    if axes.is_fixed:
        listed = normalized_axes(axes.integers("the axes"), rank)
        return [Dim.of(int(axis in listed)) for axis in range(rank)]
    counts = reduce("sum", _matches(axes, rank), [1]).dims("the axes", signed=False)
    reason = f"the axes must be different, and from {-rank} to {rank - 1}"
    for count in counts:
        build.require(at_most(count, 1), reason)
    # An axis that is out of range has no role.
    build.require(at_most(axes.type.count, total(counts)), reason)
    return counts


def per_axis(rank: int, axes: Value, numbers: Value) -> list[Dim]:
    """`numbers`, which are as many as `axes`, in the places of those, and 0 elsewhere."""
    if not axes.is_fixed:
        return spread(axes, numbers, vector([0] * rank)).dims("the numbers")
    build.require(equal(axes.type.count, numbers.type.count), _ONE_EACH)
    listed = normalized_axes(axes.integers("the axes"), rank)
    given = dict(zip(listed, numbers.dims("the numbers"), strict=True))
    return [given.get(axis, Dim.of(0)) for axis in range(rank)]


def spread(axes: Value, numbers: Value, defaults: Value) -> Value:
    """`defaults`, which has one i64 for every axis, with `numbers` in the places of `axes`."""
    rank = defaults.shape[0].offset
    build.require(equal(axes.type.count, numbers.type.count), _ONE_EACH)
    is_listed = build.cast(vector(roles(axes, rank)), DType.i1)
    row = build.reshape(build.cast(numbers, DType.i64), [axes.type.count])
    return where(is_listed, reduce("sum", _matches(axes, rank) * row, [1]), defaults)


def reduce_over(
    x: Value,
    apply: Callable[[Value, list[int]], Value],
    axes: Value,
    *,
    keepdims: bool,
    empty_is_all: bool = True,
    result_rank: int | None = None,
) -> Value:
    """Reduces `x` along `axes`. `apply` is given constant axes, which it keeps.

    `result_rank` is needed only where not even the number of axes is known.
    """
    rank = len(x.shape)
    if axes.is_fixed or axes.type.count == 0:
        listed = normalized_axes(axes.integers("the axes") if axes.is_fixed else [], rank)
        listed = list(range(rank)) if empty_is_all and not listed else listed
        y = apply(x, listed)
        kept = (size for axis, size in enumerate(y.shape) if axis not in listed)
        return y if keepdims else build.reshape(y, kept)
    marks = roles(axes, rank)
    if empty_is_all:
        marks = [mark + 1 - minimum(axes.type.count, 1) for mark in marks]
    # Each axis becomes a kept one and a reduced one, of which one has the size 1.
    pairs = zip(x.shape, marks, strict=True)
    split = build.named(d for n, mark in pairs for d in (n - mark * (n - 1), 1 + mark * (n - 1)))
    y = apply(build.reshape(x, split), list(range(1, 2 * rank, 2)))
    if keepdims:
        return build.reshape(y, split[::2])
    count = axes.type.count.constant
    return build.reshape(
        y, without(split[::2], marks, result_rank if count is None else rank - count)
    )


def along_axis(x: Value, axis: Value | int, apply: Callable[[Value, int], Value]) -> Value:
    """Calls `apply`, which works along one constant axis and keeps the shape."""
    rank, axis = len(x.shape), axis if isinstance(axis, Value) else vector([axis])
    build.require(equal(axis.type.count, 1), "the axis must be one number")
    if axis.is_fixed:
        return apply(x, normalized_axes(axis.integers("the axis"), rank)[0])
    marks = roles(axis, rank)
    if rank == 1:
        return apply(x, 0)
    # The axes ahead of it, the axis itself and those behind it each become one.
    groups = [[total(marks[i + 1 :]), marks[i], total(marks[:i])] for i in range(rank)]
    factors = (1 + mark * (n - 1) for n, row in zip(x.shape, groups, strict=True) for mark in row)
    table = build.reshape(vector(build.named(factors)), [rank, 3])
    sizes = build.named(reduce("prod", table, [0]).dims("the sizes"))
    return build.reshape(apply(build.reshape(x, sizes), 1), x.shape)


def without(sizes: Sequence[Dim], marks: Sequence[Dim], rank: int | None) -> list[Dim]:
    """The `sizes` whose mark is 0. Unless the marks are constant, there must be `rank` of them."""
    if fixed(marks) is not None:
        return [size for size, mark in zip(sizes, marks, strict=True) if mark == 0]
    rank = known_rank(rank)
    build.require(equal(len(sizes) - total(marks), rank), f"the result must have {rank} axes")
    return _sizes(reduce("sum", _places(marks, rank) * vector(sizes), [1]))


def with_ones(sizes: Sequence[Dim], marks: Sequence[Dim]) -> list[Dim]:
    """A size for each mark: 1 where it is 1, and the next of `sizes` where it is 0."""
    column = build.reshape(vector(sizes), [len(sizes), 1])
    return _sizes(reduce("sum", _places(marks, len(sizes)) * column, [0]) + vector(marks))


def _places(marks: Sequence[Dim], count: int) -> Value:
    """`[j, i]` is 1 if axis `i` is the `j`th whose mark is 0."""
    positions = vector((1 - mark) * (i + 1 - total(marks[:i])) - 1 for i, mark in enumerate(marks))
    # Left to a kernel: as expressions, these would take long to prove nothing about.
    return _one_hot(build.value(build.ssa(positions)), count)


def _matches(axes: Value, rank: int) -> Value:
    """`[i, j]` is 1 if the `j`th of `axes` is axis `i`."""
    listed = build.reshape(build.cast(axes, DType.i64), [axes.type.count])
    return _one_hot(where(listed < 0, listed + rank, listed), rank)


def _one_hot(positions: Value, count: int) -> Value:
    column = build.reshape(build.iota(count), [count, 1])
    return build.cast(build.elementwise("eq", column, positions), DType.i64)


def _sizes(x: Value) -> list[Dim]:
    return x.dims("the result's shape", signed=False)
