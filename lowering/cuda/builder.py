"""`KernelBuilder`, with the ops of the `cuda` dialect."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from contextlib import contextmanager

from xdsl.dialects.builtin import IntegerAttr, SymbolRefAttr, UnitAttr, f32, i64
from xdsl.ir import Attribute, Operation

from anyshape.dialects import cuda, kernel
from anyshape.dialects.dtypes import DType
from anyshape.lowering.kernel_builder import KernelBuilder, Value, ValueLike

SHUFFLE_DISTANCES = (16, 8, 4, 2, 1)


class CudaBuilder(KernelBuilder):
    _is_aligned = False

    @property
    def thread(self) -> Value:
        return self._pure(cuda.ThreadOp, [], i64).named("thread")

    @property
    def block(self) -> Value:
        return self._pure(cuda.BlockOp, [], i64).named("block")

    def barrier(self) -> None:
        self._emit(cuda.BarrierOp, [])

    def exchange(self, value: Value, distance: int) -> Value:
        apart = IntegerAttr(distance, i64)
        return self._result(cuda.ShuffleOp, [value], value.ssa.type, distance=apart)

    def across_group(self, primitive: str, value: Value, size: Value) -> Value:
        """Combines `value` over each `size` threads of a warp, and gives all of them the result."""
        for distance in SHUFFLE_DISTANCES:
            if size.constant is None or size.constant > distance:
                both = self.apply(primitive, value, self.exchange(value, distance))
                value = both if size.constant else (size > distance).select(both, value)
        return value

    def shared(self, dtype: DType, count: int) -> Value:
        type = kernel.BufferType((dtype, False))
        return self._result(cuda.SharedOp, [], type, count=IntegerAttr(count, i64))

    def elements(self, value: Value) -> list[Value]:
        """Gives each lane as a scalar."""
        if value.lanes == 1:
            return [value]
        numbers = [IntegerAttr(lane, i64) for lane in range(value.lanes)]
        return [self._result(cuda.LaneOp, [value], value.dtype.attribute, lane=n) for n in numbers]

    def vector(self, lanes: Sequence[Value]) -> Value:
        if len(lanes) == 1:
            return lanes[0]
        return self._pure(cuda.PackOp, lanes, kernel.value_type(lanes[0].dtype, len(lanes)))

    def exp2(self, value: Value) -> Value:
        return self.vector([self._pure(cuda.Exp2Op, [x], f32) for x in self.elements(value)])

    def load_square(self, shared: Value, offset: Value, transposed: bool) -> Value:
        type = kernel.value_type(shared.dtype, cuda.FRAGMENT)
        flags = {"transposed": UnitAttr()} if transposed else {}
        return self._result(cuda.LoadSquareOp, [shared, offset], type, **flags)

    def mma(self, a: Value, b: Value, c: Value) -> Value:
        return self._result(cuda.MmaOp, [a, b, c], c.ssa.type)

    def address(self, buffer: Value) -> Value:
        return self._pure(cuda.AddressOp, [buffer], i64).named("address")

    def launch(
        self, callee: str, args: Sequence[ValueLike], blocks: Value, threads: ValueLike
    ) -> None:
        operands = [self._typed(value) for value in (*args, blocks, threads)]
        self._emit(cuda.LaunchOp, operands, callee=SymbolRefAttr(callee))

    def gemm(self, operands: Sequence[Value], transposed_a: bool, transposed_b: bool) -> None:
        flags = {"transposed_a": transposed_a, "transposed_b": transposed_b}
        self._emit(cuda.GemmOp, operands, **{key: UnitAttr() for key in flags if flags[key]})

    @contextmanager
    def aligned(self, holds: bool = True) -> Generator[None]:
        """Says of the whole vectors that are loaded and stored inside that they are aligned."""
        before, self._is_aligned = self._is_aligned, holds
        yield
        self._is_aligned = before

    def _emit(
        self,
        kind: type[Operation],
        operands: Sequence[Value],
        *results: Attribute,
        **properties: Attribute,
    ) -> Operation:
        op = super()._emit(kind, operands, *results, **properties)
        if self._is_aligned and isinstance(op, kernel.LoadOp | kernel.StoreOp) and not op.mask:
            moved = op.result if isinstance(op, kernel.LoadOp) else op.value
            if op.offset.type == i64 and kernel.dtype_and_lanes(moved.type)[1] > 1:
                op.attributes[cuda.ALIGNED] = UnitAttr()
        return op
