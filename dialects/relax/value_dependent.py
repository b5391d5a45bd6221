"""Ops whose size depends on values: one kernel counts, the count is bound, and one fills."""

from __future__ import annotations

from xdsl.irdl import irdl_op_definition, traits_def
from xdsl.utils.exceptions import VerifyException

from anyshape.dialects import te
from anyshape.dialects.dim import UNKNOWN, Dim, at_most, product
from anyshape.dialects.dtypes import DType
from anyshape.dialects.relax.binding import ChecksResults
from anyshape.dialects.relax.rules import Requirements
from anyshape.dialects.relax.stepped import SteppedOp, Steps
from anyshape.dialects.relax.tensor_op import syntax
from anyshape.dialects.te import Expr, call
from anyshape.dialects.te.algorithms import merge_sort, positions_of_true, sorts_before
from anyshape.dialects.te.lookups import take
from anyshape.dialects.te.routine import Line
from anyshape.dialects.types import TensorType


class ValueDependentOp(SteppedOp):
    """The last size of its result is `?`, which a `match_shape` can give a name."""

    traits = traits_def(ChecksResults())
    assembly_format = syntax()

    def is_repeatable(self) -> bool:
        """Its result binds a size."""
        return False


def _positions(steps: Steps, mask: te.Tensor, size: Dim) -> te.Tensor:
    """Where the vector `mask` is true. `size` is bound to how often that is."""

    def one_if_true(k: Dim) -> Expr:
        return te.cast(mask[k], DType.i64)

    def count(_: Dim) -> Expr:
        return te.reduce("sum", mask.shape, one_if_true)

    steps.bind(size, te.compute([1], count, "count"))
    return steps.run(positions_of_true(mask, size))[0]


@irdl_op_definition
class NonzeroOp(ValueDependentOp):
    """The indices of the non-zero elements as `[rank, ?]`: one row for each axis."""

    name = "relax.nonzero"

    def shape_rule(self, rules: Requirements, *inputs: TensorType) -> TensorType:
        if not inputs[0].rank:
            raise VerifyException("a scalar has no indices")
        return TensorType.of([inputs[0].rank, UNKNOWN], DType.i64)

    def define_in_steps(self, steps: Steps, result: TensorType, *inputs: te.Tensor) -> te.Tensor:
        (x,) = inputs
        flat = steps.flattened(x)
        mask = te.compute(flat.shape, lambda *at: te.cast(flat[at], DType.i1), "mask")
        found = _positions(steps, mask, result.shape[1])

        def index(row: Dim, column: Dim) -> Expr:
            def along(axis: int) -> Expr:
                inner = te.Index(product(x.shape[axis + 1 :]))
                position = found[column] / inner if axis + 1 < len(x.shape) else found[column]
                return call("rem", position, te.Index(x.shape[axis])) if axis else position

            value = along(0)
            for axis in range(1, len(x.shape)):
                value = te.When(at_most(axis, row), along(axis), value)
            return value

        return te.compute([len(x.shape), result.shape[1]], index)


@irdl_op_definition
class UniqueOp(ValueDependentOp):
    """The distinct elements in ascending order, as NumPy's `unique`: all NaNs are one, and last."""

    name = "relax.unique"

    def shape_rule(self, rules: Requirements, *inputs: TensorType) -> TensorType:
        return inputs[0].with_dims([UNKNOWN])

    def define_in_steps(self, steps: Steps, result: TensorType, *inputs: te.Tensor) -> te.Tensor:
        flat, routine = steps.flattened(inputs[0]), te.Routine("sort")
        items, spare = routine.copy("sorted", flat), routine.array("spare", flat.type)
        merge_sort(routine, Line(items), Line(spare), te.Index(flat.shape[0]), sorts_before)
        ordered, _ = steps.run(routine)

        def is_first(i: Dim) -> Expr:
            differs = sorts_before(ordered[i - 1], ordered[i])
            return te.When(at_most(1, i), differs, te.const(True, DType.i1))

        found = _positions(steps, te.compute(flat.shape, is_first, "first"), result.shape[0])
        return te.compute(result.shape, lambda *at: take(ordered, [found[at]]))
