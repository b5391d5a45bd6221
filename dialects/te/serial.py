"""`te.serial`, the op that holds statements."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

from xdsl.ir import Data, SpacedOpaqueSyntaxAttribute, SSAValue
from xdsl.irdl import (
    IRDLOperation,
    irdl_attr_definition,
    irdl_op_definition,
    prop_def,
    var_operand_def,
    var_result_def,
)
from xdsl.parser import AttrParser, Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from anyshape.dialects.dim import Dim, format_dims
from anyshape.dialects.dim.syntax import condition_in_words
from anyshape.dialects.dtypes import DType
from anyshape.dialects.te.expr import Expr, Source, const
from anyshape.dialects.te.operands import (
    NamedOperands,
    parse_numbered_operands,
    position_of,
    print_with_operands,
    verify_reads,
)
from anyshape.dialects.te.statements import (
    For,
    Statement,
    Store,
    Variable,
    as_fill,
    expressions,
    fill,
    lines,
    overwritten,
    parse_block,
    walk,
)
from anyshape.dialects.te.syntax import RESERVED, ExprParser, ExprPrinter, axes_named_like_sizes
from anyshape.dialects.types import TensorType


@dataclass(frozen=True)
class Program:
    operands: tuple[DType, ...]
    variables: tuple[Variable, ...]
    body: tuple[Statement, ...]

    @property
    def expressions(self) -> list[Expr]:
        return list(expressions(self.body))

    @property
    def dims(self) -> list[Dim]:
        extents = [item.extent for item in walk(self.body) if isinstance(item, For)]
        return extents + [d for e in self.expressions for node in e.walk() for d in node.dims]

    @property
    def statements(self) -> tuple[Statement, ...]:
        """The body, after a fill with zeros of each variable whose zeros could be seen."""
        unfilled = list(self.variables)
        for statement in self.body:
            if (found := as_fill(statement)) is None:
                break
            filled, _, element = found
            if any(load.source in unfilled for load in element.loads):
                break
            unfilled = [variable for variable in unfilled if variable != filled]
        seen: set[Source] = set()
        for statement in self.body:
            whole = overwritten(statement) - seen
            unfilled = [variable for variable in unfilled if variable not in whole]
            seen.update(load.source for expr in expressions([statement]) for load in expr.loads)
            seen.update(each.target for each in walk([statement]) if isinstance(each, Store))
        return (*(fill(variable, const(0, variable.dtype)) for variable in unfilled), *self.body)

    def text(self, operand: Callable[[Source], str], condition: Callable[..., str]) -> list[str]:
        def name(source: Source) -> str:
            return source.name if isinstance(source, Variable) else operand(source)

        printer = ExprPrinter(name, condition, axes_named_like_sizes(self.dims))
        declared = ", ".join(f"{variable.name}: {variable.type}" for variable in self.variables)
        return [f"({declared}) {{", *(f"  {line}" for line in lines(self.body, printer)), "}"]


def _parse(
    parser: AttrParser, operand: Callable[[], Source]
) -> tuple[tuple[Variable, ...], tuple[Statement, ...]]:
    variables: dict[str, Variable] = {}

    def declare() -> None:
        start, name = parser.pos, parser.parse_identifier()
        parser.parse_punctuation(":")
        type = parser.parse_type()
        if name in variables or name in RESERVED or not isinstance(type, TensorType):
            parser.raise_error(f"{name} must be a tensor, with a name that is free", start)
        variables[name] = Variable(name, type)

    parser.parse_comma_separated_list(parser.Delimiter.PAREN, declare)
    body = parse_block(ExprParser(parser, operand, variables), variables)
    return tuple(variables.values()), body


@irdl_attr_definition
class ProgramAttr(Data[Program], SpacedOpaqueSyntaxAttribute):
    """`#te<program [f32] (y: T) { y[] = %0[] }>`"""

    name = "te.program"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Program:
        dtypes, operand = parse_numbered_operands(parser)
        return Program(dtypes, *_parse(parser, operand))

    def print_parameter(self, printer: Printer) -> None:
        text = self.data.text(lambda source: f"%{position_of(source)}", condition_in_words)
        printer.print_string(" ".join([format_dims(self.data.operands), *map(str.strip, text)]))


@irdl_op_definition
class SerialOp(IRDLOperation):
    """Runs statements in order. Its results are its variables, as the statements leave them.

    It is the only stage of its function, which returns all the variables that are not scalars.

        %y, %s = te.serial (y: !relax.tensor<[n], f32>, s: !relax.tensor<[], f32>) {
          for i in n {
            s[] = s[] + %x[i]
            y[index(i)] = s[]
          }
        }
    """

    name = "te.serial"

    inputs = var_operand_def(TensorType)
    program = prop_def(ProgramAttr)
    outputs = var_result_def(TensorType)

    def __init__(self, inputs: Sequence[SSAValue], program: Program) -> None:
        super().__init__(
            operands=[inputs],
            properties={"program": ProgramAttr(program)},
            result_types=[[variable.type for variable in program.variables]],
        )

    def verify_(self) -> None:
        program = self.program.data
        if self.result_types != tuple(variable.type for variable in program.variables):
            raise VerifyException("the results' types differ from the variables'")
        verify_reads(program.operands, self.inputs, program.expressions)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        operands = NamedOperands(parser)
        variables, body = _parse(parser, operands.parse)
        return cls(operands.values, Program(operands.dtypes, variables, body))

    def print(self, printer: Printer) -> None:
        print_with_operands(
            printer, self.inputs, lambda operand: "\n".join(self.program.data.text(operand, str))
        )
