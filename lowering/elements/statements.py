"""Emits the statements of a `te.serial` program. The schedules choose which thread runs each."""

from __future__ import annotations

from collections.abc import Generator, Mapping, Sequence
from contextlib import contextmanager
from functools import reduce

from xdsl.ir import SSAValue

from anyshape.dialects import te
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
    stored_scalars,
)
from anyshape.dialects.types import tensor_type
from anyshape.lowering.elements.evaluate import OUT_OF_RANGE, Evaluator, Run
from anyshape.lowering.elements.indexing import Point
from anyshape.lowering.elements.nest import Nest
from anyshape.lowering.kernel_builder import Value
from anyshape.lowering.target import Target


class StatementWriter:
    def __init__(
        self, op: te.SerialOp, buffers: Mapping[SSAValue, Value], point: Point, target: Target
    ) -> None:
        self.builder, self.start = point.builder, point
        self.tensors: dict[Source, te.Tensor] = {}
        self.buffers: dict[te.Tensor, Value] = {}
        for source, value in sources_of(op).items():
            tensor = self.tensors[source] = te.placeholder(tensor_type(value))
            self.buffers[tensor] = buffers.get(value) or self.builder.scratch(tensor.dtype, 1)
        # Statements do their own writing, so the evaluator has no output to know of.
        nothing, no_output = Nest((), te.const(0, DType.i64)), self.builder.constant(0)
        self.evaluator = Evaluator(self.builder, target, nothing, self.buffers, no_output)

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
            elif isinstance(statement, Parallel) and (store := row_store(statement)):
                self._store_row(statement, store, point)
            elif isinstance(statement, For):
                own = self._zeros(statement.body) if isinstance(statement, Parallel) else {}
                ends = builder.constant(0), point.index(statement.extent)
                with builder.long_loop("i", *ends) as loop, self._own_scalars(own):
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


def sources_of(op: te.SerialOp) -> dict[Source, SSAValue]:
    """Pairs each operand and variable of a program with its value in the function."""
    program = op.program.data
    operands = (Operand(position, dtype) for position, dtype in enumerate(program.operands))
    return dict(zip((*operands, *program.variables), (*op.inputs, *op.outputs), strict=True))


def iteration_count(loops: Sequence[Parallel], point: Point) -> Value:
    extents = (point.index(loop.extent).at_least(0) for loop in loops)
    return reduce(Value.__mul__, extents, point.builder.constant(1))


def row_store(loop: Parallel) -> Store | None:
    """The loop's only statement, if all its iterations together store one whole row."""
    match loop.body:
        case (Store(at=(*row, last)) as store,) if (
            last is te.Index(loop.axis.dim)
            and loop.extent == store.target.type.shape[-1]
            and not any(loop.axis in index.axes for index in row)
        ):
            return store
        case _:
            return None
