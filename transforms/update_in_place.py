"""`update-in-place`: a loop that writes a row in each iteration takes linear time."""

from __future__ import annotations

from functools import cache

from xdsl.dialects.builtin import ModuleOp, StringAttr, SymbolRefAttr

from anyshape.analysis.carried import (
    Path,
    has_own_result,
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

        ops = (op for function in relax_functions(module) for op in function.walk())
        # An outer loop comes first, so that its inner ones need no copy of their own.
        for loop in [op for op in ops if isinstance(op, relax.LoopOp)]:
            for position in range(len(loop.initial)):
                path = path_around(loop, position, library.functions) or Path()
                updates = [op for op in path.updates if not op.is_bound]
                if not updates or not _take_initial(loop, position, library):
                    continue
                for op in updates:
                    old = updated_operand(op, library.functions)
                    op.callee = twin_of(op.kernel or "")
                    op.bind(None, old)
                for op in (op for op in path.replacements if not op.is_bound):
                    op.bind(_OWN_BUFFER, None)
        library.drop_abandoned()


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
