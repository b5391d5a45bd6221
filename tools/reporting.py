"""How the commands end."""

import os
import sys
from collections.abc import Callable

from anyshape.runtime.errors import Error


def exit_status(command: Callable[[], None]) -> int:
    """Runs `command`. Bad input is a message on stderr and the status 1, not a traceback."""
    try:
        command()
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader has seen enough. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (Error, OSError, MemoryError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
