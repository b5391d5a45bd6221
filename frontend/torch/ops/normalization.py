"""The norms."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from anyshape.dialects.dim import Dim, product
from anyshape.frontend.torch.node import Node, converts
from anyshape.library import normalization
from anyshape.library.builder import build
from anyshape.library.creation import full
from anyshape.library.value import Value

Optional = Value | None


def _affine(node: Node, weight: Optional, bias: Optional, size: Dim) -> list[Value]:
    pairs = ((weight, 1), (bias, 0))
    return [node.computed(x or full([size], default, node.dtype)) for x, default in pairs]


@converts("layer_norm native_layer_norm")
def _layer_norm(
    node: Node,
    x: Value,
    shape: Sequence[Any],
    weight: Optional,
    bias: Optional,
    eps: float,
    *_: Any,
) -> Any:
    axis, scale = len(x.shape) - len(shape), node.computed(weight or full([], 1, node.dtype))
    y = normalization.layer_norm(x, scale, bias, axes=range(axis, len(x.shape)), epsilon=eps)
    if not isinstance(node.source.meta["val"], list | tuple) or not (
        node.wants(1) or node.wants(2)
    ):
        return y
    return [y, *normalization.layer_statistics(x, axis, eps)]


@converts("rms_norm")
def _rms_norm(node: Node, x: Value, shape: Sequence[Any], weight: Optional, eps: Any) -> Value:
    eps = float(np.finfo(node.dtype.computed.numpy).eps) if eps is None else eps
    scale, axes = node.computed(weight or full([], 1, node.dtype)), range(-len(shape), 0)
    return normalization.layer_norm(x, scale, axes=axes, epsilon=eps, centered=False)


@converts("group_norm")
def _group_norm(
    node: Node, x: Value, groups: int, weight: Optional, bias: Optional, eps: float, *_: Any
) -> Value:
    scale, offset = _affine(node, weight, bias, x.shape[1])
    return normalization.group_norm(x, groups, scale, offset, eps)


@converts("native_group_norm")
def _native_group_norm(node: Node, x: Value, weight: Optional, bias: Optional, *_: Any) -> Any:
    groups, eps = node.get("group"), node.get("eps")
    y = _group_norm(node, x, groups, weight, bias, eps)
    if not (node.wants(1) or node.wants(2)):
        return y
    rows = build.reshape(x, [x.shape[0], groups, x.shape[1] // groups * product(x.shape[2:])])
    return [y, *normalization.layer_statistics(rows, 2, eps)]


@converts("batch_norm native_batch_norm _native_batch_norm_legit.no_stats")
@converts("_native_batch_norm_legit_no_training _native_batch_norm_legit_functional")
def _batch_norm(node: Node, x: Value, weight: Optional, bias: Optional, *_: Any) -> Any:
    """The functional form also gives the next running statistics."""
    running, eps = [node.get("running_mean"), node.get("running_var")], node.get("eps")
    is_training = node.get("training", False)
    mean, variance = normalization.batch_statistics(x) if is_training else running
    scale, offset = _affine(node, weight, bias, x.shape[1])
    y = normalization.batch_norm(x, scale, offset, mean, variance, eps, spatial=True)
    if not isinstance(fakes := node.source.meta["val"], list | tuple):
        return y
    saved = [mean, 1 / build.elementwise("sqrt", node.computed(variance) + eps)]
    if fakes[1].shape == (0,):
        saved = [full([0], 0, node.dtype)] * 2
    if is_training and len(fakes) > 3:
        count = build.cast(Value.of_sizes(product([x.shape[0], *x.shape[2:]])), variance.dtype)
        pairs = zip(running, [mean, variance * (count / (count - 1))], strict=True)
        running = [normalization.running_average(*pair, 1 - node.get("momentum")) for pair in pairs]
    return [y, *saved, *running]
