"""Pooling: a reduction over each window of an image, or over all of it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from anyshape.dialects import relax, te
from anyshape.dialects.dim import Dim, ceil_div, flat_index, maximum, minimum, product
from anyshape.dialects.dtypes import DType
from anyshape.dialects.relax.reductions import reduced
from anyshape.dialects.te import Expr, call
from anyshape.frontend.onnx.arguments import integer
from anyshape.frontend.onnx.node import Node, converts
from anyshape.frontend.onnx.windows import (
    Window,
    padded_load,
    spatial_sizes,
    unless_padding,
    windows,
)
from anyshape.library.builder import build
from anyshape.library.value import Value, flag


@dataclass(frozen=True)
class _Pool:
    x: te.Tensor
    windows: list[Window]

    @staticmethod
    def of(node: Node) -> _Pool:
        x = build.tensor(node.inputs[0])
        return _Pool(x, windows(node, spatial_sizes(x.shape), node.attributes["kernel_shape"]))

    def compute(self, element: Callable[..., Expr], name: str = "") -> te.Tensor:
        return te.compute([*self.x.shape[:2], *(w.count for w in self.windows)], element, name)

    def reduce(self, reducer: str, at: Sequence[Dim], term: Callable[[list[Dim]], Expr]) -> Expr:
        """Combines `term` of each position in the window of the output's element `at`."""

        def tap(*taps: Dim) -> Expr:
            return term([*map(Window.position, self.windows, at[2:], taps)])

        return te.reduce(reducer, [window.kernel for window in self.windows], tap)

    def read(self, at: Sequence[Dim], positions: Sequence[Dim], fill: float) -> Expr:
        taps = zip(self.windows, positions, strict=True)
        return padded_load(self.x, at[:2], taps, te.const(fill, self.x.dtype))


@converts("MaxPool")
def _max_pool(node: Node) -> list[Value | None]:
    pool = _Pool.of(node)
    lowest = pool.x.dtype.limits[0]
    peaks = pool.compute(lambda *at: pool.reduce("max", at, lambda p: pool.read(at, p, lowest)))
    y = build.compute("max_pool", peaks)
    return [y, _places_of(build.tensor(y), pool, node) if node.wants(1) else None]


def _places_of(peaks: te.Tensor, pool: _Pool, node: Node) -> Value:
    """Where each window's first maximum is, as an index into the flattened input.

    It is -1 for a window that holds only padding.
    """
    x, sizes = pool.x, pool.x.shape[2:]
    nowhere = te.const(DType.i64.limits[1], DType.i64)

    def first(*at: Dim) -> Expr:
        def candidate(positions: list[Dim]) -> Expr:
            value = x[*at[:2], *positions]
            is_peak = call("or", call("eq", value, peaks[at]), call("ne", value, value))
            found = call("select", is_peak, te.Index(flat_index(positions, sizes)), nowhere)
            return unless_padding(zip(pool.windows, positions, strict=True), found, nowhere)

        return pool.reduce("min", at, candidate)

    in_image = pool.compute(first, "first")

    def place(*at: Dim) -> Expr:
        flat = in_image[at]
        if node.attributes.get("storage_order"):
            flat = _column_major(flat, sizes)
        flat += te.Index((at[0] * x.shape[1] + at[1]) * product(sizes))
        return call("select", call("eq", in_image[at], nowhere), -1, flat)

    return build.compute("indices", pool.compute(place))


def _column_major(flat: Expr, sizes: Sequence[Dim]) -> Expr:
    result: Expr = te.const(0, DType.i64)
    for size in (te.Index(maximum(size, 1)) for size in reversed(sizes)):
        result, flat = result * size + call("rem", flat, size), flat / size
    return result


@converts("AveragePool")
def _average_pool(node: Node) -> Value:
    pool = _Pool.of(node)
    with_pads = bool(node.attributes.get("count_include_pad"))

    def mean(*at: Dim) -> Expr:
        count = product(
            _taps_counted(window, output, with_pads)
            for window, output in zip(pool.windows, at[2:], strict=True)
        )
        summed = pool.reduce("sum", at, lambda positions: pool.read(at, positions, 0))
        return summed / te.cast(te.Index(count), summed.dtype)

    return build.compute("average_pool", pool.compute(mean))


def _taps_counted(window: Window, output: Dim, with_pads: bool) -> Dim:
    """How many of a window's taps fall in the input, or `with_pads` in it or its pads.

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


@converts("LpPool", since=2)
def _lp_pool(node: Node) -> Value:
    pool, p = _Pool.of(node), _exponent(node)

    def norm(*at: Dim) -> Expr:
        return _root(pool.reduce("sum", at, lambda taps: _power(pool.read(at, taps, 0), p)), p)

    return build.compute("lp_pool", pool.compute(norm))


@converts("GlobalAveragePool", "GlobalMaxPool")
def _global_pool(node: Node) -> Value:
    (x,) = node.inputs
    kind = relax.REDUCTIONS["max" if node.op_type == "GlobalMaxPool" else "mean"]
    return build.apply(kind, x, axes=_spatial_axes(x), keepdims=flag(True))


@converts("GlobalLpPool", since=2)
def _global_lp_pool(node: Node) -> Value:
    x, p = build.tensor(node.inputs[0]), _exponent(node)
    powers = te.compute(x.shape, lambda *at: _power(x[at], p), "power")
    sums = reduced("sum", powers, _spatial_axes(node.inputs[0]))
    norms = te.compute(sums.shape, lambda *at: _root(sums[at], p))
    return build.compute("lp_pool", norms)


def _spatial_axes(x: Value) -> list[int]:
    return list(range(2, 2 + len(spatial_sizes(x.shape))))


def _exponent(node: Node) -> int:
    return integer(node, "p", least=1, default=2)


def _power(x: Expr, p: int) -> Expr:
    return call("pow", call("abs", x), p)


def _root(x: Expr, p: int) -> Expr:
    return call("sqrt", x) if p == 2 else call("pow", x, 1 / p)
