"""The schedule for a reduction down the columns of a matrix, which reads memory nearly in order.

for each chunk of a row of the output, in parallel:
  for each block of the reduced axis:
    reduce the block's rows, and combine that with the chunk's totals
  write the chunk, from its totals
"""

from __future__ import annotations

from dataclasses import replace

from anyshape.dialects import te
from anyshape.dialects.dim import Axis, ceil_div, minimum, product
from anyshape.dialects.primitives import REDUCERS, identity
from anyshape.lowering.cpu.rows import grain, points
from anyshape.lowering.elements.costs import may_be_long
from anyshape.lowering.elements.evaluate import Evaluator, Run
from anyshape.lowering.elements.indexing import Point
from anyshape.lowering.elements.nest import Nest, offset_of, stride_along

_COLUMNS_IN_A_CHUNK = 512
_ROWS_IN_A_BLOCK = 8
_SHORTEST_SIDE = 64
_CHUNK, _FIRST = Axis("chunk"), Axis("first_row")


def find_column_reduction(nest: Nest) -> te.Reduce | None:
    """Finds the only reduction, if it may be long, and reads rows that may be long."""
    nodes = list(nest.body.walk())
    match [node for node in nodes if isinstance(node, te.Binder | te.When)], nest.axes:
        case [te.Reduce() as found], [*_, (column, length)] if nest.kept is None:
            matrices = [offset_of(x) for x in found.body.loads if x.axes >= {found.axis, column}]
            is_large = min(found.extent.interval()[1], length.interval()[1]) >= _SHORTEST_SIDE
            has_rows = all(
                stride_along(x, column) == 1 and stride_along(x, found.axis) not in (None, 1)
                for x in matrices
            )
            is_plain = not (found.extent.axes or may_be_long(found))
            return found if matrices and is_large and has_rows and is_plain else None
        case _:
            return None


def schedule_columns(evaluator: Evaluator, found: te.Reduce, point: Point) -> None:
    nest, builder = evaluator.nest, evaluator.builder
    *outer, (column, length) = nest.axes
    items = [*outer, (_CHUNK, ceil_div(length, _COLUMNS_IN_A_CHUNK))]
    width, height = point.index(length), point.index(found.extent)
    work = width.at_most(_COLUMNS_IN_A_CHUNK) * height.at_least(1)

    epilogue, total = nest.epilogue(found, column)
    rows = found.body.substitute({found.axis: _FIRST.dim + found.axis.dim})
    count = minimum(found.extent - _FIRST.dim, _ROWS_IN_A_BLOCK)
    block = te.Reduce(found.axis, count, found.reducer, rows)
    combined = te.call(REDUCERS[found.reducer], total, block)
    empty = te.const(identity(found.reducer, found.dtype), found.dtype)
    with (
        builder.parallel(point.index(product(n for _, n in items)), grain(work)) as (begin, end),
        points(begin, end, items, point) as item,
    ):
        start = item.values[_CHUNK] * _COLUMNS_IN_A_CHUNK
        run = Run(column, start, width.at_most(start + _COLUMNS_IN_A_CHUNK), length)
        scratch = builder.scratch(found.dtype, _COLUMNS_IN_A_CHUNK).named("totals")
        memory = builder.advance(scratch, -start)
        writer = replace(evaluator, buffers={**evaluator.buffers, te.source_of(total): memory})
        adder = replace(writer, nest=Nest(((column, length),), combined), output=memory)

        def fill(target: Evaluator, expr: te.Expr, at: Point) -> None:
            target.sweep(expr, run, at.branch(), lambda element: target.write(expr, element))

        fill(adder, empty, item)
        with builder.loop("k_block", 0, height, _ROWS_IN_A_BLOCK) as first:
            fill(adder, combined, item.at(_FIRST, first.index))
        fill(writer, epilogue, item)
