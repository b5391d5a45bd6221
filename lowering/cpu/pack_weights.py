"""`pack-weights`: a matrix product's constant right operand is laid out as the kernel reads it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial

from anyshape.analysis.contraction import (
    Contraction,
    Loops,
    find_contraction,
    split_groups,
    sum_over,
)
from anyshape.analysis.index_ranges import kept_in_range, reads_in_range
from anyshape.dialects import relax, te
from anyshape.dialects.dim import Axis, Dim, at_most, ceil_div, product, round_up
from anyshape.dialects.dtypes import DType
from anyshape.lowering.cpu.panels import fits_16_bits, narrowed, packed_operand
from anyshape.lowering.cpu.register_tile import Tile
from anyshape.lowering.target import Target
from anyshape.transforms.base import KernelPass
from anyshape.transforms.kernel_library import KernelLibrary
from anyshape.transforms.opened_call import OpenedCall, opened_calls, with_products


def _packed(call: OpenedCall, target: Target, stage: te.Tensor) -> te.Tensor:
    assert stage.body is not None
    own = tuple((axis, n) for axis, n in zip(stage.axes, stage.shape, strict=True) if n != 1)
    ones = {axis: Dim.of(0) for axis in stage.axes if axis not in dict(own)}
    body = stage.body.substitute(ones)
    body, axes = split_groups(body, own) or (body, own)
    found = find_contraction(body, axes)
    if found is None or (tile := _tile(call, target, found, axes)) is None:
        return stage

    body = body.replaced(found.sum, _from_panels(call, tile, found, axes))
    if axes != own:
        (group, _), (last, size) = axes[-2:]
        joined = {group: last.dim // size, last: last.dim % size}
        body = body.substitute(joined)
    return replace(stage, body=body)


def _from_panels(call: OpenedCall, tile: Tile, plain: Contraction, axes: Loops) -> te.Expr:
    """Emits the calls that lay out the operands, and gives the sum that reads those."""
    found = _in_whole_groups(plain, tile.format.group)
    left, right, depth = found.left, found.right, found.depth

    def ahead(operand: te.Expr, unpadded: te.Expr) -> te.Expr:
        """Makes an operand safe to read even if the product is empty, when no check covers it."""
        loops = (*axes, *plain.depth)
        others = product(n for axis, n in loops if axis not in operand.axes)
        if others.interval()[0] > 0 or reads_in_range(unpadded, loops):
            return operand
        if call.is_fixed(operand):
            return kept_in_range(operand, (*axes, *depth))
        return _zero_from(others, Dim.of(0), operand)

    is_computed = not isinstance(narrowed(left, tile.operands), te.Load)
    if tile.operands is not tile.sums and len(depth) == 1 and is_computed:
        # Narrowed once, and not again for each block of columns.
        loops = {axis: n for axis, n in (*axes, *depth) if axis in left.axes}
        element = narrowed(ahead(left, plain.left), tile.operands)
        rows = te.compute(loops.values(), lambda *at: _at(element, loops, at), "pack")
        left = te.cast(call.emit(rows, "narrowed")[[axis.dim for axis in loops]], tile.sums)
    batch = tuple((axis, n) for axis, n in axes[:-1] if axis in right.axes)
    panels = _panels(tile.format, ahead(right, plain.right), batch, depth, axes[-1])
    matrix, at = (tuple(axis.dim for axis, _ in loops) for loops in (batch, (*depth, axes[-1])))
    right = tile.format.element(call.emit(panels, "packed"), matrix, at)
    return sum_over(depth, left * te.cast(right, tile.sums))


def _tile(call: OpenedCall, target: Target, found: Contraction, axes: Loops) -> Tile | None:
    """Chooses the tile for which to pack, or None to leave the operand as it is."""
    sums = found.sum.dtype
    if (
        packed_operand(found, target)
        or any(node.can_fail for node in found.sum.walk())
        or any(extent.interval()[0] < 0 for _, extent in found.depth)
    ):
        return None
    if fits_16_bits(found.left) and fits_16_bits(found.right):
        return Tile.of(target, sums, DType.i16)
    is_sized = not any(n.symbols for axis, n in (*axes, *found.depth) if axis in found.right.axes)
    return Tile.of(target, sums) if is_sized and call.is_fixed(found.right) else None


def _in_whole_groups(found: Contraction, group: int) -> Contraction:
    """Pads the innermost axis of the depth with zeros, to a multiple of `group`."""
    axis, extent = found.depth[-1]
    if extent % group == 0:
        return found
    left, right = (_zero_from(extent, axis.dim, side) for side in (found.left, found.right))
    depth = (*found.depth[:-1], (axis, round_up(extent, group)))
    return replace(found, left=left, right=right, depth=depth)


def _zero_from(end: Dim, index: Dim, value: te.Expr) -> te.Expr:
    return te.When(at_most(index + 1, end), value, te.const(0, value.dtype))


def _at(element: te.Expr, axes: Iterable[Axis], indices: Iterable[Dim]) -> te.Expr:
    return element.substitute(dict(zip(axes, indices, strict=True)))


def _panels(
    format: te.Format, right: te.Expr, batch: Loops, depth: Loops, columns: tuple[Axis, Dim]
) -> te.Tensor:
    (column, n), axes = columns, dict((*batch, *depth, columns))
    right = narrowed(right, format.storage)
    padded = right if n % format.width == 0 else _zero_from(n, column.dim, right)

    def element(*at: Dim) -> te.Expr:
        return _at(padded, axes, [*at[: len(batch)], *format.position(at[len(batch) :])])

    panel = format.panel_shape([extent for _, extent in depth])
    return te.compute([*dict(batch).values(), ceil_div(n, format.width), *panel], element, "pack")


@dataclass(frozen=True)
class PackWeights(KernelPass):
    """Packs constant operands into panels as wide as this processor's register tile.

        sum(k in 384, %x[i, k] * %w[k, j])

    becomes, with the first line a call of its own that `lift-constants` will move,

        %p = te.compute (p, k, l, g) -> %w[k, p * 16 + l]
        sum(k in 384, %x[i, k] * packed<f32, 16, 1>(%p[][k, j]))

    Integers that fit 16 bits are packed as i16, on x86 in pairs along `k`, even if they are not
    constant.
    """

    name = "pack-weights"

    def rewrite(self, function: relax.FuncOp, library: KernelLibrary) -> None:
        target = Target.of(function)
        multiplies = with_products(lambda _axes, _found: True)
        for call in opened_calls(function, library, multiplies):
            call.change_stages(partial(_packed, call, target))
