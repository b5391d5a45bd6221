"""What `anyshape.compile` does around the passes: its options, the cache and the progress line."""

import time

IMPORTED_AT_NS = time.time_ns()
"""When anyshape was imported. A source file that is newer is not what this process runs."""
