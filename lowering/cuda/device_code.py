"""Device functions as LLVM IR for NVPTX."""

from __future__ import annotations

import re
from collections.abc import Sequence
from ctypes import c_int64

from llvmlite import ir
from xdsl.ir import Operation

from anyshape.dialects import cuda, kernel
from anyshape.dialects.diagnostics import error_at
from anyshape.dialects.dtypes import DType
from anyshape.dialects.kernel import dtype_and_lanes
from anyshape.lowering.llvm import arithmetic
from anyshape.lowering.llvm.code import Code, declare
from anyshape.lowering.llvm.emitter import emits
from anyshape.lowering.llvm.kernels import KernelEmitter, llvm_type_of, stored
from anyshape.lowering.llvm.types import I8, I32, I64, PTR, VOID, constant, lanes_of
from anyshape.lowering.llvm.values import Int
from anyshape.runtime.cuda.abi import COMPACT, Claim

TRIPLE = "nvptx64-nvidia-cuda"
_ALIGNMENTS = "e-i64:64"
_SHARED_SPACE = 3
_ALL_THREADS = I32(-1)


class DeviceProgram:
    """A module's device functions, numbered as the runtime's table has them."""

    def __init__(self) -> None:
        self.module = ir.Module("anyshape")
        self.module.triple, self.module.data_layout = TRIPLE, _ALIGNMENTS
        self.numbers: dict[str, int] = {}
        self.names: list[str] = []
        """What each is called in the PTX."""
        self.messages: dict[str, int] = {}
        """The template of each check, and the number by which a thread reports it."""

    def add(self, op: kernel.FuncOp, threads: int) -> None:
        """Writes a function, which takes the claim and the call's site ahead of its arguments."""
        number = self.numbers[op.symbol] = len(self.names)
        self.names.append(f"k{number}_{re.sub('[^0-9A-Za-z]', '_', op.symbol)}")
        types = [PTR, PTR, *map(llvm_type_of, op.block.arg_types)]
        code = _entry(self.module, self.names[-1], types, threads)
        _DeviceEmitter(code, self.messages).run(op.block)


def _entry(module: ir.Module, name: str, types: Sequence[ir.Type], threads: int) -> Code:
    function = declare(module, name, VOID, types)
    function.calling_convention = "ptx_kernel"
    bound = ir.MetaDataString(module, "maxntidx")
    module.add_named_metadata("nvvm.annotations", [function, bound, I32(threads)])
    return Code(function, exported=True)


def _place(code: Code, register: str) -> Int:
    return code.typed(code.b.zext(code.call_c(f"llvm.nvvm.read.ptx.sreg.{register}.x", I32), I64))


def emit_compact(module: ir.Module) -> None:
    """Writes the function with which the runtime makes a strided input dense."""
    code = _entry(module, COMPACT, [PTR, PTR, PTR, I64, I64, I64], cuda.MOST_THREADS)
    target, source, layout, rank, count, width = map(code.typed, code.function.args)
    layout = layout.cast(c_int64 * 2)
    element = _place(code, "ctaid") * _place(code, "ntid") + _place(code, "tid")
    with code.only_if(element < count):
        rest, offset = code.variable(element, "rest"), code.variable(0, "offset")
        with code.count(rank) as axis:
            size, stride = layout[axis][0], layout[axis][1]
            offset.value += rest.value % size * stride
            rest.value //= size
        with code.count(width) as byte:
            target[element * width + byte] = source[offset.value + byte]
    code.ret()


class _DeviceEmitter(KernelEmitter):
    def __init__(self, code: Code, messages: dict[str, int]) -> None:
        super().__init__(code)
        self.messages = messages

    @emits(cuda.ThreadOp)
    def _thread(self, op: cuda.ThreadOp) -> ir.Value:
        return _place(self.code, "tid")

    @emits(cuda.BlockOp)
    def _block_number(self, op: cuda.BlockOp) -> ir.Value:
        return _place(self.code, "ctaid")

    @emits(cuda.BarrierOp)
    def _barrier(self, op: cuda.BarrierOp) -> None:
        self.code.call_c("llvm.nvvm.barrier.cta.sync.aligned.all", VOID, I32(0))

    @emits(cuda.ShuffleOp)
    def _exchange(self, op: cuda.ShuffleOp, value: ir.Value) -> ir.Value:
        code, b, dtype = self.code, self.code.b, dtype_and_lanes(op.value.type)[0]

        def exchange(word: ir.Value) -> ir.Value:
            distance, last = I32(op.distance.value.data), I32(cuda.WARP - 1)
            name = "llvm.nvvm.shfl.sync.bfly.i32"
            return code.call_c(name, I32, _ALL_THREADS, word, distance, last)

        if dtype.size < 4:
            return b.trunc(exchange(b.zext(value, I32)), value.type)
        words = self._lanes(b.bitcast(value, ir.VectorType(I32, dtype.size // 4)))
        return b.bitcast(self._vector_of([exchange(word) for word in words]), value.type)

    @emits(cuda.SharedOp)
    def _shared(self, op: cuda.SharedOp) -> ir.Value:
        module = self.code.module
        type = ir.ArrayType(I8, op.count.value.data * op.result.type.dtype.size)
        memory = ir.GlobalVariable(module, type, module.get_unique_name("shared"), _SHARED_SPACE)
        memory.linkage, memory.align = "internal", cuda.WIDEST_ACCESS
        memory.initializer, memory.type = type(ir.Undefined), ir.PointerType(None, _SHARED_SPACE)
        return self.code.b.addrspacecast(memory, PTR)

    @emits(cuda.LaneOp)
    def _lane(self, op: cuda.LaneOp, vector: ir.Value) -> ir.Value:
        return arithmetic.shuffle(self.code, vector, [op.lane.value.data])

    @emits(cuda.PackOp)
    def _pack(self, op: cuda.PackOp, *lanes: ir.Value) -> ir.Value:
        return self._vector_of(lanes)

    @emits(cuda.Exp2Op)
    def _exp2(self, op: cuda.Exp2Op, exponent: ir.Value) -> ir.Value:
        return self.code.call_c("llvm.nvvm.ex2.approx.ftz.f32", exponent.type, exponent)

    @emits(cuda.LoadSquareOp)
    def _load_square(self, op: cuda.LoadSquareOp, buffer: ir.Value, offset: ir.Value) -> ir.Value:
        b, type = self.code.b, llvm_type_of(op.result.type)
        row = b.gep(buffer, [offset], source_etype=type.element)
        name = f"llvm.nvvm.ldmatrix.sync.aligned.m8n8.x4{'.trans' if op.transposed else ''}.b16.p3"
        shared = b.addrspacecast(row, ir.PointerType(None, _SHARED_SPACE))
        return b.bitcast(self._vector_of(self._call_for_four(name, I32, shared)), type)

    @emits(cuda.MmaOp)
    def _mma(self, op: cuda.MmaOp, left: ir.Value, right: ir.Value, sums: ir.Value) -> ir.Value:
        """One instruction gives eight columns, so a square takes two."""
        b, is_f16 = self.code.b, dtype_and_lanes(op.a.type)[0] is DType.f16
        name = f"llvm.nvvm.mma.m16n8k16.row.col.{'f32.f32' if is_f16 else 'bf16'}"
        pair = ir.VectorType(ir.HalfType(), 2) if is_f16 else I32
        rows, columns = (
            [b.bitcast(word, pair) for word in self._lanes(b.bitcast(x, ir.VectorType(I32, 4)))]
            for x in (left, right)
        )
        before, after = self._lanes(sums), list[ir.Value]()
        for half in (0, 1):
            operands = *rows, *columns[half::2], *before[4 * half : 4 * half + 4]
            after += self._call_for_four(name, ir.FloatType(), *operands)
        return self._vector_of(after)

    def _call_for_four(self, name: str, type: ir.Type, *args: ir.Value) -> list[ir.Value]:
        result = ir.LiteralStructType([type] * 4)
        callee = declare(self.code.module, name, result, [arg.type for arg in args])
        # Otherwise LLVM may sink a product into a branch that only some of the warp takes.
        results = self.code.b.call(callee, args, attrs=["convergent"])
        return [self.code.b.extract_value(results, position) for position in range(4)]

    def _lanes(self, vector: ir.Value) -> list[ir.Value]:
        return [self.code.b.extract_element(vector, I32(lane)) for lane in range(lanes_of(vector))]

    def _vector_of(self, lanes: Sequence[ir.Value]) -> ir.Value:
        vector = ir.VectorType(lanes[0].type, len(lanes))(None)
        for position, lane in enumerate(lanes):
            vector = self.code.b.insert_element(vector, lane, I32(position))
        return vector

    def _primitive(self, name: str, dtype: DType, *args: ir.Value) -> ir.Value:
        if name in ("maximum", "minimum") and dtype is DType.f32:
            # One instruction, which lets NaN through.
            type = args[0].type
            return self.code.call_c(f"llvm.{name}.{arithmetic.suffix(type)}", type, *args)
        # NVPTX's own remainder is not exact.
        name = "fmod" if name == "rem" and dtype.is_float else name
        return arithmetic.apply(self.code, name, dtype, *args)

    def _alignment(self, op: Operation, dtype: DType, lanes: int) -> int:
        is_aligned = cuda.ALIGNED in op.attributes and lanes.bit_count() == 1
        return min(dtype.size * lanes, cuda.WIDEST_ACCESS) if is_aligned else dtype.size

    def _load_lanes(
        self, op: kernel.LoadOp, buffer: ir.Value, offset: ir.Value, mask: ir.Value | None
    ) -> ir.Value:
        """Loads lane by lane, since a GPU has no masked load or gather."""
        code, b, (dtype, lanes) = self.code, self.code.b, dtype_and_lanes(op.result.type)
        element, gathers = arithmetic.llvm_type(stored(dtype)), lanes_of(offset) > 1
        value = constant(arithmetic.llvm_type(stored(dtype), lanes), 0)
        for lane in range(lanes):
            at = b.extract_element(offset, I32(lane)) if gathers else b.add(offset, I64(lane))
            before = [value], b.block
            with code.only_if(mask is None or b.extract_element(mask, I32(lane))):
                part = b.load(self._address(op, buffer, at), align=dtype.size, typ=element)
                after = [b.insert_element(value, part, I32(lane))], b.block
            (value,) = self._merge(before, after)
        return value

    @emits(kernel.FaultOp)
    def _fault(self, op: kernel.FaultOp, *values: ir.Value) -> None:
        """Has the first thread that takes the claim write the report."""
        claim, site = self.code.typed(self.code.function.args[0], Claim), self.code.function.args[1]
        number = self.messages.setdefault(op.message.data, len(self.messages) + 1)
        with self.code.only_if(claim.taken.compare_exchange(0, 1, "monotonic")):
            report = claim.report
            report.set(message=number, site=site)
            for index, value in enumerate(values):
                report.values[index] = value

    @emits(kernel.InvokeOp)
    def _invoke(self, op: kernel.InvokeOp, *args: ir.Value) -> None:
        raise error_at(op, "a device function cannot call another")

    @emits(kernel.ParallelOp)
    def _parallel(self, op: kernel.ParallelOp, count: ir.Value, grain: ir.Value) -> None:
        raise error_at(op, "a device function cannot start threads")
