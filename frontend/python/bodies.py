"""The expression that defines a tensor, whether `te.compute` or a built-in op made it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from anyshape.dialects import relax, te
from anyshape.dialects.dim import Axis, Dim, at_most
from anyshape.dialects.relax.stepped import SteppedOp
from anyshape.dialects.te.inline import Inliner
from anyshape.frontend.python.errors import error
from anyshape.frontend.python.tensor import Tensor


def has_body(x: Tensor) -> bool:
    op, indirect = x.value.owner, relax.ReshapeOp | SteppedOp
    return x.stage is not None or (isinstance(op, relax.TensorOp) and not isinstance(op, indirect))


def definition(x: Tensor) -> te.Tensor:
    """`x` as one stage whose loads read the function's own tensors."""
    stage, operands = _stage_and_operands(x)
    at = tuple(axis.dim for axis in stage.axes)
    body = _TraceInliner(x, operands, fresh_axes=False).element(stage, at)
    return replace(stage, name=x.name, body=body)


def inlined_body(x: Tensor, indices: Sequence[Dim]) -> te.Expr:
    """The element of `x` at `indices`, in terms of what `x` reads."""
    stage, operands = _stage_and_operands(x)
    return _TraceInliner(x, operands, fresh_axes=True).element(stage, tuple(indices))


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


class _TraceInliner(Inliner):
    """Its loads read the trace's tensors. An axis keeps its name only if nothing can clash."""

    def __init__(self, x: Tensor, operands: Mapping[te.Tensor, Tensor], fresh_axes: bool) -> None:
        loads = {stage: partial(te.Load, operand.source) for stage, operand in operands.items()}
        super().__init__(stand_ins=loads)
        self.trace, self.fresh_axes = x.trace, fresh_axes

    def axis_for(self, node: te.Binder, extent: Dim, values: Mapping[Axis, Dim]) -> Axis:
        clashes = self.fresh_axes or any(node.axis in dim.symbols for dim in values.values())
        return self.trace.new_axis(node.axis.name) if clashes else node.axis
