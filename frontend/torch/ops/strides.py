"""Ops that address a tensor's storage, which is taken to be laid out as it was in the trace."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from torch import fx
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from anyshape.dialects import te
from anyshape.dialects.dim import Dim, DimLike, at_most, minimum, product, total
from anyshape.frontend.torch.errors import UnsupportedError
from anyshape.frontend.torch.node import Node, converts
from anyshape.frontend.torch.tensors import inverse, memory_order
from anyshape.frontend.torch.views import base_of
from anyshape.library.builder import build
from anyshape.library.indexing import scatter
from anyshape.library.manipulation import permute_dims
from anyshape.library.value import Value


def _flattened(node: Node, tensor: fx.Node) -> tuple[Value, list[int]]:
    """Gives a tensor's elements in the order of their addresses, and that order of its axes."""
    x, order = node.walk.values[tensor], memory_order(tensor.meta["val"])
    if order is None:
        raise UnsupportedError("on an input that has gaps or overlaps in memory")
    return build.reshape(permute_dims(x, order) if order else x, [x.type.count]), order


def _places(
    node: Node, base: fx.Node, shape: Sequence[DimLike], strides: Sequence[DimLike]
) -> Callable[..., Dim]:
    """Gives the position of each element of a view among those of `base`."""
    offsets = [x.meta["val"].storage_offset() for x in (node.operand, base)]
    if free_unbacked_symbols(offsets):
        raise UnsupportedError("on a slice that depends on values")
    own, start = map(node.walk.symbols.size, offsets)
    first = Dim.of(node.get("storage_offset", own)) - start
    last = first + total((Dim.of(n) - 1) * stride for n, stride in zip(shape, strides, strict=True))
    for excess in (-first, last + 1 - node.walk.values[base].type.count):
        build.require(at_most(minimum(excess, product(shape)), 0), "the view is outside its tensor")
    return lambda *at: first + total(map(Dim.__mul__, at, strides))


@converts("as_strided as_strided_copy")
def _as_strided(node: Node, _: Value, shape: Sequence[DimLike], strides: Any, __: Any) -> Value:
    base = base_of(node.operand)
    storage, places = build.tensor(_flattened(node, base)[0]), _places(node, base, shape, strides)
    return build.compute("as_strided", te.compute(shape, lambda *at: storage[places(*at)]))


@converts("as_strided_scatter")
def _as_strided_scatter(
    node: Node, x: Value, new: Value, shape: Any, strides: Any, _: Any
) -> Value:
    storage, order = _flattened(node, own := node.operand)
    place = _places(node, own, shape, strides)
    places = build.compute("places", te.compute(shape, lambda *at: te.Index(place(*at))))
    flat = (build.reshape(y, [y.type.count]) for y in (places, build.cast(new, x.dtype)))
    y = build.reshape(scatter(storage, *flat, axis=0), (x.shape[axis] for axis in order))
    return permute_dims(y, inverse(order)) if order else y
