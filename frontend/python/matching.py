"""Gives names to sizes that only a run can find: `match_shape`, and the ops that need it."""

from __future__ import annotations

from anyshape.dialects import relax
from anyshape.dialects.dim import format_dims
from anyshape.dialects.relax.context import established_by
from anyshape.dialects.types import TensorType
from anyshape.frontend.python.errors import error
from anyshape.frontend.python.operands import Operand, as_tensor, as_value
from anyshape.frontend.python.sizes import ShapeLike, as_dims
from anyshape.frontend.python.symbolic import operation
from anyshape.frontend.python.tensor import Tensor
from anyshape.frontend.python.trace import current
from anyshape.library import sorting


@operation
def match_shape(x: Operand, /, shape: ShapeLike) -> Tensor:
    """`x` with the given shape. A new name, as in `("k", 4)`, is bound; the rest is checked."""
    x = as_tensor(x)
    return matched(x, x.type.with_dims(as_dims(shape)))


def matched(x: Tensor, type: TensorType) -> Tensor:
    trace = current()
    reason = f"{x} does not have the shape {format_dims(type.shape)}"
    if x.type.dims is not None and x.ndim != type.rank:
        raise error(reason)
    type = trace.numbered(type)
    trace.bind([type])
    op = trace.append(relax.MatchShapeOp(trace.ssa(x.use()), type))
    for condition in established_by(op):
        trace.rules.require(condition, reason)
    return Tensor.of(op.result)


@operation
def nonzero(x: Operand, /) -> tuple[Tensor, ...]:
    """The indices of the elements that are not zero, as one i64 vector for each axis."""
    x = as_tensor(x)
    if not x.ndim:
        raise error(f"{x} has no axes, so its element has no index")
    return tuple(Tensor.of(sorting.nonzero(as_value(x))))
