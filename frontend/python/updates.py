"""`x.at[index]`, which makes a copy of `x` with some elements changed, and the sums of segments."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from anyshape.dialects import te
from anyshape.dialects.dim import Dim
from anyshape.dialects.dtypes import DType
from anyshape.dialects.primitives import REDUCERS, identity
from anyshape.frontend.python import elementwise, reductions
from anyshape.frontend.python.arguments import fields_of
from anyshape.frontend.python.compute import accumulator
from anyshape.frontend.python.creation import asarray, full
from anyshape.frontend.python.errors import at_users_line, error
from anyshape.frontend.python.indexing import (
    index_within,
    is_mask,
    one_for_each_axis,
    parsed,
    require_mask_fits,
)
from anyshape.frontend.python.keys import first_common_axis, items_of, varies
from anyshape.frontend.python.operands import (
    Operand,
    as_tensor,
    as_value,
    dtype_of,
    is_weak,
    settled_dtype,
)
from anyshape.frontend.python.sizes import SizeLike
from anyshape.frontend.python.slices import range_of
from anyshape.frontend.python.symbolic import operation
from anyshape.frontend.python.tensor import Tensor
from anyshape.library import updates as library
from anyshape.library.broadcasting import pointwise
from anyshape.library.builder import build
from anyshape.library.checks import require_shape
from anyshape.library.subtensors import Range
from anyshape.library.value import Value


@dataclass(frozen=True)
class Indexer:
    """What `x.at` is."""

    x: Tensor

    def __getitem__(self, key: Any) -> Selection:
        return Selection(self.x, key)


@operation
def at(x: Tensor) -> Indexer:
    return Indexer(x)


@dataclass(frozen=True, eq=False)
class Selection:
    """What `x.at[key]` is. Each method gives a changed copy of `x`, in its element type.

    The values broadcast to the shape of `x[key]`. If an element is selected several times, its
    updates are all made, in order.
    """

    x: Tensor
    key: Any

    def get(self) -> Any:
        return self.x[self.key]

    def set(self, values: Operand, /) -> Tensor:
        return self._updated(None, values)

    def add(self, values: Operand, /) -> Tensor:
        return self._updated("add", values)

    def subtract(self, values: Operand, /) -> Tensor:
        return self._updated("sub", values)

    def multiply(self, values: Operand, /) -> Tensor:
        return self._updated("mul", values)

    def min(self, values: Operand, /) -> Tensor:
        return self._updated("minimum", values)

    def max(self, values: Operand, /) -> Tensor:
        return self._updated("maximum", values)

    @at_users_line()
    def _updated(self, primitive: str | None, values: Any) -> Tensor:
        x, dtype = self.x, self.x.type.dtype
        if any(map(varies, items_of(self.key))):
            raise error(
                "x.at works on whole tensors, so its index cannot come from te.compute or te.loop;"
                " in a te.serial kernel, store to a te.variable"
            )
        if fields_of(values) is not None:
            values = asarray(values, dtype if dtype.is_float else None)
        if primitive and dtype_of(values).is_float and not dtype.is_float:
            raise error(f"floats cannot be combined into {x}; convert one of the two with astype")
        if primitive in ("minimum", "maximum") and dtype.kind in "iu" and not is_weak(values):
            values = _saturated(as_tensor(values), dtype)
        written, new = list(map(parsed, items_of(self.key))), as_value(values, dtype)
        is_one_mask = len(written) == 1 and is_mask(written[0]) and written[0].ndim <= x.ndim
        if is_one_mask and not new.shape:
            return _where_true(x, written[0], primitive, new)
        items, axes = one_for_each_axis(x, written), iter(range(x.ndim))
        entries = [None if item is None else _entry(x, next(axes), item) for item in items]
        first = first_common_axis(written, items)
        return Tensor.of(library.updated(x.use(), entries, first, new, primitive))


def _saturated(x: Tensor, dtype: DType) -> Tensor:
    """Clips integers to the range of `dtype`, so that a conversion keeps their order."""
    (low, high), (least, most) = dtype.limits, x.type.dtype.limits
    x = elementwise.maximum(x, int(low)) if least < low else x
    return elementwise.minimum(x, int(high)) if most > high else x


def _entry(x: Tensor, axis: int, item: Any) -> library.Entry:
    if isinstance(item, slice):
        return range_of(item, x.dims[axis])
    return as_value(item) if isinstance(item, Tensor) else index_within(x, axis, item)


def _where_true(x: Tensor, mask: Tensor, primitive: str | None, new: Value) -> Tensor:
    """One value for all that a mask selects needs no list of those, and fuses."""
    require_mask_fits(x, mask, 0)
    rows = build.reshape(mask.use(), [*mask.dims, *[1] * (x.ndim - mask.ndim)])

    def element(old: te.Expr, is_selected: te.Expr, new: te.Expr) -> te.Expr:
        return te.call("select", is_selected, library.combined(primitive, old, new), old)

    return Tensor.of(pointwise("update", element, x.use(), rows, new))


def _by_segment(reducer: str, data: Tensor, segment_ids: Operand, count: Any) -> Tensor:
    ids, dtype = as_tensor(segment_ids), data.type.dtype
    if ids.type.dtype.kind not in "iu":
        raise error(f"segments are numbered by integers, but {ids} are not")
    require_shape("the segment ids", as_value(ids), data.dims[: max(ids.ndim, 1)])
    rest = data.dims[ids.ndim :]
    count = segments_in(ids) if count is None else count
    start = full([count, *rest], identity(reducer, dtype), dtype).use()
    entries = [ids.use(), *(Range(Dim.of(0), size, Dim.of(1)) for size in rest)]
    primitive = REDUCERS[reducer]
    return Tensor.of(library.updated(start, entries, 0, data.use(), primitive, wraps=False))


def segments_in(ids: Tensor) -> Tensor:
    """One more than the largest of `ids`, or 0 if there is none."""
    return elementwise.maximum(reductions.max(as_tensor(ids, DType.i64)), -1) + 1


@operation
def segment_sum(
    data: Operand, segment_ids: Operand, /, num_segments: SizeLike | Operand | None = None
) -> Tensor:
    """Row `s` is the sum of the rows of `data` whose id is `s`. The ids need not be sorted.

    By default there is a segment for each id up to the largest. As in `sum`, integers and booleans
    are summed in 64 bits, and half floats in 32.
    """
    dtype = accumulator("sum", settled_dtype(data))
    sums = _by_segment("sum", as_tensor(data, dtype.computed), segment_ids, num_segments)
    return as_tensor(sums, dtype)


@operation
def segment_max(
    data: Operand, segment_ids: Operand, /, num_segments: SizeLike | Operand | None = None
) -> Tensor:
    """Like `segment_sum`, for the maximum. An empty segment has the type's lowest value."""
    return _by_segment("max", as_tensor(data), segment_ids, num_segments)


@operation
def segment_min(
    data: Operand, segment_ids: Operand, /, num_segments: SizeLike | Operand | None = None
) -> Tensor:
    """Like `segment_sum`, for the minimum. An empty segment has the type's highest value."""
    return _by_segment("min", as_tensor(data), segment_ids, num_segments)


@operation
def bincount(x: Operand, /, weights: Operand | None = None, minlength: SizeLike = 0) -> Tensor:
    """How often each integer from 0 up occurs in a vector, or the f64 sum of its `weights`."""
    ids = as_tensor(x)
    require_shape("the vector", as_value(ids), [None])
    count = elementwise.maximum(segments_in(ids), minlength)  # pyright: ignore[reportArgumentType]
    terms = full(ids.shape, 1) if weights is None else as_tensor(weights, DType.f64)
    require_shape("the vector of weights", as_value(terms), ids.dims)
    return segment_sum(terms, ids, count)
