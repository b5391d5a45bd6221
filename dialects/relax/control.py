"""Control flow, tuples and reference cells."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar, Self

from xdsl.dialects.builtin import IntAttr
from xdsl.interfaces import HasFolderInterface
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.irdl import (
    IRDLOperation,
    irdl_op_definition,
    lazy_traits_def,
    operand_def,
    prop_def,
    region_def,
    result_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import HasParent, OpTrait
from xdsl.utils.exceptions import VerifyException

from anyshape.dialects.dim import UNKNOWN, map_dims
from anyshape.dialects.dtypes import DType
from anyshape.dialects.function import (
    TerminatorOp,
    parse_argument,
    parse_result_types,
    parse_value,
    print_body,
    print_result_types,
    terminator,
)
from anyshape.dialects.relax.binding import ChecksResults
from anyshape.dialects.relax.effects import EffectsOfItsBlocks, FunctionalOp
from anyshape.dialects.relax.rules import Requirements, verify_fit, with_distinct_unknowns
from anyshape.dialects.relax.structure import verify_terminator
from anyshape.dialects.traits import Effects
from anyshape.dialects.types import RefType, Shaped, TensorType, TupleType

BOOLEAN = TensorType.of([], DType.i1)


class NotInDataflow(OpTrait):
    """Control flow and references, which a dataflow block cannot hold."""


class _EffectsOfBranches(EffectsOfItsBlocks):
    @classmethod
    def get_effects(cls, op: Operation) -> Effects:
        is_scalar = op.operands[0].type == BOOLEAN
        return super().get_effects(op) if is_scalar else None


@irdl_op_definition
class YieldOp(TerminatorOp):
    """Ends a branch with its results, or a loop body with whether to go on and what to carry."""

    name = "relax.yield"

    traits = lazy_traits_def(lambda: (HasParent(IfOp, LoopOp),))


@irdl_op_definition
class IfOp(IRDLOperation):
    """Runs one of two blocks. Symbols that a branch binds end with it.

    %y = relax.if %c -> !relax.tensor<[?], f32> { relax.yield ... } else { relax.yield ... }
    """

    name = "relax.if"
    ROLE: ClassVar[str] = "chosen"

    condition = operand_def()
    then = region_def("single_block")
    otherwise = region_def("single_block")
    outputs = var_result_def()

    traits = traits_def(ChecksResults(), NotInDataflow(), _EffectsOfBranches())

    def verify_(self) -> None:
        _verify_condition(self.condition)
        _verify_no_cells(self.result_types, "a branch cannot give")
        for region in self.regions:
            if region.block.args:
                raise VerifyException("a branch has no arguments")
            verify_terminator(terminator(region.block, YieldOp), self.result_types, "result")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        condition, results = parse_value(parser), parse_result_types(parser)
        then = parser.parse_region()
        parser.parse_keyword("else")
        regions = [then, parser.parse_region()]
        return cls.create(operands=[condition], result_types=results, regions=regions)

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        printer.print_operand(self.condition)
        print_result_types(printer, self.result_types)
        print_body(printer, self.then)
        printer.print_string(" else")
        print_body(printer, self.otherwise)


@irdl_op_definition
class LoopOp(IRDLOperation):
    """Runs its body while a condition holds. Each iteration binds the carried types anew.

    %y = relax.loop %start (%acc: !relax.tensor<[k], f32> = %x) -> !relax.tensor<[?], f32> {
      relax.yield %again, %grown : ...
    }
    """

    name = "relax.loop"
    ROLE: ClassVar[str] = "carried"

    condition = operand_def()
    initial = var_operand_def()
    body = region_def("single_block")
    outputs = var_result_def()

    traits = traits_def(ChecksResults(), NotInDataflow())

    def verify_(self) -> None:
        _verify_condition(self.condition)
        carried = self.body.block.arg_types
        _verify_no_cells(carried, "a loop cannot carry")
        # Each iteration binds anew, so the sizes of one say nothing about those of the next.
        loose = [map_dims(type, lambda _: UNKNOWN) for type in carried]
        verify_fit(loose, self.initial.types, "initial value")
        verify_fit(loose, self.result_types, "result")
        verify_terminator(terminator(self.body.block, YieldOp), [BOOLEAN, *loose], "yielded value")
        _verify_condition(terminator(self.body.block).values[0])

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        def carried() -> tuple[Parser.Argument, SSAValue]:
            argument = parse_argument(parser)
            parser.parse_punctuation("=")
            return argument, parse_value(parser)

        condition = parse_value(parser)
        pairs = parser.parse_comma_separated_list(parser.Delimiter.PAREN, carried)
        return cls.create(
            operands=[condition, *(value for _, value in pairs)],
            result_types=parse_result_types(parser),
            regions=[parser.parse_region([argument for argument, _ in pairs])],
        )

    def print(self, printer: Printer) -> None:
        def carried(position: int) -> None:
            printer.print_block_argument(self.body.block.args[position])
            printer.print_string(" = ")
            printer.print_operand(self.initial[position])

        printer.print_string(" ")
        printer.print_operand(self.condition)
        with printer.delimited(" (", ")"):
            printer.print_list(range(len(self.initial)), carried)
        print_result_types(printer, self.result_types)
        print_body(printer, self.body)


@irdl_op_definition
class TupleOp(FunctionalOp):
    """`%t = relax.tuple(%a, %b) : (A, B) -> !relax.tuple<A, B>`"""

    name = "relax.tuple"

    fields = var_operand_def()
    result = result_def(TupleType)

    assembly_format = "`(` $fields `)` attr-dict `:` functional-type($fields, $result)"

    def infer(self) -> Attribute:
        return TupleType(tuple(self.fields.types))

    def require_sizes(self, rules: Requirements) -> None:
        _require_type(rules, self.result, self.infer())

    def verify_(self) -> None:
        verify_fit(self.result.type.data, self.fields.types, "field")


@irdl_op_definition
class TupleGetOp(FunctionalOp, HasFolderInterface):
    """`%b = relax.tuple_get %t[1] : !relax.tuple<A, B> -> B`"""

    name = "relax.tuple_get"
    ROLE: ClassVar[str] = "field"

    value = operand_def(TupleType)
    index = prop_def(IntAttr)
    result = result_def()

    def infer(self) -> Attribute:
        assert isinstance(self.value.type, TupleType)
        fields = self.value.type.data
        if not 0 <= self.index.data < len(fields):
            raise VerifyException(f"a tuple of {len(fields)} has no field {self.index.data}")
        return fields[self.index.data]

    def require_sizes(self, rules: Requirements) -> None:
        _require_type(rules, self.result, self.infer())

    def fold(self) -> Sequence[SSAValue] | None:
        """A field of a `relax.tuple` is the value that was put there."""
        if not isinstance(made := self.value.owner, TupleOp):
            return None
        field = made.fields[self.index.data]
        return [field] if field.type == self.infer() == self.result.type else None

    def verify_(self) -> None:
        verify_fit([self.result.type], [self.infer()], "field")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        operand = parser.parse_unresolved_operand()
        with parser.in_square_brackets():
            index = IntAttr(parser.parse_integer(allow_boolean=False))
        parser.parse_punctuation(":")
        value = parser.resolve_operand(operand, parser.parse_type())
        results = parse_result_types(parser)
        return cls.create(operands=[value], properties={"index": index}, result_types=results)

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        printer.print_operand(self.value)
        printer.print_string(f"[{self.index.data}] : {self.value.type} -> {self.result.type}")


@irdl_op_definition
class RefCreateOp(IRDLOperation):
    """A new cell that holds a value: `%r = relax.ref_create %x : A -> !relax.ref<B>`."""

    name = "relax.ref_create"
    ROLE: ClassVar[str] = "cell"

    value = operand_def()
    cell = result_def(RefType)

    traits = traits_def(NotInDataflow())
    assembly_format = "$value attr-dict `:` type($value) `->` type($cell)"

    def verify_(self) -> None:
        verify_fit([content_of(self.cell)], [self.value.type], "value")


@irdl_op_definition
class RefReadOp(IRDLOperation):
    """What a cell holds now: `%x = relax.ref_read %r : !relax.ref<A> -> A`."""

    name = "relax.ref_read"
    ROLE: ClassVar[str] = "content"

    cell = operand_def(RefType)
    result = result_def()

    traits = traits_def(ChecksResults(), NotInDataflow())
    assembly_format = "$cell attr-dict `:` type($cell) `->` type($result)"

    def verify_(self) -> None:
        verify_fit([self.result.type], [content_of(self.cell)], "value")


@irdl_op_definition
class RefWriteOp(IRDLOperation):
    """Replaces what a cell holds: `relax.ref_write %r, %x : !relax.ref<A>, B`."""

    name = "relax.ref_write"

    cell = operand_def(RefType)
    value = operand_def()

    traits = traits_def(NotInDataflow())
    assembly_format = "$cell `,` $value attr-dict `:` type($cell) `,` type($value)"

    def verify_(self) -> None:
        verify_fit([content_of(self.cell)], [self.value.type], "value")


def content_of(cell: SSAValue) -> Attribute:
    assert isinstance(cell.type, RefType)
    return cell.type.content


def _require_type(rules: Requirements, result: SSAValue, known: Attribute) -> None:
    (known,) = with_distinct_unknowns([known])
    rules.refine(result.type, known, f"the result is {known}, not {result.type}")


def _verify_no_cells(types: Sequence[Attribute], complaint: str) -> None:
    for type in types:
        if not isinstance(type, Shaped | TupleType):
            raise VerifyException(f"{complaint} {type}, only tensors, shapes and tuples")


def _verify_condition(value: SSAValue) -> None:
    if value.type not in (BOOLEAN, BOOLEAN.with_dims(None)):
        raise VerifyException(f"a condition is a {BOOLEAN}, not {value.type}")
