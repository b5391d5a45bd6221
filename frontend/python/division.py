"""`//` and `%`, which round down as Python's do. The primitives round toward zero."""

from __future__ import annotations

from typing import Any

from anyshape.dialects.dim import at_most, not_zero
from anyshape.frontend.python.elementwise import (
    abs,
    add,
    are_sizes,
    astype,
    call,
    divide,
    equal,
    floor,
    greater,
    less,
    multiply,
    negative,
    subtract,
    where,
)
from anyshape.frontend.python.errors import error
from anyshape.frontend.python.operands import Operand, common_dtype, is_weak
from anyshape.frontend.python.sizes import as_dim, size_of
from anyshape.frontend.python.symbolic import operation
from anyshape.frontend.python.trace import active_trace, in_compute, known_facts


@operation
def floor_divide(x1: Operand, x2: Operand, /) -> Any:
    """`x1 // x2`. An integer division by zero is an `InputError`."""
    if _divides_as_sizes(x1, x2):
        return size_of(as_dim(x1) // as_dim(x2))
    if (dtype := common_dtype([x1, x2])).is_half:
        wide = (astype(x, dtype.computed) for x in _promoted(x1, x2))
        return astype(_floor_divide_floats(*wide), dtype)
    if dtype.is_float:
        return _floor_divide_floats(*_promoted(x1, x2))
    toward_zero = call("div", x1, x2)
    rest = subtract(x1, multiply(toward_zero, x2))
    return where(_opposes(rest, x2), subtract(toward_zero, 1), toward_zero)


@operation
def remainder(x1: Operand, x2: Operand, /) -> Any:
    """`x1 % x2`, which has the sign of `x2`."""
    if _divides_as_sizes(x1, x2):
        return size_of(as_dim(x1) % as_dim(x2))
    if is_float := common_dtype([x1, x2]).is_float:
        x1, x2 = _promoted(x1, x2)
    rest = call("rem", x1, x2)
    rest = where(_opposes(rest, x2), add(rest, x2), rest)
    # A zero has a sign too.
    return where(less(x2, 0), negative(abs(rest)), abs(rest)) if is_float else rest


def _floor_divide_floats(x1: Operand, x2: Operand) -> Any:
    """From the exact remainder, since `x1 / x2` may round up to an integer, as `1 / 0.1` does."""
    rest, quotient = call("rem", x1, x2), divide(x1, x2)
    near = divide(subtract(x1, rest), x2)
    near = where(_opposes(rest, x2), subtract(near, 1), near)
    below = floor(near)
    whole = where(greater(subtract(near, below), 0.5), add(below, 1), below)
    return where(equal(x2, 0), quotient, where(equal(near, 0), multiply(quotient, 0), whole))


def _promoted(x1: Operand, x2: Operand) -> tuple[Operand, Operand]:
    """Both in their common type, so that every step sees a number rounded in the same way."""
    if is_weak(x1) and is_weak(x2):
        return x1, x2
    dtype = common_dtype([x1, x2])
    return astype(x1, dtype), astype(x2, dtype)


def _divides_as_sizes(x1: Operand, x2: Operand) -> bool:
    """A division of sizes checks nothing, so this makes sure first that the divisor is not 0."""
    if not are_sizes(x1, x2):
        return False
    divisor, trace = as_dim(x2), active_trace()
    if divisor == 0:
        raise error("division by zero")
    if divisor.axes:
        return known_facts().proves(at_most(1, divisor))
    # In an element, `check-bounds` does that: it knows the loops and the guards around it.
    in_element = in_compute() or bool(as_dim(x1).axes)
    if trace is not None and not in_element:
        trace.require(not_zero(divisor), f"division by zero: {divisor} is 0")
    return True


def _opposes(rest: Operand, divisor: Operand) -> Any:
    """Whether their signs differ, so that rounding toward zero has rounded up."""
    return where(less(divisor, 0), greater(rest, 0), less(rest, 0))
