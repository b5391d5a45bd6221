"""Cuts a tensor into tiles, and puts it together again."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from xdsl.utils.exceptions import VerifyException

from anyshape.dialects import te
from anyshape.dialects.dim import Dim, at_most, ceil_div, equal, format_dims, minimum
from anyshape.dialects.types import Dims
from anyshape.library.builder import build
from anyshape.library.value import Value
from anyshape.library.views import View


@dataclass(frozen=True)
class Tiling:
    """A tiled tensor has the axes that count tiles, and then those of one tile."""

    sizes: Mapping[int, Dim]
    """The tile's size on some axes, in the order of the tile's own."""
    order: Sequence[int] = ()
    """Permutes the outer axes."""

    def tiled(self, x: View, shape: Dims, filler: te.Expr | None = None) -> Value:
        """Without a `filler` for the last tiles, the tiles must divide `x`."""
        order = self._checked_order(x.shape, shape)
        for axis, size in self.sizes.items() if filler is None else ():
            reason = f"tiles of {size} do not divide axis {axis} of {format_dims(x.shape)}"
            build.require(equal(x.shape[axis] % size, 0), reason)

        def element(*at: Dim) -> te.Expr:
            indices = [at[order.index(axis)] for axis in range(len(order))]
            for (axis, size), inner in zip(self.sizes.items(), at[len(order) :], strict=True):
                indices[axis] = indices[axis] * size + inner
            if filler is None or not self.sizes:
                return x[indices]
            margins = (x.shape[axis] - 1 - indices[axis] for axis in self.sizes)
            return te.When(at_most(0, minimum(*margins)), x[indices], filler)

        return build.compute("pack", te.compute(shape, element))

    def untiled(self, tiles: View, shape: Dims) -> Value:
        order = self._checked_order(shape, tiles.shape)

        def element(*at: Dim) -> te.Expr:
            outer = [at[axis] // self.sizes.get(axis, 1) for axis in order]
            return tiles[[*outer, *(at[axis] % size for axis, size in self.sizes.items())]]

        return build.compute("unpack", te.compute(shape, element))

    def _checked_order(self, whole: Dims, tiled: Dims) -> list[int]:
        axes = list(range(len(whole)))
        order = list(self.order) or axes
        reason = f"{format_dims(tiled)} is not {format_dims(whole)} in these tiles"
        is_sound = sorted(order) == axes and set(self.sizes) <= set(axes)
        if not is_sound or len(tiled) != len(whole) + len(self.sizes):
            raise VerifyException(reason)
        for size in self.sizes.values():
            build.require(at_most(1, size), "a tile is empty")
        counts = [ceil_div(whole[axis], self.sizes.get(axis, 1)) for axis in order]
        for actual, size in zip(tiled, [*counts, *self.sizes.values()], strict=True):
            build.require(equal(actual, size), reason)
        return order
