"""Times several sides in interleaved rounds, so that a drifting machine treats them alike."""

import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

_LEAST_SAMPLE_SECONDS = 2e-4
"""Quicker calls are timed in batches, lest the clock be what is measured."""


@dataclass(frozen=True)
class Method:
    rounds: int = 5
    round_seconds: float = 0.15
    settle_seconds: float = 0.15
    """Long enough for one side's spinning threads to sleep before the next is timed."""

    def medians(self, sides: Sequence[Callable[[], object]]) -> list[float]:
        """Gives the seconds that a call of each side takes: the median of its rounds' medians."""
        rounds = [[self._round(side) for side in sides] for _ in range(self.rounds)]
        return [statistics.median(times) for times in zip(*rounds, strict=True)]

    def _round(self, call: Callable[[], object]) -> float:
        time.sleep(self.settle_seconds)
        batch = 1
        while _seconds(call, batch) < _LEAST_SAMPLE_SECONDS:
            batch *= 4
        samples = [_seconds(call, batch)]
        while sum(samples) < self.round_seconds:
            samples.append(_seconds(call, batch))
        return statistics.median(samples) / batch


def _seconds(call: Callable[[], object], times: int) -> float:
    start = time.perf_counter()
    for _ in range(times):
        call()
    return time.perf_counter() - start
