"""Generates text with a language model: a Llama-family checkpoint, or an ONNX decoder.

    model = llm.load("HuggingFaceTB/SmolLM2-135M-Instruct", quantize="int4")
    for text in model.chat([{"role": "user", "content": "Hello"}]):
        print(text, end="")

Its models are built only from what anyshape makes public.
"""

from anyshape.llm.model import LanguageModel, load
from anyshape.llm.session import Session
from anyshape.llm.tokenizer import Tokenizer

__all__ = ["LanguageModel", "Session", "Tokenizer", "load"]
