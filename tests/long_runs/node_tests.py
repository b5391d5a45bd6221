"""Runs ONNX's plain node tests twice: as shipped, and with symbolic dimensions.

    python -m tests.long_runs.node_tests --op MaxPool -v
    python -m tests.long_runs.node_tests --jobs 4 --write-docs
    python -m tests.long_runs.node_tests --write-contrib

The status is 1 if a test that can be passed crashes or gives a wrong value.
"""

import argparse
import json
import multiprocessing
import multiprocessing.connection
import random
import re
import signal
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path

import onnx
from tests.helpers.node_cases import (
    CRASH,
    MODES,
    PASS,
    REFUSED,
    UNPASSABLE,
    VERDICTS,
    plain_cases,
    run_case,
)

from anyshape.frontend.onnx.contrib import SCHEMAS
from anyshape.frontend.onnx.node import CONVERTERS
from anyshape.frontend.onnx.ops import register_families

SECONDS_PER_TEST = 300
SAVE_EVERY = 20
TABLE = Path(__file__).resolve().parents[2] / "docs" / "operators.md"


class Worker:
    """A process that runs one test at a time, so that a test that kills it harms no other."""

    def __init__(self, run):
        self.pipe, theirs = multiprocessing.Pipe()
        context = multiprocessing.get_context("fork")
        self.process = context.Process(target=_serve, args=(theirs, self.pipe, run), daemon=True)
        self.process.start()
        theirs.close()

    def stop(self):
        self.process.kill()
        self.process.join()


def _serve(pipe, other_end, run):
    other_end.close()  # So that the worker ends if the command is killed.
    with suppress(EOFError, ConnectionError):
        while True:
            task = pipe.recv()
            signal.alarm(SECONDS_PER_TEST)
            outcome = run(*task)
            signal.alarm(0)
            pipe.send(outcome)


def outcomes(run, tasks, jobs):
    """Yields each task with what `run` gives for it, or with a crash if its worker dies."""
    waiting, idle, busy = list(reversed(tasks)), [], {}
    while waiting or busy:
        while waiting and len(busy) < jobs:
            worker, task = idle.pop() if idle else Worker(run), waiting.pop()
            worker.pipe.send(task)
            busy[worker.pipe] = worker, task
        for pipe in multiprocessing.connection.wait(list(busy)):
            worker, task = busy.pop(pipe)
            try:
                outcome = pipe.recv()
                idle.append(worker)
            except (EOFError, ConnectionError):
                worker.process.join()
                code = worker.process.exitcode
                cause = signal.Signals(-code).name if code < 0 else f"status {code}"
                outcome = CRASH, f"the worker ended with {cause}"
            yield task, outcome
    for worker in idle:
        worker.stop()


def sample(names, size, seed):
    return sorted(random.Random(seed).sample(sorted(names), min(size, len(names))))


def summary(results):
    rows = [["Mode", *VERDICTS], ["---"] * (1 + len(VERDICTS))]
    for mode in MODES:
        counts = Counter(modes[mode][0] for modes in results.values() if mode in modes)
        rows.append([mode, *(f"{counts[verdict]:,}" for verdict in VERDICTS)])
    return _table(rows)


def operator_page(results):
    """The page says so if it rests on only a part of the tests."""
    results = {name: modes for name, modes in results.items() if len(modes) == len(MODES)}
    cases, everything = [plain_cases()[name] for name in results], len(plain_cases())
    extent = "all" if len(cases) == everything else f"{len(cases):,} of the"
    rows = [["Operator", "Tests", "Pass as shipped", "Pass with symbolic sizes"], ["---"] * 4]
    for op in sorted({case.subject for case in cases}):
        names = [case.name for case in cases if case.subject == op]
        passed = (sum(results[name][mode][0] == PASS for name in names) for mode in MODES)
        rows.append([op, *map(str, (len(names), *passed))])
    unpassable = [["Names", "Tests", "Why"], ["---"] * 3] + [
        [f"`{pattern}`", str(sum(bool(re.search(pattern, case.name)) for case in cases)), why]
        for pattern, why in UNPASSABLE.items()
    ]
    return f"""\
# ONNX operators

The results of {extent} {everything:,} plain node tests of onnx {onnx.__version__}.
`python -m tests.long_runs.node_tests --write-docs` writes this page.
[ONNX models](onnx.md) has the limits.

{summary(results)}

A test is *plain* if its inputs and outputs are bool, integer, f16, f32 or f64 tensors, its nodes
are of the default domain, and it is not about training, Bernoulli, images or optional values.

In the *symbolic* mode each dimension of each input is a symbol of its own. Only these keep their
sizes: 1-D integer inputs, Resize's roi and scales, OneHot's values, NonMaxSuppression's thresholds,
and convolution and recurrent weights.

## Tests that a right result can fail

Those that fail are counted as wrong values.

{_table(unpassable)}

{contrib_section()}## By operator

An expanded test holds an op's function body, and is counted under that op. The tests that do not
pass end in a `CompileError`, but for the wrong values and crashes counted above.

{_table(rows)}
"""


def contrib_section():
    """Lists the ops that no plain node test is about, so it needs no run."""
    register_families()
    tested = {("", case.subject) for case in plain_cases().values()}
    others = sorted(name for _, name in CONVERTERS.keys() - SCHEMAS.keys() - tested)
    rows = [["Domain", "Operators"], ["---"] * 2]
    for domain in sorted({domain for domain, _ in SCHEMAS}, reverse=True):
        names = sorted(name for its_domain, name in SCHEMAS if its_domain == domain)
        rows.append([f"`{domain}`" if domain else "The default, at any opset", ", ".join(names)])
    return f"""\
## ONNX Runtime's operators

These have no node tests, and are tested against ONNX Runtime.
[Fused models](onnx.md#fused-models) and [Quantised models](onnx.md#quantised-models) say more.

{_table(rows)}

## ONNX's operators without a plain test

These work too, the ones on [sequences and optionals](onnx.md#sequences-and-optionals) inside a
graph.

{", ".join(others)}

"""


def write_contrib_section():
    page = TABLE.read_text(encoding="utf-8")
    old = r"(## ONNX Runtime's operators\n.*?)?(?=## By operator\n)"
    page = re.sub(old, lambda _: contrib_section(), page, count=1, flags=re.DOTALL)
    TABLE.write_text(page, encoding="utf-8")


def _table(rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _arguments(arguments):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("-k", metavar="REGEX", default="", help="tests whose names match")
    parser.add_argument(
        "--op", action="append", default=[], help="tests of this op; repeat it, or use commas"
    )
    parser.add_argument("--sample", type=int, metavar="N", help="a random N of the tests")
    parser.add_argument("--seed", type=int, default=0, help="for --sample")
    parser.add_argument("--mode", choices=MODES, help="only this mode")
    parser.add_argument("--jobs", type=int, default=1, help="how many processes")
    parser.add_argument(
        "--results", type=Path, metavar="FILE", help="keep results here; skip what passed before"
    )
    parser.add_argument("-v", "--verbose", action="store_true", help="print reasons in full")
    parser.add_argument("--write-docs", action="store_true", help="write docs/operators.md")
    parser.add_argument(
        "--write-contrib", action="store_true", help="only update its lists of ops without a test"
    )
    args = parser.parse_args(arguments)
    if args.jobs < 1:
        parser.error("--jobs must be at least 1")
    return args


def main(arguments=None):
    args = _arguments(arguments)
    if args.write_contrib:
        write_contrib_section()
        return 0
    cases = plain_cases()
    ops = {op for item in args.op for op in item.split(",")}
    names = [
        name
        for name, case in cases.items()
        if re.search(args.k, name) and (not ops or case.subject in ops)
    ]
    names = sample(names, args.sample, args.seed) if args.sample is not None else names
    if not names:
        sys.exit("no test is selected")
    results = json.loads(args.results.read_text()) if args.results and args.results.exists() else {}
    tasks = [
        (name, mode)
        for name in names
        for mode in ([args.mode] if args.mode else MODES)
        if results.get(name, {}).get(mode, [None])[0] != PASS
    ]
    faults, ended = 0, outcomes(lambda name, mode: run_case(cases[name], mode), tasks, args.jobs)
    for count, ((name, mode), (verdict, reason)) in enumerate(ended, 1):
        results.setdefault(name, {})[mode] = verdict, reason
        faults += verdict not in (PASS, REFUSED) and cases[name].is_passable
        if verdict != PASS:
            gist = reason.strip().splitlines()[-1] if verdict == CRASH else reason
            shown = reason if args.verbose else " ".join(gist.split())[:200]
            print(f"{verdict}: {name} ({mode}): {shown}", flush=True)
        if args.results and (count % SAVE_EVERY == 0 or count == len(tasks)):
            args.results.write_text(json.dumps(results))
    print(summary({name: results[name] for name in names}))
    if args.write_docs:
        TABLE.write_text(operator_page(results), encoding="utf-8")
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main())
