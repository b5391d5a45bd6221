"""Shapes that are held in tensors: reading one, and reshaping to one."""

from __future__ import annotations

from functools import reduce

from xdsl.utils.exceptions import VerifyException

from anyshape.dialects.dim import Apply, Dim, Facts, at_most, format_dims, maximum, minimum
from anyshape.dialects.dtypes import DType
from anyshape.dialects.types import check_rank
from anyshape.library import elementwise, reductions
from anyshape.library.builder import build
from anyshape.library.elementwise import where
from anyshape.library.evaluation.exactness import as_size, unproved
from anyshape.library.evaluation.tensors import elements_of
from anyshape.library.value import Exact, Value, vector

_LARGE_SIZE = 2**10
"""An input is small, to `_may_be_special`, if one of its symbols is below this."""


def shape_of(x: Value, start: int | None = None, end: int | None = None) -> Value:
    """Gives the sizes `x.shape[start:end]` as a vector."""
    sizes = x.shape[start:end]
    for size in (size for size in sizes if size.interval()[0] < 0):
        # This decides the test for -1 with which exports begin a broadcast.
        build.facts.assume(at_most(0, size))
    build.measured.update(sizes)
    return vector(sizes)


def reshape(x: Value, shape: Value, *, allow_zero: bool = True) -> Value:
    """Reshapes `x` to the sizes in a vector of fixed length, of which one may be -1.

    Without `allow_zero`, a 0 stands for the size of `x` on that axis.
    """
    target = _known_target(x, shape)
    if target is None or any(_may_be_special(x, size, allow_zero) for size in target):
        return build.reshape(x, _resolved_at_run_time(x, shape, allow_zero))
    if allow_zero:
        return build.reshape(x, target)
    for axis, size in enumerate(target):
        copied = x.shape[axis] if axis < len(x.shape) else None
        if size == 0:
            if copied is None:
                raise VerifyException(f"the 0 on axis {axis} has no size to copy")
            target[axis] = copied
        elif size.constant is not None or size == copied:
            continue
        elif copied is not None and _is_foreign(x, size):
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


def _known_target(x: Value, shape: Value) -> list[Dim] | None:
    """Gives the target's elements, unless a kernel must compute one.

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


def _is_foreign(x: Value, size: Dim) -> bool:
    """Whether `size` may be 0 whatever the sizes of `x` are."""
    facts = build.facts
    if facts.proves(at_most(1, size)):
        return False
    own, others = (build.nominal(facts.resolve(dim)).symbols for dim in (x.type.count, size))
    return {*own}.isdisjoint(others)


def _may_be_special(x: Value, size: Dim, allow_zero: bool) -> bool:
    """Whether an expression may be meant as a target's 0 or -1, as `n mod 2` or `n - m` may.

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
    atom = size.atom
    if isinstance(atom, Apply) and atom.kind == "floordiv" and atom.args[0] in measured:
        return False
    when_large = reduce(Facts.assuming, (at_most(_LARGE_SIZE, s.dim) for s in size.symbols), facts)
    return not (allow_zero or when_large.proves(at_most(1, size)))


def _resolved_at_run_time(x: Value, shape: Value, allow_zero: bool) -> list[Dim]:
    """A kernel fills in the 0s and the -1. One that it cannot fill in stays or becomes negative."""
    check_rank(rank := shape.shape[0].offset)
    shape = build.cast(shape, DType.i64)
    given = [as_size(build.facts, element) for element in elements_of(shape).flat]
    if not allow_zero:
        copied = vector([*x.shape, *[-2] * rank][:rank])
        shape = where(build.elementwise("eq", shape, 0), copied, shape)
    is_open = build.elementwise("eq", shape, -1)
    others = reductions.reduce("prod", where(is_open, 1, shape), [0])
    holes = reductions.reduce("sum", build.cast(is_open, DType.i64), [0])
    can_fill = build.elementwise("eq", holes, 1) & (others > 0)
    left = Value.of_sizes(x.type.count) / elementwise.maximum(others, 1)
    filled = where(is_open & can_fill, left, shape)
    found = build.value(build.ssa(filled)).dims("the shape", signed=False)
    for axis, size in enumerate(given):
        if isinstance(size, Dim) and (size.interval()[0] > 0 or size in x.shape[axis : axis + 1]):
            found[axis] = size
        elif isinstance(size, Exact):
            build.estimates.note(build.facts, size, found[axis])
        elif isinstance(size, Dim) and size.symbols and not _may_be_special(x, size, allow_zero):
            build.estimates.expect(found[axis], size)
    return found
