"""The search for a proof that a dimension is not negative.

Intervals settle an easy goal, but treat each atom as unrelated to the others. Two kinds of step
bring back how they are related, until intervals do settle it:

- An atom gives way to a bound on it. Inside `i in n`, the goal `n - 1 - i` becomes `0`.
- A known inequality is subtracted. Given `b - a` and `c - b`, the goal `c - a` becomes `c - b`.

The search is depth first, and gives up after a fixed number of steps.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from fractions import Fraction

from anyshape.dialects.dim.expr import Apply, Atom, Axis, Dim, Interval, Symbol

_MOST_STEPS = 200
_MOST_DEPTH = 16


def elimination_order(atom: Atom) -> tuple[int, object]:
    """Atoms that sort later give way to earlier ones, so a user's own symbols survive."""
    if not isinstance(atom, Symbol):
        return 3, atom.key
    if isinstance(atom, Axis):
        return 2, atom.key
    return (0 if atom.unknown_number is None else 1), atom.key


@dataclass
class Search:
    """One search, over the tables of a `Facts`."""

    intervals: Mapping[Atom, Interval]
    extents: Mapping[Atom, Dim]
    nonnegative: Mapping[Atom, tuple[Dim, ...]]
    resolve: Callable[[Dim], Dim]
    _tried: dict[Dim, bool] = field(default_factory=dict[Dim, bool])

    def proves(self, goal: Dim, used: tuple[Dim, ...] = (), depth: int = 0) -> bool:
        """Whether `goal >= 0`. `used` are the inequalities subtracted on the way to it."""
        low, high = goal.interval(self.intervals)
        if low >= 0:
            return True
        if goal in self._tried:
            return self._tried[goal]
        if high < 0 or depth == _MOST_DEPTH or len(self._tried) == _MOST_STEPS:
            return False
        self._tried[goal] = False
        rests = list(self._less_facts(goal, used))
        self._tried[goal] = (
            any(rest.interval(self.intervals)[0] >= 0 for _, rest in rests)
            or any(
                all(self.proves(subgoal, used, depth + 1) for subgoal in subgoals)
                for subgoals in self._by_bounds(goal)
            )
            or any(self.proves(rest, (*used, fact), depth + 1) for fact, rest in rests)
        )
        return self._tried[goal]

    def _less_facts(self, goal: Dim, used: tuple[Dim, ...]) -> Iterator[tuple[Dim, Dim]]:
        """Each unused fact that can cancel a term of `goal`, with what is then left to prove."""
        related = (fact for atom in goal.atoms for fact in self.nonnegative.get(atom, ()))
        for fact in dict.fromkeys(fact for fact in related if fact not in used):
            ratios = dict.fromkeys(
                Fraction(mine, c)
                for monomial, c in fact.terms.items()
                if monomial and (mine := goal.terms.get(monomial, 0)) * c > 0
            )
            for ratio in ratios:
                yield fact, goal * ratio.denominator - fact * ratio.numerator

    def _by_bounds(self, goal: Dim) -> Iterator[list[Dim]]:
        """Lists of simpler goals. Any list that is all non-negative shows that `goal` is."""
        for atom in sorted(goal.atoms, key=elimination_order, reverse=True):
            slope, rest = goal.long_division(atom.dim)
            low, high = slope.interval(self.intervals)
            # How the goal, which is `slope * atom + rest`, moves as the atom grows.
            rises, falls = low >= 0, high <= 0
            match atom:
                case Apply(kind="min" | "max" | "broadcast", args=args):
                    # The atom is one of its arguments, and an extremum is on one side of them all.
                    cases = [slope * arg + rest for arg in args]
                    if (atom.kind == "min" and falls) or (atom.kind == "max" and rises):
                        yield from ([case] for case in cases)
                    else:
                        yield cases
                case Apply(kind="mod", args=(value, by)) if rises or falls:
                    # 0 <= atom <= by - 1, and atom <= value if that is not negative.
                    yield [by - 1, rest if rises else slope * (by - 1) + rest]
                    if falls:
                        yield [by - 1, value, slope * value + rest]
                case Apply(kind="floordiv", args=(value, by)) if rises:
                    # value - by + 1 <= atom * by, and 0 <= atom if value is not negative.
                    yield [by - 1, slope * (value - by + 1) + rest * by]
                    yield [by - 1, value, rest]
                case Apply(kind="floordiv", args=(value, by)) if falls:
                    # atom * by <= value, and a multiple of `by` above `-by` is not negative.
                    yield [by - 1, slope * value + rest * by + by - 1]
                case Axis() if falls and atom in self.extents:
                    yield [slope * (self.resolve(self.extents[atom]) - 1) + rest]
                case Symbol() if rises:
                    yield [slope * int(atom.dim.interval(self.intervals)[0]) + rest]
                case _:
                    pass
