"""Which ops compute what an earlier op already has: value numbering."""

from collections import ChainMap
from collections.abc import Hashable

from xdsl.ir import Block, Operation, SSAValue

from anyshape.dialects import relax
from anyshape.dialects.function import blocks_of


def repeated_ops(function: relax.FuncOp) -> dict[Operation, Operation]:
    """Maps each such op, in program order, to the first equal one, which is in scope there.

    Unlike xDSL's `cse` it includes the ops that check something, since the first has checked it.
    """
    repeats: dict[Operation, Operation] = {}
    firsts: dict[SSAValue, SSAValue] = {}

    def number(block: Block, known: ChainMap[Hashable, relax.FunctionalOp]) -> None:
        for op in block.ops:
            for inner in blocks_of(op):
                number(inner, known.new_child())
            if not isinstance(op, relax.FunctionalOp):
                continue
            operands = tuple(firsts.get(value, value) for value in op.operands)
            details = frozenset(op.properties.items()), frozenset(op.attributes.items())
            first = known.setdefault((op.name, operands, tuple(op.result_types), details), op)
            if first is not op and first.is_repeatable() and op.is_repeatable():
                repeats[op] = first
                firsts.update(zip(op.results, first.results, strict=True))

    number(function.block, ChainMap())
    return repeats
