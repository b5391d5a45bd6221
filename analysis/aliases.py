"""Which values lie in the same memory."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from xdsl.ir import BlockArgument, Operation, SSAValue, Use

from anyshape.dialects import kernel, memory, relax
from anyshape.dialects.dim import Dim
from anyshape.dialects.function import TerminatorOp, functions, module_of, terminator
from anyshape.dialects.graphs import post_order
from anyshape.dialects.types import shaped_type


def source_of(value: SSAValue) -> SSAValue | None:
    """The value of which `value` is a view, or whose buffer it shares."""
    match op := value.owner:
        case relax.CallDpsOp():
            return op.into
        case relax.DataflowOp():
            return terminator(op.body.block).values[op.results.index(value)]
        case relax.ReshapeOp() | relax.MatchShapeOp() | kernel.AdvanceOp():
            return op.operands[0]
        case memory.ViewOp() | memory.AllocTensorOp():
            return op.operands[0]
        case _:
            return None


def buffer_of(value: SSAValue) -> SSAValue:
    """The first value in that memory: an argument, a constant, a storage or a call's result."""
    while (source := source_of(value)) is not None:
        value = source
    return value


def region_of(value: SSAValue) -> tuple[SSAValue, Dim | None]:
    """Finds a value's buffer, and its offset in the arena, where tensors coincide or lie apart."""
    while (source := source_of(value)) is not None:
        if isinstance(value.owner, memory.AllocTensorOp) and value.owner.place is not None:
            return source, shaped_type(value.owner.place).shape[0]
        value = source
    return value, None


def same_buffer(values: Iterable[SSAValue]) -> set[SSAValue]:
    """Every value that is sure to lie in the buffer of one of `values`."""
    return set(post_order(map(buffer_of, values), _views_of))


def may_hold(value: SSAValue, entered: frozenset[Operation] = frozenset()) -> set[SSAValue]:
    """The values through which the elements of `value` may still be read.

    Besides its views, these are what a call, a branch, a loop, a tuple or a cell may pass on.
    `entered` are the callees that are already being looked into.
    """
    return set(post_order([value], lambda holder: _passed_on(holder, entered)))


def overwritten_values(function: Operation) -> set[SSAValue]:
    """Finds the values whose buffer a later call may overwrite, so that their reads cannot move."""
    calls = (op for op in function.walk() if isinstance(op, relax.CallDpsOp))
    shared = same_buffer(op.into for op in calls if op.into is not None and not op.appends)
    for value in list(filter(is_carried, shared)):
        # Any loop around it may have had the same buffer, earlier in the iteration.
        op = value.owner.parent_op()
        while op is not None:
            shared.update(op.body.block.args if isinstance(op, relax.LoopOp) else ())
            op = op.parent_op()
    return {holder for value in shared for holder in may_hold(value)}


def is_carried(value: SSAValue) -> bool:
    """Whether a loop or a branch hands it over, so that its buffer is known only at run time."""
    return isinstance(value, BlockArgument) or isinstance(value.owner, relax.IfOp | relax.LoopOp)


def is_destination(use: Use) -> bool:
    """Whether it is the `into` of a call, which overwrites the value and does not read it."""
    op = use.operation
    return isinstance(op, relax.CallDpsOp) and op.into is not None and use.index == len(op.args)


def _views_of(value: SSAValue) -> list[SSAValue]:
    results = (result for use in value.uses for result in _holder(use.operation).results)
    return [result for result in results if source_of(result) is value]


def _passed_on(value: SSAValue, entered: frozenset[Operation]) -> Iterator[SSAValue]:
    for op, position in ((_holder(use.operation), use.index) for use in value.uses):
        if isinstance(op, relax.CallOp) and _is_only_borrowed(op, position, entered):
            continue
        # These read their operands, and put their results in other memory.
        if isinstance(op, relax.CallDpsOp | relax.CallPackedOp | relax.FuncOp):
            continue
        if isinstance(op, relax.TensorOp) and not isinstance(op, relax.ReshapeOp):
            continue
        yield from op.results
        yield from (cell for cell in op.operands if isinstance(cell.type, relax.RefType))
        yield from (arg for region in op.regions for arg in region.block.args)


def _is_only_borrowed(call: relax.CallOp, position: int, entered: frozenset[Operation]) -> bool:
    """Whether the callee neither returns that argument nor leaves it in a cell of the caller."""
    callee = functions(module_of(call), relax.FuncOp)[call.callee.string_value()]
    if callee in entered:
        return False
    holders = may_hold(callee.args[position], entered | {callee})
    cells = [arg for arg in callee.args if isinstance(arg.type, relax.RefType)]
    return holders.isdisjoint((*terminator(callee.block).values, *cells))


def _holder(op: Operation) -> Operation:
    """Gives `op`, or for a terminator, the op whose results its operands become."""
    return (op.parent_op() or op) if isinstance(op, TerminatorOp) else op
