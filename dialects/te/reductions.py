"""A reduction taken apart: into a start and an update, or into partial results and their total."""

from __future__ import annotations

from dataclasses import dataclass, replace

from anyshape.dialects.dim import Axis, Dim, ceil_div, maximum, minimum
from anyshape.dialects.primitives import REDUCERS, identity
from anyshape.dialects.te.builder import Tensor
from anyshape.dialects.te.expr import Call, Expr, Reduce, call, const
from anyshape.dialects.te.fresh import fresh_axis


@dataclass(frozen=True)
class Reduction:
    """A stage whose whole body is one kind of reduction, over one or more axes."""

    stage: Tensor
    reducer: str
    axes: tuple[tuple[Axis, Dim], ...]
    element: Expr
    given_start: Expr | None

    @staticmethod
    def of(stage: Tensor) -> Reduction | None:
        body, start = stage.body, None
        match body:
            case (
                Call(args=(first, Reduce() as second)) | Call(args=(Reduce() as second, first))
            ) if body.primitive == REDUCERS[second.reducer] and not any(
                isinstance(node, Reduce) for node in first.walk()
            ):
                body, start = second, first
            case _:
                pass
        if not isinstance(body, Reduce):
            return None
        reducer, axes = body.reducer, list[tuple[Axis, Dim]]()
        while isinstance(body, Reduce) and body.reducer == reducer:
            axes.append((body.axis, body.extent))
            body = body.element
        return Reduction(stage, reducer, tuple(axes), body, start)

    @property
    def start(self) -> Expr:
        """The result over an empty axis."""
        return self.given_start or const(identity(self.reducer, self.stage.dtype), self.stage.dtype)

    def combined(self, so_far: Expr, more: Expr) -> Expr:
        return call(REDUCERS[self.reducer], so_far, more)

    def partial(self, factor: Dim, name: str) -> Tensor:
        """A result for each `factor` steps of the outermost reduced axis, along a new axis 0."""
        stage, ((axis, extent), *inner) = self.stage, self.axes
        part = self._free_axis("part")
        first = part.dim * factor
        shifted = {axis: first + axis.dim}
        body = self.element.substitute(shifted)
        for inner_axis, inner_extent in reversed(inner):
            body = Reduce(inner_axis, inner_extent.substitute(shifted), self.reducer, body)
        body = Reduce(axis, minimum(factor, extent - first), self.reducer, body)
        parts = ceil_div(maximum(extent, 0), factor)
        return Tensor(stage.type.with_dims([parts, *stage.shape]), name, (part, *stage.axes), body)

    def total(self, partial: Tensor) -> Tensor:
        """The stage again, from its partial results."""
        stage, part = self.stage, self._free_axis("part")
        element = partial[part.dim, *(axis.dim for axis in stage.axes)]
        body: Expr = Reduce(part, partial.shape[0], self.reducer, element)
        body = self.combined(self.given_start, body) if self.given_start else body
        return Tensor(stage.type, stage.name, stage.axes, body)

    @property
    def can_split(self) -> bool:
        """Whether the outermost extent is the same for every element, as `partial` needs."""
        return not self.axes[0][1].axes

    def _free_axis(self, name: str) -> Axis:
        assert self.stage.body is not None
        return fresh_axis(name, self.stage.body, taken=self.stage.axes)


def swept_axes(stage: Tensor) -> list[tuple[Axis, Dim]]:
    """The axes of the one reduction in the body, as in `sum(...) / m`. None if it has several."""
    if (whole := Reduction.of(stage)) is not None:
        return list(whole.axes)
    found = [node for node in stage.nodes if isinstance(node, Reduce)]
    outermost = [node for node in found if not any(node in other.element.walk() for other in found)]
    if len(outermost) != 1 or not outermost[0].axes.issubset(stage.axes):
        return []
    return swept_axes(replace(stage, body=outermost[0]))
