"""Lays out quantised weights in panels, as narrow as they came. It is part of `pack-weights`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce

from anyshape.analysis.contraction import Contraction, Loops, sum_over
from anyshape.analysis.quantized import Quantized, find_quantized, in_blocks
from anyshape.analysis.value_ranges import fits, value_range
from anyshape.dialects import te
from anyshape.dialects.dim import Dim, ceil_div, flat_index, round_up
from anyshape.dialects.dtypes import DType
from anyshape.dialects.te.fresh import fresh_axis
from anyshape.dialects.te.packing import panels_of, zero_from
from anyshape.lowering.cpu.blocked_format import (
    CODE_BITS,
    LONGEST_STEP,
    Activations,
    BlockedWeights,
    Codes,
    integer_product,
)
from anyshape.lowering.cpu.panels import narrowed
from anyshape.lowering.elements.nest import offset_of
from anyshape.lowering.target import Target
from anyshape.transforms.constant_elements import ConstantElements
from anyshape.transforms.opened_call import OpenedCall


@dataclass
class BlockedPacker:
    """Lays out the operands of one product that `has_large_weights`."""

    call: OpenedCall
    elements: ConstantElements
    target: Target
    found: Contraction
    axes: Loops

    def __post_init__(self) -> None:
        ((self.k, self.length),), self.column = self.found.depth, self.axes[-1]
        self.batch = tuple(loop for loop in self.axes[:-1] if loop[0] in self.found.right.axes)
        self.rows = tuple(loop for loop in self.axes if loop[0] in self.found.left.axes)

    def packed_sum(self) -> te.Expr | None:
        """If the weights are quantised, lays out both operands and gives the sum over those."""
        found, k, j = self.found, self.k, self.found.columns
        loops = *self.batch, (k, self.length), self.column
        right = find_quantized(self.elements.expanded(self.call, found.right, loops), k)
        block = right and right.block_along(k, self.length.offset)
        if right is None or block is None:
            return None
        block = 0 if block >= self.length.offset else block
        step = min(block or LONGEST_STEP, LONGEST_STEP)
        left = self._in_bytes(right, step)
        weights = self._weights(right, block, round_up(self.length, step), left is not None)

        def element(at: Sequence[Dim]) -> te.Expr:
            k, j = at
            if right.codebook is None:
                return weights.element(k, j)
            return right.codebook(weights.code(k, j) - weights.zero(k, j)) * weights.scale(k, j)

        if not self.batch:
            self.elements.note_copy(self.call, found.right, loops, element)
        if left is not None:
            return self._integer_sum(left, weights, step)
        depth = ((k, round_up(self.length, step)),)
        rows = self._dense(
            zero_from(self.length, k.dim, found.left) if self.length % step != 0 else found.left,
            depth,
            "pad",
        )
        return sum_over(depth, rows * element((k.dim, j.dim)))

    def _in_bytes(self, right: Quantized, step: int) -> Quantized | None:
        """Gives the left operand, if it is quantised so that the product can be in integers."""
        left = find_quantized(self.found.left, self.k)
        if left is None or left.codebook or right.codebook or right.zero.dtype.is_float:
            return None
        block = left.block_along(self.k, self.length.offset)
        shares_scales = block is not None and (block == self.length or block % step == 0)
        is_small = (
            fits(left.code, *DType.i8.limits)
            and fits(left.zero, 0, 0)
            and fits(right.zero, -256, 256)
        )
        return left if shares_scales and is_small else None

    def _weights(
        self, right: Quantized, block: int, depth: Dim, in_integers: bool
    ) -> BlockedWeights:
        low, high = value_range(right.code)
        bits = next(bits for bits in CODE_BITS if high - low < 2**bits)
        codes = Codes.for_product(self.target, bits, in_integers)
        code = te.cast(right.code - low if low else right.code, codes.word)
        if depth != self.length:
            code = zero_from(self.length, self.k.dim, code)
        members = (
            code.substitute({self.k: self.k.dim * codes.per_word + i})
            for i in range(codes.per_word)
        )
        fields = (te.call("shl", x, codes.shift(Dim.of(i)).offset) for i, x in enumerate(members))
        words = self._panels(
            reduce(partial(te.call, "or"), fields), depth // codes.per_word, "codes"
        )

        def for_blocks(expr: te.Expr, hint: str) -> te.Tensor:
            blocks = ceil_div(self.length, block) if block else Dim.of(1)
            return self._panels(expr.substitute({self.k: self.k.dim * block}), blocks, hint)

        if isinstance(right.zero, te.Const):
            zeros = te.const(right.zero.value - low, right.zero.dtype)
        else:
            zero = right.zero - low if low else te.unwidened(right.zero)
            zeros = for_blocks(
                te.cast(zero, DType.ui8) if fits(zero, *DType.ui8.limits) else zero, "zeros"
            )
        scales = for_blocks(te.unwidened(right.scale), "scales")
        return BlockedWeights(
            codes, block, words, zeros, scales, tuple(axis.dim for axis, _ in self.batch)
        )

    def _panels(self, element: te.Expr, rows: Dim, hint: str) -> te.Tensor:
        format = te.Format(element.dtype, self.target.panel_width(DType.f32), 1)
        return self.call.emit(
            panels_of(format, element, self.batch, ((self.k, rows),), self.column), hint
        )

    def _integer_sum(self, left: Quantized, weights: BlockedWeights, step: int) -> te.Expr:
        k, length = self.k, self.length
        number = fresh_axis("step", self.found.sum, taken=dict(self.axes))
        depth = steps, member = (number, ceil_div(length, step)), (k, Dim.of(step))
        code = narrowed(left.code, weights.codes.activations)
        if length % step != 0:
            code = zero_from(length, k.dim, code)
        code, scale = (in_blocks(x, k, length.offset, number, step) for x in (code, left.scale))
        code = self._dense(code, depth, "widen")
        sums = self._dense(te.Reduce(*member, "sum", te.cast(code, DType.i32)), (steps,), "sum")
        activations = Activations(
            code, self._dense(scale.substitute({k: Dim.of(0)}), (steps,), "scale"), sums
        )
        return integer_product(weights, activations, depth, self.found.columns.dim)

    def _dense(self, expr: te.Expr, inner: Loops, name: str) -> te.Expr:
        """Gives a load of `expr` from a tensor of just the rows and the `inner` axes."""
        loops = *self.rows, *inner
        offset = flat_index([axis.dim for axis, _ in loops], [extent for _, extent in loops])
        is_dense = (
            isinstance(expr, te.Load)
            and te.source_of(expr).body is None
            and offset_of(expr) == offset
        )
        return expr if is_dense else self.call.store(expr, loops, name)
