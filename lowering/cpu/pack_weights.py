"""`pack-weights`: a matrix product's constant right operand is laid out as the kernel reads it."""

from __future__ import annotations

from dataclasses import dataclass, replace

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from anyshape.analysis.constants import constant_values
from anyshape.analysis.contraction import Contraction, find_contraction
from anyshape.dialects import relax, te
from anyshape.dialects.dim import Dim, at_most
from anyshape.dialects.names import NameTable
from anyshape.lowering.cpu.matmul import is_packed, panel_indices
from anyshape.lowering.cpu.target import Target
from anyshape.transforms.base import Pass, apply_patterns, relax_functions
from anyshape.transforms.kernel_library import KernelLibrary


@dataclass
class PackRightOperand(RewritePattern):
    """sum(k in 384, %x[i, k] * %w[k, j])

    becomes, with the first line a call of its own that `lift-constants` will move,

        %p = te.compute (p, k, l) -> %w[k, p * 16 + l]
        sum(k in 384, %x[i, k] * %p[j floordiv 16, k, j mod 16])
    """

    library: KernelLibrary
    constants: set[SSAValue]
    target: Target

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: relax.CallDpsOp, rewriter: PatternRewriter) -> None:
        if not self.library.callee(op) or len(op.outputs) != 1 or op.outputs[0] in self.constants:
            return
        if self.constants.isdisjoint(op.args):
            return
        tensors: dict[SSAValue, te.Tensor] = {}
        (output,) = self.library.inline(op, tensors)
        values = {tensor: value for value, tensor in tensors.items()}
        fixed = {tensor for tensor, value in values.items() if value in self.constants}
        changed: dict[te.Tensor, te.Tensor] = {}
        for stage in te.stages_of([output]):
            new = stage
            if (found := self._packable(stage, fixed)) is not None and stage.body is not None:
                width = self.target.panel_width(found.sum.dtype)
                panels = _panels(
                    found, dict(zip(stage.axes, stage.shape, strict=True))[found.columns], width
                )
                values[panels] = rewriter.insert(self.library.call(values, panels)).outputs[0]
                values[panels].name_hint = "packed"
                right = panels[panel_indices(found.columns.dim, found.sum.axis.dim, width)]
                product = te.Reduce(found.sum.axis, found.sum.extent, "sum", found.left * right)
                new = replace(stage, body=stage.body.replaced(found.sum, product))
            changed[stage] = new.rewritten(changed, lambda dim: dim)
        if rewriter.has_done_action:
            rewriter.replace(op, self.library.call(values, changed[output], op.outputs[0].type))

    def _packable(self, stage: te.Tensor, fixed: set[te.Tensor]) -> Contraction | None:
        domain = dict(zip(stage.axes, stage.shape, strict=True))
        found = stage.body and find_contraction(stage.body, list(domain.items()))
        if found is None or is_packed(found, self.target.panel_width(found.sum.dtype)):
            return None
        nodes = list(found.right.walk())
        dims = [
            domain[found.columns],
            found.sum.extent,
            *(dim for node in nodes for dim in node.dims),
        ]
        is_fixed = (
            all({found.columns, found.sum.axis}.issuperset(dim.symbols) for dim in dims)
            and all(node.source in fixed for node in nodes if isinstance(node, te.Load))
            and not any(node.can_fail for node in nodes)
        )
        return found if is_fixed and found.sum.extent.offset >= 0 else None


def _panels(contraction: Contraction, columns: Dim, width: int) -> te.Tensor:
    def element(panel: Dim, depth: Dim, lane: Dim) -> te.Expr:
        column = panel * width + lane
        at = {contraction.columns: column, contraction.sum.axis: depth}
        value = contraction.right.rewrite(lambda dim: dim.substitute(at))
        if columns % width == 0:
            return value
        return te.When(at_most(column + 1, columns), value, te.const(0, value.dtype))

    return te.compute(
        ((columns + width - 1) // width, contraction.sum.extent, width), element, "pack"
    )


@dataclass(frozen=True)
class PackWeights(Pass):
    """Packs constant operands into panels as wide as this processor's register tile."""

    name = "pack-weights"

    def run(self, module: ModuleOp, names: NameTable) -> None:
        library = KernelLibrary(module, names)
        for function in relax_functions(module):
            constants = constant_values(function, library.functions)
            apply_patterns(function.walk(), PackRightOperand(library, constants, Target.host()))
        library.drop_abandoned()
