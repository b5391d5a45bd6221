"""Scalar code in a loop nest: checked reads, branches, loops and assertions over `te` values.

Code is first built as one expression, which fuses and vectorises. What no expression can say raises
`NeedsStatementsError`, and its caller builds it again as the statements of a `te.Routine`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TypeAlias

from xdsl.utils.exceptions import VerifyException

from anyshape.analysis.index_ranges import IndexScope
from anyshape.dialects import te
from anyshape.dialects.dim import Axis, Dim, Facts, at_most, format_dims, minimum
from anyshape.dialects.dtypes import DType
from anyshape.dialects.te import Expr, call
from anyshape.dialects.te.fresh import fresh_axis
from anyshape.dialects.te.lookups import Position, take
from anyshape.dialects.te.routine import Array, Scalar
from anyshape.dialects.types import Dims, TensorType
from anyshape.library import accumulation
from anyshape.library.builder import build
from anyshape.library.index_arithmetic import (
    FALSE,
    TRUE,
    as_condition,
    as_size,
    decided,
    negation,
    of_size,
    selected,
)
from anyshape.library.value import Value
from anyshape.library.views import View

Loop: TypeAlias = tuple[Axis, Dim]
Code: TypeAlias = Callable[["Body", Sequence[Expr]], Sequence[Expr]]
"""Builds some scalars from others, at a place."""

DEEPEST = 48
"""A deeper value is stored, which keeps the expressions that use it within `te`'s limit."""


class NeedsStatementsError(Exception):
    """The code cannot be an expression."""


@dataclass
class Statements:
    """A routine that is being written, and the assertions in it."""

    routine: te.Routine
    failures: dict[str, Array] = field(default_factory=dict[str, Array])
    """For each message, the flag that is set if its assertion fails."""

    def run(self) -> list[Value]:
        """Calls the routine, and gives its arrays."""
        results = build.run(self.routine)
        for message, flag in self.failures.items():
            failed = results[self.routine.arrays.index(flag.variable)]
            build.require_true(build.elementwise("not", failed), message)
        return results


@dataclass(frozen=True)
class Body:
    """A place in scalar code. With no `path`, it is in the function that is being built."""

    path: tuple[Loop | Expr, ...] = ()
    """The loops and the conditions around this place, from the outermost."""
    indices: Dims = ()
    """Where in its loop nest it is."""
    statements: Statements | None = None

    @cached_property
    def scope(self) -> IndexScope:
        scope = IndexScope(build.facts)
        for step in self.path:
            is_loop = isinstance(step, tuple)
            scope = scope.inside(step) if is_loop else scope.given(as_condition(step))
        return scope

    @property
    def facts(self) -> Facts:
        return self.scope.facts

    def inside(self, *steps: Loop | Expr) -> Body:
        return replace(self, path=(*self.path, *steps))

    def checked(self, index: Expr, size: Dim, reason: str) -> Position:
        """An index that is proved or required to be in range, or else a value still to check."""
        if (dim := as_size(index)) is None:
            return index
        scope = self.scope
        sides = [not scope.facts.proves(at_most(*pair)) for pair in ((0, dim), (dim + 1, size))]
        if not any(sides):
            return dim
        if (extremes := scope.extremes(dim)) is None:
            return te.Index(dim)
        for is_doubtful, miss in zip(sides, (-extremes[0], extremes[1] + 1 - size), strict=True):
            if is_doubtful and not scope.facts.proves(at_most(miss, 0)):
                # Nothing is read in a loop that is empty.
                build.require(at_most(minimum(miss, *scope.counts), 0), reason)
        return dim

    def positions(self, at: Sequence[Expr], shape: Dims) -> list[Position]:
        if len(at) != len(shape):
            raise VerifyException(f"{len(at)} indices do not fit the shape {format_dims(shape)}")
        reason = f"is out of range for the shape {format_dims(shape)}"
        return [
            self.checked(index, size, f"the index on axis {axis} {reason}")
            for axis, (index, size) in enumerate(zip(at, shape, strict=True))
        ]

    def read(self, x: View, at: Sequence[Expr]) -> Expr:
        """An element of `x`. An index that is out of range is an input error."""
        positions = self.positions(at, x.shape)
        indices = [position for position in positions if isinstance(position, Dim)]
        return x[indices] if len(indices) == len(at) else take(x.tensor(), positions)

    def stored(self, x: Expr) -> Expr:
        """`x`, computed here and then only read."""
        if self.statements is not None:
            return self._variable(x).value
        loops = [step for step in self.path if isinstance(step, tuple)]
        if len(loops) < len(self.path) or _is_carried(x) or any(n.axes for _, n in loops):
            raise NeedsStatementsError
        type, axes = TensorType.of([n for _, n in loops], x.dtype), tuple(dict(loops))
        value = build.compute(accumulation.name_of(x), te.Tensor(type, "", axes, x))
        return build.tensor(value)[[axis.dim for axis in axes]]

    def require(self, truth: Expr, message: str) -> None:
        """Makes it an input error if `truth` is false here."""
        if (truth := decided(self.facts, truth)) is TRUE:
            return
        if (statements := self.statements) is not None:
            if message not in statements.failures:
                # Each iteration of a parallel loop would have its own copy of a scalar.
                flag = statements.routine.array("failed", TensorType.of([1], DType.i1))
                statements.failures[message] = flag
            with statements.routine.only_if(negation(truth)):
                statements.failures[message][0] = True
        elif not self.path and (condition := as_condition(truth)) is not None:
            build.require(condition, message)
        else:
            for step in reversed(self.path):
                truth = _throughout(step, truth)
            if _is_carried(truth):
                raise NeedsStatementsError
            build.require_true(build.compute("holds", te.compute([], lambda: truth)), message)

    def choose(
        self, truth: Expr, then: Code, otherwise: Code, dtypes: Sequence[DType]
    ) -> Sequence[Expr]:
        """Runs one of two branches, which give values of `dtypes`."""
        if (truth := decided(self.facts, truth)) in (TRUE, FALSE):
            return (then if truth is TRUE else otherwise)(self, [])
        branches = ((truth, then), (negation(truth), otherwise))
        if self.statements is None:
            first, second = (code(self.inside(taken), []) for taken, code in branches)
            return list(map(partial(self._either, truth), first, second))
        results = [self._variable(te.const(0, dtype)) for dtype in dtypes]
        for taken, code in branches:
            with self.statements.routine.only_if(taken):
                self._assign(results, code(self.inside(taken), []))
        return [result.value for result in results]

    def count(self, trips: Expr, initial: Sequence[Expr], code: Code) -> Sequence[Expr]:
        """Repeats `code`, which takes the number of the iteration and then the carried values."""
        extent = as_size(trips)
        if self.statements is None:
            if extent is None:
                raise NeedsStatementsError
            return self._reduce(extent, initial, code)
        routine, state = self.statements.routine, list(map(self._variable, initial))
        before = [variable.value for variable in state]
        if extent is None:
            with routine.count_to(self.stored(trips)) as index:
                self._assign(state, code(self.inside(call("lt", index, trips)), [index, *before]))
        else:
            with routine.loop(extent) as (step,):
                body = self.inside((step.axes[0], extent))
                self._assign(state, code(body, [te.Index(step), *before]))
        return before

    def repeat(self, initial: Sequence[Expr], code: Code) -> Sequence[Expr]:
        """Repeats `code` on the carried values for as long as the first of them is true."""
        if self.statements is None:
            raise NeedsStatementsError
        state = list(map(self._variable, initial))
        before = [variable.value for variable in state]
        with self.statements.routine.as_long_as(before[0]):
            again, *after = code(self.inside(before[0]), before)
            # An assertion may be all that ends the loop.
            for flag in self.statements.failures.values():
                again = call("and", again, negation(flag[0]))
            self._assign(state, [again, *after])
        return before

    def _either(self, truth: Expr, then: Expr, otherwise: Expr) -> Expr:
        parts = (node for side in (then, otherwise) for node in side.walk())
        if any(node.can_fail or node.dims for node in parts if not _is_plain(node)):
            return lazily(truth, then, otherwise)
        return selected(self.facts, truth, then, otherwise)

    def _reduce(self, extent: Dim, initial: Sequence[Expr], code: Code) -> Sequence[Expr]:
        axis = Axis(f"j{len(self.path)}")
        before = [accumulation.placeholder(x.dtype) for x in initial]
        after = code(self.inside((axis, extent)), [te.Index(axis.dim), *before])
        results: list[Expr] = []
        for start, so_far, updated in zip(initial, before, after, strict=True):
            if (found := accumulation.recognised(so_far, updated, before)) is None:
                raise NeedsStatementsError
            results.append(
                found.total(start, lambda reducer, x: te.reduction(axis, extent, reducer, x))
            )
        return results

    def _variable(self, x: Expr) -> Scalar:
        assert self.statements is not None
        return self.statements.routine.scalar("t", x)

    def _assign(self, variables: Sequence[Scalar], values: Sequence[Expr]) -> None:
        """Sets them all at once, since one's new value may read another's old one."""
        values = list(map(self.stored, values)) if len(values) > 1 else values
        for variable, value in zip(variables, values, strict=True):
            variable.value = value


def scalars(code: Callable[[Body], Sequence[Expr]]) -> Sequence[Expr]:
    """Builds scalar code that stands outside any loop nest."""
    try:
        return code(Body())
    except NeedsStatementsError:
        statements = Statements(routine := te.Routine("scalars"))
    results = code(Body(statements=statements))
    first = len(routine.arrays)
    for result in results:
        routine.array("y", TensorType.of([], result.dtype))[()] = result
    if not routine.arrays:
        return []
    return [build.tensor(value)[()] for value in statements.run()[first:]]


def _is_carried(x: Expr) -> bool:
    return any(map(accumulation.is_placeholder, x.loads))


def _is_plain(node: Expr) -> bool:
    """Whether it is a size that has a value even where its branch is not taken."""
    return isinstance(node, te.Index) and all(by.constant for by in node.value.divisors)


def lazily(truth: Expr, then: Expr, otherwise: Expr) -> Expr:
    """Evaluates only the side that is taken."""
    if (condition := as_condition(truth)) is not None:
        return te.When(condition, then, otherwise)
    axis = fresh_axis("taken", truth, then, otherwise)
    choice = te.When(at_most(1, axis.dim), then, otherwise)
    return te.Lookup(axis, Dim.of(2), False, te.cast(truth, DType.i64), choice)


def _throughout(step: Loop | Expr, truth: Expr) -> Expr:
    """Whether `truth` holds wherever a loop or a condition leads to it."""
    if not isinstance(step, tuple):
        return lazily(step, truth, TRUE)
    axis, extent = step
    if axis in truth.axes:
        return te.Reduce(axis, extent, "all", truth)
    if extent.interval()[0] >= 1:
        return truth
    return lazily(call("le", 1, of_size(extent)), truth, TRUE)
