"""A change to the interpreter's state is harmless only while no other thread can notice it."""

import sys
import threading

OWN_PREFIX = "anyshape-"
"""Starts the name of each thread of ours, on which none of the user's code runs."""


def is_only_user_thread() -> bool:
    """Tests whether this thread is the only one in Python, apart from our own."""
    ours = {each.ident for each in threading.enumerate() if each.name.startswith(OWN_PREFIX)}
    # Unlike `threading`, this knows of threads that were started in C.
    running = sys._current_frames()  # pyright: ignore[reportPrivateUsage]
    return running.keys() - ours <= {threading.get_ident()}
