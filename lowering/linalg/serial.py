"""A `te.serial` program as `scf` ops, which carry the variables that they store.

A scalar variable is held as a scalar, and any other as a vector: IREE's `tensor.insert` into a
tensor of several axes overwrites more than one element.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from xdsl.dialects import arith, tensor
from xdsl.ir import SSAValue

from anyshape.dialects import te
from anyshape.dialects.dim import Axis, Dim, Symbol, equal, flat_index
from anyshape.dialects.names import stem_of
from anyshape.dialects.te.expr import Source
from anyshape.dialects.te.operands import Operand
from anyshape.dialects.te.statements import (
    For,
    Parallel,
    Statement,
    Store,
    Variable,
    While,
    overwritten,
    simultaneous_stores,
    stored_scalars,
    swept_slice,
    walk,
)
from anyshape.dialects.types import TensorType
from anyshape.lowering.linalg.builder import upstream_type
from anyshape.lowering.linalg.elements import Elements
from anyshape.lowering.linalg.movement import reshaped
from anyshape.lowering.linalg.stages import Stages


class Serial:
    """One call of a serial function. `sizes` give the callee's symbols in the caller's terms."""

    def __init__(
        self, stages: Stages, inputs: Sequence[te.Tensor], sizes: Mapping[Symbol, Dim]
    ) -> None:
        self.builder, self.stages, self.sizes = stages.builder, stages, sizes
        self.inputs: dict[Source, te.Tensor] = {
            Operand(i, x.dtype): x for i, x in enumerate(inputs)
        }
        self.state = {operand: stages.values[x] for operand, x in self.inputs.items()}
        self.elements = Elements(self.builder, self.state.__getitem__, stages.place)

    def run(self, op: te.SerialOp) -> list[SSAValue]:
        """Emits the program, and returns its variables as tensors."""
        program = op.program.data
        for statement in program.statements:
            if not self._fill(statement):
                self._statement(statement)
        return [self._as_tensor(variable) for variable in program.variables]

    def _as_tensor(self, variable: Variable) -> SSAValue:
        b, value, type = self.builder, self.state[variable], self._type(variable)
        if type.rank:
            return reshaped(b, value, _flat(type), type)
        return b.emit(tensor.FromElementsOp(value, result_type=upstream_type(type)))

    def _fill(self, statement: Statement) -> bool:
        """Emits a statement as stages, if it defines whole tensors from the inputs alone."""
        if not isinstance(statement, Parallel):
            return False
        loops, body = statement.nest
        stores, whole = simultaneous_stores(body), overwritten(statement)
        axes = {te.Index(loop.axis.dim) for loop in loops}
        layouts = {(x.target, tuple(i if i in axes else None for i in x.at)) for x in stores}
        is_plain = all(
            store.target in whole
            and swept_slice(store, loops) is not None
            and axes.issubset(store.at)
            and all(load.source in self.inputs for load in store.value.loads)
            for store in stores
        )
        if not stores or not is_plain or len(layouts) > len(whole):
            return False
        for variable in dict.fromkeys(store.target for store in stores):
            stage = self._stage(variable, [x for x in stores if x.target == variable], loops)
            value = self.stages.checked(stage)
            self.state[variable] = reshaped(self.builder, value, stage.type, _flat(stage.type))
        return True

    def _stage(
        self, variable: Variable, stores: Sequence[Store], loops: Sequence[For]
    ) -> te.Tensor:
        """Makes one stage of stores that each sweep a slice of `variable`."""
        own: dict[te.Expr, Axis] = {te.Index(loop.axis.dim): loop.axis for loop in loops}
        axes = tuple(own.get(index) or Axis(f"slice{i}") for i, index in enumerate(stores[0].at))
        element: te.Expr = stores[0].value
        for store in stores[1:]:
            value: te.Expr = store.value
            for place, number in (swept_slice(store, loops) or {}).items():
                value = te.When(equal(axes[place].dim, number), value, element)
            element = value
        body = element.rewrite(self._resized, lambda load: self.inputs[load.source][load.indices])
        return te.Tensor(self._type(variable), variable.name, axes, body)

    def _block(self, body: Sequence[Statement]) -> None:
        for statement in body:
            self._statement(statement)

    def _statement(self, statement: Statement) -> None:
        if isinstance(statement, Store):
            self._store(statement)
            return
        b, before = self.builder, dict(self.state)
        own = stored_scalars(statement.body) if isinstance(statement, Parallel) else []
        stored = (item.target for item in walk(statement.body) if isinstance(item, Store))
        carried = [variable for variable in dict.fromkeys(stored) if variable not in own]
        initial = list(map(self._current, carried))

        def body(values: Sequence[SSAValue] = initial) -> list[SSAValue]:
            self._hold(carried, values)
            self.state.update({scalar: b.constant(0, scalar.dtype) for scalar in own})
            self._block(statement.body)
            return [self.state[variable] for variable in carried]

        if isinstance(statement, For):
            results = b.loop(statement.axis, self._resized(statement.extent), initial, body)
        elif isinstance(statement, While):

            def goes_on(values: Sequence[SSAValue]) -> SSAValue:
                self._hold(carried, values)
                return self._value(statement.condition)

            results = b.repeat(initial, goes_on, body)
        else:
            results = b.choose(self._value(statement.condition), body, lambda: initial)
        self.state.update(before)
        self._hold(carried, results)

    def _current(self, variable: Variable) -> SSAValue:
        """Gives its value. A statement that fills a variable may be the first to give it one."""
        return self.state.get(variable) or self.builder.empty(_flat(self._type(variable)))

    def _hold(self, variables: Sequence[Variable], values: Sequence[SSAValue]) -> None:
        for variable, value in zip(variables, values, strict=True):
            self.state[variable] = value
            value.name_hint = value.name_hint or stem_of(variable.name) or None

    def _store(self, store: Store) -> None:
        b, value = self.builder, self._value(store.value)
        if store.at:
            shape = self._type(store.target).shape
            at, *inner = (self._position(*pair) for pair in zip(store.at, shape, strict=True))
            for index, size in zip(inner, shape[1:], strict=True):
                at = b.emit(arith.AddiOp(b.emit(arith.MuliOp(at, b.size(size))), index), "at")
            value = b.emit(tensor.InsertOp(value, self._current(store.target), at))
        self._hold([store.target], [value])

    def _position(self, index: te.Expr, size: Dim) -> SSAValue:
        with self.builder.scope():
            return self.elements.checked(self._rewritten(index), size)

    def _value(self, expr: te.Expr) -> SSAValue:
        # Any store may change what a load gives, so nothing is remembered.
        with self.builder.scope():
            return self.elements.value(self._rewritten(expr))

    def _rewritten(self, expr: te.Expr) -> te.Expr:
        """The expression in the caller's sizes, over flat variables."""

        def flattened(load: te.Load) -> te.Expr:
            if isinstance(load.source, Variable) and load.indices:
                return load.source[flat_index(load.indices, self._type(load.source).shape)]
            return load

        return expr.rewrite(self._resized, flattened)

    def _resized(self, dim: Dim) -> Dim:
        return dim.substitute(self.sizes)

    def _type(self, variable: Variable) -> TensorType:
        return variable.type.with_dims(map(self._resized, variable.type.shape))


def _flat(type: TensorType) -> TensorType:
    return type.with_dims([type.count])
