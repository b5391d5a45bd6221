"""Makes a `relax.if` or a `relax.loop` of its blocks, and infers the types of its results."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from xdsl.ir import Region, SSAValue

from anyshape.dialects import relax
from anyshape.dialects.dim import UNKNOWN, Dim, equal
from anyshape.dialects.types import Shaped, shaped_type
from anyshape.library.builder import build
from anyshape.library.emitter import Scope


def if_else(condition: SSAValue, then: Scope, otherwise: Scope) -> Sequence[SSAValue]:
    """Runs one of two blocks that end in a yield. A size on which they differ is a new symbol."""

    def size(a: Dim, b: Dim) -> Dim:
        # One branch's size serves if the other knows that it is the same, as `n` for a 1.
        for own, other in ((a, otherwise), (b, then)):
            if build.is_bound(own) and other.rules.facts.proves(equal(a, b)):
                return own
        return build.fresh()

    def either(a: Shaped, b: Shaped) -> Shaped:
        if a.dims is None or b.dims is None or a.rank != b.rank:
            return a.with_dims(None)
        return a.with_dims(map(size, a.dims, b.dims))

    types = list(map(either, _yielded(then), _yielded(otherwise)))
    regions = [Region(then.block), Region(otherwise.block)]
    op = relax.IfOp.create(operands=[condition], result_types=types, regions=regions)
    return build.append(op).results


def _yielded(branch: Scope) -> list[Shaped]:
    ending = branch.block.last_op
    assert isinstance(ending, relax.YieldOp)
    return [shaped_type(value) for value in ending.operands]


def while_loop(
    types: Sequence[Shaped],
    body: Callable[[Sequence[SSAValue]], Sequence[SSAValue]],
    start: Callable[[], Sequence[SSAValue]],
) -> Sequence[SSAValue]:
    """Repeats `body` on a state of `types`, and gives the last state.

    `start` and `body` each give the condition to go on, and then the state. Each size is taken to
    stay as it starts. If the body shows otherwise, that size becomes a symbol that each iteration
    binds anew, and the body is built again.
    """
    carried = list(types)
    while True:
        with build.nested([build.numbered(type) for type in carried]) as block:
            for argument in block.args:
                build.name(argument, "state")
            again, *state = body(block.args)
            build.append(relax.YieldOp([again, *state]))
            widened = list(map(_widened, carried, map(shaped_type, state)))
        if widened == carried:
            break
        build.discard(block)
        carried = widened
    operands, results = start(), [build.numbered(type) for type in carried]
    op = relax.LoopOp.create(operands=operands, result_types=results, regions=[Region(block)])
    return build.append(op).results


def _widened(before: Shaped, after: Shaped) -> Shaped:
    """`before`, with `?` for each size that an iteration may change."""
    if before.dims is None or after.dims is None:
        return before.with_dims(None)
    pairs = zip(before.dims, after.dims, strict=True)
    return before.with_dims(a if build.facts.proves(equal(a, b)) else UNKNOWN for a, b in pairs)
