"""Times cold compiles of this checkout and of another, in turns.

    python benchmarks/compile_time.py ../anyshape-before
    python benchmarks/compile_time.py ../anyshape-before --models minilm --rounds 5

Each is a fresh process with no compile cache, timed from its start until `compile` returns.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

from models import NAMES, model_path

MODELS = ("minilm", "resnet50", "mobilenet", "piper")
HERE = Path(__file__).resolve().parents[1]

_COMPILE = """
import json, os, sys, time
import anyshape
anyshape.compile(sys.argv[1], threads=int(sys.argv[2]))
print(json.dumps([time.time(), time.process_time(), anyshape.__file__]), flush=True)
os._exit(0)
"""


def cold_compile(checkout: Path, model: Path, threads: int) -> tuple[float, float]:
    """Gives the seconds on the clock, and those of the processor over all threads."""
    source = checkout / "src"
    # An installed package has its bytecode, so a checkout must be free to write its own.
    settings = {"PYTHONPATH": str(source), "ANYSHAPE_CACHE": "off", "PYTHONDONTWRITEBYTECODE": ""}
    command = [sys.executable, "-P", "-c", _COMPILE, model, str(threads)]
    start = time.time()
    done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{checkout} cannot compile {model}:\n{done.stderr}")
    end, processor, package = json.loads(done.stdout)
    if not Path(package).is_relative_to(source):
        sys.exit(f"{source} has no anyshape; Python found {package}")
    return end - start, processor


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("other", type=Path, help="the root of the checkout to compare with")
    parser.add_argument("--models", nargs="+", choices=NAMES, default=MODELS, metavar="NAME")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=2)
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("there must be at least one round")
    checkouts = arguments.other.resolve(), HERE
    paths = {name: model_path(name) for name in arguments.models}
    for checkout in checkouts:
        # This writes the bytecode, and brings the libraries into the page cache.
        cold_compile(checkout, paths[arguments.models[0]], arguments.threads)

    print("| Model | Other, s | This, s | Ratio | Other, CPU s | This, CPU s |")
    print("|---|---|---|---|---|---|")
    for name, path in paths.items():
        rounds = [
            [time for each in checkouts for time in cold_compile(each, path, arguments.threads)]
            for _ in range(arguments.rounds)
        ]
        other, other_cpu, this, this_cpu = map(statistics.median, zip(*rounds, strict=True))
        figures = other, this, other / this, other_cpu, this_cpu
        print(f"| {name} | {' | '.join(f'{figure:.2f}' for figure in figures)} |", flush=True)


if __name__ == "__main__":
    main()
