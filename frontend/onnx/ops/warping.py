"""Ops that sample an image at positions that another tensor gives."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import TypeAlias

from anyshape.dialects import relax, te
from anyshape.dialects.dim import Dim, equal, maximum, product, unflattened
from anyshape.dialects.dtypes import DType
from anyshape.dialects.te import Expr, call
from anyshape.frontend.onnx.arguments import choice, integer
from anyshape.frontend.onnx.node import Node, converts
from anyshape.frontend.onnx.windows import spatial_sizes, windows
from anyshape.library import sampling
from anyshape.library.builder import build
from anyshape.library.checks import require_shape, shaped, size_list
from anyshape.library.sampling import Filter
from anyshape.library.scalars import clamp, gathered, real, sum_of
from anyshape.library.value import Value

_Tap: TypeAlias = tuple[Expr, Expr]
"""A whole position along one axis, as a float, and its weight."""


@dataclass(frozen=True)
class _Samples:
    """Which pixels make each sample, and their weights. All channels share these two tables."""

    places: te.Tensor
    weights: te.Tensor

    @staticmethod
    def of(
        shape: Sequence[Dim],
        sizes: Sequence[Dim],
        width: int,
        tap: Callable[[Sequence[Dim], int, Dim], _Tap],
    ) -> _Samples:
        """`tap(sample, axis, number)` gives each of the `width` taps along each axis."""

        def pixel(corner: Dim, *sample: Dim) -> tuple[Expr, Expr]:
            numbers = unflattened(corner, [width] * len(sizes))
            taps = [tap(sample, axis, number) for axis, number in enumerate(numbers)]
            flat = sampling.nearest_inside(taps[0][0], sizes[0])
            for (place, _), size in zip(taps[1:], sizes[1:], strict=True):
                flat = flat * real(size, DType.i64) + sampling.nearest_inside(place, size)
            return flat, reduce(Expr.__mul__, (weight for _, weight in taps))

        tables = [Dim.of(width ** len(sizes)), *shape]
        return _Samples(
            te.compute(tables, lambda *at: pixel(*at)[0], "places"),
            te.compute(tables, lambda *at: pixel(*at)[1], "weights"),
        )

    def read(self, pixels: te.Tensor, image: Sequence[Dim], sample: Sequence[Dim]) -> Expr:
        """`pixels` has all its spatial axes in one, and `image` is the batch and the channel."""

        def term(corner: Dim) -> Expr:
            place = self.places[corner, *sample]
            value = gathered("pixel", place, pixels.shape[2], lambda p: pixels[*image, p])
            weight = self.weights[corner, *sample]
            if self.places.shape[0] == 1:
                # The nearest pixel, or a pad. It is not multiplied, so it may be of any type.
                return call("select", call("eq", weight, 0), te.const(0, value.dtype), value)
            return sampling.weighted(te.cast(weight, sampling.blending_type(value.dtype)), value)

        return sum_of(self.places.shape[0], term)


def _pixels(node: Node, x: Value) -> te.Tensor:
    return build.tensor(build.reshape(x, [*x.shape[:2], product(x.shape[2:])]))


@converts("GridSample")
def _grid_sample(node: Node) -> Value:
    x, given = node.inputs
    sizes, aligned = spatial_sizes(x.shape), bool(node.attributes.get("align_corners"))
    grid = shaped("grid", given, [x.shape[0], *(None for _ in sizes), len(sizes)])
    prefix = "bi" if node.opset < 20 else ""
    filters: dict[str, Filter | None] = {
        "nearest": None,
        f"{prefix}linear": sampling.LINEAR,
        f"{prefix}cubic": sampling.cubic(),
    }
    filter = filters[choice(node, "mode", filters, f"{prefix}linear")]
    padding = choice(node, "padding_mode", ("zeros", "border", "reflection"), "zeros")

    def tap(sample: Sequence[Dim], axis: int, number: Dim) -> _Tap:
        # The grid lists x first.
        unit, size = grid[*sample, len(sizes) - 1 - axis], real(sizes[axis], grid.dtype)
        position = (unit + 1) / 2 * (size - 1) if aligned else ((unit + 1) * size - 1) / 2
        low, high = (0, size - 1) if aligned else (-0.5, size - 0.5)
        if padding == "border":
            # Further out every tap is at the edge anyway, and infinity has no fraction.
            position = clamp(position, -2, size + 1)
        nearest = call("round", position), te.const(1, grid.dtype)
        place, weight = filter.tap(position, real(number, grid.dtype)) if filter else nearest
        if padding == "zeros":
            return place, sampling.zero_outside(weight, place, sizes[axis])
        return (_reflected(place, low, high) if padding == "reflection" else place), weight

    samples = _Samples.of(grid.shape[:-1], sizes, 2 * filter.radius if filter else 1, tap)
    pixels = _pixels(node, x)

    def element(n: Dim, c: Dim, *at: Dim) -> Expr:
        return te.cast(samples.read(pixels, (n, c), (n, *at)), x.dtype)

    y = te.compute([*pixels.shape[:2], *grid.shape[1:-1]], element)
    return build.compute("grid_sample", y)


def _reflected(place: Expr, low: float, high: Expr) -> Expr:
    """Folded back and forth until it lies between the two mirrors."""
    span, beyond = high - low, place - low
    turn = beyond - call("floor", beyond / (2 * span)) * (2 * span)
    return high - call("abs", span - turn)


@converts("AffineGrid")
def _affine_grid(node: Node) -> Value:
    image = size_list("size", node.one_for_each_axis(node.inputs[1]))
    sizes, aligned = spatial_sizes(image), bool(node.attributes.get("align_corners"))
    rank = len(sizes)
    theta = shaped("theta", node.inputs[0], [image[0], rank, rank + 1])

    def unit(index: Dim, size: Dim) -> Expr:
        if aligned:
            return real(2 * index, DType.f64) / real(maximum(size - 1, 1), DType.f64) - 1
        return real(2 * index + 1, DType.f64) / real(size, DType.f64) - 1

    def element(n: Dim, *at: Dim) -> Expr:
        *pixel, row = at
        *factors, found = (te.cast(theta[n, row, i], DType.f64) for i in range(rank + 1))
        for factor, index, size in zip(reversed(factors), pixel, sizes, strict=True):
            found += factor * unit(index, size)
        return te.cast(found, theta.dtype)

    return build.compute(
        "affine_grid", te.compute([theta.shape[0], *sizes, rank], element), checked=True
    )


@converts("DeformConv")
def _deform_conv(node: Node) -> Value:
    """Samples the input at each tap of each window, and multiplies that matrix by the weights."""
    (x, weights) = node.inputs[:2]
    sizes, (batch, channels) = spatial_sizes(x.shape), x.shape[:2]
    groups, offset_groups = (integer(node, name, least=1) for name in ("group", "offset_group"))
    kernel = node.attributes.get("kernel_shape") or [None] * len(sizes)
    outputs, depth, *kernel = shaped("W", weights, [None, None, *kernel]).shape
    build.require(equal(channels, depth * groups), "X does not have the channels that W takes")
    build.require(equal(outputs % groups, 0), "group does not divide the output's channels")
    build.require(equal(channels % offset_groups, 0), "offset_group does not divide the channels")
    sliding = windows(node, sizes, kernel)
    counts, taps = [window.count for window in sliding], product(kernel)
    rows = offset_groups * taps
    offsets = shaped("offset", node.inputs[2], [batch, rows * len(sizes), *counts])
    given_mask = node.optional(4)
    mask = shaped("mask", given_mask, [batch, rows, *counts]) if given_mask else None

    def tap(sample: Sequence[Dim], axis: int, number: Dim) -> _Tap:
        n, row, *at = sample
        regular = sliding[axis].position(at[axis], unflattened(row % taps, kernel)[axis])
        position = real(regular, x.dtype) + offsets[n, row * len(sizes) + axis, *at]
        place, weight = sampling.LINEAR.tap(position, real(number, x.dtype))
        return place, sampling.zero_outside(weight, place, sizes[axis])

    samples, pixels = _Samples.of([batch, rows, *counts], sizes, 2, tap), _pixels(node, x)

    def column(n: Dim, c: Dim, k: Dim, *at: Dim) -> Expr:
        offset_group = c // maximum(depth * groups // offset_groups, 1)
        sample = n, offset_group * taps + k, *at
        value = samples.read(pixels, (n, c), sample)
        return value * mask[sample] if mask else value

    columns = te.compute([batch, depth * groups, taps, *counts], column)
    right = build.compute("deformed", columns)
    right = build.reshape(right, [batch, groups, depth * taps, product(counts)])
    left = build.reshape(weights, [groups, outputs // groups, depth * taps])
    y = build.reshape(build.apply(relax.MatmulOp, left, right), [batch, outputs, *counts])
    if (bias := node.optional(3)) is None:
        return y
    require_shape("B", bias, [outputs])
    return build.elementwise("add", y, build.reshape(bias, [outputs, *(1 for _ in sizes)]))
