"""Functions that find elements by their order: distinct values, searches and the top few."""

from __future__ import annotations

from typing import NamedTuple

from anyshape.dialects import relax
from anyshape.dialects.dtypes import DType
from anyshape.frontend.python.arguments import integer
from anyshape.frontend.python.compute import computed
from anyshape.frontend.python.elementwise import where
from anyshape.frontend.python.manipulation import along, reshape, take
from anyshape.frontend.python.operands import (
    Operand,
    as_tensor,
    as_value,
    dtype_of,
    is_weak,
    settled_dtype,
)
from anyshape.frontend.python.sizes import SizeLike, allocatable_dims
from anyshape.frontend.python.symbolic import operation
from anyshape.frontend.python.tensor import Tensor
from anyshape.library import indexing, sorting
from anyshape.library.builder import build
from anyshape.library.checks import one_of


class UniqueAll(NamedTuple):
    values: Tensor
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor


class UniqueCounts(NamedTuple):
    values: Tensor
    counts: Tensor


class UniqueInverse(NamedTuple):
    values: Tensor
    inverse_indices: Tensor


class TopK(NamedTuple):
    values: Tensor
    indices: Tensor


@operation
def unique_values(x: Operand, /) -> Tensor:
    """The distinct elements of `x`, sorted. All NaNs are one."""
    return Tensor.of(build.apply(relax.UniqueOp, as_value(x)))


@operation
def unique_all(x: Operand, /) -> UniqueAll:
    """`unique_values`, where each first is in `x` flattened, which each element is, and counts."""
    values, firsts, groups, counts = map(Tensor.of, sorting.unique(value := as_value(x)))
    return UniqueAll(values, firsts, reshape(groups, value.shape), counts)


@operation
def unique_counts(x: Operand, /) -> UniqueCounts:
    """`unique_values`, and how often each occurs."""
    values, _, _, counts = map(Tensor.of, sorting.unique(as_value(x), with_groups=False))
    return UniqueCounts(values, counts)


@operation
def unique_inverse(x: Operand, /) -> UniqueInverse:
    """`unique_values`, and which of them each element of `x` is."""
    found = unique_all(x)
    return UniqueInverse(found.values, found.inverse_indices)


def _compared_dtype(a: Operand, b: Operand) -> DType:
    """As in `<`, a Python number keeps its value when it meets integers."""
    given, number = (b, a) if is_weak(a) else (a, b)
    if is_weak(number) and dtype_of(given).kind in "iu":
        if dtype_of(number).is_float:
            return DType.f64
        if dtype_of(given) is not DType.ui64:
            return DType.i64
    return settled_dtype(a, b)


@operation
def searchsorted(
    x1: Operand, x2: Operand, /, *, side: str = "left", sorter: Operand | None = None
) -> Tensor:
    """Where each of `x2` would go in the sorted vector `x1`: on that `side` of equal elements."""
    is_right = one_of("the side", side, ("left", "right")) == "right"
    dtype = _compared_dtype(x1, x2)
    ordered = as_value(x1 if sorter is None else take(x1, sorter), dtype)
    return Tensor.of(sorting.searchsorted(ordered, as_value(x2, dtype), right=is_right))


@operation
def isin(x1: Operand, x2: Operand, /, *, invert: bool = False) -> Tensor:
    """Whether each element of `x1` equals some element of `x2`, or if `invert` none."""
    dtype = _compared_dtype(x1, x2)
    sought = as_tensor(x1, dtype)
    table = Tensor.of(sorting.sort(*along(as_tensor(x2, dtype), None)))
    places, (size,) = searchsorted(table, sought), table.shape

    def element(*at: object) -> Operand:
        is_there = table[where(places[at] < size, places[at], 0)] == sought[at]
        return where(size > 0, is_there, False) != invert

    return computed(sought.shape, element, "isin")


@operation
def top_k(x: Operand, k: SizeLike | Operand, /, *, axis: int = -1, largest: bool = True) -> TopK:
    """The `k` largest or smallest elements along `axis`, in order, and their positions."""
    value, axis = along(x, integer(axis, "the axis"))
    order = sorting.argsort(value, axis, descending=largest, k=allocatable_dims([k])[0])
    return TopK(Tensor.of(indexing.take_along_axis(value, order, axis)), Tensor.of(order))
