"""Ops that read or write at listed positions, or that find positions by value."""

from __future__ import annotations

from xdsl.utils.exceptions import VerifyException

from anyshape.dialects.dim import Dim
from anyshape.dialects.dtypes import DType
from anyshape.frontend.onnx.arguments import choice
from anyshape.frontend.onnx.node import Node, calls, converts
from anyshape.library import indexing, padding, sorting
from anyshape.library.builder import build
from anyshape.library.checks import one_number
from anyshape.library.value import Value

_REDUCERS = {"none": None, "add": "sum", "mul": "prod", "max": "max", "min": "min", "mean": "mean"}

calls(1, Gather=indexing.take)
calls(9, NonZero=sorting.nonzero, Compress=sorting.compress)
calls(10, ReverseSequence=indexing.reverse_sequences)
calls(11, GatherElements=indexing.take_along_axis)


@converts("GatherND", since=11)
def _gather_nd(node: Node) -> Value:
    x, indices = node.inputs
    return indexing.gather_nd(x, indices, node.get("batch_dims", 0), node.declared_rank)


@converts("Scatter", "ScatterElements", "ScatterND", since=9)
def _scatter(node: Node) -> Value:
    axis = None if node.op_type == "ScatterND" else node.get("axis", 0)
    reduction = choice(node, "reduction", _REDUCERS, "none")
    return indexing.scatter(*node.inputs, axis=axis, reduce=_REDUCERS[reduction])


@converts("TensorScatter", since=24)
def _tensor_scatter(node: Node) -> Value:
    (cache, written), axis = node.inputs[:2], node.get("axis", -2)
    circular = choice(node, "mode", ("linear", "circular"), "linear") == "circular"
    return indexing.update_cache(cache, written, node.optional(2), axis, circular=circular)


@converts("OneHot", since=9)
def _one_hot(node: Node) -> Value:
    indices, depth, values = node.inputs
    return padding.one_hot(indices, _depth(depth), values, node.get("axis", -1), node.opset >= 11)


def _depth(count: Value) -> Dim:
    """Reads a depth, which may be given as a float."""
    if count.dtype.is_float and (array := count.array) is not None and array.size == 1:
        if not 0 <= (number := float(array.item())) < 2**63:
            raise VerifyException(f"the depth is {number}")
        return Dim.of(int(number))
    return one_number("the depth", build.cast(count, DType.i64))


@converts("CumSum", "CumProd", since=11)
def _cumulative(node: Node) -> Value:
    (x, axis), reducer = node.inputs, node.op_type.removeprefix("Cum").lower()
    exclusive, reverse = node.get("exclusive", False), node.get("reverse", False)
    return sorting.cumulative(x, reducer, axis, exclusive=exclusive, reverse=reverse)


@converts("TopK")
def _top_k(node: Node) -> list[Value | None]:
    x, axis = node.inputs[0], node.get("axis", -1)
    k = node.get("k") if node.opset < 10 else one_number("K", node.inputs[1])
    order = sorting.argsort(x, axis, descending=node.get("largest", True), k=k)
    return [indexing.take_along_axis(x, order, axis) if node.wants(0) else None, order]


@converts("Unique", since=11)
def _unique(node: Node) -> list[Value]:
    return sorting.unique(node.inputs[0], node.get("axis"), sort=node.get("sorted", True))
