"""An element of a stage as one expression of the placeholders."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from itertools import count

from anyshape.dialects.dim import Axis, Dim
from anyshape.dialects.te.builder import Tensor, source_of
from anyshape.dialects.te.expr import Binder, Expr, Index, Load, Reduce
from anyshape.dialects.te.fresh import fresh_axis
from anyshape.dialects.types import Dims


@dataclass
class Inliner:
    row: tuple[Axis, Dim] | None = None
    """A reduction of this extent takes this axis, so that a sweep of the row and the row's own
    element share their subexpressions."""
    stand_ins: Mapping[Tensor, Callable[[Dims], Expr]] = field(
        default_factory=dict[Tensor, Callable[[Dims], Expr]]
    )
    """What to put in place of some stages, given the indices."""
    elements: dict[tuple[Tensor, Dims], Expr] = field(
        default_factory=dict[tuple[Tensor, Dims], Expr]
    )

    def element(self, tensor: Tensor, indices: Dims) -> Expr:
        if tensor in self.stand_ins:
            return self.stand_ins[tensor](indices)
        if tensor.body is None:
            return Load(tensor, indices)
        if (tensor, indices) not in self.elements:
            values = dict(zip(tensor.axes, indices, strict=True))
            self.elements[tensor, indices] = self.expand(tensor.body, values, {})
        return self.elements[tensor, indices]

    def only_copy(self, tensor: Tensor | None) -> Expr | None:
        """What `tensor` has become, if it has been inlined at one place."""
        copies = {expr for (stage, _), expr in self.elements.items() if stage is tensor}
        return copies.pop() if len(copies) == 1 else None

    def expand(self, node: Expr, values: Mapping[Axis, Dim], done: dict[Expr, Expr]) -> Expr:
        if node in done:
            return done[node]
        if isinstance(node, Load):
            result = self.element(
                source_of(node), tuple(i.substitute(values) for i in node.indices)
            )
        elif isinstance(node, Binder):
            extent = node.extent.substitute(values)
            axis = self.axis_for(node, extent, values)
            body = self.expand(node.body, {**values, node.axis: axis.dim}, {})
            result = node.rebound(axis, extent, body, lambda c: self.expand(c, values, done))
        else:
            # Recursing from inside `rebuild` would take several times the stack.
            for child in node.children:
                self.expand(child, values, done)
            result = node.rebuild(done.__getitem__, lambda dim: dim.substitute(values))
        done[node] = result
        return result

    def axis_for(self, node: Binder, extent: Dim, values: Mapping[Axis, Dim]) -> Axis:
        """The axis of `node` once it is inlined, which must capture none of `values`."""
        free = {symbol for axis in node.axes for symbol in values[axis].symbols}
        if (
            self.row
            and isinstance(node, Reduce)
            and extent == self.row[1]
            and self.row[0] not in free
        ):
            return self.row[0]
        return next(axis for number in count() if (axis := Axis(f"r{number}")) not in free)


def inlined(expr: Expr, around: Tensor) -> Expr:
    """A part of the body of `around`, over placeholders. No axis in it hides one of that stage."""
    assert around.body is not None
    inliner = _Unhidden(around.body, set(around.axes))
    return inliner.expand(expr, {axis: axis.dim for axis in expr.axes}, {})


def definition(expr: Expr) -> Expr:
    """If `expr` reads a stage, that stage's element there. Anything else is given as it is."""
    if not isinstance(expr, Load) or (stage := source_of(expr)).body is None:
        return expr
    return Inliner(stand_ins=_as_loads(stage)).element(stage, expr.indices)


def with_distinct_axes(stage: Tensor) -> Tensor:
    """The same stage, in which no axis hides another."""
    assert stage.body is not None
    inliner = _Unhidden(Index(Dim.of(0)), set(stage.axes))
    inliner.stand_ins = _as_loads(stage)
    body = inliner.expand(stage.body, {axis: axis.dim for axis in stage.axes}, {})
    return replace(stage, body=body)


def _as_loads(stage: Tensor) -> dict[Tensor, Callable[[Dims], Expr]]:
    return {source: source.__getitem__ for source in stage.sources}


class _Unhidden(Inliner):
    """Gives each binder an axis of its own, as text needs."""

    def __init__(self, body: Expr, taken: set[Axis]) -> None:
        super().__init__()
        self._body, self._taken = body, taken

    def axis_for(self, node: Binder, extent: Dim, values: Mapping[Axis, Dim]) -> Axis:
        self._taken.add(axis := fresh_axis(node.axis.name, self._body, taken=self._taken))
        return axis
