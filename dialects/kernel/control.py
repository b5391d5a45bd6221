"""Kernels, their calls and threads, and their faults. Other loops and branches are `scf`'s."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.dialects.builtin import StringAttr, SymbolRefAttr, i1, i64
from xdsl.ir import Operation, SSAValue
from xdsl.irdl import (
    AttrSizedOperandSegments,
    IRDLOperation,
    irdl_op_definition,
    operand_def,
    opt_attr_def,
    prop_def,
    region_def,
    traits_def,
    var_operand_def,
)
from xdsl.traits import HasParent, NoTerminator

from anyshape.dialects.attributes import segment_sizes
from anyshape.dialects.checks import template_fields
from anyshape.dialects.dim import IntsAttr
from anyshape.dialects.function import FunctionOp
from anyshape.dialects.kernel.types import require
from anyshape.dialects.types import ShapeType, TensorType


@irdl_op_definition
class FuncOp(FunctionOp):
    """Takes buffers and i64 sizes."""

    name = "kernel.func"

    overlapping = opt_attr_def(IntsAttr)
    """The positions of the only buffers that may share memory that is written."""

    traits = traits_def(NoTerminator())

    def verify_(self) -> None:
        # Here, because the invariants speak of this dialect's ops.
        from anyshape.dialects.kernel.invariants import verify_kernel

        super().verify_()
        require(not self.outputs, "a kernel has no results")
        verify_kernel(self)


@irdl_op_definition
class CallOp(IRDLOperation):
    """Runs a kernel from the host: `kernel.call @exp0(%x, %y) sizes %sh : ...`.

    Sizes that are too many for one shape come in several.
    """

    name = "kernel.call"

    callee = prop_def(SymbolRefAttr)
    tensors = var_operand_def(TensorType)
    sizes = var_operand_def(ShapeType)

    irdl_options = (AttrSizedOperandSegments(as_property=True),)

    assembly_format = (
        "$callee `(` $tensors `)` `sizes` $sizes attr-dict"
        " `:` `(` type($tensors) `)` `,` type($sizes)"
    )

    def __init__(
        self, callee: SymbolRefAttr, tensors: Sequence[SSAValue], sizes: Sequence[SSAValue]
    ) -> None:
        properties = {"callee": callee, **segment_sizes(len(tensors), len(sizes))}
        Operation.__init__(self, operands=[*tensors, *sizes], properties=properties)


@irdl_op_definition
class InvokeOp(IRDLOperation):
    """Calls one kernel function from another."""

    name = "kernel.invoke"

    callee = prop_def(SymbolRefAttr)
    args = var_operand_def()

    assembly_format = "$callee `(` $args `)` attr-dict `:` type($args)"


@irdl_op_definition
class ParallelOp(IRDLOperation):
    """Covers `[0, count)` with ranges, on as many threads as there are ranges of `grain` or more.

    kernel.parallel %count grain %grain { ^bb0(%begin: i64, %end: i64): ... }
    """

    name = "kernel.parallel"

    count = operand_def(i64)
    grain = operand_def(i64)
    body = region_def("single_block")

    traits = traits_def(NoTerminator())
    assembly_format = "$count `grain` $grain $body attr-dict"

    def verify_(self) -> None:
        require(self.body.block.arg_types == (i64, i64), "the body takes the two ends of a range")


@irdl_op_definition
class RepeatOp(IRDLOperation):
    """Runs its body until a `kernel.stop_unless` in it stops it.

    It stands in for `scf.while`, which xDSL cannot parse back once it has printed its location.
    """

    name = "kernel.repeat"

    body = region_def("single_block")

    traits = traits_def(NoTerminator())
    assembly_format = "$body attr-dict"

    def verify_(self) -> None:
        require(not self.body.block.args, "the body takes no arguments")


@irdl_op_definition
class StopUnlessOp(IRDLOperation):
    name = "kernel.stop_unless"

    condition = operand_def(i1)

    traits = traits_def(HasParent(RepeatOp))
    assembly_format = "$condition attr-dict"


@irdl_op_definition
class CheckpointOp(IRDLOperation):
    """Counts that many operations as done. Every so often, it leaves the kernel, or the range of a
    `kernel.parallel`, if the call has been cancelled.
    """

    name = "kernel.checkpoint"

    work = operand_def(i64)

    assembly_format = "$work attr-dict"


@irdl_op_definition
class FaultOp(IRDLOperation):
    """Records an input error, unless there already is one. The kernel goes on.

    kernel.fault "index {0} is out of range for {1}"(%i, %n)
    """

    name = "kernel.fault"

    message = prop_def(StringAttr)
    values = var_operand_def(i64)

    assembly_format = "$message `(` $values `)` attr-dict"

    def verify_(self) -> None:
        in_order = template_fields(self.message.data) == list(range(len(self.values)))
        require(in_order and len(self.values) <= 2, "the message shows up to two values, in order")
