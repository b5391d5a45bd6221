"""Python's cycle collector would walk a large module again and again as a compile adds to it."""

import gc
from collections.abc import Generator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Generator[None]:
    """Only the thread that found it on turns it back on, so it ends up as the program had it."""
    if not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
