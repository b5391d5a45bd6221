"""An ONNX decoder that takes and gives its keys and values, from GenAI's builder or optimum."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

import anyshape
from anyshape.llm.decoders import Cache, Logits
from anyshape.llm.settings import Settings

_INPUTS: dict[str, Callable[[Sequence[int], int], ArrayLike]] = {
    "input_ids": lambda tokens, past: [tokens],
    "attention_mask": lambda tokens, past: np.ones((1, past + len(tokens)), np.int64),
    "position_ids": lambda tokens, past: past + np.arange(len(tokens))[None],
    "use_cache_branch": lambda tokens, past: [past > 0],
}
"""Each input that a decoder may have, from the new tokens and the number of earlier ones."""

_CONTEXT_NAMES = "context_length", "n_positions", "max_position_embeddings", "max_seq_len"
_UNSTATED_CONTEXT = 2048
"""For a model such as BLOOM, which has no table of positions and so states no limit."""

_CACHE_AXIS = 2
"""The cache is `[batch, heads, positions, features]`."""


class OnnxDecoder:
    def __init__(self, folder: Path, path: Path, quantize: str | None, threads: int | None) -> None:
        genai = Settings.read(folder / "genai_config.json").section("model")
        settings = genai if genai.values else Settings.read(folder / "config.json")
        lengths = (settings.integer(name) for name in _CONTEXT_NAMES if name in settings)
        self.context_length = next(lengths, _UNSTATED_CONTEXT)
        self.vocabulary_size = settings.integer("vocab_size")

        def read() -> object:
            # This imports the compiler, which a hit in the compile cache does without.
            from anyshape.llm.last_logits import with_last_logits

            return with_last_logits(path, {"batch_size": 1})

        self.compiled = anyshape.compile(
            anyshape.Deferred(read, "the last logits of one sequence", [path]),
            threads=threads,
            quantize=quantize,
            state={"past_key_values.*": "present.*"},
        )
        self._cache_names = [port.name for port in self.compiled.states]
        self._inputs = [p for p in self.compiled.inputs if p.name not in self._cache_names]
        if unknown := [port.name for port in self._inputs if port.name not in _INPUTS]:
            raise anyshape.CompileError(
                f"{path} has the input {unknown[0]}, but a decoder takes only its cache and"
                f" {', '.join(_INPUTS)}"
            )
        self._no_rows = [_no_rows(port, genai.section("decoder")) for port in self.compiled.states]

    def new_cache(self) -> Cache:
        return [anyshape.State(array, _CACHE_AXIS) for array in self._no_rows]

    def step(self, tokens: Sequence[int], cache: Cache) -> Logits:
        if cache[0].length and any(port.name == "use_cache_branch" for port in self._inputs):
            # That branch was traced with one new token, and may have no causal mask for more.
            for token in tokens[:-1]:
                self._run([token], cache)
            tokens = tokens[-1:]
        return self._run(tokens, cache)

    def _run(self, tokens: Sequence[int], cache: Cache) -> Logits:
        past = cache[0].length
        feeds = {p.name: np.asarray(_INPUTS[p.name](tokens, past), p.dtype) for p in self._inputs}
        logits, *_ = self.compiled.run(
            None, feeds | dict(zip(self._cache_names, cache, strict=True))
        )
        return logits[0, -1].astype(np.float32, copy=False)


def _no_rows(port: Any, decoder: Settings) -> np.ndarray[Any, Any]:
    """Gives an input's empty cache. GenAI's builder leaves the head's size to its settings."""
    match port.shape:
        case (_, int(heads), _, size):
            size = size if isinstance(size, int) else decoder.integer("head_size")
            return np.empty((1, heads, 0, size), port.dtype)
        case _:
            raise anyshape.CompileError(
                f"{port} is not a cache of [batch, heads, positions, features]"
            )
