"""One line on a terminal that says what a long compile is doing, and is wiped when it ends."""

from __future__ import annotations

import os
import shutil
import sys
import threading
import time
from contextlib import suppress

_QUIET_SECONDS = 1.0
_REFRESH_SECONDS = 0.1


class Progress:
    def __init__(self) -> None:
        self._stream, self._stage = sys.stderr, ""
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._show, daemon=True)

    def __call__(self, stage: str) -> None:
        self._stage = stage

    def __enter__(self) -> Progress:
        with suppress(AttributeError, ValueError, RuntimeError):
            if self._stream.isatty() and os.environ.get("TERM") != "dumb":
                self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        if self._thread.is_alive():
            self._thread.join()

    def _show(self) -> None:
        start = time.monotonic()
        if self._done.wait(_QUIET_SECONDS):
            return
        while not self._done.is_set():
            self._write(f"anyshape: compiling, {time.monotonic() - start:.0f} s: {self._stage}")
            self._done.wait(_REFRESH_SECONDS)
        self._write("")

    def _write(self, line: str) -> None:
        with suppress(OSError, ValueError):
            self._stream.write(f"\r{line[: shutil.get_terminal_size().columns - 1]}\x1b[K")
            self._stream.flush()
