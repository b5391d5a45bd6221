"""Ops that make a tensor from numbers and sizes. Those that leave it undefined give zeros."""

from __future__ import annotations

from functools import partial
from typing import Any

from anyshape.dialects import te
from anyshape.dialects.dim import Dim, at_most
from anyshape.dialects.dtypes import DType
from anyshape.frontend.torch import numbers
from anyshape.frontend.torch.node import Node, converts
from anyshape.frontend.torch.numbers import Number
from anyshape.library.builder import build
from anyshape.library.creation import eye
from anyshape.library.scalars import real
from anyshape.library.value import Value


def _filled(node: Node, filler: Value | Number) -> Value:
    return build.expand(numbers.tensor(filler, node.dtype), node.shape)


def _filled_with(number: int, node: Node, *_: Any) -> Value:
    return _filled(node, number)


converts("zeros zeros_like new_zeros zero")(partial(_filled_with, 0))
converts("ones ones_like new_ones")(partial(_filled_with, 1))
converts("empty.memory_format empty_like new_empty")(partial(_filled_with, 0))
converts("empty_strided new_empty_strided empty_permuted")(partial(_filled_with, 0))


@converts("full full_like new_full scalar_tensor fill.Scalar fill.Tensor")
def _full(node: Node, *arguments: Any) -> Value:
    return _filled(node, arguments[-1])


@converts("copy")
def _copy(node: Node, _: Value, source: Value, *__: Any) -> Value:
    return _filled(node, source)


@converts("arange arange.start arange.start_step prims.iota")
def _arange(node: Node, *_: Number) -> Value:
    start, step, positions = node.get("start", 0), node.get("step", 1), build.iota(*node.shape)
    dtype = DType.f64 if node.dtype.is_float else DType.i64
    y = build.cast(positions, dtype)
    y = y if step == 1 else y * numbers.tensor(step, dtype)
    return y if start == 0 else y + numbers.tensor(start, dtype)


@converts("linspace linspace.Tensor_Tensor linspace.Tensor_Scalar linspace.Scalar_Tensor")
def _linspace(node: Node, start: Value | Number, end: Value | Number, _: Any) -> Value:
    """Each half counts from its own end, so that both ends are exact."""
    (count,) = node.shape
    ends = (numbers.item(x) if isinstance(x, Value) else x for x in (start, end))
    first, last = (te.cast(numbers.expression(x, node.dtype), DType.f64) for x in ends)
    step = (last - first) / te.call("maximum", real(count - 1, DType.f64), 1)

    def element(i: Dim) -> te.Expr:
        rising = first + step * real(i, DType.f64)
        falling = last - step * real(count - 1 - i, DType.f64)
        return te.When(at_most(2 * i + 1, count), rising, falling)

    return build.compute("linspace", te.compute([count], element))


@converts("eye eye.m")
def _eye(node: Node, *_: Any) -> Value:
    return eye(*node.shape, dtype=node.dtype)
