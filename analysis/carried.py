"""Which calls in a loop's body could update a carried tensor where it lies."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

from xdsl.ir import Block, Operation, SSAValue, Use

from anyshape.analysis.aliases import is_destination
from anyshape.dialects import relax, te
from anyshape.dialects.function import terminator
from anyshape.dialects.te.operands import Operand
from anyshape.dialects.te.statements import Statement, as_fill, expressions
from anyshape.dialects.types import tensor_type

Kernels: TypeAlias = Mapping[str, te.FuncOp]


@dataclass
class Path:
    """How a tensor gets from the start of a block to its end, with one owner all the way.

    Kernels may read each version of the tensor until a step takes it over. A step is a call that
    copies and changes it, or a branch or an inner loop that has such a path.
    """

    end: int | None = None
    """Its position among the terminator's operands. None if the block drops it."""
    updates: list[relax.CallDpsOp] = field(default_factory=list[relax.CallDpsOp])
    """The calls that copy and change it."""
    replacements: list[relax.CallDpsOp] = field(default_factory=list[relax.CallDpsOp])
    """The calls whose results a branch gives in its place, such as a larger buffer."""

    def extend(self, other: Path) -> None:
        self.updates += other.updates
        self.replacements += other.replacements


def path_around(loop: relax.LoopOp, position: int, kernels: Kernels) -> Path | None:
    """Follows a carried tensor through an iteration, if it comes back to its own position."""
    block = loop.body.block
    path = _path(block.args[position], block, kernels)
    # The terminator's first operand says whether to go on.
    return path if path and path.end == position + 1 else None


def _path(value: SSAValue, block: Block, kernels: Kernels) -> Path | None:
    path = Path()
    while True:
        uses = [use for use in value.uses if block.is_ancestor(use.operation)]
        users = {use: block.find_ancestor_op_in_block(use.operation) for use in uses}
        last = max(filter(None, set(users.values())), key=block.get_operation_index, default=None)
        if not all(is_read_by_kernel(use) for use in uses if users[use] is not last):
            return None
        taking = [use for use in uses if users[use] is last]
        if last is terminator(block):
            path.end = taking[0].index
            return path if len(taking) == 1 else None
        step = last and _step(value, last, taking, kernels)
        if step is None:
            return path if all(map(is_read_by_kernel, taking)) else None
        value = step[0]
        path.extend(step[1])


def _step(
    value: SSAValue, op: Operation, uses: list[Use], kernels: Kernels
) -> tuple[SSAValue, Path] | None:
    """Finds the result of `op` that takes over from `value`, and what happens to it inside."""
    if isinstance(op, relax.CallDpsOp) and updated_operand(op, kernels) is value:
        return op.outputs[0], Path(updates=[op])
    if isinstance(op, relax.LoopOp) and len(uses) == 1 and uses[0].operation is op:
        position = uses[0].index - 1
        path = path_around(op, position, kernels) if position >= 0 else None
        return path and (op.outputs[position], path)
    if isinstance(op, relax.IfOp) and value is not op.condition:
        return _through_branches(value, op, kernels)
    return None


def _through_branches(
    value: SSAValue, op: relax.IfOp, kernels: Kernels
) -> tuple[SSAValue, Path] | None:
    paths = [path for region in op.regions if (path := _path(value, region.block, kernels))]
    ends = {path.end for path in paths if path.end is not None}
    if len(paths) < len(op.regions) or len(ends) != 1:
        return None
    end, whole = ends.pop(), Path()
    for region, path in zip(op.regions, paths, strict=True):
        whole.extend(path)
        if path.end is None:
            given = terminator(region.block).values[end]
            maker = given.owner
            if not (isinstance(maker, relax.CallDpsOp) and maker.parent is region.block):
                return None
            if not (given.has_one_use() and has_own_result(maker)):
                return None
            whole.replacements.append(maker)
    return op.outputs[end], whole


def has_own_result(op: relax.CallDpsOp) -> bool:
    """Whether it is a kernel with one result, which overwrites nothing."""
    return op.kernel is not None and op.into is None and len(op.outputs) == 1


def updated_operand(op: relax.CallDpsOp, kernels: Kernels) -> SSAValue | None:
    """The tensor that `op` copies and changes, if it could as well do so where that lies."""
    callee = kernels.get(op.kernel or "")
    position = copied_operand(callee) if callee and len(op.outputs) == 1 else None
    if position is None:
        return None
    old = op.args[position]
    is_free = not op.is_bound or op.into is old
    is_alone = tuple(op.args).count(old) == 1
    return old if is_free and is_alone and old.type == op.outputs[0].type else None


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


def allowed_overwrites(function: relax.FuncOp, kernels: Kernels) -> set[relax.CallDpsOp]:
    """Finds the calls that may go `into` a carried tensor, since their loop owns it."""
    allowed: set[relax.CallDpsOp] = set()
    for loop in (op for op in function.walk() if isinstance(op, relax.LoopOp)):
        for position in range(len(loop.initial)):
            path = (
                path_around(loop, position, kernels) if owns_initial_value(loop, position) else None
            )
            if path and all(op.space is not None for op in path.replacements):
                allowed.update(path.updates)
    return allowed


def is_read_by_kernel(use: Use) -> bool:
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


def copied_operand(function: te.FuncOp) -> int | None:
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
