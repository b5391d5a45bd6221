"""What the rest of a function says about one op: the sizes there, and who overwrites a buffer."""

from collections.abc import Iterable, Iterator

from xdsl.ir import Operation, SSAValue

from anyshape.dialects.dim import Condition, Facts, equal
from anyshape.dialects.function import TerminatorOp, blocks_of, values_defined_by
from anyshape.dialects.graphs import post_order
from anyshape.dialects.relax.calls import CallDpsOp, CallPackedOp
from anyshape.dialects.relax.movement import ReshapeOp
from anyshape.dialects.relax.rules import paired_dims
from anyshape.dialects.relax.structure import AssertOp, DataflowOp, FuncOp, MatchShapeOp
from anyshape.dialects.relax.tensor_op import TensorOp
from anyshape.dialects.types import ShapeType


def established_by(op: Operation) -> list[Condition]:
    """The conditions that `op` checks, which hold wherever it is sure to have run."""
    match op:
        case FuncOp():
            return list(op.constraints)
        case AssertOp():
            return list(op.conditions.data)
        case MatchShapeOp():
            pairs = paired_dims(op.result_types, op.operand_types, "operand")
            return [equal(actual, declared) for declared, actual in pairs]
        case _:
            return []


def facts_before(op: Operation) -> Facts:
    facts = Facts()
    for earlier in reversed(list(_run_before(op))):
        for condition in established_by(earlier):
            facts.assume(condition)
    return facts


def _run_before(op: Operation) -> Iterator[Operation]:
    """Yields the ops that are sure to have started before `op`, back to its function."""
    while not isinstance(op, FuncOp) and (earlier := op.prev_op or op.parent_op()):
        if isinstance(earlier, DataflowOp) and earlier is op.prev_op:
            yield from earlier.body.walk(reverse=True)
        yield (op := earlier)


def may_be_overwritten(value: SSAValue) -> bool:
    """Whether it may lie in a buffer that calls share by `into`. Its reads then cannot move."""
    if isinstance(value.type, ShapeType):
        return False
    return any(map(_is_in_shared_buffer, post_order([value], _may_share_memory_with)))


def _is_in_shared_buffer(value: SSAValue) -> bool:
    if isinstance(value.owner, CallDpsOp) and value.owner.into is not None:
        return True
    users = (use.operation for use in value.uses)
    return any(isinstance(user, CallDpsOp) and user.into is value for user in users)


def _may_share_memory_with(value: SSAValue) -> Iterator[SSAValue]:
    owner = value.owner if isinstance(value.owner, Operation) else value.owner.parent_op()
    for op in (owner, *(use.operation for use in value.uses)):
        holder = op.parent_op() if isinstance(op, TerminatorOp) else op
        yield from _passed_through(holder) if holder else ()


def _passed_through(op: Operation) -> Iterable[SSAValue]:
    """The values into and out of a view, a tuple, a cell, a block or a call of a function."""
    computes = isinstance(op, CallDpsOp | CallPackedOp | TensorOp) and not isinstance(op, ReshapeOp)
    if computes or isinstance(op, FuncOp):
        return ()
    ends = (block.last_op for block in blocks_of(op))
    yielded = (value for end in ends if end for value in end.operands)
    return (*op.operands, *values_defined_by(op), *yielded)
