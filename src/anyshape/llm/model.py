"""`llm.load`, and the model that it gives."""

from __future__ import annotations

import os
import warnings
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, Unpack

import anyshape
from anyshape.llm.decoders import CheckpointDecoder, Decoder
from anyshape.llm.folder import find_folder, onnx_file
from anyshape.llm.onnx_decoder import OnnxDecoder
from anyshape.llm.sampling import Sampler, Sampling, default_sampling
from anyshape.llm.session import Session, checked_tokens
from anyshape.llm.settings import Settings
from anyshape.llm.template import ChatTemplate, Message
from anyshape.llm.tokenizer import Tokenizer
from anyshape.runtime.errors import checked_integer


def load(
    model: str | os.PathLike[str], quantize: str | None = None, threads: int | None = None
) -> LanguageModel:
    """Compiles a language model, or takes it from the compile cache.

    Args:
        model: a folder, or a name on the Hugging Face hub. It has a safetensors checkpoint of the
            Llama family, or an ONNX decoder from GenAI's builder or optimum.
        quantize: "int8" or "int4", to round the weights. By default none is changed.
        threads: how many threads a step may use; by default, the cores that this process may use.

    Raises:
        CompileError: the model cannot be found, is damaged or is not supported.
    """
    return LanguageModel(find_folder(model), quantize, threads)


class LanguageModel:
    """A compiled decoder with its tokenizer. Any number of threads may use it at once."""

    def __init__(self, folder: Path, quantize: str | None, threads: int | None) -> None:
        self._folder, self._template = folder, ChatTemplate(folder)
        path = folder / "tokenizer.json"
        self._tokenizer = Tokenizer(path) if path.exists() else None
        generation = Settings.read(folder / "generation_config.json")
        genai = Settings.read(folder / "genai_config.json")
        self._sampling = default_sampling(genai.section("search") if genai.values else generation)
        files = generation, genai.section("model"), Settings.read(folder / "config.json")
        self.stop_tokens = self._find_stop_tokens(files)
        """The tokens that end a reply."""
        self._decoder: Decoder = (
            OnnxDecoder(folder, export, quantize, threads)
            if (export := onnx_file(folder))
            else CheckpointDecoder(folder, quantize, threads)
        )
        self._idle = deque[Session](maxlen=1)
        """The session of the last reply, most of which the next turn of a conversation reuses."""

    @property
    def vocabulary_size(self) -> int:
        return self._decoder.vocabulary_size

    @property
    def context_length(self) -> int:
        """The most tokens that a session can hold."""
        return self._decoder.context_length

    @property
    def compiled(self) -> anyshape.Model:
        """The native model that a session calls."""
        return self._decoder.compiled

    @property
    def tokenizer(self) -> Tokenizer:
        if self._tokenizer is None:
            raise anyshape.CompileError(f"{self._folder} has no tokenizer.json, which text needs")
        return self._tokenizer

    def session(self) -> Session:
        """Starts an empty sequence."""
        return Session(self._decoder)

    def generate(
        self,
        prompt: str | Iterable[int],
        max_new_tokens: int | None = None,
        *,
        session: Session | None = None,
        **sampling: Unpack[Sampling],
    ) -> Iterator[str]:
        """Continues a text, piece by piece, until a stop token.

        If the context is full before that, the reply ends there with a `UserWarning`.

        Args:
            prompt: a text, or its tokens.
            max_new_tokens: stops it sooner.
            session: is reused as far as it agrees with the prompt. By default, that of the last
                call is.
            sampling: `temperature`, `top_k`, `top_p`, `min_p`, `repetition_penalty` and `seed`.

        Raises:
            InputError: the prompt is empty or beyond the context, or an option is wrong.
        """
        tokens = self.tokenizer.encode(prompt) if isinstance(prompt, str) else prompt
        tokens = checked_tokens(self._decoder, tokens)
        return self.tokenizer.stream(self._reply(tokens, max_new_tokens, session, sampling), tokens)

    def chat(
        self,
        messages: Iterable[Message],
        max_new_tokens: int | None = None,
        *,
        session: Session | None = None,
        variables: Mapping[str, Any] | None = None,
        **sampling: Unpack[Sampling],
    ) -> Iterator[str]:
        """Gives the next reply of a conversation, piece by piece. It is otherwise as `generate`.

        Args:
            messages: all of them so far, each with a "role" and a "content".
            variables: for the chat template, such as `tools` or `enable_thinking`.
        """
        text = self._template.render(messages, variables)
        # The template writes the special tokens itself.
        tokens = checked_tokens(
            self._decoder, self.tokenizer.encode(text, add_special_tokens=False)
        )
        return self.tokenizer.stream(self._reply(tokens, max_new_tokens, session, sampling))

    def _reply(
        self, prompt: list[int], limit: int | None, session: Session | None, sampling: Sampling
    ) -> Iterator[int]:
        """Checks the options at once, and draws each token only when it is asked for."""
        sampler = Sampler(self._sampling, **sampling)
        if limit is not None:
            limit = checked_integer("max_new_tokens", limit, 0, error=anyshape.InputError)
        is_ours = isinstance(session, Session) and session.decoder is self._decoder
        if session is not None and not is_ours:
            raise anyshape.InputError("the session must come from this model's session()")
        return self._draw(session, prompt, limit, sampler)

    def _draw(
        self, given: Session | None, prompt: list[int], limit: int | None, sampler: Sampler
    ) -> Iterator[int]:
        # The last token is never fed, so it needs no room.
        room = self.context_length - len(prompt) + 1
        count = room if limit is None else min(room, limit)
        tokens = list(prompt)
        with nullcontext(given) if given is not None else self._idle_session() as session:
            for _ in range(count):
                # The caller may have used the session for something else since the last piece.
                is_next = list(session.tokens) == tokens[:-1]
                logits = session.feed(tokens[-1:]) if is_next else session.replace(tokens)
                if (token := sampler(logits, tokens)) in self.stop_tokens:
                    return
                tokens.append(token)
                yield token
        if count != limit:
            warnings.warn(
                f"the reply was cut short: the context holds {self.context_length} tokens, and the"
                f" prompt has {len(prompt)}",
                stacklevel=3,
            )

    @contextmanager
    def _idle_session(self) -> Generator[Session]:
        """Borrows the session of the last reply, or starts one if another reply has it."""
        try:
            session = self._idle.pop()
        except IndexError:
            session = self.session()
        try:
            yield session
        finally:
            self._idle.append(session)

    def _find_stop_tokens(self, files: Iterable[Settings]) -> frozenset[int]:
        tokens = {token for settings in files for token in settings.tokens("eos_token_id")}
        text = self._template.special_tokens.get("eos_token")
        if self._tokenizer and text and (token := self._tokenizer.token(text)) is not None:
            tokens.add(token)
        return frozenset(tokens)

    def __repr__(self) -> str:
        return f"<anyshape.llm.LanguageModel of {self._folder}>"
