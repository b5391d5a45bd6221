"""Which calls in a loop's body could update a carried tensor where it lies."""

from __future__ import annotations

from collections.abc import Mapping

from xdsl.ir import BlockArgument, SSAValue, Use

from anyshape.analysis.aliases import is_destination
from anyshape.dialects import relax, te
from anyshape.dialects.function import terminator
from anyshape.dialects.te.operands import Operand
from anyshape.dialects.te.statements import Statement, as_fill, expressions
from anyshape.dialects.types import tensor_type


def updated_argument(op: relax.CallDpsOp, kernels: Mapping[str, te.FuncOp]) -> BlockArgument | None:
    """The carried tensor that `op` copies and changes, if its result then takes its place."""
    loop, callee = op.parent_op(), kernels.get(op.kernel or "")
    if not isinstance(loop, relax.LoopOp) or callee is None or len(op.outputs) != 1:
        return None
    position, (result,) = _copied_operand(callee), op.outputs
    old = None if position is None else op.args[position]
    if not isinstance(old, BlockArgument) or old.block is not op.parent or old.type != result.type:
        return None
    if any(use.operation is not op for use in old.uses) or tuple(op.args).count(old) != 1:
        return None
    kept = [(use.operation, use.index) for use in result.uses if not _is_read_by_kernel(use)]
    # The terminator's first operand says whether to go on.
    return old if kept == [(terminator(old.block), old.index + 1)] else None


def owns_initial_value(loop: relax.LoopOp, position: int) -> bool:
    """Whether it is made anew for each run of the loop, and nothing else reads it."""
    value = loop.initial[position]
    maker = value.owner
    return (
        isinstance(maker, relax.CallDpsOp)
        and maker.parent is loop.parent
        and maker.space is not None
        and value.has_one_use()
    )


def overwrites_carried(op: relax.CallDpsOp, kernels: Mapping[str, te.FuncOp]) -> bool:
    """Whether `op` goes `into` a carried tensor, and may."""
    old, loop = updated_argument(op, kernels), op.parent_op()
    if old is None or op.into is not old or not isinstance(loop, relax.LoopOp):
        return False
    return owns_initial_value(loop, old.index)


def _is_read_by_kernel(use: Use) -> bool:
    """Whether a kernel reads it. An extern may keep a view that the next iteration changes."""
    op = use.operation
    return isinstance(op, relax.CallDpsOp) and op.kernel is not None and not is_destination(use)


def plain_copy(statement: Statement, op: te.SerialOp) -> tuple[SSAValue, SSAValue] | None:
    """Gives the source and the target of a statement of `op` that copies a whole operand."""
    match as_fill(statement):
        case (variable, axes, te.Load(source=Operand() as source) as load):
            value = op.inputs[source.position]
            copy = op.outputs[op.program.data.variables.index(variable)]
            is_copy = load.indices == tuple(axis.dim for axis in axes) and value.type == copy.type
            return (value, copy) if is_copy else None
        case _:
            return None


def _copied_operand(function: te.FuncOp) -> int | None:
    """Finds the input that a serial function first copies to its result, and never reads again."""
    op = function.serial
    body = op.program.data.body if op else ()
    if not (op and body and (found := plain_copy(body[0], op))):
        return None
    value, copy = found
    if copy not in terminator(function.block).values or tuple(op.inputs).count(value) != 1:
        return None
    source = Operand(tuple(op.inputs).index(value), tensor_type(value).dtype)
    is_read_again = any(x.source == source for expr in expressions(body[1:]) for x in expr.loads)
    return None if is_read_again else function.args.index(value)
