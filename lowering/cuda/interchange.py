"""Moves a parallel loop outside sequential ones, so that a GPU can give it to threads.

    for k in n { p[] = ...                      parallel j in m {
      parallel j in m { y[p[], j] = ... } }  ->   for k in n { p[] = ...;  y[p[], j] = ... } }

That is right when iteration `j` touches only what has `j` at one place, whatever `k` is. Each
iteration then works out the scalars for itself.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

from anyshape.dialects import te
from anyshape.dialects.dim import Axis, maximum
from anyshape.dialects.te.statements import (
    For,
    If,
    Parallel,
    Statement,
    Store,
    Variable,
    expressions,
    read_scalars,
    stored_scalars,
    walk,
)


def with_parallel_outside(statement: Statement, own: Collection[Variable]) -> Statement:
    """Interchanges the loops if it can. `own` are the scalars that no other statement uses."""
    around: list[For] = []
    block: Sequence[Statement] = (statement,)
    while len(block) == 1 and isinstance(loop := block[0], For):
        if isinstance(loop, Parallel) and around and not isinstance(around[-1], Parallel):
            break
        around.append(loop)
        block = loop.body
    if not around or isinstance(around[-1], Parallel) or not block:
        return statement
    *ahead, inner = block
    if not isinstance(inner, Parallel) or not _defines_scalars(ahead, own):
        return statement
    loops, body = inner.nest
    if stored_scalars(body) or inner.extent.axes:
        return statement
    if not all(_keeps_to(loop.axis, [*ahead, *body]) for loop in loops):
        return statement
    # Even with no iterations, the scalars are worked out once, since a check may be among them.
    for loop in loops if ahead else ():
        body = (If(te.call("lt", te.Index(loop.axis.dim), te.Index(loop.extent)), body),)
    loops = [replace(x, extent=maximum(x.extent, 1)) for x in loops] if ahead else loops
    body = (*ahead, *body)
    outermost_first = sorted([*around, *loops], key=lambda x: not isinstance(x, Parallel))
    for loop in reversed(outermost_first):
        body = (replace(loop, body=body),)
    return body[0]


def _defines_scalars(body: Sequence[Statement], own: Collection[Variable]) -> bool:
    """Tells whether `body` only stores scalars, and carries none from an earlier iteration."""
    return all(
        isinstance(statement, Store)
        and statement.target in own
        and not {*read_scalars([statement])} & {*stored_scalars(body[position:])}
        for position, statement in enumerate(body)
    )


def _keeps_to(axis: Axis, body: Sequence[Statement]) -> bool:
    """Tells whether each tensor that `body` stores is always indexed by `axis` at one place."""
    stores = [s for s in walk(body) if isinstance(s, Store) and s.target.type.rank]
    loads = [load for expr in expressions(body) for load in expr.loads]
    for target in {store.target for store in stores}:
        accesses = [store.at for store in stores if store.target == target]
        accesses += [tuple(map(te.Index, x.indices)) for x in loads if x.source == target]
        if not any(set(place) == {te.Index(axis.dim)} for place in zip(*accesses, strict=True)):
            return False
    return True
