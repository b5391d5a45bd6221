"""Short ways to write the `te` expressions that many families of ops need."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce

from anyshape.dialects import te
from anyshape.dialects.dim import Axis, Dim, DimLike
from anyshape.dialects.dtypes import DType
from anyshape.dialects.te import Expr, call
from anyshape.dialects.te.expr import ExprLike

_MOST_WRITTEN_OUT = 4


def real(size: DimLike, dtype: DType) -> Expr:
    """An index or a size, as a value of `dtype`."""
    dim = Dim.of(size)
    return te.cast(te.Index(dim), dtype) if dim.constant is None else te.const(dim.offset, dtype)


def clamp(value: Expr, low: ExprLike, high: ExprLike) -> Expr:
    return call("minimum", call("maximum", value, low), high)


def between(value: Expr, low: ExprLike, high: ExprLike) -> Expr:
    return call("and", call("le", low, value), call("le", value, high))


def gathered(name: str, index: Expr, size: Dim, element: Callable[[Dim], Expr]) -> Expr:
    """`element` at a computed index, which is checked to be in `[0, size)`.

    `name` stands for the index in the IR. Lookups that nest need different names.
    """
    return te.Lookup(axis := Axis(name), size, False, index, element(axis.dim))


def sum_of(count: Dim, term: Callable[[Dim], Expr]) -> Expr:
    """A few terms are written out, so that their indices leave inner loops."""
    if count.constant in range(1, _MOST_WRITTEN_OUT + 1):
        return reduce(Expr.__add__, (term(Dim.of(number)) for number in range(count.offset)))
    return te.reduce("sum", [count], term)
