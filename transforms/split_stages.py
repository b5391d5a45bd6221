"""`split-stages`: every call of a `te` function is one kernel."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from anyshape.analysis.attention import find_attention
from anyshape.analysis.fusibility import analysed_stages, plan_kernel
from anyshape.dialects import relax, te
from anyshape.dialects.names import Derived, derivation_of
from anyshape.transforms.base import KernelPass, apply_patterns
from anyshape.transforms.kernel_library import KernelLibrary, arguments_of


@dataclass
class SplitCall(RewritePattern):
    """Calls each stage on its own, where inlining them all would repeat work.

    %c = call_dps @two_matmuls(%a, %b)   ->   %t = call_dps @first(%a, %b)
                                              %c = call_dps @second(%t, %b)
    """

    library: KernelLibrary
    should_split: Callable[[te.FuncOp], bool]

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: relax.CallDpsOp, rewriter: PatternRewriter) -> None:
        # The parts of a split reduction were one kernel before it was split, and still are.
        is_partial = derivation_of(op.outputs[0].name_hint or "") is Derived.SPLIT
        callee = self.library.functions.get(op.kernel or "")
        if is_partial or callee is None or callee.serial or not callee.in_bounds:
            return
        if not self.should_split(callee):
            return
        tensors: dict[SSAValue, te.Tensor] = {}
        outputs = self.library.inline(op, tensors)
        values = arguments_of(tensors)
        types = dict(zip(outputs, op.result_types, strict=True))
        for stage in te.stages_of(outputs):
            call = rewriter.insert(self.library.call(values, stage, types.get(stage)))
            values[stage] = call.outputs[0]
        if op.is_bound and isinstance(last := values[outputs[0]].owner, relax.CallDpsOp):
            last.bind(op.space, op.into)
        rewriter.replace(op, [], [values[output] for output in outputs])


class SplitStages(KernelPass):
    """Takes apart the functions that are more than one kernel. `fuse-ops` regroups the pieces."""

    name = "split-stages"

    def rewrite(self, function: relax.FuncOp, library: KernelLibrary) -> None:
        apply_patterns(function.walk(), SplitCall(library, cache(_is_several_kernels)))


def _is_several_kernels(function: te.FuncOp) -> bool:
    output, *others = function.tensors()[1]
    return bool(others) or not (plan_kernel(analysed_stages(output)) or find_attention(output))
