"""Continues a text with distilgpt2. One compile serves the prompt and every step after it.

    pip install ".[examples]"
    python examples/generate_text.py "$(python benchmarks/models.py distilgpt2)" ["A prompt"]

The model is an export that takes the keys and values of earlier tokens, and gives them back longer.
"""

import argparse
from collections.abc import Iterator
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import anyshape

REPOSITORY = "distilbert/distilgpt2"
PROMPT = "A compiler is a program that"
LAYERS, HEADS, HEAD_SIZE = 6, 12, 64
CACHE = [f"past.{layer}.{part}" for layer in range(LAYERS) for part in ("key", "value")]


def generate(model: Any, prompt: list[int], count: int) -> Iterator[int]:
    """The likeliest next token, again and again. An ONNX Runtime session works here too."""
    tokens, past = prompt, [np.zeros((1, HEADS, 0, HEAD_SIZE), np.float32)] * len(CACHE)
    for _ in range(count):
        feeds = {
            "input_ids": np.array([tokens], np.int64),
            "attention_mask": np.ones((1, past[0].shape[2] + len(tokens)), np.int64),
            **dict(zip(CACHE, past, strict=True)),
        }
        logits, *past = model.run(None, feeds)
        tokens = [int(logits[0, -1].argmax())]
        yield tokens[0]


def main() -> None:
    parser = argparse.ArgumentParser(description="Continues a text with distilgpt2.")
    parser.add_argument("model", help="the exported .onnx file")
    parser.add_argument("prompt", nargs="?", default=PROMPT)
    parser.add_argument("--tokens", type=int, default=40, help="how many to add")
    arguments = parser.parse_args()
    if not arguments.prompt:
        parser.error("the prompt is empty")

    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json")).compile()
    prompt = list(tokenizer.encode(arguments.prompt, padding=None).ids)
    try:
        added = list(generate(anyshape.compile(arguments.model), prompt, arguments.tokens))
    except anyshape.Error as error:
        parser.exit(1, f"{error}\n")
    print(tokenizer.decode(prompt + added))


if __name__ == "__main__":
    main()
