"""Functions that rearrange a tensor's elements."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import cycle
from typing import Any

import numpy as np

from anyshape.dialects import relax
from anyshape.dialects.dim import DimsAttr, at_most
from anyshape.dialects.dtypes import DType
from anyshape.dialects.relax.rules import normalized_axes
from anyshape.frontend.python.arguments import fields_of, integer, one_or_many
from anyshape.frontend.python.errors import error
from anyshape.frontend.python.operands import Operand, as_tensor, as_value, dtype_of, settled_dtype
from anyshape.frontend.python.sizes import (
    ShapeLike,
    Size,
    SizeLike,
    allocatable_dims,
    known_dim,
    known_dims,
    size_of,
)
from anyshape.frontend.python.symbolic import OPERATIONS, operation
from anyshape.frontend.python.tensor import Axes, Tensor
from anyshape.library import indexing, linalg, padding
from anyshape.library import manipulation as library
from anyshape.library.axes import axis_or_flat
from anyshape.library.broadcasting import checked_shape
from anyshape.library.builder import build
from anyshape.library.value import Value


def as_axes(axis: Any, rank: int) -> list[int]:
    """Reads axes as positions from 0. None is all of them."""
    if axis is None:
        return list(range(rank))
    return normalized_axes([integer(item, "an axis") for item in one_or_many(axis)], rank)


def along(x: Operand, axis: int | None) -> tuple[Value, int]:
    """Reads a tensor and one of its axes. Without an axis, the tensor is flattened."""
    return axis_or_flat(as_value(x), None if axis is None else integer(axis, "the axis"))


@operation
def reshape(x: Operand, /, shape: ShapeLike, *, copy: bool | None = None) -> Tensor:
    """The same elements in another shape. One size may be -1, for whatever is left."""
    value, dims = as_value(x), DimsAttr.of(known_dims(shape))
    return Tensor.of(build.apply(relax.ReshapeOp, value, shape=dims))


@operation
def permute_dims(x: Operand, /, axes: Sequence[int]) -> Tensor:
    """`x` with its axes in the order of `axes`."""
    value = as_value(x)
    return Tensor.of(library.permute_dims(value, as_axes(one_or_many(axes), value.type.rank)))


@operation
def moveaxis(x: Operand, source: Axes, destination: Axes, /) -> Tensor:
    """`x` with the axes `source` at the positions `destination`, and the others in their order."""
    value = as_value(x)
    moves = (as_axes(one_or_many(axes), value.type.rank) for axes in (source, destination))
    return Tensor.of(library.moveaxis(value, *moves))


@operation
def matrix_transpose(x: Operand, /) -> Tensor:
    """`x.mT`"""
    x = as_tensor(x)
    if x.ndim < 2:
        raise error(f"{x} has no two axes to exchange")
    return Tensor.of(linalg.matrix_transpose(x.use()))


@operation
def expand_dims(x: Operand, /, axis: Axes = 0) -> Tensor:
    """`x` with new axes of size 1, at the positions `axis` of the result."""
    value, new = as_value(x), one_or_many(axis)
    return Tensor.of(library.expand_dims(value, as_axes(new, value.type.rank + len(new))))


@operation
def squeeze(x: Operand, /, axis: Axes) -> Tensor:
    """`x` without the axes `axis`, whose size must be 1."""
    value = as_value(x)
    return Tensor.of(library.squeeze(value, as_axes(axis, value.type.rank)))


@operation
def broadcast_to(x: Operand, /, shape: ShapeLike) -> Tensor:
    """`x`, broadcast to `shape`."""
    return Tensor.of(library.broadcast_to(as_value(x), known_dims(shape)))


@operation
def broadcast_shapes(*shapes: ShapeLike) -> tuple[Size | int, ...]:
    """The shape that all of `shapes` broadcast to."""
    listed = [known_dims(shape) for shape in shapes]
    return tuple(map(size_of, checked_shape(lambda rules: rules.broadcast((), *listed))))


@operation
def broadcast_arrays(*arrays: Operand) -> tuple[Tensor, ...]:
    """Each tensor, broadcast to the shape that they all do."""
    tensors = list(map(as_tensor, arrays))
    shape = broadcast_shapes(*(x.shape for x in tensors))
    return tuple(broadcast_to(x, shape) for x in tensors)


@operation
def unstack(x: Operand, /, *, axis: int = 0) -> tuple[Tensor, ...]:
    """The slices along an axis, whose size must be a constant."""
    return tuple(moveaxis(x, axis, 0))


@operation
def repeat(x: Operand, repeats: Any, /, *, axis: int | None = None) -> Tensor:
    """Each slice along `axis`, or each element, `repeats` times: one count, or one for each."""
    value, axis = along(x, axis)
    counts = OPERATIONS["asarray"](repeats) if fields_of(repeats) is not None else repeats
    if dtype_of(counts).kind not in "iu" and getattr(counts, "shape", ()) != (0,):
        raise error(f"the repeats are integers, not {counts!r}")
    if getattr(counts, "ndim", 0):
        return Tensor.of(indexing.repeat(value, as_value(counts, DType.i64), axis))
    (count,), shape = allocatable_dims([counts]), value.shape
    before, size, after = shape[:axis], shape[axis], shape[axis + 1 :]
    copies = build.expand(build.reshape(value, [*before, size, 1, *after]), [count, *after])
    return Tensor.of(build.reshape(copies, [*before, size * count, *after]))


@operation
def pad(
    x: Operand, /, pad_width: Any, mode: str = "constant", *, constant_values: Operand = 0
) -> Tensor:
    """Pads by one width, one pair `(before, after)`, or a pair for each axis.

    The modes are NumPy's "constant", "edge", "reflect" and "wrap".
    """
    value = as_value(x)
    widths = one_or_many(pad_width.tolist() if isinstance(pad_width, np.ndarray) else pad_width)
    pairs = widths if any(fields_of(item) is not None for item in widths) else [widths]
    sides = [
        allocatable_dims(pair) for pair in (pairs * value.type.rank if len(pairs) == 1 else pairs)
    ]
    if len(sides) != value.type.rank or not all(len(pair) in (1, 2) for pair in sides):
        raise error(f"{pad_width!r} is not a width, a pair, or a pair for each axis of {x}")
    before, after = [pair[0] for pair in sides], [pair[-1] for pair in sides]
    filler = as_value(constant_values, value.dtype)
    return Tensor.of(padding.pad(value, before, after, mode=mode, value=filler))


@operation
def concat(arrays: Sequence[Operand], /, *, axis: int | None = 0) -> Tensor:
    """Joins tensors along an axis. With `axis=None` they are flattened first."""
    parts, axes = zip(*(along(x, axis) for x in _of_one_type(arrays)), strict=True)
    return Tensor.of(library.concat(parts, axes[0]))


@operation
def stack(arrays: Sequence[Operand], /, *, axis: int = 0) -> Tensor:
    """Joins tensors of one shape along a new axis."""
    return concat([expand_dims(x, axis) for x in _of_one_type(arrays)], axis=axis)


@operation
def take(x: Operand, indices: Operand, /, *, axis: int | None = None) -> Tensor:
    """The entries at `indices` along an axis, or of `x` flattened. Negative ones count back."""
    value, axis = along(x, axis)
    return Tensor.of(indexing.take(value, as_value(indices), axis))


@operation
def take_along_axis(x: Operand, indices: Operand, /, *, axis: int = -1) -> Tensor:
    """For each of `indices`, that entry of `x` along `axis`. The other axes broadcast."""
    x, indices = as_tensor(x), as_tensor(indices)
    if x.ndim != indices.ndim:
        raise error(f"{x} and its indices {indices} must have the same rank")
    value, axis = along(x, integer(axis, "the axis"))
    return Tensor.of(indexing.take_along_axis_broadcast(value, indices.use(), axis))


@operation
def roll(x: Operand, /, shift: ShapeLike, *, axis: Axes | None = None) -> Tensor:
    """`x` shifted along `axis`, or flattened. What leaves at one end comes in at the other."""
    value, shifts = as_value(x), known_dims(shift, signed=True)
    rolled = build.reshape(value, [value.type.count]) if axis is None else value
    axes = as_axes(axis, rolled.type.rank)
    if len(shifts) not in (1, len(axes)):
        raise error(f"cannot roll {len(axes)} axes by {len(shifts)} shifts")
    rolled = library.roll(rolled, dict(zip(axes, cycle(shifts))))
    return Tensor.of(build.reshape(rolled, value.shape) if axis is None else rolled)


@operation
def flip(x: Operand, /, *, axis: Axes | None = None) -> Tensor:
    """`x` reversed along `axis`, or along all axes."""
    value = as_value(x)
    return Tensor.of(library.flip(value, as_axes(axis, value.type.rank)))


@operation
def tile(x: Operand, repetitions: ShapeLike, /) -> Tensor:
    """`x`, repeated along each axis."""
    value, counts = as_value(x), known_dims(repetitions)
    for count in counts:
        build.require(at_most(0, count), f"cannot repeat {count} times")
    return Tensor.of(library.tile(value, counts))


@operation
def tril(x: Operand, /, *, k: SizeLike = 0) -> Tensor:
    """`x` with zeros above its `k`-th diagonal."""
    return Tensor.of(padding.triangle(as_value(x), known_dim(k), upper=False))


@operation
def triu(x: Operand, /, *, k: SizeLike = 0) -> Tensor:
    """`x` with zeros below its `k`-th diagonal."""
    return Tensor.of(padding.triangle(as_value(x), known_dim(k), upper=True))


def _of_one_type(arrays: Any) -> list[Tensor]:
    if not (items := fields_of(arrays)):
        raise error("expected a list or a tuple of one or more tensors")
    dtype = settled_dtype(*items)
    return [as_tensor(x, dtype) for x in items]
