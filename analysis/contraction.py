"""Finds the matrix product in an expression, and sorts its axes into batch, M, N and K."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from anyshape.dialects import te
from anyshape.dialects.dim import Axis, Dim


@dataclass(frozen=True)
class Contraction:
    """`sum(k, left * right)`, where only `right` depends on the last axis of the output."""

    sum: te.Reduce
    left: te.Expr
    right: te.Expr
    rows: Axis | None
    """M: the innermost axis on which only `left` depends. All but it and N are batch axes."""
    columns: Axis


def find_contraction(body: te.Expr, axes: Sequence[tuple[Axis, Dim]]) -> Contraction | None:
    """`axes` are the output's, with their extents."""
    varying = [axis for axis, extent in axes if extent != 1]
    sums = [node for node in body.walk() if isinstance(node, te.Reduce)]
    if (
        len(sums) != 1
        or not varying
        or not sums[0].dtype.is_float
        or _is_conditional(body, sums[0])
    ):
        return None
    columns = varying[-1]
    match sums[0]:
        case te.Reduce(reducer="sum", element=te.Call(primitive="mul", args=(left, right))):
            if columns in left.axes:
                left, right = right, left
        case _:
            return None
    depth = sums[0].axis
    if depth == columns or sums[0].extent.axes:
        return None
    if columns in left.axes or not {columns, depth} <= right.axes or depth not in left.axes:
        return None
    rows = next((a for a in reversed(varying) if a in left.axes and a not in right.axes), None)
    if rows is None and _runs_along(right, depth):
        # A matrix times a vector is a dot product for each row, and needs no register tile.
        return None
    return Contraction(sums[0], left, right, rows, columns)


def _is_conditional(body: te.Expr, part: te.Expr) -> bool:
    guards = (node for node in body.walk() if isinstance(node, te.When | te.Lookup))
    return any(part in guard.walk() for guard in guards)


def _runs_along(operand: te.Expr, axis: Axis) -> bool:
    loads = [node for node in operand.walk() if isinstance(node, te.Load) and axis in node.axes]
    return all(axis in load.indices[-1].symbols for load in loads)
