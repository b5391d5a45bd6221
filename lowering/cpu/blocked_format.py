"""How quantised weights lie in panels, and the two forms of a product that reads them.

A lane of a panel holds a word of codes, for several steps of the depth. The scales and the zero
points are matrices in panels too, with a row for each block. With f32 activations a product is

    sum(k, x[i, k] * (f32(code(k, j) - zero(k, j)) * scale(k, j)))

With activations that are bytes it sums integers over each `step` of the depth, exactly:

    sum(s, f32(sum(l, a[i, s, l] * code(s * step + l, j)) - zero(s * step, j) * sums[i, s])
           * (scales[i, s] * scale(s * step, j)))
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

from anyshape.analysis.contraction import Contraction, Loops, find_contraction
from anyshape.analysis.quantized import BLOCKS
from anyshape.dialects import te
from anyshape.dialects.dim import Dim
from anyshape.dialects.dtypes import DType
from anyshape.dialects.types import Dims
from anyshape.lowering.elements.nest import offset_of, stride_along
from anyshape.lowering.target import Target

CODE_BITS = 4, 7, 8
_WORDS = DType.ui16, DType.ui32
LONGEST_STEP = 32
"""Products of a nibble and a byte add up in 16 bits for this many steps, taken in pairs."""


@dataclass(frozen=True)
class Codes:
    """Unsigned integers of 4, 7 or 8 bits, in words. Nibbles fill the bytes' low halves first."""

    bits: int
    word: DType

    @staticmethod
    def for_product(target: Target, bits: int, in_integers: bool) -> Codes:
        """Without an instruction for four bytes, pairs of bytes are widened to 16 bits."""
        in_pairs = bits == 8 and in_integers and target.byte_dot is None
        return Codes(bits, DType.ui16 if in_pairs else DType.ui32)

    @property
    def per_word(self) -> int:
        return 8 // self.bits * self.word.size

    @property
    def activations(self) -> DType:
        """The type in which a product in integers holds its other operand."""
        return DType.i16 if self.word is DType.ui16 else DType.i8

    def shift(self, k: Dim) -> Dim:
        member = k % self.per_word
        return member % self.word.size * 8 + member // self.word.size * self.bits


@dataclass(frozen=True)
class BlockedWeights:
    codes: Codes
    block: int
    """How many steps of the depth share a scale, or 0 for all."""
    words: te.Tensor
    zeros: te.Tensor | te.Expr
    scales: te.Tensor
    batch: Dims

    def code(self, k: Dim, j: Dim) -> te.Expr:
        word = self._read(self.words, k // self.codes.per_word, j)
        shift = te.cast(te.Index(self.codes.shift(k)), word.dtype)
        field = te.call("and", te.call("shr", word, shift), 2**self.codes.bits - 1)
        return te.cast(field, DType.i32)

    def zero(self, k: Dim, j: Dim) -> te.Expr:
        if isinstance(self.zeros, te.Expr):
            return self.zeros
        zero = self._read(self.zeros, self._block_of(k), j)
        return te.cast(zero, DType.f32 if zero.dtype.is_float else DType.i32)

    def scale(self, k: Dim, j: Dim) -> te.Expr:
        return te.cast(self._read(self.scales, self._block_of(k), j), DType.f32)

    def element(self, k: Dim, j: Dim) -> te.Expr:
        zero = self.zero(k, j)
        return te.cast(te.cast(self.code(k, j), zero.dtype) - zero, DType.f32) * self.scale(k, j)

    def _block_of(self, k: Dim) -> Dim:
        return k // self.block if self.block else Dim.of(0)

    def _read(self, matrix: te.Tensor, row: Dim, j: Dim) -> te.Expr:
        format = te.Format(matrix.dtype, matrix.shape[-2].offset, 1)
        return format.element(matrix, self.batch, (row, j))


class Activations(NamedTuple):
    """Loads of a row's integers, and of their scale and their sum for one step."""

    codes: te.Expr
    scales: te.Expr
    sums: te.Expr


def integer_product(weights: BlockedWeights, left: Activations, depth: Loops, j: Dim) -> te.Expr:
    """`depth` is the steps, and the members of one."""
    (step, steps), (member, length) = depth
    first = step.dim * length
    terms = te.cast(left.codes, DType.i32) * weights.code(first + member.dim, j)
    whole = te.Reduce(member, length, "sum", terms) - weights.zero(first, j) * left.sums
    scaled = te.cast(whole, DType.f32) * (left.scales * weights.scale(first, j))
    return te.Reduce(step, steps, "sum", scaled)


@dataclass(frozen=True)
class BlockedProduct:
    contraction: Contraction
    weights: BlockedWeights
    left: tuple[te.Load, ...]
    """The f32 operand, or the three `Activations`. The depth of each is a run in memory."""
    step: int


def reads_codes(expr: te.Expr) -> bool:
    return any(isinstance(node, te.Packed) and node.dtype in _WORDS for node in expr.walk())


def find_blocked_product(body: te.Expr, axes: Loops, target: Target) -> BlockedProduct | None:
    """Finds either form, if its panels are as wide as this target's tile."""
    if not reads_codes(body):
        return None
    found = _in_floats(body, axes) or _in_integers(body, axes)
    if found is None or found.weights.words.shape[-2] != target.panel_width(DType.f32):
        return None
    codes, (outermost, _) = found.weights.codes, found.contraction.depth[0]
    is_integer = len(found.left) > 1
    # The loads that step by one along the outer loop. Integer codes step by a whole block.
    dense = found.left[1:] if is_integer else found.left
    inner = {found.contraction.columns, outermost}
    fits = (
        codes == Codes.for_product(target, codes.bits, is_integer)
        and found.left[0].dtype is (codes.activations if is_integer else DType.f32)
        and all(stride_along(offset_of(x), outermost) == 1 for x in dense)
        and found.weights.block % found.step == 0
        and all(inner.isdisjoint(index.axes) for index in found.weights.batch)
    )
    return found if fits else None


def _in_floats(body: te.Expr, axes: Loops) -> BlockedProduct | None:
    found = find_contraction(body, axes)
    match found:
        case Contraction(
            depth=((k, length),),
            left=te.Load() as left,
            right=te.Call("mul", (te.Cast(te.Call("sub", (code, zero))), scale)),
        ):
            j = found.columns.dim
            for weights in _candidates(code, zero, scale, length):
                step = min(weights.block or LONGEST_STEP, LONGEST_STEP)
                if weights.element(k.dim, j) is found.right and length % step == 0:
                    return BlockedProduct(found, weights, (left,), step)
            return None
        case _:
            return None


def _in_integers(body: te.Expr, axes: Loops) -> BlockedProduct | None:
    outer = next((node for node in body.walk() if isinstance(node, te.Reduce)), None)
    match outer and outer.element:
        case te.Call(
            "mul",
            (
                te.Cast(
                    te.Call(
                        "sub", (te.Reduce() as inner, te.Call("mul", (zero, te.Load() as sums)))
                    )
                ),
                te.Call("mul", (te.Load() as scales, scale)),
            ),
        ) if outer is not None:
            plain = te.cast(te.Reduce(outer.axis, outer.extent, "sum", inner), DType.f32)
        case _:
            return None
    found = find_contraction(body.replaced(outer, plain), axes)
    match found:
        case Contraction(depth=((_, steps), (member, length)), left=te.Cast(te.Load() as codes)):
            step, left = length.constant, Activations(codes, scales, sums)
            is_dense = offset_of(codes) == offset_of(scales) * length + member.dim
            if (
                step not in (8, 16, LONGEST_STEP)
                or not is_dense
                or offset_of(scales) != offset_of(sums)
            ):
                return None
            for weights in _candidates(found.right, zero, scale, steps * length):
                if integer_product(weights, left, found.depth, found.columns.dim) is outer:
                    return BlockedProduct(
                        replace(found, sum=outer), weights, (codes, scales, sums), step
                    )
            return None
        case _:
            return None


def _candidates(code: te.Expr, zero: te.Expr, scale: te.Expr, depth: Dim) -> list[BlockedWeights]:
    """Gives the weights that these parts may belong to. Writing the product again tells which."""
    words, zeros, scales = (
        next((node for node in part.walk() if isinstance(node, te.Packed)), None)
        for part in (code, zero, scale)
    )
    if words is None or scales is None or words.dtype not in _WORDS:
        return []
    if zero.dtype is not DType.i32 or not (zeros or isinstance(zero, te.Const)):
        return []
    matrix, points = te.source_of(words.load), te.source_of(zeros.load) if zeros else zero
    return [
        BlockedWeights(codes, block, matrix, points, te.source_of(scales.load), words.batch)
        for codes in (Codes(bits, words.dtype) for bits in CODE_BITS)
        if depth.constant and matrix.shape[-3] * codes.per_word == depth
        for block in (0, *BLOCKS)
    ]
