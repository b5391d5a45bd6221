"""Checks the random programs of a range of seeds: `python -m tests.long_runs.fuzz 0 5000`.

Each is compiled once with guard pages, and run at eight sets of sizes. A failure is shrunk, tried
without the optimisations, and printed as ONNX text. The exit status is 1 if there was any.
"""

import argparse
import sys
from contextlib import closing, suppress
from dataclasses import replace

from tests.helpers.fuzzing.checking import VARIANTS, Worker, settings_for
from tests.helpers.fuzzing.motifs import random_case
from tests.helpers.fuzzing.shrinking import as_text, shrunk


def report(seed, worker, shrinks=True, variant=None):
    """What is wrong with that seed's program, or None."""
    case = random_case(seed)
    for setting in settings_for(seed, variant):
        if fault := worker.fault_in(case, setting):
            break
    else:
        return None

    def still_fails(smaller):
        nonlocal fault
        found = worker.fault_in(smaller, setting)
        fault = found if found and found.kind == fault.kind else fault
        return fault is found

    case = shrunk(case, still_fails) if shrinks else case
    plain = worker.fault_in(case, replace(setting, target="cpu", optimizes=False))
    return (
        f"seed {seed}: {fault.kind} with {setting}\n{fault.detail}\n"
        f"On the CPU without optimisations: {plain.kind if plain else 'right'}\n{as_text(case)}"
    )


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("stop", type=int, nargs="?", help="the seed to stop before")
    parser.add_argument("--no-shrink", action="store_true", help="print failures as they are")
    parser.add_argument("--variant", choices=VARIANTS, help="compile each program only that way")
    options = parser.parse_args(arguments)
    done, failed = options.first, []

    def summary():
        return f"seeds {options.first} to {done}: {done - options.first} programs, failed: {failed}"

    with closing(Worker()) as worker, suppress(KeyboardInterrupt):
        for seed in range(options.first, options.stop or options.first + 1):
            if text := report(seed, worker, not options.no_shrink, options.variant):
                failed.append(seed)
                print(text, flush=True)
            if (done := seed + 1) % 100 == 0:
                print(summary(), file=sys.stderr)
    print(summary())
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
