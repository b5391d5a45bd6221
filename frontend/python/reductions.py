"""Functions that combine a tensor's elements along axes."""

from __future__ import annotations

from typing import Protocol

from xdsl.dialects.builtin import UnitAttr

from anyshape.dialects import relax
from anyshape.dialects.dim import product
from anyshape.dialects.dtypes import DType
from anyshape.frontend.python.elementwise import maximum, sqrt, square
from anyshape.frontend.python.manipulation import Axes, as_axes, as_axis
from anyshape.frontend.python.operands import Operand, as_tensor, common_dtype, settled_dtype
from anyshape.frontend.python.sizes import size_of
from anyshape.frontend.python.tensor import Tensor, apply


class Reduction(Protocol):
    def __call__(
        self, x: Operand, /, axis: Axes | None = None, *, keepdims: bool = False
    ) -> Tensor: ...


def _reduction(reducer: str, doc: str) -> Reduction:
    def function(x: Operand, /, axis: Axes | None = None, *, keepdims: bool = False) -> Tensor:
        x = as_tensor(x)
        x = as_tensor(x, _accumulator(reducer, x))
        flag = UnitAttr() if keepdims else None
        return apply(relax.REDUCTIONS[reducer], x, axes=as_axes(axis, x.ndim), keepdims=flag)

    function.__name__ = function.__qualname__ = reducer
    function.__doc__ = f"{doc} along `axis`, or along all axes."
    return function


def _accumulator(reducer: str, x: Tensor) -> DType:
    dtype = x.type.dtype
    if reducer in ("all", "any"):
        return DType.i1
    if reducer in ("sum", "prod") and not dtype.is_float:
        return DType.ui64 if dtype.kind == "u" else DType.i64
    return common_dtype([x], floating=reducer == "mean")


sum = _reduction("sum", "The sum, in 64 bits for integers,")
prod = _reduction("prod", "The product, in 64 bits for integers,")
max = _reduction("max", "The largest element, or the type's lowest value if there is none,")
min = _reduction("min", "The smallest element, or the type's highest value if there is none,")
all = _reduction("all", "Whether every element is true")
any = _reduction("any", "Whether some element is true")
mean = _reduction("mean", "The mean")


def var(
    x: Operand, /, axis: Axes | None = None, *, correction: float = 0, keepdims: bool = False
) -> Tensor:
    """The variance: the squared deviations, divided by their number less `correction`."""
    x = as_tensor(x)
    squares = square(x - mean(x, axis, keepdims=True))
    count = size_of(product(x.dims[i] for i in as_axes(axis, x.ndim)))
    return sum(squares, axis, keepdims=keepdims) / maximum(count - correction, 0)


def std(
    x: Operand, /, axis: Axes | None = None, *, correction: float = 0, keepdims: bool = False
) -> Tensor:
    """The square root of `var`."""
    return sqrt(var(x, axis, correction=correction, keepdims=keepdims))


def softmax(x: Operand, /, axis: int = -1) -> Tensor:
    """`exp(x)`, scaled to sum to 1 along `axis`."""
    x = as_tensor(x)
    x = as_tensor(x, common_dtype([x], floating=True))
    return apply(relax.SoftmaxOp, x, axis=as_axis(axis, x.ndim))


def matmul(x1: Operand, x2: Operand, /) -> Tensor:
    """`x1 @ x2`: leading axes broadcast, and either side may be a vector."""
    dtype = settled_dtype(x1, x2)
    return apply(relax.MatmulOp, as_tensor(x1, dtype), as_tensor(x2, dtype))
