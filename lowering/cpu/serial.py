"""The schedule for `te.serial`: its statements in order.

Threads share the parallel loops at the top, and vectors run along one that stores a row.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from anyshape.dialects import te
from anyshape.dialects.dim import Dim, total
from anyshape.dialects.te.statements import (
    For,
    Parallel,
    Statement,
    Store,
    Variable,
    While,
    as_fill,
    read_scalars,
)
from anyshape.lowering.cpu.rows import grain, schedule_rows
from anyshape.lowering.elements.indexing import unravel
from anyshape.lowering.elements.nest import Nest
from anyshape.lowering.elements.statements import StatementWriter, iteration_count, row_store

_STATEMENT_WORK = 4
_WHILE_ITERATIONS = 8


class SerialSchedule(StatementWriter):
    def emit(self, statements: Sequence[Statement]) -> None:
        for statement in statements:
            if not isinstance(statement, Parallel):
                self._block([statement], self.start)
            elif (fill := as_fill(statement)) and not read_scalars([statement]):
                variable, axes, value = fill
                self._fill(variable, te.Tensor(variable.type, "", axes, self._on_tensors(value)))
            else:
                self._share(statement)

    def _fill(self, variable: Variable, stage: te.Tensor) -> None:
        nest, output = Nest.of(stage, None).with_plain_rows(), self._buffer(variable)
        schedule_rows(replace(self.evaluator, nest=nest, output=output), self.start.branch())

    def _share(self, statement: Parallel) -> None:
        builder, point, (loops, body) = self.builder, self.start, statement.nest
        if row_store(loops[-1]):
            loops, body = loops[:-1], loops[-1:]
        if not loops:
            self._block(body, point)
            return
        count = iteration_count(loops, point)
        # Other threads cannot reach this one's scalars, so they are handed the values.
        given = {scalar: builder.load(self._buffer(scalar), 0) for scalar in read_scalars(body)}
        with (
            builder.only_if(count > 0),
            builder.parallel(count, grain(point.index(_work(body)))) as (begin, end),
            builder.loop("item", begin, end) as items,
            self._own_scalars(given | self._zeros(body)),
        ):
            self._block(body, unravel(items.index, [(x.axis, x.extent) for x in loops], point))


def _work(body: Sequence[Statement]) -> Dim:
    """Estimates the operations in `body`."""

    def cost(statement: Statement) -> Dim | int:
        if isinstance(statement, Store):
            return _STATEMENT_WORK
        if isinstance(statement, For):
            count = statement.extent.substitute(dict.fromkeys(statement.extent.axes, Dim.of(1)))
            return count * _work(statement.body)
        return _work(statement.body) * (_WHILE_ITERATIONS if isinstance(statement, While) else 1)

    return total(map(cost, body))
