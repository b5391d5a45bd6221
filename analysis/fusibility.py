"""Decides whether some stages can be one kernel without computing anything expensive twice.

A kernel inlines all its stages into the last one. So the question is in how many places each stage
then stands. That follows from how its readers index it, starting from the output:

- at the output's own element, once for each;
- at a row's statistic, such as its maximum, which is computed once for each row;
- in a sweep, the loop over the row that computes a statistic;
- rearranged, but with no element needed twice;
- or repeated, like an operand of a matrix product.

A stage that only moves data may stand in a few places of any kind. Any other must not be repeated,
and an expensive one must stand in one place. There is one exception: a stage that is needed both in
sweeps and at the output's element is kept in the output's row in between. That makes softmax one
kernel.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import TypeAlias

from anyshape.analysis.contraction import find_contraction
from anyshape.dialects import te
from anyshape.dialects.dim import Axis, Dim
from anyshape.dialects.graphs import post_order
from anyshape.dialects.interning import cached_property
from anyshape.dialects.primitives import PRIMITIVES

MAX_DEPTH = 80
"""Bounds a kernel's size, and the recursion of the passes that walk its expression."""
_MOST_INPUTS = 32
"""The time to compile a kernel grows faster than the number of tensors that it reads."""
_MOST_COPIES = 8
"""How often even a cheap stage may be inlined. Each stencil in a chain multiplies the copies."""


class Access(Enum):
    ALIGNED = auto()
    STATISTIC = auto()
    SWEEP = auto()
    PERMUTED = auto()
    """The outer axes are reordered, and rows stay whole."""
    ONCE = auto()
    REPEATED = auto()


_Surrounded: TypeAlias = tuple[te.Expr, tuple[te.Expr, ...]]
"""A node, with the reductions, lookups and choices around it."""
_Place: TypeAlias = tuple[Access, object]
"""How a stage is reached from the output, and by which route."""
_AT_OUTPUT: _Place = (Access.ALIGNED, None)
_PER_ROW: _Place = (Access.STATISTIC, None)
_REPEATED: _Place = (Access.REPEATED, None)


def is_expensive(node: te.Expr) -> bool:
    return isinstance(node, te.Call) and PRIMITIVES[node.primitive].expensive


class Stage:
    """What fusion needs to know of a stage. All of it comes from the body."""

    def __init__(self, tensor: te.Tensor) -> None:
        assert tensor.body is not None
        self.tensor, self.body = tensor, tensor.body
        self.domain = list(zip(tensor.axes, tensor.shape, strict=True))
        self.only_moves = isinstance(tensor.body, te.Load | te.Const | te.Index)
        self.reduces = any(isinstance(node, te.Reduce) for node in tensor.nodes)
        self.contracts = self.reduces and find_contraction(self.body, self.domain) is not None
        self.can_fail = any(node.can_fail for node in tensor.nodes)
        self.is_expensive = self.reduces or any(map(is_expensive, tensor.nodes))

    @cached_property
    def reads(self) -> list[tuple[te.Load, Access]]:
        nodes = post_order([(self.body, ())], _children)
        return [(x, self._access(x, around)) for x, around in nodes if isinstance(x, te.Load)]

    def _access(self, load: te.Load, around: tuple[te.Expr, ...]) -> Access:
        if any(isinstance(node, te.Lookup) for node in around):
            return Access.REPEATED
        swept = [(node.axis, node.extent) for node in around if isinstance(node, te.Reduce)]
        own, inner = (_varying([(a.dim, n) for a, n in part]) for part in (self.domain, swept))
        read = _varying(list(zip(load.indices, te.source_of(load).shape, strict=True)))
        if not around and read == own:
            return Access.ALIGNED
        if not around and read == own[:-1]:
            return Access.STATISTIC
        if not around and set(read) == set(own) and len(read) == len(own) and read[-1] == own[-1]:
            return Access.PERMUTED
        if len(around) == len(inner) == 1 and read == own + inner:
            return Access.SWEEP
        told_apart = {axis.dim for index, _ in read if (axis := _only_axis(index))}
        return Access.ONCE if told_apart >= {axis for axis, _ in own + inner} else Access.REPEATED


def _children(entry: _Surrounded) -> Iterator[_Surrounded]:
    node, around = entry
    for child in node.children:
        inside = isinstance(node, te.When) or (isinstance(node, te.Binder) and child is node.body)
        yield child, (*around, node) if inside else around


def analysed_stages(output: te.Tensor, inputs: Collection[te.Tensor] = ()) -> list[Stage]:
    """Lists the stages that compute `output` from `inputs`, in dependency order."""
    return [Stage(stage) for stage in te.stages_of([output], inputs)]


@dataclass(frozen=True)
class KernelPlan:
    kept_in_output: te.Tensor | None


def plan_kernel(stages: Sequence[Stage]) -> KernelPlan | None:
    """`stages` are in dependency order and end with the output. None if they do not fit."""
    output = stages[-1].tensor
    reducing = [stage for stage in stages if stage.reduces]
    inputs = {x for stage in stages for x in stage.tensor.sources} - {s.tensor for s in stages}
    if len(stages) > 1 and (
        sum(stage.body.depth - 1 or 1 for stage in stages) > MAX_DEPTH
        or len(inputs) > _MOST_INPUTS
        # With one stage that can fail, an error names the right op.
        or sum(stage.can_fail for stage in stages) > 1
        or (len(reducing) > 1 and any(stage.contracts for stage in reducing))
    ):
        return None

    costly: set[te.Tensor] = set()
    for stage in stages:
        if not stage.reduces and (stage.is_expensive or costly.intersection(stage.tensor.sources)):
            costly.add(stage.tensor)

    kept: te.Tensor | None = None
    places: dict[te.Tensor, set[_Place]] = {output: {_AT_OUTPUT}}
    for stage in reversed(stages):
        here = places.get(stage.tensor, set())
        sweeps = here - {_AT_OUTPUT}
        if (
            kept is None
            and stage.tensor in costly
            and stage.tensor.dtype is output.dtype
            and _AT_OUTPUT in here
            and {access for access, _ in sweeps} == {Access.SWEEP}
        ):
            kept, here = stage.tensor, {next(iter(sweeps))}
        if not _may_stand(stage, here):
            return None
        for load, access in stage.reads:
            reached = {_follow(place, access, stage.tensor, load) for place in here}
            places.setdefault(te.source_of(load), set()).update(reached)
    return KernelPlan(kept)


def _may_stand(stage: Stage, places: set[_Place]) -> bool:
    if len(places) > _MOST_COPIES:
        return False
    if stage.only_moves:
        return True
    if _REPEATED in places:
        return False
    if stage.can_fail and any(access is Access.ONCE for access, _ in places):
        # The elements that nothing reads would go unchecked.
        return False
    if stage.contracts and any(a not in (Access.ALIGNED, Access.PERMUTED) for a, _ in places):
        return False
    # When the output is itself a statistic, these two are one place.
    distinct = {_AT_OUTPUT if place == _PER_ROW else place for place in places}
    return len(distinct) <= 1 or not stage.is_expensive


def _follow(place: _Place, access: Access, reader: te.Tensor, load: te.Load) -> _Place:
    """Where a tensor stands that is read by `access` from a stage at `place`."""
    match place[0], access:
        case _, Access.ALIGNED:
            return place
        case Access.ALIGNED | Access.SWEEP, Access.STATISTIC:
            return _PER_ROW
        case Access.ALIGNED | Access.STATISTIC, Access.SWEEP:
            return Access.SWEEP, reader
        case Access.ALIGNED | Access.PERMUTED, Access.PERMUTED:
            return Access.PERMUTED, (place, load.indices)
        case (Access.REPEATED, _) | (_, Access.REPEATED | Access.STATISTIC):
            return _REPEATED
        case _:
            return Access.ONCE, (place, reader, load.indices)


def _varying(indexed: list[tuple[Dim, Dim]]) -> list[tuple[Dim, Dim]]:
    return [(index, extent) for index, extent in indexed if extent != 1]


def _only_axis(index: Dim) -> Axis | None:
    """The axis of which `index` is a one-to-one function, if there is one."""
    axes = index.axes
    line = index.linear_in(axes[0]) if len(axes) == 1 else None
    return axes[0] if line is not None and line[0].constant else None
