"""`lower-allocs`: destinations become explicit allocations."""

from dataclasses import dataclass, field

from xdsl.dialects.builtin import IntegerAttr, ModuleOp, StringAttr, i64
from xdsl.ir import Block, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern
from xdsl.utils.exceptions import VerifyException

from anyshape.analysis.aliases import buffer_of, is_carried
from anyshape.dialects import kernel, memory, relax
from anyshape.dialects.names import NameTable
from anyshape.transforms.base import Pass, apply_patterns


@dataclass
class AllocateDestinations(RewritePattern):
    """%y = relax.call_dps "f"(%x) with(%bytes, %shape)

    becomes

        %storage = memory.alloc_storage %bytes
        %y = memory.alloc_tensor %storage, %shape offset 0
        relax.call_packed "f"(%x, %y)
    """

    arenas: dict[Block | None, SSAValue] = field(default_factory=dict[Block | None, SSAValue])
    """The latest that each block has asked for."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: relax.CallDpsOp, rewriter: PatternRewriter) -> None:
        results = 2 * len(op.outputs)
        allocated = results + (op.arena is not None)
        if len(op.shapes) < allocated or (len(op.shapes) > allocated) != (op.kernel is not None):
            raise VerifyException("its sizes are not on the heap; run lower-shapes first")
        if op.arena is not None:
            arena = memory.AllocStorageOp(op.shapes[results], arena=True)
            self.arenas[op.parent] = rewriter.insert(arena).storage
            arena.storage.name_hint = "arena"
        tensors: list[SSAValue] = []
        for position, type in enumerate(op.result_types):
            # A state or a carried tensor is updated where it lies.
            if op.into is not None and (op.appends or is_carried(op.into)):
                tensors.append(op.into)
                continue
            size, shape = op.shapes[2 * position : 2 * position + 2]
            place = size if op.offsets else None
            tensor = memory.AllocTensorOp(self._storage(op, size, rewriter), shape, type, place)
            tensors.append(rewriter.insert(tensor).tensor)
        if isinstance(op.callee, StringAttr):
            call = relax.CallPackedOp(op.callee.data, [*op.args, *tensors], [])
            call.destinations = IntegerAttr(len(tensors), i64)
        else:
            call = kernel.CallOp(op.callee, [*op.args, *tensors], op.shapes[allocated:])
        rewriter.replace(op, call, tensors)

    def _storage(self, op: relax.CallDpsOp, size: SSAValue, rewriter: PatternRewriter) -> SSAValue:
        if op.into is not None:
            return buffer_of(op.into)
        if op.offsets is None:
            return rewriter.insert(memory.AllocStorageOp(size)).storage
        if op.parent not in self.arenas:
            raise VerifyException("it has an offset, but no call before it asks for the arena")
        return self.arenas[op.parent]


class LowerAllocs(Pass):
    """Puts each result of a `call_dps` in the arena, `into` another's storage, or in its own."""

    name = "lower-allocs"

    def run(self, module: ModuleOp, names: NameTable) -> None:
        apply_patterns(module.walk(), AllocateDestinations())
