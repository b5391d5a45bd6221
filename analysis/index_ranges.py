"""The values that the axes of a `te` expression take, at one place in it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import count

from anyshape.dialects import te
from anyshape.dialects.dim import (
    Apply,
    Atom,
    Axis,
    Condition,
    Dim,
    Facts,
    at_most,
    maximum,
    minimum,
    product,
    total,
)


@dataclass(frozen=True)
class IndexScope:
    facts: Facts = field(default_factory=Facts)
    extents: dict[Axis, Dim] = field(default_factory=dict[Axis, Dim])
    swept: dict[Axis, tuple[Dim, Dim]] = field(default_factory=dict[Axis, tuple[Dim, Dim]])
    """The first and the last value of each axis that takes all those between, outermost first."""
    conditions: tuple[Dim, ...] = ()
    """Sizes that are positive exactly when the choices around this place lead to it."""
    is_sure: bool = True
    """Whether `swept` and `conditions` say exactly at which points this place is evaluated."""

    def inside(self, *loops: tuple[Axis, Dim]) -> IndexScope:
        scope = self
        for axis, extent in loops:
            # A loop that is empty for only some outer indices would leave holes.
            is_whole = not extent.axes or (
                all(outer in scope.swept for outer in extent.axes)
                and scope.facts.proves(at_most(1, extent))
            )
            swept = scope.swept | {axis: (Dim.of(0), extent - 1)}
            scope = replace(
                scope.at_some(axis, extent), swept=swept, is_sure=scope.is_sure and is_whole
            )
        return scope

    def at_some(self, axis: Axis, extent: Dim) -> IndexScope:
        """Adds an axis whose one value is in range, but otherwise unknown."""
        return replace(
            self, facts=self.facts.inside(axis, extent), extents=self.extents | {axis: extent}
        )

    def given(self, condition: Condition | None) -> IndexScope:
        """Enters a choice. It stays sure if the condition is on sizes, or just bounds one axis."""
        scope = replace(self, facts=self.facts.assuming(condition))
        if condition is None or condition.relation != "<=":
            return replace(scope, is_sure=False)
        slack = condition.rhs - condition.lhs
        axes = slack.axes
        if not axes:
            return replace(scope, conditions=(*self.conditions, slack + 1))
        line = slack.linear_in(axes[0]) if len(axes) == 1 and axes[0] in self.swept else None
        if line is None or line[0] not in (1, -1) or self.extents[axes[0]].axes:
            return replace(scope, is_sure=False)
        first, last = self.swept[axes[0]]
        span = (maximum(first, -line[1]), last) if line[0] == 1 else (first, minimum(last, line[1]))
        return replace(scope, swept=self.swept | {axes[0]: span})

    @property
    def counts(self) -> list[Dim]:
        """Sizes of which one is not positive exactly when nothing is evaluated here."""
        lengths = [last - first + 1 for first, last in self.swept.values()]
        return [n for n in (*lengths, *self.conditions) if not n.axes and n.interval()[0] < 1]

    @property
    def is_never_reached(self) -> bool:
        return any(n.interval()[1] < 1 for n in (*self.counts, *self.extents.values()))

    def fresh_axes(self) -> Iterator[Axis]:
        return (axis for n in count() if (axis := Axis(f"g{n}")) not in self.extents)

    def extremes(self, index: Dim) -> tuple[Dim, Dim] | None:
        """The least and the greatest value that `index` really takes, if they can be told."""
        least, greatest = (self._extreme(index, sign) for sign in (-1, 1))
        return None if least is None or greatest is None else (least, greatest)

    def magnitude(self, dim: Dim) -> Dim:
        """A polynomial in sizes that is no smaller than `dim`, its parts or their negations."""

        def of(atom: Atom) -> Dim:
            if isinstance(atom, Apply):
                return total(map(self.magnitude, atom.args))
            return self.magnitude(self.extents[atom]) if isinstance(atom, Axis) else atom.dim

        return total(product(map(of, monomial)) * abs(c) for monomial, c in dim.terms.items())

    def _extreme(self, index: Dim, sign: int) -> Dim | None:
        """Puts each axis, innermost first, at the end that moves `index` the way of `sign`."""
        for axis, (first, last) in reversed(self.swept.items()):
            directions = self._directions(index, axis)
            if len(directions) > 1:
                return None
            index = index.substitute({axis: last if sign in directions else first})
        return index if self.is_sure and not index.axes else None

    def _directions(self, dim: Dim, axis: Axis) -> set[int]:
        """Which ways `dim` may move as `axis` grows: 1 for up, and -1 for down."""
        directions: set[int] = set()
        for atom in (atom for atom in dim.atoms if axis in atom.dim.symbols):
            slope = dim.long_division(atom.dim)[0]
            if (
                isinstance(atom, Apply)
                and atom.kind == "floordiv"
                and (atom.args[1].constant or 0) > 0
            ):
                inner = self._directions(atom.args[0], axis)
            elif isinstance(atom, Apply) and atom.kind in ("min", "max"):
                inner = {way for arg in atom.args for way in self._directions(arg, axis)}
            else:
                inner = {1} if atom == axis else {1, -1}
            signs = [
                s for s in (1, -1) if not slope.axes and self.facts.proves(at_most(0, slope * s))
            ]
            directions |= {way * s for way in inner for s in signs[:1] or (1, -1)}
        return directions


def reads_in_range(expr: te.Expr, loops: Iterable[tuple[Axis, Dim]]) -> bool:
    """Whether every load is proved to be in range, from just the loops that `expr` uses."""
    facts = IndexScope().inside(*(loop for loop in loops if loop[0] in expr.axes)).facts
    return all(
        facts.proves(at_most(0, index)) and facts.proves(at_most(index + 1, size))
        for load in expr.loads
        for index, size in zip(load.indices, te.source_of(load).shape, strict=True)
    )


def kept_in_range(expr: te.Expr, loops: Iterable[tuple[Axis, Dim]]) -> te.Expr:
    """`expr`, which reads tensors of fixed shapes, made safe to evaluate without its checks.

    A call's checks are waived when it reads nothing, but its weights are laid out all the same.
    """

    def clamped(load: te.Load) -> te.Expr:
        shape = te.source_of(load).shape
        if 0 in shape:
            return te.const(0, load.dtype)
        pairs = zip(load.indices, shape, strict=True)
        return te.Load(load.source, tuple(minimum(maximum(i, 0), n - 1) for i, n in pairs))

    return expr if reads_in_range(expr, loops) else expr.rewrite(on_load=clamped)
