"""Moves the padding of a convolution's windows into a copy of the image that is made anyway."""

from __future__ import annotations

from anyshape.analysis.contraction import Loops
from anyshape.dialects import te
from anyshape.dialects.dim import Dim, Facts, at_most
from anyshape.dialects.te.inline import definition
from anyshape.lowering.cpu.borders import least_over, margins_of

_WIDEST_PAD = 8


def padded_copy(
    window: te.Expr, copy: te.Tensor, loops: Loops
) -> tuple[te.Tensor, list[Dim]] | None:
    """Gives `copy` with its padding, and the indices at which that holds `window`.

    `window` reads a tensor like `copy` for all of `loops`, and is a constant outside it.
    """
    match window:
        case te.When(_, te.Load(indices=at), te.Const() as padding):
            margins = margins_of(window)
        case _:
            return None
    edges = [(index, size - 1 - index) for index, size in zip(at, copy.shape, strict=True)]
    if margins is None or not {*margins} <= {margin for pair in edges for margin in pair}:
        return None
    pads = [[_overhang(edge, loops) if edge in margins else 0 for edge in pair] for pair in edges]
    if any(width > _WIDEST_PAD for pair in pads for width in pair):
        return None

    def element(*padded: Dim) -> te.Expr:
        inside = [index - before for index, (before, _) in zip(padded, pads, strict=True)]
        value = definition(copy[inside])
        for index, size, widths in zip(inside, copy.shape, pads, strict=True):
            for margin, width in zip((index, size - 1 - index), widths, strict=True):
                value = te.When(at_most(0, margin), value, padding) if width else value
        return value

    shape = [size + sum(widths) for size, widths in zip(copy.shape, pads, strict=True)]
    shifted = [index + before for index, (before, _) in zip(at, pads, strict=True)]
    return te.compute(shape, element, copy.name), shifted


def _overhang(margin: Dim, loops: Loops) -> int:
    """Gives how far below 0 `margin` can be, or more than the widest pad if that is not proved."""
    if (least := least_over(margin, loops)) is None:
        return _WIDEST_PAD + 1
    widths = (n for n in range(_WIDEST_PAD + 1) if Facts().proves(at_most(0, least + n)))
    return next(widths, _WIDEST_PAD + 1)
