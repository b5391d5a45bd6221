"""Ops that give a number, and those that only check something."""

from __future__ import annotations

from typing import Any

from anyshape.dialects.dim import Dim
from anyshape.dialects.dtypes import DType
from anyshape.frontend.torch import numbers
from anyshape.frontend.torch.node import Node, converts
from anyshape.frontend.torch.numbers import OPERATIONS, Number
from anyshape.frontend.torch.symbols import expr_of
from anyshape.library.builder import build
from anyshape.library.value import Value


@converts("sym_size.int")
def _size(_: Node, x: Value, dim: int) -> Dim:
    return x.shape[dim]


@converts("sym_numel")
def _count(_: Node, x: Value) -> Dim:
    return x.type.count


@converts("sym_stride.int sym_storage_offset sym_is_contiguous")
def _as_traced(node: Node, *_: Any) -> Number:
    symbols, expr = node.walk.symbols, expr_of(node.fake)
    # A slice from a value on has an offset that only torch's own assertions read.
    is_open = "offset" in str(node.source.target) and not symbols.knows(expr)
    return 0 if is_open else symbols.number(expr)


@converts("_local_scalar_dense item")
def _item(_: Node, x: Value) -> Value:
    return x


@converts("is_nonzero")
def _is_nonzero(_: Node, x: Value) -> Value:
    return build.cast(x, DType.i1)


@converts("_assert_scalar")
def _assert(_: Node, truth: Number, message: str) -> None:
    numbers.require(truth, message)


@converts("_assert_async _assert_async.msg")
def _assert_tensor(_: Node, x: Value, message: str = "an assertion has failed") -> None:
    build.require_true(build.cast(x, DType.i1), message)


@converts("sym_constrain_range sym_constrain_range_for_size")
def _constrain(node: Node, number: Number) -> None:
    least = 0 if "for_size" in str(node.source.target) else None
    for name, bound in (("ge", node.get("min", least)), ("le", node.get("max"))):
        if bound is not None:
            numbers.require(
                OPERATIONS[name](number, bound), f"a number is beyond its bound {bound}"
            )


@converts("_assert_tensor_metadata")
def _checked_by_types(*_: Any) -> None:
    """The types and sizes of all values follow from those of the inputs, which are checked."""
