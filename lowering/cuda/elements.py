"""The schedule that fits any nest: a thread for each element, or for each 128 bits of them.

Threads follow the output's order. Where an operand runs across that, as in a transpose, a block
takes a tile instead, so that both sides move whole sectors of memory.
"""

from __future__ import annotations

from collections.abc import Mapping

from anyshape.analysis.contraction import Loops
from anyshape.dialects import te
from anyshape.lowering.cuda.launcher import Launcher, Variant, count_of, widest_lanes
from anyshape.lowering.cuda.panels import Grid
from anyshape.lowering.elements.indexing import divided_up, unravel
from anyshape.lowering.elements.nest import Nest, offset_of, stride_along

_THREADS = 256
_TILE_ROWS = 32
_WARP_COLUMNS = 4
"""A warp takes so many vectors from each of eight rows of a tile."""
_SHORTEST_SIDE = 16


def schedule_elements(
    launcher: Launcher,
    nest: Nest,
    output: te.Tensor,
    aliases: Mapping[te.Tensor, te.Tensor] | None = None,
) -> None:
    """Vectors take as much of the output as alignment allows, and single elements the rest."""

    def emit(variant: Variant, lanes: int) -> None:
        builder, evaluator = variant.builder, variant.evaluator(nest, output, aliases)
        position = sum(variant.more, (builder.block * _THREADS + builder.thread) * lanes)
        with builder.only_if(position + (lanes - 1) < variant.point.index(nest.size)):
            point = unravel(position, nest.axes, variant.point.branch())
            if lanes > 1:
                point = point.across(axis := nest.axes[-1][0], point.values[axis], lanes)
            evaluator.store(evaluator.lanes_of(nest.body, point), point)

    size, done = launcher.point.index(nest.size), launcher.builder.constant(0)
    # A thread that loops has enough to do with one element.
    if nest.axes and not any(isinstance(node, te.Reduce) for node in nest.body.walk()):
        (*outer, (axis, length)), wide = nest.axes, launcher.variant("wide", _THREADS)
        lanes = widest_lanes(nest.body, axis)
        if not outer or wide.assume_multiples([length], lanes):
            emit(wide, lanes)
            vectors = launcher.suits(wide).select(size / lanes, 0)
            launcher.launch(wide, divided_up(vectors, _THREADS), _THREADS)
            done = vectors * lanes
    emit(narrow := launcher.variant("narrow", _THREADS, "first"), 1)
    launcher.launch(narrow, divided_up(size - done, _THREADS), _THREADS, done)


def find_crossing(nest: Nest) -> Loops | None:
    """Finds an outer axis along which an operand runs, while it strides along the last."""
    if not nest.axes or any(isinstance(node, te.Reduce) for node in nest.body.walk()):
        return None
    *outer, (column, length) = nest.axes
    for offset in map(offset_of, nest.body.loads):
        step = stride_along(offset, column)
        if step is None or min(step.interval()[1], length.interval()[1]) < _SHORTEST_SIDE:
            continue
        for axis, extent in outer:
            if stride_along(offset, axis) == 1 and extent.interval()[1] >= _SHORTEST_SIDE:
                return ((axis, extent),)
    return None


def schedule_crossing(launcher: Launcher, nest: Nest, rows: Loops, output: te.Tensor) -> None:
    """Launches tiles, unless a side is so short that most of each would be empty."""
    columns, point = nest.axes[-1:], launcher.point
    batch = tuple(item for item in nest.axes[:-1] if item not in rows)
    axis, length = nest.axes[-1]
    fills_tiles = point.index(count_of(rows)).at_most(point.index(length)) >= _SHORTEST_SIDE
    for lanes in dict.fromkeys((widest_lanes(nest.body, axis), 1)):
        variant = launcher.variant(f"crossing_{'wide' if lanes > 1 else 'narrow'}", _THREADS)
        if variant.assume_multiples([length], lanes):
            grid = Grid(batch, rows, columns, (_TILE_ROWS, _THREADS // _TILE_ROWS * lanes))
            _emit_tile(variant, nest, output, grid, lanes)
            with launcher.case(fills_tiles & launcher.suits(variant)):
                launcher.launch(variant, grid.blocks(point), _THREADS)
    with launcher.case():
        schedule_elements(launcher, nest, output)


def _emit_tile(variant: Variant, nest: Nest, output: te.Tensor, grid: Grid, lanes: int) -> None:
    builder, evaluator = variant.builder, variant.evaluator(nest, output)
    point, top, leftmost = grid.place(variant)
    ((axis, length),), run = grid.columns, builder.thread / _WARP_COLUMNS
    row = top + run % _TILE_ROWS
    column = leftmost + (run / _TILE_ROWS * _WARP_COLUMNS + builder.thread % _WARP_COLUMNS) * lanes
    with builder.only_if((row < point.index(count_of(grid.rows))) & (column < point.index(length))):
        point = unravel(row, grid.rows, point).across(axis, column, lanes)
        evaluator.store(evaluator.lanes_of(nest.body, point), point)
