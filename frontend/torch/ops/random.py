"""Random ops. They have torch's distributions, but not its numbers."""

from __future__ import annotations

from typing import Any

from anyshape.dialects.dim import DimLike
from anyshape.dialects.dtypes import DType
from anyshape.frontend.torch import numbers
from anyshape.frontend.torch.node import Node, converts
from anyshape.frontend.torch.numbers import Number
from anyshape.library import elementwise, random, sorting
from anyshape.library.builder import build
from anyshape.library.creation import full
from anyshape.library.manipulation import as_matrix
from anyshape.library.reductions import reduce
from anyshape.library.value import Value


def _own_generator(given: dict[str, Any]) -> bool:
    return given.get("generator") is None


def _unit(node: Node, dtype: DType) -> Value:
    return random.uniform(node.shape, dtype, 0, 1, node.walk.next_seed())


@converts("rand rand_like uniform", when=_own_generator)
def _uniform(node: Node, *_: Any) -> Value:
    low, high = node.get("from", 0), node.get("to", 1)
    return random.uniform(node.shape, node.dtype, low, high, node.walk.next_seed())


@converts("randn randn_like normal_functional normal.float_float", when=_own_generator)
@converts("normal.Tensor_float normal.float_Tensor normal.Tensor_Tensor", when=_own_generator)
def _normal(node: Node, *_: Any) -> Value:
    dtype = node.dtype.computed
    mean, scale = (numbers.tensor(x, dtype) for x in (node.get("mean", 0), node.get("std", 1)))
    return random.normal(node.shape, dtype, 0, 1, node.walk.next_seed()) * scale + mean


@converts("randint randint.low randint_like randint_like.low_dtype", when=_own_generator)
def _integers(node: Node, *_: Any) -> Value:
    low, high = (numbers.tensor(x, DType.i64) for x in (node.get("low", 0), node.get("high")))
    span = build.cast(high, DType.f64) - build.cast(low, DType.f64)
    return build.cast(_unit(node, DType.f64) * span, DType.i64) + low


@converts("randperm")
def _permutation(node: Node, _: Any) -> Value:
    return sorting.argsort(_unit(node, DType.f64))


@converts("multinomial", when=_own_generator)
def _multinomial(node: Node, weights: Value, count: DimLike, replacement: bool) -> Value:
    reason = "the weights must be finite and not negative, with a positive sum"
    weights = build.cast(weights, DType.f64)
    build.require_true((weights >= 0) & elementwise.isfinite(weights), reason)
    build.require_true(reduce("sum", weights, [len(weights.shape) - 1]) > 0, reason)
    if replacement:
        logits = as_matrix(build.elementwise("log", weights), len(weights.shape) - 1)
        return random.categorical(logits, count, DType.i64, node.walk.next_seed())
    # Each class arrives after an exponential time whose rate is its weight.
    unit = random.uniform(weights.shape, DType.f64, 0, 1, node.walk.next_seed())
    return sorting.argsort(-build.elementwise("log", unit) / weights, k=count)


@converts("bernoulli bernoulli.p bernoulli.Tensor", when=_own_generator)
def _bernoulli(node: Node, x: Value, p: Value | Number | None = None) -> Value:
    return _unit(node, DType.f64) < numbers.tensor(x if p is None else p, DType.f64)


@converts(
    "dropout feature_dropout alpha_dropout feature_alpha_dropout",
    when=lambda given: not given["train"] or given["p"] == 0,
)
def _no_dropout(_: Node, x: Value, *__: Any) -> Value:
    return x


@converts("native_dropout")
def dropout(node: Node, x: Value, p: float, is_training: bool | None) -> list[Value]:
    if is_training is False:
        return [x, full(x.shape, True, DType.i1)]
    is_kept = _unit(node, DType.f32) >= p
    factor = elementwise.where(
        is_kept, numbers.tensor(1 / (1 - p) if p < 1 else 0, node.dtype.computed), 0
    )
    return [node.computed(x) * factor, is_kept]
