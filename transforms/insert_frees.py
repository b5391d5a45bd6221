"""`insert-frees`: storage is given back as soon as its last reader has run."""

from xdsl.dialects.builtin import ModuleOp, UnitAttr
from xdsl.ir import SSAValue
from xdsl.rewriter import InsertPoint

from anyshape.analysis.aliases import buffer_of
from anyshape.analysis.call_graph import initializing_functions, is_internal
from anyshape.analysis.liveness import holds_memory, home, last_uses
from anyshape.dialects import memory, relax
from anyshape.dialects.function import TerminatorOp, terminator
from anyshape.dialects.names import NameTable
from anyshape.transforms.base import Pass, Rewriter, relax_functions


class InsertFrees(Pass):
    """Frees each owned value after its last use, and retains what is handed on without being owned.

    kernel.call @exp0(%t, %y)   ->   kernel.call @exp0(%t, %y)
                                     memory.free %storage_of_t
    """

    name = "insert-frees"

    def run(self, module: ModuleOp, names: NameTable) -> None:
        initializing = initializing_functions(module)
        for function in relax_functions(module, lowered=True):
            # Storage that is not allocated yet cannot be freed, and none is freed twice.
            unlowered_or_freed = relax.CallDpsOp | memory.FreeOp | memory.RetainOp
            if not any(isinstance(op, unlowered_or_freed) for op in function.walk()):
                _insert_frees(function)
                _mark_escapes(function, function in initializing)


def _mark_escapes(function: relax.FuncOp, runs_once: bool) -> None:
    """Marks the storage that is not worth keeping for reuse: no later call would get it back."""
    returned = () if is_internal(function) else terminator(function.block).values
    owners = function.walk() if runs_once else (buffer_of(value).owner for value in returned)
    for op in owners:
        if isinstance(op, memory.AllocStorageOp) and not op.arena:
            op.escapes = UnitAttr()


def _insert_frees(function: relax.FuncOp) -> None:
    unfreed = last_uses(function)
    for op in list(function.walk()):
        handed_on: tuple[SSAValue, ...] = ()
        if isinstance(op, TerminatorOp | relax.LoopOp):
            handed_on = tuple(op.initial if isinstance(op, relax.LoopOp) else op.values)
        for value in filter(holds_memory, handed_on):
            base = buffer_of(value)
            if isinstance(op, TerminatorOp) and unfreed.get(base) is op:
                del unfreed[base]
            else:
                Rewriter(op).insert(memory.RetainOp(value))
    for value, last_use in reversed(unfreed.items()):
        point = InsertPoint.after(last_use) if last_use else InsertPoint.at_start(home(value))
        Rewriter(last_use or function).insert(memory.FreeOp(value), point)
