"""`pack-weights`: a matrix product's constant right operand is laid out as the kernel reads it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from xdsl.dialects.builtin import ModuleOp

from anyshape.analysis.contraction import (
    Contraction,
    Loops,
    find_contraction,
    find_products,
    split_groups,
    sum_over,
)
from anyshape.analysis.index_ranges import kept_in_range, reads_in_range
from anyshape.dialects import te
from anyshape.dialects.dim import Axis, Dim, at_most, ceil_div, product, round_up
from anyshape.dialects.names import NameTable
from anyshape.dialects.te.fresh import fresh_axis
from anyshape.lowering.cpu.panels import (
    fits_16_bits,
    packed_start,
    panel_indices,
    panel_shape,
    stored,
    tile_for,
)
from anyshape.lowering.cpu.register_tile import Tile
from anyshape.lowering.target import Target
from anyshape.transforms.base import Pass, relax_functions
from anyshape.transforms.kernel_library import KernelLibrary
from anyshape.transforms.opened_call import OpenedCall, opened_calls, with_products


def _packed(call: OpenedCall, target: Target, stage: te.Tensor) -> te.Tensor:
    assert stage.body is not None
    if find_products(stage.body) is None:
        return stage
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
    found = _in_pairs(plain) if tile.is_paired else plain
    left, right, depth = found.left, found.right, found.depth

    def ahead(operand: te.Expr, unpadded: te.Expr) -> te.Expr:
        """Its reads were checked only for a product that is not empty, but this always runs."""
        loops = (*axes, *plain.depth)
        others = product(n for axis, n in loops if axis not in operand.axes)
        if others.interval()[0] > 0 or reads_in_range(unpadded, loops):
            return stored(tile, operand)
        if call.is_fixed(operand):
            return stored(tile, kept_in_range(operand, (*axes, *depth)))
        return _zero_from(others, Dim.of(0), stored(tile, operand))

    if tile.is_narrow and len(depth) == 1 and not isinstance(stored(tile, left), te.Load):
        # Narrowed once, and not again for each block of columns.
        loops = [(axis, n) for axis, n in (*axes, *depth) if axis in left.axes]
        rows = call.emit(_tensor(loops, ahead(left, plain.left)), "narrowed")
        left = te.cast(rows[[axis.dim for axis, _ in loops]], tile.sums)
    batch = [(axis, n) for axis, n in axes[:-1] if axis in right.axes]
    panels = call.emit(_panels(tile, ahead(right, plain.right), batch, depth, axes[-1]), "packed")
    at = panel_indices(tile, found.columns.dim, [axis.dim for axis, _ in depth])
    right = te.cast(panels[*(axis.dim for axis, _ in batch), *at], tile.sums)
    return sum_over(depth, left * right)


def _tile(call: OpenedCall, target: Target, found: Contraction, axes: Loops) -> Tile | None:
    """The tile for which to pack, or None to leave the operand as it is."""
    columns = axes[-1][1]
    if (
        packed_start(found, columns, tile_for(found, columns, target)) is not None
        or any(node.can_fail for node in found.sum.walk())
        or any(extent.interval()[0] < 0 for _, extent in found.depth)
    ):
        return None
    if fits_16_bits(found.left) and fits_16_bits(found.right):
        return Tile(target, found.sum.dtype, is_narrow=True)
    is_sized = not any(n.symbols for axis, n in (*axes, *found.depth) if axis in found.right.axes)
    return Tile(target, found.sum.dtype) if is_sized and call.is_fixed(found.right) else None


def _in_pairs(found: Contraction) -> Contraction:
    """The same over a depth whose innermost axis is padded with zeros to an even length."""
    axis, extent = found.depth[-1]
    if extent % 2 == 0:
        return found
    left, right = (_zero_from(extent, axis.dim, side) for side in (found.left, found.right))
    depth = (*found.depth[:-1], (axis, round_up(extent, 2)))
    return replace(found, left=left, right=right, depth=depth)


def _zero_from(end: Dim, index: Dim, value: te.Expr) -> te.Expr:
    return te.When(at_most(index + 1, end), value, te.const(0, value.dtype))


def _tensor(loops: Sequence[tuple[Axis, Dim]], element: te.Expr) -> te.Tensor:
    def at(*indices: Dim) -> te.Expr:
        values = {axis: index for (axis, _), index in zip(loops, indices, strict=True)}
        return element.substitute(values)

    return te.compute([extent for _, extent in loops], at, "pack")


def _panels(
    tile: Tile,
    right: te.Expr,
    batch: Sequence[tuple[Axis, Dim]],
    depth: Loops,
    columns: tuple[Axis, Dim],
) -> te.Tensor:
    (column, n), (k, _), width = columns, depth[-1], tile.width
    panel, lane, half = (fresh_axis(name, right) for name in ("panel", "lane", "half"))
    axes = [*(axis for axis, _ in depth), lane, *[half] * tile.is_paired]
    inner = zip(axes, panel_shape(tile, [extent for _, extent in depth]), strict=True)
    at = {
        column: panel.dim * width + lane.dim,
        k: k.dim * 2 + half.dim if tile.is_paired else k.dim,
    }
    padded = right if n % width == 0 else _zero_from(n, column.dim, right)
    loops = [*batch, (panel, ceil_div(n, width)), *inner]
    return _tensor(loops, padded.substitute(at))


@dataclass(frozen=True)
class PackWeights(Pass):
    """Packs constant operands into panels as wide as this processor's register tile.

        sum(k in 384, %x[i, k] * %w[k, j])

    becomes, with the first line a call of its own that `lift-constants` will move,

        %p = te.compute (p, k, l) -> %w[k, p * 16 + l]
        sum(k in 384, %x[i, k] * %p[j floordiv 16, k, j mod 16])

    Integers that fit 16 bits are packed as i16, on x86 in pairs along `k`, even if they are not
    constant.
    """

    name = "pack-weights"

    def run(self, module: ModuleOp, names: NameTable) -> None:
        library, target = KernelLibrary(module, names), Target.of(module)
        multiplies = with_products(lambda _axes, _found: True)
        for function in relax_functions(module):
            for call in opened_calls(function, library, multiplies):
                call.change_stages(partial(_packed, call, target))
        library.drop_abandoned()
