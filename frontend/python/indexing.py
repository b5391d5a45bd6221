"""`x[...]`: NumPy's indexing of a whole tensor, or a read from inside `te.compute`."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from anyshape.dialects.dim import Dim, at_most, equal
from anyshape.dialects.dtypes import DType
from anyshape.frontend.python.arguments import fields_of, leaves_of
from anyshape.frontend.python.creation import asarray
from anyshape.frontend.python.elements import element, is_one_index, looked_up
from anyshape.frontend.python.errors import error
from anyshape.frontend.python.keys import first_common_axis, items_of, varies, without_ellipsis
from anyshape.frontend.python.matching import nonzero
from anyshape.frontend.python.operands import as_value, is_per_element
from anyshape.frontend.python.parts import indexed
from anyshape.frontend.python.scalars import Scalar
from anyshape.frontend.python.sizes import is_size, known_dim
from anyshape.frontend.python.slices import bounds_of
from anyshape.frontend.python.symbolic import operation
from anyshape.frontend.python.tensor import Tensor
from anyshape.frontend.python.trace import in_compute
from anyshape.library import indexing as library
from anyshape.library.builder import build
from anyshape.library.slicing import from_start


@operation
def getitem(x: Tensor, key: Any) -> Any:
    items = items_of(key)
    is_point = len(items) == x.ndim and all(map(is_one_index, items))
    if is_point and (in_compute() or any(map(is_per_element, items))):
        return Scalar(looked_up(x, items, partial(element, x)))
    if any(map(varies, items)):
        return indexed(x, key)
    return _subtensor(x, list(map(parsed, items)))


def parsed(item: Any) -> Any:
    """A size, a slice, None, Ellipsis or a tensor."""
    if is_size(item) or isinstance(item, slice) or item is None or item is Ellipsis:
        return item  # pyright: ignore[reportUnknownVariableType]
    if isinstance(item, Tensor | Scalar | np.ndarray) or fields_of(item) is not None:
        is_empty_list = fields_of(item) is not None and not leaves_of(item)
        tensor = asarray(item, np.int64 if is_empty_list else None)
        if tensor.type.dtype.kind in "iu" or (is_mask(tensor) and tensor.ndim):
            return tensor
    raise error(
        f"{item!r} cannot be an index; use an integer, a size, a slice, None, ..., a tensor of"
        " integers, or a mask with at least one axis"
    )


def is_mask(item: object) -> bool:
    return isinstance(item, Tensor) and item.type.dtype is DType.i1


def require_mask_fits(x: Tensor, mask: Tensor, first_axis: int) -> None:
    for own, size in zip(mask.dims, x.dims[first_axis:], strict=False):
        build.require(equal(own, size), f"the mask {mask} does not fit {x}")


def one_for_each_axis(x: Tensor, written: list[Any]) -> list[Any]:
    """Without Ellipsis, and with each mask as the indices of its true elements."""
    items: list[Any] = []
    for item in without_ellipsis(x, written, lambda item: item.ndim if is_mask(item) else 1):
        if is_mask(item):
            require_mask_fits(x, item, sum(earlier is not None for earlier in items))
            items += nonzero(item)
        else:
            items.append(item)
    return items


def index_within(x: Tensor, axis: int, item: Any) -> Dim:
    """An integer or a size as an index from the start of an axis, which it is checked to be in."""
    at, size = known_dim(item), x.dims[axis]
    reason = f"the index {at} is out of bounds for axis {axis} of {x}"
    build.require(at_most(-size, at), reason)
    build.require(at_most(at + 1, size), reason)
    return from_start(at, size)


def _subtensor(x: Tensor, written: list[Any]) -> Tensor:
    """A slice for the slices and integers, a reshape that drops and adds axes, then a gather."""
    value, items = x.use(), one_for_each_axis(x, written)
    ranges: dict[int, tuple[Dim, Dim, int]] = {}
    for axis, item in enumerate(item for item in items if item is not None):
        if isinstance(item, slice):
            ranges[axis] = bounds_of(item, x.dims[axis])
        elif is_size(item):
            ranges[axis] = (at := index_within(x, axis, item)), at + 1, 1
    if cut := {axis: r for axis, r in ranges.items() if r != (0, x.dims[axis], 1)}:
        value = build.slices(value, cut)
    old = iter(value.shape)
    sizes = [Dim.of(1) if item is None else next(old) for item in items]
    kept = [(item, size) for item, size in zip(items, sizes, strict=True) if not is_size(item)]
    value = build.reshape(value, [size for _, size in kept])
    arrays = {
        axis: as_value(item) for axis, (item, _) in enumerate(kept) if isinstance(item, Tensor)
    }
    if not arrays:
        return Tensor.of(value)
    return Tensor.of(library.index(value, arrays, first_common_axis(written, items)))
