"""Matrices that are stored in panels, as a register tile reads them.

    packed<i16, 16, 2>(%p[g][r, k, j])
    %p[g, j floordiv 16, r, k floordiv 2, j mod 16, k mod 2]

These are the same element: of the matrix `g`, at the depth `[r, k]` and in the column `j`. A
schedule reads the format from the first, and every other pass sees the second.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from anyshape.dialects.dim import Axis, Dim, at_most, ceil_div
from anyshape.dialects.dtypes import DType
from anyshape.dialects.te.builder import Tensor, compute
from anyshape.dialects.te.expr import Cast, Expr, Load, Source, When, const
from anyshape.dialects.types import Dims

_Loop = tuple[Axis, Dim]


@dataclass(frozen=True)
class Format:
    """A panel has `width` columns, in each of which `group` steps of the depth lie side by side."""

    storage: DType
    width: int
    group: int

    def panel_shape(self, depth: Sequence[Dim]) -> Dims:
        return *depth[:-1], depth[-1] // self.group, Dim.of(self.width), Dim.of(self.group)

    def element(self, source: Source, batch: Dims, at: Dims) -> "Packed":
        """Reads one matrix of `source` at a depth, which may have several axes, and a column."""
        *outer, k, j = at
        place = j // self.width, *outer, k // self.group, j % self.width, k % self.group
        return Packed(self, at, Load(source, (*batch, *place)))

    def position(self, place: Dims) -> Dims:
        """Inverts `element`: gives the depth and the column of a place in a matrix's panels."""
        panel, *outer, k, lane, member = place
        return *outer, k * self.group + member, panel * self.width + lane


@dataclass(frozen=True, eq=False)
class Packed(Expr):
    format: Format
    at: Dims
    load: Load

    @property
    def batch(self) -> Dims:
        return self.load.indices[: -len(self.at) - 2]

    def rebuild(self, on_child: Callable[[Expr], Expr], on_dim: Callable[[Dim], Dim]) -> Expr:
        """Keeps the format while the load reads the same place, of any tensor in any type."""
        new = on_child(self.load)
        load = new.value if isinstance(new, Cast) else new
        if not isinstance(load, Load) or load.indices != tuple(map(on_dim, self.load.indices)):
            return new
        packed = Packed(replace(self.format, storage=load.dtype), tuple(map(on_dim, self.at)), load)
        return packed if new is load else Cast(packed, new.dtype)


def zero_from(end: Dim, index: Dim, value: Expr) -> Expr:
    """Pads: gives `value` while `index` is below `end`."""
    return When(at_most(index + 1, end), value, const(0, value.dtype))


def panels_of(
    format: Format, element: Expr, batch: Sequence[_Loop], depth: Sequence[_Loop], columns: _Loop
) -> Tensor:
    """Gives the tensor that holds the matrices of `element`. Zeros fill the last panel up."""
    (column, n), axes = columns, dict((*batch, *depth, columns))
    padded = element if n % format.width == 0 else zero_from(n, column.dim, element)

    def stored(*at: Dim) -> Expr:
        indices = *at[: len(batch)], *format.position(at[len(batch) :])
        return padded.substitute(dict(zip(axes, indices, strict=True)))

    panel = format.panel_shape([extent for _, extent in depth])
    return compute([*dict(batch).values(), ceil_div(n, format.width), *panel], stored, "pack")
