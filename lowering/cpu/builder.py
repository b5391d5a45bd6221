"""`KernelBuilder`, with loops that Ctrl-C can stop.

A long loop is cut into chunks. Every loop inside it counts its iterations once it is over, so no
innermost loop gains an instruction.

    for chunk in range(start, stop, 65536):
      for i in range(chunk, min(chunk + 65536, stop)): ...
      checkpoint(the iterations of that loop)
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from contextlib import contextmanager

from anyshape.dialects import kernel
from anyshape.lowering.kernel_builder import KernelBuilder, Loop, Value, ValueLike

_CHUNK_ITERATIONS = 1 << 16
_FEW_ITERATIONS = 16
"""A loop with no more iterations than this is not counted."""


class CpuBuilder(KernelBuilder):
    _counts_iterations = False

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
        if self._counts_iterations and not _is_few(length := self._typed(stop) - start):
            self.checkpoint(length)

    @contextmanager
    def long_loop(
        self, hint: str, start: Value, stop: Value, step: int = 1, carried: Sequence[Value] = ()
    ) -> Generator[Loop]:
        if _is_few(stop - start):
            with self.loop(hint, start, stop, step, carried) as loop:
                yield loop
            return
        length = step * _CHUNK_ITERATIONS
        with super().loop("chunk", start, stop, length, carried) as chunk, self._counting():
            end = chunk.index + (stop - chunk.index).at_most(length)
            with self.loop(hint, chunk.index, end, step, chunk.carried) as loop:
                yield loop
            chunk.carried = loop.carried
        loop.carried = chunk.carried

    @contextmanager
    def as_long_as(self, condition: Callable[[], Value]) -> Generator[None]:
        with self._counting(), super().as_long_as(condition):
            yield
            self.checkpoint(1)

    @contextmanager
    def _counting(self) -> Generator[None]:
        before, self._counts_iterations = self._counts_iterations, True
        yield
        self._counts_iterations = before


def _is_few(iterations: Value) -> bool:
    return iterations.constant is not None and iterations.constant <= _FEW_ITERATIONS
