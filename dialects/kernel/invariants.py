"""The invariants of a kernel that no single op can check.

1. A value is a buffer, a scalar or a vector, and is defined before it is used.
2. A region yields what the op that holds it gives.
3. An invocation fits its callee.
"""

from collections.abc import Sequence

from xdsl.dialects import scf
from xdsl.dialects.builtin import VectorType
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.utils.exceptions import VerifyException
from xdsl.utils.hints import isa

from anyshape.dialects.diagnostics import OpError
from anyshape.dialects.function import blocks_of, functions, module_of
from anyshape.dialects.kernel.control import FuncOp, InvokeOp
from anyshape.dialects.kernel.types import BufferType, dtype_and_lanes


def verify_kernel(function: FuncOp) -> None:
    for type in function.block.arg_types:
        _verify_type(type)
    _verify_block(function.block, set())


def _verify_block(block: Block, outer: set[SSAValue]) -> None:
    visible = outer | set(block.args)
    for op in block.ops:
        try:
            _verify_op(op, visible)
        except VerifyException as error:
            raise OpError(op, str(error)) from None
        for inner in blocks_of(op):
            _verify_block(inner, visible)
        visible.update(op.results)


def _verify_op(op: Operation, visible: set[SSAValue]) -> None:
    if not visible.issuperset(op.operands):
        raise VerifyException("a value is used before it is defined")
    for type in op.result_types:
        _verify_type(type)
    if isinstance(op, scf.IfOp) and op.results and not all(r.blocks for r in op.regions):
        raise VerifyException("it has results, and so needs both branches")
    holder = op.parent_op()
    if isinstance(op, scf.YieldOp) and holder and op.operand_types != holder.result_types:
        raise VerifyException(f"it does not yield the results of its {holder.name}")
    if isinstance(op, InvokeOp):
        callee = functions(module_of(op), FuncOp).get(op.callee.string_value())
        if callee is None:
            raise VerifyException(f"{op.callee} is not a kernel.func")
        verify_arguments(op.operand_types, callee)


def verify_arguments(given: Sequence[Attribute], callee: FuncOp) -> None:
    taken = callee.function_type.inputs
    if len(given) != len(taken) or not all(map(_fits, given, taken)):
        raise VerifyException(f"@{callee.symbol} takes {taken}")


def _fits(given: Attribute, taken: Attribute) -> bool:
    return given == taken or (
        isinstance(given, BufferType) and taken == BufferType((given.dtype, True))
    )


def _verify_type(type: Attribute) -> None:
    lanes = 1 if isinstance(type, BufferType) else dtype_and_lanes(type)[1]
    if isa(type, VectorType) and (lanes < 2 or type != VectorType(type.element_type, [lanes])):
        raise VerifyException(f"a vector has one axis, of two or more lanes, unlike {type}")
