"""The part of `pack-weights` for products whose operands are both multiplied as bytes.

sum(k, (a[k] - y) * (b[k] - z))  ->  sum(k, a[k] * b[k]) - y * sum(k, b[k]) - z * sum(k, a[k] - y)
"""

from __future__ import annotations

from dataclasses import dataclass

from anyshape.analysis.bytes import find_bytes
from anyshape.analysis.contraction import Contraction, Loops, sum_over
from anyshape.analysis.index_ranges import reads_in_range
from anyshape.dialects import te
from anyshape.dialects.dim import Axis, Dim, maximum, product, round_up, total
from anyshape.dialects.dtypes import DType
from anyshape.dialects.te.fresh import fresh_axis
from anyshape.dialects.te.packing import panels_of, zero_from
from anyshape.lowering.cpu.register_tile import Tile
from anyshape.lowering.elements.nest import stride_along
from anyshape.lowering.target import Target
from anyshape.transforms.opened_call import OpenedCall


def packed_bytes(
    call: OpenedCall, target: Target, found: Contraction, axes: Loops
) -> te.Expr | None:
    """Emits the calls that lay out the operands, and gives the sum that reads those, if it can."""
    tile, depth = Tile.of_bytes(target), dict(found.depth).keys()
    if tile is None or found.sum.dtype is not DType.i32:
        return None
    a, b = find_bytes(found.left, depth), find_bytes(found.right, depth)
    sizes = (n for axis, n in (*axes, *found.depth) if axis in found.right.axes)
    if not (a and b and call.is_fixed(found.right) and all(n.constant for n in sizes)):
        return None
    if any(node.can_fail for node in found.sum.walk()):
        return None
    if not reads_in_range(found.right, (*axes, *found.depth)):
        return None
    a, b = a.in_type(tile.operands), b.in_type(tile.format.storage)

    left, right, loops = _in_whole_steps(call, a.code, b.code, axes, found.depth, tile.step)
    batch = tuple(loop for loop in axes[:-1] if loop[0] in right.axes)
    panels = call.emit(panels_of(tile.format, right, batch, loops, axes[-1]), "packed")
    matrix, at = (tuple(axis.dim for axis, _ in part) for part in (batch, (*loops, axes[-1])))
    right = tile.format.element(panels, matrix, at)

    result = sum_over(loops, te.cast(left, DType.i32) * te.cast(right, DType.i32))
    for zero, term in ((a.zero, te.cast(b.code, DType.i32)), (b.zero, found.left)):
        if zero is not te.const(0, DType.i32):
            lines = tuple(loop for loop in axes if loop[0] in term.axes)
            sums = sum_over(found.depth, term)
            if not reads_in_range(term, (*axes, *found.depth)):
                sums = _unless_empty(sums, axes)
            if call.is_fixed(zero * sums) and not zero.axes:
                result = result - call.store(zero * sums, lines, "sum")
            else:
                result = result - zero * call.store(sums, lines, "sum")
    return result


def _in_whole_steps(
    call: OpenedCall, left: te.Expr, right: te.Expr, axes: Loops, depth: Loops, step: int
) -> tuple[te.Expr, te.Expr, Loops]:
    """Pads the depth to a multiple of `step`, and stores `left` where it can be read in place."""
    *outer, (last, extent) = depth
    if extent % step != 0:
        # A few channels are padded once for a row of taps, and not for each tap.
        if outer and (image := _Image.of(left, (*axes, *depth))):
            taps, count = outer[-1]
            padded = round_up(count * extent, step)
            if flat := image.with_flat_rows(taps, last, padded - count * extent):
                right = right.substitute({taps: last.dim // extent, last: last.dim % extent})
                right = zero_from(count * extent, last.dim, right)
                return flat.stored(call, axes), right, (*outer[:-1], (last, padded))
        left, right = (zero_from(extent, last.dim, side) for side in (left, right))
        depth = (*outer, (last, round_up(extent, step)))
    if not isinstance(left, te.Load) and (image := _Image.of(left, (*axes, *depth))):
        left = image.stored(call, axes)
    return left, right, depth


def _unless_empty(element: te.Expr, loops: Loops) -> te.Expr:
    """Makes an operand safe to read even if the product is empty, when no check covers it."""
    count = product(extent for _, extent in loops)
    return element if count.interval()[0] > 0 else zero_from(count, Dim.of(0), element)


@dataclass(frozen=True)
class _Image:
    """A left operand with each element once, though its windows overlap.

    when(0 <= i + k - 1, %x[i + k - 1], 7)   ->   %p[i + k], where %p[j] = when(0 <= j - 1, ...)
    """

    element: te.Expr
    loops: Loops
    places: dict[Axis, Dim]
    """What the new axes among `loops` stand for."""

    @staticmethod
    def of(operand: te.Expr, loops: Loops) -> _Image | None:
        rest = {axis: extent for axis, extent in loops if axis in operand.axes}
        element, own, places = operand, dict[Axis, Dim](), dict[Axis, Dim]()
        for index in (index for load in operand.loads for index in load.indices):
            steps = {axis: _step(index, axis) for axis in rest if axis in index.axes}
            if len(steps) < 2 or min(steps.values()) != 1:
                own |= {axis: rest.pop(axis) for axis in steps}
                continue
            place = fresh_axis("place", operand, taken=[*dict(loops), *places])
            places[place] = total(axis.dim * step for axis, step in steps.items())
            size = places[place].substitute({axis: rest.pop(axis) - 1 for axis in steps}) + 1
            own[place] = size if size.interval()[0] >= 0 else maximum(size, 0)
            unit = min(steps, key=steps.__getitem__)
            element = element.substitute(dict.fromkeys(steps, Dim.of(0)) | {unit: place.dim})
        if rest or element.substitute(places) is not operand:
            return None
        return _Image(element, tuple(own.items()), places)

    def with_flat_rows(self, taps: Axis, channels: Axis, spare: Dim) -> _Image | None:
        """Joins the last two axes, so that `channels` runs through the taps and `spare` more."""
        if len(self.loops) < 2 or self.loops[-1][0] != channels:
            return None
        *outer, (place, width), (_, count) = self.loops
        if place not in self.places or _step(self.places[place], taps) != 1:
            return None
        element = self.element.substitute({place: place.dim // count, channels: place.dim % count})
        start = self.places[place].substitute({taps: Dim.of(0)}) * count
        return _Image(
            zero_from(width * count, place.dim, element),
            (*outer, (place, width * count + spare)),
            self.places | {place: start + channels.dim},
        )

    def stored(self, call: OpenedCall, axes: Loops) -> te.Expr:
        element = self.element
        if not reads_in_range(element, self.loops):
            element = _unless_empty(element, axes)
        return call.store(element, self.loops, "pack", "bytes").substitute(self.places)


def _step(index: Dim, axis: Axis) -> int:
    """Gives how far `index` moves with `axis`, or 0 if that varies."""
    slope = stride_along(index, axis)
    return 0 if slope is None else slope.constant or 0
