"""Embeds sentences with MiniLM, compiled once for any batch size and length, and compares them.

    pip install ".[examples]"
    python examples/sentence_similarity.py ["A sentence." "Another one." ...]

The first run downloads the model, 90 MB, from the Hugging Face Hub.
"""

import argparse
import itertools

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import CompiledTokenizer, Padding, Tokenizer, Truncation

import anyshape

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
MAX_TOKENS = 256
SENTENCES = [
    "A cat is asleep on the sofa.",
    "The kitten naps on the couch all afternoon.",
    "The compiler turns the program into machine code.",
    "Source code is translated to native instructions before it runs.",
    "Heavy rain is expected tomorrow.",
]


def embed(model: anyshape.Model, tokenizer: CompiledTokenizer, sentences: list[str]) -> np.ndarray:
    """A unit vector for each sentence: the mean of its tokens' states, without the padding."""
    # Padded only to the longest sentence: no size is fixed.
    encoded = tokenizer.encode_batch(
        sentences, padding=Padding(), truncation=Truncation(MAX_TOKENS)
    )
    mask = np.array([item.attention_mask for item in encoded], np.int64)
    states = model(
        input_ids=np.array([item.ids for item in encoded], np.int64),
        attention_mask=mask,
        token_type_ids=np.array([item.type_ids for item in encoded], np.int64),
    )
    total = (states * mask[..., None]).sum(axis=1)
    return total / np.linalg.norm(total, axis=1, keepdims=True)


def main() -> None:
    parser = argparse.ArgumentParser(description="Prints how alike each pair of sentences is.")
    parser.add_argument("sentences", nargs="*", default=SENTENCES, metavar="SENTENCE")
    sentences = parser.parse_args().sentences
    if len(sentences) < 2:
        parser.error("give two sentences or more")

    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json")).compile()
    model = anyshape.compile(hf_hub_download(REPOSITORY, "onnx/model.onnx"))

    vectors = embed(model, tokenizer, sentences)
    similarity = vectors @ vectors.T
    pairs = itertools.combinations(range(len(sentences)), 2)
    for a, b in sorted(pairs, key=lambda pair: -similarity[pair]):
        print(f"{similarity[a, b]:6.3f}  {sentences[a]}  |  {sentences[b]}")


if __name__ == "__main__":
    main()
