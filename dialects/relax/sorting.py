"""Ops that give the positions of elements in sorted order. `gather_along` gives the elements."""

from __future__ import annotations

from xdsl.dialects.builtin import UnitAttr
from xdsl.irdl import irdl_op_definition, opt_prop_def
from xdsl.utils.exceptions import VerifyException

from anyshape.dialects import te
from anyshape.dialects.dim import Dim, DimsAttr, at_most
from anyshape.dialects.dtypes import DType
from anyshape.dialects.relax.rules import Requirements
from anyshape.dialects.relax.stepped import SteppedOp, Steps
from anyshape.dialects.relax.tensor_op import AxisOp, syntax
from anyshape.dialects.te.algorithms import merge_sort, select_first, sorts_before
from anyshape.dialects.te.lookups import take
from anyshape.dialects.te.routine import Line
from anyshape.dialects.types import TensorType


@irdl_op_definition
class ArgsortOp(SteppedOp, AxisOp):
    """`%order = relax.argsort %x axis 1 descending first [k] : (A) -> B`

    The sort is stable, and NaN is above all numbers. With `first` it is a top-k: only that many
    positions are found, in O(n log k).
    """

    name = "relax.argsort"

    descending = opt_prop_def(UnitAttr)
    first = opt_prop_def(DimsAttr)

    assembly_format = syntax("`axis` $axis (`descending` $descending^)? (`first` $first^)?")

    def shape_rule(self, rules: Requirements, *inputs: TensorType) -> TensorType:
        shape = list(inputs[0].shape)
        axis = self.axis_of(inputs[0])
        if self.first is not None:
            if len(self.first.data) != 1:
                raise VerifyException("first takes one count")
            (count,) = self.first.data
            reason = f"cannot take the first {count} of {shape[axis]} elements"
            rules.require(at_most(0, count), reason)
            rules.require(at_most(count, shape[axis]), reason)
            shape[axis] = count
        return TensorType.of(shape, DType.i64)

    def checks_values(self) -> bool:
        return False

    def define_in_steps(self, steps: Steps, result: TensorType, *inputs: te.Tensor) -> te.Tensor:
        (x,), axis = inputs, self.axis_of(result)
        size, count = x.shape[axis], result.shape[axis]
        routine = te.Routine("argsort" if count == size else "top")
        orders = routine.array("order", result)
        with routine.parallel(*x.shape[:axis], *x.shape[axis + 1 :]) as others:
            before, after = others[:axis], others[axis:]
            order = Line(orders, before, after)

            def key(position: Dim | te.Expr) -> te.Expr:
                return take(x, (*before, position, *after))

            def precedes(a: te.Expr, b: te.Expr) -> te.Expr:
                return self._precedes(key(a), key(b))

            if count == size:
                with routine.parallel(size) as (i,):
                    order[i] = te.Index(i)
                spare = Line(routine.array("spare", result), before, after)
                merge_sort(routine, order, spare, te.Index(size), precedes)
            else:
                select_first(routine, order, count, size, key, self._precedes)
        return steps.run(routine)[0]

    def _precedes(self, a: te.Expr, b: te.Expr) -> te.Expr:
        return sorts_before(b, a) if self.descending else sorts_before(a, b)
