"""Arithmetic on one element of an evaluated tensor. None leaves that element to the run."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import reduce
from itertools import islice
from typing import TYPE_CHECKING

from anyshape.dialects.dim import (
    Apply,
    Dim,
    Facts,
    at_most,
    ceil_div,
    equal,
    maximum,
    minimum,
    round_up,
)
from anyshape.dialects.dim.expr import Atom, Interval
from anyshape.dialects.dtypes import DType
from anyshape.frontend.onnx.values import (
    BEYOND_ANY_SIZE,
    Element,
    Exact,
    Unread,
)

if TYPE_CHECKING:
    from anyshape.frontend.onnx.builder import Builder

_MOST_FACTORS = 24
"""Beyond this a size is left to a kernel, because every later proof would be slow."""
_EXACT_BELOW = {DType.f32: 2**24, DType.f64: 2**53}
_USUAL_SIZE = 2**21
"""A float is followed only if it is exact at all sizes up to this."""


def is_less(facts: Facts, a: Dim, b: Dim) -> Dim:
    """1 or 0."""
    if facts.proves(at_most(b, a)):
        return Dim.of(0)
    return Dim.of(1) if facts.proves(at_most(a + 1, b)) else minimum(maximum(b - a, 0), 1)


def is_equal(facts: Facts, a: Dim, b: Dim) -> Dim:
    if facts.proves(equal(a, b)):
        return Dim.of(1)
    return Dim.of(0) if facts.refutes(equal(a, b)) else maximum(minimum(a - b, b - a) + 1, 0)


def _toward_zero(facts: Facts, a: Dim, positive: Dim) -> Dim:
    if facts.proves(at_most(0, a)):
        return a // positive
    exact = a.divided_exactly(positive)
    return maximum(a, 0) // positive - maximum(-a, 0) // positive if exact is None else exact


def _quotient(build: Builder, a: Dim, b: Dim) -> Dim | None:
    facts = build.rules.facts
    if facts.proves(at_most(b, -1)):
        return -_toward_zero(facts, a, -b)
    if not facts.proves(at_most(0, b)) or facts.refutes(at_most(1, b)):
        return None
    build.require(at_most(1, b), "integer division by zero")
    # Exports work out a convolution's size again, as `(height - 1) / 4 + 1`. That is the same
    # expression unless the dividend is negative, which takes an image that is too small.
    is_natural = at_most(0, a)
    if not facts.proves(is_natural) and reduce(Facts.assuming, build.usual, facts).proves(
        is_natural
    ):
        build.require(is_natural, "the input is too small for the model's windows")
    return _toward_zero(facts, a, b)


def _remainder(build: Builder, a: Dim, b: Dim) -> Dim | None:
    if (quotient := _quotient(build, a, b)) is None:
        return None
    match (b - a).atom:
        case Apply(kind="mod", args=(size, by)) if by == b and (b.constant or 0) > 0:
            # The padding up to a multiple. In this form, the padded size divides exactly.
            return round_up(size, b) - size
        case _:
            pass
    return a % b if quotient == a // b else a - quotient * b


def _selected(build: Builder, condition: Dim, a: Dim, b: Dim) -> Dim | None:
    """A Reshape takes a known size literally, so one that may be its -1 is left to the run."""
    if condition == is_equal(build.rules.facts, a, b):
        return b
    return None if -1 in (a, b) else b + condition * (a - b)


def _plain(function: Callable[..., Dim]) -> Callable[..., Dim]:
    return lambda _, *dims: function(*dims)  # pyright: ignore


_Rule = Callable[["Builder", Dim, Dim], Dim | None]
_BINARY: dict[str, _Rule] = {
    "maximum": lambda build, a, b: build.rules.facts.simplify(maximum(a, b)),
    "minimum": lambda build, a, b: build.rules.facts.simplify(minimum(a, b)),
    "eq": lambda build, a, b: is_equal(build.rules.facts, a, b),
    "ne": lambda build, a, b: 1 - is_equal(build.rules.facts, a, b),
    "lt": lambda build, a, b: is_less(build.rules.facts, a, b),
    "gt": lambda build, a, b: is_less(build.rules.facts, b, a),
    "le": lambda build, a, b: 1 - is_less(build.rules.facts, b, a),
    "ge": lambda build, a, b: 1 - is_less(build.rules.facts, a, b),
}
_ON_ANY: dict[str, Callable[..., Dim | None]] = {
    **_BINARY,
    "select": _selected,
}
ON_INTEGERS: dict[str, Callable[..., Dim | None]] = {
    **_ON_ANY,
    "add": _plain(operator.add),
    "sub": _plain(operator.sub),
    "mul": _plain(operator.mul),
    "neg": _plain(Dim.__neg__),
    "abs": _plain(lambda a: maximum(a, -a)),  # pyright: ignore
    "relu": _plain(lambda a: maximum(a, 0)),  # pyright: ignore
    "div": _quotient,
    "rem": _remainder,
}
ON_BOOLEANS: dict[str, Callable[..., Dim | None]] = {
    **_ON_ANY,
    "not": _plain(lambda a: 1 - a),  # pyright: ignore
    "and": _plain(minimum),
    "or": _plain(maximum),
    "xor": _plain(lambda a, b: maximum(a - b, b - a)),  # pyright: ignore
}


def _on_floats(name: str, a: Exact, b: Exact | None = None) -> tuple[Dim, int] | None:
    """A numerator and a denominator. A quotient is rounded, but never across an integer."""
    n, d = a.numerator, a.denominator
    if name in ("floor", "ceil"):
        return n // d if name == "floor" else ceil_div(n, d), 1
    if name == "sqrt" or (name == "pow" and b and (b.numerator, b.denominator) == (1, 2)):
        root = math.isqrt(max(n.offset, 0))
        return (Dim.of(root), 1) if n == root * root and d == 1 else None
    if b is None or d.bit_count() > 1 or b.denominator.bit_count() > 1:
        return None
    common = max(d, b.denominator)
    left, right = n * (common // d), b.numerator * (common // b.denominator)
    match name:
        case "add" | "sub":
            return left + right if name == "add" else left - right, common
        case "maximum" | "minimum":
            return (maximum if name == "maximum" else minimum)(left, right), common
        case "mul":
            return n * b.numerator, d * b.denominator
        case "div" if right.constant:
            return left if right.offset > 0 else -left, abs(right.offset)
        case _:
            return None


def computed(
    build: Builder, name: str, dtype: DType, result: DType, *operands: Element
) -> Element | None:
    if name == "select" and operands[0] in (0, 1):
        return operands[1 if operands[0] == 1 else 2]
    known = [Exact(x) if isinstance(x, Dim) else x for x in operands if not isinstance(x, Unread)]
    if len(known) < len(operands):
        return None
    provided = tuple(dict.fromkeys(condition for x in known for condition in x.provided))
    if dtype.is_float:
        ratio = _on_floats(name, *known) if len(known) < 3 else None
        return ratio and _held(build, Exact(*ratio, provided), result)
    rule = (ON_BOOLEANS if dtype is DType.i1 else ON_INTEGERS).get(name)
    # A divisor is required to be positive, which only makes sense of its true value.
    if rule is None or (name in ("div", "rem") and known[1].provided):
        return None
    dim = rule(build, *(x.numerator for x in known))
    return dim and _held(build, Exact(dim, 1, provided), result)


def cast(build: Builder, element: Element, dtype: DType) -> Element | None:
    if isinstance(element, Unread):
        return element if dtype is DType.i64 and element.source.dtype.kind == "i" else None
    x, facts = Exact(element) if isinstance(element, Dim) else element, build.rules.facts
    if dtype.is_float:
        number = element.constant if isinstance(element, Dim) else None
        if number is not None and abs(number) < _EXACT_BELOW.get(dtype, 2):
            return element  # It becomes a constant.
        return _held(build, x, dtype) if x.denominator.bit_count() == 1 else None
    if dtype is DType.i1:
        dim = 1 - is_equal(facts, x.numerator, Dim.of(0))
    else:
        dim = _toward_zero(facts, x.numerator, Dim.of(x.denominator))
    return _held(build, Exact(dim, 1, x.provided), dtype)


def _held(build: Builder, x: Exact, dtype: DType) -> Element | None:
    """`x` as an element of `dtype`, with the conditions under which that type holds it."""
    dim, facts = x.numerator, build.rules.facts
    limit = BEYOND_ANY_SIZE * (1 if dim.constant is None else 2)
    fits = all(-limit <= coefficient < limit for coefficient in dim.terms.values())
    factors = max(sum(map(len, dim.terms)), len(list(islice(dim.walk(), _MOST_FACTORS + 1))))
    if not fits or factors > _MOST_FACTORS:
        return None
    low, high = dtype.limits
    if dtype.is_float:
        high = _EXACT_BELOW.get(dtype, 0) - 1
        usual: dict[Atom, Interval] = dict.fromkeys(dim.symbols, (0, _USUAL_SIZE))
        low, span = -high, dim.interval(usual)
        if max(-span[0], span[1], x.denominator) > high:
            return None
    # Arithmetic on sizes has 64 bits and is checked for overflow.
    bounds = (
        [] if dtype in (DType.i64, DType.i1) else [at_most(int(low), dim), at_most(dim, int(high))]
    )
    if any(map(facts.refutes, bounds)):
        return None
    provided = (*x.provided, *(bound for bound in bounds if not facts.proves(bound)))
    return Exact(dim, x.denominator, provided) if provided or dtype.is_float else dim
