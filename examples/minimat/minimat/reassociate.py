"""The pass: a chain of products that ends in a vector is cheapest from the right."""

from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from anyshape import ir


class MultiplyFromTheRight(RewritePattern):
    """(A * B) * v   ->   A * (B * v)"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ir.relax.MatmulOp, rewriter: PatternRewriter) -> None:
        left, vector = op.inputs
        if vector.type.rank != 1 or not is_matrix_product(left):
            return
        with ir.PatternBuilder(op, rewriter) as b:
            result = b.value(vector)
            while is_matrix_product(left):
                left, right = left.owner.inputs
                result = b.value(right) @ result
            b.replace(b.value(left) @ result)


def is_matrix_product(value: SSAValue) -> bool:
    is_product = isinstance(value.owner, ir.relax.MatmulOp) and value.has_one_use()
    return is_product and all(x.type.rank == 2 for x in value.owner.inputs)


class Reassociate(ir.PatternPass):
    name = "reassociate"
    patterns = (MultiplyFromTheRight(),)
