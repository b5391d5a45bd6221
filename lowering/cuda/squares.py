"""Operands for the tensor cores, which multiply squares of 16-bit floats a warp at a time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from anyshape.dialects import te
from anyshape.dialects.cuda import FRAGMENT, SQUARE, WARP
from anyshape.dialects.dtypes import DType
from anyshape.lowering.cuda.builder import CudaBuilder
from anyshape.lowering.cuda.panels import Panel
from anyshape.lowering.kernel_builder import Value

ROW_THREADS = 4
"""That many neighbouring threads share two rows of a square."""
HALF = SQUARE // 2


def as_halves(*operands: te.Expr) -> list[te.Expr] | None:
    """Gives the operands in 16 bits, if all were only widened from one such type."""
    for dtype in (DType.f16, DType.bf16):
        narrowed = [found for x in operands if (found := _narrowed(x, dtype)) is not None]
        if len(narrowed) == len(operands):
            return narrowed
    return None


def _narrowed(expr: te.Expr, dtype: DType) -> te.Expr | None:
    match expr:
        case te.Cast(value, DType.f32) if value.dtype is dtype:
            return value
        case te.Const(0, DType.f32):
            return te.const(expr.value, dtype)
        case te.When():
            then, otherwise = _narrowed(expr.then, dtype), _narrowed(expr.otherwise, dtype)
            if then is None or otherwise is None:
                return None
            return te.When(expr.condition, then, otherwise)
        case _:
            return None


def fragment_origin(builder: CudaBuilder) -> tuple[Value, Value]:
    """Gives the row and the column, within a square, of this thread's first element."""
    lane = builder.thread % WARP
    return lane / ROW_THREADS, lane % ROW_THREADS * 2


def pairs_of(builder: CudaBuilder, fragment: Value) -> Iterator[tuple[int, int, list[Value]]]:
    """Yields each two neighbours in a row, after their row and column from `fragment_origin`."""
    elements = builder.elements(fragment)
    for quarter in range(FRAGMENT // 2):
        yield quarter % 2 * HALF, quarter // 2 * HALF, elements[2 * quarter : 2 * quarter + 2]


class SquarePanel(Panel):
    """A panel that keeps its runs in shared memory, since a square can be loaded either way."""

    @property
    def _run(self) -> int:
        return self.height if self.along_depth else self.width

    @property
    def pitch(self) -> int:
        """The eight rows of one load then lie in different banks."""
        return self._run + HALF

    @property
    def size(self) -> int:
        return self.height * self.width // self._run * self.pitch

    def _places(self) -> Iterator[tuple[Value, Value]]:
        thread, run = self.builder.thread, self._run // self.lanes
        for first in range(0, self.height * self.width // self.lanes, self.threads):
            if self.threads % run:
                near, far = (thread + first) % run, (thread + first) / run
            else:
                # A thread's vectors then share their place in a run, and so most of an address.
                near, far = thread % run, thread / run + first // run
            yield (near * self.lanes, far) if self.along_depth else (far, near * self.lanes)

    def _store(self, value: Value, shared: Value, depth: Value, side: Value) -> None:
        self.builder.store(value, shared, self._offset(depth, side))

    def _offset(self, depth: Value, side: Value) -> Value:
        return side * self.pitch + depth if self.along_depth else depth * self.pitch + side

    def square(self, shared: Value, depth: int, side: Value | int) -> Value:
        """Loads this thread's fragment of a square whose rows are on the side."""
        builder, lane = self.builder, self.builder.thread % WARP
        down, across = lane / HALF % 2 * HALF, lane / SQUARE * HALF
        start = self._offset(across, down) + lane % HALF * self.pitch
        corner = self._offset(builder.constant(depth), builder.constant(0) + side)
        return builder.load_square(shared, start + corner, transposed=not self.along_depth)


def zero_squares(builder: CudaBuilder, count: int) -> Sequence[Value]:
    return [builder.constant(0, DType.f32, FRAGMENT)] * count
