"""Finds and emits what only moves elements: reshapes, slices, concatenations and pads."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from xdsl.dialects import tensor
from xdsl.dialects.builtin import ArrayAttr, IntegerAttr, i64
from xdsl.ir import Block, Region, SSAValue

from anyshape.analysis.contraction import Loops
from anyshape.dialects import te
from anyshape.dialects.dim import Axis, Dim, Facts, at_most, maximum, minimum, product, total
from anyshape.dialects.dim.expr import operands_of
from anyshape.dialects.types import Dims, TensorType
from anyshape.lowering.linalg.builder import INDEX, Builder, static_sizes, upstream_type

_LONGEST_FIXED_PAD = 16


def reshaped(b: Builder, value: SSAValue, source: TensorType, target: TensorType) -> SSAValue:
    """Collapses each group of axes that changes, and expands it again."""
    if source.count == 0 or target.count == 0:
        return b.empty(target)
    merged, split = _groups(*([*map(b.facts.resolve, type.shape)] for type in (source, target)))
    if len(merged) < source.rank:
        if not merged:
            value = b.retyped(value, upstream_type(source.with_dims([1] * source.rank)))
        collapse = tensor.CollapseShapeOp(
            operands=[value],
            result_types=[upstream_type(_collapsed(source, merged))],
            properties={"reassociation": _reassociation(merged)},
        )
        value = b.emit(collapse, "collapsed")
    if len(split) == target.rank:
        return b.retyped(value, upstream_type(target))
    value = b.retyped(value, upstream_type(_collapsed(target, split)))
    shape = target.shape if split else (Dim.of(1),) * target.rank
    type = upstream_type(target.with_dims(shape))
    sizes, groups = b.dynamic_sizes(shape), _reassociation(split)
    value = b.emit(tensor.ExpandShapeOp(value, sizes, groups, type.get_shape(), type))
    return b.retyped(value, upstream_type(target))


def _groups(source: Sequence[Dim], target: Sequence[Dim]) -> tuple[list[range], list[range]]:
    """Cuts both shapes into as many runs of axes as possible, which pairwise hold the same."""
    if not source or not target:
        return [], []
    cuts = [(0, 0)]
    for i in range(1, len(source)):
        halves = product(source[:i]), product(source[i:])
        for j in range(cuts[-1][1] + 1, len(target)):
            if halves == (product(target[:j]), product(target[j:])):
                cuts.append((i, j))
                break
    cuts.append((len(source), len(target)))
    runs = [(range(i, end_i), range(j, end_j)) for (i, j), (end_i, end_j) in pairwise(cuts)]
    return [merged for merged, _ in runs], [split for _, split in runs]


def _collapsed(type: TensorType, groups: Sequence[range]) -> TensorType:
    return type.with_dims(product(type.shape[axis] for axis in group) for group in groups)


def _reassociation(groups: Sequence[range]) -> ArrayAttr[ArrayAttr[IntegerAttr]]:
    return ArrayAttr(ArrayAttr(IntegerAttr(axis, i64) for axis in group) for group in groups)


def sliced(b: Builder, value: SSAValue, stage: te.Tensor, load: te.Load) -> SSAValue | None:
    """`(i, j) -> %x[i, j * 2 + 1]` as a `tensor.extract_slice`, or as `%x` itself if it is all."""
    shape, type = te.source_of(load).shape, upstream_type(stage.type)
    if len(shape) != len(stage.shape):
        return None
    offsets, strides = list[Dim](), list[int]()
    for axis, index, size in zip(stage.axes, load.indices, shape, strict=True):
        line = index.linear_in(axis)
        if line is None or (line[0].constant or 0) <= 0 or line[1].axes:
            return None
        # Only an empty slice can start outside.
        offsets.append(_clamped(b.facts, line[1], size))
        strides.append(line[0].offset)
    starts_at_0 = all(offset == 0 for offset in offsets) and set(strides) <= {1}
    if starts_at_0 and all(map(b.are_equal, shape, stage.shape)):
        return b.retyped(value, type)
    starts, sizes = ([*map(b.fixed_or_size, dims)] for dims in (offsets, stage.shape))
    return b.emit(tensor.ExtractSliceOp(value, starts, sizes, strides, type))


def _clamped(facts: Facts, offset: Dim, size: Dim) -> Dim:
    offset = offset if facts.proves(at_most(0, offset)) else maximum(offset, 0)
    return offset if facts.proves(at_most(offset, size)) else minimum(offset, size)


def pieces_of(facts: Facts, stage: te.Tensor) -> tuple[int, list[te.Tensor]] | None:
    """The axis and the operands of a concatenation: `when(n <= i, %b[i - n], %a[i])`."""
    match stage.body:
        case te.When(condition, then, otherwise) if condition.relation == "<=":
            margin = condition.rhs - condition.lhs
        case _:
            return None
    if len(margin.axes) != 1:
        return None
    (axis,) = margin.axes
    start, position = axis.dim - margin, stage.axes.index(axis)
    rest = stage.shape[position] - start
    if start.axes or not all(facts.proves(at_most(0, length)) for length in (start, rest)):
        return None
    pieces: list[te.Tensor] = []
    for length, body in ((start, otherwise), (rest, then.substitute({axis: axis.dim + start}))):
        shape = (*stage.shape[:position], length, *stage.shape[position + 1 :])
        piece = replace(stage, type=stage.type.with_dims(shape), name="piece", body=body)
        inner = pieces_of(facts, piece)
        pieces += inner[1] if inner and inner[0] == position else [piece]
    return position, pieces


@dataclass(frozen=True)
class Padding:
    """A read whose conditions only keep it inside its tensor, and give a constant outside."""

    load: te.Load
    fill: te.Const
    low: Dims
    high: Dims

    @property
    def type(self) -> TensorType:
        source = te.source_of(self.load).type
        return source.with_dims(map(total, zip(self.low, source.shape, self.high, strict=True)))

    def emit(self, b: Builder, value: SSAValue) -> SSAValue:
        block = Block(arg_types=[INDEX] * len(self.low))
        block.add_op(tensor.YieldOp(b.constant(self.fill.value, self.fill.dtype)))
        dynamic = b.dynamic_sizes(self.low), b.dynamic_sizes(self.high)
        fixed = static_sizes(self.low), static_sizes(self.high)
        op = tensor.PadOp(value, *dynamic, Region(block), *fixed, upstream_type(self.type))
        return b.emit(op, "padded")


def padding_of(facts: Facts, when: te.When, loops: Loops) -> Padding | None:
    """`when(1 <= i + k, %x[i + k - 1], 0.0)` reads `%x` with one zero before it."""
    node, fill, margins = when, when.otherwise, set[Dim]()
    while isinstance(node, te.When) and node.otherwise is fill and node.condition.relation == "<=":
        margins.update(operands_of("min", [node.condition.rhs - node.condition.lhs]))
        node = node.then
    if not isinstance(fill, te.Const):
        return None
    if isinstance(node, te.Cast) and fill is te.const(0, fill.dtype):
        node, fill = node.value, te.const(0, node.value.dtype)
    if not isinstance(node, te.Load) or not when.axes <= dict(loops).keys():
        return None
    inside = facts
    for axis, extent in loops:
        inside = inside.inside(axis, extent)
    first = {axis: Dim.of(0) for axis, _ in loops}
    last = {axis: extent - 1 for axis, extent in loops}
    low, high = list[Dim](), list[Dim]()
    for index, size in zip(node.indices, te.source_of(node).shape, strict=True):
        start, ends = index.substitute(first), (index, size - 1 - index)
        if not all(end in margins or inside.proves(at_most(0, end)) for end in ends):
            return None
        if not margins.isdisjoint(ends) and not is_window(index - start):
            return None
        low.append(_pad(facts, -start) if ends[0] in margins else Dim.of(0))
        high.append(_pad(facts, -ends[1].substitute(last)) if ends[1] in margins else Dim.of(0))
        margins.difference_update(ends)
    return None if margins else Padding(node, fill, tuple(low), tuple(high))


def _pad(facts: Facts, overhang: Dim) -> Dim:
    """A pad that is long enough. What a stride skips does no harm, so a fixed one is preferred."""
    lengths = range(_LONGEST_FIXED_PAD) if overhang.constant is None else ()
    fixed = next((n for n in lengths if facts.proves(at_most(overhang, n))), None)
    return maximum(overhang, 0) if fixed is None else Dim.of(fixed)


def is_window(index: Dim) -> bool:
    """Whether it is a sum of axes with positive factors, such as `i * 2 + k`."""
    return all(
        len(monomial) == 1 and isinstance(monomial[0], Axis) and factor > 0
        for monomial, factor in index.terms.items()
    )
