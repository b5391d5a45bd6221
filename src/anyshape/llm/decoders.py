"""What a session needs of a compiled model, and how a checkpoint provides it."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

import anyshape
from anyshape.llm.config import read_config
from anyshape.llm.settings import Settings

Logits: TypeAlias = NDArray[np.float32]
Cache: TypeAlias = Sequence[anyshape.State]


class Decoder(Protocol):
    compiled: anyshape.Model
    vocabulary_size: int
    context_length: int

    def new_cache(self) -> Cache: ...

    def step(self, tokens: Sequence[int], cache: Cache) -> Logits:
        """Adds the tokens to the cache, and gives the logits after the last of them."""
        ...


class CheckpointDecoder:
    """A safetensors checkpoint of the Llama family."""

    def __init__(self, folder: Path, quantize: str | None, threads: int | None) -> None:
        config = read_config(Settings.read(folder / "config.json"))
        checkpoint = anyshape.Checkpoint(folder)

        def trace() -> anyshape.Function:
            # This imports the compiler, which a hit in the compile cache does without.
            from anyshape.llm.llama import trace_llama

            return trace_llama(config, checkpoint)

        program = anyshape.Deferred(trace, repr(config), checkpoint.files)
        self.compiled = anyshape.compile(program, threads=threads, quantize=quantize)
        self.vocabulary_size, self.context_length = config.vocabulary_size, config.context_length

    def new_cache(self) -> Cache:
        return [anyshape.State() for _ in self.compiled.states]

    def step(self, tokens: Sequence[int], cache: Cache) -> Logits:
        layers = tuple(zip(cache[::2], cache[1::2], strict=True))
        return self.compiled(np.array(tokens, np.int64), layers)
