"""The schedule for `te.serial`: its statements as they stand, on one thread."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from xdsl.ir import SSAValue

from anyshape.dialects import te
from anyshape.dialects.dtypes import DType
from anyshape.dialects.te.expr import Source
from anyshape.dialects.te.operands import Operand
from anyshape.dialects.te.statements import For, Statement, Store, While, map_expressions
from anyshape.dialects.types import tensor_type
from anyshape.lowering.cpu.evaluate import OUT_OF_RANGE, Evaluator
from anyshape.lowering.cpu.indexing import Point
from anyshape.lowering.cpu.nest import Nest
from anyshape.lowering.cpu.target import Target
from anyshape.lowering.kernel_builder import Value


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
        for variable in self.program.variables:
            with self.builder.loop("i", 0, self.start.index(variable.type.count)) as loop:
                zero = self.builder.constant(0, variable.dtype)
                self.builder.store(zero, self.buffers[self.tensors[variable]], loop.index)

        def on_tensors(expr: te.Expr, _: object) -> te.Expr:
            return expr.rewrite(on_load=lambda load: self.tensors[load.source][load.indices])

        self._block(map_expressions(self.program.body, on_tensors), self.start)

    def _value(self, expr: te.Expr, point: Point) -> Value:
        # Any store may change what a load gives, so nothing is remembered.
        return self.evaluator.value(expr, point.branch())

    def _block(self, body: Sequence[Statement], point: Point) -> None:
        for statement in body:
            if isinstance(statement, Store):
                self._store(statement, point)
            elif isinstance(statement, For):
                with self.builder.loop("i", 0, point.index(statement.extent)) as loop:
                    self._block(statement.body, point.at(statement.axis, loop.index))
            elif isinstance(statement, While):
                with self.builder.as_long_as(lambda s=statement: self._value(s.condition, point)):
                    self._block(statement.body, point)
            else:
                with self.builder.only_if(self._value(statement.condition, point)):
                    self._block(statement.body, point)

    def _store(self, store: Store, point: Point) -> None:
        builder, value = self.builder, self._value(store.value, point)
        offset, is_valid = builder.constant(0), builder.constant(True, DType.i1)
        for expr, dim in zip(store.at, store.target.type.shape, strict=True):
            index, size = self._value(expr, point), point.index(dim)
            is_inside = (index >= 0) & (index < size)
            with builder.only_if(~is_inside):
                builder.fault(OUT_OF_RANGE, index, size)
            offset, is_valid = offset * size + index, is_valid & is_inside
        with builder.only_if(is_valid):
            builder.store(value, self.buffers[self.tensors[store.target]], offset)
