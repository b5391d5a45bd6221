"""Functions that rearrange, repeat and join tensors."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

from xdsl.utils.exceptions import VerifyException

from anyshape.dialects import relax, te
from anyshape.dialects.dim import Dim, DimSpec, equal, format_dims, product, total
from anyshape.dialects.relax.rules import normalized_axes, normalized_axis
from anyshape.dialects.types import check_rank
from anyshape.library.axes import Integers, as_vector, roles, with_ones, without
from anyshape.library.broadcasting import resolved
from anyshape.library.builder import build
from anyshape.library.checks import known_rank
from anyshape.library.control import OpenRankError
from anyshape.library.evaluation.elements import is_equal
from anyshape.library.value import Value, fixed


def as_matrix(x: Value, axis: int = 1) -> Value:
    """Merges the axes ahead of `axis` into rows, and the others into columns."""
    axis = axis if axis == len(x.shape) else normalized_axis(axis, len(x.shape))
    return build.reshape(x, [product(x.shape[:axis]), product(x.shape[axis:])])


def expand_dims(x: Value, axes: Integers, *, result_rank: int | None = None) -> Value:
    """Adds axes of size 1 at `axes` of the result, whose rank is needed if their count is open."""
    axes = as_vector(axes)
    count = axes.type.count.constant
    check_rank(rank := known_rank(result_rank) if count is None else len(x.shape) + count)
    build.require(equal(axes.type.count, rank - len(x.shape)), f"the result has {rank} axes")
    marks, sizes = roles(axes, rank), iter(x.shape)
    if fixed(marks) is None:
        return build.reshape(x, with_ones(x.shape, marks))
    return build.reshape(x, [mark if mark == 1 else next(sizes) for mark in marks])


def squeeze(x: Value, axes: Integers, *, result_rank: int | None = None) -> Value:
    """Drops `axes`, whose sizes must be 1. The result's rank is needed if their count is open."""
    axes = as_vector(axes)
    marks, count = roles(axes, len(x.shape)), axes.type.count.constant
    for axis, (mark, size) in enumerate(zip(marks, x.shape, strict=True)):
        reason = f"cannot squeeze axis {axis} of {format_dims(x.shape)}"
        build.require(equal(mark * size, mark), reason)
    rank = result_rank if count is None else len(x.shape) - count
    return build.reshape(x, without(x.shape, marks, rank))


def squeeze_all(x: Value, *, likely_rank: int | None = None) -> Value:
    """Drops each size that is 1. Where only the call tells, each rank is a case of a fork."""

    def is_one(size: Dim) -> Dim:
        facts = build.facts
        return facts.resolve(is_equal(facts, facts.resolve(size), Dim.of(1)))

    marks = [is_one(size) for size in x.shape]
    lowest, highest = marks.count(Dim.of(0)), len(marks) - marks.count(Dim.of(1))
    if lowest == highest:
        return build.reshape(x, without(x.shape, marks, lowest))

    def at_rank(rank: int) -> list[Value]:
        reason = f"squeezing {format_dims(x.shape)} must leave {rank} axes"
        if rank == lowest:
            for size, mark in zip(x.shape, marks, strict=True):
                if mark.constant is None:
                    build.require(equal(size, 1), reason)
        settled = {lowest: Dim.of(1), highest: Dim.of(0)}.get(rank)
        known = [
            mark if settled is None or mark.constant is not None else settled for mark in marks
        ]
        sizes = without(x.shape, known, rank)
        for size in sizes:
            # Saying so decides a later squeeze of the same sizes.
            build.require(equal(is_one(size), 0), reason)
        return [build.reshape(x, sizes)]

    # Equal sizes go together, so some ranks cannot come about.
    ranks = {highest}
    for count in Counter(mark for mark in marks if mark.constant is None).values():
        ranks |= {rank - count for rank in ranks}
    likeliest_first = sorted(ranks, key=lambda rank: (rank != likely_rank, -rank))
    raise OpenRankError(len(marks) - total(marks), likeliest_first, at_rank)


def permute_dims(x: Value, axes: Sequence[int]) -> Value:
    """Puts the axes of `x` in the order of `axes`."""
    return build.apply(relax.TransposeOp, x, axes=list(axes))


def moveaxis(x: Value, sources: Sequence[int], destinations: Sequence[int]) -> Value:
    """Moves the axes `sources` to `destinations`, and leaves the others in their order."""
    if len(sources) != len(destinations):
        raise VerifyException(f"cannot move {len(sources)} axes to {len(destinations)} positions")
    order = [axis for axis in range(len(x.shape)) if axis not in sources]
    for destination, source in sorted(zip(destinations, sources, strict=True)):
        order.insert(destination, source)
    return permute_dims(x, order)


def broadcast_to(x: Value, shape: Sequence[DimSpec]) -> Value:
    """Broadcasts `x` to exactly `shape`, whereas `expand` would also broadcast a 1 in `shape`."""
    reason = f"cannot broadcast {format_dims(x.shape)} to {format_dims(shape)}"
    if len(x.shape) > len(shape):
        raise VerifyException(reason)
    expanded = build.expand(x, shape)
    for actual, wanted in zip(expanded.shape, shape, strict=True):
        build.require(equal(actual, wanted), reason)
    return build.reshape(expanded, shape)


def flip(x: Value, axes: Sequence[int]) -> Value:
    """Reverses `x` along `axes`."""
    axes = normalized_axes(axes, len(x.shape))
    ranges = {axis: (x.shape[axis] - 1, -1, -1) for axis in axes if x.shape[axis] != 0}
    return build.slices(x, ranges) if ranges else x


def roll(x: Value, shifts: Mapping[int, Dim]) -> Value:
    """Shifts each of some axes. What leaves at one end comes in at the other."""
    # A shift may be large enough for an index to overflow.
    return build.compute("roll", _wrapped(x, x.shape, shifts), checked=True)


def _wrapped(x: Value, shape: Sequence[Dim], shifts: Mapping[int, Dim]) -> te.Tensor:
    """Reads `x` as if it repeated along the shifted axes. `shape` may have more axes."""
    source = build.tensor(x)

    def element(*at: Dim) -> te.Expr:
        indices = list(at[len(at) - len(x.shape) :])
        for axis, shift in shifts.items():
            if source.shape[axis] != 0:  # An empty axis is never read.
                indices[axis] = (indices[axis] - shift) % source.shape[axis]
        return source[indices]

    return te.compute(resolved(shape), element)


def depth_to_space(x: Value, block: int, *, depth_first: bool = True) -> Value:
    """Spreads the channels of `[n, c, h, w]` over square blocks of pixels.

    The channels are `[depth, block, block]`, or without `depth_first` `[block, block, depth]`.
    """
    n, c, h, w = _image_shape(x, block)
    build.require(equal(c % block**2, 0), f"{c} channels do not divide into blocks of {block**2}")
    depth = c // block**2
    split = [depth, block, block] if depth_first else [block, block, depth]
    order = [0, 1, 4, 2, 5, 3] if depth_first else [0, 3, 4, 1, 5, 2]
    x = permute_dims(build.reshape(x, [n, *split, h, w]), order)
    return build.reshape(x, [n, depth, h * block, w * block])


def space_to_depth(x: Value, block: int, *, depth_first: bool = True) -> Value:
    """Undoes `depth_to_space`."""
    n, c, h, w = _image_shape(x, block)
    for size in (h, w):
        build.require(equal(size % block, 0), f"{size} does not divide into blocks of {block}")
    x = build.reshape(x, [n, c, h // block, block, w // block, block])
    x = permute_dims(x, [0, 1, 3, 5, 2, 4] if depth_first else [0, 3, 5, 1, 2, 4])
    return build.reshape(x, [n, c * block**2, h // block, w // block])


def _image_shape(x: Value, block: int) -> tuple[Dim, ...]:
    if len(x.shape) != 4 or block < 1:
        raise VerifyException("takes a tensor of rank 4 and a positive blocksize")
    return x.shape


def tile(x: Value, repetitions: Sequence[DimSpec]) -> Value:
    """Repeats `x` along each axis. As in NumPy, the shorter of the two gets leading 1s."""
    rank = max(len(x.shape), len(repetitions))
    sizes = [*[Dim.of(1)] * (rank - len(x.shape)), *x.shape]
    counts = [*[1] * (rank - len(repetitions)), *map(Dim.of, repetitions)]
    pairs = list(zip(counts, sizes, strict=True))
    shape = [n * count for count, n in pairs]
    if shape == list(x.shape) and build.folds:
        return x
    if x.is_opaque or not build.folds:
        own = enumerate(counts[rank - len(x.shape) :])
        shifts = {axis: Dim.of(0) for axis, count in own if count != 1}
        return build.compute("tile", _wrapped(x, shape, shifts))
    # These ops are evaluated, so that sizes stay symbolic.
    once = [size for count, n in pairs for size in ([n] if count == 1 else [1, n])]
    repeated = [size for count, n in pairs for size in ([n] if count == 1 else [count, n])]
    tiles = build.expand(build.reshape(x, once), repeated)
    return build.reshape(tiles, shape)


def concat(parts: Sequence[Value], axis: int = 0) -> Value:
    """Joins tensors along an axis."""
    if not parts:
        raise VerifyException("there are no tensors to join")
    first, axis = parts[0], normalized_axis(axis, len(parts[0].shape))
    # A part of this type adds no elements, and leaving it out skips no check.
    empty = first.type.with_dims([*first.shape[:axis], 0, *first.shape[axis + 1 :]])
    rest = [x for x in parts[1:] if x.type != empty]
    return build.apply(relax.ConcatOp, first, *rest, axis=axis)


def stack(parts: Sequence[Value], axis: int = 0) -> Value:
    """Joins tensors of one shape along a new axis."""
    return concat([expand_dims(x, [axis]) for x in parts], axis)
