"""Ops that read or write at the positions that a tensor lists. Each position is checked."""

from __future__ import annotations

from typing import ClassVar

from xdsl.dialects.builtin import StringAttr
from xdsl.irdl import irdl_op_definition, opt_prop_def
from xdsl.utils.exceptions import VerifyException

from anyshape.dialects import te
from anyshape.dialects.dim import Axis, Dim, at_most, format_dims
from anyshape.dialects.primitives import REDUCERS, verify_reducer
from anyshape.dialects.relax.rules import Requirements
from anyshape.dialects.relax.stepped import SteppedOp, Steps
from anyshape.dialects.relax.tensor_op import AxisOp, same_dtype, syntax
from anyshape.dialects.te.lookups import Position, checked_index, take
from anyshape.dialects.te.routine import Array
from anyshape.dialects.types import Dims, TensorType


@irdl_op_definition
class GatherOp(AxisOp):
    """NumPy's `take`, with checked indices: `relax.gather %table, %ids axis 0 : (A, B) -> C`."""

    name = "relax.gather"
    ARITY: ClassVar[int | None] = 2

    assembly_format = syntax("`axis` $axis")

    def shape_rule(self, rules: Requirements, *inputs: TensorType) -> TensorType:
        table, ids = inputs
        _verify_indices(ids)
        axis = self.axis_of(table)
        return table.with_dims((*table.shape[:axis], *ids.shape, *table.shape[axis + 1 :]))

    def define(self, result: TensorType, *inputs: te.Tensor) -> te.Tensor:
        table, ids = inputs
        axis = self.axis_of(table.type)
        end, found = axis + len(ids.shape), Axis("k")

        def element(*at: Dim) -> te.Expr:
            entry = table[*at[:axis], found.dim, *at[end:]]
            return te.Lookup(found, table.shape[axis], True, ids[at[axis:end]], entry)

        return te.compute(result.shape, element)


@irdl_op_definition
class GatherAlongOp(AxisOp):
    """Reads what `scatter_along` writes: `relax.gather_along %x, %indices axis 1 : (A, B) -> C`."""

    name = "relax.gather_along"
    ARITY: ClassVar[int | None] = 2

    assembly_format = syntax("`axis` $axis")

    def shape_rule(self, rules: Requirements, *inputs: TensorType) -> TensorType:
        x, indices = inputs
        _verify_indices(indices)
        _require_along(rules, x, indices, self.axis_of(x))
        return x.with_dims(indices.shape)

    def define(self, result: TensorType, *inputs: te.Tensor) -> te.Tensor:
        (x, indices), axis = inputs, self.axis_of(result)

        def element(*at: Dim) -> te.Expr:
            return take(x, (*at[:axis], indices[at], *at[axis + 1 :]), wraps=True)

        return te.compute(result.shape, element)


class _Scatter(SteppedOp):
    """A copy of a tensor with updates made in order. A `reducer` combines the old with the new."""

    ARITY: ClassVar[int | None] = 3

    reducer = opt_prop_def(StringAttr)

    def _verify_types(self, x: TensorType, indices: TensorType, updates: TensorType) -> None:
        _verify_indices(indices)
        same_dtype(x, updates)
        if self.reducer is not None:
            verify_reducer(self.reducer.data, x.dtype)

    def _update(self, y: Array, at: tuple[Position, ...], new: te.Expr) -> None:
        y[at] = new if self.reducer is None else te.call(REDUCERS[self.reducer.data], y[at], new)


@irdl_op_definition
class ScatterOp(_Scatter):
    """`%y = relax.scatter %x, %indices, %updates by "sum" : (A, B, C) -> A`

    The last axis of the indices holds the leading coordinates of the slice that each update is for.
    """

    name = "relax.scatter"

    assembly_format = syntax("(`by` $reducer^)?")

    def shape_rule(self, rules: Requirements, *inputs: TensorType) -> TensorType:
        x, indices, updates = inputs
        self._verify_types(*inputs)
        depth = _coordinates(*inputs)
        shapes = " and ".join(format_dims(item.shape) for item in (indices, updates))
        reason = f"the indices and updates {shapes} do not fit {format_dims(x.shape)}"
        if not indices.rank or not 0 <= depth <= x.rank:
            raise VerifyException(reason)
        rules.same(indices.shape[-1], Dim.of(depth), reason)
        _require_updates(rules, updates, (*indices.shape[:-1], *x.shape[depth:]))
        return x

    def define_in_steps(self, steps: Steps, result: TensorType, *inputs: te.Tensor) -> te.Tensor:
        x, indices, updates = inputs
        depth = _coordinates(x.type, indices.type, updates.type)
        routine = te.Routine("scatter")
        y = routine.copy("y", x)
        with routine.loop(*indices.shape[:-1]) as entry:
            corner = [
                routine.scalar("position", checked_index(indices[*entry, axis], size)).value
                for axis, size in enumerate(x.shape[:depth])
            ]
            with routine.parallel(*x.shape[depth:]) as rest:
                self._update(y, (*corner, *rest), updates[*entry, *rest])
        return steps.run(routine)[0]


@irdl_op_definition
class ScatterAlongOp(_Scatter, AxisOp):
    """`%y = relax.scatter_along %x, %indices, %updates axis 1 by "max" : (A, B, C) -> A`

    An update goes to its own position, but for the coordinate along `axis`, which its index gives.
    """

    name = "relax.scatter_along"

    assembly_format = syntax("`axis` $axis (`by` $reducer^)?")

    def shape_rule(self, rules: Requirements, *inputs: TensorType) -> TensorType:
        x, indices, updates = inputs
        self._verify_types(*inputs)
        _require_along(rules, x, indices, self.axis_of(x))
        _require_updates(rules, updates, indices.shape)
        return x

    def define_in_steps(self, steps: Steps, result: TensorType, *inputs: te.Tensor) -> te.Tensor:
        (x, indices, updates), axis = inputs, self.axis_of(result)
        routine = te.Routine("scatter_along")
        y = routine.copy("y", x)
        with (
            routine.parallel(*indices.shape[:axis]) as outer,
            routine.loop(indices.shape[axis]) as (step,),
            routine.parallel(*indices.shape[axis + 1 :]) as rest,
        ):
            entry = (*outer, step, *rest)
            position = routine.scalar("position", checked_index(indices[entry], x.shape[axis]))
            self._update(y, (*outer, position.value, *rest), updates[entry])
        return steps.run(routine)[0]


def _coordinates(x: TensorType, indices: TensorType, updates: TensorType) -> int:
    """How many the indices of a scatter must list, for the ranks to fit."""
    return x.rank - (updates.rank - (indices.rank - 1))


def _verify_indices(indices: TensorType) -> None:
    if indices.dtype.kind not in "iu":
        raise VerifyException(f"indices are integers, not {indices.dtype}")


def _require_updates(rules: Requirements, updates: TensorType, shape: Dims) -> None:
    reason = f"the updates are {format_dims(updates.shape)}, not {format_dims(shape)}"
    if updates.rank != len(shape):
        raise VerifyException(reason)
    for given, size in zip(updates.shape, shape, strict=True):
        rules.same(given, size, reason)


def _require_along(rules: Requirements, x: TensorType, indices: TensorType, axis: int) -> None:
    reason = f"the indices {format_dims(indices.shape)} do not fit in {format_dims(x.shape)}"
    if indices.rank != x.rank:
        raise VerifyException(reason)
    for other in range(x.rank):
        if other != axis:
            rules.require(at_most(indices.shape[other], x.shape[other]), reason)
