"""Which tensors are the same on every call."""

from collections.abc import Mapping

from xdsl.ir import Operation, SSAValue

from anyshape.analysis.aliases import overwritten_values
from anyshape.dialects import relax, te
from anyshape.dialects.dim import symbols_in


def constant_values(function: relax.FuncOp, kernels: Mapping[str, te.FuncOp]) -> set[SSAValue]:
    """Constants, and what kernels compute from constants alone.

    A kernel that can fail is left out, since its error belongs to the call that reaches it. So is a
    result in a buffer that the program manages.
    """
    constants: set[SSAValue] = set()
    overwritten = overwritten_values(function)

    def is_constant(op: Operation) -> bool:
        if isinstance(op, relax.ConstantOp):
            return True
        if not constants.issuperset(op.operands):
            return False
        if symbols_in(*op.result_types, *op.properties.values()):
            return False
        if isinstance(op, relax.CallDpsOp) and op.kernel is not None:
            is_managed = op.is_bound or not overwritten.isdisjoint(op.results)
            return not (kernels[op.kernel].can_fail or is_managed)
        return isinstance(op, relax.ReshapeOp)

    for op in function.walk():
        if op is not function and is_constant(op):
            constants.update(op.results)
    return constants
