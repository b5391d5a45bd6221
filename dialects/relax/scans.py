"""Running totals."""

from __future__ import annotations

from xdsl.dialects.builtin import StringAttr, UnitAttr
from xdsl.irdl import irdl_op_definition, opt_prop_def, prop_def

from anyshape.dialects import te
from anyshape.dialects.dim import at_most
from anyshape.dialects.primitives import REDUCERS, identity, verify_reducer
from anyshape.dialects.relax.rules import Requirements
from anyshape.dialects.relax.stepped import SteppedOp, Steps
from anyshape.dialects.relax.tensor_op import AxisOp, syntax
from anyshape.dialects.te.routine import Array
from anyshape.dialects.types import TensorType


@irdl_op_definition
class CumulativeOp(SteppedOp, AxisOp):
    """Running totals: `%y = relax.cumulative %x "sum" axis 1 exclusive reverse : (A) -> A`.

    An `exclusive` total leaves out its own element. With `reverse` they run from the end.
    """

    name = "relax.cumulative"

    reducer = prop_def(StringAttr)
    exclusive = opt_prop_def(UnitAttr)
    reverse = opt_prop_def(UnitAttr)

    assembly_format = syntax(
        "$reducer `axis` $axis (`exclusive` $exclusive^)? (`reverse` $reverse^)?"
    )

    def shape_rule(self, rules: Requirements, *inputs: TensorType) -> TensorType:
        (x,) = inputs
        verify_reducer(self.reducer.data, x.dtype)
        self.axis_of(x)
        return x

    def checks_values(self) -> bool:
        return False

    def define_in_steps(self, steps: Steps, result: TensorType, *inputs: te.Tensor) -> te.Tensor:
        (x,), axis = inputs, self.axis_of(result)
        length, inner = x.shape[axis], x.shape[axis + 1 :]
        combine = REDUCERS[self.reducer.data]
        empty = te.const(identity(self.reducer.data, x.dtype), x.dtype)
        routine = te.Routine("cumulative")
        y = routine.array("y", x.type)
        # Along the last axis the total stays in a register. Otherwise there is a row of them.
        others = x.type.with_dims([*x.shape[:axis], *inner])
        row = routine.array("totals", others) if inner else None
        with routine.parallel(*x.shape[:axis]) as outer:
            totals = row or Array(routine, routine.scalar("total", empty).variable)
            with routine.loop(length) as (step,), routine.parallel(*inner) as rest:
                here = (*outer, length - 1 - step if self.reverse else step, *rest)
                line = (*outer, *rest) if row else ()
                # The first total is the element itself, since 0.0 + -0.0 would lose a sign.
                is_later = at_most(1, step)
                total = te.When(is_later, te.call(combine, totals[line], x[here]), x[here])
                y[here] = te.When(is_later, totals[line], empty) if self.exclusive else total
                totals[line] = total
        return steps.run(routine)[0]
