"""NumPy's rules for what stands between the brackets of `x[...]`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from anyshape.frontend.python.errors import error
from anyshape.frontend.python.methods import ArrayLike
from anyshape.frontend.python.operands import is_per_element


def items_of(key: Any) -> list[Any]:
    return list(key) if isinstance(key, tuple) else [key]  # pyright: ignore[reportUnknownArgumentType]


def varies(item: Any) -> bool:
    """Whether what it selects differs from one element of a `te.compute` to the next."""
    if isinstance(item, slice):
        return is_per_element(item.start) or is_per_element(item.stop)  # pyright: ignore
    return is_per_element(item) or (isinstance(item, ArrayLike) and item.is_part)


def without_ellipsis(
    x: ArrayLike, written: Sequence[Any], axes_of: Callable[[Any], int] = lambda _: 1
) -> list[Any]:
    """Puts in a whole slice for each axis that is left. `axes_of` counts those of an item."""
    used = sum(axes_of(item) for item in written if item is not None and item is not Ellipsis)
    ellipses = [place for place, item in enumerate(written) if item is Ellipsis]
    if used > x.ndim or len(ellipses) > 1:
        raise error(f"too many indices for {x}")
    place = ellipses[0] if ellipses else len(written)
    return [*written[:place], *[slice(None)] * (x.ndim - used), *written[place + 1 :]]


def first_common_axis(written: Sequence[Any], items: Sequence[Any]) -> int:
    """Where the axes of the tensors of indices go: first, if anything stands between integers."""

    def places(key: Sequence[Any]) -> list[int]:
        is_plain = (item is None or item is Ellipsis or isinstance(item, slice) for item in key)
        return [place for place, plain in enumerate(is_plain) if not plain]

    given = places(written)
    return places(items)[0] if given and given[-1] - given[0] < len(given) else 0
