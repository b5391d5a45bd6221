"""The schedule for rows that repeat each element of an operand a few times, as upsampling does.

One vector of the operand is shuffled into that many vectors of the output.
"""

from __future__ import annotations

from dataclasses import dataclass

from anyshape.dialects import te
from anyshape.dialects.dim import Apply
from anyshape.lowering.cpu.borders import Interior, sweep_rows
from anyshape.lowering.elements.evaluate import Evaluator
from anyshape.lowering.elements.indexing import Point
from anyshape.lowering.elements.nest import Nest, offset_of, stride_along

_MOST_TIMES = 7
"""Longer runs are rows of their own."""


@dataclass(frozen=True)
class Repeats:
    """Loads that step by one element for each `times` steps along the row."""

    times: int
    loads: list[te.Load]


def find_repeats(nest: Nest) -> Repeats | None:
    # The loads are made ahead of the rest, so none may be under a choice.
    nodes = list(nest.body.walk())
    if not nest.axes or any(isinstance(x, te.Binder | te.When) or x.can_fail for x in nodes):
        return None
    column, length = nest.axes[-1]
    loads = [x for x in nest.body.loads if stride_along(offset_of(x), column) is None]
    atoms = (atom for load in loads for atom in offset_of(load).atoms if column in atom.dim.axes)
    if not isinstance(step := next(atoms, None), Apply) or step.kind != "floordiv":
        return None
    times = step.args[1].constant or 0
    if step.args[0] != column.dim or not 1 < times <= _MOST_TIMES or length % times != 0:
        return None
    is_plain = all(column not in (offset_of(load) - step.dim).axes for load in loads)
    return Repeats(times, loads) if is_plain else None


def schedule_repeats(evaluator: Evaluator, found: Repeats, point: Point) -> None:
    nest, builder, times = evaluator.nest, evaluator.builder, found.times
    column, length = nest.axes[-1]

    def write(body: te.Expr, at: Point) -> None:
        """Here `at` counts runs, and `wide` their elements."""
        wide = at.across(column, at.values[column] * times, at.lanes * times)
        for load in found.loads:
            once = evaluator.value(load.substitute({column: column.dim * times}), at)
            picked = [lane // times for lane in range(wide.lanes)]
            wide.known[load] = builder.shuffle(once, once, picked) if at.lanes > 1 else once
        evaluator.write(body, wide)

    runs = (*nest.axes[:-1], (column, length // times))
    sweep_rows(evaluator, Interior.of(nest.body, column), runs, point, write)
