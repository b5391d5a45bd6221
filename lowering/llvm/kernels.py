"""`kernel` and `scf` ops as LLVM IR, one for one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import islice
from types import MappingProxyType

from llvmlite import ir
from xdsl.dialects import scf
from xdsl.ir import Attribute, Block, Operation, SSAValue

from anyshape.dialects import kernel
from anyshape.dialects.diagnostics import error_at
from anyshape.dialects.dtypes import DType
from anyshape.dialects.function import parents_first
from anyshape.dialects.kernel import dtype_and_lanes
from anyshape.lowering.llvm import arithmetic
from anyshape.lowering.llvm.cancellation import Progress, run_in_slices
from anyshape.lowering.llvm.code import Code, declare, native, printf_format
from anyshape.lowering.llvm.dots import dot
from anyshape.lowering.llvm.emitter import Emitter, emits
from anyshape.lowering.llvm.features import has_feature
from anyshape.lowering.llvm.types import I1, I32, I64, PTR, VOID, constant, lanes_of
from anyshape.lowering.llvm.values import NULL, Bytes, Int, Ints
from anyshape.runtime.abi import MAX_ALLOCATION

_SCRATCH_ALIGNMENT = 64
_NEVER_GRANTED = 2**62


class _ArgumentAttributes(ir.ArgumentAttributes):
    """llvmlite's list of attributes lacks `readonly`."""

    _known = MappingProxyType({"noalias": False, "readonly": False})


def kernel_function(module: ir.Module, name: str, parameters: Sequence[ir.Type]) -> ir.Function:
    # The prefix keeps a kernel called exp2 apart from the C library's.
    return declare(module, f"kernel.{name}", VOID, [PTR, *parameters])


def emit_kernel(module: ir.Module, op: kernel.FuncOp, new: Callable[[Code], KernelEmitter]) -> None:
    types = [llvm_type_of(type) for type in op.block.arg_types]
    new(Code(kernel_function(module, op.symbol, types), "context")).run(op.block)


def _attributes(value: SSAValue) -> list[str]:
    """Gives what the write sets have found out about a kernel's buffer."""
    function = value.owner.parent_op()
    if not (isinstance(value.type, kernel.BufferType) and isinstance(function, kernel.FuncOp)):
        return []
    overlaps = function.overlapping and function.args.index(value) in function.overlapping.data
    claims = {"noalias": not overlaps, "readonly": value.type.readonly}
    return [name for name, holds in claims.items() if holds]


def llvm_type_of(type: Attribute) -> ir.Type:
    if isinstance(type, kernel.BufferType):
        return PTR
    return arithmetic.llvm_type(*dtype_and_lanes(type))


def scratch_bytes(op: kernel.ScratchOp) -> int:
    return op.count.value.data * op.result.type.dtype.size


def stored(dtype: DType) -> DType:
    """Gives the type in memory: a boolean is a bit in a register, and there a byte."""
    return DType.ui8 if dtype is DType.i1 else dtype


class KernelEmitter(Emitter[ir.Value]):
    def __init__(self, code: Code) -> None:
        super().__init__(code)
        self.context = code.context
        self._break_if: dict[Operation | None, Callable[[Int], None]] = {}
        self._releases: list[Callable[[], object]] = []
        """Each emits the code that frees some memory which the function holds at this point."""

    def run(self, block: Block, captured: Sequence[SSAValue] = ()) -> None:
        """Emits the body. The last parameters are `captured` and the block's arguments."""
        values, parameters = [*captured, *block.args], self.code.function.args
        last = parameters[len(parameters) - len(values) :]
        for value, parameter in zip(values, last, strict=True):
            self.define(value, parameter)
            parameter.attributes = _ArgumentAttributes(_attributes(value))
        self.block(block)
        self._return()

    def _return(self) -> None:
        for release in reversed(self._releases):
            release()
        self.code.ret()

    @cached_property
    def _progress(self) -> Progress:
        return Progress(self.code)

    def define(self, value: SSAValue, result: ir.Value) -> None:
        is_new = not isinstance(result, ir.Constant) and result.name.startswith(".")
        if is_new and value.name_hint:
            result.name = value.name_hint
        super().define(value, result)

    @emits(kernel.ConstantOp)
    def _constant(self, op: kernel.ConstantOp) -> ir.Value:
        is_half = dtype_and_lanes(op.result.type)[0].is_half
        return constant(llvm_type_of(op.result.type), op.bits.value.data if is_half else op.value)

    @emits(kernel.IotaOp)
    def _iota(self, op: kernel.IotaOp) -> ir.Value:
        return llvm_type_of(op.result.type)(list(range(dtype_and_lanes(op.result.type)[1])))

    @emits(kernel.SplatOp)
    def _splat(self, op: kernel.SplatOp, scalar: ir.Value) -> ir.Value:
        return arithmetic.splat(self.code, scalar, op.ends[3])

    @emits(kernel.CastOp)
    def _cast(self, op: kernel.CastOp, value: ir.Value) -> ir.Value:
        return arithmetic.cast(self.code, value, op.ends[0], op.ends[2])

    @emits(kernel.BitcastOp)
    def _bitcast(self, op: kernel.BitcastOp, value: ir.Value) -> ir.Value:
        return self.code.b.bitcast(value, llvm_type_of(op.result.type))

    @emits(kernel.ApplyOp)
    def _apply(self, op: kernel.ApplyOp, *args: ir.Value) -> ir.Value:
        return self._primitive(op.primitive.data, dtype_and_lanes(op.args[-1].type)[0], *args)

    def _primitive(self, name: str, dtype: DType, *args: ir.Value) -> ir.Value:
        return arithmetic.apply(self.code, name, dtype, *args)

    @emits(kernel.FoldOp)
    def _fold(self, op: kernel.FoldOp, vector: ir.Value) -> ir.Value:
        code, (dtype, lanes) = self.code, dtype_and_lanes(op.result.type)
        if dtype is DType.i1 and lanes == 1 and op.primitive.data == "or":
            return code.typed(code.b.bitcast(vector, ir.IntType(vector.type.count))) != 0
        while (half := lanes_of(vector) // 2) >= lanes:
            halves = (arithmetic.shuffle(code, vector, range(i, i + half)) for i in (0, half))
            vector = self._primitive(op.primitive.data, dtype, *halves)
        return vector

    @emits(kernel.DotOp)
    def _dot(self, op: kernel.DotOp, *args: ir.Value) -> ir.Value:
        return dot(self.code, tuple(dtype_and_lanes(type)[0] for type in op.operand_types), *args)

    @emits(kernel.ShuffleOp)
    def _shuffle(self, op: kernel.ShuffleOp, first: ir.Value, second: ir.Value) -> ir.Value:
        return arithmetic.shuffle_two(self.code, first, second, op.lanes.data)

    @emits(kernel.WorkspaceOp)
    def _workspace(self, op: kernel.WorkspaceOp, count: ir.Value) -> None:
        code, (buffer,) = self.code, op.body.block.args
        element = kernel.buffer_type(buffer).dtype.size
        is_too_large = code.typed(count).above(MAX_ALLOCATION // element)
        size = is_too_large.select(_NEVER_GRANTED, code.typed(count) * element)
        memory, release = self._obtain(size)
        with code.if_else(memory) as (granted, refused):
            with granted:
                self.define(buffer, memory)
                self._releases.append(release)
                self.block(op.body.block)
                self._releases.pop()()
            with refused:
                self._record_fault(f"cannot allocate {{0}} elements of {element} bytes", count)

    def _obtain(self, size: Int) -> tuple[Bytes, Callable[[], object]]:
        """Gives aligned bytes on the heap, or null, and what emits the code to free them."""
        memory = self.code.call_c("malloc", PTR, size + _SCRATCH_ALIGNMENT)
        # Null is aligned, and so stays null.
        gap = -memory.address & (_SCRATCH_ALIGNMENT - 1)
        return memory + gap, lambda: self.code.call_c("free", VOID, memory)

    @emits(kernel.ScratchOp)
    def _scratch(self, op: kernel.ScratchOp) -> ir.Value:
        return self.code.stack(scratch_bytes(op), align=_SCRATCH_ALIGNMENT)

    @emits(kernel.AdvanceOp)
    def _address(
        self,
        op: kernel.AdvanceOp | kernel.LoadOp | kernel.StoreOp | kernel.PrefetchOp,
        buffer: ir.Value,
        offset: ir.Value,
    ) -> ir.Value:
        element = arithmetic.llvm_type(stored(kernel.buffer_type(op.buffer).dtype))
        address = self.code.b.gep(buffer, [offset], source_etype=element)
        if (lanes := lanes_of(offset)) > 1:
            address.type = ir.VectorType(PTR, lanes)
        return address

    def _alignment(self, op: Operation, dtype: DType, lanes: int) -> int:
        return dtype.size

    @emits(kernel.LoadOp)
    def _load(
        self, op: kernel.LoadOp, buffer: ir.Value, offset: ir.Value, mask: ir.Value | None = None
    ) -> ir.Value:
        code, (dtype, lanes) = self.code, dtype_and_lanes(op.result.type)
        type = arithmetic.llvm_type(stored(dtype), lanes)
        if mask is None and lanes_of(offset) == 1:
            address = self._address(op, buffer, offset)
            value = code.b.load(address, align=self._alignment(op, dtype, lanes), typ=type)
        else:
            value = self._load_lanes(op, buffer, offset, mask)
        return arithmetic.cast(code, value, stored(dtype), dtype)

    def _load_lanes(
        self, op: kernel.LoadOp, buffer: ir.Value, offset: ir.Value, mask: ir.Value | None
    ) -> ir.Value:
        """Emits a masked load or a gather."""
        dtype, lanes = dtype_and_lanes(op.result.type)
        type = arithmetic.llvm_type(stored(dtype), lanes)
        if mask is None and not has_feature(self.code.module, "avx512bw"):
            # LLVM would do the same, but compute a vector of whole addresses first.
            b, value = self.code.b, type(None)
            for lane in map(I32, range(lanes)):
                place = self._address(op, buffer, b.extract_element(offset, lane))
                value = b.insert_element(
                    value, b.load(place, align=dtype.size, typ=type.element), lane
                )
            return value
        address = self._address(op, buffer, offset)
        types = ".".join(map(arithmetic.suffix, (type, address.type)))
        name = f"llvm.masked.{'gather' if lanes_of(offset) > 1 else 'load'}.{types}"
        mask = constant(ir.VectorType(I1, lanes), 1) if mask is None else mask
        return self.code.call_c(name, type, address, I32(dtype.size), mask, type(None))

    @emits(kernel.StoreOp)
    def _store(
        self, op: kernel.StoreOp, value: ir.Value, buffer: ir.Value, at: ir.Value, *mask: ir.Value
    ) -> None:
        code, (dtype, lanes) = self.code, dtype_and_lanes(op.value.type)
        address = self._address(op, buffer, at)
        value = arithmetic.cast(code, value, dtype, stored(dtype))
        if mask:
            name = f"llvm.masked.store.{arithmetic.suffix(value.type)}.p0"
            code.call_c(name, VOID, value, address, I32(dtype.size), *mask)
        else:
            code.b.store(value, address, align=self._alignment(op, dtype, lanes))

    @emits(kernel.PrefetchOp)
    def _prefetch(self, op: kernel.PrefetchOp, buffer: ir.Value, offset: ir.Value) -> None:
        for_reading, into_l2, of_data = I32(0), I32(2), I32(1)
        address = self._address(op, buffer, offset)
        self.code.call_c("llvm.prefetch.p0", VOID, address, for_reading, into_l2, of_data)

    @emits(kernel.FaultOp)
    def _fault(self, op: kernel.FaultOp, *values: ir.Value) -> None:
        self._record_fault(op.message.data, *values)

    def _record_fault(self, message: str, *values: ir.Value) -> None:
        text = self.code.text(printf_format(message))
        with self.code.only_if(self.context.fault.compare_exchange(NULL, text, "monotonic")):
            for index, value in enumerate(values):
                self.context.fault_values[index] = value

    @emits(kernel.InvokeOp)
    def _invoke(self, op: kernel.InvokeOp, *args: ir.Value) -> None:
        callee = kernel_function(self.code.module, op.callee.string_value(), [x.type for x in args])
        self.code.call(callee, self.context, *args)

    def _region(self, block: Block) -> tuple[list[ir.Value], ir.Block]:
        """Emits `block`, and returns what it yields and the basic block in which it ends."""
        self.block(block)
        yielded = block.last_op.operands if block.last_op else ()
        return [self.values[value] for value in yielded], self.code.b.block

    def _merge(self, *edges: tuple[Sequence[ir.Value], ir.Block]) -> list[ir.Value]:
        merged: list[ir.Value] = [self.code.b.phi(value.type) for value in edges[0][0]]
        _add_edges(merged, *edges)
        return merged

    @emits(scf.ForOp)
    def _for(
        self, op: scf.ForOp, start: ir.Value, stop: ir.Value, step: ir.Value, *initial: ir.Value
    ) -> list[ir.Value]:
        # With the test at the bottom, the code generator needs no pass to rotate the loop.
        b = self.code.b
        before, body, after = b.block, b.append_basic_block("for"), b.append_basic_block("done")
        b.cbranch(b.icmp_signed("<", start, stop), body, after)
        b.position_at_end(body)
        carried = self._merge(([start, *initial], before))
        for argument, value in zip(op.body.block.args, carried, strict=True):
            self.define(argument, value)
        yielded, last = self._region(op.body.block)
        following = b.add(carried[0], step, flags=["nsw"])
        _add_edges(carried, ([following, *yielded], last))
        b.cbranch(b.icmp_signed("<", following, stop), body, after)
        b.position_at_end(after)
        return self._merge((initial, before), (yielded, last))

    @emits(kernel.RepeatOp)
    def _repeat(self, op: kernel.RepeatOp) -> None:
        with self.code.forever() as self._break_if[op]:
            self.block(op.body.block)

    @emits(kernel.CheckpointOp)
    def _checkpoint(self, op: kernel.CheckpointOp, work: ir.Value) -> None:
        with self._progress.if_cancelled(work):
            self._return()

    @emits(kernel.StopUnlessOp)
    def _stop_unless(self, op: kernel.StopUnlessOp, condition: ir.Value) -> None:
        self._break_if[op.parent_op()](~self.code.typed(condition))

    @emits(scf.IfOp)
    def _if(self, op: scf.IfOp, condition: ir.Value) -> list[ir.Value]:
        edges: list[tuple[list[ir.Value], ir.Block]] = []
        # A side that faults is laid out of line, and gets no say in who has the registers.
        then, otherwise = (
            any(isinstance(x, kernel.FaultOp) for block in region.blocks for x in block.ops)
            for region in op.regions
        )
        with self.code.if_else(condition, None if then == otherwise else otherwise) as sides:
            for side, region in zip(sides, op.regions, strict=True):
                with side:
                    edges += [self._region(block) for block in region.blocks]
        return self._merge(*edges)

    @emits(kernel.ParallelOp)
    def _parallel(self, op: kernel.ParallelOp, count: ir.Value, grain: ir.Value) -> None:
        """Runs little work at once, and otherwise gives the pool the body and a closure."""
        code = self.code
        used = dict.fromkeys(
            x for inner in islice(parents_first(op), 1, None) for x in inner.operands
        )
        outer = {value: self.values[value] for value in used if value in self.values}
        captured = [value for value, made in outer.items() if not isinstance(made, ir.Constant)]
        if any(not _can_be_shared(value) for value in captured):
            raise error_at(op, "other threads can be handed only scalars and the kernel's buffers")
        body, args = self._outline(op, outer, captured), [outer[value] for value in captured]

        has_two_tasks = code.typed(code.b.ashr(count, I64(1))) >= grain
        with code.if_else(has_two_tasks) as (large, small):
            with large:
                closure = code.array([self.context, *args], "closure")
                run_in_slices(code, self.context, _task(body), closure, count, grain)
            with small:
                code.call(body, self.context, *args, 0, count)

    def _outline(
        self, op: kernel.ParallelOp, outer: dict[SSAValue, ir.Value], captured: list[SSAValue]
    ) -> ir.Function:
        """Writes the body as a function of the context, the values that it uses, and its range."""
        module, values = self.code.module, [*captured, *op.body.block.args]
        name = module.get_unique_name(f"{self.code.function.name}.range")
        types = [PTR, *(llvm_type_of(value.type) for value in values)]
        emitter = self._for_range(Code(declare(module, name, VOID, types), "context"))
        emitter.values |= outer
        emitter.run(op.body.block, captured)
        return emitter.code.function

    def _for_range(self, code: Code) -> KernelEmitter:
        return KernelEmitter(code)


def _can_be_shared(value: SSAValue) -> bool:
    if isinstance(value.type, kernel.BufferType):
        return isinstance(value.owner, Block)
    return dtype_and_lanes(value.type)[1] == 1


def _task(body: ir.Function) -> ir.Function:
    """Wraps `body` as the thread pool calls it, with all but the range in a closure."""

    @native(f"{body.name}.task")
    def task(code: Code, closure: Ints, begin: Int, end: Int) -> None:
        types = [argument.type for argument in body.args[:-2]]
        unpacked = [code.b.load(closure + slot, typ=type) for slot, type in enumerate(types)]
        code.call(body, *unpacked, begin, end)

    return task.emit(body.module)


def _add_edges(phis: Sequence[ir.Value], *edges: tuple[Sequence[ir.Value], ir.Block]) -> None:
    for values, block in edges:
        for phi, value in zip(phis, values, strict=True):
            phi.add_incoming(value, block)
