"""The host's side of a GPU model: its host functions, over device memory, and the launchers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from llvmlite import ir
from xdsl.dialects.builtin import ModuleOp

from anyshape.dialects import cuda, kernel, relax
from anyshape.dialects.diagnostics import error_at, place
from anyshape.dialects.dtypes import DType
from anyshape.lowering.cuda import driver_calls as driver
from anyshape.lowering.cuda.device_code import DeviceProgram
from anyshape.lowering.llvm import arithmetic
from anyshape.lowering.llvm.boundary import HostValue
from anyshape.lowering.llvm.code import Code
from anyshape.lowering.llvm.emitter import emits
from anyshape.lowering.llvm.host import HostEmitter, Program
from anyshape.lowering.llvm.kernels import KernelEmitter, emit_kernel
from anyshape.lowering.llvm.types import I32, I64
from anyshape.lowering.llvm.values import Bytes, Int
from anyshape.runtime.abi import MAX_RANK

# Values of cudaDataType, cublasComputeType_t and cublasGemmAlgo_t.
_DATA_TYPES = {DType.f32: 0, DType.f64: 1, DType.f16: 2, DType.bf16: 14}
_COMPUTE_TYPES = {DType.f32: 68, DType.f64: 70}
_ANY_ALGORITHM = -1


class CudaProgram(Program):
    def __init__(self, module: ModuleOp) -> None:
        super().__init__(module)
        self.device, self.uses_blas = DeviceProgram(), False
        for op in self.kernels.values():
            if threads := cuda.threads_of(op):
                self.device.add(op, threads)
        self.checking = {
            name
            for name, function in self.kernels.items()
            for op in function.walk()
            if isinstance(op, cuda.LaunchOp) and op.callee.string_value() in self.faulting
        }
        """The host's kernels that launch one which checks something."""
        self.allocator = driver.DeviceAllocator()
        self.boundary = self.device_boundary = driver.DeviceBoundary(
            self.allocator, self.device.messages
        )

    def emit_kernel(self, op: kernel.FuncOp) -> None:
        if cuda.threads_of(op):
            return
        if any(isinstance(inner, kernel.LoadOp | kernel.StoreOp) for inner in op.walk()):
            raise error_at(op, "this kernel is scheduled for the CPU, and cannot run on a GPU")
        emit_kernel(self.module, op, lambda code: _LauncherEmitter(code, self))

    def host_emitter(self, code: Code) -> HostEmitter:
        return _HostEmitter(code, self)


class _HostEmitter(HostEmitter):
    """Wherever the host would touch a tensor's elements, this copies them."""

    streams_weights = False

    def __init__(self, code: Code, program: CudaProgram) -> None:
        super().__init__(code, program)
        self.boundary, self.checking = program.device_boundary, program.checking

    def _is_true(self, condition: Bytes) -> Int:
        return super()._is_true(self.boundary.read(self.code, condition, 1, 1))

    @emits(kernel.CallOp)
    def _launch(self, op: kernel.CallOp, *operands: HostValue) -> None:
        name = op.callee.string_value()
        if name in self.program.kernels and cuda.threads_of(self.program.kernels[name]):
            raise error_at(op, f"{op.callee} runs on the device, so it needs a cuda.launch")
        if name in self.checking:
            self.context.site = self.code.text(name if place(op) == op.name else place(op))
        super()._launch(op, *operands)

    @emits(relax.CallPackedOp)
    def _packed(self, op: relax.CallPackedOp, *args: HostValue) -> list[HostValue]:
        code = self.code
        if op.callee.data == relax.TENSOR_TO_SHAPE:
            # A tensor that cannot be a shape is refused before its elements are looked at.
            (tensor,), size = args, code.variable(0, "size")
            with code.only_if(tensor.rank == 1):
                size.value = tensor.dims[0].at_most(MAX_RANK) * 8
            data = self.boundary.read(code, tensor.data, size.value, 8 * MAX_RANK)
            args = (replace(tensor, data=data),)
        return super()._packed(op, *args)

    def _random_state(self, op: relax.CallPackedOp, args: Sequence[HostValue]) -> list[HostValue]:
        state = self.code.stack(16, "state")
        super()._random_state(op, [replace(value, data=state) for value in args])
        driver.copy(self.code, args[0].data, state, 16)
        return []

    def _extern(self, op: relax.CallPackedOp, args: Sequence[HostValue]) -> list[HostValue]:
        # It is not handed what a kernel made up after a fault.
        self.code.propagate(self.boundary.settle(self.code, self.context))
        return super()._extern(op, args)


class _LauncherEmitter(KernelEmitter):
    """For a kernel that runs on the host, and only queues work for the device."""

    def __init__(self, code: Code, program: CudaProgram) -> None:
        super().__init__(code)
        self.program = program

    @emits(cuda.AddressOp)
    def _number(self, op: cuda.AddressOp, buffer: ir.Value) -> ir.Value:
        return self.code.b.ptrtoint(buffer, I64)

    @emits(cuda.LaunchOp)
    def _launch(self, op: cuda.LaunchOp, *operands: ir.Value) -> None:
        code, program, name = self.code, self.program, op.callee.string_value()
        *args, blocks, threads = operands
        args = [self.context.claim, self.context.site, *args]
        values = code.array(args, "arguments")
        places = code.array([values + position for position in range(len(args))])
        number, checks = program.device.numbers[name], name in program.faulting
        driver.launch(code, self.context, number, blocks, threads, places, checks)

    @emits(cuda.GemmOp)
    def _gemm(self, op: cuda.GemmOp, *operands: ir.Value) -> None:
        """Asks cuBLAS, which is column-major, for the transpose: B goes before A."""
        code, self.program.uses_blas = self.code, True
        buffers, counts, steps = operands[:3], operands[3:10], operands[10:]
        batch, m, n, k, *pitches = (code.typed(count).to(I32) for count in counts)
        dtypes = [kernel.buffer_type(buffer).dtype for buffer in (op.a, op.b, op.c)]
        computed = dtypes[0].computed
        one, zero = (code.array([arithmetic.llvm_type(computed)(x)]) for x in (1.0, 0.0))
        flags = (I32(int(flag is not None)) for flag in (op.transposed_b, op.transposed_a))
        head = (self.context.blas, *flags, n, m, k, one)
        tail = I32(_COMPUTE_TYPES[computed]), I32(_ANY_ALGORITHM)
        a, b, c = (
            (buffer, I32(_DATA_TYPES[dtype]), pitch, step)
            for buffer, dtype, pitch, step in zip(buffers, dtypes, pitches, steps, strict=True)
        )
        with code.if_else(batch == 1) as (single, several):
            with single:
                driver.call(code, "cublasGemmEx", *head, *b[:3], *a[:3], zero, *c[:3], *tail)
            with several:
                name = "cublasGemmStridedBatchedEx"
                driver.call(code, name, *head, *b, *a, zero, *c, batch, *tail)
