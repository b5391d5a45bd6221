"""Normalisation. Each variance is taken about the mean, so that a large mean costs no accuracy."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from xdsl.utils.exceptions import VerifyException

from anyshape.dialects import te
from anyshape.dialects.dim import Dim, DimLike, equal, format_dims, maximum, minimum, product
from anyshape.dialects.dtypes import DType
from anyshape.dialects.relax.reductions import converted, reduced, row_of
from anyshape.dialects.relax.rules import normalized_axes, normalized_axis
from anyshape.dialects.te import Expr, call
from anyshape.frontend.onnx.arguments import float_type, integer
from anyshape.frontend.onnx.node import Node, Results, converts, outputs_of
from anyshape.library.broadcasting import broadcast_reader, resolved
from anyshape.library.builder import build
from anyshape.library.checks import require_shape
from anyshape.library.value import Value


@dataclass(frozen=True)
class _Moments:
    """Statistics of `x` over `axes`, which they keep. Without a mean, they are about zero."""

    x: te.Tensor
    axes: Sequence[int]
    mean: te.Tensor | None

    @staticmethod
    def of(x: te.Tensor, axes: Sequence[int]) -> _Moments:
        return _Moments(x, axes, _mean(x, axes))

    def deviation(self, at: Sequence[Dim]) -> Expr:
        return self.x[at] - self.mean[row_of(self.axes, at)] if self.mean else self.x[at]

    def variance(self) -> te.Tensor:
        squares = te.compute(self.x.shape, lambda *at: call("pow", self.deviation(at), 2), "square")
        return _mean(squares, self.axes)

    def normalized(self, factor: te.Tensor, at: Sequence[Dim]) -> Expr:
        return self.deviation(at) * factor[row_of(self.axes, at)]


def _each(x: te.Tensor, function: Callable[[Expr], Expr], name: str) -> te.Tensor:
    return te.compute(x.shape, lambda *at: function(x[at]), name)


def _mean(x: te.Tensor, axes: Sequence[int]) -> te.Tensor:
    count = te.cast(te.Index(product(x.shape[axis] for axis in axes)), x.dtype)
    return _each(reduced("sum", x, axes), lambda total: total / count, "mean")


def _inverse_root(node: Node, variance: te.Tensor) -> te.Tensor:
    epsilon = node.attributes["epsilon"]
    return _each(variance, lambda value: 1 / call("sqrt", value + epsilon), "factor")


def _wide(node: Node, value: Value) -> te.Tensor:
    """The input in f32, or in f64 if it or `stash_type` is that."""
    dtype = DType.f64 if _stash_type(node) is DType.f64 else value.dtype.computed
    return converted(build.tensor(value), dtype)


def _stash_type(node: Node) -> DType:
    return float_type(node, "stash_type", DType.f32)


def _channels(x: Value) -> Dim:
    if len(x.shape) < 2:
        raise VerifyException(f"the input is {format_dims(x.shape)}, which has no channel axis")
    return x.shape[1]


def _parameters(node: Node, shape: Sequence[DimLike], dtype: DType) -> list[te.Tensor]:
    """The inputs after the first, which all have `shape`."""
    for position, value in enumerate(node.inputs[1:], start=1):
        require_shape(f"input {position}", value, shape)
    return [converted(build.tensor(value), dtype) for value in node.inputs[1:]]


@converts("LayerNormalization", "RMSNormalization")
def _layer_norm(node: Node) -> Results:
    given, is_rms = node.inputs[0], node.op_type == "RMSNormalization"
    rank = len(given.shape)
    axes = range(normalized_axis(node.attributes.get("axis", -1), rank), rank)
    if len(axes) > 1 and all(len(x.shape) <= len(axes) for x in node.inputs[1:]):
        return _as_rows(node, axes[0])
    scale, *bias = (broadcast_reader(x, given.shape, "a parameter") for x in node.inputs[1:])
    x = _wide(node, given)
    moments = _Moments(x, axes, None) if is_rms else _Moments.of(x, axes)
    factor = _inverse_root(node, moments.variance())

    def element(*at: Dim) -> Expr:
        y = moments.normalized(factor, at) * te.cast(scale(at), x.dtype)
        return te.cast(y + te.cast(bias[0](at), x.dtype) if bias else y, node.inputs[1].dtype)

    statistics = (
        build.compute(node.op_type.lower(), converted(statistic, _stash_type(node)))
        if statistic and node.wants(i)
        else None
        for i, statistic in ((1, moments.mean), (2, factor))
    )
    return [build.compute(node.op_type.lower(), te.compute(x.shape, element)), *statistics][
        : len(node.wanted)
    ]


def _as_rows(node: Node, axis: int) -> Results:
    """With the normalised axes made one, it is a single kernel."""
    shape = resolved(node.inputs[0].shape)
    outer, inner = shape[:axis], shape[axis:]

    def flat(parameter: Value) -> Value:
        read = broadcast_reader(parameter, inner, "a parameter")
        if resolved(parameter.shape) != resolved(inner):
            parameter = build.compute(node.op_type.lower(), te.compute(inner, lambda *at: read(at)))
        return build.reshape(parameter, [product(inner)])

    given = [build.reshape(node.inputs[0], [*outer, product(inner)]), *map(flat, node.inputs[1:])]
    rows = replace(node, given=given, attributes=node.attributes | {"axis": -1})
    per_row = [*outer, *[1] * len(inner)]
    results = zip(outputs_of(_layer_norm(rows)), (shape, per_row, per_row), strict=False)
    return [y and build.reshape(y, sizes) for y, sizes in results]


@converts("BatchNormalization", since=7)
def _batch_norm(node: Node) -> Results:
    given, is_training = node.inputs[0], node.attributes.get("training_mode", 0)
    if not is_training and any(node.wanted[1:]):
        raise VerifyException("it gives statistics only with the training_mode of opset 14")
    # A vector is a batch with one channel.
    value = build.reshape(given, [*given.shape, 1]) if len(given.shape) == 1 else given
    shape = (_channels(value), *(() if node.attributes.get("spatial", 1) else value.shape[2:]))
    x = _wide(node, value)
    scale, bias, mean, variance = _parameters(node, shape, x.dtype)
    running = _train(node, x, mean, variance) if is_training else []
    if running:
        mean, variance = (build.tensor(current) for current, _ in running)
    root = _inverse_root(node, variance)
    factor = te.compute(root.shape, lambda *at: root[at] * scale[at], "factor")

    def element(*at: Dim) -> Expr:
        channel = at[1 : 1 + len(shape)]
        return te.cast((x[at] - mean[channel]) * factor[channel] + bias[channel], given.dtype)

    y = build.compute(node.op_type.lower(), te.compute(x.shape, element))
    y = y if value is given else build.reshape(y, given.shape)
    return [y, *(updated for _, updated in running)][: len(node.wanted)]


def _train(node: Node, x: te.Tensor, *so_far: te.Tensor) -> list[tuple[Value, Value]]:
    """The mean, then the variance: each of this batch, and as a running average."""
    moments = _Moments.of(x, [0, *range(2, len(x.shape))])
    momentum, ones = node.attributes["momentum"], [0] * (len(x.shape) - 2)
    assert moments.mean is not None

    def update(statistic: te.Tensor, old: te.Tensor) -> tuple[Value, Value]:
        current = build.compute(
            node.op_type.lower(), te.compute(old.shape, lambda *c: statistic[0, *c, *ones])
        )
        new = build.tensor(current)
        average = te.compute(old.shape, lambda *c: old[c] * momentum + new[c] * (1 - momentum))
        return current, build.compute(
            node.op_type.lower(), converted(average, node.inputs[3].dtype)
        )

    return list(map(update, (moments.mean, moments.variance()), so_far))


@converts("InstanceNormalization", since=6)
@converts("GroupNormalization", since=18)
def _group_norm(node: Node) -> Value:
    """To InstanceNormalization, each channel is a group. Before opset 21, a group has one scale."""
    given = node.inputs[0]
    channels = _channels(given)
    groups, members = channels, Dim.of(1)
    if node.op_type == "GroupNormalization":
        count = integer(node, "num_groups", least=1)
        build.require(equal(channels % count, 0), f"the channels do not make {count} groups")
        groups, members = Dim.of(count), channels // count
    inner = [*([] if members == 1 else [members]), product(given.shape[2:])]
    x = _wide(node, build.reshape(given, [given.shape[0], groups, *inner]))
    is_per_group = members == 1 or node.opset < 21
    scale, bias = _parameters(node, [groups if is_per_group else channels], x.dtype)
    moments = _Moments.of(x, range(2, len(x.shape)))
    factor = _inverse_root(node, moments.variance())

    def element(*at: Dim) -> Expr:
        which = at[1] if is_per_group else at[1] * members + at[2]
        return te.cast(moments.normalized(factor, at) * scale[which] + bias[which], given.dtype)

    return build.reshape(
        build.compute(node.op_type.lower(), te.compute(x.shape, element)), given.shape
    )


@converts("MeanVarianceNormalization", since=9)
def _mean_variance_norm(node: Node) -> Value:
    x, epsilon = _wide(node, node.inputs[0]), node.attributes.get("epsilon", 1e-9)
    axes = node.attributes.get("axes", [0, 2, 3]) or range(len(x.shape))
    moments = _Moments.of(x, normalized_axes(axes, len(x.shape)))
    factor = _each(moments.variance(), lambda value: 1 / (call("sqrt", value) + epsilon), "factor")
    return build.compute(
        node.op_type.lower(), te.compute(x.shape, lambda *at: moments.normalized(factor, at))
    )


@converts("LpNormalization")
def _lp_norm(node: Node) -> Value:
    x, p = _wide(node, node.inputs[0]), node.attributes.get("p", 2)
    if p not in (1, 2):
        raise VerifyException(f"p is 1 or 2, not {p}")
    axes = [normalized_axis(node.attributes.get("axis", -1), len(x.shape))]
    total = reduced("sum", _each(x, lambda v: v * v if p == 2 else call("abs", v), "power"), axes)
    norm = _each(total, lambda value: call("sqrt", value), "norm") if p == 2 else total

    def element(*at: Dim) -> Expr:
        length = norm[row_of(axes, at)]
        return call("select", call("eq", length, 0), 0, x[at] / length)

    return build.compute(node.op_type.lower(), te.compute(x.shape, element))


@converts("LRN")
def _local_response_norm(node: Node) -> Value:
    _channels(node.inputs[0])
    x, attributes = _wide(node, node.inputs[0]), node.attributes
    size = integer(node, "size", least=1)

    def element(n: Dim, channel: Dim, *rest: Dim) -> Expr:
        first = maximum(channel - (size - 1) // 2, 0)
        count = minimum(channel + size // 2 + 1, x.shape[1]) - first

        def square(k: Dim) -> Expr:
            return call("pow", x[n, first + k, *rest], 2)

        total = te.reduce("sum", [count], square)
        base = attributes["bias"] + attributes["alpha"] / size * total
        return x[n, channel, *rest] / call("pow", base, attributes["beta"])

    return build.compute(node.op_type.lower(), te.compute(x.shape, element))
