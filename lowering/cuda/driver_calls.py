"""How host code reaches the device: by the driver's functions, whose addresses the context has.

All work is queued on the context's stream. A call that fails leaves its status in the context, and
the host code goes on until it next needs something back from the device.
"""

from __future__ import annotations

import ctypes
from functools import cached_property

from llvmlite import ir

from anyshape.dialects import relax
from anyshape.lowering.llvm.allocator import Allocator, unlink
from anyshape.lowering.llvm.boundary import Boundary
from anyshape.lowering.llvm.code import (
    I32,
    I64,
    NULL,
    PTR,
    VOID,
    Code,
    Operand,
    define,
    printf_format,
)
from anyshape.runtime.abi import BLOCK_HEADER, Block, Status
from anyshape.runtime.cuda.abi import INVALID_VALUE, OUT_OF_MEMORY, DeviceContext, Report

_MOST_BLOCKS = 2**31 - 1


def field(code: Code, name: str) -> ir.Value:
    """Of the context, which is the function's first parameter."""
    return code.get(code.args[0], DeviceContext, name)


def call(code: Code, name: str, *args: Operand) -> ir.Value:
    status = code.call_pointer(field(code, name), I32, *args)
    _note(code, status, "blas_status" if name.startswith("cublas") else "driver_status")
    return status


def _note(code: Code, status: ir.Value, place: str = "driver_status") -> None:
    """Keeps the first status that is a failure."""
    before = field(code, place)
    first = code.b.select(code.compare(before, "==", 0), status, before)
    code.set(code.args[0], DeviceContext, **{place: first})


def copy(code: Code, target: ir.Value, source: ir.Value, size: ir.Value) -> None:
    """Either may be on the host."""
    with code.only_if(code.compare(size, ">", 0)):
        call(code, "cuMemcpyAsync", target, source, size, field(code, "stream"))


class DriverCalls:
    """Each function is written into the module when it is first asked for."""

    def __init__(self, module: ir.Module, messages: dict[str, int]) -> None:
        """`messages` has all the device's checks by the time a function is asked for."""
        self.module, self.messages = module, messages

    @cached_property
    def launch(self) -> ir.Function:
        code = define(
            self.module,
            "cuda.launch",
            VOID,
            context=PTR,
            number=I64,
            blocks=I64,
            threads=I64,
            arguments=PTR,
            checks=I64,
        )
        (context, number, blocks, threads, arguments, checks), b = code.args, code.b
        with code.only_if(code.compare(blocks, "<=", 0)):
            b.ret_void()
        with code.only_if(code.compare(blocks, ">", _MOST_BLOCKS), likely=False):
            _note(code, I32(INVALID_VALUE))
            b.ret_void()
        function, stream = code.item(field(code, "kernels"), number, PTR), field(code, "stream")
        grid, block = ((b.trunc(size, I32), I32(1), I32(1)) for size in (blocks, threads))
        call(code, "cuLaunchKernel", function, *grid, *block, I32(0), stream, arguments, NULL)
        with code.only_if(code.compare(checks, "!=", 0)):
            call(code, "cuEventRecord", field(code, "checked"), stream)
            code.set(context, DeviceContext, unchecked=1)
        b.ret_void()
        return code.function

    def read(self, code: Code, source: ir.Value, size: ir.Value, room: int) -> ir.Value:
        """Waits for `size` bytes from the device, of at most `room`, and gives their address."""
        target = code.stack(room, "fetched")
        copy(code, target, source, size)
        call(code, "cuStreamSynchronize", field(code, "stream"))
        code.propagate(code.call(self.settle, code.args[0]))
        return target

    @cached_property
    def settle(self) -> ir.Function:
        """Waits for the kernels that check something, but no others, and fails if anything has."""
        code = define(self.module, "cuda.settle", I32, context=PTR)
        with code.only_if(code.compare(field(code, "unchecked"), "!=", 0)):
            call(code, "cuEventSynchronize", field(code, "checked"))
            code.set(code.args[0], DeviceContext, unchecked=0)
        report = field(code, "report")
        values = [code.item(code.field(report, Report, "values"), index) for index in range(2)]
        site = code.get(report, Report, "site")
        for template, number in self.messages.items():
            is_this = code.compare(code.get(report, Report, "message"), "==", number)
            code.fail_if(is_this, f"%s: {printf_format(template)}", site, *values)
        statuses = code.b.or_(field(code, "driver_status"), field(code, "blas_status"))
        with code.only_if(code.compare(statuses, "!=", 0)):
            code.b.ret(I32(int(Status.BAD_INPUT)))
        code.succeed()
        return code.function


class DeviceAllocator(Allocator):
    """A block's header is on the host, and is followed by the address of its data."""

    def obtain(self, code: Code, size: ir.Value) -> ir.Value:
        made = code.array([NULL], "made")
        block = code.call_c("malloc", PTR, BLOCK_HEADER + ctypes.sizeof(ctypes.c_void_p))
        fits = code.compare(size, "<=", field(code, "memory_size"))
        with code.only_if(code.b.and_(fits, code.compare(block, "!=", NULL))):
            status = call(
                code,
                "cuMemAllocFromPoolAsync",
                code.offset(block, BLOCK_HEADER),
                code.call_c("llvm.smax.i64", I64, size, 1),
                field(code, "memory_pool"),
                field(code, "stream"),
            )
            with code.only_if(code.compare(status, "==", 0)):
                code.set(block, Block, capacity=size)
                code.set_item(made, 0, block)
        with code.only_if(code.compare(code.item(made, 0, PTR), "==", NULL)):
            code.call_c("free", VOID, block)
            _note(code, I32(OUT_OF_MEMORY))
        return code.item(made, 0, PTR)

    def give_back(self, code: Code, block: ir.Value) -> None:
        call(code, "cuMemFreeAsync", self.data(code, block), field(code, "stream"))
        code.call_c("free", VOID, block)

    def data(self, code: Code, block: ir.Value) -> ir.Value:
        return code.item(code.offset(block, BLOCK_HEADER), 0, PTR)


class DeviceBoundary(Boundary):
    """Tensors come and go as device addresses. Whoever gets a result frees it by the driver."""

    def __init__(self, module: ir.Module, allocator: Allocator, calls: DriverCalls) -> None:
        super().__init__(module, allocator)
        self.calls = calls

    def copy_elements(self, code: Code, target: ir.Value, source: ir.Value, size: ir.Value) -> None:
        copy(code, target, source, size)

    def hand_over(self, code: Code, block: ir.Value) -> None:
        unlink(code, block)
        code.call_c("free", VOID, block)

    def _entry_body(self, name: str, function: relax.FuncOp) -> ir.Function:
        inner = super()._entry_body(name, function)
        code = define(self.module, f"{name}.settled", I32, context=PTR, inputs=PTR, outputs=PTR)
        status = code.call(inner, *code.args)
        # A kernel's fault came before whatever else has ended the call.
        code.propagate(code.call(self.calls.settle, code.args[0]))
        code.b.ret(status)
        return code.function
