"""Branches and loops that are decided when the function runs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from xdsl.ir import SSAValue

from anyshape.dialects import relax, te
from anyshape.dialects.dtypes import DType
from anyshape.dialects.types import TensorType
from anyshape.frontend.python.arguments import kind_of, leaves_of
from anyshape.frontend.python.elementwise import less
from anyshape.frontend.python.errors import error
from anyshape.frontend.python.operands import (
    Operand,
    as_tensor,
    common_dtype,
    dtype_of,
    is_weak,
    settled_dtype,
)
from anyshape.frontend.python.scalars import Scalar
from anyshape.frontend.python.structures import describe, filled, nesting_of, packed
from anyshape.frontend.python.symbolic import operation
from anyshape.frontend.python.tensor import Tensor
from anyshape.frontend.python.trace import current, in_compute
from anyshape.library import blocks
from anyshape.library.emitter import Scope


class _OtherTypesError(Exception):
    """A loop's body gives a Python number another type than it was tried with."""


@operation
def cond(
    pred: Operand, true_fn: Callable[..., Any], false_fn: Callable[..., Any], /, *operands: Any
) -> Any:
    """Runs `true_fn(*operands)` if `pred` holds, and `false_fn(*operands)` if not.

    Both give a tensor, or the same tuple of tensors. A size on which they differ is a new symbol.
    If `pred` is already known while tracing, only the function that it picks is called.
    """
    _require_functions("ops.cond", true_fn, false_fn)
    if _is_decided(pred):
        result = (true_fn if pred else false_fn)(*operands)
        return filled(nesting_of(result), map(as_tensor, leaves_of(result)))
    trace, condition = current(), _condition(pred)

    def branch(fn: Callable[..., Any]) -> tuple[Scope, Any]:
        with trace.inside(scope := trace.new_scope()):
            return scope, fn(*operands)

    def close(scope: Scope, own: Any, other: Any) -> list[DType]:
        pairs = zip(leaves_of(own), leaves_of(other), strict=True)
        with trace.inside(scope):
            results = [as_tensor(a, settled_dtype(a, b) if is_weak(a) else None) for a, b in pairs]
            trace.append(relax.YieldOp(list(map(packed, results))))
        return [x.type.dtype for x in results]

    (then, first), (otherwise, second) = branch(true_fn), branch(false_fn)
    nesting, other_nesting = nesting_of(first), nesting_of(second)
    if nesting != other_nesting:
        raise error(f"one branch gives {describe(nesting)}, the other {describe(other_nesting)}")
    for a, b in zip(close(then, first, second), close(otherwise, second, first), strict=True):
        if a is not b:
            raise error(f"one branch gives {a}, the other {b}; convert one with astype")
    return filled(nesting, map(Tensor.of, blocks.if_else(condition, then, otherwise)))


@operation
def while_loop(cond_fn: Callable[[Any], Any], body_fn: Callable[[Any], Any], init: Any, /) -> Any:
    """Repeats `value = body_fn(value)` while `cond_fn(value)` holds, and gives the last value.

    The value is a tensor or a tuple of them. Its sizes may change between iterations, and a Python
    number in `init` takes the type that the body gives it; `body_fn` is then traced again.
    """
    _require_functions("ops.while_loop", cond_fn, body_fn)
    nesting = nesting_of(init)
    leaves = [leaf if is_weak(leaf) else as_tensor(leaf) for leaf in leaves_of(init)]
    tried = [[settled_dtype(leaf) for leaf in leaves]]

    def with_condition(state: Sequence[Tensor]) -> list[SSAValue]:
        return [_condition(cond_fn(filled(nesting, iter(state)))), *map(packed, state)]

    def start() -> list[SSAValue]:
        return with_condition(list(map(as_tensor, leaves, tried[-1])))

    def body(arguments: Sequence[SSAValue]) -> list[SSAValue]:
        before = list(map(Tensor.of, arguments))
        result = body_fn(filled(nesting, iter(before)))
        if nesting_of(result) != nesting:
            found = describe(nesting_of(result))
            raise error(f"the loop starts with {describe(nesting)}, but its body gives {found}")
        dtypes = list(map(_carried_dtype, leaves, before, leaves_of(result)))
        if dtypes not in tried:
            tried.append(dtypes)
            current().discard(current().block)
            raise _OtherTypesError
        return with_condition(list(map(_next_value, leaves, before, leaves_of(result))))

    while True:
        types = list(map(_initial_type, leaves, tried[-1]))
        with suppress(_OtherTypesError):
            return filled(nesting, map(Tensor.of, blocks.while_loop(types, body, start)))


@operation
def fori_loop(
    lower: Operand, upper: Operand, body_fn: Callable[[Tensor, Any], Any], init: Any, /
) -> Any:
    """Repeats `value = body_fn(i, value)` for `i` from `lower` up to `upper`, as an i64 tensor."""
    _require_functions("ops.fori_loop", body_fn)
    for bound in (lower, upper):
        if dtype_of(bound).kind not in "iu" or getattr(bound, "ndim", 0):
            raise error(f"a loop's bounds are single integers, not {bound!r}")
    first, stop = as_tensor(lower, DType.i64), as_tensor(upper, DType.i64)
    return while_loop(
        lambda state: less(state[0], stop),
        lambda state: (state[0] + 1, body_fn(*state)),
        (first, init),
    )[1]


def _require_functions(name: str, *fns: object) -> None:
    if in_compute():
        raise error(f"{name} works on whole tensors; inside te.compute, use te.select or te.sum")
    for fn in fns:
        if not callable(fn):
            raise error(f"{name} takes functions, such as `lambda: x + 1`, not {kind_of(fn)}")


def _is_decided(pred: object) -> bool:
    if isinstance(pred, Scalar):
        return isinstance(pred.expr, te.Const) and pred.expr.dtype is DType.i1
    return isinstance(pred, bool | np.bool_)


def _initial_type(leaf: Any, dtype: DType) -> TensorType:
    return leaf.use().type if isinstance(leaf, Tensor) else TensorType.of([], dtype)


def _carried_dtype(given: Any, first: Tensor, following: Any) -> DType:
    if not is_weak(given):
        return first.type.dtype
    return settled_dtype(first if is_weak(following) else given, following)


def _condition(pred: Any) -> SSAValue:
    x = as_tensor(pred)
    if x.type.dtype is not DType.i1 or x.ndim:
        raise error(f"a condition is one boolean, not {x}; compare, and use ops.any or ops.all")
    return packed(x)


def _next_value(given: Any, before: Tensor, leaf: Any) -> Tensor:
    x = as_tensor(leaf, common_dtype([leaf, before]) if is_weak(leaf) else None)
    ranks = {len(item.type.dims) for item in (x, before) if item.type.dims is not None}
    if x.type.dtype is not before.type.dtype or len(ranks) > 1:
        first = given if isinstance(given, Tensor) else before
        raise error(
            f"the loop starts with {first}, but its body gives {x}; the element type and the"
            " rank must stay the same"
        )
    return x
