"""Functions that rearrange a tensor's elements."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import cycle
from typing import Any

from anyshape.dialects import relax
from anyshape.dialects.dim import Dim, DimsAttr, at_most, equal, format_dims, product
from anyshape.dialects.relax.rules import normalized_axes
from anyshape.frontend.python.arguments import fields_of, integer, one_or_many
from anyshape.frontend.python.compute import compute
from anyshape.frontend.python.elementwise import where
from anyshape.frontend.python.errors import at_users_line, error
from anyshape.frontend.python.operands import (
    Operand,
    apply,
    as_tensor,
    common_shape,
    settled_dtype,
    stretched_indices,
)
from anyshape.frontend.python.sizes import (
    ShapeLike,
    Size,
    SizeLike,
    as_dim,
    known_dims,
    size_of,
)
from anyshape.frontend.python.symbolic import operation
from anyshape.frontend.python.tensor import Axes, Tensor
from anyshape.frontend.python.trace import current


def as_axes(axis: Any, rank: int) -> list[int]:
    """Positions from 0. None is all of them."""
    if axis is None:
        return list(range(rank))
    with at_users_line():
        return normalized_axes([integer(item, "an axis") for item in one_or_many(axis)], rank)


def as_axis(axis: Any, rank: int) -> int:
    return as_axes(integer(axis, "the axis"), rank)[0]


def with_dims(x: Tensor, dims: Sequence[Dim]) -> Tensor:
    return x if tuple(dims) == x.dims else apply(relax.ReshapeOp, x, shape=DimsAttr.of(dims))


def flattened(x: Tensor) -> Tensor:
    return with_dims(x, [product(x.dims)])


@operation
def reshape(x: Operand, /, shape: ShapeLike) -> Tensor:
    """The same elements in another shape. One size may be -1, for whatever is left."""
    return apply(relax.ReshapeOp, as_tensor(x), shape=DimsAttr.of(known_dims(shape)))


@operation
def permute_dims(x: Operand, /, axes: Sequence[int]) -> Tensor:
    """`x` with its axes in the order of `axes`."""
    x = as_tensor(x)
    return apply(relax.TransposeOp, x, axes=as_axes(one_or_many(axes), x.ndim))


@operation
def moveaxis(x: Operand, source: Axes, destination: Axes, /) -> Tensor:
    """`x` with the axes `source` at the positions `destination`, and the others in their order."""
    x = as_tensor(x)
    moved, places = (as_axes(one_or_many(axes), x.ndim) for axes in (source, destination))
    if len(moved) != len(places):
        raise error(f"cannot move {len(moved)} axes to {len(places)} positions")
    at, rest = dict(zip(places, moved, strict=True)), (i for i in range(x.ndim) if i not in moved)
    return permute_dims(x, [at[i] if i in at else next(rest) for i in range(x.ndim)])


@operation
def matrix_transpose(x: Operand, /) -> Tensor:
    """`x.mT`"""
    x = as_tensor(x)
    if x.ndim < 2:
        raise error(f"{x} has no two axes to exchange")
    return moveaxis(x, -1, -2)


@operation
def expand_dims(x: Operand, /, axis: Axes = 0) -> Tensor:
    """`x` with new axes of size 1, at the positions `axis` of the result."""
    x = as_tensor(x)
    rank = x.ndim + len(one_or_many(axis))
    new, old = as_axes(one_or_many(axis), rank), iter(x.dims)
    return with_dims(x, [Dim.of(1) if i in new else next(old) for i in range(rank)])


@operation
def squeeze(x: Operand, /, axis: Axes) -> Tensor:
    """`x` without the axes `axis`, whose size must be 1."""
    x = as_tensor(x)
    axes = as_axes(axis, x.ndim)
    for i in axes:
        current().require(equal(x.dims[i], 1), f"cannot squeeze axis {i} of {format_dims(x.dims)}")
    return with_dims(x, [dim for i, dim in enumerate(x.dims) if i not in axes])


@operation
def broadcast_to(x: Operand, /, shape: ShapeLike) -> Tensor:
    """`x`, stretched to `shape`."""
    x, dims = as_tensor(x), known_dims(shape)
    reason = f"cannot broadcast {format_dims(x.dims)} to {format_dims(dims)}"
    if x.ndim > len(dims):
        raise error(reason)
    stretched = apply(relax.ExpandOp, x, shape=DimsAttr.of(dims))
    # `expand` would also stretch a 1 in `shape`.
    for actual, wanted in zip(stretched.dims, dims, strict=True):
        current().require(equal(actual, wanted), reason)
    return with_dims(stretched, dims)


@operation
def concat(arrays: Sequence[Operand], /, *, axis: int | None = 0) -> Tensor:
    """Joins tensors along an axis. With `axis=None` they are flattened first."""
    parts = _of_one_type(arrays)
    if axis is None:
        parts, axis = [flattened(x) for x in parts], 0
    return apply(relax.ConcatOp, *parts, axis=as_axis(axis, parts[0].ndim))


@operation
def stack(arrays: Sequence[Operand], /, *, axis: int = 0) -> Tensor:
    """Joins tensors of one shape along a new axis."""
    return concat([expand_dims(x, axis) for x in _of_one_type(arrays)], axis=axis)


@operation
def take(x: Operand, indices: Operand, /, *, axis: int | None = None) -> Tensor:
    """The entries at `indices` along an axis, or of `x` flattened. Negative ones count back."""
    x = as_tensor(x)
    if axis is None:
        x, axis = flattened(x), 0
    return apply(relax.GatherOp, x, as_tensor(indices), axis=as_axis(axis, x.ndim))


@operation
def take_along_axis(x: Operand, indices: Operand, /, *, axis: int = -1) -> Tensor:
    """For each of `indices`, that entry of `x` along `axis`. The other axes broadcast."""
    source, picks = as_tensor(x), as_tensor(indices)
    if source.ndim != picks.ndim:
        raise error(f"{source} and its indices {picks} must have the same rank")
    along = as_axis(axis, source.ndim)
    outer = (*source.dims[:along], Dim.of(1), *source.dims[along + 1 :])
    common = common_shape(outer, picks.dims)

    def element(*at: Size) -> Operand:
        def stretched(dims: Sequence[Dim]) -> list[Any]:
            return list(map(size_of, stretched_indices(dims, common, [i.dim for i in at])))

        position = stretched(outer)
        position[along] = picks[tuple(stretched(picks.dims))]
        return source[tuple(position)]

    return compute(list(map(size_of, common)), element, "take")


@operation
def roll(x: Operand, /, shift: ShapeLike, *, axis: Axes | None = None) -> Tensor:
    """`x` shifted along `axis`, or flattened. What leaves at one end comes in at the other."""
    tensor, shifts = as_tensor(x), known_dims(shift)
    if axis is None:
        return with_dims(roll(flattened(tensor), shift, axis=0), tensor.dims)
    axes = as_axes(axis, tensor.ndim)
    if len(shifts) not in (1, len(axes)):
        raise error(f"cannot roll {len(axes)} axes by {len(shifts)} shifts")
    by = dict(zip(axes, cycle(map(size_of, shifts))))

    def element(*at: Size) -> Operand:
        moved = {axis: _wrapped(at[axis] - steps, tensor.dims[axis]) for axis, steps in by.items()}
        return tensor[tuple(moved.get(axis, index) for axis, index in enumerate(at))]

    return compute(tensor.shape, element, "roll")


@operation
def flip(x: Operand, /, *, axis: Axes | None = None) -> Tensor:
    """`x` reversed along `axis`, or along all axes."""
    x = as_tensor(x)
    axes = as_axes(axis, x.ndim)
    return x[tuple(slice(None, None, -1 if i in axes else 1) for i in range(x.ndim))]


@operation
def tile(x: Operand, repetitions: ShapeLike, /) -> Tensor:
    """`x`, repeated along each axis."""
    tensor, counts = as_tensor(x), known_dims(repetitions)
    for count in counts:
        current().require(at_most(0, count), f"cannot repeat {count} times")
    rank = max(tensor.ndim, len(counts))
    dims, counts = ((Dim.of(1),) * (rank - len(part)) + part for part in (tensor.dims, counts))

    def element(*at: Size) -> Operand:
        triples = list(zip(at, dims, counts, strict=True))[rank - tensor.ndim :]
        return tensor[tuple(i if count == 1 else _wrapped(i, size) for i, size, count in triples)]

    shape = [size_of(dim * count) for dim, count in zip(dims, counts, strict=True)]
    return compute(shape, element, "tile")


def _wrapped(index: Size, size: Dim) -> Size:
    """An empty axis is never read, so it is not divided by."""
    return index if size == 0 else index % size_of(size)


@operation
def tril(x: Operand, /, *, k: SizeLike = 0) -> Tensor:
    """`x` with zeros above its `k`-th diagonal."""
    return _triangle(as_tensor(x), as_dim(k, "k"), is_lower=True)


@operation
def triu(x: Operand, /, *, k: SizeLike = 0) -> Tensor:
    """`x` with zeros below its `k`-th diagonal."""
    return _triangle(as_tensor(x), as_dim(k, "k"), is_lower=False)


def _triangle(x: Tensor, k: Dim, is_lower: bool) -> Tensor:
    if x.ndim < 2:
        raise error(f"{x} has no diagonal; it needs two axes")

    def element(*at: Size) -> Operand:
        diagonal, column = at[-2] + size_of(k), at[-1]
        return where(column <= diagonal if is_lower else column >= diagonal, x[at], False)

    return compute(x.shape, element, "tril" if is_lower else "triu")


def _of_one_type(arrays: Any) -> list[Tensor]:
    if not (items := fields_of(arrays)):
        raise error("expected a list or a tuple of one or more tensors")
    dtype = settled_dtype(*items)
    return [as_tensor(x, dtype) for x in items]
