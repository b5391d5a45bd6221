"""The pass: a distance that is only squared needs no root."""

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp, UnitAttr
from xdsl.ir import Operation
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern

from anyshape.dialects.names import NameTable
from anyshape.dialects.relax import ELEMENTWISE
from anyshape.transforms.base import Pass, apply_patterns, relax_functions
from anyshape_geometry.distances import DistancesOp


class SquareOfDistances(RewritePattern):
    """%d = distances %a, %b;  %y = mul %d, %d   ->   %y = distances %a, %b squared"""

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        if not isinstance(op, ELEMENTWISE["mul"]) or op.inputs[0] is not op.inputs[1]:
            return
        inner = op.inputs[0].owner
        if not isinstance(inner, DistancesOp) or inner.squared is not None:
            return
        if all(use.operation is op for use in inner.result.uses):
            rewriter.replace(op, DistancesOp.of(inner.inputs, op.result.type, squared=UnitAttr()))
            rewriter.erase(inner)


@dataclass(frozen=True)
class SkipRoots(Pass):
    name = "skip-roots"

    def run(self, module: ModuleOp, names: NameTable) -> None:
        for function in relax_functions(module):
            apply_patterns(function.walk(), SquareOfDistances())
