"""Splits a loop in two, so that its index is no longer divided.

for j < 8 * n: %a[j floordiv 8, j mod 8]   ->   for g < n: for j < 8: %a[g, j]
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from anyshape.dialects import te
from anyshape.dialects.dim import Apply, Axis, Dim, Facts
from anyshape.dialects.te.fresh import fresh_axis

if TYPE_CHECKING:
    from anyshape.analysis.contraction import Loops


def divisors(expr: te.Expr, axis: Axis, kinds: tuple[str, ...] = ("floordiv", "mod")) -> list[Dim]:
    """Lists each `m` of an `axis floordiv m` or an `axis mod m` in `expr`."""
    atoms = (atom for node in expr.walk() for dim in node.dims for atom in dim.walk())
    divisions = (atom.args for atom in atoms if isinstance(atom, Apply) and atom.kind in kinds)
    return [by for value, by in divisions if value == axis.dim]


def split_axis(body: te.Expr, loops: Loops, axis: Axis, size: Dim) -> tuple[te.Expr, Loops] | None:
    """Makes `axis` count up to `size`, inside a new loop. None unless `size` divides its extent."""
    position = [each for each, _ in loops].index(axis)
    groups = loops[position][1].divided_exactly(size)
    # What is known of the axis would not hold where a reduction binds it anew.
    if groups is None or any(isinstance(x, te.Binder) and x.axis == axis for x in body.walk()):
        return None
    group = fresh_axis(f"{axis.name}_group", body, taken=dict(loops))
    facts, index = Facts().inside(group, groups).inside(axis, size), group.dim * size + axis.dim
    split = body.rewrite(lambda dim: facts.simplify(dim.substitute({axis: index})))
    return split, (*loops[:position], (group, groups), (axis, size), *loops[position + 1 :])
