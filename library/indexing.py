"""Functions that read or write at the positions that a tensor lists."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from xdsl.dialects.builtin import StringAttr
from xdsl.utils.exceptions import VerifyException

from anyshape.dialects import relax, te
from anyshape.dialects.dim import Dim, at_most, equal, format_dims, maximum
from anyshape.dialects.dtypes import DType
from anyshape.dialects.relax.rules import normalized_axis
from anyshape.dialects.relax.tensor_op import broadcast_indices
from anyshape.dialects.te import call, lookups
from anyshape.dialects.types import TensorType
from anyshape.library.broadcasting import (
    broadcast_reader,
    broadcast_readers,
    checked_shape,
    pointwise,
    resolved,
)
from anyshape.library.builder import build
from anyshape.library.checks import known_rank, one_of, shaped
from anyshape.library.manipulation import permute_dims
from anyshape.library.scalars import between, gathered
from anyshape.library.value import BEYOND_ANY_SIZE, Value

_ON_BOOLEANS = {"sum": "any", "prod": "all"}
_HALF_WORD = 32


def take(x: Value, indices: Value, axis: int = 0) -> Value:
    """Gives the slices of `x` at `indices` along an axis. A negative index counts from the end."""
    return build.apply(relax.GatherOp, x, indices, axis=axis)


def embedding(table: Value, ids: Value) -> Value:
    """Gives the rows of a matrix at `ids`. Unlike in `take`, a negative one is out of range."""
    rows, listed = shaped("the table", table, [None, None]), build.tensor(ids)

    def element(*at: Dim) -> te.Expr:
        return lookups.take(rows, [listed[at[:-1]], at[-1]])

    return build.compute("embedding", te.compute([*listed.shape, rows.shape[1]], element))


def take_along_axis(x: Value, indices: Value, axis: int = 0) -> Value:
    """Gives one element of `x` along `axis` for each of `indices`. No axis is broadcast."""
    return build.apply(relax.GatherAlongOp, x, indices, axis=axis)


def take_along_axis_broadcast(x: Value, indices: Value, axis: int) -> Value:
    """Like `take_along_axis`, but the other axes broadcast, as in NumPy."""
    source, listed = build.tensor(x), build.tensor(indices)
    others = (*source.shape[:axis], Dim.of(1), *source.shape[axis + 1 :])
    shape = checked_shape(lambda rules: rules.broadcast(others, listed.shape))

    def element(*at: Dim) -> te.Expr:
        position: list[lookups.Position] = [*broadcast_indices(resolved(others), shape, at)]
        position[axis] = listed[broadcast_indices(resolved(listed.shape), shape, at)]
        return lookups.take(source, position, wraps=True)

    return build.compute("take", te.compute(shape, element))


def index(x: Value, indices: Mapping[int, Value], first: int) -> Value:
    """Indexes some axes at once, as NumPy does. The indices' common axes start at `first`."""
    others = [axis for axis in range(len(x.shape)) if axis not in indices]
    if len(indices) == 1:
        ((axis, listed),) = indices.items()
        return take(permute_dims(x, [*others[:first], axis, *others[first:]]), listed, first)
    common, readers = broadcast_readers(*indices.values())
    source, end = build.tensor(x), first + len(common)

    def element(*at: Dim) -> te.Expr:
        positions = dict[int, lookups.Position](zip(others, at[:first] + at[end:], strict=True))
        for axis, read in zip(indices, readers, strict=True):
            positions[axis] = read(at[first:end])
        return lookups.take(source, [positions[axis] for axis in sorted(positions)], wraps=True)

    sizes = [source.shape[axis] for axis in others]
    return build.compute("gather", te.compute([*sizes[:first], *common, *sizes[first:]], element))


def repeat(x: Value, counts: Value, axis: int) -> Value:
    """Repeats each slice along an axis as often as a vector of i64s says, which may broadcast."""
    size = x.shape[axis]
    count = broadcast_reader("the repeats", counts, [size])

    def is_sound(i: Dim) -> te.Expr:
        """With this cap, no sum of counts overflows."""
        return between(count([i]), 0, te.Index(Dim.of(BEYOND_ANY_SIZE) // maximum(size, 1)))

    def total() -> te.Expr:
        counted = te.reduce("sum", [size], lambda *at: count(at))
        return call("select", te.reduce("all", [size], is_sound), counted, -1)

    summed = build.compute("total", te.compute([], total))
    build.require_true(summed >= 0, "a number of repeats is negative, or too large")
    routine = te.Routine("repeat")
    sources = routine.array("sources", TensorType.of(summed.dims("the total", False), DType.i64))
    end = routine.scalar("end")
    with routine.loop(size) as (i,), routine.count_to(count([i])):
        sources[end.value] = te.Index(i)
        end.value += 1
    return take(x, build.run(routine)[0], axis)


def gather_nd(x: Value, indices: Value, batches: int = 0, result_rank: int | None = None) -> Value:
    """Gives the slice of `x` that each row of `indices` names, behind `batches` shared axes.

    `result_rank` is needed only if the rows have no fixed length.
    """
    reason = f"cannot index {format_dims(x.shape)} by {format_dims(indices.shape)}"
    if not 0 <= batches < min(len(x.shape), len(indices.shape)):
        raise VerifyException(f"{reason} with {batches} batch axes")
    depth = build.facts.resolve(indices.shape[-1]).constant
    if depth is None:
        depth = len(x.shape) + len(indices.shape) - 1 - batches - known_rank(result_rank)
    if not 1 <= depth <= len(x.shape) - batches:
        raise VerifyException(reason)
    for a, b in ((indices.shape[-1], depth), *zip(x.shape[:batches], indices.shape, strict=False)):
        build.require(equal(a, b), reason)
    source, listed = build.tensor(x), build.tensor(indices)
    entries = listed.shape[:-1]

    def element(*at: Dim) -> te.Expr:
        entry, rest = at[: len(entries)], at[len(entries) :]
        corner = (listed[*entry, axis] for axis in range(depth))
        return lookups.take(source, (*entry[:batches], *corner, *rest), wraps=True)

    shape = (*entries, *source.shape[batches + depth :])
    return build.compute("gather_nd", te.compute(shape, element))


def scatter(
    x: Value, indices: Value, updates: Value, axis: int | None = None, reducer: str | None = None
) -> Value:
    """Writes `updates` where `take_along_axis` would read, or with no `axis`, `gather_nd`.

    With a `reducer` they are combined with what is there, by "sum", "prod", "max", "min" or "mean".
    """
    if reducer == "mean":
        return _mean(x, updates, lambda into, new: scatter(into, indices, new, axis, "sum"))
    if reducer and x.dtype is DType.i1:
        reducer = _ON_BOOLEANS.get(reducer, reducer)
    kind = relax.ScatterOp if axis is None else relax.ScatterAlongOp
    combine = StringAttr(reducer) if reducer else None
    return build.apply(kind, x, indices, updates, axis=axis, reducer=combine)


def _mean(x: Value, updates: Value, add: Callable[[Value, Value], Value]) -> Value:
    """Averages each element with its updates. An integer mean is exact, and is rounded down."""
    if x.dtype is DType.i1:
        raise VerifyException("booleans have no mean")
    if x.dtype is not updates.dtype:
        raise VerifyException(f"cannot mix {x.dtype} and {updates.dtype}")
    wide = DType.f64 if x.dtype.is_float else DType.ui64 if x.dtype.kind == "u" else DType.i64

    def sums(term: Callable[[te.Expr], te.Expr]) -> Value:
        return add(*(pointwise("terms", term, build.cast(part, wide)) for part in (x, updates)))

    def exact_mean(high: te.Expr, low: te.Expr, count: te.Expr) -> te.Expr:
        carried = _modulo(high, count)
        upper = call("shl", (high - carried) / count, _HALF_WORD)
        return te.cast(upper + (call("shl", carried, _HALF_WORD) + low) / count, x.dtype)

    counts = sums(lambda _: te.const(1, wide))
    if x.dtype.is_float:
        return build.cast(sums(lambda term: term) / counts, x.dtype)
    # The halves of 64-bit integers are summed apart, so that nothing overflows.
    highs = sums(lambda term: call("shr", term, _HALF_WORD))
    lows = sums(lambda term: call("and", term, 2**_HALF_WORD - 1))
    return pointwise("mean", exact_mean, highs, lows, counts)


def update_cache(
    cache: Value, written: Value, offsets: Value | None = None, axis: int = -2, mode: str = "linear"
) -> Value:
    """Writes each item of a batch into `cache` along `axis`, from that item's offset or from 0."""
    axis = normalized_axis(axis, len(cache.shape))
    one_of("mode", mode, ("linear", "circular"))
    if axis == 0:
        raise VerifyException("the axis cannot be the batch's")
    reason = f"cannot write {written.type} into {cache.type}"
    if len(written.shape) != len(cache.shape) or written.dtype is not cache.dtype:
        raise VerifyException(reason)
    for other, sizes in enumerate(zip(written.shape, cache.shape, strict=True)):
        build.require(at_most(*sizes) if other == axis else equal(*sizes), reason)
    starts = offsets and shaped("write_indices", build.cast(offsets, DType.i64), cache.shape[:1])
    past, update = build.tensor(cache), build.tensor(written)
    room, length = past.shape[axis], update.shape[axis]

    def element(*at: Dim) -> te.Expr:
        def updated(position: Dim) -> te.Expr:
            new = update[*at[:axis], position, *at[axis + 1 :]]
            return te.When(at_most(position + 1, length), new, past[at])

        def updated_from(start: Dim) -> te.Expr:
            return te.When(at_most(start, at[axis]), updated(at[axis] - start), past[at])

        if starts is None:
            return updated(at[axis])
        if mode == "circular":
            position = _modulo(te.Index(at[axis]) - starts[at[0]], te.Index(room))
            return gathered("k", position, room, updated)
        return gathered("k", starts[at[0]], room - length + 1, updated_from)

    return build.compute("update_cache", te.compute(past.shape, element))


def reverse_sequences(x: Value, lengths: Value, batch_axis: int = 1, time_axis: int = 0) -> Value:
    """Reverses the start of each item of a batch, up to that item's length."""
    if {batch_axis, time_axis} != {0, 1} or len(x.shape) < 2:
        raise VerifyException("the batch and time axes must be the input's first two")
    ends = shaped("sequence_lens", build.cast(lengths, DType.i64), [x.shape[batch_axis]])
    source = build.tensor(x)

    def element(*at: Dim) -> te.Expr:
        def reversed_up_to(length: Dim) -> te.Expr:
            mirrored = source[*at[:time_axis], length - 1 - at[time_axis], *at[time_axis + 1 :]]
            return te.When(at_most(at[time_axis] + 1, length), mirrored, source[at])

        return gathered("k", ends[at[batch_axis]], source.shape[time_axis] + 1, reversed_up_to)

    return build.compute("reverse_sequences", te.compute(source.shape, element))


def _modulo(a: te.Expr, positive: te.Expr) -> te.Expr:
    remainder = call("rem", a, positive)
    return call("select", call("lt", remainder, 0), remainder + positive, remainder)
