"""Which tensors are the same on every call."""

from collections.abc import Collection, Iterable, Mapping

from xdsl.ir import Operation, SSAValue

from anyshape.analysis.aliases import overwritten_values
from anyshape.analysis.work import work_of
from anyshape.dialects import relax, te
from anyshape.dialects.dim import symbols_in
from anyshape.dialects.relax.constants import MAX_UNSTORED_BYTES
from anyshape.dialects.types import tensor_type

MAX_OPERATIONS = 2**32
_GROWTH = 16
"""A constant kernel may also write this many bytes for each byte of stored weights."""
_OPERATIONS_PER_BYTE = 1000


def stored_values(function: relax.FuncOp) -> list[SSAValue]:
    """The constants that the function does not compute: its own, and its constant parameters."""
    own = (op.result for op in function.walk() if isinstance(op, relax.ConstantOp))
    return [*function.constant_parameters, *own]


def constant_values(
    function: relax.FuncOp, kernels: Mapping[str, te.FuncOp], pure: Collection[str] = ()
) -> set[SSAValue]:
    """Constants, and what kernels and the functions named in `pure` compute from constants alone.

    A kernel that can fail is left out, since its error belongs to the call that reaches it. So is a
    result in a buffer that the program manages, and one so large or slow that a small model would
    hold up its compile.
    """
    constants = set[SSAValue](function.constant_parameters)
    overwritten = overwritten_values(function)
    stored = _bytes(stored_values(function))

    def is_affordable(call: relax.CallDpsOp, kernel: te.FuncOp) -> bool:
        if _bytes(call.results) > MAX_UNSTORED_BYTES + _GROWTH * stored:
            return False
        if not kernel.reduces:
            return True
        operations = work_of(kernel).operations.substitute(call.callee_sizes(kernel))
        return operations.offset <= MAX_OPERATIONS + _OPERATIONS_PER_BYTE * stored

    def is_constant(op: Operation) -> bool:
        if isinstance(op, relax.ConstantOp):
            return True
        if not constants.issuperset(op.operands):
            return False
        if symbols_in(*op.result_types, *op.properties.values()):
            return False
        if isinstance(op, relax.CallDpsOp) and op.kernel is not None:
            is_managed = op.is_bound or not overwritten.isdisjoint(op.results)
            kernel = kernels[op.kernel]
            return not (kernel.can_fail or is_managed) and is_affordable(op, kernel)
        if isinstance(op, relax.CallOp):
            return op.callee.string_value() in pure
        return isinstance(op, relax.ReshapeOp)

    for op in function.walk():
        if op is not function and is_constant(op):
            constants.update(op.results)
    return constants


def _bytes(values: Iterable[SSAValue]) -> int:
    """Adds up the bytes of tensors whose sizes are fixed."""
    return sum(tensor_type(value).nbytes.offset for value in values)
