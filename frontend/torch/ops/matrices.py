"""Matrix products and attention."""

from __future__ import annotations

import math
from typing import Any

from anyshape.dialects.dtypes import DType
from anyshape.frontend.torch import numbers
from anyshape.frontend.torch.node import Node, converts
from anyshape.frontend.torch.numbers import Number
from anyshape.frontend.torch.ops.reductions import vector_norm
from anyshape.library import elementwise, linalg, sorting
from anyshape.library.attention import Scoring, attention
from anyshape.library.builder import build
from anyshape.library.creation import full
from anyshape.library.einsum import einsum
from anyshape.library.indexing import take
from anyshape.library.manipulation import expand_dims
from anyshape.library.padding import triangle
from anyshape.library.reductions import reduce
from anyshape.library.slicing import row
from anyshape.library.value import Value, scalar


def _product(node: Node, a: Value, b: Value) -> Value:
    """Under autocast, the operands of an exported op are not yet of its type."""
    return node.computed(linalg.matmul(build.cast(a, node.dtype), build.cast(b, node.dtype)))


converts("mm bmm mv dot vdot matmul")(_product)


@converts("linear")
def _linear(node: Node, x: Value, weight: Value, bias: Value | None) -> Value:
    y = _product(node, x, linalg.matrix_transpose(weight))
    return y if bias is None else y + node.computed(bias)


def _scaled(x: Value, factor: Number) -> Value:
    return x if factor == 1 else x * numbers.tensor(factor, x.dtype)


@converts("addmm baddbmm addmv addbmm")
def _add_product(node: Node, term: Value, a: Value, b: Value) -> Value:
    y = _product(node, a, b)
    y = _scaled(reduce("sum", y, [0]) if len(y.shape) > len(node.shape) else y, node.get("alpha"))
    # With a factor of 0, not even a NaN comes through.
    return y if node.get("beta") == 0 else y + _scaled(node.computed(term), node.get("beta"))


@converts("einsum")
def _einsum(node: Node, equation: str, operands: list[Value]) -> Value:
    return einsum(equation, *map(node.computed, operands))


@converts("_trilinear")
def _trilinear(node: Node, *arguments: Any) -> Value:
    operands, added, summed = arguments[:3], arguments[3:6], arguments[6]
    axes = [chr(ord("a") + axis) for axis in range(len(operands[0].shape) + len(added[0]))]

    def without(left_out: list[int]) -> str:
        return "".join(name for i, name in enumerate(axes) if i not in left_out)

    return _einsum(node, f"{','.join(map(without, added))}->{without(summed)}", [*operands])


@converts("linalg_det _linalg_det")
def _determinant(node: Node, x: Value) -> Any:
    return linalg.det(node.computed(x))


@converts("_cdist_forward")
def _distances(node: Node, a: Value, b: Value, p: float, _: Any) -> Value:
    gaps = expand_dims(node.computed(a), [-2]) - expand_dims(node.computed(b), [-3])
    return vector_norm(gaps, p, [len(gaps.shape) - 1])


@converts("_pdist_forward")
def _pair_distances(node: Node, x: Value, p: float) -> Value:
    pairs = sorting.nonzero(triangle(full([x.shape[0]] * 2, True, DType.i1), 1))
    first, second = (take(node.computed(x), row(pairs, 0, side)) for side in (0, 1))
    return vector_norm(first - second, p, [1])


def _is_plain_attention(given: dict[str, Any]) -> bool:
    """Tells whether all have four axes, none is broadcast, and there is no dropout."""
    query, key, value = given["query"], given["key"], given["value"]
    if given.get("dropout_p") or not query.ndim == key.ndim == value.ndim == 4:
        return False
    (batch, heads), (key_batch, shared), of_value = (
        list(map(str, x.shape[:2])) for x in (query, key, value)
    )
    is_grouped = heads.isdecimal() and shared.isdecimal() and int(heads) % max(int(shared), 1) == 0
    return (
        batch == key_batch and [key_batch, shared] == of_value and (heads == shared or is_grouped)
    )


@converts("scaled_dot_product_attention", when=_is_plain_attention)
@converts("_scaled_dot_product_flash_attention_for_cpu", when=_is_plain_attention)
@converts("_scaled_dot_product_flash_attention", when=_is_plain_attention)
@converts("_scaled_dot_product_efficient_attention", when=_is_plain_attention)
@converts("_scaled_dot_product_cudnn_attention", when=_is_plain_attention)
def _attention(node: Node, query: Value, key: Value, value: Value, *_: Any) -> Value:
    scoring, mask = Scoring(scale=node.get("scale")), node.get("attn_mask", node.get("attn_bias"))
    if node.get("is_causal"):
        scoring["positions"] = build.iota(query.shape[2])
    if mask is not None:
        if mask.dtype is DType.i1:
            mask = elementwise.where(mask, scalar(0, DType.f32), -math.inf)
        scoring["biases"] = [mask]
    y = attention(*(build.cast(x, node.dtype) for x in (query, key, value)), **scoring)
    if mask is None:
        return y
    # A query that sees no key gives zeros, where the softmax gives NaN.
    is_seen = build.elementwise("ne", mask, -math.inf)
    if node.get("is_causal"):
        is_seen = triangle(build.expand(is_seen, [query.shape[2], key.shape[2]]), upper=False)
    return elementwise.where(reduce("any", is_seen, [len(is_seen.shape) - 1], True), y, 0)
