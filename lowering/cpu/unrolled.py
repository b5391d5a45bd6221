"""Unrolls short loops whose iterations differ: a window's taps, and the rows of a small table.

A window's taps, once unrolled, have their bounds checked outside the loop along the row. A table of
coefficients folds to constants, and the elements that are computed side by side share their loads
and partial sums. That is what makes Winograd's transforms cheap.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache, partial, reduce

from anyshape.dialects import te
from anyshape.dialects.dim import Axis, Condition, Dim, product
from anyshape.dialects.primitives import REDUCERS
from anyshape.lowering.cpu.rows import grain
from anyshape.lowering.elements.evaluate import Evaluator, Run
from anyshape.lowering.elements.indexing import Point, unravel
from anyshape.lowering.elements.nest import Nest, offset_of, stride_along

_MOST_LOADS = 64
_MOST_ELEMENTS = 64
_WORK_IN_AN_ELEMENT = 8


def with_unrolled_taps(nest: Nest) -> Nest:
    """Unrolls the short reductions that read whole rows of a padded tensor."""
    nodes = list(nest.body.walk())
    sums = [node for node in nodes if isinstance(node, te.Reduce)]
    if not (sums and nest.axes) or nest.kept or any(node.can_fail for node in nodes):
        return nest
    inside = [node for reduction in sums for node in reduction.walk()]
    strides = [stride_along(offset_of(x), nest.axes[-1][0]) for s in sums for x in s.loads]
    if any(stride != 1 for stride in strides) or not any(isinstance(x, te.When) for x in inside):
        return nest
    return replace(nest, body=_Unroller().at(nest.body))


def find_table_axes(nest: Nest) -> dict[Axis, int] | None:
    """The few short axes of the output by which a reduction picks its coefficients."""
    sums = [node for node in nest.body.walk() if isinstance(node, te.Reduce)]
    tables = {
        node
        for reduction in sums
        for node in reduction.walk()
        if isinstance(node, te.When) and all(isinstance(x, te.When | te.Const) for x in node.walk())
    }
    used = {axis for table in tables for axis in table.axes}
    found = {axis: n.constant or 0 for axis, n in nest.axes if axis in used}
    is_few = 0 < math.prod(found.values()) <= _MOST_ELEMENTS
    return found if found and is_few and nest.axes[-1][0] not in found and not nest.kept else None


def schedule_unrolled(evaluator: Evaluator, axes: Mapping[Axis, int], point: Point) -> None:
    """Threads take rows, and each step along a row writes one vector for each index of `axes`."""
    nest, builder, unroller = evaluator.nest, evaluator.builder, _Unroller()
    *outer, (column, length) = (loop for loop in nest.axes if loop[0] not in axes)
    places = [
        dict(zip(axes, at, strict=True)) for at in itertools.product(*map(range, axes.values()))
    ]
    bodies = [unroller.at(nest.body)]
    for axis, extent in axes.items():
        bodies = [unroller.at(body, axis, index) for body in bodies for index in range(extent)]

    def write(at: Point) -> None:
        for place, body in zip(places, bodies, strict=True):
            values = {axis: builder.constant(index) for axis, index in place.items()}
            evaluator.write(body, replace(at, values={**at.values, **values}))

    work = point.index(length * len(places) * _WORK_IN_AN_ELEMENT)
    with (
        builder.only_if(point.index(nest.size) > 0),
        builder.parallel(point.index(product(n for _, n in outer)), grain(work)) as (begin, end),
        builder.loop("item", begin, end) as item,
    ):
        run = Run(column, builder.constant(0), point.index(length), length)
        evaluator.sweep(bodies[0], run, unravel(item.index, outer, point), write)


class _Unroller:
    """Fixes one axis at a time, so that parts that become equal are unrolled only once."""

    def __init__(self) -> None:
        self.done: dict[tuple[te.Expr, Axis | None, int], te.Expr] = {}

    def at(self, expr: te.Expr, axis: Axis | None = None, index: int = 0) -> te.Expr:
        """`expr` with a number for `axis`, and without the choices and loops that are decided."""
        if axis is not None and axis not in expr.axes:
            return expr
        if (expr, axis, index) not in self.done:
            new = expr.rebuild(lambda x: self.at(x, axis, index), lambda d: _fixed(d, axis, index))
            self.done[expr, axis, index] = self._folded(new)
        return self.done[expr, axis, index]

    def _folded(self, expr: te.Expr) -> te.Expr:
        match expr:
            case te.When(condition=Condition(lhs, "<=", rhs)) if not (lhs.symbols or rhs.symbols):
                return expr.then if lhs.offset <= rhs.offset else expr.otherwise
            case te.Reduce() if expr.extent.constant and 0 < _loads_unrolled(expr) <= _MOST_LOADS:
                terms = (self.at(expr.body, expr.axis, k) for k in range(expr.extent.offset))
                return reduce(partial(_combined, expr.reducer), terms)
            case te.Call(primitive="mul", args=(te.Const(value=1), factor)):
                return factor
            case _:
                return expr


@lru_cache(maxsize=4096)
def _fixed(dim: Dim, axis: Axis | None, index: int) -> Dim:
    return dim.substitute({axis: Dim.of(index)}) if axis in dim.axes else dim


def _loads_unrolled(reduction: te.Reduce) -> int:
    return reduction.extent.offset * max(len(reduction.loads), 1)


def _combined(reducer: str, so_far: te.Expr, term: te.Expr) -> te.Expr:
    if reducer == "sum" and term.dtype.is_float:
        match term:
            case te.Call(primitive="mul", args=(te.Const(value=-1), factor)):
                return so_far - factor
            case te.Call(primitive="mul", args=(left, right)):
                return te.call("fma", left, right, so_far)
            case _:
                pass
    return te.call(REDUCERS[reducer], so_far, term)
