"""Reductions, running totals and softmax."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from anyshape.dialects.dtypes import DType
from anyshape.frontend.torch import numbers
from anyshape.frontend.torch.node import Node, along, axes_of, converts
from anyshape.frontend.torch.numbers import Number
from anyshape.library import elementwise, reductions, scans
from anyshape.library.builder import build
from anyshape.library.reductions import reduce
from anyshape.library.value import Value

_OVERLOADS = {
    "sum": "sum sum.dim_IntList",
    "prod": "prod prod.dim_int",
    "mean": "mean mean.dim",
    "max": "amax max",
    "min": "amin min",
}


def _rounded(node: Node, x: Value) -> Value:
    """An op that is given a type converts its operand first."""
    return node.computed(build.cast(x, node.dtype))


def _reduce(reducer: str, node: Node, x: Value, dims: Any = None, keepdim: bool = False) -> Value:
    is_count = node.dtype is DType.i1 and reducer in ("sum", "prod")
    x = build.cast(build.cast(x, DType.i1), DType.i64) if is_count else _rounded(node, x)
    return reduce(reducer, x, axes_of(x, dims), keepdim)


def _test(reducer: str, _: Node, x: Value, dims: Any = None, keepdim: bool = False) -> Value:
    return reduce(reducer, build.cast(x, DType.i1), [] if dims == [] else axes_of(x, dims), keepdim)


def _position(reducer: str, node: Node, x: Value, dim: int | None, keepdim: bool) -> Value:
    x, axis = (build.reshape(x, [x.type.count]), 0) if dim is None else along(x, dim)
    return build.reshape(reductions.arg_extreme(reducer, x, axis, keepdim), node.shape)


def _extreme(reducer: str, node: Node, x: Value, dim: int, keepdim: bool) -> list[Value | None]:
    position = _position(reducer, node, x, dim, keepdim) if node.wants(1) else None
    return [reduce(reducer, x, axes_of(x, dim), keepdim), position]


def _running_extreme(reducer: str, node: Node, x: Value, dim: int) -> list[Value | None]:
    x, axis = along(x, dim)
    extremes = scans.cumulative(reducer, x, axis)
    positions = build.reshape(
        build.iota(x.shape[axis]), [x.shape[axis], *[1] * len(x.shape[axis + 1 :])]
    )
    is_it = build.elementwise("eq", x, extremes) | elementwise.isnan(x)
    marked = elementwise.where(is_it, positions, 0)
    return [extremes, scans.cumulative("max", marked, axis) if node.wants(1) else None]


def _running_total(reducer: str, node: Node, x: Value, dim: int) -> Value:
    x, axis = along(build.cast(x, node.dtype), dim)
    # torch keeps the total of floats in f64.
    wide = DType.f64 if node.dtype.is_float else DType.i64
    return scans.cumulative(reducer, build.cast(x, wide), axis)


for _name, _overloads in _OVERLOADS.items():
    converts(_overloads)(partial(_reduce, _name))
for _name in ("any", "all"):
    converts(f"{_name} {_name}.dim {_name}.dims")(partial(_test, _name))
for _name in ("max", "min"):
    converts(f"arg{_name}")(partial(_position, _name))
    converts(f"{_name}.dim")(partial(_extreme, _name))
    converts(f"cum{_name}")(partial(_running_extreme, _name))
for _name in ("sum", "prod"):
    converts(f"cum{_name}")(partial(_running_total, _name))


@converts("var.correction std.correction var_mean.correction std_mean.correction")
def _variance(node: Node, x: Value, dims: Sequence[int] | None) -> Any:
    x, keepdim, op = node.computed(x), node.get("keepdim"), str(node.source.target)
    correction, axes = node.get("correction", 1), axes_of(x, dims)
    if not isinstance(correction, int | float):
        correction = numbers.tensor(correction, DType.f64)
    y = reductions.variance(x, axes, keepdim, correction)
    y = build.elementwise("sqrt", y) if "std" in op else y
    return [y, reduce("mean", x, axes, keepdim)] if "mean" in op else y


def vector_norm(x: Value, order: float, axes: Sequence[int], keepdim: bool = False) -> Value:
    if order == 2:
        return reductions.l2_norm(x, axes, keepdim)
    if order == 0:
        return reduce("sum", build.cast(build.elementwise("ne", x, 0), x.dtype), axes, keepdim)
    sizes = build.elementwise("abs", x)
    if math.isinf(order):
        return reduce("max" if order > 0 else "min", sizes, axes, keepdim)
    if order == 1:
        return reduce("sum", sizes, axes, keepdim)
    total = reduce("sum", elementwise.power(sizes, float(order)), axes, keepdim)
    return elementwise.power(total, 1 / order)


@converts("linalg_vector_norm", when=lambda given: isinstance(given["ord"], int | float))
def _norm(node: Node, x: Value, order: float, dims: Sequence[int] | None, keepdim: bool) -> Value:
    return vector_norm(node.computed(x), order, axes_of(x, dims), keepdim)


@converts("logsumexp")
def _logsumexp(node: Node, x: Value, dims: Sequence[int], keepdim: bool) -> Value:
    return reductions.logsumexp(node.computed(x), axes_of(x, dims), keepdim)


@converts("_softmax softmax.int")
def _softmax(node: Node, x: Value, dim: int, *_: Number) -> Value:
    return reductions.softmax(*along(_rounded(node, x), dim))


@converts("_log_softmax log_softmax.int")
def _log_softmax(node: Node, x: Value, dim: int, *_: Number) -> Value:
    return reductions.log_softmax(*along(_rounded(node, x), dim))
