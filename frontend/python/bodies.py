"""The expression that defines a tensor, whether `te.compute` or a built-in op made it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from anyshape.dialects import relax, te
from anyshape.dialects.dim import Axis, Dim, at_most
from anyshape.dialects.relax.stepped import SteppedOp
from anyshape.dialects.te.inline import Inliner
from anyshape.dialects.types import tensor_type
from anyshape.frontend.python.errors import error
from anyshape.frontend.python.tensor import Tensor
from anyshape.frontend.python.trace import new_axis


def has_body(x: Tensor) -> bool:
    op = x.ssa.owner
    if isinstance(op, relax.CallDpsOp):
        callee = x.trace.kernels.functions.get(op.kernel or "")
        return callee is not None and not callee.serial
    return isinstance(op, relax.TensorOp) and not isinstance(op, relax.ReshapeOp | SteppedOp)


def definition(x: Tensor) -> te.Tensor:
    """`x` as one stage whose loads read the function's own tensors."""
    inliner = _TraceInliner(x, fresh_axes=False)
    body = inliner.element(inliner.stage, tuple(axis.dim for axis in inliner.stage.axes))
    return replace(inliner.stage, name=x.name, body=body)


def inlined_body(x: Tensor, indices: Sequence[Dim], looked_up: Sequence[Dim] = ()) -> te.Expr:
    """The element of `x` at `indices`, in terms of what `x` reads.

    While tracing, it is checked as the read that it replaces. A lookup checks its own index.
    """
    checked: list[Dim] = []
    guards: list[tuple[Axis, Dim, Dim]] = []
    for at, size in zip(indices, x.dims, strict=True):
        facts = x.trace.facts_at(at)
        is_inside = facts.proves(at_most(0, at)) and facts.proves(at_most(at + 1, size))
        if is_inside or at in looked_up or x.trace.is_finished:
            checked.append(at)
        else:
            guards.append((axis := new_axis("g"), size, at))
            checked.append(axis.dim)
    inliner = _TraceInliner(x, fresh_axes=True)
    expr = inliner.element(inliner.stage, tuple(checked))
    for axis, size, at in reversed(guards):
        expr = te.Lookup(axis, size, False, te.Index(at), expr)
    return expr


class _TraceInliner(Inliner):
    """Inlines the stages of `x`, so that its loads read the trace's tensors.

    An axis keeps its name only if nothing can clash.
    """

    def __init__(self, x: Tensor, fresh_axes: bool) -> None:
        if not has_body(x):
            raise error(f"{x.name} has no body: no expression of its indices defines it")
        op = x.ssa.owner
        assert isinstance(op, relax.TensorOp | relax.CallDpsOp)
        inputs = {value: te.placeholder(tensor_type(value)) for value in op.operands}
        if isinstance(op, relax.TensorOp):
            self.stage = op.define(x.type, *(inputs[value] for value in op.inputs))
        else:
            (self.stage,) = x.trace.kernels.inline(op, inputs)
        sources = {stage: Tensor.of(value, x.trace).source for value, stage in inputs.items()}
        super().__init__(stand_ins={key: partial(te.Load, item) for key, item in sources.items()})
        self.fresh_axes = fresh_axes

    def axis_for(self, node: te.Binder, extent: Dim, values: Mapping[Axis, Dim]) -> Axis:
        clashes = self.fresh_axes or any(node.axis in dim.symbols for dim in values.values())
        return new_axis(node.axis.name) if clashes else node.axis
