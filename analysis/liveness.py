"""Which values own memory, and where each is last needed, through its views too."""

from xdsl.ir import Block, Operation, SSAValue

from anyshape.analysis.aliases import buffer_of
from anyshape.dialects import memory, relax

_LEAST_STREAMED = 1 << 20
"""From this many bytes on, a weight in the module gets its aligned copy only while it is used."""


def holds_memory(value: SSAValue) -> bool:
    return isinstance(value.type, memory.StorageType | relax.TensorType | relax.RefType)


def last_uses(function: relax.FuncOp) -> dict[SSAValue, Operation | None]:
    """Finds the last op of its own block that needs each owned value; None for an unused argument.

    A use in a nested region counts for the op that holds the region.
    """
    last_use: dict[SSAValue, Operation | None] = {}
    for op in function.walk():
        for buffer in map(buffer_of, op.operands):
            if buffer in last_use:
                last_use[buffer] = home(buffer).find_ancestor_op_in_block(op)
        if not (isinstance(op, memory.AllocTensorOp | memory.ViewOp) or _outlives_call(op)):
            last_use |= dict.fromkeys(filter(holds_memory, op.results), op)
        if isinstance(op, relax.LoopOp):
            last_use |= dict.fromkeys(filter(holds_memory, op.body.block.args))
    return last_use


def _outlives_call(op: Operation) -> bool:
    is_arena = isinstance(op, memory.AllocStorageOp) and op.arena is not None
    return is_arena or (isinstance(op, relax.ConstantOp) and not is_streamed(op))


def is_streamed(op: relax.ConstantOp) -> bool:
    """Whether it is a weight that the initializer owns, from reading it to its last use."""
    function = op.parent_op()
    is_initializing = isinstance(function, relax.FuncOp) and function.initializer is not None
    is_large = isinstance(op.value, relax.BytesAttr) and len(op.value.data) >= _LEAST_STREAMED
    return is_initializing and (is_large or isinstance(op.value, relax.FileAttr))


def home(value: SSAValue) -> Block:
    block = value.owner if isinstance(value.owner, Block) else value.owner.parent
    assert block is not None
    return block
