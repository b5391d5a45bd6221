"""Branches and loops that are decided when the function runs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from xdsl.ir import Block, Region

from anyshape.dialects import relax, te
from anyshape.dialects.dim import UNKNOWN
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
from anyshape.frontend.python.structures import describe, filled, outline_of
from anyshape.frontend.python.tensor import Tensor
from anyshape.frontend.python.trace import Scope, current, in_compute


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
        return filled(outline_of(result), map(as_tensor, leaves_of(result)))
    trace, condition = current(), _condition(pred)

    def branch(fn: Callable[..., Any]) -> tuple[Scope, Any]:
        with trace.nested(scope := trace.inner_scope(Block())):
            return scope, fn(*operands)

    def close(scope: Scope, own: Any, other: Any) -> list[TensorType]:
        pairs = zip(leaves_of(own), leaves_of(other), strict=True)
        with trace.nested(scope):
            results = [as_tensor(a, settled_dtype(a, b) if is_weak(a) else None) for a, b in pairs]
            trace.emit(relax.YieldOp([x.use() for x in results]))
        return [x.type for x in results]

    (then, first), (otherwise, second) = branch(true_fn), branch(false_fn)
    outline, other_outline = outline_of(first), outline_of(second)
    if outline != other_outline:
        raise error(f"one branch gives {describe(outline)}, the other {describe(other_outline)}")
    types: list[TensorType] = []
    for a, b in zip(close(then, first, second), close(otherwise, second, first), strict=True):
        if a.dtype is not b.dtype:
            raise error(f"one branch gives {a.dtype}, the other {b.dtype}; convert one with astype")
        types.append(trace.numbered(_in_common(a, b)))
    regions = [Region(then.block), Region(otherwise.block)]
    op = relax.IfOp.create(operands=[condition.use()], result_types=types, regions=regions)
    trace.bind(types)
    return filled(outline, map(Tensor, trace.emit(op).outputs))


def while_loop(cond_fn: Callable[[Any], Any], body_fn: Callable[[Any], Any], init: Any, /) -> Any:
    """Repeats `value = body_fn(value)` while `cond_fn(value)` holds, and gives the last value.

    The value is a tensor or a tuple of them. Its sizes may change from turn to turn, and a Python
    number in `init` takes the type that the body gives it; `body_fn` is then traced again.
    """
    _require_functions("ops.while_loop", cond_fn, body_fn)
    trace, outline, leaves = current(), outline_of(init), leaves_of(init)
    tried = [[settled_dtype(leaf) for leaf in leaves]]
    carried: list[TensorType] | None = None
    # The body is traced until it gives the types that it was given. Each new attempt either
    # takes the element types that the last one gave, or has `?` for the sizes that it changed.
    while True:
        undo = trace.checkpoint()
        initial = [as_tensor(leaf, dtype) for leaf, dtype in zip(leaves, tried[-1], strict=True)]
        start = _condition(cond_fn(filled(outline, iter(initial))))
        carried = carried or [x.type for x in initial]
        body = Block(arg_types=map(trace.numbered, carried))
        with trace.nested(trace.inner_scope(body)):
            for argument in body.args:
                trace.names.name(argument, "state")
            trace.bind(body.arg_types)
            result = body_fn(filled(outline, map(Tensor, body.args)))
            if outline_of(result) != outline:
                found = describe(outline_of(result))
                raise error(f"the loop starts with {describe(outline)}, but its body gives {found}")
            dtypes = list(map(_carried_dtype, leaves, initial, leaves_of(result)))
            if dtypes in tried:
                following = _next_state(leaves_of(result), initial)
                again = _condition(cond_fn(filled(outline, iter(following))))
                trace.emit(relax.YieldOp([x.use() for x in (again, *following)]))
                widened = [_widened(a, x.type) for a, x in zip(carried, following, strict=True)]
            else:
                tried.append(dtypes)
                widened = None
        if widened == carried:
            break
        body.erase(safe_erase=False)
        undo()
        carried = widened
    types = [trace.numbered(type) for type in carried]
    operands = [x.use() for x in (start, *initial)]
    op = relax.LoopOp.create(operands=operands, result_types=types, regions=[Region(body)])
    trace.bind(types)
    return filled(outline, map(Tensor, trace.emit(op).outputs))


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


def _carried_dtype(given: Any, first: Tensor, following: Any) -> DType:
    if not is_weak(given):
        return first.type.dtype
    return settled_dtype(first if is_weak(following) else given, following)


def _condition(pred: Any) -> Tensor:
    x = as_tensor(pred)
    if x.type.dtype is not DType.i1 or x.ndim:
        raise error(f"a condition is one boolean, not {x}; compare, and use ops.any or ops.all")
    return x


def _next_state(leaves: Sequence[Any], initial: Sequence[Tensor]) -> list[Tensor]:
    state: list[Tensor] = []
    for leaf, first in zip(leaves, initial, strict=True):
        x = as_tensor(leaf, common_dtype([leaf, first]) if is_weak(leaf) else None)
        ranks = {len(item.type.dims) for item in (x, first) if item.type.dims is not None}
        if x.type.dtype is not first.type.dtype or len(ranks) > 1:
            raise error(
                f"the loop starts with {first}, but its body gives {x}; the element type and the"
                " rank must stay the same"
            )
        state.append(x)
    return state


def _widened(carried: TensorType, following: TensorType) -> TensorType:
    if carried.dims is None or following.dims is None:
        return carried.with_dims(None)
    resolve = current().facts.resolve
    pairs = zip(carried.dims, following.dims, strict=True)
    return carried.with_dims(a if resolve(a) == resolve(b) else UNKNOWN for a, b in pairs)


def _in_common(a: TensorType, b: TensorType) -> TensorType:
    if a.dims is None or b.dims is None or a.rank != b.rank:
        return a.with_dims(None)
    return _widened(a, b).map_dims(lambda dim: dim if current().is_bound(dim) else UNKNOWN)  # pyright: ignore[reportReturnType]
