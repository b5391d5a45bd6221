"""Stops calls from another thread."""

from __future__ import annotations

import threading
from collections.abc import Generator
from contextlib import contextmanager

from anyshape.runtime.abi import Context
from anyshape.runtime.errors import Error


class Cancellation:
    """Ends the calls of `Model.run` that were given it, with an `Error`. The models work on."""

    def __init__(self) -> None:
        # A signal handler may call `set` while its own thread holds the lock.
        self._lock, self._is_set = threading.RLock(), False
        self._running: list[Context] = []

    def set(self) -> None:
        """Ends the calls that are running, and refuses new ones until `clear`."""
        with self._lock:
            self._is_set = True
            for context in self._running:
                context.cancel = 1

    def clear(self) -> None:
        self._is_set = False

    def is_set(self) -> bool:
        return self._is_set

    @contextmanager
    def watching(self, context: Context) -> Generator[None]:
        """Lets `set` end the call that the runtime makes with `context` inside the block."""
        with self._lock:
            self._running.append(context)
        try:
            if self._is_set:
                raise Error("the call was cancelled")
            yield
        finally:
            with self._lock:
                self._running.remove(context)
                # The flag may have come after the call's last look, and would end the next call.
                context.cancel = 0
