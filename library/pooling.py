"""Pooling: a reduction over each window of an image, or over all of it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Unpack

from xdsl.utils.exceptions import VerifyException

from anyshape.dialects import te
from anyshape.dialects.dim import (
    Dim,
    DimLike,
    at_most,
    ceil_div,
    flat_index,
    maximum,
    minimum,
    product,
)
from anyshape.dialects.dtypes import DType
from anyshape.dialects.te import Expr, call
from anyshape.dialects.types import Dims
from anyshape.library.broadcasting import pointwise, resolved
from anyshape.library.builder import build
from anyshape.library.checks import not_below, require_shape
from anyshape.library.indexing import scatter
from anyshape.library.reductions import reduce
from anyshape.library.scalars import gathered, real
from anyshape.library.value import Value
from anyshape.library.windows import Sliding, Transposed, Window, spatial_sizes, transposed, windows

_NOWHERE = te.const(DType.i64.limits[1], DType.i64)


class Pooling(Sliding, total=False):
    ceil_mode: bool
    """Whether a last window counts if it reaches beyond the pads."""


class _Pool:
    def __init__(self, x: Value, kernel: Sequence[int], pooling: Pooling) -> None:
        self.x, ceil_mode = build.tensor(x), pooling.get("ceil_mode", False)
        self.windows = windows(spatial_sizes(self.x.shape), kernel, pooling, ceil_mode)

    def compute(self, element: Callable[..., Expr], name: str = "") -> te.Tensor:
        return te.compute([*self.x.shape[:2], *(w.count for w in self.windows)], element, name)

    def reduce(self, reducer: str, at: Sequence[Dim], term: Callable[[list[Dim]], Expr]) -> Expr:
        """Combines `term` of each position in the window of the output's element `at`."""

        def tap(*taps: Dim) -> Expr:
            return term([*map(Window.position, self.windows, at[2:], taps)])

        return te.reduce(reducer, [window.kernel for window in self.windows], tap)

    def read(self, at: Sequence[Dim], positions: Sequence[Dim], fill: float) -> Expr:
        return self.unless_pad(positions, self.x[*at[:2], *positions], te.const(fill, self.x.dtype))

    def unless_pad(self, positions: Sequence[Dim], element: Expr, fill: Expr) -> Expr:
        for window, position in zip(self.windows[::-1], positions[::-1], strict=True):
            if window.overhangs:
                element = te.When(at_most(position + 1, window.size), element, fill)
            if window.before != 0:
                element = te.When(at_most(0, position), element, fill)
        return element

    def peaks(self) -> Value:
        lowest = self.x.dtype.limits[0]
        peaks = self.compute(lambda *at: self.reduce("max", at, lambda p: self.read(at, p, lowest)))
        return build.compute("max_pool", peaks)


def max_pool(x: Value, kernel: Sequence[int], **pooling: Unpack[Pooling]) -> Value:
    """Takes the maximum of each window."""
    return _Pool(x, kernel, pooling).peaks()


def max_pool_with_indices(
    x: Value, kernel: Sequence[int], *, column_major: bool = False, **pooling: Unpack[Pooling]
) -> tuple[Value, Value]:
    """Gives each window's maximum, and its first index in all of `x`, or -1 if all are pads."""
    pool = _Pool(x, kernel, pooling)
    peaks, sizes = build.tensor(y := pool.peaks()), pool.x.shape[2:]

    def first(*at: Dim) -> Expr:
        def candidate(positions: list[Dim]) -> Expr:
            found = _index_if_peak(peaks[at], sizes, pool.x[*at[:2], *positions], positions)
            return pool.unless_pad(positions, found, _NOWHERE)

        return pool.reduce("min", at, candidate)

    in_image = pool.compute(first, "first")

    def place(*at: Dim) -> Expr:
        flat = _column_major(in_image[at], sizes) if column_major else in_image[at]
        flat += te.Index((at[0] * pool.x.shape[1] + at[1]) * product(sizes))
        return call("select", call("eq", in_image[at], _NOWHERE), -1, flat)

    return y, build.compute("indices", pool.compute(place))


def _column_major(flat: Expr, sizes: Sequence[Dim]) -> Expr:
    result: Expr = te.const(0, DType.i64)
    for size in (te.Index(maximum(size, 1)) for size in reversed(sizes)):
        result, flat = result * size + call("rem", flat, size), flat / size
    return result


def avg_pool(
    x: Value,
    kernel: Sequence[int],
    *,
    count_include_pad: bool = True,
    divisor: int | None = None,
    **pooling: Unpack[Pooling],
) -> Value:
    """Takes the mean of each window, or its sum over a `divisor`."""
    pool = _Pool(x, kernel, pooling)

    def mean(*at: Dim) -> Expr:
        pairs, last = zip(pool.windows, at[2:], strict=True), pool.windows[-1]
        counts = [_taps_counted(window, i, count_include_pad) for window, i in pairs]
        summed = pool.reduce("sum", at, lambda positions: pool.read(at, positions, 0))
        if divisor is not None:
            return summed / divisor
        count = real(product(counts), summed.dtype)
        if counts[-1] != last.kernel:
            # The inside of a row has one count, which is then computed once.
            start, end = (last.position(at[-1], tap) for tap in (Dim.of(0), last.kernel - 1))
            whole = real(product(counts[:-1]) * last.kernel, summed.dtype)
            count = te.When(at_most(0, minimum(start, last.size - 1 - end)), whole, count)
        return summed / count

    return build.compute("avg_pool", pool.compute(mean))


def _taps_counted(window: Window, output: Dim, with_pads: bool) -> Dim:
    """Counts a window's taps that fall in the input, or `with_pads` in it or its pads.

    With `ceil_mode` the last window may reach beyond the pads, where there is nothing to count.
    """
    start = window.position(output, 0)
    first, stop = Dim.of(0), window.kernel
    if window.before != 0 and not with_pads:
        first = maximum(ceil_div(-start, window.dilation), 0)
    if window.ceil_mode or (window.overhangs and not with_pads):
        end = window.size + window.after if with_pads else window.size
        stop = minimum(ceil_div(end - start, window.dilation), stop)
    return maximum(stop - first, 0)


def lp_pool(x: Value, kernel: Sequence[int], *, p: int = 2, **pooling: Unpack[Pooling]) -> Value:
    """Takes the `p`-norm of each window."""
    pool = _Pool(x, kernel, pooling)

    def norm(*at: Dim) -> Expr:
        return _root(pool.reduce("sum", at, lambda taps: _power(pool.read(at, taps, 0), p)), p)

    return build.compute("lp_pool", pool.compute(norm))


class _AdaptivePool:
    """Cuts each spatial axis into a given number of windows, which overlap where they must."""

    def __init__(self, x: Value, counts: Sequence[DimLike]) -> None:
        self.x, self.counts = build.tensor(x), resolved([*map(Dim.of, counts)])
        self.sizes = spatial_sizes(self.x.shape)
        if len(self.sizes) != len(counts):
            raise VerifyException(f"{len(counts)} sizes are given for {len(self.sizes)} axes")
        for size, count in zip(self.sizes, self.counts, strict=True):
            build.require(at_most(minimum(count, 1), size), "an empty axis cannot be pooled")

    def windows(self, at: Sequence[Dim]) -> tuple[list[Dim], list[Dim]]:
        """Gives the starts and the lengths of the window of the output's element `at`."""
        axes = list(zip(at[2:], self.sizes, self.counts, strict=True))
        starts = [i * size // maximum(count, 1) for i, size, count in axes]
        ends = (ceil_div((i + 1) * size, maximum(count, 1)) for i, size, count in axes)
        return starts, [end - start for start, end in zip(starts, ends, strict=True)]

    def reduce(
        self, reducer: str, at: Sequence[Dim], term: Callable[[Expr, list[Dim]], Expr]
    ) -> Expr:
        """Combines `term` of each element of a window and of its position."""
        starts, lengths = self.windows(at)

        def tap(*taps: Dim) -> Expr:
            positions = [*map(Dim.__add__, starts, taps)]
            return term(self.x[*at[:2], *positions], positions)

        return te.reduce(reducer, lengths, tap)

    def compute(self, name: str, element: Callable[..., Expr]) -> Value:
        return build.compute(name, te.compute([*self.x.shape[:2], *self.counts], element))


def adaptive_avg_pool(x: Value, sizes: Sequence[DimLike]) -> Value:
    """Takes the means of as many windows as give an image of `sizes`."""
    pool = _AdaptivePool(x, sizes)
    if all(count == 1 for count in pool.counts):
        return global_pool("mean", x)

    def mean(*at: Dim) -> Expr:
        count = product(pool.windows(at)[1])
        return pool.reduce("sum", at, lambda value, _: value) / real(count, x.dtype)

    return pool.compute("avg_pool", mean)


def adaptive_max_pool(x: Value, sizes: Sequence[DimLike]) -> list[Value]:
    """Gives the maxima of such windows, and the first index of each in its own channel."""
    pool = _AdaptivePool(x, sizes)
    y = pool.compute("max_pool", lambda *at: pool.reduce("max", at, lambda value, _: value))
    peaks = build.tensor(y)

    def first(*at: Dim) -> Expr:
        return pool.reduce("min", at, partial(_index_if_peak, peaks[at], pool.sizes))

    return [y, pool.compute("indices", first)]


def _index_if_peak(peak: Expr, sizes: Sequence[Dim], value: Expr, at: Sequence[Dim]) -> Expr:
    is_peak = call("or", call("eq", value, peak), call("ne", value, value))
    return call("select", is_peak, te.Index(flat_index(at, sizes)), _NOWHERE)


def global_pool(reducer: str, x: Value) -> Value:
    """Takes the "mean", "max" or "sum" of each channel of each image."""
    return reduce(reducer, x, range(2, 2 + len(spatial_sizes(x.shape))), keepdims=True)


def global_lp_pool(x: Value, p: int = 2) -> Value:
    """Takes the `p`-norm of each channel of each image."""
    sums = global_pool("sum", pointwise("power", partial(_power, p=p), x))
    return pointwise("lp_pool", partial(_root, p=p), sums)


def _power(x: Expr, p: int) -> Expr:
    return call("pow", call("abs", x), not_below("p", p, 1))


def _root(x: Expr, p: int) -> Expr:
    return call("sqrt", x) if p == 2 else call("pow", x, 1 / p)


def max_unpool(
    x: Value, indices: Value, kernel: Sequence[int], shape: Dims = (), **sliding: Unpack[Sliding]
) -> Value:
    """Puts the results of `max_pool_with_indices` back in their places, among zeros of `shape`."""
    require_shape("the tensor of indices", indices, x.shape)
    if not shape:
        found = transposed(spatial_sizes(x.shape), kernel, Transposed(**sliding))
        shape = (*x.shape[:2], *(window.size for window in found))
    count, flat = product(shape), build.tensor(build.reshape(indices, [x.type.count]))
    # To `scatter`, a negative index counts from the end. Here it is an error.
    checked = te.compute(flat.shape, lambda *i: gathered("place", flat[i], count, te.Index))
    zeros = build.compute("zeros", te.full(x.type.with_dims([count]), 0))
    places, values = build.compute("checked", checked), build.reshape(x, [x.type.count])
    return build.reshape(scatter(zeros, places, values, axis=0), shape)
