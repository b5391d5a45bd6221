"""What `kernel` code needs on a GPU: its place in the grid, ways to cooperate, and launches.

A `kernel.func` with the attribute `cuda.threads` runs on the device, in blocks of at most that many
threads. Any other runs on the host, where buffers are device addresses that it may only pass on.
"""

from __future__ import annotations

from typing import ClassVar

from xdsl.dialects.builtin import I64, IntegerAttr, SymbolRefAttr, UnitAttr, f32, i64
from xdsl.ir import Attribute, Dialect, Operation
from xdsl.irdl import (
    IRDLOperation,
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    result_def,
    var_operand_def,
)
from xdsl.utils.exceptions import VerifyException

from anyshape.dialects.dtypes import DType
from anyshape.dialects.function import functions, module_of
from anyshape.dialects.kernel import BufferType, FuncOp, buffer_type, dtype_and_lanes, value_type
from anyshape.dialects.kernel.invariants import verify_arguments

WARP = 32
MOST_THREADS = 1024
WIDEST_ACCESS = 16
SQUARE = 16
"""The side of the matrices that the tensor cores multiply."""
FRAGMENT = SQUARE * SQUARE // WARP
"""How many elements of such a square each thread of a warp holds."""
TARGET = "anyshape.cuda"
"""On a module that is being compiled for a GPU."""
THREADS = "cuda.threads"
ALIGNED = "cuda.aligned"
"""On a load or a store: its address is a multiple of its size, or of `WIDEST_ACCESS` bytes."""


def threads_of(op: Operation) -> int | None:
    """The largest block of a function that runs on the device, and None for any other op."""
    match op.attributes.get(THREADS):
        case IntegerAttr(value=value) if isinstance(op, FuncOp):
            return value.data
        case _:
            return None


class _PlaceOp(IRDLOperation):
    result = result_def(i64)

    assembly_format = "attr-dict"


@irdl_op_definition
class ThreadOp(_PlaceOp):
    """This thread's number in its block."""

    name = "cuda.thread"


@irdl_op_definition
class BlockOp(_PlaceOp):
    """This block's number in the grid."""

    name = "cuda.block"


@irdl_op_definition
class BarrierOp(IRDLOperation):
    """Waits for all the block's threads, whose stores can then be read."""

    name = "cuda.barrier"

    assembly_format = "attr-dict"


@irdl_op_definition
class ShuffleOp(IRDLOperation):
    """The value of the thread whose number is this one's xor `distance`. A whole warp takes part.

    %other = cuda.shuffle %v xor 16 : f32 -> f32
    """

    name = "cuda.shuffle"
    ROLE: ClassVar[str] = "other"

    value = operand_def()
    distance = prop_def(IntegerAttr[I64])
    result = result_def()

    assembly_format = "$value `xor` $distance attr-dict `:` type($value) `->` type($result)"

    def verify_(self) -> None:
        if self.result.type != self.value.type or dtype_and_lanes(self.value.type)[1] > 1:
            raise VerifyException("it exchanges one scalar for another of the same type")
        if not 0 < self.distance.value.data < WARP:
            raise VerifyException("the other thread is not in the warp")


@irdl_op_definition
class SharedOp(IRDLOperation):
    """Elements that a block's threads share: `%t = cuda.shared 32 : !kernel.buffer<f32>`."""

    name = "cuda.shared"
    ROLE: ClassVar[str] = "shared"

    count = prop_def(IntegerAttr[I64])
    result = result_def(BufferType)

    assembly_format = "$count attr-dict `:` type($result)"

    def verify_(self) -> None:
        if self.count.value.data < 1:
            raise VerifyException("the count must be positive")


@irdl_op_definition
class LaneOp(IRDLOperation):
    """One element of a vector: `%x = cuda.lane %v[2] : vector<4xf32> -> f32`."""

    name = "cuda.lane"

    vector = operand_def()
    lane = prop_def(IntegerAttr[I64])
    result = result_def()

    assembly_format = "$vector `[` $lane `]` attr-dict `:` type($vector) `->` type($result)"

    def verify_(self) -> None:
        dtype, lanes = dtype_and_lanes(self.vector.type)
        has_lane = lanes > 1 and 0 <= self.lane.value.data < lanes
        if not has_lane or self.result.type != dtype.attribute:
            raise VerifyException("the vector has no such element")


@irdl_op_definition
class PackOp(IRDLOperation):
    """A vector of some scalars: `%v = cuda.pack %a, %b : f32, f32 -> vector<2xf32>`."""

    name = "cuda.pack"

    lanes = var_operand_def()
    result = result_def()

    assembly_format = "$lanes attr-dict `:` type($lanes) `->` type($result)"

    def verify_(self) -> None:
        dtype, lanes = dtype_and_lanes(self.result.type)
        if lanes == 1 or self.operand_types != (dtype.attribute,) * lanes:
            raise VerifyException("it takes a scalar for each lane of a vector")


@irdl_op_definition
class Exp2Op(IRDLOperation):
    """The hardware's power of 2: `%y = cuda.exp2 %x : f32`. Subnormal results are 0."""

    name = "cuda.exp2"

    exponent = operand_def(f32)
    result = result_def(f32)

    assembly_format = "$exponent attr-dict `:` type($result)"


def _is_fragment(type: Attribute, *dtypes: DType) -> bool:
    return any(type == value_type(dtype, FRAGMENT) for dtype in dtypes)


@irdl_op_definition
class LoadSquareOp(IRDLOperation):
    """A warp loads a square of 16-bit floats from shared memory, and each thread gets a fragment.

    %a = cuda.load_square %shared[%row] : !kernel.buffer<f16> -> vector<8xf16>

    The square is four of 8 by 8: top left, bottom left, top right and bottom right. Thread `t`
    gives the place of row `t mod 8` of the one that is number `t floordiv 8`, or if `transposed` of
    that column. From each it gets two elements of row `t floordiv 4`, from column `2 (t mod 4)` on.
    """

    name = "cuda.load_square"
    ROLE: ClassVar[str] = "fragment"

    buffer = operand_def(BufferType)
    offset = operand_def(i64)
    transposed = opt_prop_def(UnitAttr)
    result = result_def()

    assembly_format = (
        "$buffer `[` $offset `]` (`transposed` $transposed^)? attr-dict"
        " `:` type($buffer) `->` type($result)"
    )

    def verify_(self) -> None:
        dtype = buffer_type(self.buffer).dtype
        if not isinstance(self.buffer.owner, SharedOp) or not dtype.is_half:
            raise VerifyException("it reads 16-bit floats from a cuda.shared")
        if not _is_fragment(self.result.type, dtype):
            raise VerifyException(f"it gives {FRAGMENT} of the buffer's elements")


@irdl_op_definition
class MmaOp(IRDLOperation):
    """A warp adds `a` times the transpose of `b` to `c`, on the tensor cores.

    %d = cuda.mma %a, %b, %c : vector<8xf16>, vector<8xf16>, vector<8xf32> -> vector<8xf32>

    Each is this thread's fragment of a square, laid out as `cuda.load_square` gives it.
    """

    name = "cuda.mma"
    ROLE: ClassVar[str] = "sums"

    a = operand_def()
    b = operand_def()
    c = operand_def()
    result = result_def()

    assembly_format = "operands attr-dict `:` type(operands) `->` type($result)"

    def verify_(self) -> None:
        are_halves = self.a.type == self.b.type and _is_fragment(self.a.type, DType.f16, DType.bf16)
        if not are_halves or not all(
            _is_fragment(x.type, DType.f32) for x in (self.c, self.result)
        ):
            raise VerifyException("it adds products of one 16-bit type to fragments of f32")


@irdl_op_definition
class AddressOp(IRDLOperation):
    """A buffer's address as a number, from which the host learns its alignment."""

    name = "cuda.address"

    buffer = operand_def(BufferType)
    result = result_def(i64)

    assembly_format = "$buffer attr-dict `:` type($buffer)"


@irdl_op_definition
class LaunchOp(IRDLOperation):
    """Queues a device function on the call's stream. With no blocks, it does nothing.

    cuda.launch @exp0(%x, %y, %n) blocks %b threads %t : ...
    """

    name = "cuda.launch"

    callee = prop_def(SymbolRefAttr)
    args = var_operand_def()
    blocks = operand_def(i64)
    threads = operand_def(i64)

    assembly_format = (
        "$callee `(` $args `)` `blocks` $blocks `threads` $threads attr-dict `:` type($args)"
    )

    def verify_(self) -> None:
        callee = functions(module_of(self), FuncOp).get(self.callee.string_value())
        if callee is None or not 0 < (threads_of(callee) or 0) <= MOST_THREADS:
            raise VerifyException(f"{self.callee} is not a kernel.func with {THREADS}")
        verify_arguments(self.args.types, callee)


BLAS_TYPES = {
    DType.f16: (DType.f16, DType.f32),
    DType.bf16: (DType.bf16, DType.f32),
    DType.f32: (DType.f32,),
    DType.f64: (DType.f64,),
}
"""The element types of a product, for each one of its operands."""


@irdl_op_definition
class GemmOp(IRDLOperation):
    """Queues cuBLAS's `c = a b` on a batch of row-major matrices.

    `sizes` are the batch, M, N and K, then the distance between the rows of each of the three, then
    the distance between its matrices. A transposed operand is stored as its transpose.
    """

    name = "cuda.gemm"

    a = operand_def(BufferType)
    b = operand_def(BufferType)
    c = operand_def(BufferType)
    sizes = var_operand_def(i64)
    transposed_a = opt_prop_def(UnitAttr)
    transposed_b = opt_prop_def(UnitAttr)

    assembly_format = (
        "$a (`transposed` $transposed_a^)? `,` $b (`transposed` $transposed_b^)? `,` $c"
        " `sizes` `(` $sizes `)` attr-dict `:` type($a) `,` type($b) `,` type($c)"
    )

    def verify_(self) -> None:
        a, b, c = map(buffer_type, (self.a, self.b, self.c))
        if a.dtype is not b.dtype or c.dtype not in BLAS_TYPES.get(a.dtype, ()) or c.readonly:
            raise VerifyException(f"cuBLAS cannot multiply {a} and {b} into {c}")
        if len(self.sizes) != 10:
            raise VerifyException("it takes four sizes and six distances")


CUDA = Dialect(
    "cuda",
    [
        *(ThreadOp, BlockOp, BarrierOp, ShuffleOp, SharedOp, LaneOp, PackOp),
        *(Exp2Op, LoadSquareOp, MmaOp, AddressOp, LaunchOp, GemmOp),
    ],
)
