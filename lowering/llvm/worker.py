"""A thread on which LLVM works while Python goes on with the compile."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from math import isclose
from queue import SimpleQueue

from anyshape.runtime.cores import usable_cores
from anyshape.runtime.user_threads import OWN_PREFIX, is_only_user_thread

_SWITCH_SECONDS = 0.0002
"""The thread waits for the interpreter after each call of LLVM, by default for 5 ms.

The setting is the whole process's, so it is left alone if the user has other threads.
"""
_LLVM_STACK = 8 << 20


class Worker:
    """Runs jobs in order on one thread, since llvmlite takes one call at a time.

    A job gains from it only while it is inside LLVM. Without a second core there is no thread.
    """

    def __init__(self) -> None:
        self._jobs: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        self._thread: threading.Thread | None = None
        self._error: BaseException | None = None
        self._is_abandoned = False
        self._is_done = threading.Event()
        self._interval: float | None = None

    @property
    def is_running(self) -> bool:
        return self._thread is not None and self._thread.is_alive()

    def submit(self, job: Callable[[], object]) -> None:
        if self._thread is None:
            self._start()
        if self.is_running:
            self._jobs.put(job)
        else:
            job()

    def finish(self) -> None:
        """Waits for all the jobs, and raises what one of them raised."""
        self._join()
        if self._error is not None:
            raise self._error

    def abandon(self) -> None:
        """Drops the jobs that have not begun, and waits for the one that has."""
        self._is_abandoned = True
        self._join()

    def _start(self) -> None:
        self._thread = threading.Thread(target=self._work, name=f"{OWN_PREFIX}llvm", daemon=True)
        if usable_cores() < 2 or 0 < _stack_size() < _LLVM_STACK:
            return
        if is_only_user_thread() and (interval := sys.getswitchinterval()) > _SWITCH_SECONDS:
            self._interval = interval
            sys.setswitchinterval(_SWITCH_SECONDS)
        with suppress(RuntimeError):
            self._thread.start()

    def _join(self) -> None:
        self._jobs.put(None)
        # The user's own code, such as an extension's pass, may have set another since.
        if self._interval is not None and isclose(sys.getswitchinterval(), _SWITCH_SECONDS):
            # Python cuts off what is less than a microsecond, even if it is a rounding error.
            sys.setswitchinterval(self._interval + 1e-7)
        self._interval = None
        if self._thread is not None and self._thread.is_alive():
            # Before Python 3.13, Ctrl-C in `join` marks a thread as ended while it still runs.
            self._is_done.wait()
            self._thread.join()

    def _work(self) -> None:
        while (job := self._jobs.get()) is not None:
            if not self._is_abandoned and self._error is None:
                try:
                    job()
                except BaseException as error:
                    self._error = error
        self._is_done.set()


def _stack_size() -> int:
    """Gives the size of new threads' stacks. Asking for it resets it, so it is set again."""
    size = threading.stack_size()
    threading.stack_size(size)
    return size
