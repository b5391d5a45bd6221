"""Ops that give the positions of elements in sorted order. `gather_along` gives the elements."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from xdsl.dialects.builtin import UnitAttr
from xdsl.irdl import irdl_op_definition, opt_prop_def
from xdsl.utils.exceptions import VerifyException

from anyshape.dialects import te
from anyshape.dialects.dim import Dim, DimsAttr, at_most, minimum
from anyshape.dialects.dtypes import DType
from anyshape.dialects.relax.rules import Requirements
from anyshape.dialects.relax.stepped import SteppedOp, Steps
from anyshape.dialects.relax.tensor_op import AxisOp, syntax
from anyshape.dialects.te.ordering import key_type, select_positions, sort_key, sort_positions
from anyshape.dialects.te.routine import Line
from anyshape.dialects.types import TensorType

_FEW_PICKS, _MOST_PICKS = 64, 4096
_ELEMENTS_PER_PICK = 8
"""A pick from a row costs about as much as sorting this many elements."""


@irdl_op_definition
class ArgsortOp(SteppedOp, AxisOp):
    """`%order = relax.argsort %x axis 1 descending first [k] : (A) -> B`

    The sort is stable, and NaN is above all numbers. With `first` it is a top-k: only that many
    positions are found. Either takes time linear in the length of the axis.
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
        return steps.run(argsort_routine(x, axis, result.shape[axis], bool(self.descending)))[0]


def argsort_routine(x: te.Tensor, axis: int, count: Dim, descending: bool = False) -> te.Routine:
    """Its first array has the first `count` positions in sorted order along `axis`."""
    size, rows = x.shape[axis], (*x.shape[:axis], *x.shape[axis + 1 :])
    routine = te.Routine("argsort" if count == size else "top")
    orders = routine.array("order", TensorType.of([*rows[:axis], count, *rows[axis:]], DType.i64))
    all_keys = routine.array("keys", TensorType.of([*rows, size], key_type(x.dtype)))

    def key(row: Sequence[Dim], position: Dim) -> te.Expr:
        return sort_key(x[*row[:axis], position, *row[axis:]], descending)

    # It is 1 where sorting the whole row is faster than picking from it, and otherwise 0.
    sorts = minimum(count // (minimum(size // _ELEMENTS_PER_PICK, _MOST_PICKS) + 2), 1)
    if count == size or count.interval()[1] <= _FEW_PICKS:
        sorts = Dim.of(int(count == size))
    with routine.parallel(*rows, size) as (*row, position):
        all_keys[*row, position] = key(row, position)
    with routine.parallel(*rows) as row:
        keys, order = Line(all_keys, row), Line(orders, row[:axis], row[axis:])
        if sorts != 0:
            with routine.only_if(te.call("eq", te.Index(sorts), 1)):
                sort_positions(keys, size * sorts, order, count)
        if sorts != 1:
            with routine.only_if(te.call("eq", te.Index(sorts), 0)):
                select_positions(keys, partial(key, row), order, count)
    return routine
