"""All of anyshape's dialects, and a context that has them."""

from collections.abc import Iterable

from xdsl.context import Context
from xdsl.dialects.builtin import Builtin
from xdsl.dialects.scf import Scf
from xdsl.ir import Operation

from anyshape.dialects.cuda import CUDA
from anyshape.dialects.dim import DIM
from anyshape.dialects.kernel import KERNEL
from anyshape.dialects.memory import MEMORY
from anyshape.dialects.relax import RELAX
from anyshape.dialects.shape_heap import SHAPE_HEAP
from anyshape.dialects.te import TE
from anyshape.runtime.errors import CompileError

DIALECTS = (DIM, RELAX, TE, SHAPE_HEAP, MEMORY, KERNEL, CUDA)


def new_context(ops: Iterable[type[Operation]] = ()) -> Context:
    """`ops` are known besides our own."""
    context = Context()
    for dialect in (Builtin, Scf, *DIALECTS):
        context.load_dialect(dialect)
    for op in ops:
        if (known := context.get_optional_op(op.name)) is None:
            context.load_op(op)
        elif known is not op:
            raise CompileError(f"there is already an op called {op.name}")
    return context


def foreign_ops(module: Operation) -> set[type[Operation]]:
    """The classes of the module's ops that other packages define."""
    return {type(op) for op in module.walk()} - set(new_context().loaded_ops)
