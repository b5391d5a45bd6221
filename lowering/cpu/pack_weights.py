"""`pack-weights`: a matrix product's constant right operand is laid out as the kernel reads it."""

from __future__ import annotations

from collections.abc import Sequence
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
from anyshape.analysis.value_ranges import fits
from anyshape.dialects import relax, te
from anyshape.dialects.dim import Dim, product, round_up
from anyshape.dialects.dtypes import DType
from anyshape.dialects.te.packing import panels_of, zero_from
from anyshape.lowering.cpu.blocked_format import reads_codes
from anyshape.lowering.cpu.pack_blocked import BlockedPacker
from anyshape.lowering.cpu.pack_bytes import packed_bytes
from anyshape.lowering.cpu.panels import fits_16_bits, narrowed, packed_operand
from anyshape.lowering.cpu.register_tile import Tile
from anyshape.lowering.target import Target
from anyshape.transforms.base import KernelPass
from anyshape.transforms.constant_elements import (
    ConstantElements,
    has_large_weights,
    is_large_constant,
)
from anyshape.transforms.kernel_library import KernelLibrary
from anyshape.transforms.opened_call import OpenedCall, opened_calls, varying_part, with_products


def _packed(
    call: OpenedCall, elements: ConstantElements, target: Target, stage: te.Tensor
) -> te.Tensor:
    body, own = varying_part(stage)
    body, axes = split_groups(body, own) or (body, own)
    found = find_contraction(body, axes, or_dots=True)
    if found is None or packed_operand(found, target) or reads_codes(found.right):
        return stage
    packed = None
    if elements.has_bytes and has_large_weights(call, found, axes):
        packed = BlockedPacker(call, elements, target, found, axes).packed_sum()
    if packed is None and find_contraction(body, axes):
        packed = packed_bytes(call, target, found, axes) or _less_zero_point(
            call, elements, target, found, axes
        )
    if packed is None:
        return stage

    body = body.replaced(found.sum, packed)
    if axes != own:
        (group, _), (last, size) = axes[-2:]
        joined = {group: last.dim // size, last: last.dim % size}
        body = body.substitute(joined)
    return replace(stage, body=body)


def _less_zero_point(
    call: OpenedCall, elements: ConstantElements, target: Target, found: Contraction, axes: Loops
) -> te.Expr | None:
    """Is `_from_panels`, but keeps bytes from growing by the ninth bit that a zero point adds.

    sum(k, a[k] * (b[k] - zero))   ->   sum(k, a[k] * b[k]) - zero * sum(k, a[k])
    """
    rows = tuple(loop for loop in axes if loop[0] in found.left.axes)
    match found.right:
        case te.Call("sub", (code, zero)) if (
            _byte_for(code)
            and not _byte_for(found.right)
            and zero.axes.isdisjoint(dict(found.depth))
            and is_large_constant(call, found, axes)
            and (packed := _from_panels(call, elements, target, replace(found, right=code), axes))
        ):
            return packed - zero * call.store(sum_over(found.depth, found.left), rows, "sum")
        case _:
            return _from_panels(call, elements, target, found, axes)


def _from_panels(
    call: OpenedCall, elements: ConstantElements, target: Target, plain: Contraction, axes: Loops
) -> te.Expr | None:
    """Emits the calls that lay out the operands, and gives the sum that reads those, if it pays."""
    if (tile := _tile(call, target, plain, axes)) is None:
        return None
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
        return zero_from(others, Dim.of(0), operand)

    is_computed = not isinstance(narrowed(left, tile.operands), te.Load)
    if tile.operands is not tile.sums and len(depth) == 1 and is_computed:
        # Narrowed once, and not again for each block of columns.
        loops = tuple((axis, n) for axis, n in (*axes, *depth) if axis in left.axes)
        element = narrowed(ahead(left, plain.left), tile.operands)
        left = te.cast(call.store(element, loops, "pack", "narrowed"), tile.sums)
    batch = tuple((axis, n) for axis, n in axes[:-1] if axis in right.axes)
    stored = narrowed(ahead(right, plain.right), tile.format.storage)
    panels = call.emit(panels_of(tile.format, stored, batch, depth, axes[-1]), "packed")
    if not batch and len(depth) == 1 and call.is_fixed(plain.right):

        def copy(at: Sequence[Dim]) -> te.Expr:
            return tile.format.element(panels, (), tuple(at))

        elements.note_copy(call, plain.right, (*plain.depth, axes[-1]), copy)
    matrix, at = (tuple(axis.dim for axis, _ in loops) for loops in (batch, (*depth, axes[-1])))
    right = tile.format.element(panels, matrix, at)
    return sum_over(depth, left * te.cast(right, tile.sums))


def _tile(call: OpenedCall, target: Target, found: Contraction, axes: Loops) -> Tile | None:
    """Chooses the tile for which to pack, or None to leave the operand as it is."""
    sums = found.sum.dtype
    if any(node.can_fail for node in found.sum.walk()) or any(
        extent.interval()[0] < 0 for _, extent in found.depth
    ):
        return None
    if fits_16_bits(found.left) and fits_16_bits(found.right):
        byte = _byte_for(found.right) if is_large_constant(call, found, axes) else None
        return Tile.of(target, sums, byte or DType.i16)
    is_sized = not any(n.symbols for axis, n in (*axes, *found.depth) if axis in found.right.axes)
    return Tile.of(target, sums) if is_sized and call.is_fixed(found.right) else None


def _byte_for(operand: te.Expr) -> DType | None:
    return next((byte for byte in (DType.i8, DType.ui8) if fits(operand, *byte.limits)), None)


def _in_whole_groups(found: Contraction, group: int) -> Contraction:
    """Pads the innermost axis of the depth with zeros, to a multiple of `group`."""
    axis, extent = found.depth[-1]
    if extent % group == 0:
        return found
    left, right = (zero_from(extent, axis.dim, side) for side in (found.left, found.right))
    depth = (*found.depth[:-1], (axis, round_up(extent, group)))
    return replace(found, left=left, right=right, depth=depth)


@dataclass(frozen=True)
class PackWeights(KernelPass):
    """Packs constant operands into panels as wide as this processor's register tile.

        sum(k in 384, %x[i, k] * %w[k, j])

    becomes, with the first line a call of its own that `lift-constants` will move,

        %p = te.compute (p, k, l, g) -> %w[k, p * 16 + l]
        sum(k in 384, %x[i, k] * packed<f32, 16, 1>(%p[][k, j]))

    Constant bytes stay bytes. If the processor can multiply them by the other operand's bytes, they
    are packed in fours along `k`, and the zero points leave the sum. Other integers that fit 16
    bits are packed as i16, on x86 in pairs, even if they are not constant. Quantised weights keep
    their codes, scales and zero points, each in panels.
    A gather from a matrix that is packed, such as a tied embedding, reads those.
    """

    name = "pack-weights"

    def rewrite(self, function: relax.FuncOp, library: KernelLibrary) -> None:
        target, elements = Target.of(function), ConstantElements(function, library)
        multiplies = with_products(lambda _axes, _found: True)
        for call in opened_calls(function, library, multiplies):
            call.change_stages(partial(_packed, call, elements, target))
        elements.narrow_gathers()
