"""Convolution and pooling."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from anyshape.dialects.dim import Dim, DimLike, maximum, product
from anyshape.frontend.torch.node import Node, converts, integers
from anyshape.library import convolution, pooling
from anyshape.library.builder import build
from anyshape.library.value import Value
from anyshape.library.windows import Sliding, col2im

_WINDOW = "stride padding dilation output_padding groups"


def _overloads(*names: str) -> str:
    return " ".join(name.format(rank) for name in names for rank in (1, 2, 3))


def _spatial_rank(node: Node) -> int:
    """Reads it from a name such as `max_pool2d`."""
    return next(rank for rank in (1, 2, 3) if f"{rank}d" in str(node.source.target))


def _batched(node: Node, x: Value, rank: int) -> Value:
    x = node.computed(x)
    return x if len(x.shape) == rank + 2 else build.reshape(x, [1, *x.shape])


def _sliding(node: Node, rank: int, stride: Any = None) -> Sliding:
    padding = node.get("padding")
    return Sliding(
        stride=integers(node.get("stride") or stride, rank),
        dilation=integers(node.get("dilation", 1), rank),
        padding=padding if isinstance(padding, str) else integers(padding, rank),
    )


@converts("convolution " + _overloads("conv{}d", "conv{}d.padding"), fixes=_WINDOW)
@converts("conv_transpose1d conv_transpose2d.input conv_transpose3d.input", fixes=_WINDOW)
def _convolution(node: Node, x: Value, weight: Value, bias: Value | None, *_: Any) -> Value:
    rank, groups = len(weight.shape) - 2, node.get("groups")
    operands = _batched(node, x, rank), node.computed(weight), bias and node.computed(bias), groups
    if not node.get("transposed", "transpose" in str(node.source.target)):
        return convolution.conv(*operands, **_sliding(node, rank))
    extra = integers(node.get("output_padding"), rank)
    return convolution.conv_transpose(*operands, output_padding=extra, **_sliding(node, rank))


def _pooling(
    node: Node, x: Value, kernel: Sequence[int]
) -> tuple[Value, list[int], pooling.Pooling]:
    rank = _spatial_rank(node)
    window = pooling.Pooling(ceil_mode=node.get("ceil_mode"), **_sliding(node, rank, kernel))
    return _batched(node, x, rank), integers(kernel, rank), window


@converts(_overloads("max_pool{}d", "max_pool{}d_with_indices"))
def _max_pool(node: Node, x: Value, kernel: Sequence[int], *_: Any) -> Any:
    x, kernel, window = _pooling(node, x, kernel)
    if "indices" not in str(node.source.target) or not node.wants(1):
        return pooling.max_pool(x, kernel, **window)
    y, indices = pooling.max_pool_with_indices(x, kernel, **window)
    return [y, build.elementwise("rem", indices, maximum(product(x.shape[2:]), 1))]


@converts(_overloads("avg_pool{}d"))
def _avg_pool(node: Node, x: Value, kernel: Sequence[int], *_: Any) -> Value:
    x, kernel, window = _pooling(node, x, kernel)
    with_pads, divisor = node.get("count_include_pad"), node.get("divisor_override")
    return pooling.avg_pool(x, kernel, count_include_pad=with_pads, divisor=divisor, **window)


@converts(_overloads("adaptive_avg_pool{}d") + " _adaptive_avg_pool2d _adaptive_avg_pool3d")
def _adaptive_avg_pool(node: Node, x: Value, _: Any) -> Value:
    rank = _spatial_rank(node)
    return pooling.adaptive_avg_pool(_batched(node, x, rank), node.shape[-rank:])


@converts(_overloads("adaptive_max_pool{}d"))
def _adaptive_max_pool(node: Node, x: Value, _: Any) -> list[Value]:
    rank = _spatial_rank(node)
    return pooling.adaptive_max_pool(_batched(node, x, rank), node.shape[-rank:])


@converts("col2im")
def _col2im(
    node: Node, x: Value, sizes: Sequence[DimLike], kernel: Sequence[int], *_: Any
) -> Value:
    taps = list(map(Dim.of, integers(kernel, 2)))
    return col2im(_batched(node, x, 1), node.shape[-2:], taps, **_sliding(node, 2))
