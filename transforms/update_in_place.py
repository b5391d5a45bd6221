"""`update-in-place`: an update of a tensor that is then dead makes no copy of it."""

from __future__ import annotations

from collections.abc import Container
from functools import cache

from xdsl.dialects.builtin import ModuleOp, StringAttr, SymbolRefAttr
from xdsl.ir import Operation, SSAValue

from anyshape.analysis.aliases import buffer_of, is_carried
from anyshape.analysis.carried import (
    Path,
    has_own_result,
    is_read_by_kernel,
    owns_initial_value,
    path_around,
    updated_operand,
)
from anyshape.dialects import relax, te
from anyshape.dialects.dim import UNKNOWN
from anyshape.dialects.names import NameTable, stem_of
from anyshape.dialects.te.builder import copy_of
from anyshape.dialects.types import tensor_type
from anyshape.transforms.base import Pass, Rewriter, relax_functions
from anyshape.transforms.kernel_library import KernelLibrary
from anyshape.transforms.order_buffers import OrderBuffers

_OWN_BUFFER = StringAttr("global")


class UpdateInPlace(Pass):
    """Puts a scatter into the carried tensor that it replaces. The loop gets its own to start with.

        relax.loop %go (%rows = %zeros) {            %own = call_dps @copy(%zeros) in "global"
          %next = call_dps @scatter(%rows)    ->     relax.loop %go (%rows = %own) {
          relax.yield %again, %next                    %next = call_dps @scatter(%rows) into(%rows)

    The scatter may lie in a branch or an inner loop, and kernels may read the tensor before it.
    Outside a loop, it goes into a kernel's result that nothing reads after it.
    A schedule leaves out the copy of a function that is only ever called so.
    """

    name = "update-in-place"
    needs = (OrderBuffers,)

    def run(self, module: ModuleOp, names: NameTable) -> None:
        library = KernelLibrary(module, names)

        @cache
        def twin_of(kernel: str) -> SymbolRefAttr:
            twin = library.functions[kernel].clone()
            twin.sym_name = StringAttr(names.symbol(f"{stem_of(kernel)}_in_place"))
            module.body.block.add_op(twin)
            library.functions[twin.symbol] = twin
            return SymbolRefAttr(twin.symbol)

        def overwrite(op: relax.CallDpsOp) -> None:
            old = updated_operand(op, library.functions)
            op.callee = twin_of(op.kernel or "")
            op.bind(None, old)

        ops = [op for function in relax_functions(module) for op in function.walk()]
        calls = [op for op in ops if isinstance(op, relax.CallDpsOp) and not op.is_bound]
        olds = {op: old for op in calls if (old := updated_operand(op, library.functions))}
        for op, old in reversed(olds.items()):
            _move_after_readers(op, old)
        # An outer loop comes first, so that its inner ones need no copy of their own.
        for loop in [op for op in ops if isinstance(op, relax.LoopOp)]:
            for position in range(len(loop.initial)):
                path = path_around(loop, position, library.functions) or Path()
                updates = [op for op in path.updates if not op.is_bound]
                if not updates or not _take_initial(loop, position, library):
                    continue
                for op in updates:
                    overwrite(op)
                for op in (op for op in path.replacements if not op.is_bound):
                    op.bind(_OWN_BUFFER, None)
        for op, old in olds.items():
            if not op.is_bound and _dies_at(old, op, olds):
                overwrite(op)
        library.drop_abandoned()


def _move_after_readers(op: relax.CallDpsOp, old: SSAValue) -> None:
    """Delays an update until the other readers of `old` have run, if none of them needs it."""
    block = op.parent
    assert block is not None
    readers = {block.find_ancestor_op_in_block(use.operation) for use in old.uses}
    users = {block.find_ancestor_op_in_block(use.operation) for use in op.outputs[0].uses}
    last: Operation = op
    following = op.next_op if len(readers) > 1 else None
    while following is not None and following not in users and not _is_barrier(following):
        last = following if following in readers else last
        following = following.next_op
    if last is not op:
        block.insert_op_after(block.detach_op(op), last)


def _is_barrier(op: Operation) -> bool:
    """Whether it ends its block, or may overwrite what a call ahead of it reads."""
    overwrites = (isinstance(x, relax.CallDpsOp) and x.into is not None for x in op.walk())
    return op.next_op is None or any(overwrites)


def _dies_at(old: SSAValue, op: relax.CallDpsOp, updates: Container[relax.CallDpsOp]) -> bool:
    """Whether a kernel of the same block has made `old`, and only kernels up to `op` read it."""
    block, maker = op.parent, old.owner
    if not (block and isinstance(maker, relax.CallDpsOp) and maker.parent is block):
        return False
    is_own = _can_be_bound(maker) or (maker in updates and not is_carried(buffer_of(old)))
    if not is_own or not all(map(is_read_by_kernel, old.uses)):
        return False
    readers = (block.find_ancestor_op_in_block(use.operation) for use in old.uses)
    return max(filter(None, readers), key=block.get_operation_index) is op


def _can_be_bound(op: relax.CallDpsOp) -> bool:
    return has_own_result(op) and not op.is_bound


def _take_initial(loop: relax.LoopOp, position: int, library: KernelLibrary) -> bool:
    """Makes the loop the owner of an initial value, by a copy unless it is the only reader."""
    value = loop.initial[position]
    maker, type = value.owner, tensor_type(value)
    if isinstance(maker, relax.CallDpsOp) and value.has_one_use() and _can_be_bound(maker):
        maker.bind(_OWN_BUFFER, None)
    if owns_initial_value(loop, position):
        return True
    if type.dims is None or UNKNOWN in type.dims:
        return False
    source = te.placeholder(type)
    copy = Rewriter(loop).insert(library.call({source: value}, copy_of(source)))
    copy.bind(_OWN_BUFFER, None)
    copy.outputs[0].name_hint = "own"
    loop.operands[1 + position] = copy.outputs[0]
    return True
