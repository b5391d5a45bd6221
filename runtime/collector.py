"""Python's cycle collector would walk a large module again and again as a compile adds to it."""

import gc
from collections.abc import Generator
from contextlib import contextmanager

from anyshape.runtime.system import SYSTEM


@contextmanager
def collector_paused() -> Generator[None]:
    """Pauses the collector. Only the thread that found it on turns it back on."""
    if not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def return_memory() -> None:
    """Collects what was made while the collector was paused, and gives free pages to the system."""
    gc.collect(0)
    SYSTEM.trim_heap()
