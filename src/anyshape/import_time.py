"""When anyshape was imported. A source file that is newer is not what this process runs."""

import time

SECONDS = time.time()
