"""The parts that a reduction lowers to. Their names derive from its own."""

from __future__ import annotations

from dataclasses import replace

from xdsl.ir import Operation
from xdsl.rewriter import Rewriter

from anyshape.dialects import relax, te
from anyshape.dialects.dim import at_most
from anyshape.dialects.names import Derived, derivation_of, derived_name, original_name
from anyshape.frontend.python.buffers import bind_new_buffer
from anyshape.frontend.python.errors import at_users_line, error
from anyshape.frontend.python.queries import Store, required_reduction, store_to, traced
from anyshape.frontend.python.sizes import SizeLike, known_dim
from anyshape.frontend.python.stages import emit_stage
from anyshape.frontend.python.tensor import Tensor, held_tensors
from anyshape.frontend.python.trace import current


def lower_reduction(x: Tensor) -> tuple[Tensor, Store]:
    """The tensor `c0__reduce_init` that `x` starts as, and the update at each point."""
    traced(x).use()
    op, reduction = x.ssa.owner, required_reduction(x)
    assert isinstance(op, Operation)
    stage = reduction.stage
    with current().ahead_of(op):
        init = _derive(x, Derived.REDUCE_INIT, replace(stage, body=reduction.start))
    so_far = te.Load(x.source, tuple(axis.dim for axis in stage.axes))
    return init, store_to(x, stage, reduction.combined(so_far, reduction.element))


@at_users_line()
def split_reduction(x: Tensor, factor: SizeLike) -> Tensor:
    """Makes `x` the total of partial results, and returns those as `c0_split_transform`.

    Each covers `factor` steps of the first reduce axis, and their index comes first.
    """
    traced(x).use()
    trace, op, reduction = x.trace, x.ssa.owner, required_reduction(x)
    if not isinstance(op, relax.CallDpsOp) or op.parent is not trace.block:
        raise error(f"{x.name} must come from te.compute, in this very function, branch or loop")
    if x.ssa.uses:
        raise error(f"{x.name} is already in use; split it before anything reads it")
    if not reduction.can_split:
        raise error(f"{x.name} cannot be split, since its extent depends on an index")
    step = known_dim(factor)
    with trace.ahead_of(op):
        if not trace.is_bound(step):
            raise error(f"the factor {step} is not known yet where {x.name} is computed")
        trace.require(at_most(1, step), "the factor of a split must be positive")
        parts = reduction.partial(step, "")
        partial = _derive(x, Derived.SPLIT, parts)
        bind_new_buffer(partial)
        total = reduction.total(parts)
        assert total.body is not None
        body = total.body.rewrite(
            on_load=lambda load: (
                te.Load(partial.source, load.indices) if load.source is parts else load
            )
        )
        _redefine(op, emit_stage(total.shape, total.axes, body, "total"))
    return partial


def is_reduce_init(x: Tensor) -> bool:
    return derivation_of(traced(x).name) is Derived.REDUCE_INIT


def is_split_transform(x: Tensor) -> bool:
    return derivation_of(traced(x).name) is Derived.SPLIT


def original_reduction(x: Tensor) -> Tensor:
    """The reduction that `x` is a part of, or else `x`."""
    found = _called(x, original_name(traced(x).name))
    return x if found is None else found


def _called(x: Tensor, name: str) -> Tensor | None:
    return next((item for item in held_tensors(x.trace) if item.name == name), None)


def _derive(x: Tensor, kind: Derived, stage: te.Tensor) -> Tensor:
    name = derived_name(x.name, kind)
    existing = _called(x, name)
    if existing is None:
        assert stage.body is not None
        return emit_stage(stage.shape, stage.axes, stage.body, name)
    if kind is Derived.SPLIT:
        raise error(f"{x.name} is already split")
    return existing


def _redefine(op: relax.CallDpsOp, new: Tensor) -> None:
    """Has `op` make the call that made `new`, so that its result stays the same named value."""
    made, space, into = new.ssa.owner, op.space, op.into
    assert isinstance(made, relax.CallDpsOp)
    op.operands, op.properties = made.operands, dict(made.properties)
    op.bind(space, into)
    Rewriter.erase_op(made)
