"""Finds the matrix product in an expression, and sorts its axes into batch, M, N and K.

A convolution is such a product, with several axes in M and K and an operand that reads windows.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from anyshape.analysis.split_axes import divisors, split_axis
from anyshape.dialects import te
from anyshape.dialects.dim import Axis, Dim

Loops: TypeAlias = tuple[tuple[Axis, Dim], ...]
"""Axes with their extents, outermost first."""


@dataclass(frozen=True)
class Products:
    """`sum(i, sum(j, ... left * right))`"""

    sum: te.Reduce
    """The outermost."""
    depth: Loops
    """K. An axis whose extent is 1 is left out, unless it is the only one."""
    left: te.Expr
    right: te.Expr


@dataclass(frozen=True)
class Contraction(Products):
    """A sum of products in which only `right` depends on the last axis of the output."""

    rows: tuple[Axis, ...]
    """M: the axes on which only `left` depends. All but those and N are batch axes."""
    columns: Axis


def sum_over(depth: Loops, term: te.Expr) -> te.Expr:
    for axis, extent in reversed(depth):
        term = te.Reduce(axis, extent, "sum", term)
    return term


def find_products(body: te.Expr) -> Products | None:
    """The one reduction in `body`, if it sums products over a box and is always evaluated."""
    sums = [node for node in body.walk() if isinstance(node, te.Reduce)]
    if not sums or any(node.reducer != "sum" or node.extent.axes for node in sums):
        return None
    if [node.element for node in sums[:-1]] != sums[1:] or _is_conditional(body, sums[0]):
        return None
    if len({node.axis for node in sums}) < len(sums):  # An inner sum hides an outer one's axis.
        return None
    depth = tuple((node.axis, node.extent) for node in sums if node.extent != 1)
    depth = depth or ((sums[-1].axis, sums[-1].extent),)
    fixed = {node.axis: Dim.of(0) for node in sums if node.axis not in dict(depth)}
    term = sums[-1].element
    match term.substitute(fixed):
        case te.Call(primitive="mul", args=(left, right)) if (
            dict(depth).keys() <= left.axes & right.axes
        ):
            return Products(sums[0], depth, left, right)
        case _:
            return None


def find_contraction(
    body: te.Expr, axes: Sequence[tuple[Axis, Dim]], *, or_dots: bool = False
) -> Contraction | None:
    """`axes` are the output's, with their extents. `or_dots` admits a matrix times a vector."""
    varying = [axis for axis, extent in axes if extent != 1]
    found = find_products(body) if varying else None
    if found is None:
        return None
    columns, left, right = varying[-1], found.left, found.right
    if columns in left.axes:
        left, right = right, left
    if columns in left.axes or columns not in right.axes:
        return None
    rows = tuple(axis for axis in varying if axis in left.axes and axis not in right.axes)
    if not (rows or or_dots) and runs_along(right, found.depth[-1][0]):
        # A matrix times a vector is a dot product for each row, and needs no register tile.
        return None
    return Contraction(found.sum, found.depth, left, right, rows, columns)


def split_groups(body: te.Expr, axes: Loops) -> tuple[te.Expr, Loops] | None:
    """Makes the groups of a grouped product a batch axis, just ahead of the last axis.

    sum(k, %a[i, j floordiv 8, k] * %b[k, j])   ->   sum(k, %a[i, g, k] * %b[k, g * 8 + j])
    """
    found = find_products(body) if axes else None
    if found is None or not {axes[-1][0]} <= found.left.axes & found.right.axes:
        return None
    last = axes[-1][0]
    for size in (*divisors(found.left, last), *divisors(found.right, last)):
        split = split_axis(body, axes, last, size) if (size.constant or 0) > 0 else None
        if split and find_contraction(*split):
            return split
    return None


def runs_along(operand: te.Expr, axis: Axis) -> bool:
    """Whether each load that moves with `axis` has it in its last index."""
    return all(axis in load.indices[-1].symbols for load in operand.loads if axis in load.axes)


def _is_conditional(body: te.Expr, part: te.Expr) -> bool:
    guards = (node for node in body.walk() if isinstance(node, te.When | te.Lookup))
    return any(part in guard.walk() for guard in guards)
