"""`order-buffers`: tensors that share a buffer are never live together."""

from __future__ import annotations

import heapq
from collections.abc import Mapping
from functools import cache
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue

from anyshape.analysis.aliases import buffer_of, is_carried, is_destination, may_hold
from anyshape.analysis.carried import allowed_overwrites
from anyshape.analysis.in_place import elementwise_inputs
from anyshape.analysis.write_sets import written_tensors
from anyshape.dialects import relax, te
from anyshape.dialects.diagnostics import describe, error_at
from anyshape.dialects.dim import symbols_in
from anyshape.dialects.function import functions, module_of
from anyshape.dialects.names import NameTable
from anyshape.transforms.base import Pass, relax_functions


class OrderBuffers(Pass):
    """Delays each call that overwrites a tensor until after that tensor's last read.

    %b = call_dps @f(%x) into(%a)        %c = call_dps @g(%a)
    %c = call_dps @g(%a)            ->   %b = call_dps @f(%x) into(%a)
    """

    name = "order-buffers"

    def run(self, module: ModuleOp, names: NameTable) -> None:
        kernels = functions(module, te.FuncOp)
        for function in relax_functions(module):
            blocks: dict[Block, list[list[relax.CallDpsOp]]] = {}
            for writers in writers_by_buffer(function).values():
                assert writers[0].parent is not None
                blocks.setdefault(writers[0].parent, []).append(writers)
            for block, buffers in blocks.items():
                _reorder(block, buffers, kernels)
            if blocks:
                # This refuses an order in which a carried tensor is read after its update.
                writers_by_buffer(function)


def writers_by_buffer(function: relax.FuncOp) -> dict[SSAValue, list[relax.CallDpsOp]]:
    """Lists the calls that fill each shared buffer, in program order."""
    buffers: dict[SSAValue, list[relax.CallDpsOp]] = {}
    allowed = cache(lambda: allowed_overwrites(function, functions(module_of(function), te.FuncOp)))
    for op in function.walk():
        if not isinstance(op, relax.CallDpsOp) or op.into is None or op.appends:
            continue
        first = buffer_of(op.into)
        if is_carried(first) and op in allowed():
            continue
        if not isinstance(first.owner, relax.CallDpsOp) or first.owner.parent is not op.parent:
            raise error_at(op, f"cannot overwrite %{first.name_hint}: {_why_not(op, function)}")
        buffers.setdefault(first, [first.owner]).append(op)
    return buffers


def _why_not(op: relax.CallDpsOp, function: relax.FuncOp) -> str:
    written = written_tensors(op)
    if not written.isdisjoint(function.args):
        return "it is the caller's input"
    if any(isinstance(value.owner, relax.ConstantOp) for value in written):
        return "it is a constant"
    return "only the result of a call_dps in the same block has a buffer to share"


def _reorder(
    block: Block, buffers: list[list[relax.CallDpsOp]], kernels: Mapping[str, te.FuncOp]
) -> None:
    """Keeps the order of the block as far as it can, with each writer after the earlier readers."""
    waits_for = _program_order(block)
    overwrites: dict[tuple[Operation, Operation], SSAValue] = {}
    for writers in buffers:
        tensors = [buffer_of(writers[1].outputs[0]), *(op.outputs[0] for op in writers[1:])]
        for (earlier, writer), tensor in zip(pairwise(writers), tensors, strict=False):
            waits_for[writer].add(earlier)
            holders = may_hold(tensor)
            _check_overwrite(writer, tensor, holders, kernels)
            for reader in _readers(holders, block) - {writer}:
                waits_for[writer].add(reader)
                overwrites[reader, writer] = tensor

    position = {op: index for index, op in enumerate(block.ops)}
    sorter = TopologicalSorter(waits_for)
    try:
        sorter.prepare()
    except CycleError as error:
        reader, writer = next(edge for edge in pairwise(error.args[1]) if edge in overwrites)
        name = overwrites[reader, writer].name_hint
        raise error_at(
            writer,
            f"it overwrites %{name}, which {describe(reader)} reads, and that cannot run first",
        ) from None
    ready: list[tuple[int, Operation]] = []
    while sorter.is_active():
        for op in sorter.get_ready():
            heapq.heappush(ready, (position[op], op))
        _, op = heapq.heappop(ready)
        op.detach()
        block.add_op(op)
        sorter.done(op)


def _check_overwrite(
    writer: relax.CallDpsOp,
    tensor: SSAValue,
    holders: set[SSAValue],
    kernels: Mapping[str, te.FuncOp],
) -> None:
    """Refuses the reads of `tensor` that no order of the block can put first."""
    block, name = writer.parent, tensor.name_hint
    assert block is not None
    for cell in (value for value in holders if isinstance(value.type, relax.RefType)):
        if not (isinstance(cell.owner, Operation) and block.is_ancestor(cell.owner)):
            raise error_at(writer, f"it overwrites %{name}, which an outer cell may still hold")
    read = {position for position, value in enumerate(writer.args) if value in holders}
    kernel = kernels.get(writer.kernel or "")
    if read and not (kernel and read <= elementwise_inputs(kernel)):
        raise error_at(
            writer,
            f"it would overwrite %{name} while it still reads it;"
            " only an elementwise read can be in place",
        )


def _program_order(block: Block) -> dict[Operation, set[Operation]]:
    """What each op must follow: its operands, the checks and bindings above, and other effects."""
    waits_for: dict[Operation, set[Operation]] = {}
    last_check: set[Operation] = set()
    last_effect: set[Operation] = set()
    for op in block.ops:
        makers = (value.owner for inner in op.walk() for value in inner.operands)
        waits_for[op] = last_check | {
            m for m in makers if isinstance(m, Operation) and m.parent is block
        }
        if _has_effects(op):
            waits_for[op] |= last_effect
            last_effect = {op}
        binds = op.has_trait(relax.ChecksResults) and symbols_in(*op.result_types)
        if binds or isinstance(op, relax.AssertOp | relax.DataflowOp):
            last_check = {op}
    assert block.last_op is not None
    waits_for[block.last_op] |= waits_for.keys() - {block.last_op}
    return waits_for


def _has_effects(op: Operation) -> bool:
    """Whether it may reach an extern or a cell."""
    return any(
        isinstance(inner, relax.CallOp | relax.CallPackedOp)
        or (isinstance(inner, relax.CallDpsOp) and inner.kernel is None)
        or any(isinstance(type, relax.RefType) for type in inner.operand_types)
        for inner in op.walk()
    )


def _readers(holders: set[SSAValue], block: Block) -> set[Operation]:
    reading = (use.operation for value in holders for use in value.uses if not is_destination(use))
    # A reader outside the block has it from the terminator, which is a reader too.
    return {op for op in map(block.find_ancestor_op_in_block, reading) if op is not None}
