"""Ops whose size depends on values: one kernel counts, the count is bound, and one fills."""

from __future__ import annotations

from xdsl.irdl import irdl_op_definition, traits_def
from xdsl.utils.exceptions import VerifyException

from anyshape.dialects import te
from anyshape.dialects.dim import UNKNOWN, Dim, at_most
from anyshape.dialects.dtypes import DType
from anyshape.dialects.relax.binding import ChecksResults
from anyshape.dialects.relax.rules import Requirements
from anyshape.dialects.relax.sorting import argsort_routine
from anyshape.dialects.relax.stepped import SteppedOp, Steps
from anyshape.dialects.relax.tensor_op import syntax
from anyshape.dialects.te import Expr
from anyshape.dialects.te.algorithms import positions_of_true, sorts_before
from anyshape.dialects.te.lookups import take
from anyshape.dialects.types import TensorType


class ValueDependentOp(SteppedOp):
    """The last size of its result is `?`, which a `match_shape` can give a name."""

    traits = traits_def(ChecksResults())
    assembly_format = syntax()

    def is_repeatable(self) -> bool:
        """It is never repeatable, since its result binds a size."""
        return False


def _positions(steps: Steps, x: te.Tensor, size: Dim) -> te.Tensor:
    """Lists where `x` is not 0, in a row for each axis. `size` is bound to how often that is."""
    flat = steps.flattened(x) if len(x.shape) > 1 else x

    def one_if_true(k: Dim) -> Expr:
        return te.cast(te.cast(flat[k], DType.i1), DType.i64)

    def count(_: Dim) -> Expr:
        return te.reduce("sum", flat.shape, one_if_true)

    steps.bind(size, te.compute([1], count, "count"))
    return steps.run(positions_of_true(x, size))[0]


@irdl_op_definition
class NonzeroOp(ValueDependentOp):
    """The indices of the non-zero elements as `[rank, ?]`: one row for each axis."""

    name = "relax.nonzero"

    def shape_rule(self, rules: Requirements, *inputs: TensorType) -> TensorType:
        if not inputs[0].rank:
            raise VerifyException("a scalar has no indices")
        return TensorType.of([inputs[0].rank, UNKNOWN], DType.i64)

    def define_in_steps(self, steps: Steps, result: TensorType, *inputs: te.Tensor) -> te.Tensor:
        return _positions(steps, inputs[0], result.shape[1])


@irdl_op_definition
class UniqueOp(ValueDependentOp):
    """The distinct elements in ascending order, as NumPy's `unique`: all NaNs are one, and last."""

    name = "relax.unique"

    def shape_rule(self, rules: Requirements, *inputs: TensorType) -> TensorType:
        return inputs[0].with_dims([UNKNOWN])

    def define_in_steps(self, steps: Steps, result: TensorType, *inputs: te.Tensor) -> te.Tensor:
        flat = steps.flattened(inputs[0])
        order = steps.run(argsort_routine(flat, 0, flat.shape[0]))[0]
        ordered = te.compute(flat.shape, lambda *at: take(flat, [order[at]]), "sorted")

        def is_first(i: Dim) -> Expr:
            differs = sorts_before(ordered[i - 1], ordered[i])
            return te.When(at_most(1, i), differs, te.const(True, DType.i1))

        found = _positions(steps, te.compute(flat.shape, is_first, "first"), result.shape[0])

        def distinct(i: Dim) -> Expr:
            return take(flat, [take(order, [found[0, i]])])

        return te.compute(result.shape, distinct)
