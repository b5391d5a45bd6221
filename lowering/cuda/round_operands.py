"""`round-operands`: a product that allows it gets operands for the GPU's 16-bit matrix units."""

from __future__ import annotations

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from anyshape.dialects import relax
from anyshape.dialects.dtypes import DType
from anyshape.dialects.names import NameTable
from anyshape.dialects.types import TensorType, tensor_type
from anyshape.transforms.base import Pass, apply_patterns, relax_functions


class RoundMatmul(RewritePattern):
    """Casts each operand once for a block, so that siblings still share theirs.

                                                 %a = relax.cast %x : (f32) -> f16
    %y = relax.matmul %x, %w may_round f16   ->  %b = relax.cast %w : (f32) -> f16
                                                 %y = relax.matmul %a, %b may_round f16
    """

    def __init__(self) -> None:
        self.rounded: dict[tuple[Block | None, SSAValue, DType], SSAValue] = {}

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: relax.MatmulOp, rewriter: PatternRewriter) -> None:
        if op.may_round is not None:
            dtype = DType.of(op.may_round)
            op.operands = [self._cast(op.parent, x, dtype, rewriter) for x in op.inputs]

    def _cast(
        self, block: Block | None, x: SSAValue, dtype: DType, rewriter: PatternRewriter
    ) -> SSAValue:
        if isinstance(x.owner, relax.CastOp) and tensor_type(x.owner.inputs[0]).dtype is dtype:
            x = x.owner.inputs[0]
        if tensor_type(x).dtype is dtype:
            return x
        if (key := (block, x, dtype)) not in self.rounded:
            cast = relax.CastOp.of([x], TensorType.of(tensor_type(x).dims, dtype))
            self.rounded[key] = rewriter.insert(cast).result
        return self.rounded[key]


class RoundOperands(Pass):
    """Casts the operands of each `relax.matmul` to the type that its `may_round` names."""

    name = "round-operands"

    def run(self, module: ModuleOp, names: NameTable) -> None:
        for function in relax_functions(module):
            apply_patterns(function.walk(), RoundMatmul())
