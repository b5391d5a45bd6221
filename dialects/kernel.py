"""Kernels: flat buffers, and scalar and vector arithmetic. Loops and branches are `scf`'s."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar, Self

import numpy as np
from xdsl.dialects.builtin import I64, IntegerAttr, StringAttr, SymbolRefAttr, VectorType, i1, i64
from xdsl.ir import Attribute, Data, Dialect, SSAValue, TypeAttribute
from xdsl.irdl import (
    IRDLOperation,
    irdl_attr_definition,
    irdl_op_definition,
    operand_def,
    opt_attr_def,
    opt_operand_def,
    prop_def,
    region_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.parser import AttrParser, Parser
from xdsl.printer import Printer
from xdsl.traits import HasParent, NoTerminator
from xdsl.utils.exceptions import VerifyException
from xdsl.utils.hints import isa

from anyshape.dialects.dim import IntsAttr
from anyshape.dialects.dtypes import DType, parse_number
from anyshape.dialects.function import FunctionOp, parse_value, print_body
from anyshape.dialects.primitives import PRIMITIVES
from anyshape.dialects.shape_heap import template_fields
from anyshape.dialects.types import ShapeType, TensorType

_TYPED = "attr-dict `:` functional-type(operands, results)"


def value_type(dtype: DType, lanes: int) -> Attribute:
    """A scalar for one lane, and a vector for more."""
    return dtype.attribute if lanes == 1 else VectorType(dtype.attribute, [lanes])


def dtype_and_lanes(type: Attribute) -> tuple[DType, int]:
    if isa(type, VectorType):
        return DType.of(type.element_type), type.element_count()
    return DType.of(type), 1


def _require(holds: bool, message: str) -> None:
    if not holds:
        raise VerifyException(message)


@irdl_attr_definition
class BufferType(Data[tuple[DType, bool]], TypeAttribute):
    """`!kernel.buffer<f32>` or `!kernel.buffer<f32, readonly>`: the address of some elements."""

    name = "kernel.buffer"

    @property
    def dtype(self) -> DType:
        return self.data[0]

    @property
    def readonly(self) -> bool:
        return self.data[1]

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> tuple[DType, bool]:
        with parser.in_angle_brackets():
            dtype = DType.parse(parser)
            return dtype, bool(
                parser.parse_optional_punctuation(",") and parser.parse_keyword("readonly")
            )

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{self.dtype}{', readonly' if self.readonly else ''}>")


def buffer_type(value: SSAValue) -> BufferType:
    assert isinstance(value.type, BufferType)
    return value.type


@irdl_op_definition
class FuncOp(FunctionOp):
    """Takes buffers and i64 sizes."""

    name = "kernel.func"

    overlapping = opt_attr_def(IntsAttr)
    """The positions of the only buffers that may share memory that is written."""

    traits = traits_def(NoTerminator())

    def verify_(self) -> None:
        # Here, because the invariants speak of this dialect's ops.
        from anyshape.dialects.kernel_invariants import verify_kernel

        super().verify_()
        _require(not self.outputs, "a kernel has no results")
        verify_kernel(self)


@irdl_op_definition
class CallOp(IRDLOperation):
    """Runs a kernel from the host: `kernel.call @exp0(%x, %y) sizes %sh : ...`."""

    name = "kernel.call"

    callee = prop_def(SymbolRefAttr)
    tensors = var_operand_def(TensorType)
    sizes = operand_def(ShapeType)

    assembly_format = (
        "$callee `(` $tensors `)` `sizes` $sizes attr-dict"
        " `:` `(` type($tensors) `)` `,` type($sizes)"
    )

    def __init__(self, callee: SymbolRefAttr, tensors: Sequence[SSAValue], sizes: SSAValue) -> None:
        super().__init__(operands=[tensors, sizes], properties={"callee": callee})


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

    kernel.parallel %begin to %end in %count grain %grain { ... }
    """

    name = "kernel.parallel"

    count = operand_def(i64)
    grain = operand_def(i64)
    body = region_def("single_block")

    traits = traits_def(NoTerminator())

    def verify_(self) -> None:
        _require(self.body.block.arg_types == (i64, i64), "the body takes the two ends of a range")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        begin = parser.parse_argument(expect_type=False).resolve(i64)
        parser.parse_keyword("to")
        end = parser.parse_argument(expect_type=False).resolve(i64)
        operands = [parser.parse_keyword(word) and parse_value(parser) for word in ("in", "grain")]
        return cls.build(operands=operands, regions=[parser.parse_region([begin, end])])  # pyright: ignore

    def print(self, printer: Printer) -> None:
        values = (*self.body.block.args, *self.operands)
        for word, value in zip((" ", " to ", " in ", " grain "), values, strict=True):
            printer.print_string(word)
            printer.print_operand(value)
        print_body(printer, self.body)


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
        _require(not self.body.block.args, "the body takes no arguments")


@irdl_op_definition
class StopUnlessOp(IRDLOperation):
    name = "kernel.stop_unless"

    condition = operand_def(i1)

    traits = traits_def(HasParent(RepeatOp))
    assembly_format = "$condition attr-dict"


@irdl_op_definition
class ConstantOp(IRDLOperation):
    """The same number in every lane: `%c = kernel.constant 0.5 : vector<8xf32>`."""

    name = "kernel.constant"
    ROLE: ClassVar[str] = "c"

    bits = prop_def(IntegerAttr[I64])
    """The number's bytes, which unlike a float attribute survive printing whatever they are."""
    result = result_def()

    @classmethod
    def of(cls, value: float, type: Attribute) -> Self:
        data = np.array(value, dtype_and_lanes(type)[0].numpy).tobytes()
        bits = IntegerAttr(int.from_bytes(data, "little", signed=True), i64)
        return cls.create(properties={"bits": bits}, result_types=[type])

    @property
    def value(self) -> float:
        data = self.bits.value.data.to_bytes(8, "little", signed=True)
        return np.frombuffer(data, dtype_and_lanes(self.result.type)[0].numpy).item(0)

    def verify_(self) -> None:
        dtype_and_lanes(self.result.type)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        number = parse_number(parser)
        parser.parse_punctuation(":")
        type = parser.parse_type()
        return cls.of(dtype_and_lanes(type)[0].exactly(number), type)

    def print(self, printer: Printer) -> None:
        dtype = dtype_and_lanes(self.result.type)[0]
        printer.print_string(f" {dtype.literal(self.value)} : {self.result.type}")


class _PrimitiveOp(IRDLOperation):
    primitive = prop_def(StringAttr)
    args = var_operand_def()
    result = result_def()

    def result_dtype(self, operands: Sequence[DType]) -> DType:
        _require(self.primitive.data in PRIMITIVES, f"{self.primitive} is not a primitive")
        return PRIMITIVES[self.primitive.data].result(operands)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        properties: dict[str, Attribute] = {"primitive": StringAttr(parser.parse_identifier())}
        args = parser.parse_comma_separated_list(
            parser.Delimiter.PAREN, lambda: parse_value(parser)
        )
        parser.parse_punctuation(":")
        return cls.create(operands=args, properties=properties, result_types=[parser.parse_type()])

    def print(self, printer: Printer) -> None:
        printer.print_string(f" {self.primitive.data}")
        printer.print_operands(self.args)
        printer.print_string(f" : {self.result.type}")


@irdl_op_definition
class ApplyOp(_PrimitiveOp):
    """A primitive, lane by lane: `%c = kernel.apply add(%a, %b) : vector<8xf32>`.

    Integers wrap around, and dividing one by zero gives some number, never a trap.
    """

    name = "kernel.apply"

    def verify_(self) -> None:
        operands = [dtype_and_lanes(type) for type in self.operand_types]
        dtype, lanes = dtype_and_lanes(self.result.type)
        _require(
            self.result_dtype([item[0] for item in operands]) is dtype, "the result type is wrong"
        )
        _require(all(item[1] == lanes for item in operands), "the numbers of lanes differ")


@irdl_op_definition
class FoldOp(_PrimitiveOp):
    """Combines a vector's lanes into fewer: `%s = kernel.fold add(%v) : f32`."""

    name = "kernel.fold"

    def verify_(self) -> None:
        _require(len(self.args) == 1, "it folds one vector")
        (dtype, wide), (result, narrow) = map(
            dtype_and_lanes, (self.args[0].type, self.result.type)
        )
        _require(self.result_dtype([dtype, dtype]) is result, "the result type is wrong")
        halves = wide.bit_count() == narrow.bit_count() == 1 and narrow < wide
        _require(halves, "it folds a power of two of lanes into a smaller one")


class _ConvertOp(IRDLOperation):
    value = operand_def()
    result = result_def()

    assembly_format = "$value attr-dict `:` type($value) `->` type($result)"

    @property
    def ends(self) -> tuple[DType, int, DType, int]:
        return (*dtype_and_lanes(self.value.type), *dtype_and_lanes(self.result.type))


@irdl_op_definition
class CastOp(_ConvertOp):
    """Converts each lane as `te`'s cast does."""

    name = "kernel.cast"

    def verify_(self) -> None:
        _require(self.ends[1] == self.ends[3], "the numbers of lanes differ")


@irdl_op_definition
class BitcastOp(_ConvertOp):
    name = "kernel.bitcast"

    def verify_(self) -> None:
        source, before, target, after = self.ends
        same_bits = source.size == target.size and DType.i1 not in (source, target)
        _require(same_bits and before == after, "the sizes differ")


@irdl_op_definition
class SplatOp(_ConvertOp):
    name = "kernel.splat"

    def verify_(self) -> None:
        source, before, target, after = self.ends
        _require(source is target and before == 1 < after, "it makes a vector of one scalar")


@irdl_op_definition
class IotaOp(IRDLOperation):
    """The vector 0, 1, 2, ..."""

    name = "kernel.iota"

    result = result_def(VectorType)

    assembly_format = "attr-dict `:` type($result)"


@irdl_op_definition
class ShuffleOp(IRDLOperation):
    """Picks lanes from two vectors laid end to end: `kernel.shuffle %a, %b [0, 2] : T -> T`."""

    name = "kernel.shuffle"

    first = operand_def(VectorType)
    second = operand_def(VectorType)
    lanes = prop_def(IntsAttr)
    result = result_def(VectorType)

    assembly_format = "$first `,` $second $lanes attr-dict `:` type(operands) `->` type($result)"

    def verify_(self) -> None:
        dtype, lanes = dtype_and_lanes(self.first.type)
        _require(self.first.type == self.second.type, "the vectors' types differ")
        _require(all(0 <= lane < 2 * lanes for lane in self.lanes.data), "there is no such lane")
        picked = dtype, len(self.lanes.data)
        _require(dtype_and_lanes(self.result.type) == picked, "the result type is wrong")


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
        _require(len(types) == 1 and isinstance(types[0], BufferType), "the body takes a buffer")


@irdl_op_definition
class ScratchOp(IRDLOperation):
    """Aligned elements on the stack: `%t = kernel.scratch 96 : !kernel.buffer<f32>`."""

    name = "kernel.scratch"

    count = prop_def(IntegerAttr[I64])
    result = result_def(BufferType)

    assembly_format = "$count attr-dict `:` type($result)"

    def verify_(self) -> None:
        _require(self.count.value.data >= 0, "the count cannot be negative")


@irdl_op_definition
class AdvanceOp(IRDLOperation):
    """The buffer that starts some elements into another. It may become read-only."""

    name = "kernel.advance"
    ROLE: ClassVar[str] = "from"

    buffer = operand_def(BufferType)
    offset = operand_def(i64)
    result = result_def(BufferType)

    assembly_format = "$buffer `[` $offset `]` attr-dict `:` type($buffer) `->` type($result)"

    def verify_(self) -> None:
        source, result = buffer_type(self.buffer), self.result.type
        _require(source.dtype is result.dtype, "the element types differ")
        _require(result.readonly or not source.readonly, "the buffer is read-only")


def _verify_access(buffer: SSAValue, type: Attribute, mask: SSAValue | None) -> int:
    dtype, lanes = dtype_and_lanes(type)
    _require(buffer_type(buffer).dtype is dtype, "the buffer holds another element type")
    fits = mask is None or (lanes > 1 and mask.type == VectorType(i1, [lanes]))
    _require(fits, "a mask has one boolean for each lane of a vector")
    return lanes


@irdl_op_definition
class LoadOp(IRDLOperation):
    """Reads consecutive elements, or with a vector of offsets, gathers. Masked-off lanes are 0."""

    name = "kernel.load"

    buffer = operand_def(BufferType)
    offset = operand_def()
    mask = opt_operand_def()
    result = result_def()

    assembly_format = f"$buffer `[` $offset `]` (`mask` $mask^)? {_TYPED}"

    def verify_(self) -> None:
        lanes = _verify_access(self.buffer, self.result.type, self.mask)
        _require(self.offset.type in (i64, value_type(DType.i64, lanes)), "an offset is an i64")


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
        _require(not buffer_type(self.buffer).readonly, "the buffer is read-only")


@irdl_op_definition
class PrefetchOp(IRDLOperation):
    """Asks for an element's cache line. The offset may be outside the buffer."""

    name = "kernel.prefetch"

    buffer = operand_def(BufferType)
    offset = operand_def(i64)

    assembly_format = "$buffer `[` $offset `]` attr-dict `:` type($buffer)"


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
        _require(in_order and len(self.values) <= 2, "the message shows up to two values, in order")


KERNEL = Dialect(
    "kernel",
    [
        *(FuncOp, CallOp, InvokeOp, ParallelOp, RepeatOp, StopUnlessOp, FaultOp),
        *(ConstantOp, ApplyOp, FoldOp, CastOp, BitcastOp, SplatOp, IotaOp, ShuffleOp),
        *(ScratchOp, WorkspaceOp, AdvanceOp, LoadOp, StoreOp, PrefetchOp),
    ],
    [BufferType],
)
