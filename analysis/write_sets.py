"""What a piece of IR writes, at any level."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from anyshape.analysis.aliases import may_hold, region_of, same_buffer
from anyshape.dialects import kernel, memory, relax, te
from anyshape.dialects.function import FunctionOp, functions, module_of, terminator


def written_tensors(
    piece: Operation, callees: Mapping[str, FunctionOp] | None = None
) -> set[SSAValue]:
    """The targets of the stores in `piece` and the outputs of its calls, with all their aliases.

    `callees` are the module's functions, for a caller that asks often.
    """
    known = functions(module_of(piece), FunctionOp) if callees is None else callees
    return same_buffer(target for op in piece.walk() for target in _targets(op, known))


def parameters_of(function: FunctionOp) -> list[SSAValue]:
    """What a kernel takes. A `te` function's results are filled in, and follow its inputs."""
    results = terminator(function.block).values if isinstance(function, te.FuncOp) else ()
    return [*function.args, *results]


def _targets(op: Operation, callees: Mapping[str, FunctionOp]) -> Iterator[SSAValue]:
    match op:
        case te.ComputeOp() | te.SerialOp() | relax.CallDpsOp():
            yield from op.results
        case relax.TensorOp() if not isinstance(op, relax.ReshapeOp):
            yield op.result
        case relax.CallPackedOp() if op.destinations:
            yield from op.args[len(op.args) - op.destinations.value.data :]
        case relax.CallOp() | relax.CallPackedOp():
            yield from (value for value in op.results if isinstance(value.type, relax.TensorType))
        case kernel.StoreOp():
            yield op.buffer
        case kernel.CallOp() | kernel.InvokeOp() if op.callee.string_value() in callees:
            positions = _written_positions(callees[op.callee.string_value()], callees)
            yield from (value for i, value in enumerate(op.operands) if i in positions)
        case _:
            pass


def _written_positions(function: FunctionOp, callees: Mapping[str, FunctionOp]) -> set[int]:
    # Without the function itself, so that one that invokes itself is looked at once.
    others = {name: callee for name, callee in callees.items() if callee is not function}
    written = written_tensors(function, others)
    # An input that is returned as it is gets copied, so only its second place is written.
    return {
        position
        for position, value in enumerate(parameters_of(function))
        if value in written or position >= len(function.args)
    }


@dataclass(frozen=True)
class KernelAccess:
    """How a kernel uses its buffers, by their positions, over all its calls."""

    outputs: set[int]
    overlapping: set[int]
    """The buffers that may alias an output, and such outputs."""
    in_place: dict[int, int] = field(default_factory=dict[int, int])
    """The inputs that are an output in every call, and which."""

    def is_readonly(self, position: int) -> bool:
        return position not in self.outputs and position not in self.overlapping


def kernel_accesses(module: ModuleOp) -> dict[str, KernelAccess]:
    kernels = functions(module, te.FuncOp)
    accesses = {name: KernelAccess(_written_positions(f, {}), set()) for name, f in kernels.items()}
    called: set[str] = set()
    for op in module.walk():
        if not isinstance(op, kernel.CallOp) or (name := op.callee.string_value()) not in accesses:
            continue
        access, regions = accesses[name], list(map(region_of, op.tensors))
        for output in access.outputs & set(range(len(regions))):
            passed_on = _holders_of_others(op.tensors[output])
            sharing = {i for i, region in enumerate(regions) if region == regions[output]}
            sharing |= {i for i, value in enumerate(op.tensors) if value in passed_on}
            access.overlapping.update(sharing if len(sharing) > 1 else ())
        in_place = _in_place(op, access.outputs)
        if name in called:
            in_place = dict(in_place.items() & access.in_place.items())
        accesses[name] = replace(access, in_place=in_place)
        called.add(name)
    return accesses


def _holders_of_others(output: SSAValue) -> set[SSAValue]:
    """What may hold another tensor of its storage, as the result of a branch or a call can."""
    storage, offset = region_of(output)
    allocations = (use.operation for use in storage.uses) if offset is None else ()
    tensors = (op.tensor for op in allocations if isinstance(op, memory.AllocTensorOp))
    return {holder for other in tensors if other is not output for holder in may_hold(other)}


def _in_place(op: kernel.CallOp, outputs: set[int]) -> dict[int, int]:
    written = {_contents(value): i for i, value in enumerate(op.tensors) if i in outputs}
    inputs = ((i, _contents(value)) for i, value in enumerate(op.tensors) if i not in outputs)
    return {i: written[value] for i, value in inputs if value in written}


def _contents(value: SSAValue) -> object:
    """What is the same for two tensors of one type that each fill the same storage."""
    made = value.owner
    if isinstance(made, memory.AllocTensorOp) and made.place is None:
        return made.operands[0], value.type
    return value
