"""`regroup-cuda`: redraws those borders between kernels that suit a CPU and not a GPU."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from anyshape.analysis.aliases import overwritten_values
from anyshape.analysis.attention import find_attention
from anyshape.analysis.constants import constant_values
from anyshape.analysis.fusibility import Stage, plan_kernel
from anyshape.dialects import relax, te
from anyshape.dialects.names import NameTable
from anyshape.lowering.cuda.attention import has_plain_softmax
from anyshape.transforms.base import Pass, apply_patterns, relax_functions
from anyshape.transforms.fuse_ops import FuseOps
from anyshape.transforms.kernel_library import KernelLibrary
from anyshape.transforms.split_stages import SplitCall


@dataclass
class SinkEpilogue(RewritePattern):
    """After cuBLAS, an epilogue is one more pass over memory, unless the next kernel takes it.

    %t = call_dps @matmul_add(%x, %w, %b)        %t = call_dps @matmul(%x, %w)
    %y = call_dps @layer_norm(%t)           ->   %y = call_dps @add_layer_norm(%t, %b)
    """

    library: KernelLibrary
    pinned: set[SSAValue]
    constants: set[SSAValue]

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: relax.CallDpsOp, rewriter: PatternRewriter) -> None:
        reader = op.outputs[0].get_user_of_unique_use()
        if not isinstance(reader, relax.CallDpsOp) or reader.parent is not op.parent:
            return
        if op.outputs[0] in self.constants or not (self._is_free(op) and self._is_free(reader)):
            return
        tensors: dict[SSAValue, te.Tensor] = {}
        (middle,) = self.library.inline(op, tensors)
        own = [Stage(stage) for stage in te.stages_of([middle])]
        reducing = [stage for stage in own if stage.reduces]
        if len(reducing) != 1 or not reducing[0].contracts or any(s.can_fail for s in own):
            return
        sums = reducing[0].tensor
        (output,) = self.library.inline(reader, known := tensors | {op.outputs[0]: middle})
        rest = [Stage(stage) for stage in te.stages_of([output], [sums])]
        if sums is middle or any(stage.contracts for stage in rest) or not plan_kernel(rest):
            return
        values = {tensor: value for value, tensor in known.items() if tensor is not middle}
        values[sums] = rewriter.insert(self.library.call(values, sums)).outputs[0]
        fused = self.library.call(values, output, reader.outputs[0].type)
        fused.location = reader.location
        rewriter.replace(reader, fused)
        rewriter.erase(op)

    def _is_free(self, op: relax.CallDpsOp) -> bool:
        is_plain = self.library.callee(op) is not None and len(op.outputs) == 1
        return is_plain and self.pinned.isdisjoint(op.outputs) and self.pinned.isdisjoint(op.args)


@dataclass(frozen=True)
class RegroupCuda(Pass):
    """Moves products' epilogues into their readers, and splits attention that has no GPU kernel."""

    name = "regroup-cuda"

    def run(self, module: ModuleOp, names: NameTable) -> None:
        library = KernelLibrary(module, names)
        if unusual := {name for name, f in library.functions.items() if _is_unusual_attention(f)}:
            for function in relax_functions(module):
                apply_patterns(function.walk(), SplitCall(library, unusual))
            library.drop_abandoned()
            FuseOps().run(module, names)
            library = KernelLibrary(module, names)
        for function in relax_functions(module):
            constants = constant_values(function, library.functions)
            pattern = SinkEpilogue(library, overwritten_values(function), constants)
            apply_patterns(function.walk(), pattern)
        library.drop_abandoned()


def _is_unusual_attention(function: te.FuncOp) -> bool:
    if function.serial or not function.in_bounds or len(function.outputs) != 1:
        return False
    found = find_attention(function.tensors()[1][0])
    return found is not None and not has_plain_softmax(found)
