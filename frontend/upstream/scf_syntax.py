"""All of the custom syntax of `scf.for`, `scf.if` and `scf.while`, read into xDSL's own ops.

xDSL's parsers want parentheses around one result type and around no arguments, and know neither
`unsigned` nor a loop's attributes.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar

from xdsl.dialects import scf
from xdsl.dialects.builtin import IndexType, UnitAttr, i1
from xdsl.dialects.utils import parse_assignment
from xdsl.ir import Operation, Region
from xdsl.parser import Parser

from anyshape.frontend.upstream.directives import (
    parse_carried,
    parse_results,
    resolve_carried,
)


def _for(parser: Parser) -> Operation:
    is_unsigned, start = parser.parse_optional_keyword("unsigned"), parser.pos
    index, first = parse_assignment(parser)
    bounds = [first]
    for keyword in ("to", "step"):
        parser.parse_keyword(keyword)
        bounds.append(parser.parse_unresolved_operand())
    carried = parse_carried(parser) if parser.parse_optional_keyword("iter_args") else []
    arguments, initial = resolve_carried(parser, carried, parse_results(parser))
    type = parser.parse_type() if parser.parse_optional_punctuation(":") else IndexType()
    operands = [*parser.resolve_operands(bounds, [type] * len(bounds), start), *initial]
    body = parser.parse_region([index.resolve(type), *arguments])
    if not isinstance(body.blocks[-1].last_op, scf.YieldOp):
        body.blocks[-1].add_op(scf.YieldOp())
    attributes = parser.parse_optional_attr_dict()
    attributes |= {"unsignedCmp": UnitAttr()} if is_unsigned else {}
    types = [value.type for value in initial]
    return scf.ForOp.create(
        operands=operands, result_types=types, attributes=attributes, regions=[body]
    )


def _if(parser: Parser) -> Operation:
    condition, types = parser.parse_operand(i1), parse_results(parser)
    then, has_else = scf.IfOp.parse_region_with_yield(parser), parser.parse_optional_keyword("else")
    otherwise = scf.IfOp.parse_region_with_yield(parser) if has_else else Region()
    return scf.IfOp(condition, types, then, otherwise, parser.parse_optional_attr_dict())


def _while(parser: Parser) -> Operation:
    carried = parse_carried(parser)
    parser.parse_punctuation(":")
    type = parser.parse_function_type()
    arguments, initial = resolve_carried(parser, carried, type.inputs.data)
    test = parser.parse_region(arguments)
    parser.parse_keyword("do")
    op = scf.WhileOp(initial, type.outputs.data, test, parser.parse_region())
    parser.parse_optional_attr_dict_with_keyword()
    return op


class _Syntax(Operation):
    """Stands in for one of xDSL's classes while it is parsed."""

    kind: ClassVar[type[Operation]]

    @classmethod
    def create(cls, **parts: Any) -> Any:
        # xDSL's definitions have no properties, and refuse any.
        parts["attributes"] |= parts.pop("properties")
        return cls.kind.create(**parts)


def _syntax(kind: type[Operation], parse: Callable[[Parser], Operation]) -> type[Operation]:
    members = {"name": kind.name, "kind": kind, "parse": staticmethod(parse)}
    return type(kind.__name__, (_Syntax,), members)


SCF_SYNTAX = {
    kind.name: _syntax(kind, parse)
    for kind, parse in ((scf.ForOp, _for), (scf.IfOp, _if), (scf.WhileOp, _while))
}
