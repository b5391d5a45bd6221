"""What attention's schedules share: which queries form one product, and the work on one row."""

from __future__ import annotations

from collections.abc import Generator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate

from anyshape.analysis.attention import DEPTH, KEY, Attention
from anyshape.dialects import te
from anyshape.dialects.dim import Dim, product
from anyshape.lowering.elements.evaluate import Evaluator, Run
from anyshape.lowering.elements.indexing import Point, unravel
from anyshape.lowering.elements.nest import Nest
from anyshape.lowering.kernel_builder import Value, ValueLike


@dataclass(frozen=True)
class Matrix:
    """Working memory. Indexing it gives a row."""

    memory: Value
    stride: Value

    def __getitem__(self, row: ValueLike) -> Value:
        return self.memory.builder.advance(self.memory, self.stride * row)


class QueryRows:
    """Sorts the output's outer axes into groups, and the rows that share a group's keys."""

    def __init__(self, evaluator: Evaluator, found: Attention) -> None:
        self.evaluator, self.builder = evaluator, evaluator.builder
        self.found, self.dtype = found, found.weights.dtype
        *outer, (self.column, self.columns) = found.axes
        batch = dict(outer)
        self.queries = batch.pop(found.queries, Dim.of(1))
        read = found.key.axes | found.value.axes
        self.groups = [(axis, n) for axis, n in batch.items() if axis in read]
        self.members = [(axis, n) for axis, n in batch.items() if axis not in read]
        self.group_count = product(n for _, n in self.groups)
        self.group_size = product(n for _, n in self.members)
        self.count = self.queries * self.group_size

    def at(self, group: Point, row: Value) -> Point:
        """Gives a row's point. A query's heads are neighbours, since a mask treats them alike."""
        return unravel(row, [(self.found.queries, self.queries), *self.members], group)

    @contextmanager
    def workspace(self, point: Point, sizes: Sequence[Dim]) -> Generator[list[Value]]:
        *starts, size = accumulate(sizes, initial=Dim.of(0))
        with self.builder.workspace(self.dtype, point.index(size)) as memory:
            yield [self.builder.advance(memory, point.index(start)) for start in starts]

    def copy_query(self, point: Point, row: Value) -> None:
        """There must be keys. Otherwise no check has seen that the query is in bounds."""
        self._sweep(Nest(((DEPTH, self.found.depth),), self.found.query), row, point, {})

    def score(self, point: Point, product: Value) -> Value:
        """Gives the scores of the keys at `point`, which must know no other product."""
        point.known[self.found.product_row[KEY.dim]] = product
        return self.evaluator.lanes_of(self.found.scores, point)

    def weigh(self, point: Point, row: Value, score_row: Value) -> None:
        """Replaces the products in `row` by their weights."""
        found, axes = self.found, ((KEY, self.found.keys),)
        self._sweep(Nest(axes, found.scores), score_row, point, {found.product_row: row})
        nest = Nest(axes, found.weights, found.kept)
        self._sweep(nest, row, replace(point, starts_row=True), {found.score_row: score_row})

    def write(self, output: te.Expr, point: Point, rows: Mapping[te.Tensor, Value]) -> None:
        self._sweep(Nest(self.found.axes, output), self.evaluator.output, point, rows)

    def _sweep(
        self, nest: Nest, output: Value, point: Point, rows: Mapping[te.Tensor, Value]
    ) -> None:
        """Writes the last axis of `nest`. `rows` has the memory of the rows that it reads."""
        builder, (axis, length) = self.builder, nest.axes[-1]
        buffers = {**self.evaluator.buffers, **rows}
        evaluator = replace(self.evaluator, nest=nest, buffers=buffers, output=output)
        with builder.only_if(point.index(length) > 0):
            run = Run(axis, builder.constant(0), point.index(length), length)
            write = partial(evaluator.write, nest.body)
            evaluator.sweep(nest.body, run, replace(point, known={}), write)
