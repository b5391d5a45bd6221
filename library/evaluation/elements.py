"""Arithmetic on one element of an evaluated tensor. None leaves that element to the run."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Protocol

from anyshape.dialects.dim import (
    Apply,
    Condition,
    Dim,
    Facts,
    at_most,
    ceil_div,
    equal,
    maximum,
    minimum,
    round_up,
)
from anyshape.dialects.dtypes import DType
from anyshape.library.evaluation.exactness import EXACT_BELOW, Estimates, held, is_natural
from anyshape.library.value import Element, Exact, Unread


class Context(Protocol):
    """What the rules need of the builder."""

    estimates: Estimates

    @property
    def usual(self) -> list[Condition]: ...

    @property
    def facts(self) -> Facts: ...

    def require(self, condition: Condition, reason: str) -> None: ...


def is_less(facts: Facts, a: Dim, b: Dim) -> Dim:
    """1 or 0."""
    if facts.proves(at_most(b, a)):
        return Dim.of(0)
    return Dim.of(1) if facts.proves(at_most(a + 1, b)) else minimum(maximum(b - a, 0), 1)


def is_equal(facts: Facts, a: Dim, b: Dim) -> Dim:
    if facts.proves(equal(a, b)):
        return Dim.of(1)
    return Dim.of(0) if facts.refutes(equal(a, b)) else maximum(minimum(a - b, b - a) + 1, 0)


def toward_zero(facts: Facts, a: Dim, positive: Dim) -> Dim:
    if facts.proves(at_most(0, a)):
        return a // positive
    exact = a.divided_exactly(positive)
    return maximum(a, 0) // positive - maximum(-a, 0) // positive if exact is None else exact


def _quotient(context: Context, a: Dim, b: Dim) -> Dim | None:
    facts = context.facts
    if facts.proves(at_most(b, -1)):
        return -toward_zero(facts, a, -b)
    if not facts.proves(at_most(0, b)) or facts.refutes(at_most(1, b)):
        return None
    context.require(at_most(1, b), "integer division by zero")
    # Exports work out a convolution's size again, as `(height - 1) / 4 + 1`. That is the same
    # expression unless the dividend is negative, which takes an image that is too small.
    is_natural = at_most(0, a)
    if not facts.proves(is_natural):
        usual_facts = reduce(Facts.assuming, context.usual, facts)
        if usual_facts.proves(is_natural):
            context.require(is_natural, "the input is too small for the model's windows")
    return toward_zero(facts, a, b)


def _remainder(context: Context, a: Dim, b: Dim) -> Dim | None:
    if (quotient := _quotient(context, a, b)) is None:
        return None
    match (b - a).atom:
        case Apply(kind="mod", args=(size, by)) if by == b and (b.constant or 0) > 0:
            # The padding up to a multiple. In this form, the padded size divides exactly.
            return round_up(size, b) - size
        case _:
            pass
    return a % b if quotient == a // b else a - quotient * b


_UNARY: dict[str, Callable[[Dim], Dim]] = {
    "neg": lambda a: -a,
    "abs": lambda a: maximum(a, -a),
    "relu": lambda a: maximum(a, 0),
    "not": lambda a: 1 - a,
}
_BINARY: dict[str, Callable[[Facts, Dim, Dim], Dim]] = {
    "add": lambda _, a, b: a + b,
    "sub": lambda _, a, b: a - b,
    "mul": lambda _, a, b: a * b,
    "maximum": lambda facts, a, b: facts.simplify(maximum(a, b)),
    "minimum": lambda facts, a, b: facts.simplify(minimum(a, b)),
    "eq": is_equal,
    "ne": lambda facts, a, b: 1 - is_equal(facts, a, b),
    "lt": is_less,
    "gt": lambda facts, a, b: is_less(facts, b, a),
    "le": lambda facts, a, b: 1 - is_less(facts, b, a),
    "ge": lambda facts, a, b: 1 - is_less(facts, a, b),
    "and": lambda _, a, b: minimum(a, b),
    "or": lambda _, a, b: maximum(a, b),
    "xor": lambda _, a, b: maximum(a - b, b - a),
}
_ONLY_ON_BOOLEANS = ("not", "and", "or", "xor")
_DIVISIONS = {"div": _quotient, "rem": _remainder}


def on_sizes(facts: Facts, name: str, dtype: DType, operands: Sequence[Dim]) -> Dim | None:
    """The elementwise op `name` of integers or booleans, if it is an expression with no check."""
    if name in _ONLY_ON_BOOLEANS and dtype is not DType.i1:
        return None
    if name == "select":
        condition, a, b = operands
        return b if condition == is_equal(facts, a, b) else b + condition * (a - b)
    if name in _UNARY:
        return _UNARY[name](*operands)
    return _BINARY[name](facts, *operands) if name in _BINARY else None


def _on_floats(name: str, a: Exact, b: Exact | None = None) -> tuple[Dim, int] | None:
    """A numerator and a denominator. A quotient is rounded, but never across an integer."""
    top, bottom = a.numerator, a.denominator
    if name in ("floor", "ceil"):
        return top // bottom if name == "floor" else ceil_div(top, bottom), 1
    if name == "sqrt" or (name == "pow" and b and (b.numerator, b.denominator) == (1, 2)):
        root = math.isqrt(max(top.offset, 0))
        return (Dim.of(root), 1) if top == root * root and bottom == 1 else None
    # Only a power of two divides without rounding, so no other quotient is computed with.
    if b is None or bottom.bit_count() > 1 or b.denominator.bit_count() > 1:
        return None
    common = max(bottom, b.denominator)
    left, right = top * (common // bottom), b.numerator * (common // b.denominator)
    match name:
        case "add" | "sub":
            return left + right if name == "add" else left - right, common
        case "maximum" | "minimum":
            return (maximum if name == "maximum" else minimum)(left, right), common
        case "mul":
            return top * b.numerator, bottom * b.denominator
        case "div" if right.constant:
            return left if right.offset > 0 else -left, abs(right.offset)
        case _:
            return None


def _stays_natural(facts: Facts, name: str, operands: Sequence[Exact]) -> bool:
    if name == "sub":
        a, b = operands
        return b.numerator == 0 and not b.provided and is_natural(facts, a)
    return (any if name == "maximum" else all)(is_natural(facts, x) for x in operands)


def computed(
    context: Context, name: str, dtype: DType, result: DType, *operands: Element
) -> Element | None:
    """The elementwise op `name`, of operands of `dtype`."""
    if name == "select" and operands[0] in (0, 1):
        return operands[1 if operands[0] == 1 else 2]
    known = [Exact(x) if isinstance(x, Dim) else x for x in operands if not isinstance(x, Unread)]
    if len(known) < len(operands):
        return None
    facts = context.facts
    provided = tuple(dict.fromkeys(condition for x in known for condition in x.provided))
    if dtype.is_float:
        ratio = None if name == "select" else _on_floats(name, *known)
        if ratio is None:
            return None
        return held(facts, Exact(*ratio, provided, _stays_natural(facts, name, known)), result)
    dims = [x.numerator for x in known]
    if name not in _DIVISIONS:
        dim = on_sizes(facts, name, dtype, dims)
    else:
        # A divisor is required to be positive, which only makes sense of its true value.
        dim = None if known[1].provided else _DIVISIONS[name](context, *dims)
    return None if dim is None else held(facts, Exact(dim, 1, provided), result)


def cast(context: Context, element: Element, dtype: DType) -> Element | None:
    if isinstance(element, Unread):
        return element if dtype is DType.i64 and element.source.dtype.kind == "i" else None
    x, facts = Exact(element) if isinstance(element, Dim) else element, context.facts
    if dtype.is_float:
        number = element.constant if isinstance(element, Dim) else None
        if number is not None and abs(number) < EXACT_BELOW.get(dtype, 2):
            return element  # It becomes a constant.
        return held(facts, x, dtype) if x.denominator.bit_count() == 1 else None
    if dtype is DType.i1:
        dim = 1 - is_equal(facts, x.numerator, Dim.of(0))
    else:
        dim = toward_zero(facts, x.numerator, Dim.of(x.denominator))
    return held(facts, Exact(dim, 1, x.provided), dtype)
