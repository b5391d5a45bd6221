"""Recognises a reduction in the code that updates an accumulator, such as `so_far + a * b`."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

from anyshape.dialects import te
from anyshape.dialects.dtypes import DType
from anyshape.dialects.primitives import REDUCERS, identity
from anyshape.dialects.te import Expr, call
from anyshape.dialects.types import TensorType
from anyshape.library.scalar_math import as_unsigned, ignoring_nan, unsigned

Sweep: TypeAlias = Callable[[str, Expr], Expr]
"""Reduces an expression over the loops in question, by the reducer of that name."""

_CARRIED = "carried"
_REDUCER_OF = {primitive: reducer for reducer, primitive in REDUCERS.items()}


def placeholder(dtype: DType) -> Expr:
    """Stands for an accumulator's value so far."""
    return te.placeholder(TensorType.of([], dtype), _CARRIED)[()]


def is_placeholder(load: te.Load) -> bool:
    return isinstance(load.source, te.Tensor) and load.source.name == _CARRIED


@dataclass(frozen=True)
class Accumulation:
    reducer: str
    term: Expr
    ignores_nan: bool = False
    """Whether a NaN comes out only if the start and all the terms are NaN."""

    def total(self, start: Expr, sweep: Sweep) -> Expr:
        """The accumulator's last value."""
        term, dtype = self.term, self.term.dtype
        neutral = te.const(identity(self.reducer, dtype), dtype)
        if self.ignores_nan:
            found = sweep(self.reducer, _without_nan(term, neutral))
            if start is neutral:
                return found
            found = call(REDUCERS[self.reducer], _without_nan(start, neutral), found)
            if isinstance(start, te.Const) and start.value == start.value:
                return found
            has_number = call("or", call("eq", start, start), sweep("any", call("eq", term, term)))
            return call("select", has_number, found, start)
        found, first = sweep(self.reducer, term), te.cast(start, dtype)
        is_zero = self.reducer == "sum" and isinstance(start, te.Const) and start.value == 0
        if first is not neutral and not is_zero:
            found = call(REDUCERS[self.reducer], found, first)
        return te.cast(found, start.dtype)


def recognised(so_far: Expr, updated: Expr, carried: Collection[Expr]) -> Accumulation | None:
    """The reduction that takes `so_far` to `updated`, by terms that read nothing `carried`."""
    found = _combined(so_far, updated) or _extreme(so_far, updated)
    return found if found and set(carried).isdisjoint(found.term.loads) else None


def name_of(x: Expr) -> str:
    """What to call a stage that computes `x`."""
    match x:
        case te.Reduce(reducer="sum", element=te.Call("mul", (a, b))) if a is not b:
            return "product"
        case te.Reduce(element=te.Reduce()) | te.Cast(value=te.Reduce()):
            return name_of(x.children[-1])
        case te.Reduce():
            return x.reducer
        case te.Call():
            return x.primitive
        case te.Lookup():
            return "gather"
        case _:
            return "cast" if isinstance(x, te.Cast) else "copy"


def _combined(so_far: Expr, updated: Expr) -> Accumulation | None:
    """Matches a chain of one associative primitive, with the accumulator at any place in it."""
    match updated:
        case te.Call("sub", (left, right)):
            return _combined(so_far, left + -right)
        case te.Call("fma", (left, right, addend)):
            return _combined(so_far, addend + left * right)
        case te.Call(name, (left, right)) if name in _REDUCER_OF:
            inner, term = (left, right) if so_far in left.loads else (right, left)
            if inner is so_far:
                return Accumulation(_REDUCER_OF[name], term)
            earlier = _combined(so_far, inner)
            if earlier is None or earlier.reducer != _REDUCER_OF[name]:
                return None
            return Accumulation(earlier.reducer, call(name, earlier.term, term))
        case _:
            return None


def _extreme(so_far: Expr, updated: Expr) -> Accumulation | None:
    """Matches the other ways to write a maximum or a minimum."""
    dtype = so_far.dtype
    for term in (x for x in updated.walk() if x.dtype is dtype and so_far not in x.loads):
        for reducer in ("max", "min"):
            name, pairs = REDUCERS[reducer], ((so_far, term), (term, so_far))
            below, above = pairs[reducer == "min"]
            neutral = te.const(identity(reducer, dtype), dtype)
            if updated in (
                call("select", call(c, below, above), term, so_far) for c in ("lt", "le")
            ):
                return Accumulation(reducer, _without_nan(term, neutral))
            if dtype.is_float:
                if updated in (ignoring_nan(name, *pair) for pair in pairs):
                    return Accumulation(reducer, term, ignores_nan=True)
            elif updated in (
                call("select", call(c, above, below), so_far, term) for c in ("lt", "le")
            ):
                return Accumulation(reducer, term)
            elif updated in (unsigned(partial(call, name), *pair) for pair in pairs):
                return Accumulation(reducer, as_unsigned(term))
    return None


def _without_nan(x: Expr, instead: Expr) -> Expr:
    if isinstance(x, te.Const) or not x.dtype.is_float:
        return instead if isinstance(x, te.Const) and x.value != x.value else x
    return call("select", call("eq", x, x), x, instead)
