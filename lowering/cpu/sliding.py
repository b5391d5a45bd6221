"""Finds a reduction over a window that slides along the output's rows.

    sum(c, sum(k, sum(l, when(..., %x[c, i * 2 + k - 1, j * 2 + l - 1], 0) * %w[o, c, k, l])))

The operand depends on `j` and `l` only through the place `j * 2 + l`, so neighbouring windows share
its elements, padding included.
"""

from __future__ import annotations

from dataclasses import dataclass

from anyshape.analysis.contraction import Loops
from anyshape.analysis.split_axes import divisors
from anyshape.dialects import te
from anyshape.dialects.dim import Axis, Dim
from anyshape.dialects.dtypes import DType
from anyshape.lowering.cpu.borders import Bounds, margins_of
from anyshape.lowering.elements.nest import Nest, offset_of, stride_along

PIXELS = 4
"""How many neighbouring windows share what they read, where the channels fill the lanes."""
_MASK_BITS = 62
_MOST_UNROLLED_TAPS = 9
_MOST_FILTERS = 8
"""More fill the lanes of a matrix product's tile."""
_LONGEST_STRIDE = 4
_LONGEST_SPAN = 64
_SHORTEST_ROW = 8


@dataclass(frozen=True)
class Slide:
    """Along one axis of the output, tap `k` of index `i` is at `i * stride + k * dilation`."""

    axis: Axis
    length: Dim
    tap: Axis
    taps: int = 1
    stride: int = 1
    dilation: int = 1

    @property
    def span(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    @property
    def halo(self) -> int:
        """How many strides a window reaches beyond its first."""
        return (self.span - 1) // self.stride

    def by_place(self, operand: te.Expr) -> te.Expr | None:
        """Rewrites `operand` so that `axis` stands for the place, if nothing else matters to it."""
        if self.stride == 1:
            placed = operand.substitute({self.tap: Dim.of(0)})
        else:
            placed = operand.substitute({self.axis: Dim.of(0), self.tap: self.axis.dim})
        place = self.axis.dim * self.stride + self.tap.dim * self.dilation
        return placed if placed.substitute({self.axis: place}) is operand else None


@dataclass(frozen=True)
class Padded:
    """An operand by its places, for which the axes of the two slides stand."""

    element: te.Expr
    """Within the bounds, if none of the other margins of `rows` is negative."""
    rows: Bounds
    columns: Bounds
    padding: te.Expr


@dataclass(frozen=True)
class Sliding:
    nest: Nest
    """With the groups of filters as an axis of their own."""
    reduction: te.Reduce
    channels: Loops
    """The reduction's other loops."""
    down: Slide
    across: Slide
    operand: Padded
    weight: te.Expr | None
    filter: Axis
    filters: int
    """How many outputs, along `filter`, share the operand."""


@dataclass(frozen=True)
class PixelWindows:
    """Windows that slide along the axis ahead of the last, which has a result for each channel."""

    reduction: te.Reduce
    others: Loops
    across: Slide
    element: te.Expr
    """The operand by its place, within the bounds, if none of their other margins is negative."""
    columns: Bounds
    padding: te.Expr
    weight: te.Expr | None


def find_sliding(nest: Nest) -> Sliding | None:
    if not nest.axes or nest.axes[-1][1].interval()[1] < _SHORTEST_ROW:
        return None
    if not _nested_reductions(nest.body):
        return None
    nest = _with_groups(nest)
    if (box := _box(nest)) is None:
        return None
    reduction, loops, term = box
    *outer, (column, length) = nest.axes
    operand, weight = _factors(term, reduction.reducer, column)
    if (found := _slide(operand, column, length, loops)) is None:
        return None
    across, operand = found
    down = Slide(Axis("window_row"), Dim.of(1), Axis("row_tap"))
    if any(stride_along(offset_of(load), column) not in (0, 1) for load in operand.loads):
        return None
    del loops[across.tap]
    if outer and outer[-1][0] in operand.axes and not (weight and outer[-1][0] in weight.axes):
        # The axis ahead of the last gives a tile its rows, even if no window slides along it.
        row, height = outer.pop()
        down = Slide(row, height, down.tap)
        down, operand = _slide(operand, row, height, loops) or (down, operand)
        loops.pop(down.tap, None)
    shared = [(axis, n) for axis, n in outer if axis not in operand.axes] if weight else []
    filter, count = shared[-1] if shared else (Axis("filter"), Dim.of(1))
    if not 0 < (count.constant or 0) <= _MOST_FILTERS:
        return None
    if (parts := _unpadded(operand)) is None:
        return None
    operand, margins, padding = parts
    for slide in (x for x in (down, across) if x.dilation > 1 or x.stride > x.taps):
        # Nothing has been proved of the places between the taps. Without padding, they lie between
        # two that are in range. With it, the axis has not been merged, and its index is checked.
        if any(stride_along(offset_of(load), slide.axis) is None for load in operand.loads):
            return None
        if any(slide.axis in margin.axes for margin in margins):
            margins += _index_margins(operand, slide.axis)
    columns = Bounds.of(margins, column)
    rows = Bounds.of(columns.others, down.axis)
    if any(column in x.axes for x in columns.others):
        return None
    if any(down.axis in x.axes for x in (*columns.starts, *columns.stops, *rows.others)):
        return None
    image, channels = Padded(operand, rows, columns, padding), tuple(loops.items())
    return Sliding(nest, reduction, channels, down, across, image, weight, filter, count.offset)


def find_pixel_windows(nest: Nest) -> PixelWindows | None:
    if len(nest.axes) < 2 or (box := _box(nest)) is None:
        return None
    (reduction, loops, term), ((axis, length), (channel, _)) = box, nest.axes[-2:]
    operand, weight = _factors(term, reduction.reducer, axis)
    if any(stride_along(offset_of(load), channel) not in (0, 1) for load in term.loads):
        return None
    if channel not in operand.axes or (found := _slide(operand, axis, length, loops)) is None:
        return None
    if (parts := _unpadded(found[1])) is None:
        return None
    across, (element, margins, padding) = found[0], parts
    columns = Bounds.of(margins, axis)
    if any({axis, channel} & {*margin.axes} for margin in columns.others):
        return None
    if any(bound.axes for bound in (*columns.starts, *columns.stops)):
        return None
    if across.taps > _MOST_UNROLLED_TAPS or (PIXELS - 1) * across.stride + across.span > _MASK_BITS:
        return None
    others = tuple((tap, n) for tap, n in loops.items() if tap != across.tap)
    return PixelWindows(reduction, others, across, element, columns, padding, weight)


def _index_margins(operand: te.Expr, axis: Axis) -> list[Dim]:
    """Gives sizes of which none is negative where the indices that have `axis` are in range."""
    margins: list[Dim] = []
    for load in operand.loads:
        for index, size in zip(load.indices, te.source_of(load).shape, strict=True):
            if axis in index.axes:
                margins += [index, size - 1 - index]
    return margins


def _box(nest: Nest) -> tuple[te.Reduce, dict[Axis, Dim], te.Expr] | None:
    """Gives the outermost reduction, the loops whose extent is not 1, and the term."""
    reductions = _nested_reductions(nest.body)
    loops = {node.axis: node.extent for node in reductions}
    if not loops or len(loops) < len(reductions) or not loops.keys().isdisjoint(dict(nest.axes)):
        return None
    term = reductions[-1].body.substitute({axis: Dim.of(0) for axis, n in loops.items() if n == 1})
    return reductions[0], {axis: n for axis, n in loops.items() if n != 1}, term


def _nested_reductions(body: te.Expr) -> list[te.Reduce]:
    """Lists the reductions, if they are one over a box that is always evaluated and cannot fail."""
    nodes = list(body.walk())
    found = [node for node in nodes if isinstance(node, te.Reduce)]
    if not found or found[0].dtype is DType.i1 or any(node.can_fail for node in nodes):
        return []
    is_box = [x.body for x in found[:-1]] == found[1:] and not any(x.extent.axes for x in found)
    is_chosen = any(found[0] in node.walk() for node in nodes if isinstance(node, te.When))
    return found if is_box and not is_chosen and len({x.reducer for x in found}) == 1 else []


def _with_groups(nest: Nest) -> Nest:
    """Splits an outer axis that is read as `o floordiv m` into groups of `m`."""
    for axis, _ in nest.axes[:-1]:
        for size in divisors(nest.body, axis, ("floordiv",)):
            if (size.constant or 0) > 1 and (split := nest.split(axis, size)):
                return split
    return nest


def _factors(term: te.Expr, reducer: str, column: Axis) -> tuple[te.Expr, te.Expr | None]:
    """Splits a sum's term into what moves along the row, and a weight that does not."""
    if reducer == "sum" and isinstance(term, te.Call) and term.primitive == "mul":
        for operand, weight in (term.args, term.args[::-1]):
            if column not in weight.axes:
                return operand, weight
    return term, None


def _slide(
    operand: te.Expr, axis: Axis, length: Dim, loops: dict[Axis, Dim]
) -> tuple[Slide, te.Expr] | None:
    """Finds the loop whose taps move with `axis`, and gives the operand by their places."""
    for index in (index for load in operand.loads for index in load.indices if axis in index.axes):
        for tap in (tap for tap in index.axes if tap in loops):
            steps = (stride_along(index, each) or Dim.of(0) for each in (axis, tap))
            numbers = [dim.constant or 0 for dim in (loops[tap], *steps)]
            slide = Slide(axis, length, tap, *numbers)
            fits = min(numbers) > 0 and slide.stride <= _LONGEST_STRIDE
            if fits and slide.span <= _LONGEST_SPAN and (placed := slide.by_place(operand)):
                return slide, placed
    return None


def _unpadded(operand: te.Expr) -> tuple[te.Expr, list[Dim], te.Expr] | None:
    """Splits an operand into what it reads, the margins where it does, and what it is elsewhere."""
    choices = [node for node in operand.walk() if isinstance(node, te.When)]
    if not choices:
        return operand, [], te.const(0, operand.dtype)
    padding = operand.replaced(choices[0], choices[0].otherwise)
    is_nested = [choice.then for choice in choices[:-1]] == choices[1:]
    if padding.axes or padding.loads or not is_nested or len({x.otherwise for x in choices}) > 1:
        return None
    if None in (margins := list(map(margins_of, choices))):
        return None
    flat = [margin for some in margins for margin in some or ()]
    return operand.replaced(choices[0], choices[-1].then), flat, padding
