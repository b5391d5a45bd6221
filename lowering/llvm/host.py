"""Host functions as LLVM IR: checks, the heap, allocation, control flow and calls."""

from __future__ import annotations

from collections.abc import Sequence
from ctypes import c_char, c_int64
from dataclasses import replace
from string import Formatter

from llvmlite import ir
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, SSAValue

from anyshape.analysis.liveness import is_streamed
from anyshape.dialects import kernel, memory, relax, shape_heap
from anyshape.dialects.diagnostics import describe, error_at, place
from anyshape.dialects.function import functions, terminator
from anyshape.dialects.relax.calls import RANDOM_STATE, RANDOM_STATE_TYPE, REQUIRE_ROOM
from anyshape.dialects.types import shaped_type
from anyshape.lowering.llvm import boundary
from anyshape.lowering.llvm.allocator import Allocator, retain
from anyshape.lowering.llvm.boundary import Boundary, HostValue, box, boxed, host_function, unbox
from anyshape.lowering.llvm.cancellation import leave_if_cancelled
from anyshape.lowering.llvm.code import Code, instruction_count, printf_format
from anyshape.lowering.llvm.emitter import Emitter, emits
from anyshape.lowering.llvm.host_calls import call_host, in_boxes
from anyshape.lowering.llvm.kernels import emit_kernel, kernel_function, scratch_bytes
from anyshape.lowering.llvm.probe import Launch, Probe
from anyshape.lowering.llvm.shape_functions import shape_function
from anyshape.lowering.llvm.stack import PLAIN_FRAMES, guard_large_frame, require_stack
from anyshape.lowering.llvm.types import I32, I64, Operand
from anyshape.lowering.llvm.values import NULL, Bytes, Int, Pointer
from anyshape.lowering.llvm.weight_reader import WeightReader
from anyshape.lowering.signature import port
from anyshape.runtime.abi import Box, DLTensor, Status
from anyshape.runtime.artifact import ExternCall, Streamed, Weight

_FAULT_TEXT = 160
_LONG_INITIALIZER = 500
"""Past this many instructions, LLVM would take far longer to optimise it than it takes to run."""


class Program:
    """What the host functions of a module share, and the tables that they fill for the runtime."""

    def __init__(
        self, source: ModuleOp, probe: Probe | None = None, module: ir.Module | None = None
    ) -> None:
        self.module, self.probe = module or ir.Module("anyshape"), probe or Probe()
        self.kernels = kernels = functions(source, kernel.FuncOp)
        self.messages = shape_heap.Messages(source)
        self.weights: dict[Weight, int] = {}
        self.extern_calls: list[ExternCall] = []
        self.allocator = Allocator()
        self.boundary, self.reader = Boundary(self.allocator), WeightReader(self.allocator)
        self.scratch = dict.fromkeys(kernels, 0)
        self.faulting: set[str] = set()
        """The kernels after which the host looks for a fault."""
        for name, function in kernels.items():
            for op in function.walk():
                if type(op) is kernel.ScratchOp:
                    self.scratch[name] += scratch_bytes(op)
                elif type(op) in (kernel.FaultOp, kernel.WorkspaceOp):
                    self.faulting.add(name)

    def emit_kernel(self, op: kernel.FuncOp) -> None:
        emit_kernel(self.module, op, self.probe.kernel_emitter)

    def host_emitter(self, code: Code) -> HostEmitter:
        return HostEmitter(code, self)


def emit_host_function(program: Program, op: relax.FuncOp) -> dict[int, Weight]:
    """Returns the weights that the function reads, by their slot in the table."""
    function = host_function(program.module, op.symbol)
    code = Code(function, "context", "arguments", "results")
    emitter = program.host_emitter(code)
    arguments = in_boxes(code.typed(function.args[1], Box), len(op.args))
    emitter.run(op.block, arguments, code.typed(function.args[2], Box))
    leave_if_cancelled(code)
    code.ret(Status.OK)
    instructions = instruction_count(function)
    is_unoptimized = op.initializer is not None and instructions > _LONG_INITIALIZER
    if is_unoptimized:
        # No two values then share a slot of the stack.
        code.frame_bytes += 8 * instructions
    body = guard_large_frame(code, f"@{op.symbol}")
    if is_unoptimized:
        body.attributes.update(("noinline", "optnone"))
    return emitter.weights


class HostEmitter(Emitter[HostValue]):
    streams_weights = True
    """Whether tensors are in host memory, so that the initializer can read files into them."""

    def __init__(self, code: Code, program: Program) -> None:
        super().__init__(code)
        self.program, self.context = program, code.context
        self.weights: dict[int, Weight] = {}
        self._loaded: dict[SSAValue, list[Int]] = {}
        """The sizes of the shapes that came from the heap, so that no call loads them again."""
        self._stack_checked: dict[Block | None, int] = {}
        """The most scratch memory for which each block has found room so far."""

    def run(self, block: Block, arguments: Sequence[HostValue], results: Pointer[Box]) -> None:
        """Emits a block that leaves its results in boxes."""
        self.values |= zip(block.args, arguments, strict=True)
        self.block(block)
        for position, value in enumerate(terminator(block).values):
            box(self.code, self.values[value], results[position])

    def _unbox(self, boxes: Pointer[Box], values: Sequence[SSAValue]) -> list[HostValue]:
        return [unbox(self.code, boxes[i], value.name_hint or "") for i, value in enumerate(values)]

    @emits(relax.ConstantOp)
    def _constant(self, op: relax.ConstantOp) -> HostValue:
        sizes = [dim.offset for dim in op.result.type.shape]
        if self.streams_weights and not isinstance(op.value.data, int) and is_streamed(op):
            slot, length = self._slot(Streamed(op.value.data)), op.result.type.nbytes.offset
            read = self.code.local(Box, "read")
            status = self.program.reader.read(self.code, self.context, slot, length, read)
            self.code.propagate(status)
            data, owner = read.data, read.owner
        else:
            data, owner = self.context.weights[self._slot(op.value.data)], NULL
        data.name = op.result.name_hint or ""
        name = "shape." + "x".join(map(str, sizes))
        dims = self.code.constant(ir.ArrayType(I64, len(sizes))(sizes), name)
        return HostValue(data, owner, len(sizes), dims.cast(c_int64))

    def _slot(self, weight: Weight) -> int:
        slot = self.program.weights.setdefault(weight, len(self.program.weights))
        self.weights[slot] = weight
        return slot

    def _size(self, shape: SSAValue, axis: int) -> Int:
        if shape in self._loaded:
            return self._loaded[shape][axis]
        return self.values[shape].dims[axis]

    @emits(shape_heap.AllocOp)
    def _heap(self, op: shape_heap.AllocOp) -> HostValue:
        return HostValue(dims=self.code.local(c_int64, op.heap.name_hint or "", op.size.value.data))

    @emits(shape_heap.CallOp)
    def _shape_call(self, op: shape_heap.CallOp, heap: HostValue) -> None:
        callee = shape_function(self.code.module, op.callee.string_value())
        self.code.propagate(self.code.call(callee, self.context, heap.dims))

    @emits(shape_heap.LoadShapeOp)
    def _load_shape(self, op: shape_heap.LoadShapeOp, heap: HostValue) -> HostValue:
        sizes = self._loaded[op.shape] = [heap.dims[i] for i in op.slots.data]
        return HostValue(rank=len(sizes), dims=self.code.array(sizes, op.shape.name_hint or ""))

    @emits(shape_heap.StoreShapeOp)
    def _store_shape(self, op: shape_heap.StoreShapeOp, shape: HostValue, heap: HostValue) -> None:
        code, messages = self.code, (self.program.messages[name] for name in op.messages)

        def check(differs: Operand, named: dict[str, list[Operand]]) -> None:
            """Fails with the next message, whose fields are `named` or the numbers of slots."""
            template = next(messages)
            shown: list[Operand] = []
            for _, name, _, _ in Formatter().parse(template):
                if name is not None:
                    shown += named[name] if name in named else [heap.dims[int(name)]]
            listed = f"[{', '.join(['%lld'] * len(op.slots.data))}]"
            text = printf_format(template, lambda name: listed if name == "shape" else "%lld")
            code.fail_if(differs, text, *shown)

        check(shape.rank != len(op.slots.data), {"rank": [shape.rank]})
        sizes = [shape.dims[axis] for axis in range(len(op.slots.data))]
        for axis, slot in enumerate(op.slots.data):
            if axis in op.checked.data:
                check(sizes[axis] != heap.dims[slot], {"shape": sizes})
            else:
                heap.dims[slot] = sizes[axis]

    @emits(memory.AllocStorageOp)
    def _storage(self, op: memory.AllocStorageOp, _: HostValue) -> HostValue:
        code, allocator, size = self.code, self.program.allocator, self._size(op.size, 0)
        if op.arena:
            block, owner = allocator.arena(code, size), NULL
        else:
            block = owner = allocator.allocate(code, size, not op.escapes)
        block.name = op.storage.name_hint or ""
        return HostValue(allocator.data(block), owner)

    @emits(memory.AllocTensorOp)
    def _tensor(
        self, op: memory.AllocTensorOp, storage: HostValue, shape: HostValue, *_: HostValue
    ) -> HostValue:
        start: ir.Value = I64(offset := op.offset.value.data)
        if op.place is not None:
            planned = self._size(op.place, 0)
            start = planned + offset if offset else planned
        data = storage.data + start
        data.name = op.tensor.name_hint or ""
        return replace(shape, data=data, owner=storage.owner)

    @emits(memory.ViewOp)
    def _view(self, op: memory.ViewOp, source: HostValue, shape: HostValue) -> HostValue:
        return replace(shape, data=source.data, owner=source.owner)

    @emits(memory.RetainOp)
    def _retain(self, op: memory.RetainOp, value: HostValue) -> None:
        retain(self.code, value.owner)

    @emits(memory.FreeOp)
    def _free(self, op: memory.FreeOp, value: HostValue) -> None:
        is_cell = isinstance(op.value.type, relax.RefType)
        self._release(value.data.cast(Box).owner if is_cell else value.owner)

    def _release(self, block: ir.Value) -> None:
        self.program.allocator.release(self.code, self.context, block)

    @emits(relax.RefCreateOp)
    def _create_cell(self, op: relax.RefCreateOp, value: HostValue) -> HostValue:
        retain(self.code, value.owner)
        return HostValue(boxed(self.code, [value]).cast(c_char))

    @emits(relax.RefReadOp)
    def _read_cell(self, op: relax.RefReadOp, cell: HostValue) -> HostValue:
        value = unbox(self.code, cell.data.cast(Box), op.result.name_hint or "")
        retain(self.code, value.owner)
        return value

    @emits(relax.RefWriteOp)
    def _write_cell(self, op: relax.RefWriteOp, cell: HostValue, value: HostValue) -> None:
        retain(self.code, value.owner)
        self._release(cell.data.cast(Box).owner)
        box(self.code, value, cell.data.cast(Box))

    def _is_true(self, condition: Bytes) -> Int:
        return condition.value != 0

    @emits(relax.IfOp)
    def _if(self, op: relax.IfOp, condition: HostValue) -> list[HostValue]:
        leave_if_cancelled(self.code)
        results = self.code.local(Box, "results", len(op.results))
        with self.code.if_else(self._is_true(condition.data)) as sides:
            for side, region in zip(sides, op.regions, strict=True):
                with side:
                    self.run(region.block, (), results)
        return self._unbox(results, op.results)

    @emits(relax.LoopOp)
    def _loop(self, op: relax.LoopOp, condition: HostValue, *initial: HostValue) -> list[HostValue]:
        code = self.code
        # The first box holds the condition. The loop owns all the later ones that it is given.
        state = boxed(code, [replace(condition, owner=NULL), *initial])
        carried = state[1]
        with code.forever() as break_if:
            leave_if_cancelled(code, polls=True)
            goes_on = self._is_true(state.data)
            self._release(state.owner)
            break_if(~goes_on)
            self.run(op.body.block, self._unbox(carried, op.body.block.args), state)
        return self._unbox(carried, op.results)

    @emits(relax.CallOp)
    def _call(self, op: relax.CallOp, *args: HostValue) -> list[HostValue]:
        return call_host(self.code, op.callee.string_value(), args, len(op.results), describe(op))

    @emits(kernel.CallOp)
    def _launch(self, op: kernel.CallOp, *operands: HostValue) -> None:
        code, name, tensors = self.code, op.callee.string_value(), operands[: len(op.tensors)]
        sizes = [self._size(x, axis) for x in op.sizes for axis in range(shaped_type(x).rank)]
        callee = self.program.kernels.get(name)
        if callee is None or len(tensors) + len(sizes) != len(callee.args):
            raise error_at(op, f"{op.callee} is not a kernel that takes these arguments")
        self._require_stack(callee, op.parent, place(op))
        with self.program.probe.around(Launch(code, op, callee, tensors, sizes)) as buffers:
            args = [*buffers, *sizes]
            function = kernel_function(code.module, name, [arg.type for arg in args])
            code.call(function, self.context, *args)
        if name in self.program.faulting:
            self._report_fault(name if place(op) == op.name else place(op))

    def _require_stack(self, callee: kernel.FuncOp, block: Block | None, where: str) -> None:
        """Checks that the stack has room for a kernel's scratch memory."""
        size = self.program.scratch[callee.symbol]
        if size > max(PLAIN_FRAMES, self._stack_checked.get(block, 0)):
            self._stack_checked[block] = size
            require_stack(self.code, size, where)

    def _report_fault(self, where: str) -> None:
        code, fault = self.code, self.context.fault.value
        with code.only_if(fault, likely=False):
            leave_if_cancelled(code)
            text, values = code.stack(_FAULT_TEXT, "fault"), self.context.fault_values
            code.format(text, _FAULT_TEXT, fault, values[0], values[1])
            code.fail("%s: %s", where, text)

    @emits(relax.CallPackedOp)
    def _packed(self, op: relax.CallPackedOp, *args: HostValue) -> list[HostValue]:
        if op.callee.data == relax.SHAPE_OF:
            return [HostValue(rank=args[0].rank, dims=args[0].dims)]
        leave_if_cancelled(self.code)
        if op.callee.data == relax.TENSOR_TO_SHAPE:
            return [boundary.tensor_to_shape(self.code, args[0], f"the shape at {place(op)}")]
        if op.callee.data == RANDOM_STATE:
            return self._random_state(op, args)
        if op.callee.data == REQUIRE_ROOM:
            return self._require_room(op)
        return self._extern(op, args)

    def _require_room(self, op: relax.CallPackedOp) -> list[HostValue]:
        if op.results or [len(self._loaded.get(value, ())) for value in op.args] != [3]:
            raise error_at(op, f"{REQUIRE_ROOM} takes a relax.shape of three sizes")
        slot, rows, capacity = self._loaded[op.args[0]]
        self.code.fail_if(rows > capacity, "%lld %lld", slot, rows, status=Status.NO_ROOM)
        return []

    def _random_state(self, op: relax.CallPackedOp, args: Sequence[HostValue]) -> list[HostValue]:
        if op.operand_types != (RANDOM_STATE_TYPE,) or op.results or not op.destinations:
            raise error_at(op, f"{RANDOM_STATE} is for a call_dps that gives {RANDOM_STATE_TYPE}")
        state = args[0].data.cast(c_int64)
        state[0], state[1] = self.context.seed, self.context.draws
        self.context.draws += 1
        return []

    def _extern(self, op: relax.CallPackedOp, args: Sequence[HostValue]) -> list[HostValue]:
        code, name, count = self.code, op.callee.data, len(args) + len(op.results)
        tensors = code.local(DLTensor, "tensors", count)
        for position, (value, type) in enumerate(zip(args, op.operand_types, strict=True)):
            boundary.write_view(code, value, type, tensors[position])
        outputs = [tensors[position] for position in range(len(args), count)]
        for output in outputs:
            # A result that the callee leaves as it is has no type, and is refused.
            output.set(bits=0, strides=NULL, byte_offset=0)
        self.context.borrowed = code.array([value.owner for value in args], "borrowed")

        results = tuple(
            port(f"result {i} of {name}", type) for i, type in enumerate(op.result_types)
        )
        arguments = tuple(port("", type) for type in op.operand_types)
        destinations = op.destinations.value.data if op.destinations else 0
        callee = self.context.externs[len(self.program.extern_calls)]
        self.program.extern_calls.append(ExternCall(name, arguments, destinations, results))
        status = callee(tensors, I32(count), self.context, returns=I32)
        code.fail_if(status, "%s failed with status %d", name, status, status=Status.EXTERN_FAILED)

        made: list[HostValue] = []
        for output, type, result in zip(outputs, op.result_types, results, strict=True):
            value = boundary.borrow(code, output, type, result.name)
            boundary.require_dense(code, output, result.name)
            is_tensor = result.kind == "tensor"
            made.append(self.program.boundary.own(code, value, type) if is_tensor else value)
        return made
