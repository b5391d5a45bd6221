"""Turns text into tokens, and a stream of tokens back into text."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from anyshape import CompileError, InputError
from anyshape.llm.extras import extra
from anyshape.llm.settings import read_text

_INCOMPLETE = "\N{REPLACEMENT CHARACTER}"
_MOST_DIGITS = 7
"""The library makes a table as long as the largest token, and aborts if that does not fit."""


class Tokenizer:
    """A model's `tokenizer.json`."""

    def __init__(self, path: Path) -> None:
        library, text = extra("tokenizers"), read_text(path)
        try:
            _check_tokens(text)
            self._tokenizer = _ready(library.Tokenizer.from_str(text))
        except Exception as error:  # Before version 1, it raises nothing more specific.
            raise CompileError(f"{path} is not a tokenizer: {error}") from None

    def encode(self, text: str, *, add_special_tokens: bool = True) -> list[int]:
        """Gives the tokens of a text, with any that the model wants at its start."""
        if not isinstance(text, str):  # pyright: ignore[reportUnnecessaryIsInstance]
            raise InputError(f"a text is a string, not {type(text).__name__}")
        try:
            text.encode()
        except UnicodeError as error:
            raise InputError(f"the text is not valid Unicode: {error}") from None
        return list(self._tokenizer.encode(text, add_special_tokens=add_special_tokens).ids)

    def decode(self, tokens: Iterable[int]) -> str:
        """Gives the text of the tokens, without the special ones."""
        try:
            return self._tokenizer.decode(list(tokens))
        except (TypeError, ValueError, OverflowError) as error:
            raise InputError(f"these are not tokens: {error}") from None

    def token(self, text: str) -> int | None:
        """Looks a whole token up, such as "<|im_end|>"."""
        return self._tokenizer.token_to_id(text)

    def stream(self, tokens: Iterable[int], after: Sequence[int] = ()) -> Iterator[str]:
        """Gives the text that the tokens add to those of `after`, as soon as each piece is whole.

        A character may span several tokens, and a token's space may depend on what comes before
        it. So new tokens are decoded together with those of the last piece.
        """
        context, pending = list(after), list[int]()
        known, piece = len(self.decode(context)), ""
        for token in tokens:
            pending.append(token)
            piece = self.decode(context + pending)[known:]
            if piece and not piece.endswith(_INCOMPLETE):
                yield piece
                context, pending = pending, []
                known, piece = len(self.decode(context)), ""
        if piece:
            yield piece


def _check_tokens(text: str) -> None:
    # Most files have no long number at all, and are spared a second parse.
    if not re.search(rf":\s*\d{{{_MOST_DIGITS + 1}}}", text):
        return
    file = json.loads(text)
    tokens = [token["id"] for token in file.get("added_tokens") or ()]
    if hasattr(vocabulary := file["model"].get("vocab"), "values"):
        tokens += vocabulary.values()
    if (largest := max(tokens, default=0)) >= 10**_MOST_DIGITS:
        raise ValueError(f"the token {largest} is too large")


def _ready(tokenizer: Any) -> Any:
    """Drops any padding and truncation that training left in the file, which would alter a prompt.

    tokenizers changed its interface in version 1, and transformers holds its users below that.
    """
    if hasattr(tokenizer, "compile"):
        tokenizer.padding = tokenizer.truncation = None
        return tokenizer.compile()
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer
