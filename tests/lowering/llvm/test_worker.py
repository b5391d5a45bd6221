"""The thread for LLVM leaves the process as it found it, and never outlives a compile."""

import signal
import sys
import threading
import time

import pytest

from anyshape.lowering.llvm import worker
from anyshape.runtime import user_threads


@pytest.fixture(autouse=True)
def two_cores(monkeypatch):
    monkeypatch.setattr(worker, "usable_cores", lambda: 2)
    interval = sys.getswitchinterval()
    yield
    sys.setswitchinterval(interval)


def interval_in_a_job():
    jobs, seen, has_run = worker.Worker(), [], threading.Event()
    jobs.submit(lambda: (seen.append(sys.getswitchinterval()), has_run.set()))
    has_run.wait()
    jobs.finish()
    return seen[0]


def test_another_thread_never_sees_a_shorter_switch_interval():
    before, stop = sys.getswitchinterval(), threading.Event()
    other = threading.Thread(target=stop.wait)
    other.start()
    try:
        assert interval_in_a_job() == before
    finally:
        stop.set()
        other.join()


def test_our_own_threads_do_not_count(monkeypatch):
    stop = threading.Event()
    ours = threading.Thread(target=stop.wait, name="anyshape-test")
    ours.start()
    monkeypatch.setattr(sys, "_current_frames", lambda: {ours.ident: 0, threading.get_ident(): 0})
    is_only = user_threads.is_only_user_thread()
    stop.set()
    ours.join()
    assert is_only


def test_the_interval_is_restored_exactly_unless_the_user_set_another(monkeypatch):
    monkeypatch.setattr(worker, "is_only_user_thread", lambda: True)
    for microseconds in range(1000, 1030):
        sys.setswitchinterval(microseconds / 1e6)
        before = sys.getswitchinterval()
        assert interval_in_a_job() < before == sys.getswitchinterval()
    jobs = worker.Worker()
    jobs.submit(lambda: None)
    sys.setswitchinterval(0.5)
    jobs.finish()
    assert sys.getswitchinterval() == 0.5


@pytest.mark.parametrize(("size", "has_thread"), [(1 << 20, False), (16 << 20, True)])
def test_the_stack_size_of_new_threads_is_kept(size, has_thread):
    before, jobs = threading.stack_size(size), worker.Worker()
    jobs.submit(lambda: None)
    is_running = jobs.is_running
    jobs.finish()
    assert (threading.stack_size(before), is_running) == (size, has_thread)


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs signals for one thread")
def test_after_ctrl_c_the_job_that_has_begun_is_waited_for():
    jobs, steps, caller, may_start = worker.Worker(), [], threading.get_ident(), threading.Event()

    def interrupted():
        may_start.wait()
        time.sleep(0.1)
        signal.pthread_kill(caller, signal.SIGINT)
        time.sleep(0.2)
        steps.append("begun")

    jobs.submit(interrupted)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            may_start.set()
            jobs.finish()
    finally:
        signal.signal(signal.SIGINT, handler)
    jobs.abandon()
    assert steps == ["begun"]
