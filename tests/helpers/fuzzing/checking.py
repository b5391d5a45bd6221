"""Compiles a case and compares its runs with the oracle's, in a process that may crash."""

import faulthandler
import gc
import multiprocessing
import os
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from unittest import mock

from tests.helpers.fuzzing.graph import RUNS, with_fixed_sizes, with_fixed_values
from tests.helpers.fuzzing.oracle import disagreement, evaluate
from tests.helpers.fuzzing.sessions import first_error
from tests.helpers.gpu_emulator import emulated
from tests.helpers.support import without_passes
from tests.helpers.upstream import linalg_text

import anyshape
from anyshape.lowering.target import Target

_OPTIMIZATIONS = """merge-siblings fold-reshapes fuse-ops fuse-attention recompute-masks
    channels-last winograd pack-weights split-reductions update-in-place plan-memory"""
_MOST_SECONDS = 120


@dataclass(frozen=True)
class Setting:
    guard: str = ""
    cpu: str | None = None
    threads: int = 1
    optimizes: bool = True
    target: str = "cpu"
    through_linalg: bool = False
    """Whether the program is written as upstream MLIR, and that text is what is compiled."""
    fixed_sizes: int | None = None
    """The one run to make, with its sizes given when compiling."""
    fixed_values: int | None = None
    """The one run to make, with its inputs as constants."""


VARIANTS = {
    "unguarded": lambda guarded, run: replace(guarded, guard=""),
    "unoptimized": lambda guarded, run: replace(guarded, optimizes=False),
    "fixed-sizes": lambda guarded, run: replace(guarded, fixed_sizes=run),
    "constants": lambda guarded, run: replace(guarded, fixed_values=run),
    "emulated-gpu": lambda guarded, run: Setting(target="cuda"),
}
"""Other ways to compile a program. Guard pages move the buffers, so one is to go without."""
_VARIANT_PERIOD = 41


def settings_for(seed, variant=None):
    """Guard pages, and for some seeds a variant as well. A variant that is named stands alone."""
    narrow = "x86-64" if seed % 7 == 0 and Target.host().triple.startswith("x86") else None
    guarded = Setting(("end", "start")[seed % 3 == 0], narrow, 3 if seed % 4 == 0 else 1)
    names = [variant] if variant else list(VARIANTS)[seed % _VARIANT_PERIOD :][:1]
    others = [VARIANTS[name](guarded, seed % RUNS) for name in names]
    return others if variant else [guarded, *others]


@dataclass(frozen=True)
class Fault:
    kind: str
    detail: str


def fault_in(case, setting):
    if setting.fixed_sizes is not None:
        case = with_fixed_sizes(case, setting.fixed_sizes)
    if setting.fixed_values is not None:
        case = with_fixed_values(case, setting.fixed_values)
    with emulated() if setting.target == "cuda" else nullcontext():
        return _fault_in(case, setting)


@contextmanager
def compiling(setting):
    """Gives the options of a compile in that setting."""
    # The oracle rounds no computed operand to 16 bits, as a GPU does in products and attention.
    left_out = ["round-operands", *(() if setting.optimizes else _OPTIMIZATIONS.split())]
    with (
        mock.patch("anyshape.lowering.cuda.attention.with_halves", return_value=None),
        mock.patch.dict(os.environ, ANYSHAPE_GUARD=setting.guard),
        without_passes(left_out, setting.target),
    ):
        yield {"threads": setting.threads, "cpu": setting.cpu, "cache": False}


def fault_of(error, where):
    is_ours = isinstance(error, anyshape.Error)
    return Fault(type(error).__name__, f"{where}: {error if is_ours else traceback.format_exc(-4)}")


def fault_in_session(session, setting, seed):
    try:
        with compiling(setting) as options:
            model = anyshape.compile(session.case.model, state=session.state, **options)
        detail = first_error(model, session, seed)
    except Exception as error:
        return fault_of(error, "the session")
    return Fault("wrong result", detail) if detail else None


def _fault_in(case, setting):
    graph, quantize = case.model.graph, case.quantize if setting.target == "cpu" else None
    wanted = [evaluate(graph, feeds) for feeds in case.runs]
    where = "compiling"
    try:
        source = linalg_text(case.model) if setting.through_linalg else case.model
        # Such a loop may call a kernel for each element, and guard pages make each call slow.
        is_serial = setting.through_linalg and "scf.for" in source
        with compiling(replace(setting, guard="") if is_serial else setting) as options:
            model = anyshape.compile(source, setting.target, quantize=quantize, **options)
        results = []
        for feeds in case.runs:
            where = _shapes(feeds)
            results.append(model.run(None, feeds))
    except Exception as error:
        return fault_of(error, where)
    for feeds, got, want in zip(case.runs, results, wanted, strict=True):
        if detail := disagreement(graph, feeds, got, want):
            return Fault("wrong result", f"{_shapes(feeds)}: {detail}")
    return None


def _shapes(feeds):
    return ", ".join(
        f"{name} = {x.tolist()}" if x.size == 1 else f"{name}{list(x.shape)}"
        for name, x in feeds.items()
    )


def _collect_seldom():
    """The collector would take an eighth of each compile."""
    gc.freeze()
    gc.set_threshold(200_000)


def _in_time(check, *arguments):
    faulthandler.dump_traceback_later(_MOST_SECONDS, exit=True)
    try:
        start = time.process_time()
        return check(*arguments), time.process_time() - start
    finally:
        faulthandler.cancel_dump_traceback_later()


class Worker:
    """One process for many cases, and a new one after a crash."""

    def __init__(self):
        self._pool, self.seconds = None, 0.0
        """The CPU time of its checks so far."""

    def fault_in(self, case, setting):
        return self.call(fault_in, case, setting)

    def call(self, check, *arguments):
        """Runs a function that gives a fault or None."""
        if self._pool is None:
            self._pool = ProcessPoolExecutor(
                1, multiprocessing.get_context("spawn"), _collect_seldom
            )
        try:
            fault, seconds = self._pool.submit(_in_time, check, *arguments).result()
        except BrokenProcessPool:
            self.close()
            return Fault("crash", f"the process died, or took over {_MOST_SECONDS} s")
        self.seconds += seconds
        return fault

    def close(self):
        if self._pool:
            self._pool.shutdown()
        self._pool = None
