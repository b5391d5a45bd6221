"""All of anyshape's dialects, and a context that has them."""

from xdsl.context import Context
from xdsl.dialects.builtin import Builtin
from xdsl.dialects.scf import Scf

from anyshape.dialects.cuda import CUDA
from anyshape.dialects.dim import DIM
from anyshape.dialects.kernel import KERNEL
from anyshape.dialects.memory import MEMORY
from anyshape.dialects.relax import RELAX
from anyshape.dialects.shape_heap import SHAPE_HEAP
from anyshape.dialects.te import TE

DIALECTS = (DIM, RELAX, TE, SHAPE_HEAP, MEMORY, KERNEL, CUDA)


def new_context() -> Context:
    context = Context()
    for dialect in (Builtin, Scf, *DIALECTS):
        context.load_dialect(dialect)
    return context
