"""Times models that torch-mlir has lowered to linalg: in anyshape, in IREE, and ours from ONNX.

    python benchmarks/linalg.py
    python benchmarks/linalg.py --only MiniLM --threads 1 2

It needs `pip install iree-base-compiler iree-base-runtime`, whose tools include torch-mlir's
pipelines. Each side's results are first compared with ONNX Runtime's.
"""

import argparse
import re
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import peers
from models import CACHE, Feeds, encoder_feeds, image_feeds, model_path

import anyshape
from anyshape.tools.oracles import error_of, onnx_runtime_session
from anyshape.tools.timing import Method

TOLERANCE = 1e-4
WORKLOADS: dict[str, tuple[str, Feeds]] = {
    "MiniLM (1, 16)": ("minilm", encoder_feeds(1, 16)),
    "MiniLM (1, 128)": ("minilm", encoder_feeds(1, 128)),
    "MiniLM (8, 128)": ("minilm", encoder_feeds(8, 128)),
    "ResNet-50 (1, 224, 224)": ("resnet50", image_feeds(1, 224, 224)),
}
COLUMNS = ("Work", "Threads", "From linalg", "From ONNX", "Ratio", "IREE", "Ratio", "Error")


def linalg_path(name: str) -> Path:
    """Gives the model in linalg on tensors, with its sizes dynamic. It is lowered only once."""
    if not (path := CACHE / f"{name}.mlir").exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        peers.lower_to_linalg(model_path(name), unfinished := path.with_suffix(".partial.mlir"))
        unfinished.replace(path)
    return path


@cache
def runners(name: str, threads: int, with_iree: bool) -> list[peers.Runner]:
    """Inputs have no names in linalg, so they go by ONNX's order."""
    from_onnx = anyshape.compile(model_path(name), threads=threads)
    from_linalg = anyshape.compile(linalg_path(name), threads=threads)
    names = [port.name for port in from_onnx.inputs]

    def run(function: Callable[..., Any], feeds: Feeds) -> list[Any]:
        results = function(*(feeds[name] for name in names))
        return list(results) if isinstance(results, tuple) else [results]

    functions = [from_linalg, from_onnx]
    functions += [peers.iree_function(linalg_path(name), threads)] if with_iree else []
    return [partial(run, function) for function in functions]


def row(title: str, threads: int, options: argparse.Namespace) -> list[str]:
    name, feeds = WORKLOADS[title]
    sides = [partial(run, feeds) for run in runners(name, threads, not options.no_iree)]
    expected = onnx_runtime_session(model_path(name), threads=threads).run(None, feeds)
    errors = [max(map(error_of, side(), expected)) for side in sides]
    if max(errors) > TOLERANCE:
        raise SystemExit(f"{title}: the sides differ from ONNX Runtime by {errors}")
    ours, *others = Method(options.rounds).medians(sides)
    cells = [cell for time in others for cell in (f"{time * 1e3:.1f} ms", f"{time / ours:.2f}")]
    cells += [""] * (4 - len(cells))
    return [title, str(threads), f"{ours * 1e3:.1f} ms", *cells, f"{errors[0]:.0e}"]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--only", default="", help="a regular expression for the rows to run")
    parser.add_argument("--threads", type=int, nargs="+", default=[1])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--no-iree", action="store_true", help="skip IREE's long compile")
    options = parser.parse_args()
    print(f"| {' | '.join(COLUMNS)} |\n{'|---' * len(COLUMNS)}|")
    for threads in options.threads:
        for title in (title for title in WORKLOADS if re.search(options.only, title)):
            print(f"| {' | '.join(row(title, threads, options))} |", flush=True)


if __name__ == "__main__":
    main()
