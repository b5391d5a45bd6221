"""`KernelBuilder`, with loops that Ctrl-C can stop.

A long loop is cut into stretches. Every loop inside it counts its turns once it is over, so no
innermost loop gains an instruction.

    for stretch in range(start, stop, 65536):
      for i in range(stretch, min(stretch + 65536, stop)): ...
      checkpoint(the turns of that loop)
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from contextlib import contextmanager

from anyshape.dialects import kernel
from anyshape.lowering.kernel_builder import KernelBuilder, Loop, Value, ValueLike

_TURNS_IN_A_STRETCH = 1 << 16
_FEW_TURNS = 16
"""Not worth counting."""


class CpuBuilder(KernelBuilder):
    _counts_turns = False

    def checkpoint(self, work: ValueLike) -> None:
        self._emit(kernel.CheckpointOp, [self._typed(work)])

    @contextmanager
    def loop(
        self,
        hint: str,
        start: ValueLike,
        stop: ValueLike,
        step: ValueLike = 1,
        carried: Sequence[Value] = (),
    ) -> Generator[Loop]:
        with super().loop(hint, start, stop, step, carried) as loop:
            yield loop
        if self._counts_turns and not _is_few(length := self._typed(stop) - start):
            self.checkpoint(length)

    @contextmanager
    def long_loop(
        self, hint: str, start: Value, stop: Value, step: int = 1, carried: Sequence[Value] = ()
    ) -> Generator[Loop]:
        if _is_few(stop - start):
            with self.loop(hint, start, stop, step, carried) as loop:
                yield loop
            return
        length = step * _TURNS_IN_A_STRETCH
        with super().loop("stretch", start, stop, length, carried) as stretch, self._counting():
            end = stretch.index + (stop - stretch.index).at_most(length)
            with self.loop(hint, stretch.index, end, step, stretch.carried) as loop:
                yield loop
            stretch.carried = loop.carried
        loop.carried = stretch.carried

    @contextmanager
    def as_long_as(self, condition: Callable[[], Value]) -> Generator[None]:
        with self._counting(), super().as_long_as(condition):
            yield
            self.checkpoint(1)

    @contextmanager
    def _counting(self) -> Generator[None]:
        before, self._counts_turns = self._counts_turns, True
        yield
        self._counts_turns = before


def _is_few(turns: Value) -> bool:
    return turns.constant is not None and turns.constant <= _FEW_TURNS
