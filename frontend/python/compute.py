"""Tensor expressions: a tensor from a function of its indices."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from anyshape.dialects import te
from anyshape.dialects.dim import Axis, Dim
from anyshape.dialects.dtypes import DType, DTypeSpec
from anyshape.dialects.primitives import REDUCERS
from anyshape.frontend.python.arguments import (
    checked_name,
    kind_of,
    leaves_of,
    one_or_many,
    parameter_names,
)
from anyshape.frontend.python.errors import at_users_line, error
from anyshape.frontend.python.operands import Operand, as_expr, settled_dtype
from anyshape.frontend.python.scalars import Scalar
from anyshape.frontend.python.sizes import ShapeLike, Size, SizeLike, allocatable_dims, as_dim
from anyshape.frontend.python.specs import as_dtype
from anyshape.frontend.python.stages import emit_stage
from anyshape.frontend.python.tensor import Tensor, constant_tensor
from anyshape.frontend.python.trace import current, new_axis


class ReduceAxis(Size):
    """An index that a reduction runs over."""

    def __init__(self, axis: Axis, extent: Dim) -> None:
        super().__init__(axis.dim)
        self.axis, self.extent = axis, extent


@at_users_line()
def compute(shape: ShapeLike, fn: Callable[..., Operand], name: str = "compute") -> Tensor:
    """The tensor whose element at `[i, j, ...]` is `fn(i, j, ...)`.

    `fn` runs once, on symbolic indices. A read that may be out of bounds is checked at run time.
    """
    trace, dims = current(), allocatable_dims(shape)
    axes = [new_axis(hint) for hint in _index_names(fn, len(dims))]
    trace.extents.update(zip(axes, dims, strict=True))
    trace.open_computes += 1
    try:
        body = as_expr(fn(*(Size(axis.dim) for axis in axes)))
    finally:
        trace.open_computes -= 1
    return emit_stage(dims, axes, body, checked_name(name))


def reduce_axis(extent: SizeLike, name: str = "k") -> ReduceAxis:
    """An index from 0 up to `extent`, for the `axis` of a reduction.

    The extent may depend on the indices around it. If it is not positive, the axis is empty.
    """
    trace = current()
    axis = new_axis(_ascii(checked_name(name), "k"))
    trace.extents[axis] = as_dim(extent, "an extent")
    return ReduceAxis(axis, trace.extents[axis])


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
    return constant_tensor(array, checked_name(name))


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
                expr = te.reduction(item.axis, item.extent, reducer, expr)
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
