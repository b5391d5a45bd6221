"""The schedule for `te.serial`: its statements in order.

Threads share the parallel loops at the top, and vectors run along one that stores a row.
"""

from __future__ import annotations

from collections.abc import Generator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import reduce

from xdsl.ir import SSAValue

from anyshape.dialects import te
from anyshape.dialects.dim import Dim, total
from anyshape.dialects.dtypes import DType
from anyshape.dialects.te.expr import Source
from anyshape.dialects.te.operands import Operand
from anyshape.dialects.te.statements import (
    For,
    Parallel,
    Statement,
    Store,
    Variable,
    While,
    as_fill,
    read_scalars,
    stored_scalars,
)
from anyshape.dialects.types import tensor_type
from anyshape.lowering.cpu.rows import grain, schedule_rows
from anyshape.lowering.elements.evaluate import OUT_OF_RANGE, Evaluator, Run
from anyshape.lowering.elements.indexing import Point, unravel
from anyshape.lowering.elements.nest import Nest
from anyshape.lowering.kernel_builder import Value
from anyshape.lowering.target import Target

_STATEMENT_WORK = 4
_TURNS_OF_A_WHILE = 8


class SerialSchedule:
    def __init__(
        self, op: te.SerialOp, buffers: Mapping[SSAValue, Value], point: Point, target: Target
    ) -> None:
        self.builder, self.program, self.start = point.builder, op.program.data, point
        operands = [
            Operand(position, dtype) for position, dtype in enumerate(self.program.operands)
        ]
        values = (*op.inputs, *op.outputs)
        self.tensors: dict[Source, te.Tensor] = {}
        self.buffers: dict[te.Tensor, Value] = {}
        for source, value in zip((*operands, *self.program.variables), values, strict=True):
            tensor = self.tensors[source] = te.placeholder(tensor_type(value))
            self.buffers[tensor] = buffers.get(value) or self.builder.scratch(tensor.dtype, 1)
        # Statements do their own writing, so the evaluator has no output to know of.
        nothing = Nest((), te.const(0, DType.i64))
        self.evaluator = Evaluator(
            self.builder, target, nothing, self.buffers, self.builder.constant(0)
        )

    def emit(self) -> None:
        for statement in self.program.statements:
            if not isinstance(statement, Parallel):
                self._block([statement], self.start)
            elif (fill := as_fill(statement)) and not read_scalars([statement]):
                variable, axes, value = fill
                self._fill(variable, te.Tensor(variable.type, "", axes, self._on_tensors(value)))
            else:
                self._share(statement)

    def _fill(self, variable: Variable, stage: te.Tensor) -> None:
        output, value = self._buffer(variable), stage.body
        if isinstance(value, te.Load) and self.buffers[te.source_of(value)] is output:
            same = (tuple(axis.dim for axis in stage.axes), stage.shape)
            if (value.indices, te.source_of(value).shape) == same:
                return  # The copy that an update in place does not need.
        nest = Nest.of(stage, None).with_plain_rows()
        schedule_rows(replace(self.evaluator, nest=nest, output=output), self.start.branch())

    def _share(self, statement: Parallel) -> None:
        builder, point, (loops, body) = self.builder, self.start, statement.nest
        if _row_store(loops[-1]):
            loops, body = loops[:-1], loops[-1:]
        if not loops:
            self._block(body, point)
            return
        count = reduce(Value.__mul__, (point.index(loop.extent).at_least(0) for loop in loops))
        # Other threads cannot reach this one's scalars, so they are handed the values.
        given = {scalar: builder.load(self._buffer(scalar), 0) for scalar in read_scalars(body)}
        with (
            builder.only_if(count > 0),
            builder.parallel(count, grain(point.index(_work(body)))) as (begin, end),
            builder.loop("item", begin, end) as items,
            self._own_scalars(given | self._zeros(body)),
        ):
            self._block(body, unravel(items.index, [(x.axis, x.extent) for x in loops], point))

    def _zeros(self, body: Sequence[Statement]) -> dict[Variable, Value]:
        return {scalar: self.builder.constant(0, scalar.dtype) for scalar in stored_scalars(body)}

    @contextmanager
    def _own_scalars(self, values: Mapping[Variable, Value]) -> Generator[None]:
        shared = dict(self.buffers)
        for scalar, value in values.items():
            own = self.buffers[self.tensors[scalar]] = self.builder.scratch(scalar.dtype, 1)
            self.builder.store(value, own, 0)
        yield
        self.buffers.update(shared)

    def _block(self, body: Sequence[Statement], point: Point) -> None:
        builder = self.builder
        for statement in body:
            if isinstance(statement, Store):
                value = self._value(statement.value, point)
                with self._offset(statement.target, statement.at, point) as offset:
                    builder.store(value, self._buffer(statement.target), offset)
            elif isinstance(statement, Parallel) and (store := _row_store(statement)):
                self._store_row(statement, store, point)
            elif isinstance(statement, For):
                own = self._zeros(statement.body) if isinstance(statement, Parallel) else {}
                extent = point.index(statement.extent)
                with builder.loop("i", 0, extent) as loop, self._own_scalars(own):
                    self._block(statement.body, point.at(statement.axis, loop.index))
            elif isinstance(statement, While):
                with builder.as_long_as(lambda s=statement: self._value(s.condition, point)):
                    self._block(statement.body, point)
            else:
                with builder.only_if(self._value(statement.condition, point)):
                    self._block(statement.body, point)

    def _store_row(self, loop: Parallel, store: Store, point: Point) -> None:
        builder, value = self.builder, self._on_tensors(store.value)
        run = Run(loop.axis, builder.constant(0), point.index(loop.extent), loop.extent)
        with builder.only_if(run.stop > 0), self._offset(store.target, store.at[:-1], point) as row:

            def write(element: Point) -> None:
                offset = row * run.stop + element.index(loop.axis.dim, first_lane=True)
                lanes = self.evaluator.lanes_of(value, element)
                builder.store(lanes, self._buffer(store.target), offset, element.mask)

            self.evaluator.sweep(value, run, point.branch(), write)

    @contextmanager
    def _offset(self, target: Variable, at: Sequence[te.Expr], point: Point) -> Generator[Value]:
        """Where `at` is in the leading axes of `target`. The body runs only if it is inside."""
        builder = self.builder
        offset, is_valid = builder.constant(0), builder.constant(True, DType.i1)
        if not at:
            yield offset
            return
        for expr, dim in zip(at, target.type.shape, strict=False):
            index, size = self._value(expr, point), point.index(dim)
            is_inside = (index >= 0) & (index < size)
            with builder.only_if(~is_inside):
                builder.fault(OUT_OF_RANGE, index, size)
            offset, is_valid = offset * size + index, is_valid & is_inside
        with builder.only_if(is_valid):
            yield offset

    def _value(self, expr: te.Expr, point: Point) -> Value:
        # Any store may change what a load gives, so nothing is remembered.
        return self.evaluator.value(self._on_tensors(expr), point.branch())

    def _on_tensors(self, expr: te.Expr) -> te.Expr:
        return expr.rewrite(on_load=lambda load: self.tensors[load.source][load.indices])

    def _buffer(self, variable: Variable) -> Value:
        return self.buffers[self.tensors[variable]]


def _row_store(loop: Parallel) -> Store | None:
    """The loop's only statement, if all its turns together store one whole row."""
    match loop.body:
        case (Store(at=(*row, last)) as store,) if (
            last is te.Index(loop.axis.dim)
            and loop.extent == store.target.type.shape[-1]
            and not any(loop.axis in index.axes for index in row)
        ):
            return store
        case _:
            return None


def _work(body: Sequence[Statement]) -> Dim:
    """A rough count of the operations in `body`."""

    def cost(statement: Statement) -> Dim | int:
        if isinstance(statement, Store):
            return _STATEMENT_WORK
        if isinstance(statement, For):
            turns = statement.extent.substitute(dict.fromkeys(statement.extent.axes, Dim.of(1)))
            return turns * _work(statement.body)
        return _work(statement.body) * (_TURNS_OF_A_WHILE if isinstance(statement, While) else 1)

    return total(map(cost, body))
