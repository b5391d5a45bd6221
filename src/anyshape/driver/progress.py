"""One line on a terminal that says what a long compile is doing, and is wiped when it ends."""

from __future__ import annotations

import os
import shutil
import sys
import threading
import time
from contextlib import suppress

from anyshape.runtime.user_threads import OWN_PREFIX

_QUIET_SECONDS = 1.0
_REFRESH_SECONDS = 0.1


class Progress:
    def __init__(self) -> None:
        self._stream, self._stage, self._width = sys.stderr, "", 1
        self._done = threading.Event()
        self._thread = threading.Thread(
            target=self._show, name=f"{OWN_PREFIX}progress", daemon=True
        )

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
            # Spaces wipe the last line, since a Windows console may not know the escape for that.
            line = line[: shutil.get_terminal_size().columns - 1]
            self._stream.write(f"\r{line:{self._width}}" + ("" if line else "\r"))
            self._width = len(line) or 1
            self._stream.flush()
