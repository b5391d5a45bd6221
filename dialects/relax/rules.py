"""What shape rules are written with: requirements on sizes, and the fit of one type to another."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count, zip_longest
from typing import TypeVar

from xdsl.ir import Attribute
from xdsl.utils.exceptions import VerifyException

from anyshape.dialects.dim import (
    UNKNOWN,
    Apply,
    Condition,
    Dim,
    Facts,
    Symbol,
    broadcast,
    equal,
    format_dims,
    map_dims,
)
from anyshape.dialects.types import Dims, RefType, Shaped, TensorType, TupleType

_AttributeT = TypeVar("_AttributeT", bound=Attribute)


class ContradictionError(VerifyException):
    def __init__(self, condition: Condition, reason: str) -> None:
        super().__init__(f"{reason}: {condition} is never true")
        self.condition = condition


@dataclass
class Requirements:
    """Collects what an op needs of its operands' sizes and the facts cannot prove."""

    facts: Facts = field(default_factory=Facts)
    unproved: list[tuple[Condition, str]] = field(default_factory=list[tuple[Condition, str]])

    def require(self, condition: Condition, reason: str) -> None:
        """From here on `condition` counts as true. `reason` is the error for when it is not."""
        if self.facts.proves(condition):
            return
        if self.facts.refutes(condition):
            raise ContradictionError(condition, reason)
        self.unproved.append((condition, reason))
        self.facts.assume(condition)

    def same(self, a: Dim, b: Dim, reason: str) -> Dim:
        self.require(equal(a, b), reason)
        return self.facts.resolve(a)

    def broadcast(self, *shapes: Dims) -> Dims:
        """NumPy's broadcasting."""
        result = shapes[0]
        for shape in shapes[1:]:
            reason = f"cannot broadcast {format_dims(result)} with {format_dims(shape)}"
            pairs = zip_longest(reversed(result), reversed(shape), fillvalue=Dim.of(1))
            result = tuple(reversed([self.broadcast_sizes(a, b, reason) for a, b in pairs]))
        return result

    def broadcast_sizes(self, a: Dim, b: Dim, reason: str) -> Dim:
        if a == b or a == 1 or b == 1:
            return self.facts.resolve(b if a == 1 else a)
        left, right = self.facts.resolve(a), self.facts.resolve(b)
        never_one = [self.facts.refutes(equal(dim, 1)) for dim in (left, right)]
        if all(never_one) or are_one_together(left, right):
            return self.same(a, b, reason)
        self.require(Condition(a, "broadcasts", b), reason)
        return left if never_one[0] else right if never_one[1] else broadcast(left, right)

    def refine(self, declared: _AttributeT, actual: Attribute, reason: str) -> _AttributeT:
        """`declared`, with what it leaves open filled in. What it says, `actual` must satisfy."""

        def refine_leaf(claim: Shaped, truth: Shaped) -> Shaped:
            if claim.dims is not None and truth.dims is None:
                raise VerifyException(f"{reason}: the rank is not known; use relax.match_shape")
            for claimed, true in zip(claim.dims or (), truth.dims or (), strict=False):
                if UNKNOWN not in (claimed, true):
                    self.require(equal(true, claimed), reason)
            return filled_in(claim, truth)

        return zip_types(declared, actual, refine_leaf, reason)


def filled_in(declared: Shaped, known: Shaped) -> Shaped:
    """Gives `declared`, with the rank and the sizes that it leaves open taken from `known`."""
    if declared.dims is None or known.dims is None:
        return known if declared.dims is None else declared
    pairs = zip(declared.dims, known.dims, strict=True)
    return declared.with_dims(size if claim == UNKNOWN else claim for claim, size in pairs)


def zip_types(
    declared: _AttributeT,
    actual: Attribute,
    join: Callable[[Shaped, Shaped], Shaped],
    reason: str,
    ranks_may_differ: bool = False,
) -> _AttributeT:
    """Joins two types leaf by leaf. Their structure, element types and known ranks must agree."""
    mismatch = VerifyException(reason)
    if type(declared) is not type(actual):
        raise mismatch
    if isinstance(declared, TupleType) and isinstance(actual, TupleType):
        if len(declared.data) != len(actual.data):
            raise mismatch
        pairs = zip(declared.data, actual.data, strict=True)
        return declared.new(
            tuple(zip_types(a, b, join, reason, ranks_may_differ) for a, b in pairs)
        )
    if isinstance(declared, RefType) and isinstance(actual, RefType):
        # Sizes are checked when a cell is read.
        zip_types(declared.content, actual.content, lambda claim, _: claim, reason)
        return declared
    if not (isinstance(declared, Shaped) and isinstance(actual, Shaped)):
        raise mismatch
    if len({item.dtype for item in (declared, actual) if isinstance(item, TensorType)}) > 1:
        raise mismatch
    ranks = {len(dims) for dims in (declared.dims, actual.dims) if dims is not None}
    if len(ranks) > 1 and not ranks_may_differ:
        raise mismatch
    return join(declared, actual)  # pyright: ignore[reportReturnType]


def paired_dims(
    declared: Sequence[Attribute], actual: Sequence[Attribute], what: str
) -> list[tuple[Dim, Dim]]:
    """The dimensions that stand in the same place in two lists of types, where both are known."""
    if len(declared) != len(actual):
        raise VerifyException(f"expected {len(declared)} {what}s, not {len(actual)}")
    pairs: list[tuple[Dim, Dim]] = []

    def collect(claim: Shaped, truth: Shaped) -> Shaped:
        pairs.extend(zip(claim.dims or (), truth.dims or (), strict=False))
        return claim

    for position, (claim, truth) in enumerate(zip(declared, actual, strict=True)):
        zip_types(claim, truth, collect, f"{what} {position} is {truth}, expected {claim}")
    return [pair for pair in pairs if UNKNOWN not in pair]


def verify_fit(declared: Sequence[Attribute], actual: Sequence[Attribute], what: str) -> None:
    """Refuses values that can have their declared types at no size. The rest is checked later."""
    rules = Requirements()
    for claimed, true in paired_dims(declared, actual, what):
        rules.require(equal(true, claimed), f"the {what}s do not fit")


def bind_callee(
    declared: Sequence[Attribute], actual: Sequence[Attribute], what: str
) -> dict[Symbol, Dim]:
    """The callee's symbols in the caller's terms, each from its first appearance on its own."""
    pairs = reversed(paired_dims(declared, actual, what))
    return {claimed.symbol: true for claimed, true in pairs if claimed.symbol}


def in_callers_terms(type: _AttributeT, sizes: dict[Symbol, Dim]) -> _AttributeT:
    """A callee's type at a call. A size that the call does not determine becomes `?`."""
    return map_dims(
        type, lambda dim: dim.substitute(sizes) if sizes.keys() >= {*dim.symbols} else UNKNOWN
    )


class _Unnamed(Symbol):
    """One of the plain `?`s, under a name that no program can spell."""

    def __init__(self, number: int) -> None:
        super().__init__(f"?0{number}")

    def __str__(self) -> str:
        return "?"


def with_distinct_unknowns(types: Iterable[_AttributeT]) -> Iterator[_AttributeT]:
    """Stands a symbol of its own in for each `?`, so that a shape rule can run."""
    numbers = count()
    for type in types:
        yield map_dims(type, lambda dim: _Unnamed(next(numbers)).dim if dim == UNKNOWN else dim)


def normalized_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise VerifyException(f"axis {axis} is out of range for a rank of {rank}")
    return axis % rank


def normalized_axes(axes: Iterable[int], rank: int) -> list[int]:
    result = [normalized_axis(axis, rank) for axis in axes]
    if len(set(result)) != len(result):
        raise VerifyException(f"an axis appears twice in {result}")
    return result


def are_one_together(a: Dim, b: Dim) -> bool:
    """Whether neither can be 1 without the other, so that to broadcast they must be equal."""
    return _decides_being_one(a) == _decides_being_one(b)


def _decides_being_one(dim: Dim) -> Dim:
    """A simpler dimension that is 1 exactly when `dim` is: `n` for `min(n, 512)`."""
    match dim.atom:
        case Apply(kind="min", args=(inner, cap)) if (cap.constant or 0) > 1:
            return _decides_being_one(inner)
        case _:
            return dim
