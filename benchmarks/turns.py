"""Times one side of a comparison. The benchmarks alternate such turns between the sides."""

import statistics
import time
from collections.abc import Callable

TURN_SECONDS = 0.2


def one_turn(call: Callable[[], object], settle_seconds: float) -> float:
    """The median time of a call. First the other side's spinning threads get time to sleep."""
    time.sleep(settle_seconds)
    call()
    times: list[float] = []
    while sum(times) < TURN_SECONDS or len(times) < 2:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)
