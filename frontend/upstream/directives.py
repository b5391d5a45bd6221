"""The pieces of custom syntax that many upstream ops share."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.dialects.builtin import DYNAMIC_INDEX, DenseArrayBase, IndexType, i64
from xdsl.dialects.utils import parse_assignment, parse_dynamic_index_list_without_types
from xdsl.ir import Attribute, SSAValue
from xdsl.parser import Parser, UnresolvedOperand


def parse_operands(parser: Parser) -> list[UnresolvedOperand]:
    return parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_unresolved_operand)


def parse_types(parser: Parser) -> list[Attribute]:
    return parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_type)


def parse_typed_operands(parser: Parser) -> Sequence[SSAValue]:
    """`%a, %b : A, B`, or nothing."""
    start = parser.pos
    if (first := parser.parse_optional_unresolved_operand()) is None:
        return []
    operands = [first, *(parse_operands(parser) if parser.parse_optional_punctuation(",") else ())]
    parser.parse_optional_attr_dict()
    parser.parse_punctuation(":")
    return parser.resolve_operands(operands, parse_types(parser), start)


def parse_clause(parser: Parser, keyword: str) -> Sequence[SSAValue]:
    if not parser.parse_optional_keyword(keyword):
        return []
    with parser.in_parens():
        return parse_typed_operands(parser)


def parse_indices(parser: Parser, delimiter: Parser.Delimiter) -> list[SSAValue]:
    return parser.parse_optional_comma_separated_list(delimiter, lambda: _index(parser)) or []


def _index(parser: Parser) -> SSAValue:
    return parser.parse_operand(IndexType())


def parse_results(parser: Parser) -> list[Attribute]:
    if not parser.parse_optional_punctuation("->"):
        return []
    listed = parser.parse_optional_comma_separated_list(parser.Delimiter.PAREN, parser.parse_type)
    return parse_types(parser) if listed is None else [*listed]


def parse_last_type(parser: Parser) -> Attribute:
    parser.parse_optional_attr_dict()
    parser.parse_punctuation(":")
    return parser.parse_type()


def parse_sizes(
    parser: Parser, operands: list[SSAValue], delimiter: Parser.Delimiter = Parser.Delimiter.SQUARE
) -> Attribute:
    """`[%n, 4]`, whose values join `operands`."""
    values, numbers = parse_dynamic_index_list_without_types(
        parser, DYNAMIC_INDEX, delimiter=delimiter
    )
    operands += (parser.resolve_operand(value, IndexType()) for value in values)
    return DenseArrayBase.from_list(i64, numbers)


def parse_carried(parser: Parser) -> list[tuple[Parser.UnresolvedArgument, UnresolvedOperand]]:
    """`(%a = %x, %b = %y)`, or nothing."""
    paren = parser.Delimiter.PAREN
    return parser.parse_optional_comma_separated_list(paren, lambda: parse_assignment(parser)) or []


def resolve_carried(
    parser: Parser,
    carried: Sequence[tuple[Parser.UnresolvedArgument, UnresolvedOperand]],
    types: Sequence[Attribute],
) -> tuple[list[Parser.Argument], Sequence[SSAValue]]:
    operands = parser.resolve_operands([operand for _, operand in carried], types, parser.pos)
    return [name.resolve(type) for (name, _), type in zip(carried, types, strict=True)], operands
