"""The schedule for sums of products: cuBLAS where the operands are matrices, and tiles elsewhere.

cuBLAS writes the sums to the output, and a second kernel finishes them there. A small product is
quicker as one launch of our own, so the host decides by size.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import reduce

from anyshape.analysis.contraction import Loops
from anyshape.dialects import te
from anyshape.dialects.cuda import BLAS_TYPES, WIDEST_ACCESS
from anyshape.dialects.dim import Dim
from anyshape.dialects.types import TensorType
from anyshape.lowering.cuda.elements import schedule_elements
from anyshape.lowering.cuda.groups import schedule_reductions
from anyshape.lowering.cuda.launcher import Launcher, count_of
from anyshape.lowering.cuda.tiles import Product, SquareProduct, Tile, TiledProduct
from anyshape.lowering.elements.nest import Nest, offset_of, stride_along
from anyshape.lowering.kernel_builder import Value

_SMALL_WORK = 2**27
"""Up to this many multiplications, in whole tiles, cuBLAS takes longer to start than to finish."""
_SMALL_DEPTH = 4096
_MANY_BLOCKS = 100
"""About one for each multiprocessor."""
_NARROWEST = 4
"""With fewer rows or columns than this, most of a tile would be wasted."""
_LARGEST_INT = 2**31 - 1


def schedule_product(launcher: Launcher, product: Product, output: te.Tensor) -> None:
    point = launcher.point
    gemm = None if launcher.signature.access.overlapping else _Gemm.of(product, output)
    if gemm is not None:
        lanes = min(WIDEST_ACCESS // gemm.a.source.dtype.size, 4)
        small = TiledProduct(launcher, product, output, Tile.small(product), lanes)
        depth = point.index(count_of(product.depth))
        work = small.grid.blocks(point) * (small.tile.rows * small.tile.columns) * depth
        is_small = (work <= _SMALL_WORK) & (depth <= _SMALL_DEPTH)
        with launcher.case(is_small & launcher.suits(small.variant)):
            small.launch()
        with launcher.case(gemm.is_valid(launcher)):
            gemm.launch(launcher)
        with launcher.case():
            schedule_elements(launcher, product.nest, output)
    elif min(count_of(side).interval()[1] for side in (product.rows, product.columns)) < _NARROWEST:
        schedule_reductions(launcher, product.nest, output)
    else:
        if halves := product.with_halves():
            large = SquareProduct(launcher, halves, output, Tile.of_squares(product))
        else:
            large = TiledProduct(launcher, product, output, Tile.large(product))
        with launcher.case(large.grid.blocks(point) >= _MANY_BLOCKS):
            large.launch()
        with launcher.case():
            TiledProduct(launcher, product, output, Tile.small(product)).launch()


@dataclass(frozen=True)
class _Matrices:
    """A batch of matrices, as a strided view of a tensor."""

    source: te.Tensor
    start: Dim
    step: Dim
    """From one matrix to the next."""
    pitch: Dim
    """From one stored row to the next."""
    width: Dim
    """The length of a stored row."""
    is_transposed: bool

    @staticmethod
    def of(load: te.Load, batch: Loops, rows: Loops, columns: Loops) -> _Matrices | None:
        offset = offset_of(load)
        step, down, across = (_stride(offset, domain) for domain in (batch, rows, columns))
        if step is None or down is None or across is None:
            return None
        start = offset.substitute(dict.fromkeys(offset.axes, Dim.of(0)))
        for is_transposed, unit, inner, pitch, outer in (
            (False, across, columns, down, rows),
            (True, down, rows, across, columns),
        ):
            if unit == 1 or not inner:
                width = count_of(inner)
                pitch = pitch if outer else width
                return _Matrices(te.source_of(load), start, step, pitch, width, is_transposed)
        return None


def _stride(offset: Dim, domain: Loops) -> Dim | None:
    """The one stride with which `offset` runs through all of `domain`, if there is one."""
    unit = stride_along(offset, domain[-1][0]) if domain else Dim.of(0)
    if unit is None or unit.axes:
        return None
    expected = (unit * count_of(domain[position + 1 :]) for position in range(len(domain)))
    strides = (stride_along(offset, axis) for axis, _ in domain)
    return unit if list(strides) == list(expected) else None


@dataclass(frozen=True)
class _Gemm:
    """A product as cuBLAS takes it."""

    sizes: tuple[Dim, ...]
    """The batch, M, N and K."""
    a: _Matrices
    b: _Matrices
    c: _Matrices
    output: te.Tensor
    epilogue: Nest
    """The output, from the sums that it holds."""

    @staticmethod
    def of(product: Product, output: te.Tensor) -> _Gemm | None:
        nest, whole = product.nest, product.sum
        left, right = (
            side.value if isinstance(side, te.Cast) and side.value.dtype.is_half else side
            for side in (product.left, product.right)
        )
        if not (isinstance(left, te.Load) and isinstance(right, te.Load)):
            return None
        if left.dtype is not right.dtype or output.dtype not in BLAS_TYPES.get(left.dtype, ()):
            return None
        sums = te.placeholder(TensorType.of([extent for _, extent in nest.axes], output.dtype))
        stored = te.Load(sums, tuple(axis.dim for axis, _ in nest.axes))
        epilogue = nest.body.replaced(te.cast(whole, output.dtype), stored)
        if whole.dtype is not left.dtype.computed or whole in epilogue.walk():
            return None
        # Outer axes that do not run on from the inner ones can still be a batch.
        for first_row in range(len(product.rows) or 1):
            for first_column in range(len(product.columns) or 1):
                rows, columns = product.rows[first_row:], product.columns[first_column:]
                batch = tuple(item for item in nest.axes if item not in (*rows, *columns))
                a = _Matrices.of(left, batch, rows, product.depth)
                b = _Matrices.of(right, batch, product.depth, columns)
                c = _Matrices.of(stored, batch, rows, columns)
                if a and b and c and not c.is_transposed:
                    sizes = tuple(map(count_of, (batch, rows, columns, product.depth)))
                    return _Gemm(sizes, a, b, c, output, replace(nest, body=epilogue))
        return None

    def is_valid(self, launcher: Launcher) -> Value:
        """cuBLAS counts in 32 bits, and takes no rows that overlap or run backwards."""
        index, views = launcher.point.index, (self.a, self.b, self.c)
        counts = [index(size) for size in (*self.sizes, *(view.pitch for view in views))]
        conditions = [(count > 0) & (count <= _LARGEST_INT) for count in counts]
        conditions += [(index(v.pitch) >= index(v.width)) & (index(v.step) >= 0) for v in views]
        return reduce(Value.__and__, conditions)

    def launch(self, launcher: Launcher) -> None:
        builder, index, views = launcher.builder, launcher.point.index, (self.a, self.b, self.c)
        buffers = [
            builder.advance(launcher.buffers[source], index(view.start))
            for source, view in zip((self.a.source, self.b.source, self.output), views, strict=True)
        ]
        sizes = (*self.sizes, *(view.pitch for view in views), *(view.step for view in views))
        builder.gemm([*buffers, *map(index, sizes)], self.a.is_transposed, self.b.is_transposed)
        if not isinstance(self.epilogue.body, te.Load):
            schedule_elements(launcher, self.epilogue, self.output, {self.c.source: self.output})
