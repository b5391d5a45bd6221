"""Convolution and pooling, which share the attributes of a sliding window."""

from __future__ import annotations

from functools import partial

from xdsl.utils.exceptions import VerifyException

from anyshape.dialects.dim import format_dims
from anyshape.frontend.onnx.arguments import choice
from anyshape.frontend.onnx.node import Node, Results, calls, converts
from anyshape.frontend.onnx.tensors import read_zero_points
from anyshape.library import convolution, pooling
from anyshape.library.checks import known_rank, require_shape, size_list
from anyshape.library.value import Value
from anyshape.library.warping import deform_conv
from anyshape.library.windows import Sliding, Transposed, col2im, for_each_axis, spatial_sizes

_AUTO_PADS = {"NOTSET": None, "VALID": "valid", "SAME_UPPER": "same", "SAME_LOWER": "same_lower"}


def _sliding(node: Node, rank: int | None = None) -> Sliding:
    rank = rank or len(spatial_sizes(node.inputs[0].shape))
    pads = for_each_axis("pads", node.get("pads") or 0, 2 * rank, least=0)
    automatic = _AUTO_PADS[choice(node, "auto_pad", _AUTO_PADS, "NOTSET")]
    padding = automatic or list(zip(pads[:rank], pads[rank:], strict=True))
    stride, dilation = node.get("strides") or 1, node.get("dilations") or 1
    return Sliding(stride=stride, dilation=dilation, padding=padding)


def _weights(node: Node, position: int = 1) -> Value:
    x, w = node.inputs[0].shape, node.inputs[position].shape
    if len(x) != len(w):
        raise VerifyException(f"cannot convolve {format_dims(x)} with {format_dims(w)}")
    if kernel := node.get("kernel_shape"):
        require_shape("by kernel_shape, W", node.inputs[position], [None, None, *kernel])
    return node.inputs[position]


@converts("Conv")
def conv(node: Node) -> Value:
    x, w = node.inputs[0], _weights(node)
    return convolution.conv(x, w, node.optional(2), node.get("group", 1), **_sliding(node))


@converts("ConvInteger")
def _conv_integer(node: Node) -> Value:
    x = convolution.less_zero_point(node.inputs[0], node.optional(2), axis=1)
    w_zero = node.optional(3)
    w = convolution.less_zero_point(_weights(node), w_zero and read_zero_points(w_zero), axis=0)
    return convolution.conv(x, w, groups=node.get("group", 1), **_sliding(node))


@converts("QLinearConv")
def qlinear_conv(node: Node) -> Value:
    x, x_scale, x_zero, _, w_scale, w_zero, y_scale, y_zero = node.inputs[:8]
    x = convolution.less_zero_point(x, x_zero, axis=1)
    w = convolution.less_zero_point(_weights(node, 3), read_zero_points(w_zero), axis=0)
    sums = convolution.conv(x, w, node.optional(8), node.get("group", 1), **_sliding(node))
    return convolution.requantize(sums, x_scale, w_scale, y_scale, y_zero)


@converts("ConvTranspose")
def _conv_transpose(node: Node) -> Value:
    x, extra = node.inputs[0], node.get("output_padding") or 0
    sizes = node.get("output_shape", [])[2 - len(x.shape) :]
    operands = x, _weights(node), node.optional(2), node.get("group", 1)
    window = Transposed(output_padding=extra, output_size=sizes, **_sliding(node))
    return convolution.conv_transpose(*operands, **window)


@converts("DeformConv")
def _deform_conv(node: Node) -> Value:
    operands = node.inputs[0], _weights(node), node.inputs[2], node.optional(3), node.optional(4)
    groups, offset_groups = node.get("group", 1), node.get("offset_group", 1)
    return deform_conv(*operands, groups=groups, offset_groups=offset_groups, **_sliding(node))


@converts("CausalConvWithState")
def _causal_conv(node: Node) -> Results:
    """ONNX's function body needs a fixed number of channels. This does not."""
    silu = choice(node, "activation", ("none", "silu", "swish"), "none") != "none"
    operands = node.inputs[0], node.inputs[1], node.optional(2), node.optional(3)
    return convolution.causal_conv(*operands, dilation=node.get("dilation", 1), silu=silu)


@converts("MaxPool", "AveragePool")
@converts("LpPool", since=2)
def pool(node: Node) -> Results:
    x, kernel = node.inputs[0], node.get("kernel_shape")
    window = pooling.Pooling(ceil_mode=bool(node.get("ceil_mode")), **_sliding(node))
    if node.op_type == "LpPool":
        return pooling.lp_pool(x, kernel, p=node.get("p", 2), **window)
    if node.op_type == "AveragePool":
        with_pads = bool(node.get("count_include_pad"))
        return pooling.avg_pool(x, kernel, count_include_pad=with_pads, **window)
    if not node.wants(1):
        return [pooling.max_pool(x, kernel, **window), None]
    column_major = bool(node.get("storage_order"))
    return pooling.max_pool_with_indices(x, kernel, column_major=column_major, **window)


calls(1, GlobalAveragePool=partial(pooling.global_pool, "mean"))
calls(1, GlobalMaxPool=partial(pooling.global_pool, "max"))
calls(2, GlobalLpPool=pooling.global_lp_pool)


@converts("MaxUnpool", since=9)
def _max_unpool(node: Node) -> Value:
    (x, indices), given = node.inputs[:2], node.optional(2)
    shape = tuple(size_list("output_shape", given, len(x.shape))) if given else ()
    return pooling.max_unpool(x, indices, node.get("kernel_shape"), shape, **_sliding(node))


@converts("Col2Im", since=18)
def _col2im(node: Node) -> Value:
    columns, image, block = node.inputs
    rank = image.type.count.constant or block.type.count.constant
    rank = rank or max(known_rank(node.declared_rank) - 2, 1)
    sizes, kernel = size_list("image_shape", image, rank), size_list("block_shape", block, rank)
    return col2im(columns, sizes, kernel, **_sliding(node, rank))
