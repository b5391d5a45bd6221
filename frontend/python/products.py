"""Sums of products, and those functions of the standard's `linalg` that need no factorisation."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from anyshape.dialects.dim import equal, product
from anyshape.dialects.dtypes import DTypeSpec
from anyshape.frontend.python import elementwise, reductions
from anyshape.frontend.python.arguments import fields_of, integer, kind_of, number
from anyshape.frontend.python.compute import computed
from anyshape.frontend.python.errors import error
from anyshape.frontend.python.manipulation import as_axes, moveaxis, permute_dims, reshape, stack
from anyshape.frontend.python.operands import (
    Operand,
    as_tensor,
    as_value,
    common_dtype,
    settled_dtype,
)
from anyshape.frontend.python.sizes import SizeLike, known_dim, size_of
from anyshape.frontend.python.symbolic import operation
from anyshape.frontend.python.tensor import Axes, Tensor
from anyshape.library import einsum as einsums
from anyshape.library import linalg
from anyshape.library.builder import build


@operation
def einsum(subscripts: str, /, *operands: Operand) -> Tensor:
    """Multiplies and sums as NumPy's `einsum` does, by matrix products where it can."""
    if not isinstance(subscripts, str) or not operands:  # pyright: ignore[reportUnnecessaryIsInstance]
        raise error(f'einsum takes a string such as "ij,jk" and tensors, not {kind_of(subscripts)}')
    dtype = settled_dtype(*operands)
    return Tensor.of(einsums.einsum(subscripts, *(as_value(x, dtype) for x in operands)))


@operation
def tensordot(x1: Operand, x2: Operand, /, *, axes: int | Sequence[Axes] = 2) -> Tensor:
    """Sums over pairs of axes: two lists of them, or the last `axes` of `x1` with the first."""
    a, b = as_tensor(x1), as_tensor(x2)
    if (lists := fields_of(axes)) is None:
        count = integer(axes, "the number of axes")
        lists = [range(-count, 0), range(count)] if count >= 0 else []
    reason = f"the axes are a count, or two lists of one length, not {axes!r}"
    if len(lists) != 2:
        raise error(reason)
    left, right = as_axes(lists[0], a.ndim), as_axes(lists[1], b.ndim)
    if len(left) != len(right):
        raise error(reason)
    for i, j in zip(left, right, strict=True):
        build.require(equal(a.dims[i], b.dims[j]), f"axis {i} of {a} is not as axis {j} of {b}")
    rows = [i for i in range(a.ndim) if i not in left]
    columns = [j for j in range(b.ndim) if j not in right]
    heights, widths = [a.dims[i] for i in rows], [b.dims[j] for j in columns]
    depth = product(a.dims[i] for i in left)
    a = reshape(permute_dims(a, rows + left), [product(heights), depth])
    b = reshape(permute_dims(b, right + columns), [depth, product(widths)])
    return reshape(a @ b, heights + widths)


def _with_axis_last(x: Operand, axis: int) -> Tensor:
    tensor = as_tensor(x)
    (position,) = as_axes(integer(axis, "the axis"), tensor.ndim)
    return tensor if position == tensor.ndim - 1 else moveaxis(tensor, position, -1)


@operation
def vecdot(x1: Operand, x2: Operand, /, *, axis: int = -1) -> Tensor:
    """The dot products along `axis`. The other axes broadcast."""
    a, b = _with_axis_last(x1, axis), _with_axis_last(x2, axis)
    build.require(equal(a.dims[-1], b.dims[-1]), f"the vectors of {x1} and {x2} differ in length")
    return reductions.sum(products := a * b, -1, dtype=products.dtype)


@operation
def outer(x1: Operand, x2: Operand, /) -> Tensor:
    """The product of each element of one vector with each of another."""
    return reshape(x1, [as_tensor(x1).size, 1]) * reshape(x2, [as_tensor(x2).size])


@operation
def cross(x1: Operand, x2: Operand, /, *, axis: int = -1) -> Tensor:
    """The cross products of the vectors of three elements along `axis`."""
    a, b = _with_axis_last(x1, axis), _with_axis_last(x2, axis)
    for given, x in ((x1, a), (x2, b)):
        build.require(equal(x.dims[-1], 3), f"the vectors of {given} do not have three elements")
    parts = [a[..., i] * b[..., j] - a[..., j] * b[..., i] for i, j in ((1, 2), (2, 0), (0, 1))]
    return stack(parts, axis=axis)


@operation
def diagonal(x: Operand, /, *, offset: SizeLike = 0) -> Tensor:
    """The diagonal of each matrix, or the one that is `offset` above it."""
    if (matrices := as_tensor(x)).ndim < 2:
        raise error(f"{matrices} is not a matrix, or a batch of them")
    *batch, rows, columns = matrices.shape
    shift, at_least = size_of(known_dim(offset)), elementwise.maximum
    down, across = at_least(-shift, 0), at_least(shift, 0)
    length = at_least(elementwise.minimum(rows - down, columns - across), 0)

    def element(*at: Any) -> Operand:
        return matrices[*at[:-1], at[-1] + down, at[-1] + across]

    return computed([*batch, length], element, "diagonal")


@operation
def trace(x: Operand, /, *, offset: SizeLike = 0, dtype: DTypeSpec | None = None) -> Tensor:
    """The sum of each `diagonal`."""
    return reductions.sum(diagonal(x, offset=offset), -1, dtype=dtype)


@operation
def det(x: Operand, /) -> Tensor:
    """The determinant of each matrix."""
    return Tensor.of(linalg.det(as_value(x, common_dtype([as_tensor(x)], floating=True))))


@operation
def vector_norm(
    x: Operand, /, *, axis: Axes | None = None, keepdims: bool = False, ord: float = 2
) -> Tensor:
    """The `ord`-norm along `axis`, or of all elements. `ord` may be infinite."""
    order, sizes = number(ord, "the order"), elementwise.abs(elementwise.multiply(x, 1.0))
    if order == -math.inf:
        return reductions.min(sizes, axis, keepdims=keepdims)
    if order == math.inf:
        return elementwise.maximum(reductions.max(sizes, axis, keepdims=keepdims), 0)
    terms = elementwise.astype(sizes != 0, sizes.dtype) if order == 0 else sizes**order
    total = reductions.sum(terms, axis, keepdims=keepdims)
    return total if order in (0, 1) else total ** (1 / order)
