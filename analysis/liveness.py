"""Which values own memory, and where each is last needed, through its views too."""

from xdsl.ir import Block, Operation, SSAValue

from anyshape.dialects import memory, relax


def holds_memory(value: SSAValue) -> bool:
    return isinstance(value.type, memory.StorageType | relax.TensorType | relax.RefType)


class Liveness:
    def __init__(self, function: relax.FuncOp) -> None:
        self._base: dict[SSAValue, SSAValue] = {}
        self.last_use: dict[SSAValue, Operation | None] = {}
        """For each owned value, the last op of its own block that needs it; None for an unused
        argument. A use in a nested region counts for the op that holds the region."""
        for op in function.walk():
            self._visit(op)

    def base(self, value: SSAValue) -> SSAValue:
        """The value in whose memory `value` lies."""
        return self._base.get(value, value)

    def _visit(self, op: Operation) -> None:
        for base in map(self.base, op.operands):
            if base in self.last_use:
                self.last_use[base] = home(base).find_ancestor_op_in_block(op)
        if isinstance(op, memory.AllocTensorOp | memory.ViewOp):
            self._base[op.tensor] = self.base(op.operands[0])
        elif not _outlives_call(op):
            self.last_use |= dict.fromkeys(filter(holds_memory, op.results), op)
        if isinstance(op, relax.LoopOp):
            self.last_use |= dict.fromkeys(filter(holds_memory, op.body.block.args))


def _outlives_call(op: Operation) -> bool:
    is_arena = isinstance(op, memory.AllocStorageOp) and op.arena is not None
    return is_arena or isinstance(op, relax.ConstantOp)


def home(value: SSAValue) -> Block:
    block = value.owner if isinstance(value.owner, Block) else value.owner.parent
    assert block is not None
    return block
