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
from anyshape.frontend.python.arguments import kind_of
from anyshape.frontend.python.elementwise import less
from anyshape.frontend.python.errors import error
from anyshape.frontend.python.operands import (
    Operand,
    as_expr,
    as_tensor,
    as_value,
    common_dtype,
    dtype_of,
    is_weak,
    settled_dtype,
)
from anyshape.frontend.python.scalars import Scalar, index_condition
from anyshape.frontend.python.structures import Nesting, nesting_of, packed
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

    Both give a tensor, or the same tuple or dict. A size on which they differ is a new symbol.
    If `pred` is already known while tracing, only the function that it picks is called.
    """
    require_functions("ops.cond", true_fn, false_fn)
    if _is_decided(pred):
        nesting = nesting_of(result := (true_fn if pred else false_fn)(*operands))
        return nesting.filled(map(as_tensor, nesting.leaves(result)))
    trace, condition = current(), _condition(pred)

    def branch(fn: Callable[..., Any]) -> tuple[Scope, Any]:
        with trace.inside(scope := trace.new_scope()):
            return scope, fn(*operands)

    def close(scope: Scope, own: Any, other: Any) -> list[DType]:
        pairs = zip(nesting.leaves(own), nesting.leaves(other), strict=True)
        with trace.inside(scope):
            results = [as_tensor(a, settled_dtype(a, b) if is_weak(a) else None) for a, b in pairs]
            trace.append(relax.YieldOp(list(map(packed, results))))
        return [x.type.dtype for x in results]

    (then, first), (otherwise, second) = branch(true_fn), branch(false_fn)
    if not (nesting := nesting_of(first)).fits(nesting_of(second)):
        raise error(f"one branch gives {nesting}, the other {nesting_of(second)}")
    for a, b in zip(close(then, first, second), close(otherwise, second, first), strict=True):
        if a is not b:
            raise error(f"one branch gives {a}, the other {b}; convert one with astype")
    return nesting.filled(map(Tensor.of, blocks.if_else(condition, then, otherwise)))


@operation
def while_loop(cond_fn: Callable[[Any], Any], body_fn: Callable[[Any], Any], init: Any, /) -> Any:
    """Repeats `value = body_fn(value)` while `cond_fn(value)` holds, and gives the last value.

    The value is a tensor, a tuple or a dict. Its sizes may change between iterations, and a Python
    number in `init` takes the type that the body gives it; `body_fn` is then traced again.
    """
    require_functions("ops.while_loop", cond_fn, body_fn)
    nesting = nesting_of(init)
    leaves = [leaf if is_weak(leaf) else as_tensor(leaf) for leaf in nesting.leaves(init)]
    tried = [[settled_dtype(leaf) for leaf in leaves]]

    def with_condition(state: Sequence[Tensor]) -> list[SSAValue]:
        return [_condition(cond_fn(nesting.filled(iter(state)))), *map(packed, state)]

    def start() -> list[SSAValue]:
        return with_condition(list(map(as_tensor, leaves, tried[-1])))

    def body(arguments: Sequence[SSAValue]) -> list[SSAValue]:
        before = list(map(Tensor.of, arguments))
        after = next_leaves(nesting, body_fn(nesting.filled(iter(before))))
        dtypes = list(map(carried_dtype, leaves, before, after))
        if dtypes not in tried:
            tried.append(dtypes)
            current().discard(current().block)
            raise _OtherTypesError
        return with_condition(list(map(next_value, leaves, before, after)))

    while True:
        types = list(map(_initial_type, leaves, tried[-1]))
        with suppress(_OtherTypesError):
            return nesting.filled(map(Tensor.of, blocks.while_loop(types, body, start)))


@operation
def fori_loop(
    lower: Operand, upper: Operand, body_fn: Callable[[Tensor, Any], Any], init: Any, /
) -> Any:
    """Repeats `value = body_fn(i, value)` for `i` from `lower` up to `upper`, as an i64 tensor."""
    require_functions("ops.fori_loop", body_fn)
    for bound in (lower, upper):
        if dtype_of(bound).kind not in "iu" or getattr(bound, "ndim", 0):
            raise error(f"a loop's bounds are single integers, not {bound!r}")
    first, stop = as_tensor(lower, DType.i64), as_tensor(upper, DType.i64)
    return while_loop(
        lambda state: less(state[0], stop),
        lambda state: (state[0] + 1, body_fn(*state)),
        (first, init),
    )[1]


@operation
def check(condition: Operand, message: str, /) -> None:
    """Makes a call raise `InputError` with `message`, unless all of `condition` is true."""
    if dtype_of(condition) is not DType.i1 or not isinstance(message, str):  # pyright: ignore[reportUnnecessaryIsInstance]
        raise error('ops.check takes booleans and a string, as in ops.check(x > 0, "x is too low")')
    is_whole = isinstance(condition, Scalar) and not condition.is_per_element
    if is_whole and (on_sizes := index_condition(as_expr(condition))) is not None:
        current().require(on_sizes, message)
    else:
        current().require_true(as_value(condition), message)


def require_functions(name: str, *fns: object) -> None:
    if in_compute():
        raise error(
            f"{name} works on whole tensors; inside te.compute, use te.select or te.sum, and in a"
            " serial kernel te.when or te.loop"
        )
    for fn in fns:
        if not callable(fn):
            raise error(f"{name} takes functions, such as `lambda: x + 1`, not {kind_of(fn)}")


def _is_decided(pred: object) -> bool:
    if isinstance(pred, Scalar):
        return isinstance(pred.expr, te.Const) and pred.expr.dtype is DType.i1
    return isinstance(pred, bool | np.bool_)


def _initial_type(leaf: Any, dtype: DType) -> TensorType:
    return leaf.use().type if isinstance(leaf, Tensor) else TensorType.of([], dtype)


def next_leaves(nesting: Nesting, result: Any) -> list[Any]:
    if not nesting.fits(nesting_of(result)):
        raise error(f"the loop starts with {nesting}, but its body gives {nesting_of(result)}")
    return nesting.leaves(result)


def carried_dtype(given: Any, first: Tensor, following: Any) -> DType:
    if not is_weak(given):
        return first.type.dtype
    return settled_dtype(first if is_weak(following) else given, following)


def _condition(pred: Any) -> SSAValue:
    x = as_tensor(pred)
    if x.type.dtype is not DType.i1 or x.ndim:
        raise error(f"a condition is one boolean, not {x}; compare, and use ops.any or ops.all")
    return packed(x)


def next_value(given: Any, before: Tensor, leaf: Any) -> Tensor:
    x = as_tensor(leaf, common_dtype([leaf, before]) if is_weak(leaf) else None)
    ranks = {len(item.type.dims) for item in (x, before) if item.type.dims is not None}
    if x.type.dtype is not before.type.dtype or len(ranks) > 1:
        first = given if isinstance(given, Tensor) else before
        raise error(
            f"the loop starts with {first}, but its body gives {x}; the element type and the"
            " rank must stay the same"
        )
    return x
