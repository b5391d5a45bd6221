"""`split-reductions`: a long reduction to a few elements becomes work for many threads."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from anyshape.analysis.fusibility import Stage
from anyshape.dialects import relax, te
from anyshape.dialects.dim import Dim, maximum, product
from anyshape.dialects.names import Derived, NameTable, derivation_of, derived_name
from anyshape.dialects.te.reductions import Reduction
from anyshape.dialects.types import tensor_type
from anyshape.transforms.base import Pass, apply_patterns, relax_functions
from anyshape.transforms.kernel_library import KernelLibrary, arguments_of

_FEW_RESULTS = 16
_ELEMENTS_IN_A_PART = 4096


@dataclass
class SplitReduction(RewritePattern):
    """Summing in parts also keeps the rounding error of a long sum small.

    %c0 = sum(k in n, %x[k])   ->   %c0_split_transform[p] = sum(k in 4096, %x[p * 4096 + k])
                                    %c0 = sum(p in parts, %c0_split_transform[p])
    """

    library: KernelLibrary

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: relax.CallDpsOp, rewriter: PatternRewriter) -> None:
        if (
            not self.library.callee(op)
            or len(op.outputs) != 1
            or not _is_few(tensor_type(op.outputs[0]))
        ):
            return
        if any(derivation_of(v.name_hint or "") is Derived.SPLIT for v in op.args):
            return
        tensors: dict[SSAValue, te.Tensor] = {}
        (output,) = self.library.inline(op, tensors)
        stages = te.stages_of([output])
        reducing = [stage for stage in map(Stage, stages) if stage.reduces]
        reduction = Reduction.of(reducing[0].tensor) if len(reducing) == 1 else None
        if reduction is None or reducing[0].contracts or not _is_worth_splitting(reduction):
            return

        inner = product(extent for _, extent in reduction.axes[1:])
        factor = maximum(Dim.of(_ELEMENTS_IN_A_PART) // maximum(inner, 1), 1)
        partial = reduction.partial(factor, reduction.stage.name)
        values = arguments_of(tensors)
        first = rewriter.insert(self.library.call(values, partial))
        # With a buffer of its own, it is not fused back in.
        first.bind(StringAttr("global"), None)
        values[partial] = first.outputs[0]
        values[partial].name_hint = derived_name(op.outputs[0].name_hint or "", Derived.SPLIT)
        changed = {reduction.stage: reduction.total(partial)}
        for stage in stages[stages.index(reduction.stage) + 1 :]:
            changed[stage] = stage.rewritten(changed, lambda dim: dim)
        rewriter.replace(op, self.library.call(values, changed[output], op.outputs[0].type))


def _is_few(type: relax.TensorType) -> bool:
    return type.count.interval()[1] <= _FEW_RESULTS


def _is_worth_splitting(reduction: Reduction) -> bool:
    extents = [extent for _, extent in reduction.axes]
    return (
        _is_few(reduction.stage.type)
        and not any(extent.axes for extent in extents)
        and extents[0].interval()[1] > 1
        and product(extents).interval()[1] > 2 * _ELEMENTS_IN_A_PART
    )


@dataclass(frozen=True)
class SplitReductions(Pass):
    """Threads share out a kernel's results, so a kernel with few results first makes more."""

    name = "split-reductions"

    def run(self, module: ModuleOp, names: NameTable) -> None:
        library = KernelLibrary(module, names)
        for function in relax_functions(module):
            apply_patterns(function.walk(), SplitReduction(library))
        library.drop_abandoned()
