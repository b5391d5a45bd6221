"""Times single ops of every family beside ONNX Runtime, to find where we lose.

    python benchmarks/sweep.py --threads 1 2
    python benchmarks/sweep.py --only 'Pool|Pad'

Each side's results are first compared. sweep_cases.py has the rows.
"""

import argparse
import re
import statistics
import tempfile
from functools import partial
from pathlib import Path

import onnx
from sweep_cases import CASES, Case

import anyshape
from anyshape.tools.oracles import error_of, onnx_runtime_session
from anyshape.tools.timing import Method


def times(case: Case, path: Path, threads: int, rounds: int) -> list[float]:
    """Gives our seconds and ONNX Runtime's."""
    feeds = case.feeds()
    ours = partial(anyshape.compile(path, threads=threads), *feeds.values())
    theirs = partial(onnx_runtime_session(path, threads=threads).run, None, feeds)
    results = ours()
    results = results if isinstance(results, tuple) else (results,)
    if (error := max(map(error_of, results, theirs()))) > case.tolerance:
        raise ValueError(f"the results differ by {error:.1e}")
    settle = Method.settle_seconds if threads > 1 else 0
    return Method(rounds, 0.05, settle).medians([ours, theirs])


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--only", default="", help="a regular expression for families or rows")
    parser.add_argument("--threads", type=int, nargs="+", default=[1])
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    ratios, failures = {threads: list[float]() for threads in options.threads}, 0
    print(
        "| Family | Op | Threads | anyshape, ms | ONNX Runtime, ms | Ratio |\n" + "|---" * 6 + "|"
    )
    with tempfile.TemporaryDirectory() as folder:
        for family, cases in CASES.items():
            for case in (x for x in cases if re.search(options.only, f"{family} {x.name}")):
                onnx.save(case.model(), path := Path(folder, "case.onnx"))
                for threads in options.threads:
                    try:
                        ours, theirs = times(case, path, threads, options.rounds)
                    except Exception as error:  # One row that fails does not end the run.
                        cells, failures = str(error).partition("\n")[0], failures + 1
                    else:
                        ratios[threads].append(theirs / ours)
                        cells = f"{ours * 1e3:.3g} | {theirs * 1e3:.3g} | {theirs / ours:.2f}"
                    print(f"| {family} | {case.name} | {threads} | {cells} |", flush=True)
    for threads, found in ratios.items():
        if found:
            print(
                f"\nWith {threads} thread(s), the geometric mean of {len(found)} rows is"
                f" {statistics.geometric_mean(found):.2f}, and the least is {min(found):.2f}."
            )
    return int(failures > 0)


if __name__ == "__main__":
    raise SystemExit(main())
