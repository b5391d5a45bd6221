"""Functions, dataflow blocks, and the ops that bind and check sizes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar, Self

from xdsl.dialects.builtin import I32, ArrayAttr, DenseArrayBase, FunctionType, StringAttr, UnitAttr
from xdsl.ir import Attribute, BlockArgument, SSAValue
from xdsl.irdl import (
    IRDLOperation,
    irdl_op_definition,
    operand_def,
    opt_attr_def,
    opt_prop_def,
    prop_def,
    region_def,
    result_def,
    traits_def,
    var_result_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import HasParent
from xdsl.utils.exceptions import VerifyException

from anyshape.dialects.checks import SizeCheckOp
from anyshape.dialects.diagnostics import OpError
from anyshape.dialects.dim import UNKNOWN, Condition, ConditionsAttr, at_most, map_dims, not_zero
from anyshape.dialects.function import (
    FunctionOp,
    TerminatorOp,
    parse_result_types,
    print_body,
    print_result_types,
    strings,
    terminator,
)
from anyshape.dialects.names import survives_parsing
from anyshape.dialects.relax.binding import ChecksResults
from anyshape.dialects.relax.effects import EffectsOfItsBlocks, FunctionalOp
from anyshape.dialects.relax.rules import Requirements, verify_fit
from anyshape.dialects.types import (
    RefType,
    Shaped,
    ShapeType,
    TensorType,
    TupleType,
    leaves,
    shaped_type,
)

PRIVATE = StringAttr("private")


@irdl_op_definition
class FuncOp(FunctionOp):
    """A function whose parameter types bind its symbols. `where` constrains them.

    relax.func private @f(%x: !relax.tensor<[n], f32>) -> !relax.tensor<[n], f32> where n <= 512 {
    """

    name = "relax.func"
    ALWAYS_PRIVATE: ClassVar[bool] = False

    sym_visibility = opt_prop_def(StringAttr)
    where = opt_prop_def(ConditionsAttr)

    input_names = opt_attr_def(ArrayAttr[StringAttr], attr_name="inputs")
    """What callers call the parameters, where an SSA name cannot spell it."""
    output_names = opt_attr_def(ArrayAttr[StringAttr], attr_name="outputs")
    signature = opt_attr_def(FunctionType)
    """The type that callers see, once tuples are flattened."""
    declared = opt_attr_def(TupleType)
    """The parameters' types as their source names the sizes, which callers see but may ignore."""
    initializer = opt_attr_def(UnitAttr)
    """Marks the function that runs once, to compute the `initialized` constants."""
    constants = opt_attr_def(DenseArrayBase[I32])
    """The positions of the parameters to which every call gives a constant."""
    lowered = opt_attr_def(UnitAttr)
    """Sizes are on the shape heap, and those in the types are only for the reader."""

    @property
    def constraints(self) -> tuple[Condition, ...]:
        return self.where.data if self.where else ()

    @property
    def constant_parameters(self) -> list[BlockArgument]:
        positions = self.constants.get_values() if self.constants else ()
        return [parameter for parameter in self.args if parameter.index in positions]

    @property
    def parameter_names(self) -> list[str]:
        if self.input_names is not None:
            return [name.data for name in self.input_names]
        return [arg.name_hint or f"arg{arg.index}" for arg in self.args]

    def verify_(self) -> None:
        # Here, because the invariants speak of every op of the dialect, this one included.
        from anyshape.dialects.relax.invariants import verify_function

        super().verify_()
        for type in (*self.block.arg_types, *self.outputs):
            if not isinstance(type, Shaped | TupleType | RefType):
                raise VerifyException(f"{type} is not a relax type")
        if any(isinstance(type, RefType) for type in self.outputs):
            raise VerifyException("a function cannot return a reference")
        if self.sym_visibility not in (None, PRIVATE, StringAttr("public")):
            raise VerifyException(f"a function is public or private, not {self.sym_visibility}")
        if self.initializer and self.args:
            raise VerifyException("an initializer has no parameters")
        for parameter in self.constant_parameters:
            is_fixed = isinstance(parameter.type, TensorType) and parameter.type.is_fixed
            if self.sym_visibility != PRIVATE or not is_fixed:
                raise VerifyException("only a private function's fixed tensors can be constants")
        seen = self.signature or self.function_type
        if _leaf_kinds(seen) != _leaf_kinds(self.function_type):
            raise VerifyException("the signature does not flatten to the function's type")
        if self.declared and _kinds(self.declared.data) != _kinds(seen.inputs.data):
            raise VerifyException(
                "the declared types differ from the parameters in more than sizes"
            )
        for names, types in ((self.input_names, seen.inputs), (self.output_names, seen.outputs)):
            if names is not None and not len(names) == len(set(names)) == len(types):
                raise VerifyException(f"{names} is not {len(types)} different names")
        terminator(self.block, ReturnOp)
        verify_function(self)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        is_private = parser.parse_optional_keyword_in(("private", "public")) == "private"
        op = super().parse(parser)
        if is_private:
            op.sym_visibility = PRIVATE
        if spelled := op.properties.pop("inputs", None):
            op.attributes.setdefault("inputs", spelled)
        return op

    @classmethod
    def parse_clauses(
        cls, parser: Parser, arguments: list[Parser.Argument]
    ) -> dict[str, Attribute]:
        clauses: dict[str, Attribute] = {}
        if parser.parse_optional_keyword("where"):
            clauses["where"] = ConditionsAttr.parse_infix(parser)
            if parser.parse_optional_punctuation(","):
                parser.raise_error("join conditions with `and`")
        names = [argument.name.text[1:] for argument in arguments]
        if not all(survives_parsing(name) or name.isdigit() for name in names):
            clauses["inputs"] = strings(names)
        return clauses

    def print(self, printer: Printer) -> None:
        printer.print_string(" private" if self.sym_visibility == PRIVATE else "")
        super().print(printer)

    def print_clauses(self, printer: Printer) -> None:
        printer.print_string(
            f" where {self.where.infix}" if self.where and self.constraints else ""
        )


@irdl_op_definition
class ReturnOp(TerminatorOp):
    """Ends a function. A more precise type is accepted where a less precise one is declared."""

    name = "relax.return"

    traits = traits_def(HasParent(FuncOp))


@irdl_op_definition
class DataflowOp(IRDLOperation):
    """A block without control flow or references. It scopes values, but not symbols.

    %out = relax.dataflow -> T { ... relax.output %y : T }
    """

    name = "relax.dataflow"
    ROLE: ClassVar[str] = "out"

    body = region_def("single_block")
    outputs = var_result_def()

    traits = traits_def(EffectsOfItsBlocks())

    def verify_(self) -> None:
        output = terminator(self.body.block, OutputOp)
        if self.body.block.args:
            raise VerifyException("a dataflow block has no arguments")
        verify_terminator(output, self.result_types, "output")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        results = parse_result_types(parser)
        return cls.create(result_types=results, regions=[parser.parse_region()])

    def print(self, printer: Printer) -> None:
        print_result_types(printer, self.result_types)
        print_body(printer, self.body)


@irdl_op_definition
class OutputOp(TerminatorOp):
    """Ends a dataflow block with the values that leave it."""

    name = "relax.output"

    traits = traits_def(HasParent(DataflowOp))


@irdl_op_definition
class MatchShapeOp(IRDLOperation):
    """Gives a tensor or a shape a type, binding its new symbols and checking the rest.

    %y = relax.match_shape %x : !relax.tensor<*, f32> -> !relax.tensor<[n, 2 * m], f32>
    """

    name = "relax.match_shape"
    ROLE: ClassVar[str] = "matched"

    value = operand_def()
    result = result_def()

    traits = traits_def(ChecksResults())
    assembly_format = "$value attr-dict `:` type($value) `->` type($result)"

    def __init__(self, value: SSAValue, type: Attribute) -> None:
        super().__init__(operands=[value], result_types=[type])

    def verify_(self) -> None:
        verify_fit([shaped_type(self.result)], [self.value.type], "operand")


@irdl_op_definition
class AssertOp(SizeCheckOp):
    """Stops the call with an input error unless a condition on sizes holds.

    relax.assert n <= 512, "the text is too long"
    """

    name = "relax.assert"

    message = prop_def(StringAttr)

    def __init__(self, conditions: Sequence[Condition], message: str) -> None:
        attribute = ConditionsAttr(tuple(conditions))
        super().__init__(properties={"conditions": attribute, "message": StringAttr(message)})

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        conditions = ConditionsAttr.parse_infix(parser)
        parser.parse_punctuation(",")
        return cls(conditions.data, parser.parse_str_literal())

    def print(self, printer: Printer) -> None:
        printer.print_string(f" {self.conditions.infix}, ")
        printer.print_attribute(self.message)


@irdl_op_definition
class ShapeOp(FunctionalOp):
    """The shape that its type spells out: `%s = relax.shape : !relax.shape<[n, m + 1]>`."""

    name = "relax.shape"
    ROLE: ClassVar[str] = "sh"

    result = result_def(ShapeType)

    assembly_format = "attr-dict `:` type($result)"

    def require_sizes(self, rules: Requirements) -> None:
        for dim in self.result.type.shape:
            for divisor in dim.divisors:
                rules.require(not_zero(divisor), f"{dim} divides by zero")
            rules.require(at_most(0, dim), f"the size {dim} is negative")

    def verify_(self) -> None:
        if UNKNOWN in self.result.type.shape:
            raise VerifyException("every size of the shape must be given")


def _leaf_kinds(type: FunctionType) -> list[list[Attribute]]:
    """The parameters and the results, with tuples flattened and sizes left out."""
    return [_kinds(leaves(side)) for side in (type.inputs.data, type.outputs.data)]


def _kinds(types: Sequence[Attribute]) -> list[Attribute]:
    return [map_dims(type, lambda _: UNKNOWN) for type in types]


def verify_terminator(op: TerminatorOp, declared: Sequence[Attribute], what: str) -> None:
    try:
        verify_fit(declared, op.operand_types, what)
    except VerifyException as error:
        raise OpError(op, str(error)) from None
