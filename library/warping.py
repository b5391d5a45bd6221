"""Functions that sample an image at positions that another tensor gives."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import TypeAlias, Unpack

from anyshape.dialects import te
from anyshape.dialects.dim import Dim, equal, maximum, product, unflattened
from anyshape.dialects.dtypes import DType
from anyshape.dialects.te import Expr, call
from anyshape.dialects.te.lookups import take
from anyshape.library import sampling
from anyshape.library.broadcasting import resolved
from anyshape.library.builder import build
from anyshape.library.checks import not_below, one_of, shaped
from anyshape.library.convolution import with_bias
from anyshape.library.linalg import matmul
from anyshape.library.scalars import clamp, real, sum_of
from anyshape.library.value import Value
from anyshape.library.windows import Sliding, spatial_sizes, windows

_Tap: TypeAlias = tuple[Expr, Expr]
"""A whole position along one axis, as a float, and its weight."""


def _sampler(
    x: Value, shape: Sequence[Dim], width: int, tap: Callable[[Sequence[Dim], int, Dim], _Tap]
) -> Callable[[Dim, Dim, Sequence[Dim]], Expr]:
    """Gives a reader of `x` by its image, its channel and a sample, which is an index in `shape`.

    `tap(sample, axis, number)` gives each of the `width` taps along each axis. All channels share
    two tables, of the pixels that make each sample and of their weights.
    """
    sizes = x.shape[2:]

    def pixel(corner: Dim, *sample: Dim) -> tuple[Expr, Expr]:
        numbers = unflattened(corner, [width] * len(sizes))
        taps = [tap(sample, axis, number) for axis, number in enumerate(numbers)]
        flat = sampling.nearest_inside(taps[0][0], sizes[0])
        for (place, _), size in zip(taps[1:], sizes[1:], strict=True):
            flat = flat * real(size, DType.i64) + sampling.nearest_inside(place, size)
        return flat, reduce(Expr.__mul__, (weight for _, weight in taps))

    corners = Dim.of(width ** len(sizes))
    places = te.compute([corners, *shape], lambda *at: pixel(*at)[0], "places")
    weights = te.compute([corners, *shape], lambda *at: pixel(*at)[1], "weights")
    pixels = build.tensor(build.reshape(x, [*x.shape[:2], product(sizes)]))

    def term(n: Dim, c: Dim, *at: Dim) -> Expr:
        value, weight = take(pixels, (n, c, places[at])), weights[at]
        if width == 1:
            # The nearest pixel, or a pad. It is not multiplied, so it may be of any type.
            return call("select", call("eq", weight, 0), te.const(0, value.dtype), value)
        return sampling.weighted(te.cast(weight, sampling.blending_type(value.dtype)), value)

    return lambda n, c, sample: sum_of(corners, lambda corner: term(n, c, corner, *sample))


def grid_sample(
    x: Value,
    grid: Value,
    *,
    mode: str = "linear",
    padding_mode: str = "zeros",
    align_corners: bool = False,
) -> Value:
    """Interpolates each image at the points of its `grid`, whose coordinates go from -1 to 1."""
    sizes, filter = spatial_sizes(x.shape), sampling.filter_of(mode)
    points = shaped("grid", grid, [x.shape[0], *(None for _ in sizes), len(sizes)])
    one_of("padding_mode", padding_mode, ("zeros", "border", "reflection"))

    def tap(sample: Sequence[Dim], axis: int, number: Dim) -> _Tap:
        # The grid lists x first.
        unit, size = points[*sample, len(sizes) - 1 - axis], real(sizes[axis], grid.dtype)
        position = (unit + 1) / 2 * (size - 1) if align_corners else ((unit + 1) * size - 1) / 2
        low, high = (0, size - 1) if align_corners else (-0.5, size - 0.5)
        if padding_mode == "border":
            # Further out every tap is at the edge anyway, and infinity has no fraction.
            position = clamp(position, -2, size + 1)
        nearest = call("round", position), te.const(1, grid.dtype)
        place, weight = filter.tap(position, real(number, grid.dtype)) if filter else nearest
        if padding_mode == "zeros":
            return place, sampling.zero_outside(weight, place, sizes[axis])
        return (_reflected(place, low, high) if padding_mode == "reflection" else place), weight

    read = _sampler(x, points.shape[:-1], 2 * filter.radius if filter else 1, tap)

    def element(n: Dim, c: Dim, *at: Dim) -> Expr:
        return te.cast(read(n, c, (n, *at)), x.dtype)

    shape = [*resolved(x.shape[:2]), *points.shape[1:-1]]
    return build.compute("grid_sample", te.compute(shape, element))


def _reflected(place: Expr, low: float, high: Expr) -> Expr:
    """Folds a place back and forth until it lies between the two mirrors."""
    span, beyond = high - low, place - low
    phase = beyond - call("floor", beyond / (2 * span)) * (2 * span)
    return high - call("abs", span - phase)


def affine_grid(theta: Value, shape: Sequence[Dim], *, align_corners: bool = False) -> Value:
    """Makes the grid at which `grid_sample` transforms images of `shape` by affine matrices."""
    rank = len(sizes := spatial_sizes(shape))
    matrices = shaped("theta", theta, [shape[0], rank, rank + 1])

    def unit(index: Dim, size: Dim) -> Expr:
        if align_corners:
            return real(2 * index, DType.f64) / real(maximum(size - 1, 1), DType.f64) - 1
        return real(2 * index + 1, DType.f64) / real(size, DType.f64) - 1

    def element(n: Dim, *at: Dim) -> Expr:
        *pixel, row = at
        *factors, found = (te.cast(matrices[n, row, i], DType.f64) for i in range(rank + 1))
        for factor, index, size in zip(reversed(factors), pixel, sizes, strict=True):
            found += factor * unit(index, size)
        return te.cast(found, theta.dtype)

    grid = te.compute([matrices.shape[0], *sizes, rank], element)
    return build.compute("affine_grid", grid, checked=True)


def deform_conv(
    x: Value,
    w: Value,
    offset: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    *,
    groups: int = 1,
    offset_groups: int = 1,
    **sliding: Unpack[Sliding],
) -> Value:
    """Convolves with each tap moved by its `offset`, as a product with a matrix of the samples."""
    sizes, (batch, channels) = spatial_sizes(x.shape), x.shape[:2]
    outputs, depth, *kernel = shaped("the weight", w, [None] * len(x.shape)).shape
    not_below("a number of groups", min(groups, offset_groups), 1)
    build.require(equal(channels, depth * groups), "the input and the weight differ in channels")
    build.require(equal(outputs % groups, 0), "the groups do not divide the output's channels")
    build.require(equal(channels % offset_groups, 0), "offset groups do not divide the channels")
    found = windows(sizes, kernel, sliding)
    counts, taps = [window.count for window in found], product(kernel)
    rows = offset_groups * taps
    offsets = shaped("offset", offset, [batch, rows * len(sizes), *counts])
    factors = mask and shaped("mask", mask, [batch, rows, *counts])

    def tap(sample: Sequence[Dim], axis: int, number: Dim) -> _Tap:
        n, row, *at = sample
        regular = found[axis].position(at[axis], unflattened(row % taps, kernel)[axis])
        position = real(regular, x.dtype) + offsets[n, row * len(sizes) + axis, *at]
        place, weight = sampling.LINEAR.tap(position, real(number, x.dtype))
        return place, sampling.zero_outside(weight, place, sizes[axis])

    read = _sampler(x, [batch, rows, *counts], 2, tap)

    def column(n: Dim, c: Dim, k: Dim, *at: Dim) -> Expr:
        offset_group = c // maximum(depth * groups // offset_groups, 1)
        sample = n, offset_group * taps + k, *at
        return read(n, c, sample) * factors[sample] if factors else read(n, c, sample)

    columns = te.compute([batch, depth * groups, taps, *counts], column)
    right = build.compute("deformed", columns)
    right = build.reshape(right, [batch, groups, depth * taps, product(counts)])
    left = build.reshape(w, [groups, outputs // groups, depth * taps])
    y = build.reshape(matmul(left, right), [batch, outputs, *counts])
    return with_bias(y, bias)
