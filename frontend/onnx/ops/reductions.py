"""Reductions, the positions of extremes, and softmax with its kin."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

from anyshape.dialects import relax, te
from anyshape.dialects.dim import Dim, product
from anyshape.dialects.dtypes import DType
from anyshape.dialects.relax.reductions import converted, reduced, row_of
from anyshape.dialects.relax.rules import normalized_axis
from anyshape.dialects.te import Expr, call
from anyshape.frontend.onnx.node import Node, converts
from anyshape.library.axes import reduce_over
from anyshape.library.broadcasting import pointwise
from anyshape.library.builder import build
from anyshape.library.extremes import position_of_extreme
from anyshape.library.value import Value, flag, vector

_REDUCTIONS: dict[str, tuple[Callable[[Expr], Expr] | None, str, str | None]] = {
    "ReduceSum": (None, "sum", None),
    "ReduceProd": (None, "prod", None),
    "ReduceMax": (None, "max", None),
    "ReduceMin": (None, "min", None),
    "ReduceMean": (None, "mean", None),
    "ReduceL1": (partial(call, "abs"), "sum", None),
    "ReduceSumSquare": (lambda x: x * x, "sum", None),
    "ReduceL2": (lambda x: x * x, "sum", "sqrt"),
    "ReduceLogSum": (None, "sum", "log"),
}
"""What is done to each element, relax's reduction, and what is done to the result."""


def _reduce(node: Node, name: str, x: Value, axes: Sequence[int]) -> Value:
    return build.apply(relax.REDUCTIONS[name], x, axes=axes, keepdims=flag(True))


def _reduced(node: Node, along: Callable[[Value, list[int]], Value]) -> Value:
    return reduce_over(
        node.inputs[0],
        along,
        node.list_input("axes", 1) or vector([]),
        keepdims=node.get("keepdims", 1),
        empty_is_all=not node.get("noop_with_empty_axes"),
        result_rank=node.declared_rank,
    )


def _as_float(node: Node, x: Value) -> Value:
    return x if x.dtype.is_float else build.cast(x, DType.f64)


@converts(*_REDUCTIONS)
def _reduction(node: Node) -> Value:
    before, name, after = _REDUCTIONS[node.op_type]

    def along(given: Value, axes: Sequence[int]) -> Value:
        x = _as_float(node, given) if after else given
        x = pointwise(node.op_type.lower(), before, x) if before else x
        x = _reduce(node, name, x, axes) if axes else x
        return build.cast(build.elementwise(after, x), given.dtype) if after else x

    return _reduced(node, along)


@converts("ReduceLogSumExp")
def _log_sum_exp(node: Node) -> Value:
    def finite(peak: Expr) -> Expr:
        return call("select", call("lt", call("abs", peak), math.inf), peak, 0)

    def along(given: Value, axes: Sequence[int]) -> Value:
        x, apply = _as_float(node, given), build.elementwise
        shift = pointwise(node.op_type.lower(), finite, _reduce(node, "max", x, axes))
        total = _reduce(node, "sum", apply("exp", apply("sub", x, shift)), axes)
        return build.cast(apply("add", apply("log", total), shift), given.dtype)

    return _reduced(node, along)


@converts("ArgMax", "ArgMin")
def _arg_extreme(node: Node) -> Value:
    x, attributes = build.tensor(node.inputs[0]), node.attributes
    axis = normalized_axis(attributes.get("axis", 0), len(x.shape))
    position = position_of_extreme(
        "max" if node.op_type == "ArgMax" else "min",
        x,
        axis,
        keep=attributes.get("keepdims", 1),
        last=attributes.get("select_last_index", 0),
    )
    return build.compute(node.op_type.lower(), position)


def _softmax(node: Node, x: Value, axis: int) -> Value:
    return build.apply(relax.SoftmaxOp, x, axis=axis)


def _log_softmax(node: Node, value: Value, axis: int) -> Value:
    """The peak's own 1 is kept out of the sum, so that a log-probability near 0 is not lost."""
    x, row = converted(build.tensor(value), value.dtype.computed), partial(row_of, [axis])
    peak = reduced("max", x, [axis])

    def total(term: Callable[[Expr], Expr]) -> te.Tensor:
        return reduced("sum", te.compute(x.shape, lambda *at: term(x[at] - peak[row(at)])), [axis])

    peaks = total(lambda gap: te.cast(call("eq", gap, 0), x.dtype))
    rest = total(lambda gap: call("select", call("eq", gap, 0), 0, call("exp", gap)))
    log = te.compute(peak.shape, lambda *at: call("log1p", rest[at] + (peaks[at] - 1)), "log")

    def element(*at: Dim) -> Expr:
        return te.cast(x[at] - peak[row(at)] - log[row(at)], value.dtype)

    return build.compute(node.op_type.lower(), te.compute(x.shape, element))


def _hardmax(node: Node, value: Value, axis: int) -> Value:
    x = build.tensor(value)
    position = position_of_extreme("max", x, axis, may_be_empty=True)

    def element(*at: Dim) -> Expr:
        return te.cast(call("eq", position[row_of([axis], at)], te.Index(at[axis])), x.dtype)

    return build.compute(node.op_type.lower(), te.compute(x.shape, element))


_ALONG_ROWS = {"Softmax": _softmax, "LogSoftmax": _log_softmax, "Hardmax": _hardmax}


@converts(*_ALONG_ROWS)
def _along_rows(node: Node) -> Value:
    (x,), convert = node.inputs, _ALONG_ROWS[node.op_type]
    axis = normalized_axis(node.attributes.get("axis", -1 if node.opset >= 13 else 1), len(x.shape))
    if node.opset >= 13 or axis == len(x.shape) - 1:
        return convert(node, x, axis)
    # Until opset 13, all the axes from `axis` on count as one.
    rows = build.reshape(x, [*x.shape[:axis], product(x.shape[axis:])])
    return build.reshape(convert(node, rows, axis), x.shape)
