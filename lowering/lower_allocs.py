"""`lower-allocs`: destinations become explicit allocations."""

from dataclasses import dataclass

from xdsl.dialects.builtin import IntegerAttr, ModuleOp, StringAttr, i64
from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern
from xdsl.utils.exceptions import VerifyException

from anyshape.analysis.aliases import buffer_of
from anyshape.dialects import kernel, memory, relax
from anyshape.dialects.names import NameTable
from anyshape.transforms.base import Pass, apply_patterns


class AllocateDestinations(RewritePattern):
    """%y = relax.call_dps "f"(%x) with(%bytes, %shape)

    becomes

        %storage = memory.alloc_storage %bytes
        %y = memory.alloc_tensor %storage, %shape offset 0
        relax.call_packed "f"(%x, %y)
    """

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: relax.CallDpsOp, rewriter: PatternRewriter) -> None:
        if len(op.shapes) != 2 * len(op.outputs) + (op.kernel is not None):
            raise VerifyException("its sizes are not on the heap; run lower-shapes first")
        tensors: list[SSAValue] = []
        for position, type in enumerate(op.result_types):
            size, shape = op.shapes[2 * position : 2 * position + 2]
            storage = (
                buffer_of(op.into)
                if op.into
                else rewriter.insert(memory.AllocStorageOp(size)).storage
            )
            tensors.append(rewriter.insert(memory.AllocTensorOp(storage, shape, type)).tensor)
        if isinstance(op.callee, StringAttr):
            call = relax.CallPackedOp(op.callee.data, [*op.args, *tensors], [])
            call.destinations = IntegerAttr(len(tensors), i64)
        else:
            call = kernel.CallOp(op.callee, [*op.args, *tensors], op.shapes[-1])
        rewriter.replace(op, call, tensors)


@dataclass(frozen=True)
class LowerAllocs(Pass):
    """Gives each result of a `call_dps` a storage of its own, unless it goes `into` another's."""

    name = "lower-allocs"

    def run(self, module: ModuleOp, names: NameTable) -> None:
        apply_patterns(module.walk(), AllocateDestinations())
