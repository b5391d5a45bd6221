"""Host functions as LLVM IR: checks, the heap, allocation, control flow and calls."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from string import Formatter

from llvmlite import ir
from xdsl.ir import Block, SSAValue

from anyshape.dialects import kernel, memory, relax, shape_heap
from anyshape.dialects.diagnostics import describe, error_at, place
from anyshape.dialects.function import terminator
from anyshape.dialects.relax.calls import RANDOM_STATE, RANDOM_STATE_TYPE
from anyshape.dialects.types import Dims, shaped_type
from anyshape.lowering.llvm.allocator import Allocator, retain
from anyshape.lowering.llvm.boundary import (
    BOX_SIZE,
    DLTENSOR_SIZE,
    Boundary,
    HostValue,
    box,
    boxes,
    fill,
    host_function,
    unbox,
)
from anyshape.lowering.llvm.cancellation import leave_if_cancelled
from anyshape.lowering.llvm.code import I8, I32, I64, NULL, PTR, Code, printf_format
from anyshape.lowering.llvm.emitter import Emitter, emits
from anyshape.lowering.llvm.kernels import emit_kernel, kernel_function, scratch_bytes
from anyshape.lowering.llvm.probe import Launch, Probe
from anyshape.lowering.llvm.shape_functions import shape_function
from anyshape.lowering.llvm.stack import PLAIN_FRAMES, guard_large_frame, require_stack
from anyshape.lowering.llvm.strides import require_dense
from anyshape.lowering.signature import port
from anyshape.runtime.abi import Box, Context, DLTensor, Status
from anyshape.runtime.artifact import ExternCall, Weight

_FAULT_TEXT = 160


@dataclass
class Program:
    """What the host functions of a module share, and the tables that they fill for the runtime."""

    module: ir.Module
    kernels: dict[str, kernel.FuncOp]
    probe: Probe = field(default_factory=Probe)
    weights: dict[Weight, int] = field(default_factory=dict[Weight, int])
    extern_calls: list[ExternCall] = field(default_factory=list[ExternCall])

    def __post_init__(self) -> None:
        self.allocator = Allocator(self.module)
        self.boundary = Boundary(self.module, self.allocator)
        self.scratch = {name: _scratch_bytes(function) for name, function in self.kernels.items()}
        self.faulting = {
            name
            for name, function in self.kernels.items()
            if any(isinstance(op, kernel.FaultOp | kernel.WorkspaceOp) for op in function.walk())
        }
        """The kernels after which the host looks for a fault."""

    def emit_kernel(self, op: kernel.FuncOp) -> None:
        emit_kernel(self.module, op, self.probe.kernel_emitter)

    def host_emitter(self, code: Code) -> HostEmitter:
        return HostEmitter(code, self)


def _scratch_bytes(function: kernel.FuncOp) -> int:
    return sum(scratch_bytes(op) for op in function.walk() if isinstance(op, kernel.ScratchOp))


def emit_host_function(program: Program, op: relax.FuncOp) -> dict[int, Weight]:
    """Returns the weights that the function reads, by their slot in the table."""
    function = host_function(program.module, op.symbol)
    function.linkage = "internal"
    for argument, name in zip(function.args, ("context", "arguments", "results"), strict=True):
        argument.name = name
    emitter = program.host_emitter(Code(function))
    emitter.run(op.block, function.args[1], function.args[2])
    leave_if_cancelled(emitter.code)
    emitter.code.succeed()
    guard_large_frame(emitter.code, f"@{op.symbol}")
    return emitter.weights


class HostEmitter(Emitter[HostValue]):
    def __init__(self, code: Code, program: Program) -> None:
        super().__init__(code)
        self.program, self.context = program, code.args[0]
        self.weights: dict[int, Weight] = {}
        self._loaded: dict[SSAValue, list[ir.Value]] = {}
        """The sizes of the shapes that came from the heap, so that no call loads them again."""
        self._fixed_shapes: dict[Dims, ir.Value] = {}
        self._stack_checked: dict[Block | None, int] = {}
        """The most scratch memory for which each block has found room so far."""

    def run(self, block: Block, arguments: ir.Value, results: ir.Value) -> None:
        """Emits a block that takes its arguments from boxes and leaves its results in boxes."""
        self.values |= zip(block.args, self._unbox(arguments, block.args), strict=True)
        self.block(block)
        fill(self.code, results, [self.values[value] for value in terminator(block).values])

    def _unbox(self, array: ir.Value, values: Sequence[SSAValue]) -> list[HostValue]:
        return [
            unbox(self.code, self.code.offset(array, position * BOX_SIZE), value.name_hint or "")
            for position, value in enumerate(values)
        ]

    @emits(relax.ReturnOp)
    def _return(self, op: relax.ReturnOp, *values: HostValue) -> None:
        """`run` takes its operands."""

    @emits(relax.YieldOp)
    def _yield(self, op: relax.YieldOp, *values: HostValue) -> None:
        """`run` takes its operands."""

    @emits(relax.ConstantOp)
    def _constant(self, op: relax.ConstantOp) -> HostValue:
        code, shape = self.code, op.result.type.shape
        slot = self.program.weights.setdefault(op.value.data, len(self.program.weights))
        self.weights[slot] = op.value.data
        data = code.item(code.get(self.context, Context, "weights"), slot, PTR)
        data.name = op.result.name_hint or ""
        return HostValue(data, NULL, I64(len(shape)), self._fixed_shape(shape))

    def _fixed_shape(self, shape: Dims) -> ir.Value:
        if shape not in self._fixed_shapes:
            sizes = ir.ArrayType(I64, len(shape))([dim.offset for dim in shape])
            self._fixed_shapes[shape] = self.code.constant(sizes, "shape")
        return self._fixed_shapes[shape]

    def _size(self, shape: SSAValue, axis: int) -> ir.Value:
        if shape in self._loaded:
            return self._loaded[shape][axis]
        return self.code.item(self.values[shape].dims, axis)

    @emits(shape_heap.AllocOp)
    def _heap(self, op: shape_heap.AllocOp) -> HostValue:
        return HostValue(self.code.stack(8 * op.size.value.data, op.heap.name_hint or ""))

    @emits(shape_heap.CallOp)
    def _shape_call(self, op: shape_heap.CallOp, heap: HostValue) -> None:
        callee = shape_function(self.code.module, op.callee.string_value())
        self.code.propagate(self.code.call(callee, self.context, heap.data))

    @emits(shape_heap.LoadShapeOp)
    def _load_shape(self, op: shape_heap.LoadShapeOp, heap: HostValue) -> HostValue:
        sizes = self._loaded[op.shape] = [self.code.item(heap.data, i) for i in op.slots.data]
        return HostValue(
            rank=I64(len(sizes)), dims=self.code.array(sizes, op.shape.name_hint or "")
        )

    @emits(shape_heap.StoreShapeOp)
    def _store_shape(self, op: shape_heap.StoreShapeOp, shape: HostValue, heap: HostValue) -> None:
        code, messages = self.code, (message.data for message in op.messages)

        def check(actual: ir.Value, expected: ir.Value, named: dict[str, list[ir.Value]]) -> None:
            """A field of the message is one of `named`, or the number of a slot."""
            template = next(messages)
            shown: list[ir.Value] = []
            for _, name, _, _ in Formatter().parse(template):
                if name is not None:
                    shown += named[name] if name in named else [code.item(heap.data, int(name))]
            listed = f"[{', '.join(['%lld'] * len(op.slots.data))}]"
            text = printf_format(template, lambda name: listed if name == "shape" else "%lld")
            code.fail_if(code.compare(actual, "!=", expected), text, *shown)

        check(shape.rank, I64(len(op.slots.data)), {"rank": [shape.rank]})
        sizes = [code.item(shape.dims, axis) for axis in range(len(op.slots.data))]
        for axis, slot in enumerate(op.slots.data):
            if axis in op.checked.data:
                check(sizes[axis], code.item(heap.data, slot), {"shape": sizes})
            else:
                code.set_item(heap.data, slot, sizes[axis])

    @emits(memory.AllocStorageOp)
    def _storage(self, op: memory.AllocStorageOp, _: HostValue) -> HostValue:
        code, allocator, size = self.code, self.program.allocator, self._size(op.size, 0)
        if op.arena:
            block, owner = allocator.arena(code, size), NULL
        else:
            block = owner = allocator.allocate(code, size, not op.escapes)
        block.name = op.storage.name_hint or ""
        return HostValue(allocator.data(code, block), owner)

    @emits(memory.AllocTensorOp)
    def _tensor(
        self, op: memory.AllocTensorOp, storage: HostValue, shape: HostValue, *_: HostValue
    ) -> HostValue:
        start: ir.Value = I64(op.offset.value.data)
        if op.place is not None:
            planned = self._size(op.place, 0)
            start = self.code.b.add(start, planned) if op.offset.value.data else planned
        data = self.code.offset(storage.data, start)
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
        self._release(self.code.get(value.data, Box, "owner") if is_cell else value.owner)

    def _release(self, block: ir.Value) -> None:
        self.code.call(self.program.allocator.release, self.context, block)

    @emits(relax.RefCreateOp)
    def _create_cell(self, op: relax.RefCreateOp, value: HostValue) -> HostValue:
        retain(self.code, value.owner)
        return HostValue(boxes(self.code, [value]))

    @emits(relax.RefReadOp)
    def _read_cell(self, op: relax.RefReadOp, cell: HostValue) -> HostValue:
        value = unbox(self.code, cell.data, op.result.name_hint or "")
        retain(self.code, value.owner)
        return value

    @emits(relax.RefWriteOp)
    def _write_cell(self, op: relax.RefWriteOp, cell: HostValue, value: HostValue) -> None:
        retain(self.code, value.owner)
        self._release(self.code.get(cell.data, Box, "owner"))
        box(self.code, value, cell.data)

    def _is_true(self, condition: ir.Value) -> ir.Value:
        return self.code.compare(self.code.item(condition, 0, I8), "!=", 0)

    @emits(relax.IfOp)
    def _if(self, op: relax.IfOp, condition: HostValue) -> list[HostValue]:
        leave_if_cancelled(self.code)
        results = boxes(self.code, len(op.results))
        with self.code.b.if_else(self._is_true(condition.data)) as sides:
            for side, region in zip(sides, op.regions, strict=True):
                with side:
                    self.run(region.block, NULL, results)
        return self._unbox(results, op.results)

    @emits(relax.LoopOp)
    def _loop(self, op: relax.LoopOp, condition: HostValue, *initial: HostValue) -> list[HostValue]:
        code = self.code
        # The first box holds the condition. The loop owns all the later ones that it is given.
        state = boxes(code, [replace(condition, owner=NULL), *initial])
        carried = code.offset(state, BOX_SIZE)
        with code.forever() as done:
            leave_if_cancelled(code, polls=True)
            goes_on = self._is_true(code.get(state, Box, "data"))
            self._release(code.get(state, Box, "owner"))
            with code.only_if(code.b.not_(goes_on)):
                code.b.branch(done)
            self.run(op.body.block, carried, state)
        return self._unbox(carried, op.results)

    @emits(relax.CallOp)
    def _call(self, op: relax.CallOp, *args: HostValue) -> list[HostValue]:
        code = self.code
        leave_if_cancelled(code, polls=True)
        results = boxes(code, len(op.results))
        too_deep = code.compare(results, "<", code.get(self.context, Context, "stack_limit"))
        code.fail_if(too_deep, "%s: the recursion is too deep", code.text(describe(op)))
        callee = host_function(code.module, op.callee.string_value())
        code.propagate(code.call(callee, self.context, boxes(code, args), results))
        return self._unbox(results, op.results)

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
        """A kernel's scratch memory is on the stack, of which a thread may have little."""
        size = self.program.scratch[callee.symbol]
        if size > max(PLAIN_FRAMES, self._stack_checked.get(block, 0)):
            self._stack_checked[block] = size
            require_stack(self.code, size, where)

    def _report_fault(self, where: str) -> None:
        code = self.code
        fault = code.get(self.context, Context, "fault")
        with code.only_if(code.compare(fault, "!=", NULL), likely=False):
            leave_if_cancelled(code)
            text = code.stack(_FAULT_TEXT, "fault")
            values = code.field(self.context, Context, "fault_values")
            code.format(text, _FAULT_TEXT, fault, code.item(values, 0), code.item(values, 1))
            code.fail("%s: %s", code.text(where), text)

    @emits(relax.CallPackedOp)
    def _packed(self, op: relax.CallPackedOp, *args: HostValue) -> list[HostValue]:
        if op.callee.data == relax.SHAPE_OF:
            return [HostValue(rank=args[0].rank, dims=args[0].dims)]
        leave_if_cancelled(self.code)
        if op.callee.data == relax.TENSOR_TO_SHAPE:
            name = f"the shape at {place(op)}"
            return [self.program.boundary.tensor_to_shape(self.code, args[0], name)]
        if op.callee.data == RANDOM_STATE:
            return self._random_state(op, args)
        return self._extern(op, args)

    def _random_state(self, op: relax.CallPackedOp, args: Sequence[HostValue]) -> list[HostValue]:
        if op.operand_types != (RANDOM_STATE_TYPE,) or op.results or not op.destinations:
            raise error_at(op, f"{RANDOM_STATE} is for a call_dps that gives {RANDOM_STATE_TYPE}")
        code = self.code
        seed, draws = (code.get(self.context, Context, name) for name in ("seed", "draws"))
        code.set_item(args[0].data, 0, seed)
        code.set_item(args[0].data, 1, draws)
        code.set(self.context, Context, draws=code.b.add(draws, I64(1)))
        return []

    def _extern(self, op: relax.CallPackedOp, args: Sequence[HostValue]) -> list[HostValue]:
        code, boundary, name = self.code, self.program.boundary, op.callee.data
        count = len(args) + len(op.results)
        array = code.stack(DLTENSOR_SIZE * count, "tensors")
        places = [code.offset(array, position * DLTENSOR_SIZE) for position in range(count)]
        for value, type, target in zip(args, op.operand_types, places, strict=False):
            boundary.lend(code, value, type, target)
        for target in places[len(args) :]:
            # A result that the callee leaves as it is has no type, and is refused.
            code.set(target, DLTensor, bits=0, strides=NULL, byte_offset=0)
        code.set(self.context, Context, lent=code.array([value.owner for value in args], "lent"))

        results = tuple(
            port(f"result {i} of {name}", type) for i, type in enumerate(op.result_types)
        )
        arguments = tuple(port("", type) for type in op.operand_types)
        destinations = op.destinations.value.data if op.destinations else 0
        table = code.get(self.context, Context, "externs")
        callee = code.item(table, len(self.program.extern_calls), PTR)
        self.program.extern_calls.append(ExternCall(name, arguments, destinations, results))
        status = code.call_pointer(callee, I32, array, I32(count), self.context)
        failed = code.compare(status, "!=", 0)
        code.fail_if(
            failed, "%s failed with status %d", code.text(name), status, status=Status.EXTERN_FAILED
        )

        made: list[HostValue] = []
        for source, type, result in zip(places[len(args) :], op.result_types, results, strict=True):
            value = boundary.borrow(code, source, type, result.name)
            require_dense(code, source, code.text(result.name))
            made.append(boundary.own(code, value, type) if result.kind == "tensor" else value)
        return made
