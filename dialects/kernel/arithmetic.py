"""Arithmetic on scalars and vectors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar, Self

import numpy as np
from xdsl.dialects.builtin import I64, IntegerAttr, StringAttr, VectorType
from xdsl.ir import Attribute, Operation
from xdsl.irdl import (
    IRDLOperation,
    irdl_op_definition,
    operand_def,
    prop_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.utils.hints import isa

from anyshape.dialects.attributes import integer
from anyshape.dialects.dim import IntsAttr
from anyshape.dialects.dtypes import DType, parse_number
from anyshape.dialects.function import parse_value
from anyshape.dialects.kernel.types import dtype_and_lanes, require
from anyshape.dialects.primitives import PRIMITIVES
from anyshape.dialects.traits import Effects, Removable


class _PureIfScalar(Removable):
    """Vectors are not merged, since a `kernel.parallel` cannot be handed one from outside."""

    @classmethod
    def get_effects(cls, op: Operation) -> Effects:
        return super().get_effects(op) if isa(op.result_types[0], VectorType) else frozenset()


@irdl_op_definition
class ConstantOp(IRDLOperation):
    """The same number in every lane: `%c = kernel.constant 0.5 : vector<8xf32>`."""

    name = "kernel.constant"
    ROLE: ClassVar[str] = "c"

    bits = prop_def(IntegerAttr[I64])
    """The number's bytes, which unlike a float attribute survive printing whatever they are."""
    result = result_def()

    traits = traits_def(_PureIfScalar())

    @classmethod
    def of(cls, value: float, type: Attribute) -> Self:
        data = np.array(value, dtype_and_lanes(type)[0].numpy).tobytes()
        bits = integer(int.from_bytes(data, "little", signed=True))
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

    traits = traits_def(_PureIfScalar())

    def result_dtype(self, operands: Sequence[DType]) -> DType:
        require(self.primitive.data in PRIMITIVES, f"{self.primitive} is not a primitive")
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
        require(
            self.result_dtype([item[0] for item in operands]) is dtype, "the result type is wrong"
        )
        require(all(item[1] == lanes for item in operands), "the numbers of lanes differ")


@irdl_op_definition
class FoldOp(_PrimitiveOp):
    """Combines a vector's lanes into fewer: `%s = kernel.fold add(%v) : f32`."""

    name = "kernel.fold"

    def verify_(self) -> None:
        require(len(self.args) == 1, "it folds one vector")
        (dtype, wide), (result, narrow) = map(
            dtype_and_lanes, (self.args[0].type, self.result.type)
        )
        require(self.result_dtype([dtype, dtype]) is result, "the result type is wrong")
        halves = wide.bit_count() == narrow.bit_count() == 1 and narrow < wide
        require(halves, "it folds a power of two of lanes into a smaller one")


@irdl_op_definition
class DotOp(IRDLOperation):
    """Adds to each lane of `total` the products of as many narrow integers as fill that lane.

    %t = kernel.dot %total, %a, %b : vector<8xi32>, vector<32xui8>, vector<32xi8> -> vector<8xi32>

    The products for one lane must have a sum that fits it. Adding that to the total wraps around.
    """

    name = "kernel.dot"

    total = operand_def(VectorType)
    left = operand_def(VectorType)
    right = operand_def(VectorType)
    result = result_def(VectorType)

    assembly_format = "$total `,` $left `,` $right attr-dict `:` type(operands) `->` type($result)"

    def verify_(self) -> None:
        (wide, lanes), *factors = map(dtype_and_lanes, self.operand_types)
        require(self.result.type == self.total.type, "the result type is wrong")
        fill = all(x.size * n == wide.size * lanes and n == factors[0][1] for x, n in factors)
        are_integers = wide.kind == "i" and all(x.kind in "iu" for x, _ in factors)
        require(fill and are_integers and factors[0][1] > lanes, "narrower integers fill the total")


class _ConvertOp(IRDLOperation):
    value = operand_def()
    result = result_def()

    # xDSL compares regions without their types, and would merge loops that differ in a cast.
    traits = traits_def(Removable())
    assembly_format = "$value attr-dict `:` type($value) `->` type($result)"

    @property
    def ends(self) -> tuple[DType, int, DType, int]:
        """The operand's element type and lanes, then the result's."""
        return (*dtype_and_lanes(self.value.type), *dtype_and_lanes(self.result.type))


@irdl_op_definition
class CastOp(_ConvertOp):
    """Converts each lane as `te`'s cast does."""

    name = "kernel.cast"

    def verify_(self) -> None:
        _, before, _, after = self.ends
        require(before == after, "the numbers of lanes differ")


@irdl_op_definition
class BitcastOp(_ConvertOp):
    """Reads the same bits as another type, which may have other lanes. The first is the lowest."""

    name = "kernel.bitcast"

    def verify_(self) -> None:
        source, before, target, after = self.ends
        same_bits = source.size * before == target.size * after
        require(same_bits and DType.i1 not in (source, target), "the sizes differ")


@irdl_op_definition
class SplatOp(_ConvertOp):
    name = "kernel.splat"

    def verify_(self) -> None:
        source, before, target, after = self.ends
        require(source is target and before == 1 < after, "it makes a vector of one scalar")


@irdl_op_definition
class IotaOp(IRDLOperation):
    """The vector 0, 1, 2, ..."""

    name = "kernel.iota"

    result = result_def(VectorType)

    traits = traits_def(Removable())
    assembly_format = "attr-dict `:` type($result)"


@irdl_op_definition
class ShuffleOp(IRDLOperation):
    """Picks lanes from two vectors laid end to end: `kernel.shuffle %a, %b [0, 2] : T -> T`."""

    name = "kernel.shuffle"

    first = operand_def(VectorType)
    second = operand_def(VectorType)
    lanes = prop_def(IntsAttr)
    result = result_def(VectorType)

    traits = traits_def(Removable())
    assembly_format = "$first `,` $second $lanes attr-dict `:` type(operands) `->` type($result)"

    def verify_(self) -> None:
        dtype, lanes = dtype_and_lanes(self.first.type)
        require(self.first.type == self.second.type, "the vectors' types differ")
        require(all(0 <= lane < 2 * lanes for lane in self.lanes.data), "there is no such lane")
        picked = dtype, len(self.lanes.data)
        require(dtype_and_lanes(self.result.type) == picked, "the result type is wrong")
