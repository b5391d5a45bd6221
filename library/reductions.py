"""Reductions, the positions of extremes, and softmax with its kin."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from xdsl.utils.exceptions import VerifyException

from anyshape.dialects import dim, relax, te
from anyshape.dialects.dim import Dim, at_most, minimum, product
from anyshape.dialects.dtypes import DType
from anyshape.dialects.relax.reductions import converted, reduced, row_of
from anyshape.dialects.relax.rules import normalized_axis
from anyshape.dialects.te import Expr, call
from anyshape.library.builder import build
from anyshape.library.checks import one_of
from anyshape.library.elementwise import as_float, isfinite, maximum, where
from anyshape.library.value import Operand, Value, flag, scalar


def reduce(reducer: str, x: Value, axes: Sequence[int], keepdims: bool = False) -> Value:
    """Takes the "sum", "prod", "mean", "max", "min", "all" or "any" along `axes`."""
    if reducer not in relax.REDUCTIONS:
        raise VerifyException(f"the reducer is one of {', '.join(relax.REDUCTIONS)}, not {reducer}")
    return build.apply(relax.REDUCTIONS[reducer], x, axes=[*axes], keepdims=flag(keepdims))


def variance(
    x: Value, axes: Sequence[int], keepdims: bool = False, correction: Operand = 0
) -> Value:
    """Divides the sum of the squared deviations by their number less `correction`."""
    dtype = x.dtype if x.dtype.is_float else DType.f32
    # Each pass has its own cast, so that the cast is not stored.
    mean = reduce("mean", build.cast(x, dtype.computed), axes, keepdims=True)
    squares = sum_of_squares(build.cast(x, dtype.computed) - mean, axes, keepdims)
    count = product(x.shape[axis] for axis in axes)
    if count.constant is not None and isinstance(correction, int | float):
        divisor = scalar(max(count.constant - correction, 0), squares.dtype)
    elif isinstance(correction, float | Value):
        divisor = maximum(build.cast(Value.of_sizes(count), DType.f64) - correction, 0)
    else:
        divisor = Value.of_sizes(dim.maximum(count - correction, 0))
    return build.cast(squares / build.cast(divisor, squares.dtype), dtype)


def l1_norm(x: Value, axes: Sequence[int], keepdims: bool = False) -> Value:
    """Sums the absolute values along `axes`."""
    return reduce("sum", build.elementwise("abs", x), axes, keepdims)


def sum_of_squares(x: Value, axes: Sequence[int], keepdims: bool = False) -> Value:
    """Sums the squares along `axes`."""
    return reduce("sum", x * x, axes, keepdims)


def l2_norm(x: Value, axes: Sequence[int], keepdims: bool = False) -> Value:
    """Takes the square root of `sum_of_squares`."""
    total = sum_of_squares(as_float(x), axes, keepdims)
    return build.cast(build.elementwise("sqrt", total), x.dtype)


def log_sum(x: Value, axes: Sequence[int], keepdims: bool = False) -> Value:
    """Takes the logarithm of the sum along `axes`."""
    return build.cast(build.elementwise("log", reduce("sum", as_float(x), axes, keepdims)), x.dtype)


def logsumexp(x: Value, axes: Sequence[int], keepdims: bool = False) -> Value:
    """Computes `log(sum(exp(x)))` along `axes` without overflow."""
    real = as_float(x)
    peak = reduce("max", real, axes, keepdims=True)
    shift = where(isfinite(peak), peak, 0)
    log = log_sum(build.elementwise("exp", real - shift), axes, keepdims)
    return build.cast(log + build.reshape(shift, log.shape), x.dtype)


def arg_extreme(
    reducer: str, x: Value, axis: int, keepdims: bool = False, last: bool = False
) -> Value:
    """Finds the first or the last position of the "max" or "min". A NaN beats every number."""
    one_of("the reducer", reducer, ("max", "min"))
    source, axis = build.tensor(x), normalized_axis(axis, len(x.shape))
    lines = product(size for other, size in enumerate(source.shape) if other != axis)
    build.require(at_most(minimum(lines, 1), source.shape[axis]), f"axis {axis} is empty")
    return build.compute(f"arg{reducer}", extreme_position(reducer, source, axis, keepdims, last))


def extreme_position(
    reducer: str, x: te.Tensor, axis: int, keepdims: bool = False, last: bool = False
) -> te.Tensor:
    """Gives `arg_extreme` as `te` stages, which do not check for an empty axis."""
    extreme = reduced(reducer, x, [axis])

    def candidate(*at: Dim) -> Expr:
        is_it = call("eq", x[at], extreme[row_of([axis], at)])
        if x.dtype.is_float:
            is_it = call("or", is_it, call("ne", x[at], x[at]))
        return call("select", is_it, te.Index(at[axis]), -1 if last else te.Index(x.shape[axis]))

    candidates = te.compute(x.shape, candidate, "where")
    return reduced("max" if last else "min", candidates, [axis], keepdims)


def softmax(x: Value, axis: int = -1) -> Value:
    """Scales `exp(x)` to sum to 1 along `axis`."""
    return build.apply(relax.SoftmaxOp, x, axis=axis)


def log_softmax(x: Value, axis: int = -1) -> Value:
    """Takes the logarithm of `softmax`."""
    axis = normalized_axis(axis, len(x.shape))
    wide, row = converted(build.tensor(x), x.dtype.computed), partial(row_of, [axis])
    peak = reduced("max", wide, [axis])

    def total(term: Callable[[Expr], Expr]) -> te.Tensor:
        terms = te.compute(wide.shape, lambda *at: term(wide[at] - peak[row(at)]))
        return reduced("sum", terms, [axis])

    # The peak's own 1 is kept out of the sum, so that a log-probability near 0 is not lost.
    peaks = total(lambda gap: te.cast(call("eq", gap, 0), wide.dtype))
    rest = total(lambda gap: call("select", call("eq", gap, 0), 0, call("exp", gap)))
    log = te.compute(peak.shape, lambda *at: call("log1p", rest[at] + (peaks[at] - 1)), "log")

    def element(*at: Dim) -> Expr:
        return te.cast(wide[at] - peak[row(at)] - log[row(at)], x.dtype)

    return build.compute("log_softmax", te.compute(wide.shape, element))


def hardmax(x: Value, axis: int = -1) -> Value:
    """Gives 1 at the first largest element along `axis`, and 0 elsewhere."""
    source, axis = build.tensor(x), normalized_axis(axis, len(x.shape))
    position = extreme_position("max", source, axis, keepdims=True)

    def element(*at: Dim) -> Expr:
        return te.cast(call("eq", position[row_of([axis], at)], te.Index(at[axis])), source.dtype)

    return build.compute("hardmax", te.compute(source.shape, element))
