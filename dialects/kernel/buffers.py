"""Scratch memory, and reads and writes of buffers."""

from __future__ import annotations

from typing import ClassVar

from xdsl.dialects.builtin import I64, IntegerAttr, VectorType, i1, i64
from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import (
    IRDLOperation,
    irdl_op_definition,
    operand_def,
    opt_operand_def,
    prop_def,
    region_def,
    result_def,
    traits_def,
)
from xdsl.traits import NoTerminator

from anyshape.dialects.dtypes import DType
from anyshape.dialects.kernel.types import (
    BufferType,
    buffer_type,
    dtype_and_lanes,
    require,
    value_type,
)
from anyshape.dialects.traits import Removable

_TYPED = "attr-dict `:` functional-type(operands, results)"


@irdl_op_definition
class WorkspaceOp(IRDLOperation):
    """Gives its body that many aligned elements on the heap. If there are none, that is a fault.

    kernel.workspace %count { ^bb0(%memory: !kernel.buffer<f32>): ... }
    """

    name = "kernel.workspace"

    count = operand_def(i64)
    body = region_def("single_block")

    traits = traits_def(NoTerminator())
    assembly_format = "$count $body attr-dict"

    def verify_(self) -> None:
        types = self.body.block.arg_types
        require(len(types) == 1 and isinstance(types[0], BufferType), "the body takes a buffer")


@irdl_op_definition
class ScratchOp(IRDLOperation):
    """Aligned elements on the stack: `%t = kernel.scratch 96 : !kernel.buffer<f32>`."""

    name = "kernel.scratch"

    count = prop_def(IntegerAttr[I64])
    result = result_def(BufferType)

    traits = traits_def(Removable())
    assembly_format = "$count attr-dict `:` type($result)"

    def verify_(self) -> None:
        require(self.count.value.data >= 0, "the count cannot be negative")


@irdl_op_definition
class AdvanceOp(IRDLOperation):
    """The buffer that starts some elements into another. It may become read-only."""

    name = "kernel.advance"
    ROLE: ClassVar[str] = "from"

    buffer = operand_def(BufferType)
    offset = operand_def(i64)
    result = result_def(BufferType)

    traits = traits_def(Removable())
    assembly_format = "$buffer `[` $offset `]` attr-dict `:` type($buffer) `->` type($result)"

    def verify_(self) -> None:
        source, result = buffer_type(self.buffer), self.result.type
        require(source.dtype is result.dtype, "the element types differ")
        require(result.readonly or not source.readonly, "the buffer is read-only")


def _verify_access(buffer: SSAValue, type: Attribute, mask: SSAValue | None) -> int:
    dtype, lanes = dtype_and_lanes(type)
    require(buffer_type(buffer).dtype is dtype, "the buffer holds another element type")
    fits = mask is None or (lanes > 1 and mask.type == VectorType(i1, [lanes]))
    require(fits, "a mask has one boolean for each lane of a vector")
    return lanes


@irdl_op_definition
class LoadOp(IRDLOperation):
    """Reads consecutive elements, or with a vector of offsets, gathers. Masked-off lanes are 0."""

    name = "kernel.load"

    buffer = operand_def(BufferType)
    offset = operand_def()
    mask = opt_operand_def()
    result = result_def()

    traits = traits_def(Removable())
    assembly_format = f"$buffer `[` $offset `]` (`mask` $mask^)? {_TYPED}"

    def verify_(self) -> None:
        lanes = _verify_access(self.buffer, self.result.type, self.mask)
        require(self.offset.type in (i64, value_type(DType.i64, lanes)), "an offset is an i64")


@irdl_op_definition
class StoreOp(IRDLOperation):
    """Writes consecutive elements."""

    name = "kernel.store"

    value = operand_def()
    buffer = operand_def(BufferType)
    offset = operand_def(i64)
    mask = opt_operand_def()

    assembly_format = (
        "$value `,` $buffer `[` $offset `]` (`mask` $mask^)? attr-dict `:` type(operands)"
    )

    def verify_(self) -> None:
        _verify_access(self.buffer, self.value.type, self.mask)
        require(not buffer_type(self.buffer).readonly, "the buffer is read-only")


@irdl_op_definition
class PrefetchOp(IRDLOperation):
    """Asks for an element's cache line. The offset may be outside the buffer."""

    name = "kernel.prefetch"

    buffer = operand_def(BufferType)
    offset = operand_def(i64)

    assembly_format = "$buffer `[` $offset `]` attr-dict `:` type($buffer)"
