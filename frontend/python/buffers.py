"""Where a tensor's elements are kept. Left alone, the compiler decides, and most get no memory."""

from __future__ import annotations

from itertools import pairwise

from xdsl.dialects.builtin import StringAttr

from anyshape.dialects import relax
from anyshape.frontend.python import manipulation
from anyshape.frontend.python.arguments import kind_of
from anyshape.frontend.python.bodies import definition
from anyshape.frontend.python.compute import compute
from anyshape.frontend.python.errors import error
from anyshape.frontend.python.queries import Kind, kind, traced
from anyshape.frontend.python.sizes import ShapeLike
from anyshape.frontend.python.tensor import Buffer, Tensor, Tensors, held_tensors


def bind(x: Tensor, buffer: Buffer | Tensor) -> Buffer:
    """Computes `x` into a buffer, or into the buffer of another tensor.

    The function is reordered so that no tensor is overwritten before its last read.
    """
    _call_of(x)
    if isinstance(buffer, Tensor):
        owner = _viewed(buffer)
        _call_of(owner, overwritten=True)
        buffer = owner.buffer or bind(owner, Buffer())
    if not isinstance(buffer, Buffer):  # pyright: ignore[reportUnnecessaryIsInstance]
        raise error(f"expected a te.Buffer or a tensor, not {kind_of(buffer)}")
    # A loop's body may be traced several times, and only the last one stays.
    staying = set(x.trace.values())
    for other in buffer.tensors:
        is_abandoned = other.trace is x.trace and other.ssa not in staying
        if not is_abandoned and other.ssa.owner.parent is not x.ssa.owner.parent:
            raise error(f"{x.name} and {other.name} are not in the same function, branch or loop")
    unbind(x)
    x.bound_to = buffer
    _refill(buffer, x)
    return buffer


def unbind(x: Tensor) -> None:
    """Leaves the place of `x` to the compiler again."""
    buffer = traced(x).buffer
    if buffer is not None:
        _call_of(x).bind(None, None)
        x.bound_to = None
        _refill(buffer, x)


def bind_new_buffer(x: Tensor, memory: str = "global") -> Buffer:
    """Gives `x` a buffer of its own, so that it is stored and not fused into its readers."""
    return bind(x, Buffer(memory))


def buffer_predecessors(x: Tensor) -> Tensors:
    """The tensors that have its buffer before `x` does."""
    buffer = traced(x).buffer
    return Tensors(buffer.tensors[: buffer.tensors.index(x)] if buffer else ())


def inline(x: Tensor) -> Tensor:
    """From here on, a `te.compute` that reads `x` computes the element itself. Returns `x`."""
    traced(x).use()
    definition(x)
    if x.buffer is not None:
        raise error(f"{x.name} is bound to a buffer, so it cannot be inlined; unbind it first")
    x.is_inlined = True
    return x


def reshape(x: Tensor, shape: ShapeLike) -> Tensor:
    """A view of the buffer of `x`, with the same number of elements. One size may be -1."""
    if traced(x).is_inlined:
        raise error(f"{x.name} is inlined, so it has no buffer to share; use te.reshape_copied")
    return manipulation.reshape(x, shape)


def reshape_copied(x: Tensor, shape: ShapeLike, name: str = "copy") -> Tensor:
    """Like `reshape`, but in a new buffer."""
    view = manipulation.reshape(traced(x), shape)
    copy = compute(view.shape, lambda *at: view[at], name)
    bind_new_buffer(copy)
    return copy


def _viewed(x: Tensor) -> Tensor:
    while isinstance(x.ssa.owner, relax.ReshapeOp | relax.MatchShapeOp):
        x = Tensor.of(x.ssa.owner.operands[0], x.trace)
    return x


def _call_of(x: Tensor, overwritten: bool = False) -> relax.CallDpsOp:
    """The call that fills `x`, which must be one that can be given a buffer."""
    traced(x).use()
    op = x.ssa.owner
    if x.is_inlined:
        raise error(f"{x.name} is inlined, so it has no buffer")
    if overwritten and kind(x) in (Kind.PLACEHOLDER, Kind.CONSTANT):
        what = "a constant" if kind(x) is Kind.CONSTANT else "the caller's input"
        raise error(f"cannot overwrite {x.name}: it is {what}")
    if not isinstance(op, relax.CallDpsOp) or len(op.outputs) != 1:
        raise error(
            f"{x.name} has no buffer to choose; only the result of te.compute, or the one result"
            " of ops.call_dps, has. te.reshape_copied makes such a tensor"
        )
    return op


def _refill(buffer: Buffer, moved: Tensor) -> None:
    """Writes the buffer's order into the calls: the first has it, and each goes into the last."""
    buffer.tensors = Tensors(x for x in held_tensors(moved.trace) if x.buffer is buffer)
    for first in buffer.tensors[:1]:
        _call_of(first).bind(StringAttr(buffer.memory), None)
    for earlier, later in pairwise(buffer.tensors):
        _call_of(later).bind(None, earlier.ssa)
