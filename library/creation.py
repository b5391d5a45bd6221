"""Functions that make a tensor from numbers and sizes."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.utils.exceptions import VerifyException

from anyshape.dialects import dim, te
from anyshape.dialects.dim import Dim, DimSpec, ceil_div
from anyshape.dialects.dtypes import DType, DTypeSpec
from anyshape.library.builder import build
from anyshape.library.checks import must_hold
from anyshape.library.elementwise import maximum, where
from anyshape.library.value import Value, scalar


def full(shape: Sequence[DimSpec], number: float, dtype: DTypeSpec) -> Value:
    """Makes a tensor whose every element is `number`."""
    must_hold(DType.of(dtype), number)
    return build.expand(scalar(number, dtype), shape)


def eye(rows: DimSpec, columns: DimSpec, k: DimSpec = 0, dtype: DTypeSpec = DType.f32) -> Value:
    """Gives a matrix with ones on its `k`-th diagonal and zeros elsewhere."""

    def element(row: Dim, column: Dim) -> te.Expr:
        return te.cast(te.call("eq", te.Index(column - row), te.Index(Dim.of(k))), dtype)

    return build.compute("eye", te.compute([rows, columns], element))


def arange(start: Value, stop: Value, step: Value) -> Value:
    """Counts from `start` up to `stop`, in the type of the three scalars."""
    if any(x.type.count.constant not in (1, None) for x in (start, stop, step)):
        raise VerifyException("the start, the limit and the step must be scalars")
    start, stop, step = (build.reshape(x, []) for x in (start, stop, step))
    if not start.dtype is stop.dtype is step.dtype or start.dtype.kind not in "if":
        raise VerifyException("the start, limit and step must be signed numbers of one type")
    if step.array is None:
        build.require_true(build.elementwise("ne", step, 0), "the step is 0")
    elif step.array == 0:
        raise VerifyException("the step is 0")
    counted = build.cast(build.iota(_length(start, stop, step)), start.dtype)
    scaled = counted if step.array == 1 else counted * step
    return scaled if start.array == 0 else scaled + start


def _length(start: Value, stop: Value, step: Value) -> Dim:
    bounds = start, stop, step
    if not start.dtype.is_float and start.is_known and stop.is_known and step.is_fixed:
        (first,), (last,), (stride,) = (x.dims("a bound") for x in bounds)
        span = dim.maximum(last - first if stride.offset > 0 else first - last, 0)
        return build.facts.simplify(ceil_div(span, abs(stride.offset)))
    if start.dtype.is_float:
        start, stop, step = (build.cast(x, DType.f64) for x in bounds)
        length = build.cast(build.elementwise("ceil", (stop - start) / step), DType.i64)
    else:
        start, stop, step = (build.cast(x, DType.i64) for x in bounds)
        is_rising = step > 0
        low, high = where(is_rising, start, stop), where(is_rising, stop, start)
        span, stride = maximum(high, low) - low, maximum(build.elementwise("abs", step), 1)
        whole = (span - 1) / stride + 1
        length = where(high > low, whole, 0)
    return build.elementwise("relu", length).dims("the length", signed=False)[0]
