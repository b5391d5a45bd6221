"""Ops that take parts of a tensor, or join and repeat tensors."""

from __future__ import annotations

from itertools import accumulate

from xdsl.utils.exceptions import VerifyException

from anyshape.dialects import relax, te
from anyshape.dialects.dim import Dim, DimsAttr, Facts, at_most, ceil_div, equal, maximum, total
from anyshape.dialects.dtypes import DType
from anyshape.dialects.relax.rules import normalized_axes, normalized_axis
from anyshape.frontend.onnx.node import Node, converts
from anyshape.library.axes import spread
from anyshape.library.builder import build
from anyshape.library.evaluation.elements import is_less
from anyshape.library.value import BEYOND_ANY_SIZE, Value, scalar, vector

_MALFORMED = "each axis needs a start, an end and a step that is not 0"


@converts("Expand", since=8)
def _expand(node: Node) -> Value:
    x, shape = node.inputs
    return build.expand(x, node.one_for_each_axis(shape).dims("the shape", signed=False))


@converts("Tile", since=6)
def _tile(node: Node) -> Value:
    (x, repeats) = node.inputs
    counts = build.reshape(repeats, [len(x.shape)]).dims("the repeats", signed=False)
    pairs = list(zip(counts, x.shape, strict=True))
    once = [size for count, n in pairs for size in ([n] if count == 1 else [1, n])]
    repeated = [size for count, n in pairs for size in ([n] if count == 1 else [count, n])]
    tiles = build.expand(build.reshape(x, once), repeated)
    return build.reshape(tiles, [count * n for count, n in pairs])


@converts("Concat", since=4)
def _concat(node: Node) -> Value:
    first, axis = node.inputs[0], node.attributes["axis"]
    axis = normalized_axis(axis, len(first.shape))

    def is_redundant(x: Value) -> bool:
        """Whether it adds no elements, and leaving it out skips no check."""
        empty = first.type.with_dims([*first.shape[:axis], 0, *first.shape[axis + 1 :]])
        return x.type == empty

    rest = [x for x in node.inputs[1:] if not is_redundant(x)]
    return build.apply(relax.ConcatOp, first, *rest, axis=axis) if rest else first


@converts("Split", since=2)
def _split(node: Node) -> list[Value]:
    x, count = node.inputs[0], len(node.wanted)
    axis = normalized_axis(node.attributes.get("axis", 0), len(x.shape))
    size, listed = x.shape[axis], node.list_input("split", 1)
    reason = f"cannot split {size} elements into these {count} parts"
    if listed is not None and listed.type.count != 0:
        lengths = build.reshape(listed, [count]).dims("the lengths", signed=False)
        build.require(equal(total(lengths), size), reason)
    elif "num_outputs" in node.attributes:
        if node.attributes["num_outputs"] != count:
            raise VerifyException(f"num_outputs is not {count}, the number of outputs")
        part = ceil_div(size, count)
        lengths = [*[part] * (count - 1), size - part * (count - 1)]
        build.require(at_most(0, lengths[-1]), reason)
    else:
        build.require(equal(size % count, 0), reason)
        lengths = [size // count] * count
    starts = accumulate(lengths, initial=Dim.of(0))
    return [build.window(x, axis, *part) for part in zip(starts, lengths, strict=False)]


@converts("Gather")
def _gather(node: Node) -> Value:
    return build.apply(relax.GatherOp, *node.inputs, axis=node.attributes.get("axis", 0))


@converts("Slice")
def _slice(node: Node) -> Value:
    x, facts = node.inputs[0], build.facts
    names = ("starts", "ends", "axes", "steps")
    begin, end, listed, by = (node.list_input(name, i + 1) for i, name in enumerate(names))
    if begin is None or end is None:
        raise VerifyException(_MALFORMED)
    count = begin.type.count
    listed = listed or build.iota(count)
    by = by or build.expand(scalar(1, DType.i64), [count])
    if not (begin.is_known and end.is_known and listed.is_fixed and by.is_fixed):
        return _slice_at_run_time(node, x, begin, end, listed, by)
    starts, stops, steps = begin.dims("starts"), end.dims("ends"), by.integers("steps")
    axes = normalized_axes(listed.integers("axes"), len(x.shape))
    if not len(starts) == len(stops) == len(axes) == len(steps) or 0 in steps:
        raise VerifyException(_MALFORMED)
    sizes = [x.shape[axis] for axis in axes]
    # Going backwards from before the start, ONNX begins at the first element.
    starts = [maximum(_from_start(facts, *pair), 0) for pair in zip(starts, sizes, strict=True)]
    stops = [_from_start(facts, *pair) for pair in zip(stops, sizes, strict=True)]
    rows = zip(starts, stops, steps, sizes, strict=True)
    if all(a == 0 and step == 1 and facts.proves(at_most(n, b)) for a, b, step, n in rows):
        return x
    return build.apply(
        relax.SliceOp,
        x,
        axes=axes,
        steps=[max(min(step, BEYOND_ANY_SIZE), -BEYOND_ANY_SIZE) for step in steps],
        starts=DimsAttr.of(starts),
        stops=DimsAttr.of(stops),
    )


def _from_start(facts: Facts, bound: Dim, size: Dim) -> Dim:
    """A negative bound counts from the end."""
    if abs(bound.constant or 0) >= BEYOND_ANY_SIZE:
        return size if bound.offset > 0 else Dim.of(-1)
    return bound + size * is_less(facts, bound, Dim.of(0))


def _slice_at_run_time(
    node: Node, x: Value, start: Value, stop: Value, axes: Value, step: Value
) -> Value:
    """Kernels clamp the bounds, so that the first indices and the lengths are plain symbols."""
    apply, rank = build.elementwise, len(x.shape)
    for bound in (start, stop, step):
        build.require(equal(bound.type.count, axes.type.count), _MALFORMED)
        if bound.dtype.kind != "i":
            raise VerifyException(f"bounds and steps are signed integers, not {bound.dtype}")
    zero, one = scalar(0, DType.i64), scalar(1, DType.i64)
    if axes.is_fixed:
        listed = normalized_axes(axes.integers("axes"), rank)
        start, stop, step = (
            build.reshape(build.cast(bound, DType.i64), [len(listed)])
            for bound in (start, stop, step)
        )
    else:
        listed = list(range(rank))
        start, stop, step = (
            spread(axes, bound, vector(defaults))
            for bound, defaults in ((start, [0] * rank), (stop, x.shape), (step, [1] * rank))
        )
    size = vector(x.shape[axis] for axis in listed)
    build.require_true(apply("ne", step, zero), _MALFORMED)

    def clamped(number: Value, low: Value, high: Value) -> Value:
        return apply("maximum", apply("minimum", number, high), low)

    def from_start(bound: Value) -> Value:
        return apply("select", apply("lt", bound, zero), apply("add", bound, size), bound)

    # Going backwards, a start is clamped to [0, size - 1] and a stop to [-1, size - 1].
    longest = scalar(BEYOND_ANY_SIZE, DType.i64)
    step = clamped(step, apply("neg", longest), longest)
    back = build.cast(apply("lt", step, zero), DType.i64)
    last = apply("sub", size, back)
    first = clamped(from_start(start), zero, last)
    span = apply("sub", clamped(from_start(stop), apply("neg", back), last), first)
    span = apply("relu", apply("select", apply("lt", step, zero), apply("neg", span), span))
    stride = apply("maximum", apply("abs", step), one)
    length = apply("div", apply("add", span, apply("sub", stride, one)), stride)
    both = build.apply(relax.ConcatOp, first, apply("minimum", length, size), axis=0)
    found = both.dims("the bounds", signed=False)
    ranges = zip(found, step.dims("steps"), found[len(listed) :], strict=False)
    return _strided(node, x, dict(zip(listed, ranges, strict=True)))


def _strided(node: Node, x: Value, ranges: dict[int, tuple[Dim, Dim, Dim]]) -> Value:
    """`ranges` gives a first index, a step and a length, which stay within their axis."""
    source = build.tensor(x)
    full = [ranges.get(axis, (Dim.of(0), Dim.of(1), n)) for axis, n in enumerate(source.shape)]

    def element(*at: Dim) -> te.Expr:
        return source[[first + i * step for (first, step, _), i in zip(full, at, strict=True)]]

    return build.compute("slice", te.compute([n for *_, n in full], element))


@converts("CenterCropPad", since=18)
def _center_crop_pad(node: Node) -> Value:
    x = build.tensor(node.inputs[0])
    axes = normalized_axes(node.attributes.get("axes", range(len(x.shape))), len(x.shape))
    sizes = build.reshape(node.inputs[1], [len(axes)]).dims("the shape", signed=False)
    wanted = dict(zip(axes, sizes, strict=True))
    shape = [wanted.get(axis, size) for axis, size in enumerate(x.shape)]

    def element(*at: Dim) -> te.Expr:
        indices = [
            i + maximum(old - new, 0) // 2 - maximum(new - old, 0) // 2
            for i, old, new in zip(at, x.shape, shape, strict=True)
        ]
        value = x[indices]
        for axis in axes:
            for inside in (at_most(0, indices[axis]), at_most(indices[axis] + 1, x.shape[axis])):
                value = te.When(inside, value, te.const(0, x.dtype))
        return value

    return build.compute("crop_pad", te.compute(shape, element))
