"""Pooling of regions of interest: each is cut into a grid of bins, and each bin gives one value."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import product

from xdsl.utils.exceptions import VerifyException

from anyshape.dialects import te
from anyshape.dialects.dim import Dim
from anyshape.dialects.dtypes import DType
from anyshape.dialects.te import Expr, call
from anyshape.frontend.onnx.arguments import choice
from anyshape.frontend.onnx.node import Node, converts
from anyshape.library import sampling
from anyshape.library.builder import build
from anyshape.library.checks import shaped
from anyshape.library.scalars import between, clamp, gathered, real
from anyshape.library.value import Value

_MOST_SAMPLES = 2**14
"""Along one side of a bin. More comes only from a box that is nonsense, and would never end."""
_AXES = (0, 1)


def _over_bin(reducer: str, counts: Sequence[Expr], most: Dim, term: Callable[..., Expr]) -> Expr:
    """A reduction over rows and columns whose counts are values."""

    def of_rows(rows: Dim) -> Expr:
        return gathered(
            "columns",
            counts[1],
            most + 1,
            lambda columns: te.reduce(reducer, [rows, columns], term),
        )

    return gathered("rows", counts[0], most + 1, of_rows)


def _bins(sides: Sequence[int]) -> Sequence[int]:
    if len(sides) != 2 or min(sides) < 1:
        raise VerifyException(f"a region needs a positive height and width in bins, not {sides}")
    return sides


@converts("RoiAlign", since=10)
def _roi_align(node: Node) -> Value:
    """A bin is sampled on a grid, whose size is `sampling_ratio` or else follows the bin's.

    As in ONNX Runtime, the mode `max` takes the largest weighted corner of any sample.
    """
    attributes = node.attributes
    x = shaped("X", node.inputs[0], [None] * 4)
    boxes = shaped("rois", node.inputs[1], [None, 4])
    images = shaped("batch_indices", node.inputs[2], boxes.shape[:1])
    bins = _bins([attributes.get(name, 1) for name in ("output_height", "output_width")])
    takes_mean = choice(node, "mode", ("avg", "max"), "avg") == "avg"
    modes = ("output_half_pixel", "half_pixel")
    default = "half_pixel" if node.opset >= 16 else "output_half_pixel"
    is_centred = choice(node, "coordinate_transformation_mode", modes, default) == "half_pixel"
    scale, ratio = attributes["spatial_scale"], attributes.get("sampling_ratio", 0)
    if not 0 <= ratio <= _MOST_SAMPLES:
        raise VerifyException(f"sampling_ratio must be from 0 to {_MOST_SAMPLES}, but is {ratio}")

    def start_and_step(box: Dim, axis: int) -> tuple[Expr, Expr]:
        """A box is `[x1, y1, x2, y2]`, and axis 0 is y."""
        shift = 0.5 if is_centred else 0
        start, end = (boxes[box, corner - axis] * scale - shift for corner in (1, 3))
        length = end - start if is_centred else call("maximum", end - start, 1)
        return start, length / bins[axis]

    def samples(box: Dim, axis: int) -> Expr:
        if ratio:
            return te.const(ratio, x.dtype)
        return call("maximum", call("ceil", start_and_step(box, axis)[1]), 0)

    def taps(box: Dim, axis: int, bin: Dim, sample: Dim) -> list[tuple[Expr, Expr]]:
        (start, step), size = start_and_step(box, axis), x.shape[2 + axis]
        within = (real(sample, x.dtype) + 0.5) * step / samples(box, axis)
        position = start + real(bin, x.dtype) * step + within
        is_near = between(position, -1, real(size, x.dtype))
        position = clamp(position, 0, real(size - 1, x.dtype))
        return [
            (sampling.nearest_inside(place, size), call("select", is_near, weight, 0))
            for place, weight in (sampling.LINEAR.tap(position, number) for number in (0, 1))
        ]

    def pooled(image: Dim, box: Dim, c: Dim, *bin: Dim) -> Expr:
        def term(*sample: Dim) -> Expr:
            corners = product(*(taps(box, axis, bin[axis], sample[axis]) for axis in _AXES))
            values = (
                sampling.weighted(down * across, _pixel(x, image, c, row, column))
                for (row, down), (column, across) in corners
            )
            return reduce(lambda a, b: call("add" if takes_mean else "maximum", a, b), values)

        reducer = "sum" if takes_mean else "max"
        rows, columns = (samples(box, axis) for axis in _AXES)
        if ratio:
            found = te.reduce(reducer, [Dim.of(ratio)] * 2, term)
        else:
            counts = [te.cast(count, DType.i64) for count in (rows, columns)]
            found = _over_bin(reducer, counts, Dim.of(_MOST_SAMPLES), term)
        found = found / (rows * columns) if takes_mean else found
        return call("select", call("lt", 0, rows * columns), found, 0)

    def is_sane(box: Dim) -> Expr:
        return call("le", call("maximum", *(samples(box, axis) for axis in _AXES)), _MOST_SAMPLES)

    if not ratio:
        sane = build.compute("is_sane", te.compute(boxes.shape[:1], is_sane))
        build.require_true(sane, "a region is not a number, or is far too large")

    def element(box: Dim, *at: Dim) -> Expr:
        return gathered("image", images[box], x.shape[0], lambda image: pooled(image, box, *at))

    y = te.compute([boxes.shape[0], x.shape[1], *bins], element)
    return build.compute("roi_align", y)


@converts("MaxRoiPool")
def _max_roi_pool(node: Node) -> Value:
    x = shaped("X", node.inputs[0], [None] * 4)
    boxes = shaped("rois", node.inputs[1], [None, 5])
    bins, scale = _bins(node.attributes["pooled_shape"]), node.attributes["spatial_scale"]

    def first_and_count(box: Dim, axis: int, bin: Dim) -> tuple[Expr, Expr]:
        """A box is `[image, x1, y1, x2, y2]`, and axis 0 is y."""
        start, end = (_round_away(boxes[box, corner - axis] * scale) for corner in (2, 4))
        step = call("maximum", end - start + 1, 1) / bins[axis]
        first, stop = (
            sampling.nearest_inside(
                start + call(rounding, real(edge, x.dtype) * step), x.shape[2 + axis] + 1
            )
            for rounding, edge in (("floor", bin), ("ceil", bin + 1))
        )
        return first, call("maximum", stop - first, 0)

    def pooled(image: Dim, box: Dim, c: Dim, *bin: Dim) -> Expr:
        (top, rows), (left, columns) = (first_and_count(box, axis, bin[axis]) for axis in _AXES)

        def term(down: Dim, across: Dim) -> Expr:
            return _pixel(x, image, c, top + te.Index(down), left + te.Index(across))

        peak = _over_bin("max", (rows, columns), x.shape[2] + x.shape[3], term)
        return call("select", call("lt", 0, rows * columns), peak, 0)

    def element(box: Dim, *at: Dim) -> Expr:
        image = te.cast(boxes[box, 0], DType.i64)
        return gathered("image", image, x.shape[0], lambda index: pooled(index, box, *at))

    y = te.compute([boxes.shape[0], x.shape[1], *bins], element)
    return build.compute("max_roi_pool", y)


def _pixel(x: te.Tensor, image: Dim, channel: Dim, row: Expr, column: Expr) -> Expr:
    def in_row(h: Dim) -> Expr:
        return gathered("w", column, x.shape[3], lambda w: x[image, channel, h, w])

    return gathered("h", row, x.shape[2], in_row)


def _round_away(x: Expr) -> Expr:
    """To the nearest integer, and away from zero in a tie."""
    return call("select", call("lt", x, 0), call("ceil", x - 0.5), call("floor", x + 0.5))
