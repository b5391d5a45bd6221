"""The op: a shape rule and a definition. Fusion, threads and both targets follow from those."""

from typing import ClassVar

from xdsl.dialects.builtin import UnitAttr
from xdsl.irdl import irdl_op_definition, opt_prop_def
from xdsl.utils.exceptions import VerifyException

from anyshape.dialects import te
from anyshape.dialects.dim import Dim
from anyshape.dialects.relax import Requirements, TensorOp, TensorType
from anyshape.dialects.relax.tensor_op import same_dtype, syntax


@irdl_op_definition
class DistancesOp(TensorOp):
    """From each row of `a` to each row of `b`: `%d = geometry.distances %a, %b : (A, B) -> D`."""

    name = "geometry.distances"
    ARITY: ClassVar[int] = 2

    squared = opt_prop_def(UnitAttr)

    assembly_format = syntax("(`squared` $squared^)?")

    def shape_rule(self, rules: Requirements, a: TensorType, b: TensorType) -> TensorType:
        if a.rank != 2 or b.rank != 2 or same_dtype(a, b).kind != "f":
            raise VerifyException("takes two matrices of floats")
        rules.same(a.shape[1], b.shape[1], "the points have different numbers of coordinates")
        return a.with_dims([a.shape[0], b.shape[0]])

    def define(self, result: TensorType, a: te.Tensor, b: te.Tensor) -> te.Tensor:
        def element(i: Dim, j: Dim) -> te.Expr:
            def term(k: Dim) -> te.Expr:
                step = a[i, k] - b[j, k]
                return step * step

            total = te.reduce("sum", [a.shape[1]], term)
            return te.call("sqrt", total) if self.squared is None else total

        return te.compute(result.shape, element)
