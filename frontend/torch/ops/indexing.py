"""Ops that read or write at listed positions, or that find positions by value."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from anyshape.dialects import te
from anyshape.dialects.dim import Dim, DimLike, equal
from anyshape.dialects.dtypes import DType
from anyshape.dialects.primitives import identity
from anyshape.frontend.torch import numbers
from anyshape.frontend.torch.node import Node, along, converts, traced
from anyshape.frontend.torch.numbers import Number
from anyshape.frontend.torch.ops.reductions import vector_norm
from anyshape.frontend.torch.tensors import element_type, inverse
from anyshape.library import elementwise, indexing, scans, slicing, sorting
from anyshape.library.bisection import bisect
from anyshape.library.broadcasting import broadcast_readers, pointwise
from anyshape.library.builder import build
from anyshape.library.creation import full
from anyshape.library.manipulation import broadcast_to, concat, expand_dims, permute_dims, stack
from anyshape.library.padding import pad
from anyshape.library.reductions import reduce
from anyshape.library.scalars import gathered
from anyshape.library.value import Value

_REDUCERS = {"add": "sum", "multiply": "prod", "amax": "max", "amin": "min"}
_RENORM_EPSILON = 1e-7


def _flat(x: Value) -> Value:
    return build.reshape(x, [x.type.count])


def _not_negative(indices: Value, size: Dim) -> Value:
    """Checks indices that may not count from the end."""
    size = build.facts.resolve(size)
    return pointwise("checked", lambda *i: gathered("place", i[0], size, te.Index), indices)


@converts("embedding")
def _embedding(_: Node, table: Value, ids: Value, *__: Any) -> Value:
    return indexing.embedding(table, ids)


@converts("embedding_renorm")
def _renormalize(node: Node, table: Value, ids: Value, most: float, order: float) -> Value:
    """Scales down those of the listed rows whose norm is above `most`."""
    table, ids = node.computed(table), _flat(ids)
    marks = full(ids.shape, True, DType.i1)
    is_listed = indexing.scatter(full(table.shape[:1], False, DType.i1), ids, marks, 0)
    norms = vector_norm(table, order, [1])
    factors = elementwise.where(is_listed & (norms > most), most / (norms + _RENORM_EPSILON), 1)
    return table * expand_dims(factors, [1])


@converts("index_select")
def _index_select(_: Node, x: Value, dim: int, indices: Value) -> Value:
    x, axis = along(x, dim)
    return indexing.take(x, _not_negative(_flat(indices), x.shape[axis]), axis)


@converts("gather")
def _gather(node: Node, x: Value, dim: int, indices: Value) -> Value:
    if indices.type.count == 0:
        return full(node.shape, 0, x.dtype)
    (x, axis), (indices, _) = along(x, dim), along(indices, dim)
    return indexing.take_along_axis(x, _not_negative(indices, x.shape[axis]), axis)


def _by_axis(x: Value, indices: Sequence[Value | None]) -> tuple[dict[int, Value], int]:
    """Gives the integer indices of each indexed axis, and where their common axes go."""
    found, axis = dict[int, Value](), 0
    for index in indices:
        if index is None or index.dtype not in (DType.i1, DType.ui8):
            found |= {} if index is None else {axis: index}
            axis += 1
            continue
        positions = sorting.nonzero(index)
        for row, size in enumerate(index.shape):
            build.require(equal(size, x.shape[axis]), f"the mask does not fit axis {axis}")
            found[axis], axis = slicing.row(positions, 0, row), axis + 1
    are_adjacent = max(found) - min(found) < len(found)
    return found, min(found) if are_adjacent else 0


@converts("index.Tensor _unsafe_index.Tensor")
def _index(_: Node, x: Value, indices: Sequence[Value | None]) -> Value:
    return indexing.index(x, *_by_axis(x, indices))


@converts("index_put _unsafe_index_put")
def _index_put(
    _: Node, x: Value, indices: Sequence[Value | None], new: Value, accumulate: bool
) -> Value:
    new, (mask, *rest) = build.cast(new, x.dtype), indices
    if mask and not rest and mask.dtype is DType.i1 and new.type.count == 1 and not accumulate:
        mask = build.reshape(mask, [*mask.shape, *[1] * (len(x.shape) - len(mask.shape))])
        return elementwise.where(mask, build.reshape(new, []), x)
    found, first = _by_axis(x, indices)
    common = broadcast_readers(*found.values())[0]
    others = [axis for axis in range(len(x.shape)) if axis not in found]
    sizes, end = [x.shape[axis] for axis in others], first + len(common)
    shape = [*sizes[:first], *common, *sizes[first:]]
    new = broadcast_to(build.reshape(new, new.shape[max(len(new.shape) - len(shape), 0) :]), shape)
    if shape:
        new = permute_dims(new, [*range(first, end), *range(first), *range(end, len(shape))])
    corners = stack([build.expand(build.cast(i, DType.i64), common) for i in found.values()], -1)
    order = [*found, *others]
    y = indexing.scatter(
        permute_dims(x, order), corners, new, reducer="sum" if accumulate else None
    )
    return permute_dims(y, inverse(order))


@converts("index_add index_copy")
def _index_update(node: Node, x: Value, dim: int, indices: Value, new: Value) -> Value:
    (x, axis), (new, _), alpha = along(x, dim), along(new, dim), node.get("alpha", 1)
    if not (isinstance(alpha, int | float) and alpha == 1):
        new = build.elementwise(
            "and" if x.dtype is DType.i1 else "mul", new, numbers.tensor(alpha, x.dtype)
        )
    listed = [*[None] * axis, _not_negative(_flat(indices), x.shape[axis])]
    return _index_put(node, x, listed, new, "add" in str(node.source.target))


def _scattered(
    x: Value, axis: int, indices: Value, new: Value, how: str | None, with_self: bool = True
) -> Value:
    """Combines the updates at each place, with what is there or only with each other."""
    indices, reducer = _not_negative(indices, x.shape[axis]), how and _REDUCERS.get(how, how)
    if reducer == "mean":
        ones = full(x.shape, 1, DType.i64), full(indices.shape, 1, DType.i64)
        counts = _scattered(ones[0], axis, indices, ones[1], "sum", with_self)
        sums = _scattered(x, axis, indices, new, "sum", with_self)
        counts = build.cast(counts, x.dtype)
        return sums / counts if x.dtype.is_float else elementwise.floor_divide(sums, counts)
    if reducer and not with_self:
        neutral = full(indices.shape, identity(reducer, x.dtype), x.dtype)
        x = indexing.scatter(x, indices, neutral, axis)
    return indexing.scatter(x, indices, new, axis, reducer)


@converts(
    "scatter.src scatter.value scatter.reduce scatter.value_reduce scatter_add scatter_reduce.two"
)
def _scatter(
    node: Node, x: Value, dim: int, indices: Value, new: Value | Number, *__: str
) -> Value:
    if indices.type.count == 0:
        return x
    (x, axis), (indices, _) = along(x, dim), along(indices, dim)
    if isinstance(new, Value):
        new, _ = along(new, dim)
        for other, size in enumerate(indices.shape):
            new = build.slice(new, other, 0, size)
    else:
        new = build.expand(numbers.tensor(new, x.dtype), indices.shape)
    how = "sum" if "scatter_add" in str(node.source.target) else node.get("reduce")
    return _scattered(x, axis, indices, new, how, node.get("include_self", True))


@converts("index_reduce")
def _index_reduce(node: Node, x: Value, dim: int, indices: Value, new: Value, how: str) -> Value:
    (x, axis), (new, _) = along(x, dim), along(new, dim)
    column = build.reshape(indices, [indices.type.count, *[1] * len(x.shape[axis + 1 :])])
    return _scattered(x, axis, broadcast_to(column, new.shape), new, how, node.get("include_self"))


@converts("take")
def _take(_: Node, x: Value, indices: Value) -> Value:
    return indexing.take(_flat(x), indices)


@converts("put")
def _put(_: Node, x: Value, indices: Value, new: Value, accumulate: bool) -> Value:
    y = indexing.scatter(_flat(x), _flat(indices), _flat(new), 0, "sum" if accumulate else None)
    return build.reshape(y, x.shape)


@converts("nonzero")
def _nonzero(_: Node, x: Value) -> Value:
    return permute_dims(sorting.nonzero(x), [1, 0])


@converts("nonzero_static")
def _nonzero_static(node: Node, x: Value) -> Value:
    found, filler = _nonzero(node, x), numbers.tensor(node.get("fill_value"), DType.i64)
    return pad(found, [0], [node.shape[0] - found.shape[0]], [0], value=filler)


@converts("masked_select")
def _masked_select(_: Node, x: Value, mask: Value) -> Value:
    x = build.expand(x, mask.shape)
    return sorting.compress(x, _flat(build.expand(mask, x.shape)))


@converts("masked_scatter")
def _masked_scatter(node: Node, x: Value, mask: Value, source: Value) -> Value:
    places = _flat(sorting.nonzero(_flat(build.expand(mask, node.shape))))
    new = indexing.take(_flat(source), build.iota(*places.shape))
    return build.reshape(
        indexing.scatter(_flat(build.expand(x, node.shape)), places, new, 0), node.shape
    )


@converts("repeat_interleave.Tensor")
def _repeat_positions(_: Node, repeats: Value) -> Value:
    repeats = build.cast(repeats, DType.i64)
    build.require_true(repeats >= 0, "a number of repeats is negative")
    (length,) = reduce("sum", repeats, [0]).dims("the length", signed=False)
    return _runs(scans.cumulative("sum", repeats, 0), length)


def _runs(ends: Value, length: Dim) -> Value:
    """Tells for each position how many runs have ended by there."""
    return sorting.searchsorted(build.cast(ends, DType.i64), build.iota(length), right=True)


@converts("embedding_bag embedding_bag.padding_idx _embedding_bag _embedding_bag_forward_only")
def _embedding_bag(node: Node, table: Value, ids: Value, offsets: Value, *_: Any) -> Value:
    (bags, width), how = node.shape, ("sum", "mean", "max")[node.get("mode")]
    rows, weights = node.computed(indexing.embedding(table, ids)), node.get("per_sample_weights")
    rows = rows if weights is None else rows * expand_dims(node.computed(weights), [1])
    starts = concat([full([1], 0, offsets.dtype), offsets])
    reason = "the offsets must rise from 0 to at most the number of indices"
    is_in_order = (build.slice(starts, 0, 0, offsets.shape[0]) <= offsets) & (
        offsets <= ids.shape[0]
    )
    build.require_true(is_in_order & (build.slice(offsets, 0, 0, 1) <= 0), reason)
    # The private ops have -1 for no padding, and the public one counts from the end.
    padding = node.get("padding_idx")
    if padding is not None and str(node.source.target).endswith(".padding_idx"):
        padding = slicing.from_start(Dim.of(padding), table.shape[0])
    # What is padding, or beyond the last offset, goes to one more bag.
    own = _runs(build.slice(offsets, 0, 1, offsets.shape[0]), ids.shape[0])
    own = elementwise.where(
        build.elementwise("eq", ids, -1 if padding is None else padding), bags, own
    )
    places = build.expand(expand_dims(own, [1]), rows.shape)
    zeros = full([bags + 1, width], 0, rows.dtype)
    return build.window(_scattered(zeros, 0, places, rows, how, False), 0, Dim.of(0), bags)


def _in_order(x: Value, axis: int, descending: bool, k: DimLike | None = None) -> list[Value]:
    order = sorting.argsort(x, axis, descending=descending, k=k)
    return [indexing.take_along_axis(x, order, axis), order]


@converts("sort sort.stable")
def _sort(node: Node, x: Value, *_: Any) -> list[Value]:
    return _in_order(*along(x, node.get("dim")), node.get("descending"))


@converts("topk")
def _top_k(_: Node, x: Value, k: DimLike, dim: int, largest: bool, __: bool) -> list[Value]:
    return _in_order(*along(x, dim), largest, k)


@converts("kthvalue")
def _kth_value(node: Node, x: Value, k: DimLike, dim: int, _: bool) -> list[Value]:
    x, axis = along(x, dim)
    parts = (build.slice(y, axis, k - 1, k) for y in _in_order(x, axis, False))
    return [build.reshape(part, node.shape) for part in parts]


@converts("median median.dim nanmedian nanmedian.dim")
def _median(node: Node, x: Value, dim: int | None = None, _: bool = False) -> Any:
    """NaNs are sorted last. The median is the first of them, unless they are left out."""
    x, axis = (_flat(x), 0) if dim is None else along(x, dim)
    is_number = build.cast(build.elementwise("eq", x, x), DType.i64)
    count, length = reduce("sum", is_number, [axis], keepdims=True), x.shape[axis]
    middle = elementwise.maximum(count - 1, 0) / 2
    if "nanmedian" not in str(node.source.target):
        middle = elementwise.where(count < length, count, middle)
    found = (indexing.take_along_axis(y, middle, axis) for y in _in_order(x, axis, False))
    results = [build.reshape(y, node.shape) for y in found]
    return results[0] if dim is None else results


@converts("searchsorted.Tensor searchsorted.Scalar bucketize.Tensor bucketize.Scalar")
def _search(node: Node, *_: Value) -> Value:
    rows = node.get("sorted_sequence", node.get("boundaries"))
    if (order := node.get("sorter")) is not None:
        rows = indexing.take_along_axis(rows, _not_negative(order, rows.shape[-1]), -1)
    dtype = element_type(torch.result_type(*traced(node.source.args)))
    right = node.get("right") or node.get("side") == "right"
    return bisect(build.cast(rows, dtype), numbers.tensor(node.get("self"), dtype), right=right)


@converts("_unique2 unique_dim")
def _unique(node: Node, x: Value, *__: Any) -> list[Value]:
    values, _, groups, counts = sorting.unique(x, dim := node.get("dim"))
    groups = groups if dim is not None else build.reshape(groups, x.shape)
    nothing = full([0], 0, DType.i64)
    asked = (groups, node.get("return_inverse")), (counts, node.get("return_counts"))
    return [values, *(y if is_asked or dim is not None else nothing for y, is_asked in asked)]
