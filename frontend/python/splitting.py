"""The parts that a reduction lowers to. Their names derive from its own."""

from __future__ import annotations

from itertools import takewhile

from anyshape.dialects import relax, te
from anyshape.dialects.dim import Dim, at_most, symbols_in
from anyshape.dialects.function import functions
from anyshape.dialects.names import Derived, derivation_of, derived_name, original_name
from anyshape.frontend.python.buffers import bind_new_buffer
from anyshape.frontend.python.errors import error
from anyshape.frontend.python.queries import Store, required_reduction, store_to, traced
from anyshape.frontend.python.sizes import SizeLike, known_dims
from anyshape.frontend.python.stages import emit_stage
from anyshape.frontend.python.tensor import Tensor
from anyshape.frontend.python.trace import current


def lower_reduction(x: Tensor) -> tuple[Tensor, Store]:
    """The tensor `c0__reduce_init` that `x` starts as, and the update at each point."""
    traced(x).use()
    reduction = required_reduction(x)
    stage = reduction.stage
    with current().ahead_of(x):
        init = _derive(
            x, Derived.REDUCE_INIT, te.Tensor(stage.type, "", stage.axes, reduction.start)
        )
    so_far = te.Load(x.source, tuple(axis.dim for axis in stage.axes))
    return init, store_to(x, stage, reduction.combined(so_far, reduction.element))


def split_reduction(x: Tensor, factor: SizeLike) -> Tensor:
    """Makes `x` the total of partial results, and returns those as `c0_split_transform`.

    Each covers `factor` steps of the first reduce axis, and their index comes first.
    """
    op, reduction = traced(x).use().owner, required_reduction(x)
    if not isinstance(op, relax.CallDpsOp) or op.parent is not current().scope.block:
        raise error(f"{x.name} must come from te.compute, in this very function, branch or loop")
    if x.value.uses:
        raise error(f"{x.name} is already in use; split it before anything reads it")
    if not reduction.can_split:
        raise error(f"{x.name} cannot be split, since its extent depends on an index")
    (step,) = known_dims([factor])
    _require_known_before(x, step)
    with current().ahead_of(x):
        current().require(at_most(1, step), "the factor of a split must be positive")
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
        _redefine(x, op, emit_stage(total.shape, total.axes, body, "total"))
    return partial


def _require_known_before(x: Tensor, factor: Dim) -> None:
    earlier = takewhile(lambda value: value is not x.value, x.trace.tensors)
    types = [*x.trace.function.block.arg_types, *(value.type for value in earlier)]
    if not set(factor.symbols).issubset(symbols_in(*types)):
        raise error(f"the factor {factor} is not known yet where {x.name} is computed")


def is_reduce_init(x: Tensor) -> bool:
    return derivation_of(traced(x).name) is Derived.REDUCE_INIT


def is_split_transform(x: Tensor) -> bool:
    return derivation_of(traced(x).name) is Derived.SPLIT


def original_reduction(x: Tensor) -> Tensor:
    """The reduction that `x` is a part of, or else `x`."""
    found = _called(x, original_name(traced(x).name))
    return x if found is None else found


def _called(x: Tensor, name: str) -> Tensor | None:
    return next((item for item in x.trace.tensors.values() if item.name == name), None)


def _derive(x: Tensor, kind: Derived, stage: te.Tensor) -> Tensor:
    name = derived_name(x.name, kind)
    existing = _called(x, name)
    if existing is None:
        assert stage.body is not None
        return emit_stage(stage.shape, stage.axes, stage.body, name)
    if kind is Derived.SPLIT:
        raise error(f"{x.name} is already split")
    return existing


def _redefine(x: Tensor, op: relax.CallDpsOp, new: Tensor) -> None:
    """Has `op` make the call that made `new`, so that `x` stays the same value with its name."""
    trace, made = x.trace, new.value.owner
    assert isinstance(made, relax.CallDpsOp)
    old, space, into = functions(trace.module, te.FuncOp)[op.kernel or ""], op.space, op.into
    op.operands, op.properties = made.operands, dict(made.properties)
    op.bind(space, into)
    x.stage, x.operands, x.facts = new.stage, new.operands, new.facts
    del trace.tensors[new.value]
    for dead in (made, old):
        dead.detach()
        dead.erase()
