"""The engines that decode a language model, behind one interface. Each imports only its own."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Protocol

import numpy as np

CONTEXT = 1280
"""The peers allocate their cache ahead, and this holds the longest prompt with its reply."""


class Engine(Protocol):
    def start(self, prompt: list[int]) -> np.ndarray:
        """Begins a new sequence, and gives the logits that follow the prompt."""
        ...

    def feed(self, token: int) -> np.ndarray: ...


class Anyshape:
    def __init__(self, path: Path, threads: int, quantize: str | None = None) -> None:
        from anyshape import llm

        self.model = llm.load(path, quantize, threads)

    def start(self, prompt: list[int]) -> np.ndarray:
        self.session = self.model.session()
        return self.session.feed(prompt)

    def feed(self, token: int) -> np.ndarray:
        return self.session.feed([token])


class GenAI:
    def __init__(self, path: Path, threads: int) -> None:
        import onnxruntime_genai as genai

        config, options = genai.Config(str(path)), {"intra_op_num_threads": threads}
        config.overlay(json.dumps({"model": {"decoder": {"session_options": options}}}))
        self.model = genai.Model(config)
        search = genai.GeneratorParams(self.model)
        search.set_search_options(max_length=CONTEXT)
        self.new_generator = partial(genai.Generator, self.model, search)

    def start(self, prompt: list[int]) -> np.ndarray:
        self.generator = self.new_generator()
        return self._append(prompt)

    def feed(self, token: int) -> np.ndarray:
        return self._append([token])

    def _append(self, tokens: list[int]) -> np.ndarray:
        self.generator.append_tokens(np.array(tokens, np.int32))
        return self.generator.get_logits()[0, -1]


class LlamaCpp:
    """It uses the C interface, since the Python one wants a vocabulary."""

    def __init__(self, path: Path, threads: int, flash_attention: bool = False) -> None:
        import llama_cpp as llama
        from llama_cpp._logger import set_verbose

        set_verbose(False)
        llama.llama_backend_init()
        model = llama.llama_model_load_from_file(bytes(path), llama.llama_model_default_params())
        options = llama.llama_context_default_params()
        options.n_ctx, options.n_threads, options.n_threads_batch = CONTEXT, threads, threads
        options.flash_attn_type = int(flash_attention)
        self.llama, self.context = llama, llama.llama_init_from_model(model, options)
        self.vocabulary = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(model))

    def start(self, prompt: list[int]) -> np.ndarray:
        self.llama.llama_memory_clear(self.llama.llama_get_memory(self.context), False)
        return self._append(prompt)

    def feed(self, token: int) -> np.ndarray:
        return self._append([token])

    def _append(self, tokens: list[int]) -> np.ndarray:
        array = (self.llama.llama_token * len(tokens))(*tokens)
        if self.llama.llama_decode(self.context, self.llama.llama_batch_get_one(array, len(array))):
            raise RuntimeError("llama.cpp could not decode")
        logits = self.llama.llama_get_logits_ith(self.context, -1)
        return np.ctypeslib.as_array(logits, (self.vocabulary,)).copy()


def _checkpoint(size: str) -> Path:
    from optimized import smollm_folder

    return smollm_folder(size)


def _genai_folder(size: str) -> Path:
    from optimized import optimized_path

    return optimized_path(f"smollm2-{size}-int4").parent


def _gguf(kind: str, size: str) -> Path:
    from gguf_files import gguf_path

    return gguf_path(size, kind)


ENGINES: dict[str, tuple[Callable[[str], Path], Callable[[Path, int], Engine]]] = {
    "anyshape int4": (_checkpoint, partial(Anyshape, quantize="int4")),
    "anyshape int8": (_checkpoint, partial(Anyshape, quantize="int8")),
    "anyshape bf16": (_checkpoint, Anyshape),
    "anyshape on GenAI's int4": (_genai_folder, Anyshape),
    "GenAI int4": (_genai_folder, GenAI),
    "llama.cpp Q4_0": (partial(_gguf, "Q4_0"), LlamaCpp),
    "llama.cpp Q4_0, flash": (partial(_gguf, "Q4_0"), partial(LlamaCpp, flash_attention=True)),
    "llama.cpp f16": (partial(_gguf, "F16"), LlamaCpp),
    "llama.cpp f16, flash": (partial(_gguf, "F16"), partial(LlamaCpp, flash_attention=True)),
}
"""By name: what gives the files for a size of SmolLM2, and what loads them."""


def load(name: str, size: str, threads: int) -> Engine:
    files, engine = ENGINES[name]
    return engine(files(size), threads)
