"""When each temporary of a function is needed, ahead of shape lowering.

A *segment* is a run of ops that binds no symbol and leaves for no other block or function. All its
sizes are known at its start. A *temporary* is a kernel's result that only kernels of the same
segment read, directly or through views. So no two segments ever have temporaries at once.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from xdsl.ir import Block, Operation, SSAValue

from anyshape.analysis.aliases import is_destination, source_of
from anyshape.analysis.dim_facts import is_binding_point, is_plain_shape_of
from anyshape.dialects import relax
from anyshape.dialects.dim import UNKNOWN, Dim
from anyshape.dialects.function import TerminatorOp
from anyshape.dialects.types import tensor_type


@dataclass(eq=False)
class Temporary:
    value: SSAValue
    first: int
    """The number, in its segment, of the call that writes it."""
    last: int
    """The number of the last call that reads it."""

    @property
    def size(self) -> Dim:
        return tensor_type(self.value).nbytes


class Segment:
    def __init__(self, ops: list[Operation]) -> None:
        self.calls = [op for op in ops if isinstance(op, relax.CallDpsOp)]
        self.behind: dict[SSAValue, Temporary] = {}
        """The temporary that a value is, or is a view of."""
        numbers: dict[Operation, int] = {op: number for number, op in enumerate(self.calls)}
        for op in ops:
            if isinstance(op, relax.CallDpsOp):
                for value in op.outputs if _may_be_planned(op) else ():
                    self.behind[value] = Temporary(value, numbers[op], numbers[op])
            else:
                for value in op.results:
                    if (source := source_of(value)) is not None and source in self.behind:
                        self.behind[value] = self.behind[source]

        inside, escaping = set(ops), set[Operation | Block]()
        for value, temporary in self.behind.items():
            for use in value.uses:
                user = use.operation
                if _is_dataflow_output(user):
                    user = user.parent_op() or user
                if user not in inside or is_destination(use) or not _keeps_nothing(user):
                    escaping.add(temporary.value.owner)
                elif user in numbers:
                    temporary.last = max(temporary.last, numbers[user])
        # A call's results are placed all or none.
        self.behind = {v: t for v, t in self.behind.items() if t.value.owner not in escaping}

    @property
    def temporaries(self) -> list[Temporary]:
        """Lists the temporaries in the order in which they are written."""
        return [item for value, item in self.behind.items() if item.value is value]


def segments(function: relax.FuncOp) -> Iterator[Segment]:
    blocks = [function.block]
    while blocks:
        ops: list[Operation] = []
        for op in _in_order(blocks.pop()):
            if isinstance(op, relax.DataflowOp) or not _ends_segment(op):
                ops.append(op)
                continue
            yield Segment(ops)
            ops = []
            blocks += [region.block for region in op.regions]


def _in_order(block: Block) -> Iterator[Operation]:
    """Yields a block's ops, with those of a dataflow block ahead of the op that holds them."""
    for op in block.ops:
        if isinstance(op, relax.DataflowOp):
            yield from (inner for inner in _in_order(op.body.block) if inner.next_op is not None)
        yield op


def _ends_segment(op: Operation) -> bool:
    return isinstance(op, TerminatorOp) or bool(op.regions) or is_binding_point(op)


def _is_dataflow_output(op: Operation) -> bool:
    return isinstance(op, TerminatorOp) and isinstance(op.parent_op(), relax.DataflowOp)


def _may_be_planned(op: relax.CallDpsOp) -> bool:
    """Whether the results may lie in the arena. An extern's may not: it may keep a view."""
    known = all(type.dims is not None and UNKNOWN not in type.dims for type in op.outputs.types)
    return known and op.kernel is not None and not op.is_bound


def _keeps_nothing(op: Operation) -> bool:
    """Whether it is done with its operands when it ends, but for views that `behind` follows."""
    if isinstance(op, relax.CallDpsOp):
        return op.kernel is not None
    return isinstance(op, relax.ReshapeOp | relax.DataflowOp) or is_plain_shape_of(op)
