"""Tensor expressions: a tensor from a function of its indices."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from anyshape.dialects import te
from anyshape.dialects.dim import Axis, Dim, Symbol
from anyshape.dialects.dtypes import DType, DTypeSpec
from anyshape.dialects.primitives import REDUCERS
from anyshape.frontend.python.arguments import (
    checked_name,
    kind_of,
    leaves_of,
    one_or_many,
    parameter_names,
)
from anyshape.frontend.python.computed_indices import closed, computed_index
from anyshape.frontend.python.errors import at_users_line, error
from anyshape.frontend.python.operands import Operand, as_expr, settled_dtype
from anyshape.frontend.python.scalars import Scalar
from anyshape.frontend.python.sizes import ShapeLike, Size, SizeLike, allocatable_dims, as_dim
from anyshape.frontend.python.specs import as_dtype
from anyshape.frontend.python.stages import emit_stage
from anyshape.frontend.python.tensor import Tensor, constant_tensor
from anyshape.frontend.python.trace import current, new_axis

_FURTHEST = 2**47
"""A computed bound of a reduction lies within this of 0."""


class ReduceAxis(Size):
    """An index that a reduction runs over."""

    def __init__(self, axis: Axis, extent: Dim, start: Dim, computed: Sequence[Symbol]) -> None:
        super().__init__(axis.dim + start)
        self.axis, self.extent = axis, extent
        self.computed_bounds = computed
        """The computed indices that were made for its bounds."""


@at_users_line()
def compute(shape: ShapeLike, fn: Callable[..., Operand], name: str = "compute") -> Tensor:
    """The tensor whose element at `[i, j, ...]` is `fn(i, j, ...)`.

    `fn` runs once, on symbolic indices. A read that may be out of bounds is checked at run time.
    """
    result = computed(shape, fn, checked_name(name))
    result.is_named = name != "compute"
    return result


def computed(shape: ShapeLike, fn: Callable[..., Operand], name: str) -> Tensor:
    """Like `compute`, for a function of ours, whose `name` means nothing to the user."""
    trace, dims = current(), allocatable_dims(shape)
    axes = [new_axis(hint) for hint in _index_names(fn, len(dims))]
    trace.extents.update(zip(axes, dims, strict=True))
    trace.open_computes += 1
    try:
        body = as_expr(fn(*(Size(axis.dim) for axis in axes)))
    finally:
        trace.open_computes -= 1
    return emit_stage(dims, axes, body, name)


def reduce_axis(extent: SizeLike | Operand | Sequence[Any], name: str = "k") -> ReduceAxis:
    """An index from 0 up to `extent`, or over a pair `(start, stop)`, for a reduction's `axis`.

    The bounds may depend on the indices around it, and may be computed, as the offsets of a row
    are. If there is nothing between them, the axis is empty.
    """
    trace, bounds = current(), one_or_many(extent)
    if len(bounds) not in (1, 2):
        raise error(f"a reduce axis takes an extent or a pair (start, stop), not {extent!r}")
    if not isinstance(name, str):  # pyright: ignore[reportUnnecessaryIsInstance]
        raise error(f"a name is a string, not {kind_of(name)}; bounds are one pair (start, stop)")
    bounds = bounds if len(bounds) == 2 else [0, *bounds]
    start, stop = dims = list(map(_bound, bounds))
    pairs = zip(bounds, dims, strict=True)
    made = [axis for given, dim in pairs if isinstance(given, Scalar) for axis in dim.axes]
    axis = new_axis(_ascii(name, "k"))
    trace.extents[axis] = stop - start
    return ReduceAxis(axis, stop - start, start, made)


def _bound(given: Any) -> Dim:
    if not (isinstance(given, Scalar) and given.is_per_element and given.dtype.kind in "iu"):
        return as_dim(given, "an extent")
    # An index is never negative, so this one is the bound's distance from the least there is.
    shifted = as_expr(given, DType.i64) + _FURTHEST
    return computed_index(shifted, Dim.of(2 * _FURTHEST)) - _FURTHEST


def constant(values: ArrayLike, dtype: DTypeSpec | None = None, name: str = "const") -> Tensor:
    """A tensor that knows its elements, as `.array`. A read at constant indices is a literal.

    An array keeps its type. Python's floats become f32, and its integers i64.
    """
    target = None if dtype is None else as_dtype(dtype).numpy
    try:
        array = np.asanyarray(values, target)
    except (TypeError, ValueError, OverflowError) as problem:
        raise error(f"cannot make a constant of this: {problem}") from None
    if target is None and array.dtype == np.float64 and not _holds_doubles(values):
        with np.errstate(over="ignore"):
            array = array.astype(np.float32)
    result = constant_tensor(array, checked_name(name))
    result.is_named = name != "const"
    return result


def _holds_doubles(values: Any) -> bool:
    return builtins.any(hasattr(x, "dtype") and x.dtype == np.float64 for x in leaves_of(values))


class Reduction(Protocol):
    def __call__(
        self, x: Operand, /, axis: ReduceAxis | Sequence[ReduceAxis], init: Operand | None = None
    ) -> Scalar: ...


def accumulator(reducer: str, dtype: DType) -> DType:
    """The type in which elements of `dtype` are combined."""
    if reducer in ("all", "any"):
        return DType.i1
    if reducer in ("sum", "prod") and not dtype.is_float:
        return DType.ui64 if dtype.kind == "u" else DType.i64
    return dtype


def _reduction(reducer: str, doc: str) -> Reduction:
    def function(
        x: Operand, /, axis: ReduceAxis | Sequence[ReduceAxis], init: Operand | None = None
    ) -> Scalar:
        axes = _reduce_axes(reducer, axis)
        dtype = accumulator(reducer, settled_dtype(x) if init is None else settled_dtype(x, init))
        expr = as_expr(x, dtype)
        with at_users_line():
            for item in reversed(axes):
                expr = te.reduction(item.axis, item.extent, reducer, closed(expr, [item.axis]))
                expr = closed(expr, item.computed_bounds)
            if init is not None:
                expr = te.call(REDUCERS[reducer], as_expr(init, dtype), expr)
        return Scalar(expr)

    function.__name__ = function.__qualname__ = reducer
    function.__doc__ = f"{doc} `axis` is one `reduce_axis` or several."
    return function


sum = _reduction("sum", "The sum of `x`, in 64 bits for integers, starting from `init` or 0.")
prod = _reduction("prod", "The product of `x`, in 64 bits for integers, starting from `init` or 1.")
max = _reduction("max", "The largest `x`, starting from `init` or the type's lowest value.")
min = _reduction("min", "The smallest `x`, starting from `init` or the type's highest value.")
all = _reduction("all", "Whether every `x` is true, starting from `init` or true.")
any = _reduction("any", "Whether some `x` is true, starting from `init` or false.")


def _reduce_axes(reducer: str, axis: Any) -> list[ReduceAxis]:
    axes = one_or_many(axis)
    if not builtins.all(isinstance(item, ReduceAxis) for item in axes):
        raise error(
            f"the axis of te.{reducer} comes from te.reduce_axis, but it is {axis!r}; to reduce a"
            f" whole tensor, use ops.{reducer}"
        )
    if len({item.axis for item in axes}) < len(axes):
        raise error(f"an axis appears twice in {axes}")
    return axes


def _ascii(name: str, otherwise: str) -> str:
    return name if name.isascii() and name.isidentifier() else otherwise


def _index_names(fn: Any, rank: int) -> list[str]:
    if not callable(fn):
        raise error(f"te.compute takes a function of the indices, not {kind_of(fn)}")
    names = parameter_names(
        fn,
        rank,
        lambda signature: (
            f"the shape has a rank of {rank}, so the function must take that many indices, not"
            f" {signature}"
        ),
    )
    return [_ascii(name, f"i{position}") for position, name in enumerate(names)]
