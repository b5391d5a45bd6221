"""The expression that defines a tensor, whether `te.compute` or a built-in op made it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from anyshape.dialects import relax, te
from anyshape.dialects.dim import Axis, Dim, at_most
from anyshape.frontend.python.errors import error
from anyshape.frontend.python.tensor import Tensor


def has_body(x: Tensor) -> bool:
    op, indirect = x.value.owner, relax.ReshapeOp | relax.ValueDependentOp
    return x.stage is not None or (isinstance(op, relax.TensorOp) and not isinstance(op, indirect))


def definition(x: Tensor) -> te.Tensor:
    """`x` as one stage whose loads read the function's own tensors."""
    stage, operands = _stage_and_operands(x)
    body = _Expander(x, operands, fresh_axes=False).element(stage, [a.dim for a in stage.axes])
    return replace(stage, name=x.name, body=body)


def inlined_body(x: Tensor, indices: Sequence[Dim]) -> te.Expr:
    """The element of `x` at `indices`, in terms of what `x` reads."""
    stage, operands = _stage_and_operands(x)
    return _Expander(x, operands, fresh_axes=True).element(stage, indices)


def guarded_body(x: Tensor, indices: Sequence[Dim], looked_up: Sequence[Dim] = ()) -> te.Expr:
    """`inlined_body`, checked as the read that it replaces. A lookup checks its own index."""
    checked: list[Dim] = []
    guards: list[tuple[Axis, Dim, Dim]] = []
    for at, size in zip(indices, x.dims, strict=True):
        facts = x.trace.facts_at(at)
        if at in looked_up or all(map(facts.proves, (at_most(0, at), at_most(at + 1, size)))):
            checked.append(at)
        else:
            guards.append((axis := x.trace.new_axis("g"), size, at))
            checked.append(axis.dim)
    expr = inlined_body(x, checked)
    for axis, size, at in reversed(guards):
        expr = te.Lookup(axis, size, False, te.Index(at), expr)
    return expr


def _stage_and_operands(x: Tensor) -> tuple[te.Tensor, Mapping[te.Tensor, Tensor]]:
    op = x.value.owner
    if x.stage is not None:
        return x.stage, x.operands
    if not (has_body(x) and isinstance(op, relax.TensorOp)):
        raise error(f"{x.name} has no body: no expression of its indices defines it")
    inputs = [x.trace.tensors[value] for value in op.inputs]
    placeholders = [te.placeholder(item.type) for item in inputs]
    return op.define(x.type, *placeholders), dict(zip(placeholders, inputs, strict=True))


class _Expander:
    """Inlines the stages within a definition. An axis keeps its name only if nothing can clash."""

    def __init__(self, x: Tensor, operands: Mapping[te.Tensor, Tensor], fresh_axes: bool) -> None:
        self.trace, self.operands, self.fresh_axes = x.trace, operands, fresh_axes

    def element(self, stage: te.Tensor, indices: Sequence[Dim]) -> te.Expr:
        if stage.body is None:
            return te.Load(self.operands[stage].source, tuple(indices))
        return self._expand(stage.body, dict(zip(stage.axes, indices, strict=True)), {})

    def _expand(
        self, node: te.Expr, values: Mapping[Axis, Dim], done: dict[te.Expr, te.Expr]
    ) -> te.Expr:
        def at(dim: Dim) -> Dim:
            return dim.substitute(values)

        if node in done:
            return done[node]
        if isinstance(node, te.Load):
            result = self.element(te.source_of(node), [at(index) for index in node.indices])
        elif isinstance(node, te.Binder):
            clashes = self.fresh_axes or any(node.axis in dim.symbols for dim in values.values())
            axis = self.trace.new_axis(node.axis.name) if clashes else node.axis
            body = self._expand(node.body, {**values, node.axis: axis.dim}, {})
            result = node.rebound(
                axis, at(node.extent), body, lambda c: self._expand(c, values, done)
            )
        else:
            result = node.rebuild(lambda child: self._expand(child, values, done), at)
        done[node] = result
        return result
