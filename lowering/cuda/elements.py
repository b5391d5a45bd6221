"""The schedule that fits any nest: a thread for each element, or for each 128 bits of them."""

from __future__ import annotations

from collections.abc import Mapping

from anyshape.dialects import te
from anyshape.lowering.cuda.launcher import Launcher, Variant, widest_lanes
from anyshape.lowering.elements.indexing import divided_up, unravel
from anyshape.lowering.elements.nest import Nest

_THREADS = 256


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
