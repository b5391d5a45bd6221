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
from anyshape.dialects.te.lookups import take
from anyshape.library import sampling
from anyshape.library.builder import build
from anyshape.library.checks import one_of, shaped
from anyshape.library.scalar_math import round_away
from anyshape.library.scalars import between, clamp, gathered, real
from anyshape.library.value import Value
from anyshape.library.windows import for_each_axis

_MOST_SAMPLES = 2**14
"""Along one side of a bin. More comes only from a box that is nonsense, and would never end."""
_AXES = (0, 1)


def _over_bin(reducer: str, counts: Sequence[Expr], limit: Dim, term: Callable[..., Expr]) -> Expr:
    """Reduces over rows and columns whose counts are values below `limit`."""

    def of_rows(rows: Dim) -> Expr:
        return gathered("columns", counts[1], limit, lambda n: te.reduce(reducer, [rows, n], term))

    return gathered("rows", counts[0], limit, of_rows)


def roi_align(
    x: Value,
    rois: Value,
    batch_indices: Value,
    output_size: Sequence[int],
    *,
    spatial_scale: float = 1,
    sampling_ratio: int = 0,
    mode: str = "avg",
    aligned: bool = False,
) -> Value:
    """Samples each bin on a grid, whose size is `sampling_ratio` or else follows the bin's.

    The mode "max" takes the largest weighted corner of any sample.
    """
    source, boxes = shaped("the input", x, [None] * 4), shaped("rois", rois, [None, 4])
    images = shaped("batch_indices", batch_indices, boxes.shape[:1])
    bins, ratio = for_each_axis("the number of bins", output_size, 2, least=1), sampling_ratio
    takes_mean = one_of("mode", mode, ("avg", "max")) == "avg"
    if not 0 <= ratio <= _MOST_SAMPLES:
        raise VerifyException(f"sampling_ratio must be from 0 to {_MOST_SAMPLES}, but is {ratio}")

    def start_and_step(box: Dim, axis: int) -> tuple[Expr, Expr]:
        """A box is `[x1, y1, x2, y2]`, and axis 0 is y."""
        shift = 0.5 if aligned else 0
        start, end = (boxes[box, corner - axis] * spatial_scale - shift for corner in (1, 3))
        length = end - start if aligned else call("maximum", end - start, 1)
        return start, length / bins[axis]

    def samples(box: Dim, axis: int) -> Expr:
        if ratio:
            return te.const(ratio, x.dtype)
        return call("maximum", call("ceil", start_and_step(box, axis)[1]), 0)

    def taps(box: Dim, axis: int, bin: Dim, sample: Dim) -> list[tuple[Expr, Expr]]:
        (start, step), size = start_and_step(box, axis), source.shape[2 + axis]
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
                sampling.weighted(down * across, take(source, (image, c, row, column)))
                for (row, down), (column, across) in corners
            )
            return reduce(lambda a, b: call("add" if takes_mean else "maximum", a, b), values)

        reducer = "sum" if takes_mean else "max"
        rows, columns = (samples(box, axis) for axis in _AXES)
        if ratio:
            found = te.reduce(reducer, [Dim.of(ratio)] * 2, term)
        else:
            counts = [te.cast(count, DType.i64) for count in (rows, columns)]
            found = _over_bin(reducer, counts, Dim.of(_MOST_SAMPLES + 1), term)
        found = found / (rows * columns) if takes_mean else found
        return call("select", call("lt", 0, rows * columns), found, 0)

    def is_sane(box: Dim) -> Expr:
        return call("le", call("maximum", samples(box, 0), samples(box, 1)), _MOST_SAMPLES)

    if not ratio:
        sane = build.compute("is_sane", te.compute(boxes.shape[:1], is_sane))
        build.require_true(sane, "a region is not a number, or is far too large")

    def element(box: Dim, *at: Dim) -> Expr:
        image = images[box]
        return gathered("image", image, source.shape[0], lambda index: pooled(index, box, *at))

    return build.compute("roi_align", te.compute([boxes.shape[0], source.shape[1], *bins], element))


def roi_pool(x: Value, rois: Value, output_size: Sequence[int], spatial_scale: float) -> Value:
    """Takes the maximum of the whole pixels in each bin."""
    source, boxes = shaped("the input", x, [None] * 4), shaped("rois", rois, [None, 5])
    bins = for_each_axis("the number of bins", output_size, 2, least=1)

    def first_and_count(box: Dim, axis: int, bin: Dim) -> tuple[Expr, Expr]:
        """A box is `[image, x1, y1, x2, y2]`, and axis 0 is y."""
        start, end = (round_away(boxes[box, corner - axis] * spatial_scale) for corner in (2, 4))
        step = call("maximum", end - start + 1, 1) / bins[axis]
        low, high = (real(edge, x.dtype) * step for edge in (bin, bin + 1))
        first = sampling.nearest_inside(start + call("floor", low), source.shape[2 + axis] + 1)
        stop = sampling.nearest_inside(start + call("ceil", high), source.shape[2 + axis] + 1)
        return first, call("maximum", stop - first, 0)

    def pooled(image: Dim, box: Dim, c: Dim, *bin: Dim) -> Expr:
        (top, rows), (left, columns) = (first_and_count(box, axis, bin[axis]) for axis in _AXES)

        def term(down: Dim, across: Dim) -> Expr:
            return take(source, (image, c, top + te.Index(down), left + te.Index(across)))

        peak = _over_bin("max", (rows, columns), source.shape[2] + source.shape[3] + 1, term)
        return call("select", call("lt", 0, rows * columns), peak, 0)

    def element(box: Dim, *at: Dim) -> Expr:
        image = te.cast(boxes[box, 0], DType.i64)
        return gathered("image", image, source.shape[0], lambda index: pooled(index, box, *at))

    return build.compute("roi_pool", te.compute([boxes.shape[0], source.shape[1], *bins], element))
