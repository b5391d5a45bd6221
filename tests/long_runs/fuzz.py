"""Checks the random programs of a range of seeds: `python -m tests.long_runs.fuzz 0 5000 --jobs 2`.

A seed gives one program, of one of the kinds in `KINDS`, which is compiled with guard pages. A
failure is printed, and one in ONNX is shrunk first. The exit status is 1 if there was any.
"""

import argparse
import sys
import traceback
import zlib
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from queue import SimpleQueue

from tests.helpers.fuzzing import motifs
from tests.helpers.fuzzing.checking import VARIANTS, Worker, fault_in_session, settings_for
from tests.helpers.fuzzing.sessions import random_session
from tests.helpers.fuzzing.shrinking import as_text, shrunk
from tests.long_runs import fuzz_te


def _onnx(make, seed, worker, shrinks, variant, **changes):
    case = make(seed)
    for setting in (replace(each, **changes) for each in settings_for(seed, variant)):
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
        f"{fault.kind} with {setting}, quantize={case.quantize}\n{fault.detail}\n"
        f"On the CPU without optimisations: {plain.kind if plain else 'right'}\n{as_text(case)}"
    )


def _round_trip(seed, worker, shrinks, variant):
    makers = [motifs.random_case] * 6 + [motifs.fused_case, motifs.quantized_case]
    return _onnx(makers[seed % len(makers)], seed, worker, shrinks, variant, through_linalg=True)


def _state(seed, worker, *_):
    session, setting = random_session(seed), settings_for(seed)[0]
    # Guard pages copy the buffers, which would hide what a failed call wrote in place.
    setting = replace(setting, guard="") if seed % 2 else setting
    if fault := worker.call(fault_in_session, session, setting, seed):
        program = f"state={session.state}\n{as_text(session.case)}"
        return f"{fault.kind} with {setting}\n{fault.detail}\n{program}"
    return None


def _by_seed(check, seed, worker, *_):
    fault = worker.call(check, seed)
    return fault and f"{fault.kind}\n{fault.detail}"


def _torch_fault(seed):
    # torch takes seconds to import, so only a worker that needs it does so.
    from tests.helpers.fuzzing.torch_modules import fault_in

    return fault_in(seed)


KINDS = {
    "onnx": (partial(_onnx, motifs.random_case), 47),
    "fused": (partial(_onnx, motifs.fused_case), 8),
    "signals": (partial(_onnx, motifs.signal_case), 5),
    "products": (partial(_onnx, motifs.product_case), 6),
    "quantized": (partial(_onnx, motifs.quantized_case), 14),
    "state": (_state, 6),
    "linalg": (_round_trip, 8),
    "te": (partial(_by_seed, fuzz_te.fault_in), 3),
    "torch": (partial(_by_seed, _torch_fault), 3),
}
"""Each with its share of the seeds."""


def kind_of(seed):
    weighted = [kind for kind, (_, share) in KINDS.items() for _ in range(share)]
    kind = weighted[zlib.crc32(str(seed).encode()) % len(weighted)]
    return "onnx" if kind == "torch" and not find_spec("torch") else kind


def report(seed, worker, shrinks=True, variant=None, kind=None):
    """What is wrong with that seed's program, or None."""
    kind = kind or kind_of(seed)
    try:
        text = KINDS[kind][0](seed, worker, shrinks, variant)
    except Exception:
        text = f"the generator or the oracle failed\n{traceback.format_exc(-6)}"
    return text and f"--kind {kind}, seed {seed}: {text}"


def _reports(options):
    """Yields each seed with its kind, its report and the CPU time of its checks."""
    idle, workers = SimpleQueue(), [Worker() for _ in range(options.jobs)]
    for worker in workers:
        idle.put(worker)

    def check(seed):
        worker, kinds = idle.get(), options.kind
        kind, before = kinds[seed % len(kinds)] if kinds else kind_of(seed), worker.seconds
        try:
            text = report(seed, worker, not options.no_shrink, options.variant, kind)
            return seed, kind, text, worker.seconds - before
        finally:
            idle.put(worker)

    threads = ThreadPoolExecutor(options.jobs)
    try:
        yield from threads.map(check, range(options.first, options.stop or options.first + 1))
    finally:
        threads.shutdown(cancel_futures=True)
        for worker in workers:
            worker.close()


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("stop", type=int, nargs="?", help="the seed to stop before")
    parser.add_argument("--jobs", type=int, default=1, help="how many processes")
    parser.add_argument("--kind", action="append", choices=KINDS, help="only this kind")
    parser.add_argument("--no-shrink", action="store_true", help="print failures as they are")
    parser.add_argument("--variant", choices=VARIANTS, help="compile ONNX programs only that way")
    options = parser.parse_args(arguments)
    programs, faults, seconds, failed = Counter(), Counter(), Counter(), []

    def summary():
        done = programs.total()
        return f"seeds {options.first} to {options.first + done}: {done} programs, failed: {failed}"

    with suppress(KeyboardInterrupt):
        for seed, kind, text, spent in _reports(options):
            programs[kind] += 1
            seconds[kind] += spent
            if text:
                faults[kind] += 1
                failed.append(seed)
                print(text, flush=True)
            if programs.total() % 100 == 0:
                print(summary(), file=sys.stderr)
    print(f"{'':10} {'programs':>9} {'faults':>9} {'CPU, s':>9}")
    for kind in filter(programs.get, KINDS):
        print(f"{kind:10} {programs[kind]:9,} {faults[kind]:9,} {seconds[kind]:9,.0f}")
    print(summary())
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
