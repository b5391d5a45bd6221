"""Reductions, the positions of extremes, and softmax with its kin."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from anyshape.dialects.dim import product
from anyshape.dialects.relax.rules import normalized_axis
from anyshape.frontend.onnx.node import Node, converts
from anyshape.library import reductions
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
def _along_rows(node: Node) -> Value:
    (x,), function = node.inputs, _ALONG_ROWS[node.op_type]
    axis = normalized_axis(node.get("axis", -1 if node.opset >= 13 else 1), len(x.shape))
    if node.opset >= 13 or axis == len(x.shape) - 1:
        return function(x, axis)
    # Until opset 13, all the axes from `axis` on count as one.
    rows = build.reshape(x, [*x.shape[:axis], product(x.shape[axis:])])
    return build.reshape(function(rows, axis), x.shape)
