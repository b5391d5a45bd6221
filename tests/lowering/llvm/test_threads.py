"""The thread pool, and many callers at once. tests/long_runs/stress.py runs the long versions."""

import ctypes
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from tests.helpers.memory_use import needs_mallinfo
from tests.long_runs import stress

from anyshape.lowering.llvm.module import object_code
from anyshape.lowering.llvm.thread_pool import Pool, pool_module
from anyshape.lowering.target import Target
from anyshape.runtime.abi import POOL_START, POOL_STOP
from anyshape.runtime.jit import link


def thread_ids():
    return stress.thread_ids() if sys.platform == "linux" else set()


Task = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
Run = ctypes.CFUNCTYPE(None, ctypes.c_void_p, Task, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.01)
    return condition()


@pytest.fixture
def pool():
    """A function that runs a job on five threads, and the ids of the four workers."""
    target, record = Target.host(), Pool()
    library = link(object_code(str(pool_module(target)), target), [POOL_START, POOL_STOP])
    address, before = ctypes.addressof(record), thread_ids()
    ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(library[POOL_START])(address, 5)
    workers = thread_ids() - before
    yield lambda task, *job: Run(record.run)(address, Task(task), None, *job), workers
    ctypes.CFUNCTYPE(None, ctypes.c_void_p)(library[POOL_STOP])(address)
    assert eventually(lambda: workers.isdisjoint(thread_ids()))


def test_each_item_of_a_job_is_run_once(pool):
    run, _ = pool
    for count in (0, 1, 2, 3, 4, 5, 6, 7, 11, 79, 80, 81, 1000):
        for grain in (1, 2, 7, 500):
            ranges = []
            run(lambda _, *ends, to=ranges: to.append(range(*ends)), count, grain)
            assert sorted(i for part in ranges for i in part) == list(range(count))
            assert len(ranges) == 1 or count >= 2 * grain


def test_a_stalled_threads_chunks_are_taken_by_the_others(pool):
    run, _ = pool
    done, saw_the_rest = np.zeros(80, bool), []

    def task(_, begin, end):
        if begin == 0 < end:  # A caller that waits is given empty ranges.
            saw_the_rest.append(eventually(done[end:].all))
        done[begin:end] = True

    run(task, 80, 1)
    assert saw_the_rest == [True]


def test_idle_workers_sleep(pool):
    run, workers = pool
    run(lambda *_: None, 100, 1)

    def states():
        stats = (Path(f"/proc/self/task/{worker}/stat").read_text() for worker in workers)
        return [stat.rpartition(")")[2].split()[0] for stat in stats]

    def is_quiet():
        before = time.process_time()
        time.sleep(0.2)
        return time.process_time() - before < 0.02

    assert eventually((lambda: states() == ["S"] * 4) if sys.platform == "linux" else is_quiet)


@needs_mallinfo
def test_eight_callers_get_right_results_in_flat_memory():
    used = stress.call_from_threads(2400)
    # Until eight calls have been under way at once, there are arenas still to be made.
    assert used[-1] - used[0] < 8 * stress.MEGABYTE


@needs_mallinfo
def test_dropped_models_leave_nothing_behind():
    threads, resident = stress.compile_and_drop(6)
    assert threads <= 0
    assert resident < 2 * stress.MEGABYTE
