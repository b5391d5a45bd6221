"""Sequences of tensors. A negative position counts from the end, and each one is checked."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import TypeAlias

from xdsl.utils.exceptions import VerifyException

from anyshape.dialects import relax
from anyshape.dialects.dim import UNKNOWN, Dim, at_most, ceil_div, equal, minimum
from anyshape.dialects.dtypes import DType
from anyshape.dialects.relax.rules import normalized_axis
from anyshape.library import manipulation, reductions, slicing
from anyshape.library.builder import build
from anyshape.library.checks import one_number, require_shape
from anyshape.library.containers.buffered import Buffered, Elements, merged
from anyshape.library.control import choose, loop
from anyshape.library.evaluation.elements import is_less
from anyshape.library.scans import cumulative
from anyshape.library.value import Value

_MOST_LISTED = 64
"""A split into more parts than this is not worth an op for each."""


@dataclass(frozen=True, eq=False)
class Listed:
    """A sequence whose elements are each a value of the function."""

    tensors: tuple[Value, ...]
    elements: Elements

    @staticmethod
    def of(tensors: Sequence[Value], dtype: DType = DType.f32) -> Listed:
        """`dtype` is for an empty one."""
        elements = reduce(Elements.joined, map(Elements.of, tensors), Elements(dtype))
        return Listed(tuple(tensors), elements)

    @property
    def length(self) -> Dim:
        return Dim.of(len(self.tensors))

    def at(self, position: Dim) -> Value:
        if len(self.elements.shapes) != 1 and position.constant is None:
            return self.buffered().at(position)
        return self._among(range(len(self.tensors)), position)

    def _among(self, options: range, position: Dim) -> Value:
        """Searches by halves, which copies no element."""
        if position.constant is not None:
            return self.tensors[position.constant]
        if len(options) == 1:
            return self.tensors[options[0]]
        low, high = options[: len(options) // 2], options[len(options) // 2 :]
        is_low = Value.of_sizes(is_less(build.facts, position, Dim.of(high[0])), DType.i1)
        return choose(
            is_low, lambda: [self._among(low, position)], lambda: [self._among(high, position)]
        )[0]

    def buffered(self) -> Buffered:
        return Buffered.of(self.tensors, self.elements)


@dataclass(frozen=True, eq=False)
class Parts:
    """The parts of a tensor along an axis. None is cut out until it is asked for."""

    whole: Value
    axis: int
    length: Dim
    cuts: Dim | tuple[Value, Value]
    """The size of all parts but the last, or else the starts and the sizes as vectors."""
    keepdims: bool = True

    @property
    def elements(self) -> Elements:
        size, extent = UNKNOWN, self.whole.shape[self.axis]
        if isinstance(self.cuts, Dim) and build.facts.proves(equal(extent % self.cuts, 0)):
            size = self.cuts
        before, after = self.whole.shape[: self.axis], self.whole.shape[self.axis + 1 :]
        shape = (*before, size, *after) if self.keepdims else (*before, *after)
        return Elements(self.whole.dtype, (shape,))

    def at(self, position: Dim) -> Value:
        if not self.keepdims:
            return slicing.row(self.whole, self.axis, position)
        if isinstance(self.cuts, Dim):
            start, size = position * self.cuts, self.elements.shapes[0][self.axis]
            if size == UNKNOWN:
                size = build.facts.simplify(minimum(self.cuts, self.whole.shape[self.axis] - start))
        else:
            both = manipulation.stack([slicing.row(x, 0, position) for x in self.cuts])
            start, size = both.dims("a part's bounds", signed=False)
        return build.window(self.whole, self.axis, start, size)

    def buffered(self) -> Buffered:
        elements = self.elements

        def append(position: Dim, state: list[Value]) -> tuple[list[Value], list[Value]]:
            so_far = Buffered.from_tensors(iter(state), elements)
            return so_far.appended(self.at(position)).tensors(), []

        state, _ = loop(self.length, Buffered.of([], elements).tensors(), append, has_rows=False)
        return Buffered.from_tensors(iter(state), elements)


TensorSequence: TypeAlias = Listed | Parts | Buffered


def unstack(x: Value, axis: int = 0) -> TensorSequence:
    """Gives the slices of `x` along an axis, which they lack."""
    axis = normalized_axis(axis, len(x.shape))
    return Parts(x, axis, x.shape[axis], Dim.of(1), keepdims=False)


def split_evenly(x: Value, size: Dim, axis: int = 0) -> TensorSequence:
    """Cuts `x` into parts of `size` along an axis. The last one may be shorter."""
    axis = normalized_axis(axis, len(x.shape))
    build.require(at_most(1, size), "the size of a part must be positive")
    return Parts(x, axis, ceil_div(x.shape[axis], size), size)


def split(x: Value, sizes: Value, axis: int = 0) -> TensorSequence:
    """Cuts `x` along an axis, into parts of the `sizes` in a vector of any length."""
    axis = normalized_axis(axis, len(x.shape))
    require_shape("the list of sizes", sizes, [None])
    (count,), extent = sizes.shape, x.shape[axis]
    reason = "the sizes of the parts must not be negative, and must add up to that of the axis"
    if (size := _repeated_number(sizes)) > 0:
        build.require(equal(count * size, extent), reason)
        return Parts(x, axis, count, Dim.of(size))
    if sizes.is_known and 0 < (count.constant or 0) <= _MOST_LISTED:
        return Listed.of(slicing.split(x, sizes.dims("a part's size", signed=False), axis))
    sizes = build.cast(sizes, DType.i64)
    # Each size is bounded too, or else their sum could wrap around to the right one.
    is_bounded = reductions.reduce("all", (sizes >= 0) & (sizes <= extent), [0])
    adds_up = build.elementwise("eq", reductions.reduce("sum", sizes, [0]), extent)
    build.require_true(is_bounded & adds_up, reason)
    return Parts(x, axis, count, (cumulative("sum", sizes, 0, exclusive=True), sizes))


def _repeated_number(sizes: Value) -> int:
    """Finds the constant of which a vector is full, or gives 0. torch cuts rows apart with ones."""
    array = sizes.array
    if sizes.ssa is not None and isinstance(fill := sizes.ssa.owner, relax.ExpandOp):
        source = fill.inputs[0].owner
        if isinstance(source, relax.ConstantOp) and isinstance(source.value, relax.BytesAttr):
            array = Value(source.result.type, constant=source.value).array
    numbers = set[int]() if array is None else set(array.ravel().tolist())
    return numbers.pop() if len(numbers) == 1 else 0


def at(sequence: TensorSequence, position: Value) -> Value:
    return sequence.at(_from_start(sequence, position, sequence.length - 1))


def insert(sequence: TensorSequence, x: Value, position: Value | None = None) -> TensorSequence:
    """Puts `x` ahead of the element at `position`, or by default at the end."""
    end = sequence.length
    first = end if position is None else _from_start(sequence, position, end)
    if (tensors := listed(sequence)) is not None and first.constant is not None:
        return Listed.of([*tensors[: first.constant], x, *tensors[first.constant :]])
    buffered = sequence.buffered()
    return buffered.appended(x) if first == end else buffered.spliced(first, first, [x])


def erase(sequence: TensorSequence, position: Value | None = None) -> TensorSequence:
    """Drops the element at `position`, or by default the last."""
    last = sequence.length - 1
    require_not_empty(sequence)
    first = last if position is None else _from_start(sequence, position, last)
    if (tensors := listed(sequence)) is not None and first.constant is not None:
        kept = [*tensors[: first.constant], *tensors[first.constant + 1 :]]
        return Listed.of(kept, sequence.elements.dtype)
    buffered = sequence.buffered()
    return buffered.without_last() if first == last else buffered.spliced(first, first + 1, [])


def concat(sequence: TensorSequence, axis: int = 0, *, new_axis: bool = False) -> Value:
    """Joins the elements along one of their axes, or stacks them along a new one."""
    require_not_empty(sequence)
    if isinstance(sequence, Parts):
        whole = sequence.whole
        if not sequence.keepdims:
            return merged(manipulation.moveaxis(whole, [sequence.axis], [0]), axis, new_axis)
        if not new_axis and normalized_axis(axis, len(whole.shape)) == sequence.axis:
            return whole
    if (tensors := listed(sequence)) is not None:
        return (manipulation.stack if new_axis else manipulation.concat)(tensors, axis)
    return sequence.buffered().concatenated(axis, new_axis)


def listed(sequence: TensorSequence) -> Sequence[Value] | None:
    """Gives the elements, if they can be had one by one before the call."""
    if isinstance(sequence, Listed):
        return sequence.tensors
    count = sequence.length.constant
    if isinstance(sequence, Buffered) or count is None or count > _MOST_LISTED:
        return None
    return [sequence.at(Dim.of(position)) for position in range(count)]


def require_not_empty(sequence: TensorSequence) -> None:
    if not sequence.elements.shapes:
        raise VerifyException("the sequence is empty")
    build.require(at_most(1, sequence.length), "the sequence is empty")


def _from_start(sequence: TensorSequence, position: Value, last: Dim) -> Dim:
    length, given = sequence.length, one_number("the position", position, signed=True)
    reason = "the position is out of range for the sequence"
    build.require(at_most(-length, given), reason)
    build.require(at_most(given, last), reason)
    if build.facts.proves(at_most(0, given)):
        return given
    if build.facts.proves(at_most(given, -1)):
        return length + given
    return build.named([given + length * is_less(build.facts, given, Dim.of(0))])[0]
