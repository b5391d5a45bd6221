"""Reductions, softmax with its kin, and normalisation."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from xdsl.utils.exceptions import VerifyException

from anyshape.dialects.dim import product
from anyshape.dialects.dtypes import DType
from anyshape.dialects.relax.rules import normalized_axis
from anyshape.frontend.onnx.arguments import float_type, integer
from anyshape.frontend.onnx.contrib import contrib
from anyshape.frontend.onnx.node import Node, calls, converts
from anyshape.library import normalization, reductions
from anyshape.library.axes import reduce_over
from anyshape.library.builder import build
from anyshape.library.value import Value, vector

_REDUCTIONS: dict[str, Callable[..., Value]] = {
    "ReduceSum": partial(reductions.reduce, "sum"),
    "ReduceProd": partial(reductions.reduce, "prod"),
    "ReduceMax": partial(reductions.reduce, "max"),
    "ReduceMin": partial(reductions.reduce, "min"),
    "ReduceMean": partial(reductions.reduce, "mean"),
    "ReduceL1": reductions.l1_norm,
    "ReduceL2": reductions.l2_norm,
    "ReduceSumSquare": reductions.sum_of_squares,
    "ReduceLogSum": reductions.log_sum,
    "ReduceLogSumExp": reductions.logsumexp,
}
_ALONG_ROWS = {
    "Softmax": reductions.softmax,
    "LogSoftmax": reductions.log_softmax,
    "Hardmax": reductions.hardmax,
}
_EARLY_NORM: dict[str, Any] = {"domain": "", "axis": -1, "epsilon": 1e-5, "stash_type": 1}


@converts(*_REDUCTIONS)
def _reduction(node: Node) -> Value:
    return reduce_over(
        node.inputs[0],
        partial(_REDUCTIONS[node.op_type], keepdims=True),
        node.list_input("axes", 1) or vector([]),
        keepdims=node.get("keepdims", 1),
        empty_is_all=not node.get("noop_with_empty_axes"),
        result_rank=node.declared_rank,
    )


@converts("ArgMax", "ArgMin")
def _arg_extreme(node: Node) -> Value:
    reducer = "max" if node.op_type == "ArgMax" else "min"
    keepdims, last = node.get("keepdims", 1), node.get("select_last_index", 0)
    return reductions.arg_extreme(reducer, node.inputs[0], node.get("axis", 0), keepdims, last)


@converts(*_ALONG_ROWS)
def along_rows(node: Node) -> Value:
    (x,), function = node.inputs, _ALONG_ROWS[node.op_type]
    axis = normalized_axis(node.get("axis", -1 if node.opset >= 13 else 1), len(x.shape))
    if node.opset >= 13 or axis == len(x.shape) - 1:
        return function(x, axis)
    # Until opset 13, all the axes from `axis` on count as one.
    rows = build.reshape(x, [*x.shape[:axis], product(x.shape[axis:])])
    return build.reshape(function(rows, axis), x.shape)


def _stashed(node: Node) -> Value:
    """Gives the first input, as f64 if `stash_type` asks for that."""
    x = node.inputs[0]
    return build.cast(x, DType.f64) if float_type(node, "stash_type", DType.f32) is DType.f64 else x


# ONNX Runtime has these two in the default domain at every opset.
@contrib("LayerNormalization", "X:V Scale B?", "Y Mean?:float InvStdDev?:float", **_EARLY_NORM)
@contrib("SimplifiedLayerNormalization", "X:V scale", "Y inv_std_var?:float", **_EARLY_NORM)
@converts("RMSNormalization")
def _layer_norm(node: Node) -> list[Value]:
    x, axis, epsilon = _stashed(node), node.get("axis", -1), node.get("epsilon")
    centered = node.op_type == "LayerNormalization"
    axes = range(normalized_axis(axis, len(x.shape)), len(x.shape))
    y = normalization.layer_norm(x, *node.inputs[1:], axes=axes, epsilon=epsilon, centered=centered)
    if not any(node.wanted[1:]):
        return [y]
    mean, factor = normalization.layer_statistics(x, axis, epsilon, centered)
    statistics = [mean, factor] if centered else [factor]
    return [y, *(build.cast(s, float_type(node, "stash_type", DType.f32)) for s in statistics)]


@converts("BatchNormalization", since=7)
def _batch_norm(node: Node) -> list[Value]:
    given, scale, bias, *running = node.inputs
    # A vector is a batch with one channel.
    x = build.reshape(given, [*given.shape, 1]) if len(given.shape) == 1 else given
    (mean, variance), updated = running, []
    if node.get("training_mode"):
        mean, variance = current = normalization.batch_statistics(x)
        update = partial(normalization.running_average, momentum=node.get("momentum"))
        updated = list(map(update, running, current))
    elif any(node.wanted[1:]):
        raise VerifyException("it gives statistics only with the training_mode of opset 14")
    epsilon, spatial = node.get("epsilon"), node.get("spatial", 1)
    y = normalization.batch_norm(x, scale, bias, mean, variance, epsilon, spatial)
    return [build.reshape(y, given.shape), *updated]


@converts("InstanceNormalization", since=6)
@converts("GroupNormalization", since=18)
def _group_norm(node: Node) -> Value:
    (x, scale, bias), epsilon = node.inputs, node.get("epsilon")
    groups = integer(node, "num_groups", least=1) if "num_groups" in node.attributes else None
    y = normalization.group_norm(_stashed(node), groups, scale, bias, epsilon, node.opset < 21)
    return build.cast(y, x.dtype)


@converts("MeanVarianceNormalization", since=9)
def _mean_variance_norm(node: Node) -> Value:
    (x,) = node.inputs
    axes = node.get("axes", [0, 2, 3]) or range(len(x.shape))
    return normalization.standardize(x, axes, node.get("epsilon", 1e-9))


calls(1, LpNormalization=normalization.normalize, LRN=normalization.local_response_norm)
