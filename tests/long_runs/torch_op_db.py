"""Runs torch's own op tests, in f32 on the CPU and with symbolic sizes.

    python -m tests.long_runs.torch_op_db                    # the entries that have no result yet
    python -m tests.long_runs.torch_op_db --again wrong refused
    python -m tests.long_runs.torch_op_db --only '^nn.functional.conv' --samples 20
    python -m tests.long_runs.torch_op_db --table docs/torch-ops.md

It needs torch and expecttest. Results are kept in a file as they come, so a run can be resumed. It
fails if an entry is wrong or has crashed.
"""

import argparse
import gc
import json
import logging
import os
import re
import signal
import sys
import textwrap
import traceback
from collections import defaultdict
from pathlib import Path

import torch
from tests.helpers.torch_ops import SAMPLES, entries, run_entry

STATUSES = {
    "passed": "Every sample agrees with eager.",
    "shapes only": "The op is random or leaves memory undefined. Shapes and types agree.",
    "refused": "`anyshape.compile` names what it does not support.",
    "not exported": "`torch.export` itself refuses the samples.",
    "wrong": "A result differs, or a sample is refused at the call.",
    "crashed": "Any other exception, a signal or a timeout.",
}
_CPU_SECONDS = 120
_ENTRIES_IN_A_PROCESS = 100
"""torch's caches of symbolic sizes grow with each."""


def read(path):
    lines = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
    return {name: (status, detail) for name, status, detail in map(json.loads, lines)}


def record(path, name, status, detail):
    with path.open("a", encoding="utf-8") as file:
        print(json.dumps([name, status, detail]), file=file)
    print(f"{name}: {status} {detail}", flush=True)


def work(names, options, progress):
    for name in names:
        signal.setitimer(signal.ITIMER_PROF, _CPU_SECONDS)
        try:
            outcome = run_entry(name, options.samples, options.seed)
        except Exception:
            outcome = "crashed", traceback.format_exc(limit=-3)
        record(options.results, name, *outcome)
        os.write(progress, b".")


def run(names, options):
    """Runs the entries in forked processes, so that torch is imported once and a crash ends one."""
    while names:
        reading, writing = os.pipe()
        if (child := os.fork()) == 0:
            try:
                work(names[:_ENTRIES_IN_A_PROCESS], options, writing)
                os._exit(0)
            finally:
                os._exit(1)
        os.close(writing)
        with os.fdopen(reading, "rb") as pipe:
            names = names[len(pipe.read()) :]
        if (code := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])) and names:
            record(options.results, names.pop(0), "crashed", f"the process ended with {code}")


def table(results, samples):
    groups = defaultdict(list)
    for name, (status, _) in sorted(results.items()):
        groups[status].append(name)
    resized = sum(result == ("passed", "other sizes too") for result in results.values())
    method = (
        f"torch {torch.__version__.partition('+')[0]} has {len(entries())} entries in `op_db` that"
        f" run in f32 on a CPU. For each, up to {samples} of its samples are drawn with a fixed"
        " seed and exported as one program, with `Dim.AUTO` on every axis. Each size above 1 is"
        " a symbol, unless torch's own tracing fixes it. Floats must be within 1e-4 of eager's,"
        " relatively, plus 2e-5 of the result's median size or of 1. The same model is then"
        " called with each symbolic size one larger, and must agree again if both it and eager take"
        f" those sizes. Of the entries that pass, {resized} ran at such other sizes too."
    )
    command = "python -m tests.long_runs.torch_op_db --table docs/torch-ops.md"
    lines = ["# PyTorch's op tests", "", f"`{command}` writes this page.", ""]
    lines += [
        textwrap.fill(method, 100),
        "",
        "| Result | Entries | Share | Meaning |",
        "|---|--:|--:|---|",
    ]
    for status, meaning in STATUSES.items():
        count = len(groups[status])
        lines.append(
            f"| {status.capitalize()} | {count} | {count / len(results):.1%} | {meaning} |"
        )
    for status in (status for status in STATUSES if groups[status]):
        names = ", ".join(f"`{name}`" for name in groups[status])
        lines += ["", f"## {status.capitalize()}", "", textwrap.fill(names, 100)]
    return "\n".join(lines) + "\n"


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--results", type=Path, default=Path("build/torch-ops.jsonl"))
    parser.add_argument("--only", metavar="REGEX", help="run these entries, even if they have run")
    parser.add_argument("--again", nargs="+", default=[], choices=STATUSES, help="rerun these too")
    parser.add_argument("--samples", type=int, default=SAMPLES, help="of each entry")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--table", type=Path, metavar="FILE", help="write the results as Markdown")
    options = parser.parse_args()
    options.results.parent.mkdir(parents=True, exist_ok=True)
    # A child of a process whose OpenMP threads have started would hang.
    torch.set_num_threads(1)
    logging.disable()
    known = read(options.results)
    if options.only:
        names = [name for name in entries() if re.search(options.only, name)]
    else:
        names = [name for name in entries() if name not in known or known[name][0] in options.again]
    if names:
        run_entry("neg", 1)  # The children then share all that is imported on first use.
        gc.freeze()
        run(names, options)
    results = {name: result for name, result in read(options.results).items() if name in entries()}
    counts = {x: sum(status == x for status, _ in results.values()) for x in STATUSES}
    print(
        ", ".join(f"{count} {status}" for status, count in counts.items()), f"of {len(entries())}"
    )
    if options.table:
        options.table.write_text(table(results, options.samples), encoding="utf-8")
    sys.exit(bool(counts["wrong"] or counts["crashed"]))


if __name__ == "__main__":
    main()
