"""Functions that combine a tensor's elements along axes."""

from __future__ import annotations

from typing import Protocol, TypeAlias

from anyshape.dialects.dim import at_most
from anyshape.dialects.dtypes import DType, DTypeSpec
from anyshape.dialects.primitives import identity
from anyshape.frontend.python.arguments import integer
from anyshape.frontend.python.compute import accumulator
from anyshape.frontend.python.elementwise import astype, sqrt
from anyshape.frontend.python.errors import error
from anyshape.frontend.python.manipulation import along, as_axes, broadcast_to, concat
from anyshape.frontend.python.operands import (
    Operand,
    as_tensor,
    as_value,
    common_dtype,
    settled_dtype,
)
from anyshape.frontend.python.sizes import is_size, known_dim
from anyshape.frontend.python.specs import as_dtype
from anyshape.frontend.python.symbolic import operation
from anyshape.frontend.python.tensor import Axes, Tensor
from anyshape.library import linalg, padding, scans, sorting
from anyshape.library import reductions as library
from anyshape.library.builder import build
from anyshape.library.value import scalar

_DType: TypeAlias = "DTypeSpec | None"


class Reduction(Protocol):
    def __call__(
        self, x: Operand, /, axis: Axes | None = None, *, keepdims: bool = False
    ) -> Tensor: ...


def _reduction(reducer: str, doc: str) -> Reduction:
    def function(x: Operand, /, axis: Axes | None = None, *, keepdims: bool = False) -> Tensor:
        return _reduce(reducer, x, axis, None, keepdims)

    return operation(function, reducer, f"{doc} along `axis`, or along all axes.")


def _reduce(reducer: str, x: Operand, axis: Axes | None, dtype: _DType, keepdims: bool) -> Tensor:
    value = as_value(_accumulated(reducer, x, dtype))
    return Tensor.of(library.reduce(reducer, value, as_axes(axis, value.type.rank), keepdims))


def _accumulated(reducer: str, x: Operand, dtype: _DType) -> Tensor:
    """Converts `x` to the type in which its elements are combined."""
    x = as_tensor(x)
    natural = accumulator(reducer, common_dtype([x], floating=reducer == "mean"))
    return as_tensor(x, natural if dtype is None else as_dtype(dtype))


@operation
def sum(
    x: Operand, /, axis: Axes | None = None, *, dtype: _DType = None, keepdims: bool = False
) -> Tensor:
    """The sum along `axis`, or along all axes, in `dtype` or for integers in 64 bits."""
    return _reduce("sum", x, axis, dtype, keepdims)


@operation
def prod(
    x: Operand, /, axis: Axes | None = None, *, dtype: _DType = None, keepdims: bool = False
) -> Tensor:
    """The product along `axis`, or along all axes, in `dtype` or for integers in 64 bits."""
    return _reduce("prod", x, axis, dtype, keepdims)


@operation
def cumulative_sum(
    x: Operand, /, *, axis: int | None = None, dtype: _DType = None, include_initial: bool = False
) -> Tensor:
    """The running sums along `axis`, which only a vector may leave out. They may start with 0."""
    return cumulative("sum", as_tensor(x), axis, dtype, include_initial)


@operation
def cumulative_prod(
    x: Operand, /, *, axis: int | None = None, dtype: _DType = None, include_initial: bool = False
) -> Tensor:
    """The running products along `axis`, which only a vector may leave out, perhaps from 1."""
    return cumulative("prod", as_tensor(x), axis, dtype, include_initial)


def cumulative(
    reducer: str, x: Tensor, axis: int | None, dtype: _DType = None, include_initial: bool = False
) -> Tensor:
    if axis is None and x.ndim != 1:
        raise error(f"{x} is not a vector, so a running total of it needs an axis")
    value, axis = along(_accumulated(reducer, x, dtype), axis)
    totals = scans.cumulative(reducer, value, axis)
    if include_initial:
        start = scalar(identity(reducer, value.dtype), value.dtype)
        totals = padding.pad(totals, [1], [0], [axis], value=start)
    return Tensor.of(totals)


@operation
def diff(
    x: Operand,
    /,
    *,
    axis: int = -1,
    n: int = 1,
    prepend: Operand | None = None,
    append: Operand | None = None,
) -> Tensor:
    """The differences of neighbours along `axis`, taken `n` times, once the ends are joined on."""
    y = as_tensor(x)
    (axis,) = as_axes(integer(axis, "the axis"), y.ndim)
    if (n := integer(n, "the order")) < 0:
        raise error(f"the order of a difference cannot be {n}")
    parts = [part for part in (prepend, y, append) if part is not None]
    if n and len(parts) > 1:
        dtype, one_slice = settled_dtype(*parts), [*y.shape[:axis], 1, *y.shape[axis + 1 :]]
        tensors = [as_tensor(part, dtype) for part in parts]
        y = concat([t if t.ndim else broadcast_to(t, one_slice) for t in tensors], axis=axis)
    leading = (slice(None),) * axis
    for _ in range(n):
        later, earlier = y[*leading, 1:], y[*leading, :-1]
        y = later != earlier if y.type.dtype is DType.i1 else later - earlier
    return y


@operation
def count_nonzero(x: Operand, /, *, axis: Axes | None = None, keepdims: bool = False) -> Tensor:
    """How many elements are not zero along `axis`, or along all axes."""
    return sum(astype(x, DType.i1), axis, keepdims=keepdims)


@operation
def argsort(
    x: Operand, /, *, axis: int = -1, descending: bool = False, stable: bool = True
) -> Tensor:
    """The positions that sort `x` along `axis`. It is always stable, and NaN is above all."""
    return Tensor.of(sorting.argsort(*along(x, integer(axis, "the axis")), descending=descending))


@operation
def sort(x: Operand, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Tensor:
    """`x` in the order that `argsort` gives."""
    return Tensor.of(sorting.sort(*along(x, integer(axis, "the axis")), descending=descending))


max = _reduction("max", "The largest element, or the type's lowest value if there is none,")
min = _reduction("min", "The smallest element, or the type's highest value if there is none,")
all = _reduction("all", "Whether every element is true")
any = _reduction("any", "Whether some element is true")
mean = _reduction("mean", "The mean")


@operation
def argmax(x: Operand, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The index of the first largest element or NaN along `axis`, or in `x` flattened."""
    return _index_of("max", as_tensor(x), axis, keepdims)


@operation
def argmin(x: Operand, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The index of the first smallest element or NaN along `axis`, or in `x` flattened."""
    return _index_of("min", as_tensor(x), axis, keepdims)


def _index_of(reducer: str, x: Tensor, axis: int | None, keepdims: bool) -> Tensor:
    value, position = along(x, axis)
    reason = f"axis {position} of {x} is empty, so it has no index"
    build.require(at_most(1, value.shape[position]), reason)
    index = library.arg_extreme(reducer, value, position, keepdims)
    return Tensor.of(build.reshape(index, [1] * x.ndim) if keepdims and axis is None else index)


@operation
def var(
    x: Operand, /, axis: Axes | None = None, *, correction: float = 0, keepdims: bool = False
) -> Tensor:
    """The variance: the squared deviations, divided by their number less `correction`."""
    value = as_value(x)
    less = known_dim(correction) if is_size(correction) else as_value(correction, DType.f64)
    return Tensor.of(library.variance(value, as_axes(axis, value.type.rank), keepdims, less))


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
    value = as_value(x, common_dtype([x], floating=True))
    (axis,) = as_axes(integer(axis, "the axis"), value.type.rank)
    return Tensor.of(library.softmax(value, axis))


@operation
def log_softmax(x: Operand, /, axis: int = -1) -> Tensor:
    """The logarithm of `softmax`, which keeps the digits of what is very unlikely."""
    value = as_value(x, common_dtype([as_tensor(x)], floating=True))
    return Tensor.of(library.log_softmax(value, integer(axis, "the axis")))


@operation
def logsumexp(x: Operand, /, axis: Axes | None = None, *, keepdims: bool = False) -> Tensor:
    """`log(sum(exp(x)))` along `axis`, or along all axes, without overflow."""
    value = as_value(x, common_dtype([as_tensor(x)], floating=True))
    return Tensor.of(library.logsumexp(value, as_axes(axis, value.type.rank), keepdims))


@operation
def matmul(x1: Operand, x2: Operand, /) -> Tensor:
    """`x1 @ x2`: leading axes broadcast, and either side may be a vector."""
    if (dtype := settled_dtype(x1, x2)) is DType.i1:
        # A sum of zeros and ones may round, but never to 0.
        return matmul(as_tensor(x1, DType.f32), as_tensor(x2, DType.f32)) > 0
    return Tensor.of(linalg.matmul(as_value(x1, dtype), as_value(x2, dtype)))
