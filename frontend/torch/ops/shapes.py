"""Ops that rearrange, cut, pad and join tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torch.fx.experimental.symbolic_shapes import guard_or_true

from anyshape.dialects import te
from anyshape.dialects.dim import Dim, DimLike, at_most, equal, maximum, minimum, not_zero
from anyshape.dialects.relax.rules import normalized_axes, normalized_axis
from anyshape.frontend.torch import numbers
from anyshape.frontend.torch.node import Node, axes_of, converts
from anyshape.frontend.torch.numbers import Number
from anyshape.library import manipulation, padding, slicing
from anyshape.library.builder import build
from anyshape.library.elementwise import bitcast
from anyshape.library.manipulation import permute_dims
from anyshape.library.subtensors import Range, insert_box
from anyshape.library.value import BEYOND_ANY_SIZE, Value
from anyshape.library.views import View


@converts("view _unsafe_view reshape _reshape_alias view_copy view_as reshape_as unsqueeze")
@converts("flatten.using_ints unflatten.int prims.collapse_view prims.split_dim prims.squeeze")
def _reshape(node: Node, x: Value, *_: Any) -> Value:
    return build.reshape(x, node.shape)


@converts("squeeze squeeze.dim squeeze.dims")
def _squeeze(node: Node, x: Value, dims: int | Sequence[int] | None = None) -> Value:
    for size in (x.shape[axis] for axis in (axes_of(x, dims) if dims != [] else ())):
        if size.constant is None and len(node.shape) == len(x.shape):
            build.require(
                not_zero(size - 1), f"it was traced for {size} != 1, and so keeps that axis"
            )
    return build.reshape(x, node.shape)


@converts("view.dtype", when=lambda given: given["self"].dtype.itemsize == given["dtype"].itemsize)
def _bitcast(node: Node, x: Value, _: Any) -> Value:
    return bitcast(x, node.dtype)


@converts("expand expand_as broadcast_to")
def _expand(node: Node, x: Value, *_: Any) -> Value:
    return build.expand(x, node.shape)


@converts("prims.broadcast_in_dim")
def _broadcast_in_dim(node: Node, x: Value, shape: Sequence[Any], axes: Sequence[int]) -> Value:
    sizes = dict(zip(axes, x.shape, strict=True))
    return build.expand(build.reshape(x, (sizes.get(i, 1) for i in range(len(shape)))), node.shape)


@converts("permute prims.transpose")
def _permute(_: Node, x: Value, dims: Sequence[int]) -> Value:
    return permute_dims(x, normalized_axes(dims, len(x.shape))) if x.shape else x


@converts("transpose.int t")
def _transpose(_: Node, x: Value, first: int = 0, second: int = -1) -> Value:
    if len(order := list(range(len(x.shape)))) < 2:
        return x
    order[first], order[second] = order[second], order[first]
    return permute_dims(x, order)


@converts("flip prims.rev")
def _flip(_: Node, x: Value, dims: Sequence[int]) -> Value:
    return manipulation.flip(x, dims) if x.shape else x


@converts("roll")
def _roll(_: Node, x: Value, shifts: Sequence[DimLike], dims: Sequence[int]) -> Value:
    y = x if dims and x.shape else build.reshape(x, [x.type.count])
    totals = dict[int, Dim]()
    for dim, shift in zip(dims or [0], shifts, strict=True):
        axis = normalized_axis(dim, len(y.shape))
        totals[axis] = Dim.of(shift) + totals.get(axis, 0)
    return build.reshape(manipulation.roll(y, totals), x.shape)


@converts("repeat")
def _repeat(_: Node, x: Value, repeats: Sequence[DimLike]) -> Value:
    return manipulation.tile(x, repeats)


@converts("cat")
def _concat(node: Node, parts: Sequence[Value], dim: int) -> Value:
    # An empty vector may stand among tensors of any rank.
    kept = [x for x in parts if x.shape != (0,)] or parts[:1]
    return manipulation.concat([build.cast(x, node.dtype) for x in kept], dim)


@converts("stack")
def _stack(node: Node, parts: Sequence[Value], dim: int) -> Value:
    return manipulation.stack([build.cast(x, node.dtype) for x in parts], dim)


def _bounds(size: Dim, start: DimLike | None, end: DimLike | None) -> list[Dim]:
    """Clamps the two ends of a slice to its axis."""
    given = Dim.of(start or 0), Dim.of(BEYOND_ANY_SIZE if end is None else end)
    clamped = (minimum(maximum(slicing.from_start(bound, size), 0), size) for bound in given)
    return [build.facts.simplify(bound) for bound in clamped]


@converts("slice.Tensor", fixes="step")
def _slice(_: Node, x: Value, dim: int, start: Any, end: Any, step: DimLike) -> Value:
    end = BEYOND_ANY_SIZE if end is None else end
    return slicing.strided_slice(x, [start or 0], [end], [dim], [step])


def _position(x: Value, axis: int, index: DimLike) -> Dim:
    size = x.shape[axis]
    position = slicing.from_start(Dim.of(index), size)
    reason = f"the index {index} is out of range for axis {axis}, of size {size}"
    build.require(at_most(0, position), reason)
    build.require(at_most(position + 1, size), reason)
    return position


@converts("select.int")
def _select(_: Node, x: Value, dim: int, index: DimLike) -> Value:
    axis = normalized_axis(dim, len(x.shape))
    return slicing.row(x, axis, _position(x, axis, index))


def _with_part(x: Value, axis: int, part: Range, new: Value) -> Value:
    box = [part if i == axis else Range(Dim.of(0), n, Dim.of(1)) for i, n in enumerate(x.shape)]
    new = build.expand(build.cast(new, x.dtype), (each.count for each in box))
    return insert_box(View.of(x), box, View.of(new)).value()


@converts("slice_scatter", fixes="step")
def _slice_scatter(
    _: Node, x: Value, new: Value, dim: int, start: Any, end: Any, step: Any
) -> Value:
    axis = normalized_axis(dim, len(x.shape))
    first, stop = _bounds(x.shape[axis], start, end)
    count = maximum(stop - first + step - 1, 0) // step
    build.require(equal(count, new.shape[axis]), "the slice and its new value differ in length")
    return _with_part(x, axis, Range(first, new.shape[axis], Dim.of(step)), new)


@converts("select_scatter")
def _select_scatter(_: Node, x: Value, new: Value, dim: int, index: DimLike) -> Value:
    axis = normalized_axis(dim, len(x.shape))
    part = Range(_position(x, axis, index), Dim.of(1), Dim.of(1))
    return _with_part(x, axis, part, manipulation.expand_dims(new, [axis]))


@converts(
    "split_with_sizes split.Tensor split.sizes chunk unsafe_split.Tensor unsafe_split_with_sizes"
)
def _split(node: Node, x: Value, _: Any, dim: int) -> list[Value]:
    lengths = [node.walk.symbols.size(part.shape[dim]) for part in node.source.meta["val"]]
    return slicing.split(x, lengths, dim)


@converts("unbind.int")
def _unbind(node: Node, x: Value, dim: int) -> list[Value]:
    return (
        slicing.split(x, [1] * len(node.source.meta["val"]), dim) if node.source.meta["val"] else []
    )


@converts("diagonal")
def _diagonal(node: Node, x: Value, offset: int, *dims: int) -> Value:
    source, (row, column) = build.tensor(x), normalized_axes(dims, len(x.shape))

    def element(*at: Dim) -> te.Expr:
        others = iter(at[:-1])
        along_it = {row: at[-1] + max(-offset, 0), column: at[-1] + max(offset, 0)}
        return source[[along_it[i] if i in along_it else next(others) for i in range(len(x.shape))]]

    return build.compute("diagonal", te.compute(node.shape, element), checked=True)


@converts("diagonal_scatter")
def _diagonal_scatter(_: Node, x: Value, new: Value, offset: int, *dims: int) -> Value:
    source, (row, column) = build.tensor(x), normalized_axes(dims, len(x.shape))
    diagonal = build.tensor(build.cast(new, x.dtype))

    def element(*at: Dim) -> te.Expr:
        others = [index for axis, index in enumerate(at) if axis not in (row, column)]
        on_it = diagonal[*others, at[row if offset >= 0 else column]]
        return te.When(equal(at[column] - at[row], offset), on_it, source[at])

    if new.type.count == 0:
        return x
    return build.compute("with_diagonal", te.compute(source.shape, element), checked=True)


@converts("unfold")
def _unfold(node: Node, x: Value, dim: int, _: int, step: int) -> Value:
    if not x.shape:
        return build.expand(x, node.shape)
    source, axis = build.tensor(x), normalized_axis(dim, len(x.shape))

    def element(*at: Dim) -> te.Expr:
        return source[*at[:axis], at[axis] * step + at[-1], *at[axis + 1 : -1]]

    return build.compute("unfold", te.compute(node.shape, element), checked=True)


@converts("tril triu")
def _triangle(node: Node, x: Value, diagonal: DimLike) -> Value:
    return padding.triangle(x, diagonal, upper="triu" in str(node.source.target))


def _padded(x: Value, widths: Sequence[DimLike], mode: str, value: Value | None = None) -> Value:
    axes = [len(x.shape) - 1 - i for i in range(len(widths) // 2)]
    return padding.pad(x, widths[::2], widths[1::2], axes, mode, value) if axes else x


@converts("constant_pad_nd")
def _pad(_: Node, x: Value, widths: Sequence[DimLike], value: Number) -> Value:
    return _padded(x, widths, "constant", numbers.tensor(value, x.dtype))


def _only_grows(given: dict[str, Any]) -> bool:
    """The library crops first, and torch last."""
    return all(guard_or_true(width >= 0) for width in given["padding"])


@converts("reflection_pad1d reflection_pad2d reflection_pad3d", when=_only_grows)
def _reflect(_: Node, x: Value, widths: Sequence[DimLike]) -> Value:
    return _padded(x, widths, "reflect")


@converts("replication_pad1d replication_pad2d replication_pad3d", when=_only_grows)
def _replicate(_: Node, x: Value, widths: Sequence[DimLike]) -> Value:
    return _padded(x, widths, "edge")
