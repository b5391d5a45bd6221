"""`update-in-place`: a loop that writes a row in each iteration takes linear time."""

from __future__ import annotations

from xdsl.dialects.builtin import ModuleOp, StringAttr, SymbolRefAttr

from anyshape.analysis.carried import owns_initial_value, updated_argument
from anyshape.dialects import relax, te
from anyshape.dialects.dim import UNKNOWN
from anyshape.dialects.names import NameTable, stem_of
from anyshape.dialects.te.builder import copy_of
from anyshape.dialects.types import tensor_type
from anyshape.transforms.base import Pass, Rewriter, relax_functions
from anyshape.transforms.kernel_library import KernelLibrary

_OWN_BUFFER = StringAttr("global")


class UpdateInPlace(Pass):
    """Puts a scatter into the carried tensor that it replaces. The loop gets its own to start with.

        relax.loop %go (%rows = %zeros) {            %own = call_dps @copy(%zeros) in "global"
          %next = call_dps @scatter(%rows)    ->     relax.loop %go (%rows = %own) {
          relax.yield %again, %next                    %next = call_dps @scatter(%rows) into(%rows)

    A schedule leaves out the copy of a function that is only ever called so.
    """

    name = "update-in-place"

    def run(self, module: ModuleOp, names: NameTable) -> None:
        library = KernelLibrary(module, names)
        twins: dict[str, str] = {}
        for op in [op for function in relax_functions(module) for op in function.walk()]:
            if not isinstance(op, relax.CallDpsOp) or op.is_bound or op.kernel is None:
                continue
            old, loop = updated_argument(op, library.functions), op.parent_op()
            if old and isinstance(loop, relax.LoopOp) and _take_initial(loop, old.index, library):
                if op.kernel not in twins:
                    twin = library.functions[op.kernel].clone()
                    twin.sym_name = StringAttr(names.symbol(f"{stem_of(op.kernel)}_in_place"))
                    module.body.block.add_op(twin)
                    twins[op.kernel] = twin.symbol
                op.callee = SymbolRefAttr(twins[op.kernel])
                op.bind(None, old)
        library.drop_abandoned()


def _can_be_bound(op: relax.CallDpsOp) -> bool:
    return op.kernel is not None and not op.is_bound and len(op.outputs) == 1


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
