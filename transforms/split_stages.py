"""`split-stages`: every call of a `te` function is one kernel."""

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from anyshape.analysis.attention import find_attention
from anyshape.analysis.fusibility import Stage, plan_kernel
from anyshape.dialects import relax, te
from anyshape.dialects.names import Derived, NameTable, derivation_of
from anyshape.transforms.base import Pass, apply_patterns, relax_functions
from anyshape.transforms.kernel_library import KernelLibrary, arguments_of


@dataclass
class SplitCall(RewritePattern):
    """Calls each stage on its own, where inlining them all would repeat work.

    %c = call_dps @two_matmuls(%a, %b)   ->   %t = call_dps @first(%a, %b)
                                              %c = call_dps @second(%t, %b)
    """

    library: KernelLibrary
    too_much: set[str]

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: relax.CallDpsOp, rewriter: PatternRewriter) -> None:
        # The parts of a split reduction were one kernel before it was split, and still are.
        is_partial = derivation_of(op.outputs[0].name_hint or "") is Derived.SPLIT
        if op.kernel not in self.too_much or is_partial:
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


@dataclass(frozen=True)
class SplitStages(Pass):
    """Takes apart the functions that are more than one kernel. `fuse-ops` regroups the pieces."""

    name = "split-stages"

    def run(self, module: ModuleOp, names: NameTable) -> None:
        library = KernelLibrary(module, names)
        too_much = {
            name
            for name, function in library.functions.items()
            if function.in_bounds and not function.serial and not _is_one_kernel(function)
        }
        for function in relax_functions(module) if too_much else ():
            apply_patterns(function.walk(), SplitCall(library, too_much))
        library.drop_abandoned()


def _is_one_kernel(function: te.FuncOp) -> bool:
    outputs = function.tensors()[1]
    if len(outputs) != 1:
        return False
    stages = [Stage(stage) for stage in te.stages_of(outputs)]
    return bool(plan_kernel(stages) or find_attention(outputs[0]))
