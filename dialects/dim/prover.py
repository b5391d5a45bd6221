"""What is known about sizes, and what follows from it.

The prover is sound and incomplete: `proves` answers True only for what holds at all sizes that
satisfy the assumptions. What it cannot prove is checked at run time.

An assumed equality is solved for one of its atoms, which `resolve` replaces from then on. An
assumed inequality narrows the interval of an atom, or else is kept whole. A question is resolved,
and then comes down to whether some dimensions are not negative, which `Search` answers.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from anyshape.dialects.dim.conditions import Condition, at_most, equal
from anyshape.dialects.dim.expr import (
    FUNCTIONS,
    Apply,
    Atom,
    Axis,
    Dim,
    Interval,
    Symbol,
    operands_of,
)
from anyshape.dialects.dim.inequalities import Search, elimination_order

_FACTS_PER_ATOM = 16
"""How many of the latest inequalities about an atom are kept, so that no proof scans them all."""
_RESTATEMENTS = 32
"""How many earlier equalities one new equality may have restated in its terms."""


@dataclass
class Facts:
    """What is known about sizes at one point of a program."""

    _merged: dict[Atom, Dim] = field(default_factory=dict[Atom, Dim])
    """The union-find forest: each merged atom points towards its representative."""
    _intervals: dict[Atom, Interval] = field(default_factory=dict[Atom, Interval])
    _extents: dict[Atom, Dim] = field(default_factory=dict[Atom, Dim])
    """What each axis in scope stays below."""
    _multiples: dict[Symbol, Dim] = field(default_factory=dict[Symbol, Dim])
    """`n` as `8 * q`, from `n mod 8 == 0`."""
    _nonnegative: dict[Atom, tuple[Dim, ...]] = field(default_factory=dict[Atom, tuple[Dim, ...]])
    """The inequalities that no interval can hold, under each atom in them."""
    _dependents: dict[Atom, tuple[Atom, ...]] = field(default_factory=dict[Atom, tuple[Atom, ...]])
    """The merged applications that have an atom in their arguments or in their representative."""
    _broadcastable: set[frozenset[Dim]] = field(default_factory=set[frozenset[Dim]])
    consequences: dict[Hashable, Any] = field(default_factory=dict[Hashable, Any], compare=False)
    """What callers have worked out from these facts. It is dropped when they change."""

    def copy(self) -> Facts:
        tables: dict[str, Any] = {**vars(self), "consequences": {}}
        return replace(self, **{name: table.copy() for name, table in tables.items()})

    def assuming(self, condition: Condition | None) -> Facts:
        facts = self.copy()
        if condition is not None:
            facts.assume(condition)
        return facts

    def inside(self, axis: Axis, extent: Dim) -> Facts:
        """The facts in the body of a loop of `axis` over `extent`."""
        facts = self.assuming(at_most(1, extent))
        bounds = [extent, facts.resolve(extent)]
        high = min(bound.interval(facts._intervals)[1] for bound in bounds)
        facts._forget(axis)
        facts._intervals[axis] = (0, high - 1)
        if usable := [bound for bound in bounds if axis not in bound.symbols]:
            facts._extents[axis] = usable[-1]
        return facts

    def assume(self, condition: Condition) -> None:
        self.consequences.clear()
        lhs, rhs = self.resolve(condition.lhs), self.resolve(condition.rhs)
        match condition.relation:
            case "broadcasts":
                self._broadcastable.add(frozenset((lhs, rhs)))
            case "<=":
                self._assume_nonnegative(rhs - lhs)
            case "==" if lhs != rhs:
                pending = [lhs - rhs]
                # Dropping what is left loses facts, which is safe.
                for _ in range(_RESTATEMENTS + 1):
                    if pending:
                        pending += self._assume_zero(self.resolve(pending.pop()))
            case _:
                pass

    def resolve(self, dim: Dim) -> Dim:
        """`dim` with each merged atom replaced by its representative."""
        start = dim
        while self._merged and (new := dim.substitute(self._merged)) != dim:
            dim = new
        if start.symbol is not None and start.symbol in self._merged:
            self._merged[start.symbol] = dim
        return dim

    def simplify(self, dim: Dim) -> Dim:
        """`dim` without the divisions, minima and maxima that these facts decide."""
        return self.resolve(dim).map_atoms(self._simplify_atom)

    def proves(self, condition: Condition) -> bool:
        lhs, rhs = condition.lhs, condition.rhs
        if lhs == rhs:
            return True
        match condition.relation:
            case "<=":
                return self._proves_nonnegative(self.resolve(rhs - lhs))
            case "==":
                return self._proves_zero(self.resolve(lhs - rhs))
            case "broadcasts":
                lhs, rhs = self.resolve(lhs), self.resolve(rhs)
                return (
                    frozenset((lhs, rhs)) in self._broadcastable
                    or any(map(self._proves_zero, (lhs - rhs, lhs - 1, rhs - 1)))
                    or _broadcasts_to(lhs, rhs)
                    or _broadcasts_to(rhs, lhs)
                )

    def refutes(self, condition: Condition) -> bool:
        lhs, rhs = condition.lhs, condition.rhs
        match condition.relation:
            case "<=":
                return self.proves(at_most(rhs + 1, lhs))
            case "==":
                difference = self.resolve(lhs - rhs).substitute(self._multiples)
                if difference.step and difference.offset % difference.step:
                    return True
                return self.refutes(at_most(lhs, rhs)) or self.refutes(at_most(rhs, lhs))
            case "broadcasts":
                return all(map(self.refutes, (equal(lhs, rhs), equal(lhs, 1), equal(rhs, 1))))

    def _forget(self, axis: Axis) -> None:
        """Drops all that is known of an outer axis which an inner one of the same name hides."""

        def hidden(*dims: Dim) -> bool:
            return any(axis in dim.symbols for dim in dims)

        self._merged = {a: d for a, d in self._merged.items() if not hidden(a.dim, d)}
        self._extents = {a: d for a, d in self._extents.items() if not hidden(a.dim, d)}
        self._intervals = {a: span for a, span in self._intervals.items() if not hidden(a.dim)}
        self._multiples.pop(axis, None)
        self._broadcastable = {pair for pair in self._broadcastable if not hidden(*pair)}
        self._nonnegative = {
            atom: tuple(fact for fact in facts if not hidden(fact))
            for atom, facts in self._nonnegative.items()
        }

    def _assume_zero(self, zero: Dim) -> list[Dim]:
        """Returns the other zeros that must be assumed again, now that an atom has been merged."""
        if zero.constant is not None:
            return []
        zero = zero // math.gcd(*zero.terms.values())
        match zero.atom or (-zero).atom:
            case Apply(kind="mod", args=(value, by)) if value.symbol and (by.constant or 0) > 0:
                known = self._multiples.get(value.symbol, value)
                step = math.lcm(by.offset, *known.terms.values())
                self._multiples[value.symbol] = Axis(f"{value.symbol.key} / {step}").dim * step
            case _:
                pass
        for atom in sorted(zero.atoms, key=elimination_order, reverse=True):
            line = zero.linear_in(atom)
            if line is not None and line[0].constant in (1, -1):
                return self._merge(atom, -line[1] * line[0])
        self._assume_nonnegative(zero)
        self._assume_nonnegative(-zero)
        return []

    def _merge(self, atom: Atom, value: Dim) -> list[Dim]:
        # A merged application is kept wholly in terms of representatives. Otherwise it would no
        # longer be recognised, and could come to stand for an expression that contains it.
        stale = [other for other in self._dependents.pop(atom, ()) if other in self._merged]
        reopened = [other.dim - self._merged.pop(other) for other in dict.fromkeys(stale)]
        # What was known of the atom is now known of its representative.
        carried = [*self._nonnegative.pop(atom, ()), *self._bounds_of(atom, value)]
        self._merged[atom] = value
        if isinstance(atom, Apply):
            for part in {*atom.dim.walk(), *value.walk()} - {atom}:
                self._dependents[part] = (*self._dependents.get(part, ()), atom)
        for fact in carried:
            self._assume_nonnegative(self.resolve(fact))
        return reopened

    def _bounds_of(self, atom: Atom, value: Dim) -> Iterator[Dim]:
        """What is not negative, given that `atom` is `value`."""
        low, high = atom.dim.interval(self._intervals)
        if math.isfinite(low):
            yield value - int(low)
        if math.isfinite(high):
            yield int(high) - value
        match atom:
            case Apply(kind="min" | "max", args=args):
                yield from (arg - value if atom.kind == "min" else value - arg for arg in args)
            case Apply(kind="floordiv", args=(whole, by)) if (by.constant or 0) > 0:
                yield from (whole - value * by, value * by + by - 1 - whole)
            case Axis() if atom in self._extents:
                yield self._extents[atom] - 1 - value
            case _:
                pass

    def _assume_nonnegative(self, dim: Dim) -> None:
        if dim.constant is not None or dim.interval(self._intervals)[0] >= 0:
            return
        dim = Dim({monomial: c // dim.step for monomial, c in dim.terms.items()})
        variable = dim - dim.offset
        if (atom := variable.atom) is not None:
            self._intervals[atom] = (-dim.offset, atom.dim.interval(self._intervals)[1])
        elif (atom := (-variable).atom) is not None:
            self._intervals[atom] = (atom.dim.interval(self._intervals)[0], dim.offset)
        else:
            for part in dict.fromkeys(dim.walk()):
                earlier = [fact for fact in self._nonnegative.get(part, ()) if fact != dim]
                self._nonnegative[part] = (*earlier, dim)[-_FACTS_PER_ATOM:]
        # A positive product of sizes has positive factors.
        if len(variable.terms) == 1 and dim.offset < 0 and variable.atom is None:
            ((factors, c),) = variable.terms.items()
            if c > 0 and all(isinstance(factor, Symbol) for factor in factors):
                for factor in factors:
                    self._assume_nonnegative(factor.dim - 1)

    def _proves_zero(self, dim: Dim) -> bool:
        if dim.constant is not None:
            return dim == 0
        if _without_remainders(dim.substitute(self._multiples)) == 0:
            return True
        return self._proves_nonnegative(dim) and self._proves_nonnegative(-dim)

    def _proves_nonnegative(self, goal: Dim) -> bool:
        return Search(self._intervals, self._extents, self._nonnegative, self.resolve).proves(goal)

    def _simplify_atom(self, atom: Atom) -> Dim:
        if not isinstance(atom, Apply):
            return atom.dim
        args = [self.simplify(arg) for arg in atom.args]
        if atom.is_infix:
            whole, rest = args[0].long_division(args[1])
            if self.proves(at_most(0, rest)) and self.proves(at_most(rest + 1, args[1])):
                return whole if atom.kind == "floordiv" else rest
        elif atom.kind != "broadcast":
            sign = 1 if atom.kind == "min" else -1
            for arg in list(args):
                if any(o is not arg and self.proves(at_most(o * sign, arg * sign)) for o in args):
                    args = [other for other in args if other is not arg]
        return FUNCTIONS[atom.kind](*args)


def _broadcasts_to(part: Dim, whole: Dim) -> bool:
    """Whether `whole` is a broadcast of all that `part` is one of."""
    return {*operands_of("broadcast", [part])} <= {*operands_of("broadcast", [whole])}


def _without_remainders(dim: Dim) -> Dim:
    def expand(atom: Atom) -> Dim:
        match atom:
            case Apply(kind="mod", args=(value, by)):
                return value - value // by * by
            case _:
                return atom.dim

    return dim.map_atoms(expand)
