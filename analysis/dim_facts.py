"""What is known about sizes at each op of a function."""

from collections.abc import Iterator

from xdsl.ir import Block, Operation, SSAValue

from anyshape.dialects import relax
from anyshape.dialects.dim import Facts
from anyshape.dialects.function import blocks_of
from anyshape.dialects.relax.context import established_by


def is_binding_point(op: Operation) -> bool:
    """Whether its results are matched against their types at run time, which may bind symbols."""
    checks = op.has_trait(relax.ChecksResults, value_if_unregistered=False)
    return checks and not is_plain_shape_of(op)


def is_plain_shape_of(op: Operation) -> bool:
    """Whether `op` gives a tensor's shape, and claims nothing new of it."""
    return isinstance(op, relax.CallPackedOp) and op.is_plain_shape_of


def measured_value(value: SSAValue) -> SSAValue:
    """The tensor of which `value` is the shape, or else `value` itself."""
    op = value.owner
    return op.operands[0] if isinstance(op, Operation) and _is_shape_of(op) else value


def _is_shape_of(op: Operation) -> bool:
    return isinstance(op, relax.CallPackedOp) and op.callee.data == relax.SHAPE_OF


def walk_with_facts(function: relax.FuncOp) -> Iterator[tuple[Operation, Facts]]:
    """Yields each op with the facts just before it, valid until the next op is asked for."""

    def walk(block: Block, facts: Facts) -> Iterator[tuple[Operation, Facts]]:
        for op in list(block.ops):
            learned = established_by(op)
            yield op, facts
            for inner in blocks_of(op):
                yield from walk(inner, facts if isinstance(op, relax.DataflowOp) else facts.copy())
            for condition in learned:
                facts.assume(condition)

    facts = Facts()
    for condition in established_by(function):
        facts.assume(condition)
    return walk(function.block, facts)
