"""Decodes SmolLM2 beside ONNX Runtime GenAI and llama.cpp.

    python benchmarks/llm.py speed --sizes 135M 360M --threads 1 2
    python benchmarks/llm.py divergence
    python benchmarks/llm.py start-up

It needs what optimized.py and gguf_files.py need. `pip install llama-cpp-python` compiles
llama.cpp for this processor, without which it is no peer.
"""

import argparse
import re
import statistics
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from engines import ENGINES, Engine, load
from fresh import in_fresh_process
from optimized import smollm_folder

from anyshape import llm

Cells = list[str]

PROMPTS = 128, 1024
REPLY = 32
PASSAGE = 256
TOPICS = "assignment", "exceptions", "execmodel", "import", "objects", "function", "class", "try"
"""Passages of Python's language reference, which is real text that every installation has."""

CONTESTS = {
    "anyshape int4": "GenAI|llama.cpp Q4_0",
    "anyshape on GenAI's int4": "GenAI",
    "anyshape bf16": "llama.cpp f16",
}
"""Each of ours is held against the fastest of the peers whose names start like this."""


def passages(size: str) -> list[list[int]]:
    tokenizer = llm.Tokenizer(smollm_folder(size) / "tokenizer.json")
    return [tokenizer.encode(" ".join(topics[topic].split()))[:PASSAGE] for topic in TOPICS]


def rates(engine: Engine, prompt: list[int]) -> tuple[float, float]:
    """Gives the tokens a second of the prompt, and then of a greedy reply."""
    time.sleep(0.15)  # The last engine's threads go to sleep.
    start = time.perf_counter()
    logits = engine.start(prompt)
    middle = time.perf_counter()
    for _ in range(REPLY):
        logits = engine.feed(int(logits.argmax()))
    return len(prompt) / (middle - start), REPLY / (time.perf_counter() - middle)


def speed(names: list[str], size: str, options: argparse.Namespace) -> Iterator[Cells]:
    text = [token for passage in passages(size) for token in passage]
    for threads in options.threads:
        engines = {name: load(name, size, threads) for name in names}
        for engine in engines.values():
            rates(engine, text[: PROMPTS[0]])
        for length in options.prompts:
            rounds = [
                [rates(engine, text[:length]) for engine in engines.values()]
                for _ in range(options.rounds)
            ]
            medians = dict(zip(names, np.median(rounds, axis=0), strict=True))
            for name, ours in medians.items():
                peers = [medians[peer] for peer in names if re.match(CONTESTS.get(name, "$"), peer)]
                ratios = [f"{x:.2f}" for x in ours / np.max(peers, axis=0)] if peers else ["", ""]
                yield [name, str(threads), str(length), *(f"{x:.1f}" for x in ours), *ratios]


def log_probabilities(engine: Engine, tokens: Sequence[int]) -> np.ndarray:
    logits = np.array([engine.start([tokens[0]]), *map(engine.feed, tokens[1:])], np.float64)
    logits -= logits.max(axis=1, keepdims=True)
    return logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))


def divergence(names: list[str], size: str, options: argparse.Namespace) -> Iterator[Cells]:
    """The reference is our unquantised model, which the tests hold to transformers' f32."""
    threads, texts = max(options.threads), passages(size)
    exact = load("anyshape bf16", size, threads)
    expected = [log_probabilities(exact, text) for text in texts]
    for name in (name for name in names if name != "anyshape bf16"):
        engine = load(name, size, threads)
        pairs = [
            (p, log_probabilities(engine, text)) for p, text in zip(expected, texts, strict=True)
        ]
        mean = np.mean([(np.exp(p) * (p - q)).sum(axis=1) for p, q in pairs])
        same = np.mean([p.argmax(axis=1) == q.argmax(axis=1) for p, q in pairs])
        yield [name, f"{mean:.4f}", f"{same:.1%}"]


def start_up(names: list[str], size: str, options: argparse.Namespace) -> Iterator[Cells]:
    for name in names:
        files, _ = ENGINES[name]
        with tempfile.TemporaryDirectory() as cache:
            cold, *warm = (
                in_fresh_process(name, files(size), max(options.threads), Path(cache))
                for _ in range(1 + options.rounds)
            )
        seconds = statistics.median(cost.seconds for cost in warm)
        peaks = cold.peak_bytes, max(cost.peak_bytes for cost in warm)
        yield [name, f"{cold.seconds:.1f}", f"{seconds:.2f}", *(f"{x / 2**20:.0f}" for x in peaks)]


TABLES = {
    "speed": (
        speed,
        ["Threads", "Prompt", "Prefill/s", "Decode/s", "Prefill ratio", "Decode ratio"],
    ),
    "divergence": (divergence, ["Mean KL divergence", "Same likeliest token"]),
    "start-up": (start_up, ["Cold, s", "Again, s", "Cold peak, MiB", "Peak again, MiB"]),
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("table", choices=TABLES)
    parser.add_argument("--only", default="", help="a regular expression for the engines to run")
    parser.add_argument("--sizes", nargs="+", default=["135M"], choices=["135M", "360M"])
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--prompts", type=int, nargs="+", default=PROMPTS)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    names = [name for name in ENGINES if re.search(options.only, name)]
    rows, columns = TABLES[options.table]
    print(f"| Size | Engine | {' | '.join(columns)} |\n{'|---' * (2 + len(columns))}|")
    for size in options.sizes:
        for cells in rows(names, size, options):
            print(f"| {size} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
