"""The schedule for windows over pixels whose channels are innermost, and are reduced apart.

for each few neighbouring pixels of the output, in parallel:
  for each vector of channels:
    for each row of the window:
      read each pixel under the windows once, and add it to the sums of those that hold it
    write the epilogue of the sums to the output
"""

from __future__ import annotations

from functools import partial

from anyshape.analysis.contraction import Loops
from anyshape.dialects import te
from anyshape.dialects.dim import Axis, Dim, ceil_div, minimum, product
from anyshape.dialects.primitives import identity
from anyshape.lowering.cpu.rows import grain, points
from anyshape.lowering.cpu.sliding import PIXELS, PixelWindows, Slide
from anyshape.lowering.cpu.windows import accumulated
from anyshape.lowering.elements.evaluate import Evaluator, Run
from anyshape.lowering.elements.indexing import Point
from anyshape.lowering.elements.nest import offset_of, stride_along
from anyshape.lowering.kernel_builder import Value

_BLOCK = Axis("block")
_FEW_CHANNELS = 160


def schedule_pixel_windows(evaluator: Evaluator, found: PixelWindows, point: Point) -> None:
    nest, builder, slide = evaluator.nest, evaluator.builder, found.across
    *outer, _, (channel, channels) = nest.axes
    blocks = [*outer, (_BLOCK, ceil_div(slide.length, PIXELS))]
    work = point.index(product(n for _, n in found.others) * channels * slide.taps)
    epilogue, leaf = nest.epilogue(found.reduction, slide.axis, channel)
    with (
        builder.only_if(point.index(nest.size) > 0),
        builder.parallel(point.index(product(n for _, n in blocks)), grain(work)) as (begin, end),
        points(begin, end, blocks, point) as block,
    ):
        left = block.values[_BLOCK] * PIXELS
        count = (point.index(slide.length) - left).at_most(PIXELS)
        start = left * slide.stride
        stop = start + (count - 1) * slide.stride + slide.span
        first, last = found.columns.clip(start, stop, block)
        one = builder.constant(1)
        # A bit for each place under the windows says whether it is read, or is padding.
        inside = (first < last).select((one << last - start) - (one << first - start), 0)

        def write(at: Point) -> None:
            empty = identity(found.reduction.reducer, leaf.dtype)
            totals = [builder.constant(empty, leaf.dtype, at.lanes)] * PIXELS
            sums = builder.scratch(leaf.dtype, PIXELS * at.lanes).named("sums")
            window = at.at(slide.axis, start)
            totals = _sums(evaluator, found, found.others, window, inside, totals)
            for i, total in enumerate(totals):
                builder.store(total, sums, i * at.lanes)
            evaluator.hoist(epilogue, slide.axis, at)
            with builder.loop("pixel", 0, count) as pixel:
                element = at.at(slide.axis, left + pixel.index)
                element.known[leaf] = builder.load(sums, pixel.index * at.lanes, at.lanes)
                evaluator.write(epilogue, element)

        run = Run(channel, builder.constant(0), point.index(channels), channels)
        evaluator.sweep(leaf, run, block, write)


def _sums(
    evaluator: Evaluator,
    found: PixelWindows,
    loops: Loops,
    point: Point,
    inside: Value,
    totals: list[Value],
) -> list[Value]:
    """Runs the reduction's other loops, around the taps along the row."""
    builder, slide = evaluator.builder, found.across
    if loops:
        with builder.loop("tap", 0, point.index(loops[0][1]), carried=totals) as loop:
            inner = point.at(loops[0][0], loop.index)
            loop.carried = _sums(evaluator, found, loops[1:], inner, inside, loop.carried)
        return loop.carried

    inside = (point.index(minimum(0, *found.columns.others)) >= 0).select(inside, 0)
    totals, uses = list(totals), dict[int, list[tuple[int, int]]]()
    for pixel in range(PIXELS):
        for tap in range(slide.taps):
            uses.setdefault(pixel * slide.stride + tap * slide.dilation, []).append((pixel, tap))

    def add(operand: te.Expr, place: int) -> list[Value]:
        moved = operand.substitute({slide.axis: slide.axis.dim + place})
        value, reducer = evaluator.lanes_of(moved, point.branch()), found.reduction.reducer
        if place >= slide.span - slide.stride:
            for load in moved.loads:
                _prefetch_next_block(evaluator, load, slide, point)
        return [accumulated(reducer, totals[i], value, weights[tap]) for i, tap in uses[place]]

    weights: dict[int, Value | None] = {}
    for place in sorted(uses):
        for _, tap in uses[place]:
            own = found.weight and found.weight.substitute({slide.tap: Dim.of(tap)})
            weights[tap] = own and evaluator.value(own, point)
        # Were only the read in the branch, LLVM would put off all the arithmetic, and spill.
        sides = (partial(add, operand, place) for operand in (found.element, found.padding))
        added = builder.choose_all((inside & (1 << place)).differs(0), *sides)
        for (pixel, _), total in zip(uses[place], added, strict=True):
            totals[pixel] = total
    return totals


def _prefetch_next_block(evaluator: Evaluator, load: te.Load, slide: Slide, point: Point) -> None:
    """The processor follows the runs of pixels with many channels by itself, but not short ones."""
    offset = offset_of(load)
    if (step := stride_along(offset, slide.axis)) and 0 < (step.constant or 0) <= _FEW_CHANNELS:
        ahead = point.index(offset + step * (PIXELS * slide.stride), first_lane=True)
        evaluator.builder.prefetch(evaluator.buffers[te.source_of(load)], ahead)
