"""Indices that stand for values, as the start of a row of a sparse matrix does in `te.compute`.

Such an index is free in the expressions that use it, until `closed` puts its lookup around them.
"""

from __future__ import annotations

from collections.abc import Iterable

from anyshape.dialects import te
from anyshape.dialects.dim import Dim, Symbol
from anyshape.frontend.python.scalars import Scalar
from anyshape.frontend.python.trace import active_trace, current, new_axis


def computed_index(value: te.Expr, extent: Dim, wraps: bool = False) -> Dim:
    """An index that is `value`, which is checked to lie in `[0, extent)`. Equal ones are one."""
    trace = current()
    equal = (
        axis
        for axis, (known, *others) in trace.computed_indices.items()
        if (known.expr, *others) == (value, extent, wraps)
    )
    axis = next(equal, None) or new_axis("at")
    trace.computed_indices[axis] = Scalar(value), extent, wraps
    trace.extents[axis] = extent
    return axis.dim


def closed(expr: te.Expr, roots: Iterable[Symbol] | None = None) -> te.Expr:
    """Binds the computed indices in `expr`: all, or those that are or depend on `roots`."""
    trace = active_trace()
    indices = trace.computed_indices if trace else {}
    chosen = set[Symbol](indices if roots is None else roots)
    for axis, (value, extent, _) in indices.items():
        if not chosen.isdisjoint((*value.expr.axes, *extent.axes)):
            chosen.add(axis)
    for axis, (value, extent, wraps) in reversed(indices.items()):
        if axis in chosen and axis in expr.axes:
            expr = te.Lookup(axis, extent, wraps, value.expr, expr)
    return expr
