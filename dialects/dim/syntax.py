"""Reads dimensions and conditions. Their `str` is the same syntax."""

import re
from collections.abc import Callable, Mapping
from typing import TypeVar

from xdsl.context import Context
from xdsl.parser import AttrParser, Parser
from xdsl.utils.exceptions import ParseError, VerifyException

from anyshape.dialects.dim.conditions import Condition, at_most, equal
from anyshape.dialects.dim.expr import (
    FUNCTIONS,
    MAX_NESTING,
    UNKNOWN,
    Apply,
    Axis,
    Dim,
    Slot,
    Symbol,
)
from anyshape.dialects.lexer import TextParser
from anyshape.runtime.errors import CompileError

_T = TypeVar("_T")
_PYTHONS_OPERATORS = {"//": " floordiv ", "%": " mod "}
_STRING_OR_OPERATOR = re.compile(r'"[^"]*"|//|%')
_INT64_MAX = 2**63 - 1
# Other tools skip an unknown attribute by matching its angle brackets, so inside one the relations
# are words.
_WORDS = {"==": "eq", "<=": "le", "broadcasts": "broadcasts"}
_RELATIONS: dict[str, Callable[[Dim, Dim], Condition]] = {
    "eq": equal,
    "le": at_most,
    "lt": lambda a, b: at_most(a + 1, b),
    "ge": lambda a, b: at_most(b, a),
    "gt": lambda a, b: at_most(b + 1, a),
    "broadcasts": lambda a, b: Condition(a, "broadcasts", b),
}


def condition_in_words(condition: Condition) -> str:
    return f"{condition.lhs} {_WORDS[condition.relation]} {condition.rhs}"


def parse_text(text: str, parse: Callable[[Parser], _T]) -> _T:
    """Reads the whole of a user's string, in which Python's `//` and `%` work too."""
    source = _STRING_OR_OPERATOR.sub(lambda m: _PYTHONS_OPERATORS.get(m[0], m[0]), text).strip()
    try:
        parser = TextParser(Context(), source)
        result = parse(parser)
        if parser.pos < len(source):
            parser.raise_error(f"unexpected {source[parser.pos :]!r}")
    except ParseError as problem:
        raise VerifyException(f"cannot read {text!r}: {problem.msg}") from None
    return result


def dim_from_text(text: str) -> Dim | None:
    """The dimension that the whole of `text` spells, if it does."""
    source = f"[{text}]"
    try:
        parser = TextParser(Context(), source)
        dims = DimParser(parser).dims()
    except ParseError:
        return None
    return dims[0] if len(dims) == 1 and parser.pos >= len(source) else None


class DimParser:
    """`axes` are the index variables in scope; any other name is a size."""

    def __init__(self, parser: AttrParser, axes: Mapping[str, Axis] | None = None) -> None:
        self.parser = parser
        self.axes = axes or {}
        self._level = 0
        self._plain_unknowns = 0

    def dims(self, allow_unknown: bool = False) -> tuple[Dim, ...]:
        square = self.parser.Delimiter.SQUARE
        return tuple(
            self.parser.parse_comma_separated_list(square, lambda: self.dim(allow_unknown))
        )

    def dim(self, allow_unknown: bool = False) -> Dim:
        start = self.parser.pos
        self._plain_unknowns = 0
        try:
            dim = self._sum()
        except CompileError as error:  # It is past a limit.
            self.parser.raise_error(str(error), start)
        if self._plain_unknowns > (1 if allow_unknown and dim == UNKNOWN else 0):
            self.parser.raise_error("a plain ? can only be a whole dimension of a type", start)
        inner = (arg for atom in dim.walk() if isinstance(atom, Apply) for arg in atom.args)
        if any(abs(c) > _INT64_MAX for part in (dim, *inner) for c in part.terms.values()):
            self.parser.raise_error("this dimension does not fit in 64 bits", start)
        return dim

    def condition(self) -> Condition:
        lhs, relation, rhs = self.dim(), self._relation(), self.dim()
        return _RELATIONS[relation](lhs, rhs)

    def _relation(self) -> str:
        punctuation = self.parser.parse_optional_punctuation
        if punctuation("<"):
            return "le" if punctuation("=") else "lt"
        if punctuation(">"):
            return "ge" if punctuation("=") else "gt"
        if punctuation("=") and punctuation("="):
            return "eq"
        return self.parser.expect(
            lambda: self.parser.parse_optional_keyword_in(list(_WORDS.values())),
            "expected ==, <=, <, >=, > or broadcasts",
        )

    def _sum(self) -> Dim:
        dim = self._product()
        while True:
            if self.parser.parse_optional_punctuation("+"):
                dim += self._product()
            elif self.parser.parse_optional_punctuation("-"):
                dim -= self._product()
            else:
                return dim

    def _product(self) -> Dim:
        dim = self._factor()
        while True:
            if self.parser.parse_optional_punctuation("*"):
                dim *= self._factor()
            elif kind := self.parser.parse_optional_keyword_in(("floordiv", "mod")):
                dim = FUNCTIONS[kind](dim, self._factor())
            else:
                return dim

    def _factor(self) -> Dim:
        # A printed dimension takes up to three levels of text for one of its own.
        if self._level > 3 * MAX_NESTING:
            self.parser.raise_error("this dimension nests too deeply")
        self._level += 1
        dim = self._primary()
        self._level -= 1
        return dim

    def _primary(self) -> Dim:
        parser = self.parser
        if parser.parse_optional_punctuation("-"):
            return -self._factor()
        if parser.parse_optional_punctuation("("):
            dim = self._sum()
            parser.parse_punctuation(")")
            return dim
        if parser.parse_optional_punctuation("?"):
            return self._unknown()
        if (number := self._natural()) is not None:
            return Dim.of(number)
        if (name := parser.parse_optional_str_literal()) is not None:
            return self._variable(name)
        # That is what xDSL makes of a string with escapes beyond ASCII.
        if (spelled := parser.parse_optional_bytes_literal()) is not None:
            return self._variable(spelled.decode(errors="replace"))
        name = parser.expect(parser.parse_optional_identifier, "expected a dimension")
        if name in ("min", "max", "broadcast"):
            args = parser.parse_comma_separated_list(parser.Delimiter.PAREN, self._sum)
            if not args:
                parser.raise_error(f"{name} needs at least one argument")
            return FUNCTIONS[name](*args)
        if name == "H" and parser.parse_optional_punctuation("["):
            slot = Slot(parser.expect(self._natural, "expected a slot number"))
            parser.parse_punctuation("]")
            return slot.dim
        return self._variable(name)

    def _variable(self, name: str) -> Dim:
        if name.startswith("?"):
            self.parser.raise_error("the name of a symbol cannot start with ?")
        return self.axes.get(name, Symbol(name)).dim

    def _unknown(self) -> Dim:
        number = self._natural()
        if number is None:
            self._plain_unknowns += 1
            return UNKNOWN
        if number < 2:
            self.parser.raise_error("unknown dimensions are numbered from ?2")
        return Symbol.unknown(number).dim

    def _natural(self) -> int | None:
        return self.parser.parse_optional_integer(allow_boolean=False, allow_negative=False)
