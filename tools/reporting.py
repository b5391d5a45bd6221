"""How the commands end."""

import io
import os
import sys
from collections.abc import Callable

from anyshape.runtime.errors import Error


def exit_status(command: Callable[[], None]) -> int:
    """Runs `command`. Bad input is a message on stderr and the status 1, not a traceback."""
    if sys.stdout is None:  # pyright: ignore[reportUnnecessaryComparison]
        sys.stdout = io.StringIO()
    elif isinstance(sys.stdout, io.TextIOWrapper):
        # A name in a model, or of a file, may be more than the terminal's encoding can show.
        sys.stdout.reconfigure(errors="backslashreplace")  # pyright: ignore[reportUnknownMemberType]
    try:
        try:
            command()
        finally:
            _flush()
    except BrokenPipeError:
        return 1  # The reader has seen enough.
    except (Error, OSError, MemoryError) as error:
        print(f"error: {str(error) or 'out of memory'}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _flush() -> None:
    try:
        sys.stdout.flush()
    except OSError:
        # Or Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise
