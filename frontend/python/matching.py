"""Gives names to sizes that only a run can find: `match_shape`, and the ops that need it."""

from __future__ import annotations

from anyshape.analysis.dim_facts import established_by
from anyshape.dialects import relax
from anyshape.dialects.dim import UNKNOWN, format_dims
from anyshape.dialects.dtypes import DType
from anyshape.dialects.types import TensorType
from anyshape.frontend.python.errors import at_users_line, error
from anyshape.frontend.python.operands import Operand, as_tensor
from anyshape.frontend.python.sizes import ShapeLike, as_dims
from anyshape.frontend.python.tensor import Tensor
from anyshape.frontend.python.trace import current


def match_shape(x: Operand, /, shape: ShapeLike) -> Tensor:
    """`x` with the given shape. A new name, as in `("k", 4)`, is bound; the rest is checked."""
    x = as_tensor(x)
    with at_users_line():
        type = x.type.with_dims(as_dims(shape))
    return matched(x, type)


def matched(x: Tensor, type: TensorType) -> Tensor:
    trace = current()
    reason = f"{x} does not have the shape {format_dims(type.shape)}"
    if x.type.dims is not None and x.ndim != type.rank:
        raise error(reason)
    type = trace.numbered(type)
    trace.bind([type])
    op = trace.emit(relax.MatchShapeOp(x.use(), type))
    with at_users_line():
        for condition in established_by(op):
            trace.rules().require(condition, reason)
    return Tensor(op.result)


def nonzero(x: Operand, /) -> tuple[Tensor, ...]:
    """The indices of the elements that are not zero, as one i64 vector for each axis."""
    x = as_tensor(x)
    if not x.ndim:
        raise error(f"{x} has no axes, so its element has no index")
    return tuple(_counted(relax.NonzeroOp, x, TensorType.of([x.ndim, UNKNOWN], DType.i64)))


def unique_values(x: Operand, /) -> Tensor:
    """The distinct elements of `x`, sorted."""
    x = as_tensor(x)
    return _counted(relax.UniqueOp, x, x.type.with_dims([UNKNOWN]))


def _counted(kind: type[relax.ValueDependentOp], x: Tensor, type: TensorType) -> Tensor:
    trace = current()
    trace.bind([type := trace.numbered(type)])
    return Tensor(trace.emit(kind.of([x.use()], type)).result)
