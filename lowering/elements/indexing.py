"""A point in a loop nest, and the integer arithmetic of indices at it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce

from anyshape.dialects import te
from anyshape.dialects.dim import Apply, Atom, Axis, Condition, Dim, Symbol
from anyshape.dialects.dtypes import DType
from anyshape.lowering.kernel_builder import KernelBuilder, Value, ValueLike


@dataclass(frozen=True)
class Point:
    """The values of the sizes and axes in scope, for one element or for a vector of them."""

    builder: KernelBuilder
    values: Mapping[Symbol, Value]
    along: Axis | None = None
    """The axis that counts up across the lanes. `values` has its value in the first."""
    lanes: int = 1
    mask: Value | None = None
    """The active lanes. There is at least one, so what is the same in all may be read unmasked."""
    known: dict[te.Expr, Value] = field(default_factory=dict[te.Expr, Value])
    starts_row: bool = False
    """Whether code emitted here runs exactly once ahead of each row of the output."""

    def at(self, axis: Axis, value: Value) -> Point:
        known = {expr: result for expr, result in self.known.items() if axis not in expr.axes}
        along = None if axis == self.along else self.along
        return replace(
            self, values={**self.values, axis: value}, along=along, known=known, starts_row=False
        )

    def across(self, axis: Axis, first: Value, lanes: int, mask: Value | None = None) -> Point:
        return replace(
            self.at(axis, first), along=axis if lanes > 1 else None, lanes=lanes, mask=mask
        )

    def branch(self, mask: Value | None = None) -> Point:
        """The same point inside a branch, where new values are not visible to the outside."""
        return replace(self, known=dict(self.known), mask=mask or self.mask, starts_row=False)

    def varies(self, symbols: frozenset[Axis] | tuple[Symbol, ...]) -> bool:
        """Whether any of `symbols` differs from lane to lane."""
        return any(s == self.along or self.values[s].lanes > 1 for s in symbols)

    def first_lanes(self, count: Value, lanes: int) -> Value:
        """The mask of a tail with `count` elements left."""
        return self.builder.iota(DType.i32, lanes) < count.at_most(lanes).cast(DType.i32)

    def index(self, dim: Dim, first_lane: bool = False) -> Value:
        terms: list[Value] = []
        for monomial, coefficient in dim.terms.items():
            factors = [self._atom(atom, first_lane) for atom in monomial]
            if coefficient != 1 or not factors:
                factors.insert(0, self.builder.constant(_wrapped(coefficient)))
            terms.append(reduce(Value.__mul__, sorted(factors, key=_hoisting_order)))
        if not terms:
            return self.builder.constant(0)
        return reduce(Value.__add__, sorted(terms, key=_hoisting_order))

    def holds(self, condition: Condition) -> Value:
        lhs, rhs = self.index(condition.lhs), self.index(condition.rhs)
        if condition.relation == "broadcasts":
            return lhs.equals(rhs) | lhs.equals(1) | rhs.equals(1)
        return lhs <= rhs if condition.relation == "<=" else lhs.equals(rhs)

    def _atom(self, atom: Atom, first_lane: bool) -> Value:
        if isinstance(atom, Symbol):
            counts_up = atom == self.along and not first_lane
            value = self.values[atom]
            return value + self.builder.iota(DType.i64, self.lanes) if counts_up else value
        assert isinstance(atom, Apply)
        args = [self.index(arg, first_lane) for arg in atom.args]
        match atom.kind:
            case "min":
                return reduce(Value.at_most, args)
            case "max":
                return reduce(Value.at_least, args)
            case "broadcast":
                return reduce(lambda a, b: a.equals(1).select(b, a), args)
            case _:
                quotient, remainder = args[0] / args[1], args[0] % args[1]
                if any(arg.interval()[0] < 0 for arg in atom.args):
                    rounded_up = remainder.differs(0) & (remainder < 0).differs(args[1] < 0)
                    quotient = rounded_up.select(quotient - 1, quotient)
                    remainder = rounded_up.select(remainder + args[1], remainder)
                return quotient if atom.kind == "floordiv" else remainder


def unravel(flat: Value, axes: Sequence[tuple[Axis, Dim]], point: Point) -> Point:
    """The point that is number `flat` in the row-major order of `axes`."""
    for position, (axis, extent) in reversed(list(enumerate(axes))):
        size = point.index(extent)
        point, flat = point.at(axis, flat % size if position else flat), flat / size
    return point


def divided_up(whole: Value, size: ValueLike) -> Value:
    return (whole + (size - 1)) / size


def _hoisting_order(value: Value) -> tuple[int, int]:
    """Combining outer values first lets the builder keep them out of the inner loops."""
    return value.depth, value.lanes


def _wrapped(number: int) -> int:
    return (number + 2**63) % 2**64 - 2**63
