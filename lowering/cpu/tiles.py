"""The schedule for elementwise work that reads an operand across its rows, as a transpose does.

for each tile of the output, in parallel:
  transpose the tile of each such operand into scratch memory
  sweep the tile's rows, which now read runs
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from anyshape.dialects import te
from anyshape.dialects.dim import Axis, Dim, ceil_div, product
from anyshape.dialects.types import TensorType
from anyshape.lowering.cpu.rows import grain
from anyshape.lowering.cpu.transpose import transposed
from anyshape.lowering.elements.evaluate import Evaluator, Run
from anyshape.lowering.elements.indexing import Point, unravel
from anyshape.lowering.elements.nest import Nest, offset_of, stride_along
from anyshape.lowering.kernel_builder import Value

_TILE_ROWS, _TILE_COLUMNS = 64, 64
_SHORTEST_SIDE = 8
_MOST_OPERANDS = 4
_WORK_IN_AN_ELEMENT = 4


@dataclass(frozen=True)
class Crossing:
    """Loads whose elements are neighbours along `axis`, and apart along the output's rows."""

    axis: Axis
    loads: list[te.Load]


def find_crossing(nest: Nest) -> Crossing | None:
    # A load under a choice may be out of range elsewhere in its tile.
    if not nest.axes or any(isinstance(node, te.Binder | te.When) for node in nest.body.walk()):
        return None
    *outer, (column, length) = nest.axes
    strides = {load: stride_along(offset_of(load), column) for load in nest.body.loads}
    apart = [load for load, step in strides.items() if step is not None and step.interval()[1] > 1]
    for axis, extent in reversed(outer):
        crossing = [load for load in apart if stride_along(offset_of(load), axis) == 1]
        if crossing and min(extent.interval()[1], length.interval()[1]) >= _SHORTEST_SIDE:
            return Crossing(axis, crossing[:_MOST_OPERANDS])
    return None


def schedule_tiles(evaluator: Evaluator, crossing: Crossing, point: Point) -> None:
    nest, builder = evaluator.nest, evaluator.builder
    outer = dict(nest.axes)
    (column, length), height = outer.popitem(), outer.pop(crossing.axis)
    down, across = Axis("tile_row"), Axis("tile_column")
    tiles = [*outer.items(), (down, ceil_div(height, _TILE_ROWS))]
    tiles += [(across, ceil_div(length, _TILE_COLUMNS))]
    work = point.index(height).at_most(_TILE_ROWS) * point.index(length).at_most(_TILE_COLUMNS)
    count = point.index(product(extent for _, extent in tiles))

    copies = {x: te.placeholder(TensorType.of([length], x.dtype)) for x in crossing.loads}
    body = nest.body.rewrite(on_load=lambda x: copies[x][column.dim] if x in copies else x)
    with (
        builder.parallel(count, grain(work * _WORK_IN_AN_ELEMENT)) as (begin, end),
        builder.loop("tile", begin, end) as tile,
    ):
        at = unravel(tile.index, tiles, point)
        top, left = at.values[down] * _TILE_ROWS, at.values[across] * _TILE_COLUMNS
        rows = (point.index(height) - top).at_most(_TILE_ROWS)
        columns = (point.index(length) - left).at_most(_TILE_COLUMNS)
        corner, scratch = at.at(crossing.axis, top).at(column, left), dict[te.Tensor, Value]()
        for load, copy in copies.items():
            offset, lanes = offset_of(load), evaluator.target.lanes(load.dtype)
            source = builder.advance(evaluator.buffers[te.source_of(load)], corner.index(offset))
            stride = corner.index(stride_along(offset, column) or Dim.of(0))
            scratch[copy] = builder.scratch(load.dtype, _TILE_ROWS * _TILE_COLUMNS).named("tile")
            _transpose(source, stride, scratch[copy], rows, columns, lanes)
        with builder.loop("row", 0, rows) as row:
            start = row.index * _TILE_COLUMNS - left
            lines = {copy: builder.advance(buffer, start) for copy, buffer in scratch.items()}
            writer = replace(evaluator, buffers={**evaluator.buffers, **lines})
            run = Run(column, left, left + columns, length)
            line = at.at(crossing.axis, top + row.index)
            writer.sweep(body, run, line, lambda element: writer.write(body, element))


def _transpose(
    source: Value, stride: Value, tile: Value, rows: Value, columns: Value, lanes: int
) -> None:
    """Whole squares go through registers, and the ragged edges element by element."""
    builder = source.builder
    whole_rows, whole_columns = rows - rows % lanes, columns - columns % lanes
    with (
        builder.loop("j", 0, whole_columns, lanes) as j,
        builder.loop("i", 0, whole_rows, lanes) as i,
    ):
        square = builder.advance(source, j.index * stride + i.index)
        target = builder.advance(tile, i.index * _TILE_COLUMNS + j.index)
        loaded = [builder.load(square, stride * row, lanes) for row in range(lanes)]
        for row, vector in enumerate(transposed(loaded)):
            builder.store(vector, target, row * _TILE_COLUMNS)
    with (
        builder.loop("j", 0, columns) as j,
        builder.loop("i", (j.index < whole_columns).select(whole_rows, 0), rows) as i,
    ):
        element = builder.load(source, j.index * stride + i.index)
        builder.store(element, tile, i.index * _TILE_COLUMNS + j.index)
