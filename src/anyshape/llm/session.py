"""One sequence of tokens, and its cache."""

from __future__ import annotations

import operator
import threading
from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import Any

from anyshape import InputError
from anyshape.llm.decoders import Decoder, Logits
from anyshape.runtime.errors import checked_integer

CHUNK = 256
"""A long prompt is fed this many tokens at a time, which bounds the memory of the activations."""


class Session:
    """A sequence of tokens, and the keys and values that the model has computed for them.

    A call that fails or is interrupted adds nothing. Each thread needs a session of its own.
    """

    def __init__(self, decoder: Decoder) -> None:
        self.decoder, self._cache = decoder, decoder.new_cache()
        self._tokens: list[int] = []
        self._has_stale_rows = False
        """Whether the cache may be longer than the tokens."""
        self._lock = threading.Lock()

    @property
    def tokens(self) -> tuple[int, ...]:
        return tuple(self._tokens)

    def feed(self, tokens: Iterable[int]) -> Logits:
        """Adds tokens, and gives the logits of the one that follows, as `f32[vocabulary]`.

        Raises:
            InputError: there are no tokens, one is out of range, or they overflow the context.
        """
        with self._exclusively():
            return self._feed(checked_tokens(self.decoder, tokens, len(self._tokens)))

    def replace(self, tokens: Iterable[int]) -> Logits:
        """As `feed`, but these become the whole sequence. Any prefix that it has is reused."""
        with self._exclusively():
            wanted = checked_tokens(self.decoder, tokens)
            # The last token is always fed, since its logits are not kept.
            shared = _common_prefix(self._tokens, wanted[:-1])
            self._truncate(shared)
            return self._feed(wanted[shared:])

    def truncate(self, length: int) -> None:
        """Keeps only the first `length` tokens."""
        with self._exclusively():
            self._truncate(checked_integer("the length", length, 0, len(self._tokens), InputError))

    def _truncate(self, length: int) -> None:
        self._has_stale_rows = True
        del self._tokens[length:]

    def _feed(self, tokens: list[int]) -> Logits:
        if self._has_stale_rows:
            for state in self._cache:
                state.truncate(len(self._tokens))
        self._has_stale_rows = True
        *chunks, last = (tokens[start : start + CHUNK] for start in range(0, len(tokens), CHUNK))
        for chunk in chunks:
            self.decoder.step(chunk, self._cache)
        logits = self.decoder.step(last, self._cache)
        self._tokens += tokens
        self._has_stale_rows = False
        return logits

    def _exclusively(self) -> AbstractContextManager[bool]:
        """Gives the lock itself, since Ctrl-C inside a wrapper in Python could leave it held."""
        if self._lock.locked():
            raise InputError("the session is in use by another call; each thread needs its own")
        return self._lock

    def __repr__(self) -> str:
        return f"<anyshape.llm.Session of {len(self._tokens)} tokens>"


def checked_tokens(decoder: Decoder, tokens: Any, start: int = 0) -> list[int]:
    """Checks that these are one or more of the model's tokens, and fit after `start` others."""
    if isinstance(tokens, str | bytes):
        raise InputError("tokens are integers, not text; model.tokenizer.encode makes them")
    try:
        checked = list(map(operator.index, tokens))
    except TypeError as error:
        raise InputError(f"tokens are a flat sequence of integers: {error}") from None
    if not checked:
        raise InputError("there are no tokens; the model needs at least one")
    for position, token in enumerate(checked):
        if not 0 <= token < decoder.vocabulary_size:
            raise InputError(
                f"token {token}, at position {position}, is out of range; the vocabulary is from 0"
                f" to {decoder.vocabulary_size - 1}"
            )
    if (total := start + len(checked)) > decoder.context_length:
        raise InputError(f"{total} tokens are beyond the context of {decoder.context_length}")
    return checked


def _common_prefix(first: list[int], second: list[int]) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((position for position, (a, b) in pairs if a != b), min(len(first), len(second)))
