"""Emits the statements of a `te.serial` program. The schedules choose which thread runs each."""

from __future__ import annotations

from collections.abc import Generator, Mapping, Sequence
from contextlib import contextmanager
from functools import reduce

from xdsl.ir import SSAValue

from anyshape.dialects import te
from anyshape.dialects.dim import Dim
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
from anyshape.lowering.elements.evaluate import OUT_OF_RANGE, Evaluator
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
        self._extents: dict[Dim, Dim] = {}
        """The extent of each axis whose loop is open."""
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
                self._store(statement, point)
            elif isinstance(statement, For):
                self._loop(statement, builder.constant(0), point.index(statement.extent), point)
            elif isinstance(statement, While):
                with builder.as_long_as(lambda s=statement: self._value(s.condition, point)):
                    self._block(statement.body, point)
            else:
                with builder.only_if(self._value(statement.condition, point)):
                    self._block(statement.body, point)

    def _loop(
        self, loop: For, start: Value, stop: Value, point: Point, is_short: bool = False
    ) -> None:
        """Emits the iterations from `start` to `stop`. Short ranges need no way to cancel them."""
        open_loop = self.builder.loop if is_short else self.builder.long_loop
        own = self._zeros(loop.body) if isinstance(loop, Parallel) else {}
        with (
            open_loop("i", start, stop) as iteration,
            self._own_scalars(own),
            self._inside([loop]),
        ):
            self._block(loop.body, point.at(loop.axis, iteration.index))

    @contextmanager
    def _inside(self, loops: Sequence[For]) -> Generator[None]:
        outside = self._extents
        self._extents = outside | {loop.axis.dim: loop.extent for loop in loops}
        yield
        self._extents = outside

    def _store(self, store: Store, point: Point) -> None:
        builder, value = self.builder, self._value(store.value, point)
        offset, doubts = builder.constant(0), list[tuple[Value, Value]]()
        for expr, dim in zip(store.at, store.target.type.shape, strict=True):
            index, size = self._value(expr, point), point.index(dim)
            offset = offset * size + index
            doubts += [] if self._is_below(expr, dim) else [(index, size)]

        def checked(place: int) -> Value:
            if place == len(doubts):
                builder.store(value, self._buffer(store.target), offset)
                return offset
            index, size = doubts[place]

            def fault() -> Value:
                builder.fault(OUT_OF_RANGE, index, size)
                return offset

            # Unsigned, a negative index is above every size.
            is_inside = index.cast(DType.ui64) < size.cast(DType.ui64)
            return builder.choose(is_inside, lambda: checked(place + 1), fault)

        checked(0)

    def _is_below(self, index: te.Expr, size: Dim) -> bool:
        """Tells whether `index` is a number or a loop's axis that is sure to be in `[0, size)`."""
        if not isinstance(index, te.Index):
            return False
        if (number := index.value.constant) is not None:
            return 0 <= number < size.interval()[0]
        return size in (self._extents.get(i) for i in (index.value, size - 1 - index.value))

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
