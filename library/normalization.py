"""Normalisation. Each variance is taken about the mean, so that a large mean costs no accuracy."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from xdsl.utils.exceptions import VerifyException

from anyshape.dialects import te
from anyshape.dialects.dim import Dim, equal, format_dims, maximum, minimum, product
from anyshape.dialects.dtypes import DType
from anyshape.dialects.relax.reductions import converted, reduced, row_of
from anyshape.dialects.relax.rules import normalized_axes, normalized_axis
from anyshape.dialects.te import Expr, call
from anyshape.library.broadcasting import Reader, broadcast_reader, pointwise, resolved
from anyshape.library.builder import build
from anyshape.library.checks import not_below, require_shape, shaped
from anyshape.library.reductions import l1_norm, l2_norm
from anyshape.library.value import Value


class _Moments:
    """Statistics of a tensor over `axes`, which they keep. Unless `centered`, the mean is 0."""

    def __init__(self, value: Value, axes: Sequence[int], centered: bool = True) -> None:
        self.x, self.axes, self.centered = _wide(value), axes, centered
        self.mean = _mean(self.x, axes)
        squares = te.compute(self.x.shape, lambda *at: call("pow", self.deviation(at), 2), "square")
        self.variance = _mean(squares, axes)

    def deviation(self, at: Sequence[Dim]) -> Expr:
        return self.x[at] - self.mean[row_of(self.axes, at)] if self.centered else self.x[at]

    def normalized(self, factor: te.Tensor, at: Sequence[Dim]) -> Expr:
        return self.deviation(at) * factor[row_of(self.axes, at)]


def _each(x: te.Tensor, function: Callable[[Expr], Expr], name: str) -> te.Tensor:
    return te.compute(x.shape, lambda *at: function(x[at]), name)


def _mean(x: te.Tensor, axes: Sequence[int]) -> te.Tensor:
    count = te.cast(te.Index(product(x.shape[axis] for axis in axes)), x.dtype)
    return _each(reduced("sum", x, axes), lambda total: total / count, "mean")


def _inverse_root(variance: te.Tensor, epsilon: float) -> te.Tensor:
    return _each(variance, lambda value: 1 / call("sqrt", value + epsilon), "factor")


def _wide(value: Value) -> te.Tensor:
    return converted(build.tensor(value), value.dtype.computed)


def _result(name: str, x: te.Tensor, dtype: DType, element: Reader) -> Value:
    return build.compute(name, te.compute(x.shape, lambda *at: te.cast(element(at), dtype)))


def _channels(x: Value) -> Dim:
    if len(x.shape) < 2:
        raise VerifyException(f"the input is {format_dims(x.shape)}, which has no channel axis")
    return x.shape[1]


def _parameters(shape: Sequence[Dim], dtype: DType, **values: Value) -> list[te.Tensor]:
    return [converted(shaped(f"the {name}", x, shape), dtype) for name, x in values.items()]


def _as_rows(x: Value, axis: int) -> Value:
    """Makes the axes from `axis` on into one, so that a norm over them is a single kernel."""
    return build.reshape(x, [*x.shape[:axis], product(resolved(x.shape[axis:]))])


def layer_norm(
    x: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    axes: Sequence[int] = (-1,),
    epsilon: float = 1e-5,
    centered: bool = True,
) -> Value:
    """Normalises over `axes`, in `scale`'s type. Uncentred, it is RMS norm."""
    axes = normalized_axes(axes, len(x.shape))
    if not axes:
        raise VerifyException("a norm needs at least one axis")
    axis = len(x.shape) - len(axes)
    are_last_axes = len(axes) > 1 and axis == min(axes)
    if are_last_axes and all(len(p.shape) <= len(axes) for p in (scale, bias) if p):
        # As one axis, the last ones make a single kernel.
        inner = resolved(x.shape[axis:])
        scale, bias = _flat(scale, inner), bias and _flat(bias, inner)
        y = layer_norm(_as_rows(x, axis), scale, bias, epsilon=epsilon, centered=centered)
        return build.reshape(y, resolved(x.shape))
    weight = broadcast_reader("the scale", scale, x.shape)
    offset = bias and broadcast_reader("the bias", bias, x.shape)
    moments = _Moments(x, axes, centered)
    wide, factor = moments.x, _inverse_root(moments.variance, epsilon)

    def element(at: Sequence[Dim]) -> Expr:
        y = moments.normalized(factor, at) * te.cast(weight(at), wide.dtype)
        return y + te.cast(offset(at), wide.dtype) if offset else y

    return _result("layer_norm" if centered else "rms_norm", wide, scale.dtype, element)


def _flat(parameter: Value, shape: Sequence[Dim]) -> Value:
    read = broadcast_reader("a parameter", parameter, shape)
    if resolved(parameter.shape) != resolved(shape):
        parameter = build.compute("broadcast", te.compute(shape, lambda *at: read(at)))
    return build.reshape(parameter, [product(shape)])


def layer_statistics(x: Value, axis: int, epsilon: float, centered: bool = True) -> list[Value]:
    """Gives the mean and the inverse standard deviation that `layer_norm` uses."""
    axis = normalized_axis(axis, len(x.shape))
    moments = _Moments(_as_rows(x, axis), [axis], centered)
    mean = moments.mean if centered else te.full(moments.mean.type, 0)
    statistics = mean, _inverse_root(moments.variance, epsilon)
    shape = [*x.shape[:axis], *[1] * len(x.shape[axis:])]
    return [build.reshape(build.compute(y.name, y), shape) for y in statistics]


def batch_norm(
    x: Value, scale: Value, bias: Value, mean: Value, var: Value, epsilon: float, spatial: bool
) -> Value:
    """Normalises by given statistics: of each channel if `spatial`, or else of each element."""
    shape, wide = (_channels(x), *(() if spatial else x.shape[2:])), _wide(x)
    parameters = _parameters(shape, wide.dtype, scale=scale, bias=bias, mean=mean, variance=var)
    weight, offset, center, variance = parameters
    root = _inverse_root(variance, epsilon)
    factor = te.compute(root.shape, lambda *at: root[at] * weight[at], "factor")

    def element(at: Sequence[Dim]) -> Expr:
        channel = at[1 : 1 + len(shape)]
        return (wide[at] - center[channel]) * factor[channel] + offset[channel]

    return _result("batch_norm", wide, x.dtype, element)


def batch_statistics(x: Value) -> list[Value]:
    """Gives the mean and the variance of each channel."""
    channels, inner = _channels(x), range(2, len(x.shape))
    moments, zeros = _Moments(x, [0, *inner]), [0] * len(inner)

    def as_vector(y: te.Tensor) -> Value:
        return build.compute("statistic", te.compute([channels], lambda *c: y[0, *c, *zeros]))

    return [as_vector(moments.mean), as_vector(moments.variance)]


def running_average(old: Value, new: Value, momentum: float) -> Value:
    """Moves `old` toward `new`, and keeps the share `momentum` of it."""
    require_shape("the running average", old, new.shape)
    return build.cast(build.cast(old, new.dtype) * momentum + new * (1 - momentum), old.dtype)


def group_norm(
    x: Value, groups: int | None, scale: Value, bias: Value, epsilon: float, per_group: bool = False
) -> Value:
    """Normalises each group of an item's channels. Without `groups`, it is instance norm.

    The scale and the bias have an element for each channel, or else one `per_group`.
    """
    channels = _channels(x)
    count, members = channels, Dim.of(1)
    if groups is not None:
        not_below("the number of groups", groups, 1)
        build.require(equal(channels % groups, 0), f"the channels do not make {groups} groups")
        count, members = Dim.of(groups), channels // groups
    inner = [*([] if members == 1 else [members]), product(x.shape[2:])]
    moments = _Moments(build.reshape(x, [x.shape[0], count, *inner]), range(2, 2 + len(inner)))
    wide, factor = moments.x, _inverse_root(moments.variance, epsilon)
    per_group = per_group or members == 1
    shape = [count if per_group else channels]
    weight, offset = _parameters(shape, wide.dtype, scale=scale, bias=bias)

    def element(at: Sequence[Dim]) -> Expr:
        which = at[1] if per_group else at[1] * members + at[2]
        return moments.normalized(factor, at) * weight[which] + offset[which]

    return build.reshape(_result("group_norm", wide, x.dtype, element), x.shape)


def standardize(x: Value, axes: Sequence[int], epsilon: float) -> Value:
    """Subtracts the mean along `axes`, and divides by the standard deviation plus `epsilon`."""
    moments = _Moments(x, normalized_axes(axes, len(x.shape)))
    factor = _each(moments.variance, lambda value: 1 / (call("sqrt", value) + epsilon), "factor")
    return _result("standardize", moments.x, x.dtype, lambda at: moments.normalized(factor, at))


def normalize(x: Value, p: int = 2, axis: int = -1) -> Value:
    """Divides each line along `axis` by its `p`-norm. A line of zeros stays as it is."""
    if p not in (1, 2):
        raise VerifyException(f"p is 1 or 2, not {p}")
    wide = build.cast(x, x.dtype.computed)
    norm = (l2_norm if p == 2 else l1_norm)(wide, [normalized_axis(axis, len(x.shape))], True)
    return build.cast(pointwise("normalize", _quotient_or_zero, wide, norm), x.dtype)


def _quotient_or_zero(x: Expr, divisor: Expr) -> Expr:
    return call("select", call("eq", divisor, 0), 0, x / divisor)


def local_response_norm(x: Value, size: int, alpha: float, beta: float, bias: float) -> Value:
    """Divides by `(bias + alpha * s) ** beta`, where `s` is the mean square of `size` channels."""
    not_below("size", size, 1)
    _channels(x)
    wide = _wide(x)

    def element(at: Sequence[Dim]) -> Expr:
        n, channel, *rest = at
        first = maximum(channel - (size - 1) // 2, 0)
        count = minimum(channel + size // 2 + 1, wide.shape[1]) - first
        total = te.reduce("sum", [count], lambda *k: call("pow", wide[n, first + k[0], *rest], 2))
        return wide[at] / call("pow", bias + alpha / size * total, beta)

    return _result("local_response_norm", wide, x.dtype, element)
