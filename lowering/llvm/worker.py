"""A thread on which LLVM works while Python goes on with the compile."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue

from anyshape.runtime.cores import usable_cores

_SWITCH_SECONDS = 0.0002
"""The thread waits for the interpreter after each call of LLVM, by default for 5 ms."""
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
        self._thread = threading.Thread(target=self._work, name="anyshape-llvm", daemon=True)
        # Asking for the size also resets it.
        threading.stack_size(stack := threading.stack_size())
        if usable_cores() < 2 or 0 < stack < _LLVM_STACK:
            return
        # Only the compile that shortens the interval restores it.
        if (interval := sys.getswitchinterval()) > 2 * _SWITCH_SECONDS:
            self._interval = interval
            sys.setswitchinterval(_SWITCH_SECONDS)
        with suppress(RuntimeError):
            self._thread.start()

    def _join(self) -> None:
        self._jobs.put(None)
        if self._interval is not None:
            sys.setswitchinterval(self._interval)
            self._interval = None
        if self._thread is not None and self._thread.is_alive():
            self._thread.join()

    def _work(self) -> None:
        while (job := self._jobs.get()) is not None:
            if not self._is_abandoned and self._error is None:
                try:
                    job()
                except BaseException as error:
                    self._error = error
