"""A `te` function as one loop nest: its stages inlined, and its axes as few as can be."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from anyshape.analysis.split_axes import divisors, split_axis
from anyshape.dialects import te
from anyshape.dialects.dim import Axis, Dim, flat_index, product
from anyshape.dialects.te.inline import Inliner
from anyshape.dialects.types import TensorType


def offset_of(load: te.Load) -> Dim:
    return flat_index(load.indices, te.source_of(load).shape)


def stride_along(offset: Dim, axis: Axis) -> Dim | None:
    """How far `offset` moves for a step along `axis`, if that is the same everywhere."""
    line = offset.linear_in(axis)
    return line[0] if line else None


@dataclass(frozen=True)
class Nest:
    """The output, in row-major order, is `body` over `axes`. No extent is a constant 1."""

    axes: tuple[tuple[Axis, Dim], ...]
    body: te.Expr
    kept: te.Expr | None = None
    """A part of `body` that a sweep leaves in the output's row, so that it is computed once."""

    @staticmethod
    def of(output: te.Tensor, kept: te.Tensor | None) -> Nest:
        domain = [(Axis(f"a{i}"), extent) for i, extent in enumerate(output.shape)]
        axes = tuple((axis, extent) for axis, extent in domain if extent != 1)
        inliner = Inliner(axes[-1] if axes else None)
        body = inliner.element(output, tuple(Dim.of(0) if n == 1 else a.dim for a, n in domain))
        nest = Nest(axes, body, inliner.only_copy(kept))
        for position in reversed(range(len(axes) - 1)):
            nest = nest._merged(position)
        return nest

    @cached_property
    def offset(self) -> Dim:
        return flat_index([axis.dim for axis, _ in self.axes], [n for _, n in self.axes])

    @property
    def size(self) -> Dim:
        return product(extent for _, extent in self.axes)

    def with_plain_rows(self) -> Nest:
        """Splits a last axis that is read as `j mod m` or `j floordiv m`, to make loads runs."""
        if not self.axes:
            return self
        axis, extent = self.axes[-1]
        for run in divisors(self.body, axis):
            runs = extent.divided_exactly(run)
            if runs is not None and _is_size(run) and _is_size(runs) and 1 not in (run, runs):
                return self.split(axis, run) or self
        return self

    def split(self, axis: Axis, size: Dim) -> Nest | None:
        found = split_axis(self.body, self.axes, axis, size)
        return found and Nest(found[1], found[0])

    def epilogue(self, reduction: te.Reduce, *axes: Axis) -> tuple[te.Expr, te.Load]:
        """Gives the body with a load in place of `reduction`, and that load, which has `axes`.

        A schedule makes the load's value known. As a leaf, it keeps the reduction's operands from
        being hoisted, and from deciding the length of a vector.
        """
        extents = dict(self.axes)
        results = te.placeholder(TensorType.of([extents[x] for x in axes], reduction.dtype))
        finished = te.Load(results, tuple(axis.dim for axis in axes))
        return self.body.replaced(reduction, finished), finished

    def _merged(self, position: int) -> Nest:
        """Makes two neighbouring axes one, if everything steps through them as through one."""
        (outer, outer_extent), (inner, inner_extent) = self.axes[position : position + 2]
        for node in self.body.walk():
            if (outer in node.axes) != (inner in node.axes):
                return self
            for dim in (offset_of(node),) if isinstance(node, te.Load) else node.dims:
                far, near = stride_along(dim, outer), stride_along(dim, inner)
                if far is None or near is None or far != near * inner_extent:
                    return self

        before, after = self.axes[:position], self.axes[position + 2 :]
        axes, dropped = (*before, (inner, outer_extent * inner_extent), *after), {outer: Dim.of(0)}
        return Nest(
            axes, self.body.substitute(dropped), self.kept and self.kept.substitute(dropped)
        )


def _is_size(dim: Dim) -> bool:
    return dim.interval()[0] >= 0 and not dim.axes
