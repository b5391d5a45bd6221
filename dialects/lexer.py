"""xDSL's parser over a lexer that no text hangs or trips up."""

import re
from contextlib import suppress
from dataclasses import replace

from xdsl.context import Context
from xdsl.parser import Parser
from xdsl.utils.exceptions import ParseError
from xdsl.utils.mlir_lexer import MLIRLexer, MLIRToken, MLIRTokenKind, StringLiteral

_LONGEST_INTEGER = 100


class _Lexer(MLIRLexer):
    # Possessive, since xDSL's pattern takes exponential time on a string that is not closed.
    _unescaped_characters_regex = re.compile(r'"(?:[^"\\\n\v\f]++|\\(?:["nt\\]|[0-9A-Fa-f]{2}))*+"')

    def _lex_string_literal(self, start_pos: int) -> MLIRToken:
        """xDSL prints "é" as "\\C3\\A9", and its own lexer takes that for bytes and not text."""
        try:
            token = super()._lex_string_literal(start_pos)
        except ParseError as error:
            reason = "this string is not closed on its line, or has an unknown escape"
            raise ParseError(error.span, reason) from None
        if token.kind is MLIRTokenKind.BYTES_LIT:
            with suppress(UnicodeDecodeError):
                StringLiteral.from_span(token.span).bytes_contents.decode()
                return replace(token, kind=MLIRTokenKind.STRING_LIT)
        return token

    def _lex_number(self, start_pos: int) -> MLIRToken:
        token = super()._lex_number(start_pos)
        if not token.text.isascii():
            raise ParseError(token.span, "a number is written with the digits 0 to 9")
        if token.kind is MLIRTokenKind.INTEGER_LIT and len(token.text) > _LONGEST_INTEGER:
            raise ParseError(token.span, f"this integer has more than {_LONGEST_INTEGER} digits")
        return token


class TextParser(Parser):
    def __init__(self, context: Context, text: str, name: str = "<unknown>") -> None:
        # The base class would read the first token with its own lexer.
        super().__init__(context, "", name)
        self._parser_state.lexer = _Lexer(replace(self.lexer.input, content=text))
        self._resume_from(0)
