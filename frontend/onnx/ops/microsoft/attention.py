"""Attention as ONNX Runtime's optimiser writes it for BERT, GPT-2 and their kin."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from xdsl.utils.exceptions import VerifyException

from anyshape.dialects import te
from anyshape.dialects.dim import Dim, at_most, equal, format_dims
from anyshape.dialects.te import call
from anyshape.frontend.onnx.arguments import integer, supported
from anyshape.frontend.onnx.contrib import contrib
from anyshape.frontend.onnx.node import Node, Results
from anyshape.frontend.onnx.tensors import UnsupportedError
from anyshape.library.attention import (
    Scoring,
    attention,
    attention_scores,
    merge_heads,
    split_heads,
)
from anyshape.library.builder import build
from anyshape.library.checks import one_number, require_shape
from anyshape.library.elementwise import where
from anyshape.library.indexing import update_cache
from anyshape.library.linalg import add_bias, matmul
from anyshape.library.manipulation import concat, expand_dims, permute_dims, stack
from anyshape.library.quantization import scaled_matmul
from anyshape.library.slicing import row, split
from anyshape.library.value import Value, scalar

_SHARED_ATTRIBUTES: dict[str, Any] = {
    "num_heads": int,
    "scale": 0.0,
    "unidirectional": 0,
    "mask_filter_value": -10000.0,
}


@contrib(
    "Attention",
    "input weights bias? mask_index?:int past? attention_bias? past_sequence_length?:int",
    "output present?",
    qkv_hidden_sizes=list[int] | None,
    past_present_share_buffer=0,
    do_rotary=0,
    rotary_embedding_dim=0,
    **_SHARED_ATTRIBUTES,
)
def _attention(node: Node) -> Results:
    x, weights = node.inputs[:2]
    require_shape("weights", weights, [None, None])
    bias, mask, past, attention_bias, past_length = map(node.optional, range(2, 7))
    packed = add_bias(matmul(x, weights), bias)
    return _self_attention(node, packed, mask, past, attention_bias, past_length)


@contrib(
    "QAttention",
    "input:int weight:int bias input_scale weight_scale mask_index?:int input_zero_point?:int"
    " weight_zero_point?:int past?",
    "output present?",
    past_present_share_buffer=0,
    do_rotary=0,
    **_SHARED_ATTRIBUTES,
)
def _quantized_attention(node: Node) -> Results:
    x, weights, bias, x_scale, weight_scale = node.inputs[:5]
    mask, x_zero, weight_zero, past = map(node.optional, range(5, 9))
    require_shape("weight", weights, [None, None])
    supported(node, "past_present_share_buffer", 0)
    packed = scaled_matmul(x, weights, x_scale, weight_scale, x_zero, weight_zero, bias)
    return _self_attention(node, packed, mask, past, None, None)


def _self_attention(
    node: Node,
    packed: Value,
    mask: Value | None,
    past: Value | None,
    bias: Value | None,
    past_length: Value | None,
) -> Results:
    """`packed` has the queries, keys and values side by side."""
    supported(node, "do_rotary", 0)
    require_shape("the input", packed, [None] * 3)
    sizes = [Dim.of(size) for size in node.get("qkv_hidden_sizes", [])]
    if sizes and (len(sizes) != 3 or min(size.offset for size in sizes) < 1):
        raise VerifyException("qkv_hidden_sizes must be three positive sizes")
    heads = integer(node, "num_heads", least=1)
    query, *new = (split_heads(part, heads) for part in split(packed, sizes or 3, axis=2))
    shares_buffer = supported(node, "past_present_share_buffer", 0, 1)
    if shares_buffer and not (past and past_length):
        raise VerifyException("past_present_share_buffer needs past and past_sequence_length")
    pasts = None
    if past is not None:
        require_shape("past", past, [2, None, None, None, None])
        pasts = [row(past, 0, 0), row(past, 0, 1)]
    presents, (key, value) = _with_past(new, pasts, past_length if shares_buffer else None)
    if mask is not None and mask.shape[1:] == (1,):
        mask = None  # Such a mask would add one number to each row, so ONNX Runtime skips it.
    scoring = _scoring(node, query, key, query.shape[2], mask, bias)
    output = merge_heads(attention(query, key, value, **scoring))
    return [output, stack(presents) if node.wants(1) else None]


@contrib(
    "MultiHeadAttention",
    "query key? value? bias? key_padding_mask?:int attention_bias? past_key? past_value?"
    " past_sequence_length?:int cache_indirection?:int",
    "output present_key? present_value? qk?",
    **_SHARED_ATTRIBUTES,
)
def _multi_head_attention(node: Node) -> Results:
    mask, bias, past_key, past_value, past_length, beams = map(node.optional, range(4, 10))
    if beams is not None:
        raise UnsupportedError("the input cache_indirection is not supported")
    if bool(past_key) != bool(past_value):
        raise VerifyException("past_key and past_value must be given together")
    query, *new = _unpacked(node)
    pasts = [past_key, past_value] if past_key and past_value else None
    presents, (key, value) = _with_past(new, pasts, past_length)
    scoring = _scoring(node, query, key, new[0].shape[2], mask, bias)
    output = merge_heads(attention(query, key, value, **scoring))
    return [output, *presents, attention_scores(query, key, **scoring) if node.wants(3) else None]


def _unpacked(node: Node) -> list[Value]:
    """Gives MultiHeadAttention's query, key and value by heads, with their biases added."""
    heads, query = integer(node, "num_heads", least=1), node.inputs[0]
    key, value, bias = map(node.optional, (1, 2, 3))

    def parts(what: str, packed: Value, count: int) -> list[Value]:
        require_shape(what, packed, [None, None, heads, count, None])
        return [permute_dims(row(packed, 3, part), [0, 2, 1, 3]) for part in range(count)]

    if key is None and value is None:
        operands = parts("the packed query", query, 3)
    elif key is None:
        raise VerifyException("it has a value but no key")
    elif value is None:
        operands = [split_heads(query, heads), *parts("the packed key", key, 2)]
    elif len(key.shape) == 4:
        for what, x in (("key", key), ("value", value)):
            require_shape(what, x, [None, heads, None, None])
        operands = [split_heads(query, heads), key, value]
    else:
        operands = [split_heads(x, heads) for x in (query, key, value)]
    if bias is None:
        return operands
    require_shape("bias", bias, [None])
    biases = split(bias, [heads * x.shape[3] for x in operands])
    # A key and a value that come by heads are from a cache, and have had their biases.
    count = 1 if key and len(key.shape) == 4 else 3
    pairs = zip(operands[:count], biases, strict=False)
    return [x + build.reshape(b, [heads, 1, x.shape[3]]) for x, b in pairs] + operands[count:]


def _with_past(
    new: Sequence[Value], pasts: Sequence[Value] | None, length: Value | None
) -> tuple[Sequence[Value], Sequence[Value]]:
    """Gives the present key and value, and the rows of them that are in use.

    With a `length`, the pasts are buffers of which only that many rows are in use.
    """
    require_shape("by heads, the value", new[1], [*new[0].shape[:3], None])
    if pasts is None:
        return new, new
    pairs = list(zip(pasts, new, strict=True))
    for past, x in pairs:
        require_shape("the past", past, [*x.shape[:2], None, x.shape[3]])
    if length is None:
        joined = [concat(pair, axis=2) for pair in pairs]
        return joined, joined
    batch, _, count, _ = new[0].shape
    start = one_number("past_sequence_length", length)
    reason = "the past has no room for the new rows after past_sequence_length"
    for past in pasts:
        build.require(at_most(start + count, past.shape[2]), reason)
    starts = build.expand(Value.of_sizes(start), [batch])
    buffers = [update_cache(past, x, starts) for past, x in pairs]
    return buffers, [build.window(x, 2, Dim.of(0), start + count) for x in buffers]


def _scoring(
    node: Node, query: Value, key: Value, new_keys: Dim, mask: Value | None, bias: Value | None
) -> Scoring:
    batch, _, queries, _ = query.shape
    keys, biases = key.shape[2], list[Value]()
    if mask is not None:
        is_kept = _kept_keys(mask, batch, queries, keys)
        biases.append(where(is_kept, scalar(0, query.dtype), node.get("mask_filter_value")))
    if bias is not None:
        require_shape("attention_bias", bias, [None, None, queries, keys])
        biases.append(bias)
    positions = None
    if supported(node, "unidirectional", 0, 1):
        positions = build.iota(queries) + (keys - new_keys)
        if not build.facts.proves(equal(new_keys, queries)):
            # Where there are more new keys than queries, the last query sees them all.
            positions = where(build.iota(queries) < queries - 1, positions, keys)
    return Scoring(
        scale=node.get("scale") or None,
        biases=biases,
        positions=positions,
        masked=float(np.finfo(np.float32).min),
    )


def _kept_keys(mask: Value, batch: Dim, queries: Dim, keys: Dim) -> Value:
    """Decodes a mask, as booleans that broadcast to the scores."""
    match len(mask.shape):
        case 1:
            return expand_dims(_between_bounds(mask, batch, keys), [1, 2])
        case 2:
            require_shape("the mask", mask, [batch, keys])
            return expand_dims(mask > 0, [1, 2])
        case 3:
            require_shape("the mask", mask, [batch, queries, keys])
            return expand_dims(mask > 0, [1])
        case _:
            raise UnsupportedError(f"a mask of shape {format_dims(mask.shape)} is not supported")


def _between_bounds(mask: Value, batch: Dim, keys: Dim) -> Value:
    """The mask lists each item's end. If it is twice as long as the batch, their starts follow."""
    listed = build.tensor(mask)
    batch, (count,) = build.facts.resolve(batch), listed.shape
    fits = equal((count - batch) * (count - 2 * batch) * (count - 3 * batch - 2), 0)
    build.require(fits, f"a mask of {count} positions does not go with a batch of {batch}")

    def element(item: Dim, key: Dim) -> te.Expr:
        start = te.When(equal(count, 2 * batch), listed[batch + item], te.const(0, mask.dtype))
        j = te.cast(te.Index(key), mask.dtype)
        return call("and", call("le", start, j), call("lt", j, listed[item]))

    return build.compute("mask", te.compute([batch, build.facts.resolve(keys)], element))
