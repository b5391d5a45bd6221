"""How host code reaches the device: by the driver's functions, whose addresses the context has.

All work is queued on the context's stream. A call that fails leaves its status in the context, and
the host code goes on until it next needs something back from the device.
"""

from __future__ import annotations

import ctypes
from ctypes import c_void_p

from anyshape.lowering.llvm.allocator import Allocator, unlink
from anyshape.lowering.llvm.boundary import Boundary
from anyshape.lowering.llvm.code import Code, native, printf_format
from anyshape.lowering.llvm.types import I32, PTR, VOID, Operand
from anyshape.lowering.llvm.values import NULL, Bool, Bytes, Int, Int32, Pointer
from anyshape.runtime.abi import BLOCK_HEADER, Block, Context, Status
from anyshape.runtime.cuda.abi import INVALID_VALUE, OUT_OF_MEMORY, Report

_MOST_BLOCKS = 2**31 - 1


def call(code: Code, name: str, *args: Operand) -> Int32:
    status = getattr(code.context, name)(*args, returns=I32)
    _note(code, status, "blas_status" if name.startswith("cublas") else "driver_status")
    return status


def _note(code: Code, status: Operand, field: str = "driver_status") -> None:
    """Keeps the first status that is a failure."""
    kept = code.context.field(field)
    before = kept.value
    kept.value = (before == 0).select(status, before)


def copy(code: Code, target: Operand, source: Operand, size: Operand) -> None:
    """Queues a copy. Either end may be on the host."""
    with code.only_if(code.typed(size) > 0):
        call(code, "cuMemcpyAsync", target, source, size, code.context.stream)


@native("cuda.launch")
def launch(
    code: Code,
    context: Pointer[Context],
    kernel: Int,
    blocks: Int,
    threads: Int,
    arguments: Bytes,
    checks: Bool,
) -> None:
    code.return_if(blocks <= 0)
    with code.only_if(blocks > _MOST_BLOCKS, likely=False):
        _note(code, I32(INVALID_VALUE))
        code.ret()
    function, stream = context.kernels[kernel], context.stream
    grid, block = ((size.to(I32), I32(1), I32(1)) for size in (blocks, threads))
    call(code, "cuLaunchKernel", function, *grid, *block, I32(0), stream, arguments, NULL)
    with code.only_if(checks):
        call(code, "cuEventRecord", context.checked, stream)
        context.unchecked = 1


class DeviceAllocator(Allocator):
    """A block's header is on the host, and is followed by the address of its data."""

    def obtain(self, code: Code, size: Int) -> Pointer[Block]:
        context, made = code.context, code.variable(NULL.cast(Block), "made")
        block = code.call_c("malloc", PTR, BLOCK_HEADER + ctypes.sizeof(c_void_p)).cast(Block)
        with code.only_if((size <= context.memory_size) & (block != NULL)):
            request = block.offset(BLOCK_HEADER), size.at_least(1), context.memory_pool
            with code.only_if(call(code, "cuMemAllocFromPoolAsync", *request, context.stream) == 0):
                block.capacity, made.value = size, block
        with code.only_if(made.value == NULL):
            code.call_c("free", VOID, block)
            _note(code, I32(OUT_OF_MEMORY))
        return made.value

    def give_back(self, code: Code, block: Pointer[Block]) -> None:
        call(code, "cuMemFreeAsync", self.data(block), code.context.stream)
        code.call_c("free", VOID, block)

    def discard(self, code: Code, block: Pointer[Block]) -> None:
        """Does nothing, since the data is not in the host's pages."""

    def data(self, block: Pointer[Block]) -> Bytes:
        return block.offset(BLOCK_HEADER).cast(c_void_p).value


class DeviceBoundary(Boundary):
    """Tensors come and go as device addresses. Whoever gets a result frees it by the driver."""

    def __init__(self, allocator: Allocator, messages: dict[str, int]) -> None:
        """`messages` has all the device's checks by the time that any code is written."""
        super().__init__(allocator)
        self._messages = messages

    def copy_elements(self, code: Code, target: Bytes, source: Bytes, size: Int) -> None:
        copy(code, target, source, size)

    def hand_over(self, code: Code, block: Pointer[Block]) -> None:
        unlink(code, block)
        code.call_c("free", VOID, block)

    def final_status(self, code: Code, status: Int32) -> Int32:
        # A kernel's fault came before whatever else has ended the call.
        settled = self.settle(code, code.context)
        return (settled != 0).select(settled, status)

    def read(self, code: Code, source: Bytes, size: Operand, room: int) -> Bytes:
        """Waits for `size` bytes from the device, of at most `room`, and gives their address."""
        target = code.stack(room, "fetched")
        copy(code, target, source, size)
        call(code, "cuStreamSynchronize", code.context.stream)
        code.propagate(self.settle(code, code.context))
        return target

    @native("cuda.settle")
    def settle(self, code: Code, context: Pointer[Context]) -> Status:
        """Waits for the kernels that check something, but no others, and fails if anything has."""
        with code.only_if(context.unchecked):
            call(code, "cuEventSynchronize", context.checked)
            context.unchecked = 0
        report = context.report.cast(Report)
        shown = report.site, report.values[0], report.values[1]
        for template, number in self._messages.items():
            code.fail_if(report.message == number, f"%s: {printf_format(template)}", *shown)
        code.return_if(context.driver_status | context.blas_status, Status.BAD_INPUT)
        return Status.OK
