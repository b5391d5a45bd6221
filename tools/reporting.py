"""How the commands end."""

import errno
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
    except (Error, OSError, MemoryError) as error:
        if not _is_broken_pipe(error):
            print(f"error: {str(error) or 'out of memory'}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _is_broken_pipe(error: Exception) -> bool:
    """Tells whether the reader has seen enough. Windows calls that an invalid argument."""
    if not isinstance(error, OSError):
        return False
    is_invalid = error.errno == errno.EINVAL and error.filename is None
    return isinstance(error, BrokenPipeError) or (is_invalid and os.name == "nt")


def _flush() -> None:
    try:
        sys.stdout.flush()
    except OSError:
        # Or Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise
