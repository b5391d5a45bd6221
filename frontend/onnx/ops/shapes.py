"""Ops that give a tensor's shape, or the same elements in another."""

from __future__ import annotations

from collections import Counter
from functools import reduce

from xdsl.utils.exceptions import VerifyException

from anyshape.dialects import relax
from anyshape.dialects.dim import (
    Apply,
    Dim,
    Facts,
    at_most,
    equal,
    format_dims,
    maximum,
    minimum,
    product,
    total,
)
from anyshape.dialects.dtypes import DType
from anyshape.dialects.relax.rules import normalized_axis
from anyshape.dialects.types import check_rank
from anyshape.frontend.onnx.node import Node, converts
from anyshape.library.axes import roles, with_ones, without
from anyshape.library.builder import build
from anyshape.library.checks import known_rank
from anyshape.library.control import OpenRankError
from anyshape.library.evaluation.elements import is_equal
from anyshape.library.evaluation.exactness import as_size, unproved
from anyshape.library.evaluation.tensors import elements_of
from anyshape.library.value import Exact, Value, fixed, scalar, vector

_LARGE_SIZE = 2**10
"""An input is small, to `_may_be_special`, if one of its symbols is below this."""


@converts("Identity")
def _identity(node: Node) -> Value:
    return node.inputs[0]


@converts("Shape")
def _shape(node: Node) -> Value:
    part = slice(node.attributes.get("start"), node.attributes.get("end"))
    sizes = node.inputs[0].shape[part]
    for size in (size for size in sizes if size.interval()[0] < 0):
        # This decides the test for -1 with which exports begin an Expand.
        build.facts.assume(at_most(0, size))
    build.measured.update(sizes)
    return vector(sizes)


@converts("Size")
def _size(node: Node) -> Value:
    return Value.of_sizes(node.inputs[0].type.count)


@converts("Reshape", since=5)
def _reshape(node: Node) -> Value:
    x, shape = node.inputs[0], node.one_for_each_axis(node.inputs[1])
    target = _known_target(node, x, shape)
    if target is None or any(_may_be_special(node, x, size) for size in target):
        return build.reshape(x, _resolved_at_run_time(node, x, shape))
    if node.attributes.get("allowzero"):
        return build.reshape(x, target)
    for axis, size in enumerate(target):
        # A 0 stands for the input's size on that axis.
        copied = x.shape[axis] if axis < len(x.shape) else None
        if size == 0:
            if copied is None:
                raise VerifyException(f"the 0 on axis {axis} has no size to copy")
            target[axis] = copied
        elif size.constant is not None or size == copied:
            continue
        elif copied is not None and _is_foreign(node, x, size):
            target[axis] = maximum(size, copied - copied * size)
            build.estimates.expect(target[axis], size)
        else:
            # Choosing between the two at run time would hide this size from every later proof.
            build.require(
                at_most(1 if copied is None else minimum(copied, 1), size),
                f"the target's size {size} on axis {axis} must be positive, because without "
                f"allowzero a 0 would stand for that axis of {format_dims(x.shape)}",
            )
    return build.reshape(x, target)


def _known_target(node: Node, x: Value, shape: Value) -> list[Dim] | None:
    """The target's elements, unless a kernel must compute one.

    TensorFlow's exports work out targets in int32. A factor of the count of `x` that wraps there
    makes the target negative or too small, so it is required not to.
    """
    facts = build.facts
    if not shape.is_known:
        return None
    if shape.partly is not None:
        count = build.nominal(facts.resolve(x.type.count))
        for proviso in (p for element in shape.partly.flat for p in unproved(facts, element)):
            size = build.nominal(facts.resolve(proviso.lhs))
            if proviso.rhs == DType.i32.limits[1] and count.divided_exactly(size) is not None:
                build.require(proviso, f"the target's size {proviso.lhs} overflows int32")
        if any(unproved(facts, element) for element in shape.partly.flat):
            return None
    return shape.dims("the shape")


def _is_foreign(node: Node, x: Value, size: Dim) -> bool:
    """Whether `size` may be 0 whatever the sizes of `x` are."""
    facts = build.facts
    if facts.proves(at_most(1, size)):
        return False
    own, others = (build.nominal(facts.resolve(dim)).symbols for dim in (x.type.count, size))
    return {*own}.isdisjoint(others)


def _may_be_special(node: Node, x: Value, size: Dim) -> bool:
    """Whether an expression may be meant as Reshape's 0 or -1, as `n mod 2` or `n - m` may.

    It is meant as a size if it is some tensor's size or a quotient of that, if it divides the count
    of `x`, or if only a small input makes it 0.
    """
    facts, measured = build.facts, build.measured
    if size.constant is not None or size in measured or facts.proves(at_most(1, size)):
        return False
    if facts.resolve(x.type.count).divided_exactly(facts.resolve(size)) is not None:
        return False
    if not facts.proves(at_most(0, size)):
        return True
    if (
        isinstance(atom := size.atom, Apply)
        and atom.kind == "floordiv"
        and atom.args[0] in measured
    ):
        return False
    when_large = reduce(Facts.assuming, (at_most(_LARGE_SIZE, s.dim) for s in size.symbols), facts)
    return not (node.attributes.get("allowzero") or when_large.proves(at_most(1, size)))


def _resolved_at_run_time(node: Node, x: Value, shape: Value) -> list[Dim]:
    """A kernel fills in the 0s and the -1. One that it cannot fill in stays or becomes negative."""
    apply, rank = build.elementwise, shape.shape[0].offset
    check_rank(rank)
    shape = build.cast(shape, DType.i64)
    zero, one = scalar(0, DType.i64), scalar(1, DType.i64)
    given = [as_size(build.facts, element) for element in elements_of(shape).flat]
    if not node.attributes.get("allowzero"):
        copied = vector([*x.shape, *[-2] * rank][:rank])
        shape = apply("select", apply("eq", shape, zero), copied, shape)
    is_open = apply("eq", shape, scalar(-1, DType.i64))
    others = build.apply(relax.REDUCTIONS["prod"], apply("select", is_open, one, shape), axes=[0])
    holes = build.apply(relax.REDUCTIONS["sum"], build.cast(is_open, DType.i64), axes=[0])
    can_fill = apply("and", apply("eq", holes, one), apply("gt", others, zero))
    left = apply("div", Value.of_sizes(x.type.count), apply("maximum", others, one))
    filled = apply("select", apply("and", is_open, can_fill), left, shape)
    found = build.value(build.ssa(filled)).dims("the shape", signed=False)
    for axis, size in enumerate(given):
        if isinstance(size, Dim) and (size.interval()[0] > 0 or size in x.shape[axis : axis + 1]):
            found[axis] = size
        elif isinstance(size, Exact):
            build.estimates.note(build.facts, size, found[axis])
        elif isinstance(size, Dim) and size.symbols and not _may_be_special(node, x, size):
            build.estimates.expect(found[axis], size)
    return found


@converts("Flatten")
def _flatten(node: Node) -> Value:
    (x,), axis = node.inputs, node.attributes.get("axis", 1)
    axis = axis if axis == len(x.shape) else normalized_axis(axis, len(x.shape))
    return build.reshape(x, [product(x.shape[:axis]), product(x.shape[axis:])])


@converts("Unsqueeze")
def _unsqueeze(node: Node) -> Value:
    x, axes = node.inputs[0], node.list_input("axes", 1) or vector([])
    count = axes.type.count.constant
    rank = known_rank(node.declared_rank) if count is None else len(x.shape) + count
    check_rank(rank)
    build.require(equal(axes.type.count, rank - len(x.shape)), f"the result has {rank} axes")
    marks, sizes = roles(axes, rank), iter(x.shape)
    if fixed(marks) is None:
        return build.reshape(x, with_ones(x.shape, marks))
    return build.reshape(x, [mark if mark == 1 else next(sizes) for mark in marks])


@converts("Squeeze")
def _squeeze(node: Node) -> Value:
    x, axes = node.inputs[0], node.list_input("axes", 1)
    if axes is None or axes.type.count == 0:
        return _without_ones(node, x)
    marks, count = roles(axes, len(x.shape)), axes.type.count.constant
    for axis, (mark, size) in enumerate(zip(marks, x.shape, strict=True)):
        reason = f"cannot squeeze axis {axis} of {format_dims(x.shape)}"
        build.require(equal(mark * size, mark), reason)
    rank = node.declared_rank if count is None else len(x.shape) - count
    return build.reshape(x, without(x.shape, marks, rank))


def _without_ones(node: Node, x: Value) -> Value:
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
            # Saying so decides a later Squeeze of the same sizes.
            build.require(equal(is_one(size), 0), reason)
        return [build.reshape(x, sizes)]

    # Equal sizes go together, so some ranks cannot come about.
    ranks = {highest}
    for count in Counter(mark for mark in marks if mark.constant is None).values():
        ranks |= {rank - count for rank in ranks}
    likeliest_first = sorted(ranks, key=lambda rank: (rank != node.declared_rank, -rank))
    raise OpenRankError(len(marks) - total(marks), likeliest_first, at_rank)


@converts("Transpose")
def _transpose(node: Node) -> Value:
    (x,) = node.inputs
    axes = list(node.attributes.get("perm", range(len(x.shape))[::-1]))
    if axes == list(range(len(x.shape))):
        return x
    return build.apply(relax.TransposeOp, x, axes=axes)


@converts("DepthToSpace")
def _depth_to_space(node: Node) -> Value:
    ((n, c, h, w), block, is_crd) = _blocks(node)
    build.require(equal(c % block**2, 0), f"{c} channels do not divide into blocks of {block**2}")
    depth = c // block**2
    split = [depth, block, block] if is_crd else [block, block, depth]
    order = [0, 1, 4, 2, 5, 3] if is_crd else [0, 3, 4, 1, 5, 2]
    x = build.apply(relax.TransposeOp, build.reshape(node.inputs[0], [n, *split, h, w]), axes=order)
    return build.reshape(x, [n, depth, h * block, w * block])


@converts("SpaceToDepth")
def _space_to_depth(node: Node) -> Value:
    ((n, c, h, w), block, is_crd) = _blocks(node)
    for size in (h, w):
        build.require(equal(size % block, 0), f"{size} does not divide into blocks of {block}")
    x = build.reshape(node.inputs[0], [n, c, h // block, block, w // block, block])
    x = build.apply(relax.TransposeOp, x, axes=[0, 1, 3, 5, 2, 4] if is_crd else [0, 3, 5, 1, 2, 4])
    return build.reshape(x, [n, c * block**2, h // block, w // block])


def _blocks(node: Node) -> tuple[tuple[Dim, ...], int, bool]:
    shape, block = node.inputs[0].shape, node.attributes["blocksize"]
    if len(shape) != 4 or block < 1:
        raise VerifyException("takes a tensor of rank 4 and a positive blocksize")
    if (mode := node.attributes.get("mode", b"DCR")) not in (b"DCR", b"CRD"):
        raise VerifyException(f"the mode is DCR or CRD, not {mode.decode(errors='replace')}")
    return shape, block, mode == b"CRD"
