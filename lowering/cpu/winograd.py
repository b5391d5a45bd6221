"""`winograd`: 3x3 convolutions with fewer multiplications.

F(2, 3) computes 2 x 2 outputs from a tile `d` of 4 x 4 inputs and a kernel `g`, as
`A ((G g G') * (B d B')) A'`. Summed over the channels, the middle of that is 16 matrix products,
where the convolution itself is 36.

Each output reads only the inputs of its own window. That is not so with larger tiles, in which the
others cancel only up to their rounding errors.

Within a window, the transforms would turn an infinity into a NaN. A pixel with a result that is not
finite is therefore computed again, as the convolution that it was. So are all pixels if the weights
have one sign and some are zero: such a sum has a sign and exact zeros that a model may rely on.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

from anyshape.analysis.contraction import Contraction, find_contraction, sum_over
from anyshape.analysis.index_ranges import kept_in_range
from anyshape.dialects import relax, te
from anyshape.dialects.dim import Axis, Dim, at_most, ceil_div, maximum, minimum, product, total
from anyshape.dialects.dtypes import DType
from anyshape.dialects.te.fresh import fresh_axis
from anyshape.transforms.base import KernelPass
from anyshape.transforms.kernel_library import KernelLibrary
from anyshape.transforms.opened_call import OpenedCall, opened_calls, with_products

_TAPS = 3
_LEAST_CHANNELS = 32
"""With fewer on either side, the transforms cost about what they save."""
_LEAST_PIXELS = 16
_PIXELS_FOR_A_TRANSFORM = 384
_FEW_KERNELS = 128 * 128
"""To transform so many 3 x 3 kernels costs little even if the image turns out to be small."""
_NEGLIGIBLE = 1e-5
"""A weight this much smaller than the largest is lost in the rounding of the transforms."""

Matrix = Sequence[Sequence[float]]

_B: Matrix = [[1, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, 1, 0, -1]]
_G: Matrix = [[1, 0, 0], [1 / 2, 1 / 2, 1 / 2], [1 / 2, -1 / 2, 1 / 2], [0, 0, 1]]
_A: Matrix = [[1, 1, 1, 0], [0, 1, -1, -1]]


def _picked(values: Sequence[int], index: Dim) -> Dim:
    """`values[index]`, as a sum of steps."""
    steps = enumerate(pairwise(values))
    return values[0] + total(minimum(maximum(index - i, 0), 1) * (b - a) for i, (a, b) in steps)


def _chosen(values: Sequence[te.Expr], index: Dim) -> te.Expr:
    """`values[index]`, as a chain of choices."""
    result = values[-1]
    for position in reversed(range(len(values) - 1)):
        if values[position] is not values[position + 1]:
            result = te.When(at_most(index, position), values[position], result)
    return result


def _times(matrix: Matrix, row: Dim, axis: Axis, vector: Callable[[Dim], te.Expr]) -> te.Expr:
    """An element of `matrix @ vector`. The sum skips the zeros, which are evenly spaced."""
    used = [[j for j, value in enumerate(line) if value] for line in matrix]
    first, count = _picked([js[0] for js in used], row), _picked([len(js) for js in used], row)
    step = _picked([js[1] - js[0] if js[1:] else 1 for js in used], row)
    element = vector(first + step * axis.dim)
    lines = [
        _chosen([te.const(line[j], element.dtype) for j in js], axis.dim)
        for line, js in zip(matrix, used, strict=True)
    ]
    return te.Reduce(axis, count, "sum", _chosen(lines, row) * element)


def _transformed(matrix: Matrix, a: Dim, b: Dim, tile: Callable[[Dim, Dim], te.Expr]) -> te.Expr:
    """Element `[a, b]` of `matrix @ tile @ matrix.T`."""
    return _times(
        matrix, a, Axis("u"), lambda i: _times(matrix, b, Axis("v"), lambda j: tile(i, j))
    )


@dataclass(frozen=True)
class _Convolution:
    """`sum(i in 3, j in 3, c, left * right)`, where `left` sees only `y + i` and `x + j`."""

    stage: te.Tensor
    product: Contraction

    @staticmethod
    def of(stage: te.Tensor) -> _Convolution | None:
        assert stage.body is not None
        found = find_contraction(stage.body, list(zip(stage.axes, stage.shape, strict=True)))
        if found is None or len(stage.axes) < 3 or found.sum.dtype is not DType.f32:
            return None
        if [extent for _, extent in found.depth[:-1]] != [_TAPS, _TAPS]:
            return None
        (i, _), (j, _), (_, channels) = found.depth
        y, x, out = stage.axes[-3:]
        # If only the sums `y + i` and `x + j` matter, the taps drop out of this.
        slid = found.left.substitute({y: y.dim - i.dim, x: x.dim - j.dim})
        is_convolution = (
            out == found.columns
            and slid.axes.isdisjoint((i, j))
            and found.right.axes.isdisjoint(stage.axes[:-1])
            and not any(node.can_fail for node in stage.nodes)
        )
        is_wide = min(channels.constant or 0, stage.shape[-1].constant or 0) >= _LEAST_CHANNELS
        is_large = product(stage.shape[:-1]).interval()[1] >= _LEAST_PIXELS
        return _Convolution(stage, found) if is_convolution and is_wide and is_large else None

    @property
    def repays_each_call(self) -> bool:
        """Whether it saves more than it costs to transform weights that arrive at run time."""
        *batch, height, width, filters = self.stage.shape
        images, (fewest, most) = max(product(batch).interval()[0], 1), (height * width).interval()
        is_cheap = (self.product.depth[-1][1] * filters).offset <= _FEW_KERNELS
        return images * (most if is_cheap else fewest) >= _PIXELS_FOR_A_TRANSFORM

    def rewritten(self, emit: Callable[[te.Tensor], te.Tensor]) -> te.Tensor:
        stage, found = self.stage, self.product
        (i, _), (j, _), (c, channels) = found.depth
        (*images, y, x, out), (*batch, height, width, filters) = stage.axes, stage.shape
        m, size = len(_A), len(_B)
        down, across = ceil_div(height, m), ceil_div(width, m)
        weights = kept_in_range(found.right, (*found.depth, (out, filters)))

        def tap(row: Dim, column: Dim, channel: Dim, filter: Dim) -> te.Expr:
            return weights.substitute({i: row, j: column, c: channel, out: filter})

        def kernel(a: Dim, b: Dim, *at: Dim) -> te.Expr:
            return _transformed(_G, a, b, lambda row, column: taps[row, column, *at]) * veto[()]

        def inputs(a: Dim, b: Dim, *at: Dim) -> te.Expr:
            def pixel(row: Dim, column: Dim) -> te.Expr:
                row, column = at[-3] * m + row, at[-2] * m + column
                place = {y: row, x: column, i: Dim.of(0), j: Dim.of(0), c: at[-1]}
                value = found.left.substitute(place | dict(zip(images, at, strict=False)))
                return _padded(value, height + 1 - row, width + 1 - column)

            return _transformed(_B, a, b, pixel)

        def products(a: Dim, b: Dim, *at: Dim) -> te.Expr:
            k = Axis("k")
            return te.Reduce(k, channels, "sum", v[a, b, *at[:-1], k.dim] * u[a, b, k.dim, at[-1]])

        def outputs(*at: Dim) -> te.Expr:
            *image, tile_y, row, tile_x, column, filter = at
            return _transformed(
                _A, row, column, lambda a, b: p[a, b, *image, tile_y, tile_x, filter]
            )

        taps = emit(te.compute([_TAPS, _TAPS, channels, filters], tap, "taps"))
        veto = emit(te.compute([], lambda: _nan_if_signs_matter(taps), "veto"))
        u = emit(te.compute([size, size, channels, filters], kernel, "winograd_kernel"))
        v = emit(te.compute([size, size, *batch, down, across, channels], inputs, "winograd_input"))
        p = emit(te.compute([size, size, *batch, down, across, filters], products, "winograd"))
        tiles = emit(te.compute([*batch, down, m, across, m, filters], outputs, "winograd_output"))

        fast = tiles[
            *(a.dim for a in images), y.dim // m, y.dim % m, x.dim // m, x.dim % m, out.dim
        ]
        direct = sum_over(found.depth, found.left * taps[i.dim, j.dim, c.dim, out.dim])
        assert stage.body is not None
        return replace(
            stage, body=stage.body.replaced(found.sum, _if_finite(fast, direct, out, filters))
        )


def _nan_if_signs_matter(taps: te.Tensor) -> te.Expr:
    """Gives NaN if the weights have one sign and some are negligible, and 1 otherwise."""
    low, high = (te.reduce(name, taps.shape, lambda *at: taps[at]) for name in ("min", "max"))
    # With both signs, `least` is negative.
    least, most = te.call("maximum", low, -high), te.call("maximum", high, -low)
    matters = te.call("and", te.call("le", 0, least), te.call("lt", least, most * _NEGLIGIBLE))
    return te.call("select", matters, math.nan, te.const(1, taps.dtype))


def _padded(value: te.Expr, *margins: Dim) -> te.Expr:
    """Zero in the part of a last tile that no output needs. One test serves for that and a pad."""
    zero = te.const(0, value.dtype)
    if isinstance(value, te.When) and value.otherwise is zero and value.condition.relation == "<=":
        margins, value = (*margins, value.condition.rhs - value.condition.lhs), value.then
    return te.When(at_most(0, minimum(*margins)), value, zero)


def _if_finite(fast: te.Expr, exact: te.Expr, axis: Axis, extent: Dim) -> te.Expr:
    """`fast` if it is finite all along `axis`. Unlike a select, a lookup evaluates one side."""
    each, side = fresh_axis("each", fast), fresh_axis("side", fast, exact)
    row_sum = te.Reduce(each, extent, "sum", fast.substitute({axis: each.dim}))
    # The difference is NaN exactly when the sum is not finite.
    is_nan = te.cast(te.call("ne", row_sum - row_sum, 0), DType.i64)
    return te.Lookup(side, Dim.of(2), False, is_nan, te.When(at_most(side.dim, 0), fast, exact))


def _rewritten(call: OpenedCall, stage: te.Tensor) -> te.Tensor:
    found = _Convolution.of(stage)
    if found is None or not (call.is_fixed(found.product.right) or found.repays_each_call):
        return stage
    return found.rewritten(call.emit)


@dataclass(frozen=True)
class Winograd(KernelPass):
    """%y = relu(sum(i in 3, sum(j in 3, sum(c in 64, %x[h + i, w + j, c] * %g[o, c, i, j]))))

    becomes these calls, of which `lift-constants` will move the first:

        %u = G %g G'        %v = B %x B'        %p = sum(c in 64, %v * %u)        %t = A %p A'
        %y = relu(%t[h floordiv 2, h mod 2, w floordiv 2, w mod 2, o], or the sum if need be)

    Weights that arrive at run time are transformed on each call, where the image is large enough.
    """

    name = "winograd"

    def rewrite(self, function: relax.FuncOp, library: KernelLibrary) -> None:
        convolves = with_products(lambda _, found: len(found.depth) == 3)
        for call in opened_calls(function, library, convolves):
            call.change_stages(partial(_rewritten, call))
