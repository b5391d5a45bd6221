"""Times anyshape and ONNX Runtime on one model, interleaved, after checking that they agree.

python benchmarks/against_onnxruntime.py
python benchmarks/against_onnxruntime.py --shapes 1x128 --threads 2
"""

import argparse
import statistics
import time

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from turns import one_turn

import anyshape

TOLERANCE = 1e-4
SETTLE_SECONDS = 0.15
"""Long enough for one runtime's spinning threads to sleep before the other is timed."""


def encoder_inputs(batch: int, length: int) -> dict[str, np.ndarray]:
    ids = np.random.default_rng(0).integers(1000, 30000, (batch, length))
    return {
        "input_ids": ids,
        "attention_mask": np.ones_like(ids),
        "token_type_ids": np.zeros_like(ids),
    }


def compare(path: str, threads: int, shapes: list[tuple[int, ...]], turns: int) -> None:
    start = time.perf_counter()
    ours = anyshape.compile(path, threads=threads, cache=False)
    print(f"\n{threads} thread(s); compiled in {time.perf_counter() - start:.1f} s\n")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    theirs = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])

    print("| Shape | Largest difference | anyshape, ms | ONNX Runtime, ms | Speed ratio |")
    print("|---|---|---|---|---|")
    for shape in shapes:
        feeds = encoder_inputs(*shape)
        calls = [
            lambda model=model, feeds=feeds: model.run(None, feeds) for model in (ours, theirs)
        ]
        got, expected = (call()[0] for call in calls)
        difference = np.abs(got - expected).max() if got.shape == expected.shape else np.inf
        if not difference <= TOLERANCE:
            raise SystemExit(f"the results differ by {difference} at {shape}")
        rounds = [[one_turn(call, SETTLE_SECONDS) for call in calls] for _ in range(turns)]
        our_ms, their_ms = (1e3 * statistics.median(column) for column in zip(*rounds, strict=True))
        ratio = statistics.median(peer / own for own, peer in rounds)
        print(f"| {shape} | {difference:.0e} | {our_ms:.2f} | {their_ms:.2f} | {ratio:.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--model", help="a BERT-style encoder; by default MiniLM is downloaded")
    parser.add_argument("--shapes", nargs="+", default=["1x16", "1x128", "8x128", "1x512"])
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--turns", type=int, default=7, help="how often each runtime is timed")
    args = parser.parse_args()
    path = args.model or hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    shapes = [tuple(map(int, shape.split("x"))) for shape in args.shapes]
    print(f"ONNX Runtime {onnxruntime.__version__}. A ratio above 1 means that anyshape is faster.")
    for threads in args.threads:
        compare(path, threads, shapes, args.turns)


if __name__ == "__main__":
    main()
