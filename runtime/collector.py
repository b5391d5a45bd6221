"""Python's cycle collector would walk a large module again and again as a compile adds to it."""

import gc
from collections.abc import Generator
from contextlib import contextmanager

from anyshape.runtime.jit import LIBC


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
    if hasattr(LIBC, "malloc_trim"):
        LIBC.malloc_trim(0)
