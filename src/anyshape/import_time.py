"""When anyshape was imported. A source file that is newer is not what this process runs."""

import time

NANOSECONDS = time.time_ns()
