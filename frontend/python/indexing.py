"""`x[...]`: NumPy's indexing of a whole tensor, or the read of one element in `te.compute`."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np

from anyshape.dialects import te
from anyshape.dialects.dim import Axis, Dim, at_most, equal
from anyshape.dialects.dtypes import DType
from anyshape.frontend.python.arguments import fields_of, integer, leaves_of
from anyshape.frontend.python.bodies import inlined_body
from anyshape.frontend.python.creation import asarray
from anyshape.frontend.python.errors import error
from anyshape.frontend.python.matching import nonzero
from anyshape.frontend.python.operands import as_expr, as_value, is_per_element
from anyshape.frontend.python.scalars import Scalar
from anyshape.frontend.python.sizes import as_dim, is_size, known_dim
from anyshape.frontend.python.symbolic import operation
from anyshape.frontend.python.tensor import Tensor
from anyshape.frontend.python.trace import in_compute
from anyshape.library import indexing as library
from anyshape.library.builder import build
from anyshape.library.slicing import from_start

_ALL = slice(None)
_FAR = 2**61
"""Longer than any axis in memory, and short enough for sums of bounds not to overflow."""


@operation
def getitem(x: Tensor, key: Any) -> Tensor | Scalar:
    items: list[Any] = list(key) if isinstance(key, tuple) else [key]  # pyright: ignore[reportUnknownArgumentType]
    is_point = len(items) == x.ndim and all(map(_is_one_index, items))
    if is_point and (in_compute() or any(map(is_per_element, items))):
        return _element(x, items)
    if any(map(is_per_element, items)):
        given = ", ".join(map(repr, items))
        raise error(f"an element of {x} needs one integer index for each axis, not [{given}]")
    return _subtensor(x, [_parsed(item) for item in items])


def _is_one_index(item: object) -> bool:
    if isinstance(item, Tensor | np.ndarray):
        return not item.ndim
    return is_size(item) or isinstance(item, Scalar)


def _element(x: Tensor, items: Sequence[Any]) -> Scalar:
    """A constant or a loaded index may count from the end. One made of indices and sizes not."""
    indices: list[Dim] = []
    lookups: list[tuple[Axis, Dim, te.Expr]] = []
    for axis, (item, size) in enumerate(zip(items, x.dims, strict=True)):
        position = te.Index(as_dim(item)) if is_size(item) else as_expr(item)
        if position.dtype.kind not in "iu":
            raise error(f"an index is an integer, but {item!r} is {position.dtype}; use astype")
        if isinstance(position, te.Const):
            position = te.Index(as_dim(int(position.value), "an index"))
        if not isinstance(position, te.Index):
            # `compute` makes the name unique, and until then equal reads are one expression.
            lookups.append((Axis(f"p{axis}#"), size, position))
            indices.append(lookups[-1][0].dim)
            continue
        indices.append(x.position(axis, position.value))
    if x.array is not None and all(at.constant is not None for at in indices):
        return Scalar(as_expr(x.array[tuple(at.offset for at in indices)]))
    if x.is_inlined:
        expr = inlined_body(x, indices, [found.dim for found, _, _ in lookups])
    else:
        expr = te.Load(x.source, tuple(indices))
    for found, size, position in reversed(lookups):
        expr = te.Lookup(found, size, True, position, expr)
    return Scalar(expr)


def _parsed(item: Any) -> Any:
    """A size, a slice, None, Ellipsis or a tensor."""
    if is_size(item) or isinstance(item, slice) or item is None or item is Ellipsis:
        return item  # pyright: ignore[reportUnknownVariableType]
    if isinstance(item, Tensor | Scalar | np.ndarray) or fields_of(item) is not None:
        is_empty_list = fields_of(item) is not None and not leaves_of(item)
        tensor = asarray(item, np.int64 if is_empty_list else None)
        if tensor.type.dtype.kind in "iu" or (tensor.type.dtype is DType.i1 and tensor.ndim):
            return tensor
    raise error(
        f"{item!r} cannot be an index; use an integer, a size, a slice, None, ..., a tensor of"
        " integers, or a mask with at least one axis"
    )


def _subtensor(x: Tensor, written: list[Any]) -> Tensor:
    """A slice for the slices and integers, a reshape that drops and adds axes, then a gather."""
    value, items = x.use(), _one_for_each_axis(x, written)
    entries = list(zip((item for item in items if item is not None), x.dims, strict=True))
    ranges = {
        axis: _range(item, size, f"axis {axis} of {x}")
        for axis, (item, size) in enumerate(entries)
        if not isinstance(item, Tensor)
    }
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
    # As in NumPy, the new axes go first if anything stands between the integer indices.
    places = [i for i, item in enumerate(written) if is_size(item) or isinstance(item, Tensor)]
    are_apart = places[-1] - places[0] >= len(places)
    return Tensor.of(library.index(value, arrays, 0 if are_apart else min(arrays)))


def _one_for_each_axis(x: Tensor, written: list[Any]) -> list[Any]:
    """Without Ellipsis, and with each mask as the indices of its true elements."""

    def is_mask(item: object) -> bool:
        return isinstance(item, Tensor) and item.type.dtype is DType.i1

    used = sum(i.ndim if is_mask(i) else i is not None and i is not Ellipsis for i in written)
    ellipses = sum(item is Ellipsis for item in written)
    if used > x.ndim or ellipses > 1:
        raise error(f"too many indices for {x}")
    items: list[Any] = []
    for item in written if ellipses else [*written, Ellipsis]:
        if isinstance(item, Tensor) and is_mask(item):
            sizes = x.dims[sum(earlier is not None for earlier in items) :]
            for own, size in zip(item.dims, sizes, strict=False):
                build.require(equal(own, size), f"the mask {item} does not fit {x}")
            items += nonzero(item)
        else:
            items += [_ALL] * (x.ndim - used) if item is Ellipsis else [item]
    return items


def _range(item: Any, size: Dim, where: str) -> tuple[Dim, Dim, int]:
    """The start, stop and step of `relax.slice`."""
    if not isinstance(item, slice):
        at = known_dim(item)
        reason = f"the index {at} is out of bounds for {where}"
        build.require(at_most(-size, at), reason)
        build.require(at_most(at + 1, size), reason)
        at = from_start(at, size)
        return at, at + 1, 1
    start, stop, step = map(_within_reach, (item.start, item.stop, item.step))  # pyright: ignore
    if (step := 1 if step is None else integer(step, "the step of a slice")) == 0:
        raise error("the step of a slice cannot be 0")
    first, last = (Dim.of(0), size) if step > 0 else (size - 1, Dim.of(-1))
    return _bound(start, first, size, step), _bound(stop, last, size, step), step


def _within_reach(given: Any) -> Any:
    """`x[:sys.maxsize]` is `x[:_FAR]`."""
    return max(-_FAR, min(int(given), _FAR)) if isinstance(given, Integral) else given


def _bound(given: Any, default: Dim, size: Dim, step: int) -> Dim:
    if given is None:
        return default
    if not (is_size(given) or (isinstance(given, Tensor) and given.sizes(0))):
        raise error(
            f"a slice's bounds are integers or sizes, not {given!r}; for a position that is"
            " computed, index with start + ops.arange(length)"
        )
    at = known_dim(given)
    # In `x[: n - 1]`, a negative bound is clamped to the same place whether it wraps or not.
    if_negative = build.facts.assuming(at_most(at, -1))
    is_clamped = at.constant is None and if_negative.proves(at_most(at + size, -(step < 0)))
    return at if is_clamped else from_start(at, size)
