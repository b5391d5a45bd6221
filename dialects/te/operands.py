"""How an expression inside an attribute refers to its op's operands."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from xdsl.ir import SSAValue
from xdsl.parser import AttrParser, Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException
from xdsl.utils.mlir_lexer import MLIRTokenKind

from anyshape.dialects.dim import format_dims
from anyshape.dialects.dtypes import DType
from anyshape.dialects.function import parse_value
from anyshape.dialects.interning import Unique
from anyshape.dialects.te.expr import Expr, Source
from anyshape.dialects.te.statements import Variable
from anyshape.dialects.te.syntax import MAX_DEPTH
from anyshape.dialects.types import TensorType, tensor_type


@dataclass(frozen=True, eq=False)
class Operand(Unique):
    """The source of a load inside an attribute, which cannot hold an SSA value."""

    position: int
    dtype: DType


def position_of(source: Source) -> int:
    assert isinstance(source, Operand)
    return source.position


def type_of(source: Source, inputs: Sequence[SSAValue]) -> TensorType:
    return source.type if isinstance(source, Variable) else tensor_type(inputs[position_of(source)])


def verify_reads(
    dtypes: tuple[DType, ...], inputs: Sequence[SSAValue], exprs: Iterable[Expr]
) -> None:
    if dtypes != tuple(tensor_type(value).dtype for value in inputs):
        raise VerifyException("the body's operand types differ from the operands'")
    for expr in exprs:
        if expr.depth > MAX_DEPTH:
            raise VerifyException(f"the body nests deeper than {MAX_DEPTH}; split it into stages")
        for load in expr.loads:
            if len(load.indices) != (rank := type_of(load.source, inputs).rank):
                raise VerifyException(f"{format_dims(load.indices)} indexes a rank of {rank}")


def parse_numbered_operands(parser: AttrParser) -> tuple[tuple[DType, ...], Callable[[], Operand]]:
    """The generic form's list of element types, and a reader for its `%0`, `%1`, ..."""
    dtypes = parser.parse_comma_separated_list(parser.Delimiter.SQUARE, lambda: DType.parse(parser))

    def operand() -> Operand:
        token = parser._parse_token(MLIRTokenKind.PERCENT_IDENT, "expected an expression")  # pyright: ignore[reportPrivateUsage]
        if not token.text[1:].isdigit() or int(token.text[1:]) >= len(dtypes):
            parser.raise_error("expected an operand's position", token.span)
        return Operand(int(token.text[1:]), dtypes[int(token.text[1:])])

    return tuple(dtypes), operand


class NamedOperands:
    """The custom form names values in place. They become operands in order of appearance."""

    def __init__(self, parser: Parser) -> None:
        self._parser = parser
        self._found: dict[SSAValue, Operand] = {}

    def parse(self) -> Operand:
        value = parse_value(self._parser)
        return self._found.setdefault(value, Operand(len(self._found), tensor_type(value).dtype))

    @property
    def values(self) -> list[SSAValue]:
        return list(self._found)

    @property
    def dtypes(self) -> tuple[DType, ...]:
        return tuple(operand.dtype for operand in self._found.values())


def print_with_operands(
    printer: Printer, inputs: Sequence[SSAValue], text: Callable[[Callable[[Source], str]], str]
) -> None:
    # Only the printer knows what a value is called, so the text is cut at each operand.
    marked = text(lambda source: f"\0{position_of(source)}\0")
    for index, piece in enumerate(f" {marked}".split("\0")):
        if index % 2:
            printer.print_operand(inputs[int(piece)])
        else:
            printer.print_string(piece)
