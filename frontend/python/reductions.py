"""Functions that combine a tensor's elements along axes."""

from __future__ import annotations

from typing import Protocol

from numpy.typing import DTypeLike
from xdsl.dialects.builtin import StringAttr, UnitAttr

from anyshape.dialects import relax
from anyshape.dialects.dim import at_most, product
from anyshape.frontend.python.compute import accumulator, compute
from anyshape.frontend.python.elementwise import isnan, maximum, sqrt, square, where
from anyshape.frontend.python.errors import error
from anyshape.frontend.python.manipulation import as_axes, as_axis, flattened
from anyshape.frontend.python.operands import Operand, apply, as_tensor, common_dtype, settled_dtype
from anyshape.frontend.python.sizes import size_of
from anyshape.frontend.python.specs import as_dtype
from anyshape.frontend.python.symbolic import operation
from anyshape.frontend.python.tensor import Axes, Tensor
from anyshape.frontend.python.trace import current


class Reduction(Protocol):
    def __call__(
        self, x: Operand, /, axis: Axes | None = None, *, keepdims: bool = False
    ) -> Tensor: ...


def _reduce(reducer: str, x: Tensor, axis: Axes | None, keepdims: bool) -> Tensor:
    flag = UnitAttr() if keepdims else None
    return apply(relax.REDUCTIONS[reducer], x, axes=as_axes(axis, x.ndim), keepdims=flag)


def _reduction(reducer: str, doc: str) -> Reduction:
    def function(x: Operand, /, axis: Axes | None = None, *, keepdims: bool = False) -> Tensor:
        x = as_tensor(x)
        dtype = accumulator(reducer, common_dtype([x], floating=reducer == "mean"))
        return _reduce(reducer, as_tensor(x, dtype), axis, keepdims)

    function.__name__ = function.__qualname__ = reducer
    function.__doc__ = f"{doc} along `axis`, or along all axes."
    return operation(function)


@operation
def sum(
    x: Operand,
    /,
    axis: Axes | None = None,
    *,
    dtype: DTypeLike | None = None,
    keepdims: bool = False,
) -> Tensor:
    """The sum along `axis`, or along all axes, in `dtype` or for integers in 64 bits."""
    return _reduce("sum", _summand(as_tensor(x), dtype), axis, keepdims)


@operation
def prod(
    x: Operand,
    /,
    axis: Axes | None = None,
    *,
    dtype: DTypeLike | None = None,
    keepdims: bool = False,
) -> Tensor:
    """The product along `axis`, or along all axes, in `dtype` or for integers in 64 bits."""
    return _reduce("prod", _summand(as_tensor(x), dtype), axis, keepdims)


@operation
def cumulative_sum(
    x: Operand, /, *, axis: int | None = None, dtype: DTypeLike | None = None
) -> Tensor:
    """The running sums along `axis`, which only a vector may leave out."""
    return _cumulative("sum", _summand(as_tensor(x), dtype), axis)


@operation
def cumulative_prod(
    x: Operand, /, *, axis: int | None = None, dtype: DTypeLike | None = None
) -> Tensor:
    """The running products along `axis`, which only a vector may leave out."""
    return _cumulative("prod", _summand(as_tensor(x), dtype), axis)


def _cumulative(reducer: str, x: Tensor, axis: int | None) -> Tensor:
    if axis is None and x.ndim != 1:
        raise error(f"{x} is not a vector, so a running total of it needs an axis")
    along = as_axis(axis or 0, x.ndim)
    return apply(relax.CumulativeOp, x, reducer=StringAttr(reducer), axis=along)


@operation
def argsort(
    x: Operand, /, *, axis: int = -1, descending: bool = False, stable: bool = True
) -> Tensor:
    """The positions that sort `x` along `axis`. It is always stable, and NaN is above all."""
    x, flag = as_tensor(x), UnitAttr() if descending else None
    return apply(relax.ArgsortOp, x, axis=as_axis(axis, x.ndim), descending=flag)


@operation
def sort(x: Operand, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Tensor:
    """`x` in the order that `argsort` gives."""
    x, order = as_tensor(x), argsort(x, axis=axis, descending=descending)
    return apply(relax.GatherAlongOp, x, order, axis=as_axis(axis, x.ndim))


def _summand(x: Tensor, dtype: DTypeLike | None) -> Tensor:
    return as_tensor(x, accumulator("sum", x.type.dtype) if dtype is None else as_dtype(dtype))


max = _reduction("max", "The largest element, or the type's lowest value if there is none,")
min = _reduction("min", "The smallest element, or the type's highest value if there is none,")
all = _reduction("all", "Whether every element is true")
any = _reduction("any", "Whether some element is true")
mean = _reduction("mean", "The mean")


@operation
def argmax(x: Operand, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The index of the first largest element or NaN along `axis`, or in `x` flattened."""
    return _index_of(max, as_tensor(x), axis, keepdims)


@operation
def argmin(x: Operand, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The index of the first smallest element or NaN along `axis`, or in `x` flattened."""
    return _index_of(min, as_tensor(x), axis, keepdims)


def _index_of(extreme: Reduction, x: Tensor, axis: int | None, keepdims: bool) -> Tensor:
    if axis is None:
        index = _index_of(extreme, flattened(x), 0, False)
        return index.reshape([1] * x.ndim) if keepdims else index
    along = as_axis(axis, x.ndim)
    current().require(
        at_most(1, x.dims[along]), f"axis {along} of {x} is empty, so it has no index"
    )
    is_hit = (x == extreme(x, along, keepdims=True)) | isnan(x)
    indices = compute(x.shape, lambda *at: where(is_hit[at], at[along], x.shape[along]), "index")
    return min(indices, along, keepdims=keepdims)


@operation
def var(
    x: Operand, /, axis: Axes | None = None, *, correction: float = 0, keepdims: bool = False
) -> Tensor:
    """The variance: the squared deviations, divided by their number less `correction`."""
    x = as_tensor(x)
    if (dtype := x.type.dtype).is_half:
        wide = var(as_tensor(x, dtype.computed), axis, correction=correction, keepdims=keepdims)
        return as_tensor(wide, dtype)
    squares = square(x - mean(x, axis, keepdims=True))
    count = size_of(product(x.dims[i] for i in as_axes(axis, x.ndim)))
    return sum(squares, axis, keepdims=keepdims) / maximum(count - correction, 0)


@operation
def std(
    x: Operand, /, axis: Axes | None = None, *, correction: float = 0, keepdims: bool = False
) -> Tensor:
    """The square root of `var`."""
    return sqrt(var(x, axis, correction=correction, keepdims=keepdims))


@operation
def softmax(x: Operand, /, axis: int = -1) -> Tensor:
    """`exp(x)`, scaled to sum to 1 along `axis`."""
    x = as_tensor(x)
    x = as_tensor(x, common_dtype([x], floating=True))
    return apply(relax.SoftmaxOp, x, axis=as_axis(axis, x.ndim))


@operation
def matmul(x1: Operand, x2: Operand, /) -> Tensor:
    """`x1 @ x2`: leading axes broadcast, and either side may be a vector."""
    dtype = settled_dtype(x1, x2)
    return apply(relax.MatmulOp, as_tensor(x1, dtype), as_tensor(x2, dtype))
