"""The schedule for a short last axis whose elements come from runs along the axis before it.

Vectors run along that axis, one for each index of the last, and are interleaved in registers.
"""

from __future__ import annotations

from anyshape.dialects import te
from anyshape.dialects.dim import Dim
from anyshape.lowering.cpu.borders import Interior, narrow_interior, sweep_rows
from anyshape.lowering.elements.evaluate import Evaluator
from anyshape.lowering.elements.indexing import Point
from anyshape.lowering.elements.nest import Nest, offset_of, stride_along

_MOST_PARTS = 4


def find_interleaving(nest: Nest) -> Interior | None:
    if len(nest.axes) < 2 or not 1 < (nest.axes[-1][1].constant or 0) <= _MOST_PARTS:
        return None
    (column, length), (part, _), nodes = *nest.axes[-2:], list(nest.body.walk())
    conditions = (dim for node in nodes if isinstance(node, te.When) for dim in node.dims)
    strides = {stride_along(offset_of(load), column) for load in nest.body.loads}
    if any(part in dim.axes for dim in conditions) or strides - {Dim.of(0)} != {Dim.of(1)}:
        return None
    return narrow_interior(nest.body, column, length)


def schedule_interleaving(evaluator: Evaluator, interior: Interior, point: Point) -> None:
    nest, builder = evaluator.nest, evaluator.builder
    part, count = nest.axes[-1][0], nest.axes[-1][1].offset

    def write(body: te.Expr, at: Point) -> None:
        parts = [evaluator.lanes_of(body.substitute({part: Dim.of(i)}), at) for i in range(count)]
        offset, lanes = at.index(nest.offset, first_lane=True), at.lanes
        if lanes == 1:
            for i, element in enumerate(parts):
                builder.store(element, evaluator.output, offset + i)
            return
        parts += parts[-1:] * (_MOST_PARTS - count)
        low, high = (builder.shuffle(parts[i], parts[i + 1], range(2 * lanes)) for i in (0, 2))
        order = [i * lanes + lane for lane in range(lanes) for i in range(count)]
        builder.store(builder.shuffle(low, high, order), evaluator.output, offset)

    sweep_rows(evaluator, interior, nest.axes[:-1], point.at(part, builder.constant(0)), write)
